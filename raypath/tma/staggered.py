"""Recognise a staggered array, in which every other line is shifted by half a pitch, and propose its numbering."""

import cv2
import numpy as np

_FEWEST_TRIANGLES = 6
# Neighbours form right-angled triangles in a square grid. In a staggered one the widest angle is 60° to 72°.
_STAGGERED_DEG = 74


def staggered_places(points: np.ndarray) -> np.ndarray | None:
    """The row and column of each (x, y) centre, from 1, or None if the array is not staggered."""
    sides = _neighbour_triangles(points)
    if len(sides) < _FEWEST_TRIANGLES:
        return None
    widest = np.degrees(np.pi - abs(np.angle(np.roll(sides, 1, axis=1) / sides))).max(axis=1)
    if np.median(widest) > _STAGGERED_DEG:
        return None
    # One side of each triangle runs along a line: the one nearest to an edge of the image.
    along = sides[np.arange(len(sides)), abs(np.angle(sides**4)).argmin(axis=1)]
    lines_are_rows = np.median(abs(along.real)) > np.median(abs(along.imag))
    step = np.median(abs(along)) * np.exp(1j * np.median(np.angle(along**4)) / 4)
    spots = points @ np.array([1, 1j]) / step
    within, across = (spots.real, spots.imag) if lines_are_rows else (spots.imag, spots.real)
    lines = _number_lines(across)
    if not lines.any():
        return None
    # Moving every other line back by half a pitch leaves a square grid. The right way makes it narrower.
    shifted = (within + way * (lines % 2) for way in (-0.5, 0.5))
    places = np.column_stack([lines, _number_lines(min(shifted, key=np.var))]) + 1
    return places if lines_are_rows else places[:, ::-1]


def _neighbour_triangles(points: np.ndarray) -> np.ndarray:
    """The sides, as complex steps, of the Delaunay triangles that span no empty place."""
    mesh = cv2.Subdiv2D(cv2.boundingRect(np.vstack([points - 2, points + 2]).astype(np.float32)))
    mesh.insert(points.tolist())
    corners = np.reshape(mesh.getTriangleList(), (-1, 3, 2)) @ np.array([1, 1j])
    sides = np.roll(corners, 1, axis=1) - corners
    if not len(sides):
        return sides
    longest = abs(sides).max(axis=1)
    return sides[longest < 1.25 * np.quantile(longest, 0.25)]


def _number_lines(at: np.ndarray) -> np.ndarray:
    """The line of each coordinate, from 0. Coordinates are in pitches, and an empty line keeps its number."""
    order = np.argsort(at)
    line = np.empty(len(at), int)
    line[order] = np.r_[0, np.cumsum(np.diff(at[order]) > 0.3)]
    steps = np.diff(np.bincount(line, at) / np.bincount(line))
    if not len(steps):
        return line
    return np.r_[0, np.cumsum(np.rint(steps / np.median(steps)).clip(min=1))].astype(int)[line]
