"""Read a store of features: the output of `run embed`.

A slide's features are good for exactly one shard of one dataset. A shard is never changed, and its name is drawn at
random when it is written. So the name stays through a copy or a move, and is new whenever a slide is cut again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raypath.errors import RaypathError
from raypath.io.files import digest, for_each
from raypath.store.bags import features_of
from raypath.store.dataset import Dataset
from raypath.store.ledger import Ledger
from raypath.store.manifest import Fingerprint, Source
from raypath.store.owners import by_core
from raypath.store.shards import Record, read_columns

ENCODER_FILE = "encoder.safetensors"


@dataclass(frozen=True)
class CutSlide(Source):
    """A slide of a dataset, which counts as unchanged wherever its shard is moved."""

    shard_bytes: int = 0

    def fingerprint(self, known: Any = None) -> Fingerprint:
        return Fingerprint(digest([self.file.name, self.shard_bytes]))


@dataclass(frozen=True)
class TileFeatures:
    """`values` has a row for each tile, core after core. `owners` has the number of each tile's core."""

    values: np.ndarray
    owners: np.ndarray
    sharpness: Sequence[float | None]  # of each core

    def by_core(self) -> list[np.ndarray]:
        return by_core(self.values, self.owners)


def cut_slides(dataset: Dataset) -> list[CutSlide]:
    sizes = {Path(unit.shard).name: unit.shard_bytes for unit in dataset.ledger.units.values() if unit.shard}
    return [CutSlide(**vars(source), shard_bytes=sizes[source.file.name]) for source in dataset.sources()]


def current_slides(store: Ledger, slides: Sequence[CutSlide]) -> set[str]:
    """The ids of those whose features the store holds, as they are cut now."""
    recorded = {slide.slide_id: slide.fingerprint for slide in store.slides() if slide.status != "failed"}
    same = {slide.slide_id for slide in slides if recorded.get(slide.slide_id) == str(slide.fingerprint())}
    return same - store.damaged()


def read_features(store: Ledger, cores: Sequence[Record], width: int) -> TileFeatures:
    """Of these present cores, in their order. Their slides must be among the `current_slides`. Raises RaypathError."""
    numbers = {(core["slide_id"], core["core_id"]): number for number, core in enumerate(cores)}
    columns = ["slide_id", "core_id", "sharpness", "features"]
    tables = for_each(store.folder, lambda path: read_columns(path, columns), [path for path, _ in store.shards()])
    owners_by_shard = [_owners(table, numbers) for table in tables]
    owners = np.concatenate([np.zeros(0, int), *owners_by_shard])
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    found, first_tiles = np.unique(owners[order], return_index=True)
    if len(found) < len(cores):
        raise RaypathError(f"{store.folder} lacks the features of some cores. Run `raypath run embed` there again.")

    values = features_of(pa.concat_tables(tables)) if tables else np.zeros((0, width), np.float32)
    sharpness = list(chain.from_iterable(table["sharpness"].to_pylist() for table in tables))
    return TileFeatures(values[order], owners[order], [sharpness[tile] for tile in order[first_tiles].tolist()])


def _owners(tiles: pa.Table, numbers: dict[tuple[str, str], int]) -> np.ndarray:
    """The number of each tile's core, or -1."""
    keys = zip(tiles["slide_id"].to_pylist(), tiles["core_id"].to_pylist(), strict=True)
    return np.array([numbers.get(key, -1) for key in keys], int)
