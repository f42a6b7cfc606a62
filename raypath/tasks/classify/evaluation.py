"""`run evaluate` on classified cores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.evaluation.matching import (
    TUNED_FOLDS,
    UNKNOWN_EXPOSURE,
    Results,
    patient_notes,
    read_all_results,
    with_truth,
)
from raypath.evaluation.statistics import named_bounds
from raypath.io.files import digest
from raypath.io.tables import to_csv
from raypath.recipes.load import load_recipe
from raypath.recipes.schema import Recipe
from raypath.recipes.unused import require_used
from raypath.reports.page import Report
from raypath.runtime.job import Job
from raypath.store.columns import SCAN_MARK
from raypath.store.dataset import is_output
from raypath.store.labels import read_labels
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.classify.examples import find_images, pick_examples
from raypath.tasks.classify.expectation import SET_ASIDE, truth_was_expected, without_expectation
from raypath.tasks.classify.scores import headline, score_cores
from raypath.tasks.classify.scores_report import evaluation_report, table_1
from raypath.tasks.classify.statistics import compare_results, coverage_curve, intervals
from raypath.tasks.task import EvaluateOptions, Evaluation
from raypath.words import count, some

_NOTES = {
    "excluded": "labelled `exclude`, and not scored.",
    "unlabelled": "without a label, and not scored.",
    "not_predicted": "with a label but no prediction, and not scored.",
    "used_for_selection": "from patients that chose the model during training, so the scores may be a little too good.",
    "without_patient": "without a patient_id, so only their slides were checked against the training data.",
    "exposure_unknown": UNKNOWN_EXPOSURE,
}
_PLOTS = ("confusion", "coverage", "accuracy_by_(slides|patients)", "(accuracy|uncertain)_by_result")


class CoreEvaluation(Evaluation):
    """Notes and pictures are of the first result, where several are compared. Raises UsageError."""

    def __init__(self, options: EvaluateOptions) -> None:
        opened, truth = read_all_results(options.results), options.truth
        if options.raters:
            raise UsageError(
                f"--raters is for segmented slides, but {options.results[0]} holds classified cores. Leave it out."
            )
        self._truth, self._first = truth, next(iter(opened.values()))
        predicted_with = self._first[0].recipe
        recipe = load_recipe(options.recipe or predicted_with or Recipe(name="table"), options.settings)
        recipe = recipe.model_copy(update={"task": "classify"})
        labels = read_labels(truth, recipe.label_column, (core for part in self._first for core in part.cores))
        self._unused = require_used("evaluate", recipe, options.recipe, options.settings, predicted_with)
        self._cores: dict[str, list[Record]] = {}
        self._counts: dict[str, dict[str, int]] = {}
        self._is_circular = False
        for name, parts in opened.items():
            cores, self._counts[name] = with_truth(parts, labels, truth, recipe.classes)
            if truth_was_expected(cores, recipe.label_column):
                cores, self._is_circular = list(map(without_expectation, cores)), True
            self._cores[name] = cores
        self._is_tuned = bool(recipe.tuned_on and self._first[0].splits)
        self._first_cores = next(iter(self._cores.values()))
        # Without the ids, which could be guessed from their hash.
        fingerprint = digest([(core.get(SCAN_MARK), core["label"]) for core in self._first_cores])
        ids = {core.get("patient_id") or "" for core in self._first_cores}
        super().__init__(recipe, options.results, fingerprint, ids, [r"table1\.csv", footprints.plots(*_PLOTS)])

    def score(self, job: Job) -> dict[str, Record]:
        scores = {name: _score(cores, self.recipe.classes) | self._counts[name] for name, cores in self._cores.items()}
        job.output.write("table1.csv", to_csv(table_1(scores)))
        job.notes += self._notes(next(iter(scores.values())))
        return scores

    def paired_tests(self) -> Record:
        classes = sorted({core["label"] for cores in self._cores.values() for core in cores})
        return compare_results(self._cores, classes)

    def headline(self, metrics: Record) -> Record:
        logged = headline(metrics) | {"intervals": named_bounds(metrics["intervals"])}
        logged.pop("paired_tests", None)
        if "results" in metrics:
            logged["results"] = {name: one["balanced_accuracy"] for name, one in metrics["results"].items()}
        return logged

    def report(self, job: Job, metrics: Record) -> Report:
        return evaluation_report(metrics, _examples(self._first_cores, self._first, self._truth), self._is_tuned)

    def _notes(self, scores: Record) -> list[str]:
        notes = [f"{count(scores[key], 'core')} {text}" for key, text in _NOTES.items() if scores[key]]
        notes += [*self._unused, *patient_notes(self._first, self._first_cores)]
        if self._is_circular:
            notes.append(SET_ASIDE)
        if never := [name for name, one in scores["classes"].items() if not one["tp"] + one["fn"]]:
            notes.append(f"Predicted, but never the truth: {some(never)}. If that is another spelling, correct it.")
        if self._is_tuned:
            notes.append(TUNED_FOLDS)
        return notes


def _score(cores: Sequence[Record], classes: Sequence[str]) -> dict[str, Any]:
    def score(some: Sequence[Record]) -> dict[str, Any]:
        scores = score_cores(some, classes)
        return scores | {"intervals": intervals(some, scores["confusion"]["classes"])}

    cohorts = sorted({core["cohort"] for core in cores if core.get("cohort")})
    by_cohort = {name: score([core for core in cores if core.get("cohort") == name]) for name in cohorts}
    return score(cores) | {"coverage_curve": coverage_curve(cores), "cohorts": by_cohort}


def _examples(cores: Sequence[Record], parts: Sequence[Results], truth: Path) -> dict[tuple[str, str], list]:
    cells = pick_examples(cores)
    datasets = [*(folder for part in parts for folder in part.datasets), *([truth] if is_output(truth) else [])]
    wanted = [core for picked in cells.values() for core in picked]
    images = find_images(wanted, list(dict.fromkeys(datasets)), [part.path for part in parts if part.recipe])
    return {
        cell: [(core["core_id"], images[core["core_id"]]) for core in picked if core["core_id"] in images]
        for cell, picked in cells.items()
    }
