"""Folds: long bands in which the section lies on itself, so that its density is doubled.

A fold has two nearly straight edges, with the same step in density all along each. A strip of epithelium or of
lymphocytes can be as dark, but its edges wander and its step varies.
"""

import cv2
import numpy as np

from raypath.extract.quality.view import COARSE_MPP, DENSITY, View, halved, over

_MPP = 2 * COARSE_MPP
_DIRECTIONS = 16
SHORTEST_FOLD_UM = 304
_LENGTH_PX = round(SHORTEST_FOLD_UM / _MPP) | 1
_WIDEST_PX = round(144 / _MPP)

# On a logarithmic scale a second layer adds the same 0.69, be the stain pale or strong.
_NOISE_DENSITY = 0.025
_LOG_DENSITY = np.log(DENSITY + _NOISE_DENSITY)
_PALE_SHARE = 0.35  # of the tissue counts as equally pale, or a wall between two lumens would be a fold
_LARGEST_STEP = 0.6  # a steeper one is no better sign of a fold
_UNEVENNESS = 1  # how many standard deviations along an edge are taken off its mean step
_LEAST_STEP = 0.16  # what must remain


def fold_mask(view: View, core: np.ndarray) -> np.ndarray:
    """`core` masks the part of the image to search."""
    mask = np.zeros_like(core)
    in_tissue = halved(core & view.covered) == 255
    if not in_tissue.any():
        return mask
    density = halved(cv2.LUT(cv2.cvtColor(view.light, cv2.COLOR_RGB2GRAY), _LOG_DENSITY))
    values = density[in_tissue]
    rank = int(_PALE_SHARE * len(values))
    excess = np.maximum(density - np.partition(values, rank)[rank], 0) * (halved(core) > 127)

    # One turned copy for each direction, one below the other, so that every band to be found runs across.
    side = max(excess.shape)
    size = (side, side + _WIDEST_PX)
    turns = [_turn(excess.shape, 180 * number / _DIRECTIONS) for number in range(_DIRECTIONS)]
    bands = _level_bands(np.vstack([cv2.warpAffine(excess, turn, size) for turn in turns]))
    if not cv2.countNonZero(bands):
        return mask
    found = np.zeros_like(in_tissue, np.uint8)
    for turn, band in zip(turns, np.vsplit(bands, _DIRECTIONS), strict=True):
        if cv2.countNonZero(band):
            whole = cv2.dilate(band, np.ones((1, _LENGTH_PX), np.uint8))
            found |= cv2.warpAffine(whole, turn, found.shape[::-1], flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    return cv2.resize(found & over(excess, 0), mask.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _turn(shape: tuple[int, ...], degrees: float) -> np.ndarray:
    """About the image's centre, which goes to the centre of a square as wide as its longer side."""
    centre = (shape[1] - 1) / 2, (shape[0] - 1) / 2
    turn = cv2.getRotationMatrix2D(centre, degrees, 1)
    turn[:, 2] += max(centre) - centre[0], max(centre) - centre[1]
    return turn


def _level_bands(density: np.ndarray) -> np.ndarray:
    """The mask of the middles of horizontal bands: pixels with a rising edge above and a falling edge below."""
    step = cv2.sepFilter2D(density, -1, np.ones(1), np.array([-1.0, 0, 1]), borderType=cv2.BORDER_CONSTANT)
    np.clip(step, -_LARGEST_STEP, _LARGEST_STEP, out=step)
    mean = cv2.blur(step, (_LENGTH_PX, 1), borderType=cv2.BORDER_CONSTANT)
    mean_square = cv2.blur(step * step, (_LENGTH_PX, 1), borderType=cv2.BORDER_CONSTANT)
    needed = _LEAST_STEP + _UNEVENNESS * np.sqrt(np.abs(mean_square - mean * mean))
    rises = cv2.compare(mean, needed, cv2.CMP_GT)
    falls = cv2.compare(-mean, needed, cv2.CMP_GT)
    column = np.ones((_WIDEST_PX, 1), np.uint8)
    below_a_rise = cv2.dilate(rises, column, anchor=(0, _WIDEST_PX - 1))
    far_edges = falls & below_a_rise
    return below_a_rise & cv2.dilate(far_edges, column, anchor=(0, 0))
