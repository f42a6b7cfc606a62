"""Cut one slide into tiles. What is stored is blocks that do not overlap, so each pixel is read and stored once."""

import math
from collections import defaultdict
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from raypath.cutting.labels import describe_labels, open_labels
from raypath.cutting.work import Rows, SlideResult, Steps, damage_notes, in_order, resolution_facts
from raypath.errors import SlideError
from raypath.recipes.schema import Recipe
from raypath.reports.overlays import Canvas, draw_tiles
from raypath.slides.grid import Blocks, coverage, tile_count
from raypath.slides.reader import Slide
from raypath.slides.tissue import optical_density_mask, tissue_mask
from raypath.store.columns import pack_columns
from raypath.store.files import file_name
from raypath.store.manifest import Source
from raypath.store.pixels import encode, encode_labels

if TYPE_CHECKING:
    from raypath.slides.tiff_levels import JpegLevel

MAX_TILES = 20_000_000
_READ_PX = 4096
_OVERLAY_PX = 1000
_MASK_MPP = 16.0
_COPY_UP_TO_BITS = 8.0  # above this, encoding the pixels anew saves enough bytes to be worth its time


def cut_tiles(recipe: Recipe, source: Source, threads: int) -> Steps:
    with source.open() as slide, open_labels(source, slide, recipe) or nullcontext() as labels:
        slide.check_resolution(recipe.mpp)
        scale = recipe.mpp / np.array(slide.mpp_xy)  # level-0 pixels in one output pixel
        overview, overview_mpp = slide.overview(_mask_mpp(slide, recipe))
        mask = _mask(overview, overview_mpp, recipe)
        origin, tiles = _kept_tiles(slide, mask, overview_mpp, recipe)
        corners = origin + tiles[:, :2] * scale
        stored = slide.stored_level(recipe.mpp) if not origin.any() else None
        stored = stored if stored and _worth_copying(stored, recipe) else None
        blocks = Blocks(stored.tile[0], stored.tile[0]) if stored else Blocks.for_tiles(recipe.size, recipe.stride)
        listed = _by_last_block(tiles, corners, blocks, recipe.size)
        side = blocks.side_px
        shared = {"slide_id": source.slide_id, **pack_columns(source.columns), "side": side}

        def cut(run: tuple[int, range]) -> Rows:
            row, columns = run
            x, y = origin + np.array([columns[0], row]) * blocks.pitch_px * scale
            images = [stored.copy(row, column) if stored else None for column in columns]
            if missing := [index for index, image in enumerate(images) if image is None]:
                first, count = missing[0], missing[-1] - missing[0] + 1
                strip = slide.read(x + first * side * scale[0], y, count * side, side, recipe.mpp)
                for index in missing:
                    images[index] = encode(strip[:, (index - first) * side :][:, :side], recipe.lossless)
            rows: Rows = [
                {**shared, "left": column * blocks.pitch_px, "top": row * blocks.pitch_px, "image": image}
                | {"tiles": listed[row, column]}
                for column, image in zip(columns, images, strict=True)
            ]
            if labels:
                drawn = labels.rasterize(x, y, len(columns) * side, side, tuple(scale))
                for block, part in zip(rows, np.hsplit(drawn, len(columns)), strict=True):
                    block |= {"labels": encode_labels(part), "classes": labels.classes}
            return rows

        yield from in_order(cut, blocks.runs(sorted(listed), _READ_PX), threads)

        zoom = min(overview_mpp / max(slide.mpp_xy), _OVERLAY_PX / max(overview.shape), 3)
        canvas = Canvas.of(overview, overview_mpp, slide.bounds, slide.mpp_xy, zoom)
        drawn = (
            describe_labels(labels, slide, source.slide_id, recipe, mask, overview_mpp, canvas)
            if labels
            else SlideResult()
        )
        draw_tiles(canvas, mask, corners, recipe.size * scale)
        empty = "" if len(tiles) else "No tissue was found. --set tissue.method=none keeps every tile."
        tissue_mm2 = round(np.count_nonzero(mask) * (overview_mpp / 1000) ** 2, 4)
        return SlideResult(
            "ok",
            " ".join(filter(None, [*damage_notes(slide), empty, drawn.message])),
            {**resolution_facts(slide, source), "tiles": len(tiles), "tissue_mm2": tissue_mm2, **drawn.facts},
            {f"overlays/{file_name(source.slide_id)}.jpg": canvas.jpeg(), **drawn.files},
        )


def _worth_copying(level: "JpegLevel", recipe: Recipe) -> bool:
    """Whether the scanner's own JPEG tiles serve as blocks: that is exact, and spares most of the work."""
    fits = level.tile[0] == level.tile[1] <= 1024 and recipe.stride <= recipe.size
    return fits and (recipe.lossless or level.bits_per_pixel() <= _COPY_UP_TO_BITS)


def _mask_mpp(slide: Slide, recipe: Recipe) -> float:
    """Coarse, but with 256 px along a small image. A power of two times the scan's own is the cheapest to read."""
    scan_mpp = max(slide.mpp_xy)
    wanted = min(_MASK_MPP, max(slide.bounds[2:]) * scan_mpp / 256)
    return scan_mpp * 2 ** max(0, math.floor(math.log2(1.05 * wanted / scan_mpp)))


def _mask(overview: np.ndarray, mpp: float, recipe: Recipe) -> np.ndarray:
    if recipe.tissue.method == "none":
        return np.ones(overview.shape[:2], bool)
    return tissue_mask(overview, mpp) if recipe.tissue.method == "auto" else optical_density_mask(overview)


def _kept_tiles(slide: Slide, mask: np.ndarray, mask_mpp: float, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The grid's corner at level 0, and the left, top (in output pixels) and tissue share of each tile to keep."""
    scale = recipe.mpp / np.array(slide.mpp_xy)
    corner, extent = np.array(slide.bounds[:2]), np.array(slide.bounds[2:])
    # On a pixel of the pyramid's level, a read needs no interpolation.
    snap = 2 ** np.floor(np.log2(np.maximum(scale * 1.001, 1)))
    origin = corner // snap * snap
    margin = (corner - origin) / scale
    counts = [tile_count(max(1, round(length)), recipe.size, recipe.stride) for length in extent / scale + margin]
    if math.prod(counts) > MAX_TILES:
        raise SlideError(f"{slide.path}: its grid has {math.prod(counts):,} tiles, over {MAX_TILES:,}. Raise --stride.")
    lefts, tops = (np.arange(number) * recipe.stride for number in counts)
    shares = coverage(mask, mask_mpp / recipe.mpp, lefts - margin[0], tops - margin[1], recipe.size)
    rows, columns = np.nonzero(shares >= (0 if recipe.tissue.method == "none" else recipe.tissue.min_fraction))
    return origin, np.column_stack([lefts[columns], tops[rows], shares[rows, columns]])


def _by_last_block(
    tiles: np.ndarray, corners: np.ndarray, blocks: Blocks, size_px: int
) -> dict[tuple[int, int], list[dict[str, Any]]]:
    """Every block under a tile, with the tiles whose bottom right corner is in it."""
    listed: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)
    for (left, top, tissue), (x, y) in zip(tiles.tolist(), corners.tolist(), strict=True):
        for row in blocks.under(int(top), size_px):
            for column in blocks.under(int(left), size_px):
                last = listed[row, column]
        last.append({"x": x, "y": y, "left": int(left), "top": int(top), "tissue": tissue})
    return listed
