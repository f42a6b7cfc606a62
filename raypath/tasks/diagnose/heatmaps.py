"""Where on a slide the model looked: a heatmap, its overlay, and the top tiles."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.drawing.colours import WHITE
from raypath.drawing.overlays import Canvas
from raypath.errors import SlideError
from raypath.io.files import content_digest
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.store.bags import Bag
from raypath.store.heatmaps import FULL, Heatmap
from raypath.store.manifest import Source

TOP_TILES = 20
_MOST_CELLS_A_SIDE = 4  # of a tile, however much tiles overlap
_MOST_CELLS = 50_000_000
_OVERLAY_PX = 1000
_TILE_GREY = (205, 205, 205)


def slide_tiling(recipe: Recipe, details: Mapping[str, Any]) -> Recipe:
    """The model's recipe. Where that does not state its tiles, a slide that raypath has cut gives its own."""
    if not recipe.unstated or not {"frame", "size"} <= details.keys():
        return recipe
    mpp = recipe.stated("mpp") or details["slide_mpp"] * details["frame"]["scale"][0]
    return recipe.model_copy(update={"mpp": mpp, "size": details["size"], "stride": details["size"], "unstated": ()})


def tile_heatmap(bag: Bag, values: np.ndarray, frame: Frame | None, recipe: Recipe) -> Heatmap | None:
    """A cell has the mean of the tiles over it, and 0 where there is none. None if the tiles' places are unknown.

    Its `mpp` is NaN if their size in µm is unknown.
    """
    size = _tile_size(bag, frame, recipe)
    if bag.corners is None or size is None:
        return None
    cells = min(_MOST_CELLS_A_SIDE, math.ceil(recipe.size / recipe.stride))
    scale = size / cells
    origin = np.array(frame.origin) if frame else bag.corners.min(0)
    places = np.round((bag.corners - origin) / scale).astype(int).clip(0)
    extent = places.max(0, initial=0) + cells
    if frame:
        extent = np.maximum(extent, np.ceil(np.multiply(frame.extent, cells) / recipe.size).astype(int))
    if math.prod(extent.tolist()) > _MOST_CELLS:
        return None
    sums, counts = np.zeros((2, *extent[::-1]), np.float32)
    for down, across in np.ndindex(cells, cells):
        under = places[:, 1] + down, places[:, 0] + across
        np.add.at(sums, under, values)
        np.add.at(counts, under, 1)
    stored = np.maximum(np.round(FULL * sums / np.maximum(counts, 1)), counts > 0).astype(np.uint16)
    cell_um = recipe.mpp * recipe.size / cells if recipe.stated("mpp") and recipe.stated("size") else math.nan
    return Heatmap(stored, tuple(origin.tolist()), tuple(scale.tolist()), cell_um)


def _tile_size(bag: Bag, frame: Frame | None, recipe: Recipe) -> np.ndarray | None:
    """In level-0 pixels, which may not be square."""
    if frame:
        return np.multiply(frame.scale, recipe.size)
    return np.full(2, bag.side) if bag.side else None


def top_tiles(bag: Bag, values: np.ndarray, frame: Frame | None, recipe: Recipe, name: str) -> list[Region]:
    """The highest first."""
    assert bag.corners is not None
    size, regions = _tile_size(bag, frame, recipe), []
    for rank, tile in enumerate(np.argsort(-values, kind="stable")[:TOP_TILES], 1):
        box = shapely.box(*bag.corners[tile], *(bag.corners[tile] + size))
        regions.append(Region(name, box, {"rank": rank, "attention": round(float(values[tile]), 6)}))
    return regions


def slide_canvas(source: Source, details: Mapping[str, Any]) -> Canvas | None:
    """The overview of the scan that `details` are of. None where its file is away, or is now another's."""
    if "frame" not in details or not source.path.exists() or content_digest(source.path) != details["digest"]:
        return None
    scale_x, scale_y = details["frame"]["scale"]
    scan = Source(source.slide_id, source.path, details["slide_mpp"] if scale_x == scale_y else None)
    try:
        with scan.open() as slide:
            overview, mpp = slide.overview(max(slide.bounds[2:]) * max(slide.mpp_xy) / _OVERLAY_PX)
            return Canvas.of(overview, mpp, slide.bounds, slide.mpp_xy, zoom=1)
    except SlideError:
        return None


def tiles_canvas(heatmap: Heatmap) -> Canvas:
    """In place of the scan: grey where there are tiles. It has a scale bar only if their size in µm is known."""
    image = np.where(heatmap.values[..., None] > 0, _TILE_GREY, WHITE).astype(np.uint8)
    zoom = _OVERLAY_PX / max(image.shape[:2])
    in_cells = Canvas.of(image, 1, heatmap.origin, np.divide(1, heatmap.scale).tolist(), zoom)
    return replace(in_cells, mpp=in_cells.mpp * heatmap.mpp)
