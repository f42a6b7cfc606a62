"""Cut one slide into tiles. What is stored is blocks that do not overlap, so each pixel is read and stored once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from raypath.drawing.overlays import Canvas, draw_tiles
from raypath.extract.labels import describe_labels, open_labels, require_reviewed
from raypath.extract.survey import Survey, slide_details, survey
from raypath.extract.work import Rows, SlideResult, Steps, resolution_facts, slide_notes
from raypath.io.files import file_name
from raypath.recipes.schema import Recipe
from raypath.slides.grid import Blocks
from raypath.slides.reader import Slide
from raypath.store.columns import pack_columns
from raypath.store.manifest import Source
from raypath.store.pixels import encode, encode_labels
from raypath.store.places import Place, slide_places
from raypath.store.shards import Record
from raypath.threads import in_order

if TYPE_CHECKING:
    from raypath.slides.tiff_levels import JpegLevel

Run = tuple[int, range]  # the row and the columns of blocks that touch

_READ_PX = 4096
_COPY_UP_TO_BITS = 8.0  # above this, encoding the pixels anew saves enough bytes to be worth its time


def cut_tiles(recipe: Recipe, source: Source, threads: int) -> Steps:
    with source.open() as slide, open_labels(source, slide, recipe) or nullcontext() as labels:
        if labels:
            require_reviewed(labels, recipe)
        found = survey(slide, recipe)
        stored = slide.stored_level(recipe.mpp) if not any(found.frame.origin) else None
        stored = stored if stored and _worth_copying(stored, recipe) else None
        blocks = Blocks(stored.tile[0], stored.tile[0]) if stored else Blocks.for_tiles(recipe.size, recipe.stride)
        grid = _Grid(slide, source, recipe, found, blocks)

        def cut(run: Run) -> Rows:
            row, columns = run
            images = [stored.copy(row, column) if stored else None for column in columns]
            if missing := [index for index, image in enumerate(images) if image is None]:
                pixels = grid.read((row, columns[missing[0] : missing[-1] + 1]))
                for index in missing:
                    images[index] = encode(pixels[index - missing[0]], recipe.lossless)
            rows = grid.rows(run, images)
            if labels:
                side = blocks.side_px
                drawn = labels.rasterize(*grid.corner(run), len(columns) * side, side, found.frame.scale)
                for block, part in zip(rows, np.hsplit(drawn, len(columns)), strict=True):
                    block |= {"labels": encode_labels(part), "classes": labels.classes}
            return rows

        yield from in_order(cut, grid.runs(), threads)

        canvas = found.canvas(slide)
        drawn = describe_labels(labels, slide, source.slide_id, recipe, found, canvas) if labels else SlideResult()
        return grid.result(canvas, drawn)


def stream_tiles(
    recipe: Recipe, as_row: Callable[[Place, Sequence[float]], Record], source: Source, threads: int
) -> Steps:
    """A row for each tile that `cut_tiles` would store, whose pixels are never compressed on the way.

    `as_row` gets the tile, and the level-0 pixels in one of its own.
    """
    with source.open() as slide:
        found = survey(slide, recipe)
        grid = _Grid(slide, source, recipe, found, Blocks.for_tiles(recipe.size, recipe.stride))
        # Reducing in the decoder is off by under a grey level, yet takes ResNet-50's features to a cosine of 0.97.
        strips = in_order(lambda run: grid.rows(run, grid.read(run, exact=True)), grid.runs(), threads)
        for place in slide_places(chain.from_iterable(strips), recipe, ()):
            yield [as_row(place, found.frame.scale)]
        return grid.result(found.canvas(slide), SlideResult())


class _Grid:
    """The blocks under the tiles that a survey has found."""

    def __init__(self, slide: Slide, source: Source, recipe: Recipe, found: Survey, blocks: Blocks) -> None:
        self._slide, self._source, self._recipe, self._found, self._blocks = slide, source, recipe, found, blocks
        self._corners = np.array(found.frame.origin) + found.tiles[:, :2] * found.frame.scale
        self._listed = _by_last_block(found.tiles, self._corners, blocks, recipe.size)

    def runs(self) -> Iterator[Run]:
        return self._blocks.runs(sorted(self._listed), _READ_PX)

    def corner(self, run: Run) -> tuple[float, float]:
        """In level-0 pixels."""
        row, columns = run
        return self._found.frame.at(columns[0] * self._blocks.pitch_px, row * self._blocks.pitch_px)

    def read(self, run: Run, exact: bool = False) -> list[np.ndarray]:
        """The pixels of each block, from one read."""
        blocks, side = len(run[1]), self._blocks.side_px
        return np.hsplit(
            self._slide.read(*self.corner(run), blocks * side, side, self._recipe.mpp, exact=exact), blocks
        )

    def rows(self, run: Run, images: Sequence[bytes | np.ndarray | None]) -> Rows:
        row, columns = run
        source, pitch = self._source, self._blocks.pitch_px
        shared = {"slide_id": source.slide_id, **pack_columns(source.columns), "side": self._blocks.side_px}
        shared |= {"top": row * pitch, "labels": None}
        return [
            shared | {"left": column * pitch, "image": image, "tiles": self._listed[row, column]}
            for column, image in zip(columns, images, strict=True)
        ]

    def result(self, canvas: Canvas, drawn: SlideResult) -> SlideResult:
        """Once all is read. `drawn` describes the annotations, which are on the `canvas` already."""
        slide, source, found = self._slide, self._source, self._found
        draw_tiles(canvas, found.mask, self._corners, self._recipe.size * np.array(found.frame.scale))
        empty = "" if len(found.tiles) else "No tissue was found. --set tissue.method=none keeps every tile."
        sizes = {"tiles": len(found.tiles), "tissue_mm2": found.tissue_mm2}
        return SlideResult(
            "ok",
            " ".join(filter(None, [*slide_notes(slide), empty, drawn.message])),
            {**resolution_facts(slide, source), **sizes, **drawn.facts},
            {f"overlays/{file_name(source.slide_id)}.jpg": canvas.jpeg(), **drawn.files},
            details=slide_details(slide, source, found.frame, self._recipe) | drawn.details,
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
