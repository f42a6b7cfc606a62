"""Stream the tiles of a dataset, without Ray."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.annotations.soft import soft_labels
from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.recipes.schema import Recipe
from raypath.store.dataset import Dataset, open_dataset
from raypath.store.pixels import encode
from raypath.store.places import Place, core_places, slide_places
from raypath.store.shards import Record, read_shard
from raypath.words import canonical, nearest, some

Names = str | Collection[str] | None


@dataclass(frozen=True)
class Tile:
    """`x` and `y` are its top left corner in level-0 pixels: an int, or a float where that lies between pixels.

    `mask` has an index into `classes` for each pixel, or 255 to ignore it. A slide without annotations gives None.
    """

    slide_id: str
    x: float
    y: float
    image: np.ndarray = field(repr=False)
    mask: np.ndarray | None = field(repr=False)
    classes: tuple[str, ...]
    core_id: str | None
    columns: dict[str, str]

    @property
    def patient_id(self) -> str | None:
        return self.columns.get("patient_id")

    @property
    def label(self) -> str | None:
        """The class that covers most of the mask; without a mask, the label of its core or slide."""
        if self.mask is None:
            return self.columns.get("label")
        counts = np.bincount(self.mask.ravel(), minlength=IGNORE)[:IGNORE]
        return self.classes[counts.argmax()] if counts.any() else None

    def soft_labels(self, stride: int) -> np.ndarray:
        """The share of each class in each square of `stride` px, as (classes, rows, columns). All 0 without a mask."""
        if stride < 1:
            raise UsageError(f"The stride of soft labels is {stride}. Give a number of pixels, 1 or more.")
        return soft_labels(mask_or_ignored(self), len(self.classes), stride)

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        return encode(self.image, lossless=True)


def mask_or_ignored(tile: Tile) -> np.ndarray:
    """Without a mask, all of a tile is to be ignored."""
    return np.full(tile.image.shape[:2], IGNORE, np.uint8) if tile.mask is None else tile.mask


@dataclass(frozen=True)
class ShardReader:
    """The tiles of some slides in one shard. It is small, so that it can be sent to a worker."""

    path: Path
    slide_ids: frozenset[str]
    job: str
    recipe: Recipe
    classes: tuple[str, ...] = ()
    wanted: frozenset[str] | None = None

    def __iter__(self) -> Iterator[Tile]:
        return map(self.tile, filter(self.keeps, self.places(read_shard(self.path, self.slide_ids))))

    def places(self, rows: Iterable[Record]) -> Iterator[Place]:
        find = core_places if self.job == "cores" else slide_places
        for _, of_slide in groupby(rows, lambda row: row["slide_id"]):
            yield from find(of_slide, self.recipe, self.classes)

    def keeps(self, place: Place) -> bool:
        if self.wanted is None:
            return True
        if place.mask is None:
            return place.columns.get("label") in self.wanted
        return any((place.mask == index).any() for index, name in enumerate(self.classes) if name in self.wanted)

    def tile(self, place: Place) -> Tile:
        row = place.rows[-1]
        x, y = (round(value) if abs(value - round(value)) < 1e-6 else value for value in (place.x, place.y))
        return Tile(row["slide_id"], x, y, place.image(), place.mask, self.classes, row.get("core_id"), place.columns)


def iter_tiles(dataset: PathLike, *, slides: Names = None, classes: Names = None) -> Iterator[Tile]:
    """The tiles of a `tile` or `cores` output, slide by slide, in bounded memory. Raises UsageError.

    `slides` keeps those of these ids. `classes` keeps those with any pixel, or the label, of one of these classes.
    """
    readers = shard_readers(dataset, slides, classes)
    return (tile for reader in readers for tile in reader)


def shard_readers(folder: PathLike, slides: Names, classes: Names) -> list[ShardReader]:
    dataset = open_dataset(folder, "tile", "cores")
    chosen = chosen_slides(dataset, slides)
    held = {path: chosen & {slide.slide_id for slide in records} for path, records in dataset.ledger.shards()}
    wanted = None if classes is None else frozenset(map(canonical, _as_set(classes)))
    known = list(dict.fromkeys([*dataset.classes, *dataset.labels]))
    for name in sorted((wanted or set()) - set(known)):
        raise UsageError(f"{dataset.folder} has no class '{name}'. {nearest(name, known) if known else 'It has none.'}")
    details = (dataset.job, dataset.recipe, dataset.classes or dataset.labels, wanted)
    return [ShardReader(path.absolute(), ids, *details) for path, ids in held.items() if ids]


def chosen_slides(dataset: Dataset, slides: Names) -> frozenset[str]:
    """The ids of all of its slides, or of these. Raises UsageError."""
    held = frozenset(slide.slide_id for _, records in dataset.ledger.shards() for slide in records)
    chosen = held if slides is None else _as_set(slides)
    if unknown := chosen - held:
        raise UsageError(f"{dataset.folder} has no slide {some(sorted(unknown))}. Its slides.csv lists them.")
    return chosen


def _as_set(names: str | Collection[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)
