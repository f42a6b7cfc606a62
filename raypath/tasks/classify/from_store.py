"""Classify cores from their stored features, with no pixels and no encoder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from raypath.extract.work import Rows, SlideResult, Steps
from raypath.models.bundle import Bundle
from raypath.runtime.plan import Plan
from raypath.store.dataset import Dataset
from raypath.store.manifest import Source
from raypath.store.output import PARTS
from raypath.store.schemas import results_schema
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.embedding.encoder import encoder_of, has_frozen_encoder
from raypath.tasks.embedding.stores import Store, cores_of, store_of, stores_of

# The keys under which a present core's row carries these to the heads.
_FEATURES = "tile_features"
_SHARPNESS = "core_sharpness"


def stores_for(bundle: Bundle, datasets: Sequence[Dataset], exact: bool) -> list[Store]:
    """Each dataset's store by the model's encoder. Empty unless every dataset has one, and no pixels are needed."""
    if exact or bundle.recipe.rts or not has_frozen_encoder(bundle):
        return []
    if not datasets or not all(any(stores_of(dataset)) for dataset in datasets):
        return []  # before the weights are read, which can be gigabytes
    encoder, _ = encoder_of(bundle)
    stores = [store for dataset in datasets if (store := store_of(dataset, encoder))]
    return stores if len(stores) == len(datasets) else []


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
    return SlideResult(source.options["status"], source.options["message"])


class _Heads(Model):
    def __call__(self, rows: Rows) -> Rows:
        present = [row for row in rows if _FEATURES in row]
        features, sharpnesses = [row[_FEATURES] for row in present], [row[_SHARPNESS] for row in present]
        results = {row["core_id"]: row for row in self.from_features(present, features, sharpnesses)}
        return [results.get(row["core_id"]) or row | {"needs_review": False} for row in rows]
