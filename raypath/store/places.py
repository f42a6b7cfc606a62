"""Where the tiles are among a shard's rows. Pixels are decoded only when they are asked for, and each only once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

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
                x, y = core["image_x"] + left * core["scale_x"], core["image_y"] + top * core["scale_y"]
                yield Place(x, y, [core], unpack_columns(core), image.copy)


@dataclass
class _Block:
    row: Record
    classes: Sequence[str]

    @cached_property
    def image(self) -> np.ndarray:
        return decode(self.row["image"])

    @cached_property
    def labels(self) -> np.ndarray:
        # A slide numbers its own classes, so that a slide added later can bring new ones.
        numbers = np.full(256, IGNORE, np.uint8)
        numbers[: len(self.row["classes"])] = [self.classes.index(name) for name in self.row["classes"]]
        return numbers[decode_labels(self.row["labels"])]


def slide_places(rows: Iterable[Record], recipe: Recipe, classes: Sequence[str]) -> Iterator[Place]:
    """A tile is listed with its last block, so by then all of its blocks have gone by."""
    size = recipe.size
    held: dict[tuple[int, int], _Block] = {}
    for top, line in groupby(rows, lambda row: row["top"]):
        held = {at: block for at, block in held.items() if at[0] + block.row["side"] > top - size + 1}
        for row in line:
            held[top, row["left"]] = _Block(row, classes)
            lattice, columns = Blocks(row["side"], row["side"]), unpack_columns(row)
            for tile in row["tiles"]:
                if (tile["left"], tile["top"], size) == (row["left"], top, row["side"]):
                    corners = [(top, row["left"])]
                else:
                    down, across = (lattice.under(tile[edge], size) for edge in ("top", "left"))
                    corners = [(y * row["side"], x * row["side"]) for y in down for x in across]
                if all(at in held for at in corners):  # not so where only another tile's rows were read
                    blocks = [held[at] for at in corners]
                    part = partial(_assemble, blocks, tile["left"], tile["top"], size)
                    labels = partial(part, "labels") if row["labels"] else None
                    yield Place(
                        tile["x"], tile["y"], [one.row for one in blocks], columns, partial(part, "image"), labels
                    )


def _assemble(blocks: Sequence[_Block], left: int, top: int, size: int, what: str) -> np.ndarray:
    tile = np.empty((size, size, 3) if what == "image" else (size, size), np.uint8)
    for block in blocks:
        x, y, side = block.row["left"] - left, block.row["top"] - top, block.row["side"]
        part = getattr(block, what)[max(0, -y) : size - y, max(0, -x) : size - x]
        tile[max(0, y) : y + side, max(0, x) : x + side] = part
    return tile
