"""Where the tiles are among a shard's rows. Pixels are decoded only when they are asked for, and each only once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, product

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.recipes.schema import Recipe
from raypath.slides.grid import Blocks, cut_core
from raypath.store.columns import unpack_columns
from raypath.store.pixels import decode, decode_labels
from raypath.store.shards import Record


@dataclass
class Place:
    """One tile, at level-0 `x` and `y`, that is made of these `rows`."""

    x: float
    y: float
    rows: Sequence[Record]
    columns: dict[str, str]
    image: Callable[[], np.ndarray]
    labels: Callable[[], np.ndarray] | None = None

    @cached_property
    def mask(self) -> np.ndarray | None:
        return self.labels() if self.labels else None


def core_places(cores: Iterable[Record], recipe: Recipe, classes: Sequence[str]) -> Iterator[Place]:
    for core in cores:
        if core["status"] == "present":
            for left, top, image in cut_core(decode(core["image"]), recipe.size, recipe.stride):
                x = core["image_x"] + left * core["scale_x"]
                y = core["image_y"] + top * core["scale_y"]
                yield Place(x, y, [core], unpack_columns(core), image.copy)


@dataclass
class _Block:
    row: Record
    classes: Sequence[str]

    @cached_property
    def image(self) -> np.ndarray:
        stored = self.row["image"]
        return decode(stored) if isinstance(stored, bytes) else stored  # pixels, if straight from the slide

    @cached_property
    def labels(self) -> np.ndarray:
        # A slide numbers its own classes, so that a slide added later can bring new ones.
        numbers = np.full(256, IGNORE, np.uint8)
        numbers[: len(self.row["classes"])] = [self.classes.index(name) for name in self.row["classes"]]
        return numbers[decode_labels(self.row["labels"])]


def slide_places(rows: Iterable[Record], recipe: Recipe, classes: Sequence[str]) -> Iterator[Place]:
    """The tiles of a slide whose `rows` are blocks, in reading order.

    A tile is listed with the last block that it covers, so by then all of its blocks have gone by.
    """
    size = recipe.size
    recent: dict[tuple[int, int], _Block] = {}  # by top and left
    for top, line in groupby(rows, lambda row: row["top"]):
        highest_tile_top = top - size + 1
        recent = {corner: block for corner, block in recent.items() if corner[0] + block.row["side"] > highest_tile_top}
        for row in line:
            recent[top, row["left"]] = _Block(row, classes)
            lattice = Blocks(row["side"], row["side"])
            columns = unpack_columns(row)
            for tile in row["tiles"]:
                corners = _blocks_under(tile, size, row, lattice)
                if not all(corner in recent for corner in corners):
                    continue  # only the rows of another tile were read
                blocks = [recent[corner] for corner in corners]
                assemble = partial(_assemble, blocks, tile["left"], tile["top"], size)
                image = partial(assemble, "image")
                labels = partial(assemble, "labels") if row["labels"] else None
                yield Place(tile["x"], tile["y"], [block.row for block in blocks], columns, image, labels)


def _blocks_under(tile: Record, size: int, row: Record, lattice: Blocks) -> list[tuple[int, int]]:
    """The top and left of each block that a tile of this `row` covers."""
    side = row["side"]
    if (tile["left"], tile["top"], size) == (row["left"], row["top"], side):
        return [(row["top"], row["left"])]  # the block is the tile
    down = lattice.under(tile["top"], size)
    across = lattice.under(tile["left"], size)
    return [(y * side, x * side) for y, x in product(down, across)]


def _assemble(blocks: Sequence[_Block], left: int, top: int, size: int, what: str) -> np.ndarray:
    """A tile's `image` or its `labels`, from the parts of the blocks that it covers."""
    tile = np.empty((size, size, 3) if what == "image" else (size, size), np.uint8)
    for block in blocks:
        # The block's corner, from that of the tile.
        x = block.row["left"] - left
        y = block.row["top"] - top
        side = block.row["side"]
        part = getattr(block, what)[max(0, -y) : size - y, max(0, -x) : size - x]
        tile[max(0, y) : y + side, max(0, x) : x + side] = part
    return tile
