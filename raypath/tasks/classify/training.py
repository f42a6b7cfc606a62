"""A classifier's part in `run train` and `run tune`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from raypath.evaluation.matching import LabelledCore
from raypath.extract.stored import read_labelled
from raypath.models.bundle import Bundle
from raypath.models.inputs import sharpness
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import MAIN
from raypath.reports.page import Report
from raypath.reports.trials import Trial, held_out_words
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, require_all
from raypath.runtime.plan import Plan
from raypath.runtime.sizing import trials_per_gpu
from raypath.store.output import PARTS
from raypath.store.pixels import decode
from raypath.store.samples import Sample
from raypath.store.schemas import FEATURES, PUNCH_COLUMNS
from raypath.store.shards import Record
from raypath.tasks.classify.ensemble import Model, by_flow
from raypath.tasks.classify.expectation import SET_ASIDE, truth_was_expected, without_expectation
from raypath.tasks.classify.features import Featuriser, gather, unpack
from raypath.tasks.classify.from_store import read_with_stored, shards_for_training, stored_features
from raypath.tasks.classify.learners import HeadLearner, NetworkLearner, SearchedHeadLearner
from raypath.tasks.classify.prediction import plan_predicting
from raypath.tasks.classify.preparing import for_encoding
from raypath.tasks.classify.results import write_results
from raypath.tasks.classify.scores import CoreScores, headline, score_cores
from raypath.tasks.classify.scores_report import training_report
from raypath.tasks.embedding.encoder import are_plain_parts, tiling_of, with_shared_pass
from raypath.tasks.networks import NetworkTraining
from raypath.tasks.study import TUNED, Study
from raypath.training.members import FROZEN_ENCODER
from raypath.training.novelty import sharpness_floor
from raypath.training.origins import softest_of_both
from raypath.training.trial import Learner

_CORES_AT_ONCE = 512
_CHECKED_CORES = 256
_FEWEST_CHECKED_CORES = 20  # fewer cannot show that an encoder may run in fewer bits

if TYPE_CHECKING:
    from torch.nn import Module


class ClassifierTraining(NetworkTraining):
    def fitted_to_samples(self, spec: NetworkSpec, network: "Module") -> NetworkSpec:
        study = self.study
        return with_shared_pass(spec, network, study.recipe, study.rows) if study.is_frozen else spec

    def adapted_spec(self, spec: NetworkSpec) -> NetworkSpec:
        return replace(spec, pools_tiles=spec.pools_tiles and are_plain_parts(self.study.recipe))

    def trials_per_gpu(self, specs: Mapping[str, NetworkSpec]) -> int:
        if not self.study.is_frozen:
            return super().trials_per_gpu(specs)
        return trials_per_gpu([]) if self._checks_precision else 0

    def prepare(self) -> Learner:
        study = self.study
        if not study.is_frozen:
            return NetworkLearner(_images(study, study.rows), study.teacher)
        held_out = study.among(study.split.roles(0)[2])[:_CHECKED_CORES]
        if study.parent and len(held_out) < _FEWEST_CHECKED_CORES:
            held_out = []
        return HeadLearner(gather(self._features), _images(study, held_out) if self._checks_precision else ())

    def prepare_search(self, samples: Sequence[Sample]) -> Learner:
        cores = [sample.row for sample in samples]
        images = _images(self.study, cores)
        if not self.study.is_frozen:
            return NetworkLearner(images)
        stored: dict[str, np.ndarray] = {}
        for slide_id, shard in self._stored_shards().items():
            stored |= stored_features(shard, slide_id)
        core_ids = [core["core_id"] for core in cores]
        return SearchedHeadLearner(
            self.job.output.folder.absolute(), core_ids, images, stored, tiling_of(self.study.recipe)
        )

    def calibrate(self, bundle: Bundle) -> Bundle:
        """The sharpness that nearly all training cores reach, under which a new one counts as blurred."""
        study = self.study
        if study.is_frozen:
            values = [row["sharpness"] for row in self._features]
        else:
            values = [sharpness(decode(image)) for image in _images(study, study.rows)]
        floor = sharpness_floor(values, [core["tissue_fraction"] for core in study.rows])
        return replace(bundle, sharpness=softest_of_both(floor, study.parent))

    def score_held_out(self, bundle: Bundle, trials: Sequence[Trial]) -> Report:
        job, study = self.job, self.study
        recipe, selected = study.recipe, not study.split.has_test
        results = _from_features(study, bundle, self._features) if study.is_frozen else _predict(job, study, bundle)
        punches = {core["core_id"]: {name: core[name] for name in PUNCH_COLUMNS.names} for core in study.rows}
        results = [core | punches[core["core_id"]] for core in results]
        write_results(job, results, recipe, "cv/", used_for_selection=selected)
        flow_results = {name: list(map(LabelledCore.of, rows)) for name, rows in by_flow(results).items()}
        cores = list(map(LabelledCore.of, results))
        if truth_was_expected(cores, recipe.label_column):
            cores = list(map(without_expectation, cores))
            flow_results = {name: list(map(without_expectation, rows)) for name, rows in flow_results.items()}
            job.notes.append(SET_ASIDE)
        scores = score_cores(cores, recipe.classes)
        flows = {name: score_cores(rows, recipe.classes) for name, rows in flow_results.items()}
        job.metrics["cv"] = headline(scores)
        job.metrics["flows"] = {name: {"balanced_accuracy": own.balanced_accuracy} for name, own in flows.items()}
        job.notes += _chance_notes(flows or {"the model": scores}) + _tuning_notes(study, cores)
        whose = held_out_words("patients" if scores.patients else "slides", selected)
        return training_report(scores, flows, trials, whose, bool(recipe.tuned_on))

    @property
    def _checks_precision(self) -> bool:
        """Fewer bits are worth a check only for an encoder that is expensive to run."""
        return self.specs[MAIN].is_expensive

    def _stored_shards(self) -> dict[str, Path]:
        study = self.study
        return shards_for_training(
            study.datasets, study.recipe, self.specs[MAIN], self.job.output.folder / FROZEN_ENCODER
        )

    @cached_property
    def _features(self) -> list[Record]:
        """A frozen encoder's features, computed once for all folds and seeds."""
        study, spec = self.study, self.specs[MAIN]
        weights = self.job.output.folder.absolute() / FROZEN_ENCODER
        read = partial(read_labelled, {row["core_id"]: {} for row in study.rows})
        work = partial(read_with_stored, self._stored_shards(), read, partial(for_encoding, study.recipe, spec))
        networks = partial(Featuriser, spec, weights, study.recipe, len(study.samples))
        plan = Plan(work, FEATURES, PARTS, study.recipe.slide_timeout_s, networks)
        return _rows(self.job, study, study.rows, plan, "Encoding")


def _images(study: Study, cores: Sequence[Record]) -> list[bytes]:
    wanted = {core["core_id"] for core in cores}
    rows = (row for dataset in study.datasets for row in dataset.ledger.rows())
    found = {row["core_id"]: row["image"] for row in rows if row["core_id"] in wanted}
    return [found[core["core_id"]] for core in cores]


def _rows(job: Job, study: Study, cores: list[Record], plan: Plan, doing: str) -> list[Record]:
    """Work on the slides of these cores, and give the row that it made of each."""
    rows = {row["core_id"]: row for row in require_all(for_each_slide(job, study.sources(cores), plan, doing)).rows()}
    return [rows[core["core_id"]] for core in cores]


def _from_features(study: Study, bundle: Bundle, features: list[Record]) -> list[Record]:
    model = Model(bundle)
    held_out = np.flatnonzero(study.scored).tolist()
    results = []
    for start in range(0, len(held_out), _CORES_AT_ONCE):
        numbers = held_out[start : start + _CORES_AT_ONCE]
        results += model.from_features(
            [study.samples[number].row for number in numbers],
            [unpack(features[number])[0] for number in numbers],
            [features[number]["sharpness"] for number in numbers],
        )
    return results


def _predict(job: Job, study: Study, bundle: Bundle) -> list[Record]:
    """Every flow on the held-out cores, just as `predict` would run it."""
    recipe, cores = study.recipe, study.among(study.scored)
    read = partial(read_labelled, {core["core_id"]: core for core in cores})
    return _rows(job, study, cores, plan_predicting(read, bundle, recipe.flows_from(recipe.default_flow)), "Scoring")


def _chance_notes(flows: dict[str, CoreScores]) -> list[str]:
    """A network can fail to learn without its loss ever blowing up."""
    lost = [name for name, own in flows.items() if own.balanced_accuracy < 1 / len(own.classes) + 0.05]
    advice = "Train for longer, lower training.learning_rate, or check the labels."
    return [f"WARNING: no better than chance on held-out cores: {', '.join(lost)}. {advice}"] if lost else []


def _tuning_notes(study: Study, results: list[LabelledCore]) -> list[str]:
    if not study.recipe.tuned_on:
        return []
    note = TUNED
    if study.recipe.tuned_on == study.fingerprint and study.split.has_test:
        untouched = score_cores([results[index] for index in np.flatnonzero(study.split.parts == 0)])
        note += f" It never saw fold 1, whose balanced accuracy is {untouched.balanced_accuracy:.3f}."
    return [note]
