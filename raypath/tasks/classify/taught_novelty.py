"""Tell a taught model what its site's tissue looks like, also on another scanner. That takes no label.

Its classifier has learned from unchanged tiles alone. So a change of scanner counts as harmless only if the classifier
keeps its answers on changed views of the dataset's own cores.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from raypath.inference.features import FeatureEncoder
from raypath.models.changes import generator_for
from raypath.models.heads import Head, Novelty, softmax
from raypath.recipes.schema import SCANNER
from raypath.store.dataset import Dataset, stored_rows
from raypath.store.owners import by_core
from raypath.store.patients import patient_of
from raypath.store.shards import Record
from raypath.tasks.classify.features import changed_view
from raypath.tasks.classify.preparing import PREPARED, for_encoding
from raypath.tasks.embedding.stores import CoreFeatures
from raypath.threads import usable_cpus
from raypath.training.novelty import MOST_TILES, fit_novelty

_VALIDATION_SHARE = 0.2  # of the patients, whose tiles set the limit of novelty
_CHANGED_TILES = 1600  # a few seconds' work for the default encoder
_MOST_VIEWS = 4  # of one core
_VIEWS_AT_ONCE = 32
_MOST_MISLED = 0.05  # the share of views that may be given another class than their core, and no doubt about it


def site_novelty(dataset: Dataset, features: CoreFeatures, head: Head, min_confidence: float) -> Novelty:
    """An expensive encoder gets no changed views, which would take minutes."""
    rng = np.random.default_rng(0)
    validates = _validating_cores(features.cores, rng)
    stored = by_core(features.values, features.owners)

    def sample_of(cores: np.ndarray) -> np.ndarray:
        return features.values[rng.permutation(np.flatnonzero(cores[features.owners]))[:MOST_TILES]]

    train = sample_of(~validates)
    if not features.encoder.spec.is_expensive:
        cores, views = _changed_views(dataset, features, _cores_to_change(stored, rng))
        unchanged = [stored[core] for core in cores]
        if misled_share(head, unchanged, views, min_confidence) <= _MOST_MISLED:
            changed, originals = np.concatenate(views), np.concatenate(unchanged)
            held_out = np.repeat(validates[cores], [len(view) for view in views])
            if held_out.any():  # a patient or two may have had none drawn
                return fit_novelty(
                    np.concatenate([train, changed[~held_out]]),
                    np.concatenate([changed[held_out], originals[held_out][::_MOST_VIEWS]]),
                    np.concatenate([train, originals[~held_out]]),
                )
    return fit_novelty(train, sample_of(validates))


def misled_share(
    head: Head, unchanged: Sequence[np.ndarray], views: Sequence[np.ndarray], min_confidence: float
) -> float:
    """How often a view and its core, each (tiles, width), get different classes that are both beyond doubt."""

    def probabilities(cores: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([head.core_probabilities(softmax(head.logits(tiles))) for tiles in cores])

    before, after = probabilities(unchanged), probabilities(views)
    is_sure = np.minimum(before.max(1), after.max(1)) >= min_confidence
    return float(np.mean(is_sure & (before.argmax(1) != after.argmax(1))))


def _validating_cores(cores: Sequence[Record], rng: np.random.Generator) -> np.ndarray:
    groups = [str(patient_of(core) or core["slide_id"]) for core in cores]
    names, group_of_core = np.unique(groups, return_inverse=True)
    if len(names) < 1 / _VALIDATION_SHARE:  # such as one slide without a map
        group_of_core = np.arange(len(groups))
    shuffled = rng.permutation(group_of_core.max() + 1)
    return np.isin(group_of_core, shuffled[: max(1, round(len(shuffled) * _VALIDATION_SHARE))])


def _cores_to_change(stored: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """How many views each core gets. None gets a second before all have one."""
    in_turn = np.tile(rng.permutation(len(stored)), _MOST_VIEWS)
    tiles = np.array([len(own) for own in stored])[in_turn]
    return np.bincount(in_turn[np.cumsum(tiles) - tiles < _CHANGED_TILES], minlength=len(stored))


def _changed_views(dataset: Dataset, features: CoreFeatures, counts: np.ndarray) -> tuple[list[int], list[np.ndarray]]:
    """The number of each view's core, and the view's features."""
    recipe, spec = features.encoder.recipe, features.encoder.spec
    encoder = FeatureEncoder(spec, features.weights, usable_cpus())
    numbers = {features.cores[number]["core_id"]: number for number in np.flatnonzero(counts).tolist()}
    cores, views = [], []
    for core in _with_images(dataset, [features.cores[number] for number in numbers.values()]):
        number, pixels = numbers[core["core_id"]], for_encoding(recipe, spec, core)[PREPARED].pixels
        generator = generator_for(core["core_id"])
        cores += [number] * counts[number]
        views += [changed_view(pixels, SCANNER, generator) for _ in range(counts[number])]
    batches = [views[start : start + _VIEWS_AT_ONCE] for start in range(0, len(views), _VIEWS_AT_ONCE)]
    values = np.concatenate([encoder.features(batch) for batch in batches])
    return cores, np.split(values, np.cumsum([view.pixels.tiles for view in views])[:-1])


def _with_images(dataset: Dataset, cores: Sequence[Record]) -> Iterator[Record]:
    core_ids, slide_ids = ({core[key] for core in cores} for key in ("core_id", "slide_id"))
    for source in dataset.sources():
        if source.slide_id in slide_ids:
            yield from (row for row in stored_rows(source) if row["core_id"] in core_ids)
