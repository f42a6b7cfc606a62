"""Collect the outlines that a file holds as valid polygons, counting what had to be skipped or repaired."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType

import numpy as np
import shapely
from bs4 import UnicodeDammit
from numpy.typing import NDArray

from raypath.annotations.base import Region, refused
from raypath.annotations.names import Names, is_frame

Points = NDArray[np.float64]  # (point, xy)

MAX_BYTES = 256 << 20
MAX_NESTING = 64
MAX_COORDINATE = 1e9
MAX_TANGLES = 200_000  # pairs of edges that lie across each other, beyond a few for each edge
_TANGLES_PER_EDGE = 8
_QUERY = 128


def read_text(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_BYTES:
        cause = f"its {size >> 20:,} MB are over the limit of {MAX_BYTES >> 20} MB"
        raise refused(path, cause, "Export the annotations without the detected cells, or as a label mask.")
    # A byte order mark decides. Without one, the first of these that can decode the file is taken.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ValueError("it is not text in UTF-8, or in UTF-16 with a byte order mark")
    return text.strip()


def ellipse(centre: Points, radii: Points) -> Points:
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    return centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def rectangle(points: Points) -> Points:
    """Two opposite corners, or four in any order, as a ring. Anything else is an outline already."""
    if len(points) == 2 or (len(points) == 4 and len(set(points[:, 0])) == len(set(points[:, 1])) == 2):
        (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return points


def checked(points: Points) -> Points:
    if not np.abs(points).max(initial=0) <= MAX_COORDINATE:
        raise ValueError(f"a coordinate is not a number within ±{MAX_COORDINATE:,.0f}")
    return points


def polygons_of(geometries: object) -> tuple[np.ndarray, np.ndarray]:
    """The polygons in some geometries, without the lines and points that overlays leave, and where each is from."""
    members, outer = shapely.get_parts(geometries, return_index=True)
    parts, inner = shapely.get_parts(members, return_index=True)
    kept = shapely.area(parts) > 0
    return parts[kept], outer[inner[kept]]


class Outlines:
    """The shapes of one file, in level-0 pixels in OpenSlide's frame. A bad coordinate raises ValueError."""

    def __init__(self) -> None:
        self.names: list[Names] = []
        self.shapes: list[Region] = []
        self.skipped: Counter[str] = Counter()
        self.repaired = 0
        self.is_predicted = False
        self.has_open_frame = False
        self.notes: list[str] = []
        self.withheld: dict[str, str] = {}

    def withhold(self, kind: str, fix: str) -> None:
        """Skip a shape that may well mark tissue. A file of nothing else is refused with `fix`, not called empty."""
        self.skipped[kind] += 1
        self.withheld[kind] = fix

    def skip(self, kind: str, names: Names) -> None:
        """Leave out a shape that encloses nothing."""
        self.skipped[kind] += 1
        self.has_open_frame |= is_frame(names)

    def add(self, names: Names, area: shapely.Geometry | None, measurements: Mapping[str, float] | None = None) -> None:
        if area is None or area.is_empty:
            self.skip("without area", names)
        else:
            self.names.append(names)
            self.shapes.append(Region("", area, measurements or MappingProxyType({})))
            self.is_predicted |= self.shapes[-1].is_predicted

    def area(self, polygons: Iterable[list[Points]]) -> shapely.Geometry | None:
        """The valid geometry of one shape, given as polygons that are each an outer ring and its holes."""
        parts = []
        for rings in polygons:
            if rings and _has_corners(checked(rings[0])):
                holes = [shapely.linearrings(ring) for ring in rings[1:] if _has_corners(checked(ring))]
                parts.append(shapely.polygons(rings[0], holes or None))
        if not parts:
            return None
        shape = parts[0] if len(parts) == 1 else shapely.multipolygons(parts)
        if shapely.is_valid(shape):
            return shape
        edges = _edges(shape)
        if len(parts) == 1 and not shape.interiors and (opened := _without_slits(edges)):
            return opened
        check_tangles(edges)
        shape = shapely.make_valid(shape, method="structure", keep_collapsed=False)
        self.repaired += not shape.is_empty
        return shape


def _has_corners(ring: Points) -> bool:
    return len(ring) > 3 or (len(ring) == 3 and bool((ring[0] != ring[2]).any()))


def _edges(shape: shapely.Geometry) -> Points:
    """The edges that have a length, as (edge, end, xy)."""
    points, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(shape)), return_index=True)
    edges = np.stack([points[:-1], points[1:]], axis=1)
    return edges[(ring[:-1] == ring[1:]) & (edges[:, 0] != edges[:, 1]).any(axis=1)]


def _without_slits(edges: Points) -> shapely.Geometry | None:
    """Formats without holes reach them by a slit: an edge walked there and back. None if that is not all there is."""
    ends = edges.view(np.complex128)[..., 0]  # complex numbers sort by x, then y
    ordered = np.sort(ends, axis=1)
    order = np.lexsort((ordered[:, 1], ordered[:, 0]))
    ordered, forward = ordered[order], np.where(ordered[:, 0] == ends[:, 0], 1, -1)[order]
    if len(ordered) < 2 or not (same := (ordered[1:] == ordered[:-1]).all(axis=1)).any():
        return None
    first = np.flatnonzero(np.concatenate([[True], ~same]))
    left = ordered[first[np.add.reduceat(forward, first) != 0]]
    lines = shapely.multilinestrings(shapely.linestrings(left.view(np.float64).reshape(-1, 2, 2)))
    if not (len(left) and shapely.is_simple(lines)):
        return None
    shape = shapely.build_area(lines)
    return shape if shape.is_valid and np.isclose(shape.length, lines.length) else None


def check_tangles(edges: Points) -> None:
    """Repair takes time with the number of crossings, which for a scribble is the square of its length."""
    if len(edges) ** 2 <= MAX_TANGLES:
        return
    lines = shapely.linestrings(edges)
    tree, spare = shapely.STRtree(lines), MAX_TANGLES
    for first in range(0, len(lines), _QUERY):
        spare += _TANGLES_PER_EDGE * _QUERY - tree.query(lines[first : first + _QUERY]).shape[1]
        if spare < 0:
            x, y = edges[0, 0]
            raise ValueError(f"the outline that starts at ({x:.0f}, {y:.0f}) crosses itself too often to repair")
