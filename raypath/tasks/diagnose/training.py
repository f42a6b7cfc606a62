"""The part of the task `diagnose` in `run train` and `run tune`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from raypath.errors import RaypathError
from raypath.evaluation.matching import LabelledCore
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import MAIN
from raypath.reports.comparison import optimism
from raypath.reports.page import Report
from raypath.reports.trials import Trial, held_out_words, trials_section
from raypath.runtime.per_slide import for_each_slide, require_all, write_slides
from raypath.runtime.progress import progress
from raypath.store.bags import read_bag, read_sharpness
from raypath.store.columns import unpack_columns
from raypath.store.features import ENCODER_FILE
from raypath.store.manifest import Source
from raypath.store.samples import Sample
from raypath.tasks.diagnose import methods
from raypath.tasks.diagnose.features import Features, require_alike
from raypath.tasks.diagnose.learner import BagLearner
from raypath.tasks.diagnose.prediction import gather_diagnoses
from raypath.tasks.diagnose.results import USUAL_TILES
from raypath.tasks.diagnose.scores import score_diagnoses
from raypath.tasks.diagnose.scores_report import errors_section, headline, scores_section
from raypath.tasks.diagnose.slide_work import plan_from_features
from raypath.tasks.diagnose.streaming import Summary
from raypath.tasks.parts import write_part
from raypath.tasks.study import TUNED
from raypath.tasks.task import Training
from raypath.training.members import FROZEN_ENCODER
from raypath.training.novelty import sharpness_floor
from raypath.training.splits import group_patients
from raypath.training.trial import Learner

_TRIALS_PER_GPU = 4  # a trial mostly reads
_FEW_TILES_IN_ALL_HEADS = 100_000  # so many are fitted in about the time that Ray Tune takes to start
_CHANCE = 0.5


class DiagnosisTraining(Training):
    def start_networks(self) -> Mapping[str, NetworkSpec]:
        """The model gets a copy of its dataset's encoder, so that it can go from slides to diagnoses by itself."""
        datasets = self.study.datasets
        for number, dataset in enumerate(datasets, 1):  # each pair, since the first may say little of its features
            self.job.notes += require_alike(Features.of_dataset(dataset), datasets[number:])
        first = datasets[0]
        features = Features.of_dataset(first)
        self.job.begin(fingerprint=self.study.fingerprint)
        if features.spec.kind and self.job.run["job"] == "train":
            self.job.output.write(FROZEN_ENCODER, (first.folder / ENCODER_FILE).read_bytes())
        self.job.run["encoder"] = {"width": features.spec.width, "is_known": bool(features.spec.kind)}
        return {MAIN: features.spec}

    def trials_per_gpu(self, specs: Mapping[str, NetworkSpec]) -> int:
        return _TRIALS_PER_GPU

    @property
    def heads_are_quick(self) -> bool:
        study = self.study
        tiles = sum(row["tiles"] for row in study.rows)
        return tiles * study.member_folds * study.recipe.seeds <= _FEW_TILES_IN_ALL_HEADS

    def prepare(self) -> Learner:
        return self.prepare_search(self.study.samples)

    def prepare_search(self, samples: Sequence[Sample]) -> Learner:
        summaries = []
        with progress("Reading", len(samples), "slides") as advance:
            for sample in samples:
                summaries.append(Summary.of(partial(_read_features, self._sources[sample.slide_id]), len(samples)))
                if not np.isfinite(summaries[-1].statistics).all():
                    raise RaypathError(f"Some features of {sample.slide_id} are not numbers. Label it `exclude`.")
                advance(1)
        return BagLearner(summaries, group_patients([sample.row for sample in samples]))

    def calibrate(self, bundle: Bundle) -> Bundle:
        """Each member is calibrated already. This adds what a slide's tiles and sharpness are held against."""
        sharpnesses = [read_sharpness(source) for source in self._sources.values()]
        floor = sharpness_floor(sharpnesses, tissue_fractions=[1.0] * len(sharpnesses))
        usual_tiles = float(np.median([row["tiles"] for row in self.study.rows]))
        return replace(bundle, sharpness=floor, cutoffs={USUAL_TILES: usual_tiles})

    def score_held_out(self, bundle: Bundle, trials: Sequence[Trial]) -> Report:
        """Write cv/ just as `predict` would from the dataset, and score it just as `evaluate` would."""
        job, study, recipe = self.job, self.study, self.study.recipe
        used_for_selection = not study.split.has_test
        output = job.output.below("cv")
        sources = [self._sources[row["slide_id"]] for row in study.among(study.scored)]
        sources.sort(key=lambda source: str(source.file))
        ledger = require_all(for_each_slide(job, sources, plan_from_features(bundle), "Scoring", output))
        predictions = gather_diagnoses(output, ledger, recipe)
        slides = predictions.rows
        write_slides(output, ledger.slides())
        report = replace(predictions.report, describe=methods.sentences)
        write_part(job, "cv/", report, {"used_for_selection": used_for_selection, "seen": bundle.seen.to_json()})

        labelled = [LabelledCore.of(slide) for slide in slides]
        scores = score_diagnoses(labelled, recipe)
        job.metrics["cv"] = scores.headline()
        if recipe.tuned_on:
            job.notes.append(TUNED)
        interval = scores.intervals.of("auc")
        if interval and interval.low <= _CHANCE:
            job.notes.append("WARNING: the AUC may be no better than chance. Add slides, or try another encoder.")
        unit = "patients" if any(slide["patient_id"] for slide in slides) else "slides"
        whose = held_out_words(unit, used_for_selection)
        finding = " ".join([f"{headline(scores)} ({whose}).", *optimism(0, "slide", bool(recipe.tuned_on))])
        return Report("Training", finding, [scores_section(scores), errors_section(labelled), trials_section(trials)])

    @cached_property
    def _sources(self) -> dict[str, Source]:
        """By id, each with the label and the patient that the study knows it by."""
        rows = {row["slide_id"]: row for row in self.study.rows}
        stored = self.study.sources(self.study.rows)
        return {source.slide_id: replace(source, columns=unpack_columns(rows[source.slide_id])) for source in stored}


def _read_features(source: Source) -> np.ndarray:
    return read_bag(source).features
