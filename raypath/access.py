"""Datasets and models for users' own programs."""

import atexit
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from raypath.io.files import PathLike
from raypath.recipes.load import load_recipe
from raypath.runtime.cluster import ray_session
from raypath.store.dataset import open_dataset
from raypath.store.tiles import Names, ShardReader, mask_or_ignored, shard_readers
from raypath.tasks.lookup import task_of
from raypath.tracking.registry import open_model

if TYPE_CHECKING:
    import ray.data

_BLOCK_BYTES = 32_000_000


def load_model(
    model: PathLike, *, flow: str | None = None, exact: bool = False, tracking_uri: str | None = None
) -> Any:
    """From a `train` folder, an exported file or a `models:/name@alias` URI. It needs no Ray. Raises UsageError."""
    bundle = open_model(model, tracking_uri)
    chosen = load_recipe(bundle.recipe, {"flow": flow} if flow else {}).default_flow
    return task_of(bundle.recipe).load(bundle, exact, chosen)


def read_tiles(dataset: PathLike, *, slides: Names = None, classes: Names = None) -> "ray.data.Dataset":
    """The tiles of `iter_tiles` as a Ray dataset. If no Ray is running, a private one starts and lasts until exit."""
    readers = shard_readers(dataset, slides, classes)
    stack = ExitStack()
    stack.enter_context(ray_session())
    atexit.register(stack.close)
    import ray.data

    numbers = ray.data.range(len(readers), override_num_blocks=max(1, len(readers)))
    return numbers.map_batches(_Tiles(readers, bool(open_dataset(dataset).classes)).read, batch_size=None)


@dataclass(frozen=True)
class _Tiles:
    readers: list[ShardReader]
    annotated: bool

    def read(self, numbers: dict[str, np.ndarray]) -> Iterator[dict[str, Any]]:
        for reader in (self.readers[number] for number in numbers["id"]):
            tiles = iter(reader)
            while batch := list(islice(tiles, max(1, _BLOCK_BYTES // (3 * reader.recipe.size**2)))):
                names = ("slide_id", "core_id", "patient_id", "label")
                yield {
                    **{name: [getattr(tile, name) or "" for tile in batch] for name in names},
                    **{name: np.array([getattr(tile, name) for tile in batch], float) for name in ("x", "y")},
                    "image": np.stack([tile.image for tile in batch]),
                    **({"mask": np.stack([mask_or_ignored(tile) for tile in batch])} if self.annotated else {}),
                }
