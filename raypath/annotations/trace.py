"""Outline the regions of a mask."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from raypath.annotations.base import Pair


def trace_regions(mask: NDArray[np.bool_], origin: Pair, scale: Pair) -> list[shapely.Polygon | shapely.MultiPolygon]:
    """A valid geometry along the pixel edges of each 8-connected region, holes kept.

    `origin` is the mask's top left corner and `scale` its pixel size. A region whose parts touch only at corners is a
    MultiPolygon, as no valid polygon can be pinched to a point.
    """
    cells = np.ascontiguousarray(mask, bool)
    if not cells.any():
        return []
    segments = np.concatenate([_borders(cells), _borders(cells.T)[..., ::-1]])
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(segments)))
    columns, rows = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    owners = cv2.connectedComponents(cells.view(np.uint8), connectivity=8)[1][rows, columns]
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners == 0) :]
    placed = shapely.transform(faces[order], lambda points: points * scale + origin)
    return gather(placed, owners[order])


def gather(polygons: np.ndarray, owners: np.ndarray) -> list[shapely.Polygon | shapely.MultiPolygon]:
    """One geometry for each distinct value of `owners`, which is sorted."""
    if not len(polygons):
        return []
    _, first, group, parts = np.unique(owners, return_index=True, return_inverse=True, return_counts=True)
    return np.where(parts == 1, polygons[first], shapely.multipolygons(polygons, indices=group)).tolist()


def _borders(cells: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The horizontal stretches of border, as (stretch, end, xy). They also end where two cells touch at a corner."""
    steps = np.diff(np.pad(cells, 1).view(np.int8), axis=0)
    rows, columns = np.nonzero(steps[:, 1:] != steps[:, :-1])
    corners = np.column_stack([columns, rows]).astype(float)
    starts = np.flatnonzero(steps[rows, columns + 1])
    return np.stack([corners[starts], corners[starts + 1]], axis=1)
