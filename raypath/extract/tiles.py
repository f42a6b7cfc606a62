"""Cut one slide into tiles. What is stored is blocks that do not overlap, so each pixel is read and stored once."""

from collections import defaultdict
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from raypath.drawing.overlays import draw_tiles
from raypath.extract.labels import describe_labels, open_labels
from raypath.extract.survey import slide_details, survey
from raypath.extract.work import Rows, SlideResult, Steps, resolution_facts, slide_notes
from raypath.io.files import file_name
from raypath.recipes.schema import Recipe
from raypath.slides.grid import Blocks
from raypath.store.columns import pack_columns
from raypath.store.manifest import Source
from raypath.store.pixels import encode, encode_labels
from raypath.threads import in_order

if TYPE_CHECKING:
    from raypath.slides.tiff_levels import JpegLevel

_READ_PX = 4096
_COPY_UP_TO_BITS = 8.0  # above this, encoding the pixels anew saves enough bytes to be worth its time


def cut_tiles(recipe: Recipe, source: Source, threads: int) -> Steps:
    with source.open() as slide, open_labels(source, slide, recipe) or nullcontext() as labels:
        found = survey(slide, recipe)
        tiles, origin, scale = found.tiles, np.array(found.frame.origin), np.array(found.frame.scale)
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

        canvas = found.canvas(slide)
        drawn = describe_labels(labels, slide, source.slide_id, recipe, found, canvas) if labels else SlideResult()
        draw_tiles(canvas, found.mask, corners, recipe.size * scale)
        empty = "" if len(tiles) else "No tissue was found. --set tissue.method=none keeps every tile."
        tissue_mm2 = round(np.count_nonzero(found.mask) * (found.mpp / 1000) ** 2, 4)
        return SlideResult(
            "ok",
            " ".join(filter(None, [*slide_notes(slide), empty, drawn.message])),
            {**resolution_facts(slide, source), "tiles": len(tiles), "tissue_mm2": tissue_mm2, **drawn.facts},
            {f"overlays/{file_name(source.slide_id)}.jpg": canvas.jpeg(), **drawn.files},
            details=slide_details(slide, source, found.frame, recipe) | drawn.details,
        )


def _worth_copying(level: "JpegLevel", recipe: Recipe) -> bool:
    """Whether the scanner's own JPEG tiles serve as blocks: that is exact, and spares most of the work."""
    fits = level.tile[0] == level.tile[1] <= 1024 and recipe.stride <= recipe.size
    return fits and (recipe.lossless or level.bits_per_pixel() <= _COPY_UP_TO_BITS)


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
