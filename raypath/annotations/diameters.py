"""The diameter of an outline, as a pathologist measures it: between its two points that lie furthest apart."""

from collections.abc import Iterable

import numpy as np
import shapely

from raypath.annotations.base import Pair

# With callipers turned in steps of 1°, a diameter is short by 0.004% at most.
_ANGLES = np.radians(np.arange(180))
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def diameter_mm(outline: shapely.Geometry, mpp_xy: Pair) -> float:
    """The maximum Feret diameter of an outline in level-0 pixels, which need not be square."""
    corners_mm = shapely.get_coordinates(outline.convex_hull) * mpp_xy / 1000
    along = corners_mm @ _DIRECTIONS
    spans = corners_mm[along.argmax(0)] - corners_mm[along.argmin(0)]
    return float(np.hypot(*spans.T).max())


def largest_mm(outlines: Iterable[shapely.Geometry], mpp_xy: Pair) -> float:
    """The greatest of their diameters, or 0 if there are none."""
    return max((diameter_mm(outline, mpp_xy) for outline in outlines), default=0.0)
