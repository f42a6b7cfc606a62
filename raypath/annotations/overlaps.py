"""What shows of polygons that lie on each other. They are listed from the bottom to the top."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from raypath.annotations.outlines import polygons_of

# Hand-drawn outlines have a few neighbours each. More than this is a pile, whose pairs grow with its square.
_PAIRS_PER_POLYGON = 8
_FREE_PAIRS = 1000
_BOXES_PER_PAIR = 20  # the box of a winding outline meets many polygons that the outline does not
_QUERY = 16
_SPECK_PX = 1e-6
MAX_MERGED_POINTS = 5_000_000


def stacked_pairs(tree: shapely.STRtree) -> NDArray[np.intp] | None:
    """The (lower, upper) of each two polygons that meet, as two rows. None if they are piled up."""
    polygons = tree.geometries
    allowed = _FREE_PAIRS + _PAIRS_PER_POLYGON * len(polygons)
    found = [np.empty((2, 0), np.intp)]
    boxes_met = polygons_met = 0
    for first in range(0, len(polygons), _QUERY):
        batch = polygons[first : first + _QUERY]
        lower, upper = tree.query(batch)
        lower += first
        near = np.stack([lower, upper])[:, lower < upper]
        shapely.prepare(batch)
        meets = shapely.intersects(polygons[near[0]], polygons[near[1]])
        shapely.destroy_prepared(batch)
        found.append(near[:, meets])
        boxes_met += len(meets)
        polygons_met += int(meets.sum())
        if polygons_met > allowed or boxes_met > _BOXES_PER_PAIR * allowed:
            return None
    return np.hstack(found)


def visible_parts(polygons: np.ndarray, pairs: NDArray[np.intp]) -> np.ndarray:
    """Each polygon less those that `pairs`, sorted by the lower one, put above it."""
    lower, upper = pairs
    hidden, starts = np.unique(lower, return_index=True)
    visible = polygons.copy()
    for index, above in zip(hidden, np.split(upper, starts[1:]), strict=False):
        visible[index] = polygons[index].difference(shapely.disjoint_subset_union_all(polygons[above]))
    return visible


def flatten(polygons: np.ndarray, labels: NDArray[np.uint8]) -> tuple[np.ndarray, NDArray[np.uint8]]:
    """Polygons that show the same without overlapping, and their labels. No pair is looked at, so piles are quick.

    Raises ValueError if they are too intricate.
    """
    stack = _stack(polygons, labels)
    pieces = list(_share_out(stack.covered, stack))
    parts, source = polygons_of([area for area, _ in pieces])
    return parts, np.array([label for _, label in pieces], np.uint8)[source]


@dataclass(frozen=True)
class _Stack:
    """Polygons that follow each other: all of one `label`, or else a lower and an upper half."""

    covered: shapely.Geometry
    label: int = 0
    halves: tuple["_Stack", "_Stack"] | None = None


def _stack(polygons: np.ndarray, labels: NDArray[np.uint8]) -> _Stack:
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    if not len(changes):
        return _Stack(_tidied(shapely.union_all(polygons)), int(labels[0]))
    middle = changes[len(changes) // 2]
    lower, upper = _stack(polygons[:middle], labels[:middle]), _stack(polygons[middle:], labels[middle:])
    return _Stack(_tidied(lower.covered.union(upper.covered)), halves=(lower, upper))


def _share_out(exposed: shapely.Geometry, stack: _Stack) -> Iterator[tuple[shapely.Geometry, int]]:
    """Divide the area in which `stack` shows among its labels: the upper half takes what it covers."""
    if exposed.is_empty:
        return
    if stack.halves is None:
        yield exposed, stack.label
        return
    lower, upper = stack.halves
    yield from _share_out(_tidied(exposed.intersection(upper.covered)), upper)
    yield from _share_out(_tidied(exposed.difference(upper.covered)), lower)


def _tidied(area: shapely.Geometry) -> shapely.Geometry:
    """Without the lines and specks that rounding leaves where two edges coincide."""
    if shapely.get_num_coordinates(area) > MAX_MERGED_POINTS:
        raise ValueError(f"its shapes are piled up, and merging them takes over {MAX_MERGED_POINTS:,} points")
    if isinstance(area, shapely.Polygon) and area.area > _SPECK_PX:
        return area
    parts, _ = polygons_of(area)
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > _SPECK_PX]))
