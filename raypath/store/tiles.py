"""Stream the tiles of a dataset, without Ray."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from raypath.errors import UsageError
from raypath.recipes.schema import Recipe
from raypath.slides.grid import Blocks, cut_core
from raypath.store.columns import unpack_columns
from raypath.store.dataset import Dataset, open_dataset
from raypath.store.files import PathLike
from raypath.store.pixels import decode
from raypath.store.shards import Record, read_shard
from raypath.words import some

Names = str | Collection[str] | None


@dataclass(frozen=True)
class Tile:
    """`x` and `y` are its top left corner in level-0 pixels: an int, or a float where that lies between pixels."""

    slide_id: str
    x: float
    y: float
    image: np.ndarray = field(repr=False)
    core_id: str | None = None
    columns: dict[str, str] = field(default_factory=dict)

    @property
    def patient_id(self) -> str | None:
        return self.columns.get("patient_id")

    @property
    def label(self) -> str | None:
        return self.columns.get("label")


@dataclass(frozen=True)
class ShardReader:
    """The tiles of some slides in one shard. It is small, so that it can be sent to a worker."""

    path: Path
    slide_ids: frozenset[str]
    job: str
    recipe: Recipe

    def __iter__(self) -> Iterator[Tile]:
        cut = _core_tiles if self.job == "cores" else _slide_tiles
        for _, rows in groupby(read_shard(self.path, self.slide_ids), lambda row: row["slide_id"]):
            yield from cut(rows, self.recipe)


def iter_tiles(dataset: PathLike, *, slides: Names = None) -> Iterator[Tile]:
    """The tiles of a `tile` or `cores` output, slide by slide, in bounded memory. Raises UsageError."""
    readers = shard_readers(open_dataset(dataset, "tile", "cores"), slides)
    return (tile for reader in readers for tile in reader)


def shard_readers(dataset: Dataset, slides: Names) -> list[ShardReader]:
    held = {path: frozenset(slide.slide_id for slide in records) for path, records in dataset.ledger.shards()}
    if slides is not None:
        wanted = {slides} if isinstance(slides, str) else set(slides)
        if unknown := wanted.difference(*held.values()):
            raise UsageError(f"{dataset.folder} has no slide {some(sorted(unknown))}. Its slides.csv lists them.")
        held = {path: ids & wanted for path, ids in held.items() if ids & wanted}
    return [ShardReader(path.absolute(), ids, dataset.job, dataset.recipe) for path, ids in held.items()]


def _position(value: float) -> float:
    return round(value) if abs(value - round(value)) < 1e-6 else value


def _core_tiles(cores: Iterable[Record], recipe: Recipe) -> Iterator[Tile]:
    for core in cores:
        if core["status"] == "present":
            for left, top, image in cut_core(decode(core["image"]), recipe.size, recipe.stride):
                x, y = core["image_x"] + left * core["scale_x"], core["image_y"] + top * core["scale_y"]
                yield Tile(
                    core["slide_id"], _position(x), _position(y), image.copy(), core["core_id"], unpack_columns(core)
                )


def _slide_tiles(rows: Iterable[Record], recipe: Recipe) -> Iterator[Tile]:
    """A tile is listed with its last block, so by then all of its blocks have gone by."""
    blocks, size = Blocks.for_tiles(recipe.size, recipe.stride), recipe.size
    held: dict[tuple[int, int], np.ndarray] = {}
    for top, row in groupby(rows, lambda block: block["top"]):
        held = {at: image for at, image in held.items() if at[0] * blocks.pitch_px + blocks.side_px > top - size + 1}
        for block in row:
            image = decode(block["image"])
            if recipe.stride < size:
                held[top // blocks.pitch_px, block["left"] // blocks.pitch_px] = image
            columns = unpack_columns(block)
            for tile in block["tiles"]:
                pixels = _assemble(held, blocks, tile["left"], tile["top"], size) if held else image
                yield Tile(block["slide_id"], _position(tile["x"]), _position(tile["y"]), pixels, None, columns)


def _assemble(held: dict[tuple[int, int], np.ndarray], blocks: Blocks, left: int, top: int, size: int) -> np.ndarray:
    tile = np.empty((size, size, 3), np.uint8)
    for row in blocks.under(top, size):
        y = row * blocks.pitch_px - top
        for column in blocks.under(left, size):
            x = column * blocks.pitch_px - left
            part = held[row, column][max(0, -y) : size - y, max(0, -x) : size - x]
            tile[max(0, y) : y + blocks.side_px, max(0, x) : x + blocks.side_px] = part
    return tile
