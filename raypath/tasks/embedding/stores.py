"""Find a dataset's features. They are kept in its `features` folder, in a store for each encoder."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from raypath.errors import RaypathError
from raypath.io.files import as_path, digest, is_remote, real_name, write_atomic
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import Settings
from raypath.store.dataset import Dataset, require_resolution
from raypath.store.features import ENCODER_FILE, TileFeatures, current_slides, cut_slides, read_features
from raypath.store.ledger import Ledger
from raypath.store.output import RUN_FILE, read_run
from raypath.store.results import in_slide_order
from raypath.store.shards import Record
from raypath.tasks.embedding.encoder import FEATURES_VERSION, FrozenEncoder, embedding_recipe, encoder_of, name_digest

FEATURES = "features"
_KEY_LENGTH = 12
_POINTER = ".path"  # ends the name of a file that says where a store is


@dataclass(frozen=True)
class CoreFeatures(TileFeatures):
    """`cores` are the rows of a dataset's present cores, without their images, in the order of cores.csv."""

    cores: Sequence[Record]
    encoder: FrozenEncoder
    folder: Path

    @property
    def weights(self) -> Path:
        return self.folder / ENCODER_FILE


@dataclass(frozen=True)
class Store:
    """One that holds the features of every slide of a dataset, as it is cut now."""

    ledger: Ledger
    encoder: FrozenEncoder

    def read(self, cores: Sequence[Record]) -> CoreFeatures:
        """Of those of the dataset's `cores` that are present."""
        present = [core for core in cores if core["status"] == "present"]
        tiles = read_features(self.ledger, present, self.encoder.spec.width)
        return CoreFeatures(tiles.values, tiles.owners, tiles.sharpness, present, self.encoder, self.ledger.folder)


def find_features(dataset: Dataset, model: Bundle | None = None, settings: Settings = ()) -> CoreFeatures | None:
    """By the encoder of `model`, or else of the dataset's recipe with `settings`. Raises UsageError.

    None unless a store holds them all, for the cores as they are cut now. No network is loaded.
    """
    store = find_store(dataset, model, settings)
    return store.read(cores_of(dataset)) if store else None


def find_store(dataset: Dataset, model: Bundle | None = None, settings: Settings = ()) -> Store | None:
    """As `find_features`, without reading them."""
    if model:
        require_resolution(dataset, model.recipe.mpp, "the model")
        return store_of(dataset, encoder_of(model))
    recipe = embedding_recipe(dataset, settings)
    name = name_digest(recipe)
    for ledger, run in _whole_stores(dataset, lambda run: name in run["encoder_names"]):
        stated = run["encoder"]
        return Store(ledger, FrozenEncoder(recipe, NetworkSpec(**stated["spec"]), stated["weights_digest"]))
    return None


def store_of(dataset: Dataset, encoder: FrozenEncoder) -> Store | None:
    identity = digest(encoder.identity)
    for ledger, _ in _whole_stores(dataset, lambda run: digest(run["settings"]) == identity):
        return Store(ledger, encoder)
    return None


def cores_of(dataset: Dataset) -> list[Record]:
    return in_slide_order(dataset.ledger.rows(without=["image"]))


def usual_place(dataset: Dataset, encoder: FrozenEncoder) -> Path:
    """In the dataset; or, if that is read-only, in the user's cache."""
    inside, in_cache = _homes(dataset)
    is_writable = is_remote(inside) or os.access(inside if inside.exists() else dataset.folder, os.W_OK)
    return (inside if is_writable else in_cache) / digest(encoder.identity)[:_KEY_LENGTH]


def stores_of(dataset: Dataset) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The folder and run.json of each of its stores, finished or not."""
    inside, in_cache = _homes(dataset)
    folders = [file.parent for home in (inside, in_cache) for file in sorted(home.glob(f"*/{RUN_FILE}"))]
    folders += [as_path(file.read_text(encoding="utf-8")) for file in sorted(in_cache.glob(f"*{_POINTER}"))]
    for folder in folders:
        try:
            run = read_run(folder, "embed", finished=False)
        except (RaypathError, OSError):  # it has gone, is out of reach, or is no store
            continue
        if run["settings"].get("features_version") == FEATURES_VERSION:
            yield folder, run


def remember_store(dataset: Dataset, folder: Path) -> None:
    """Let this user's later jobs find a store that is not in its usual place. The dataset is left as it is."""
    _, in_cache = _homes(dataset)
    with suppress(OSError):  # without a cache, the features are only made again
        write_atomic(in_cache / f"{digest(real_name(folder))}{_POINTER}", real_name(folder))


def _whole_stores(
    dataset: Dataset, is_wanted: Callable[[dict[str, Any]], bool]
) -> Iterator[tuple[Ledger, dict[str, Any]]]:
    for folder, run in stores_of(dataset):
        if run["state"] != "finished" or not is_wanted(run) or not (folder / ENCODER_FILE).is_file():
            continue
        ledger, slides = Ledger(folder), cut_slides(dataset)
        if len(current_slides(ledger, slides)) == len(slides):
            yield ledger, run


def _homes(dataset: Dataset) -> tuple[Path, Path]:
    return dataset.folder / FEATURES, user_cache_path("raypath") / FEATURES / digest(real_name(dataset.folder))
