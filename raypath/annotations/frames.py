"""The areas of a slide that someone has looked at and labelled whole."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from raypath.annotations.base import Pair
from raypath.annotations.outlines import polygons_of
from raypath.annotations.raster import Painter


class Frames:
    """`polygons` are the drawn shapes, merged where they overlap."""

    def __init__(self, drawn: Sequence[shapely.Geometry]) -> None:
        self.polygons, _ = polygons_of(shapely.union_all(drawn))
        self._painter = Painter(self.polygons, np.ones(len(self.polygons), np.uint8))

    def parts_within(self, polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What is left of the polygons inside the frames, in their order; and which of them each piece is from."""
        source, frame = self._painter.tree.query(polygons)
        pieces, around = polygons[source], self.polygons[frame]
        shapely.prepare(around)
        is_cut = ~shapely.covers(around, pieces)  # far cheaper than an intersection
        pieces[is_cut] = shapely.intersection(pieces[is_cut], around[is_cut])
        parts, piece = polygons_of(pieces)
        return parts, source[piece]

    def mask(self, x: float, y: float, width: int, height: int, scale: Pair) -> NDArray[np.bool_]:
        """As `Annotations.rasterize`: true within the frames."""
        return self._painter.paint(x, y, width, height, scale).view(bool)
