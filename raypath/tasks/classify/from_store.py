"""Use the stored features of cores: to classify them with no pixels and no encoder, or to spare a training work."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from raypath.extract.stored import stored_result
from raypath.extract.work import Rows, Steps, Work
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.runtime.plan import Plan
from raypath.store.bags import features_of
from raypath.store.dataset import Dataset
from raypath.store.manifest import Source
from raypath.store.output import PARTS
from raypath.store.schemas import results_schema
from raypath.store.shards import Record, read_slide_columns
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.features import STORED
from raypath.tasks.classify.preparing import read_and_prepare
from raypath.tasks.embedding.encoder import FrozenEncoder, encoder_of, has_frozen_encoder, weights_digest
from raypath.tasks.embedding.stores import Store, cores_of, store_of, stores_of

# The keys under which a present core's row carries these to the heads.
_FEATURES = "tile_features"
_SHARPNESS = "core_sharpness"


def stores_for(bundle: Bundle, datasets: Sequence[Dataset], exact: bool) -> list[Store]:
    """Each dataset's store by the model's encoder. Empty unless every dataset has one, and no pixels are needed."""
    if exact or bundle.recipe.rts or not has_frozen_encoder(bundle):
        return []
    if not datasets or not all(any(stores_of(dataset)) for dataset in datasets):
        return []
    encoder = encoder_of(bundle)
    stores = [store for dataset in datasets if (store := store_of(dataset, encoder))]
    return stores if len(stores) == len(datasets) else []


def shards_for_training(
    datasets: Sequence[Dataset], recipe: Recipe, spec: NetworkSpec, weights: Path
) -> dict[str, Path]:
    """By slide, the shard with this encoder's features, for each dataset that has a store of them."""
    with_stores = [dataset for dataset in datasets if any(stores_of(dataset))]
    if not with_stores:
        return {}  # before the weights are read
    encoder = FrozenEncoder(recipe, spec, weights_digest(weights.read_bytes()))
    stores = filter(None, (store_of(dataset, encoder) for dataset in with_stores))
    shards = (shard for store in stores for shard in store.ledger.shards())
    return {slide.slide_id: path.absolute() for path, slides in shards for slide in slides}


def stored_features(shard: Path | None, slide_id: str) -> dict[str, np.ndarray]:
    """Those of each core of a slide. None, on a node that cannot see a store in the user's cache."""
    if not (shard and shard.exists()):
        return {}
    tiles = read_slide_columns(shard, slide_id, ["core_id", "features"])
    features, owners = features_of(tiles), tiles["core_id"].to_numpy()
    return {core_id: features[owners == core_id] for core_id in set(owners)}


def read_with_stored(
    shards: Mapping[str, Path], read: Work, prepare: Callable[[Record], Record], source: Source, threads: int
) -> Steps:
    """As `read_and_prepare`, with each core's STORED features where there are any."""
    stored = stored_features(shards.get(source.slide_id), source.slide_id)

    def with_stored(core: Record) -> Record:
        return prepare(core) | ({STORED: stored[core["core_id"]]} if core["core_id"] in stored else {})

    return read_and_prepare(read, with_stored, source, threads)


def plan_from_stores(
    bundle: Bundle, datasets: Sequence[Dataset], stores: Sequence[Store], flows: Sequence[str]
) -> Plan:
    by_slide: dict[str, Rows] = defaultdict(list)
    for dataset, store in zip(datasets, stores, strict=True):
        cores = cores_of(dataset)
        stored = store.read(cores)
        for core, features, sharpness in zip(stored.cores, stored.by_core(), stored.sharpness, strict=True):
            core |= {_FEATURES: features, _SHARPNESS: sharpness}
        for core in cores:
            by_slide[core["slide_id"]].append(core)
    recipe = bundle.recipe
    heads = partial(_Heads, bundle, flows=flows)
    return Plan(partial(_rows, by_slide), results_schema(recipe), PARTS, recipe.slide_timeout_s, heads, is_light=True)


def _rows(by_slide: Mapping[str, Rows], source: Source, threads: int) -> Steps:
    for core in by_slide.get(source.slide_id, ()):
        yield [core]
    return stored_result(source)


class _Heads(Model):
    def __call__(self, rows: Rows) -> Rows:
        present = [row for row in rows if _FEATURES in row]
        features, sharpnesses = [row[_FEATURES] for row in present], [row[_SHARPNESS] for row in present]
        results = {row["core_id"]: row for row in self.from_features(present, features, sharpnesses)}
        return [results.get(row["core_id"]) or row | {"needs_review": False} for row in rows]
