"""The ignored areas of a `tile` dataset, which its stored labels hold and its GeoJSON does not."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shapely
from numpy.typing import NDArray

from raypath.annotations.base import IGNORE, Annotations, Pair, Region
from raypath.annotations.raster import Painter
from raypath.annotations.trace import trace_regions
from raypath.slides.reader import Slide
from raypath.store.dataset import Dataset
from raypath.store.pixels import decode_labels


@dataclass(frozen=True)
class Ignored:
    """Polygons in µm from `corner`, which is in level-0 pixels."""

    polygons: np.ndarray
    corner: Pair


def ignored_areas(dataset: Dataset) -> dict[str, Ignored]:
    """By slide id, for the slides that have any under their tiles."""
    found, tiles = defaultdict(list), {}
    for block in dataset.ledger.rows(without=["image"]):
        if block["tiles"]:
            tiles[block["slide_id"]] = block["tiles"][0]
        if block["labels"] and (shapes := _traced(block["labels"])):
            points = shapely.get_coordinates(parts := shapely.get_parts(shapes)) + np.array(
                [block["left"], block["top"]]
            )
            found[block["slide_id"]].append(shapely.set_coordinates(parts, points))
    areas = {}
    for slide_id, blocks in found.items():
        tile, polygons = tiles[slide_id], np.concatenate(blocks)
        points = (shapely.get_coordinates(polygons) - (tile["left"], tile["top"])) * dataset.recipe.mpp
        areas[slide_id] = Ignored(shapely.set_coordinates(polygons, points), (tile["x"], tile["y"]))
    return areas


@lru_cache(maxsize=16)  # most blocks are of one class, and so alike
def _traced(labels: bytes) -> list[shapely.Geometry]:
    return trace_regions(decode_labels(labels) == IGNORE, (0, 0), (1, 1))


class WithIgnored(Annotations):
    """Shapes whose background is ignored in places."""

    def __init__(self, shapes: Annotations, slide: Slide, ignored: Ignored) -> None:
        super().__init__(shapes.path, slide, shapes.classes, shapes.notes)
        placed = shapely.transform(ignored.polygons, lambda points: points / slide.mpp_xy + ignored.corner)
        self._shapes, self._painter = shapes, Painter(placed, np.full(len(placed), IGNORE, np.uint8))

    def rasterize(self, x: float, y: float, width: int, height: int, scale: Pair) -> NDArray[np.uint8]:
        labels = self._shapes.rasterize(x, y, width, height, scale)
        return np.where(labels > 0, labels, self._painter.paint(x, y, width, height, scale))

    def regions(self) -> list[Region]:
        return self._shapes.regions()
