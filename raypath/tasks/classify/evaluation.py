"""`run evaluate` on classified cores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raypath.evaluation.leaks import TUNED_FOLDS, patient_notes
from raypath.evaluation.matching import CoreCounts, LabelledCore, with_truth
from raypath.evaluation.paired import PairedTests
from raypath.evaluation.results import Results, read_all_results
from raypath.io.files import digest
from raypath.io.tables import to_csv
from raypath.recipes.load import load_recipe
from raypath.recipes.schema import Recipe
from raypath.recipes.unused import require_used
from raypath.reports.comparison import notes_of_results
from raypath.reports.page import Report
from raypath.runtime.job import Job
from raypath.store.columns import SCAN_MARK
from raypath.store.dataset import is_output
from raypath.store.labels import Labels, read_labels
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.classify.examples import find_images, pick_examples
from raypath.tasks.classify.expectation import SET_ASIDE, truth_was_expected, without_expectation
from raypath.tasks.classify.scores import CoreScores, headline, score_in_full
from raypath.tasks.classify.scores_report import Examples, evaluation_report, table_1
from raypath.tasks.classify.statistics import compare_results
from raypath.tasks.task import EvaluateOptions, Evaluation
from raypath.words import some

_FILES = (
    r"table1\.csv",
    footprints.plots("confusion", "coverage", "accuracy_by_(slides|patients)", "(accuracy|uncertain)_by_result"),
)


@dataclass(frozen=True)
class _Matched:
    """Results that are scored together, beside their labels."""

    parts: Sequence[Results]
    cores: Sequence[LabelledCore]
    counts: CoreCounts
    labels_were_expected: bool

    def notes(self) -> list[str]:
        return self.counts.notes("core") + patient_notes(self.parts, [core.identity for core in self.cores])


class CoreEvaluation(Evaluation):
    """Pictures are of the first result, where several are compared. Raises UsageError."""

    def __init__(self, options: EvaluateOptions) -> None:
        opened = read_all_results(options.results)
        options.refuse_raters("classified cores")
        first_parts = next(iter(opened.values()))
        predicted_with = first_parts[0].recipe
        recipe = load_recipe(options.recipe or predicted_with or Recipe(name="table"), options.settings)
        recipe = recipe.model_copy(update={"task": "classify"})
        rows = (result.row for part in first_parts for result in part.samples)
        labels = read_labels(options.truth, recipe.label_column, rows)

        self._truth_path = options.truth
        self._unused_settings = require_used("evaluate", recipe, options.recipe, options.settings, predicted_with)
        self._matched = {name: _match(parts, labels, options.truth, recipe) for name, parts in opened.items()}
        self._first = next(iter(self._matched.values()))
        self._is_tuned = first_parts[0].is_tuned
        self._scores: dict[str, CoreScores] = {}

        # Without the ids, which could be guessed from their hash.
        fingerprint = digest([(core.row.get(SCAN_MARK), core.label) for core in self._first.cores])
        patient_ids = {core.identity.patient_id or "" for core in self._first.cores}
        super().__init__(recipe, options.results, fingerprint, patient_ids, _FILES)

    def score(self, job: Job) -> dict[str, Record]:
        metrics = {}
        for name, matched in self._matched.items():
            self._scores[name] = score_in_full(matched.cores, self.recipe.classes)
            metrics[name] = self._scores[name].to_json() | matched.counts.to_json()
        job.output.write("table1.csv", to_csv(table_1(self._scores)))
        job.notes += self._notes()
        return metrics

    def paired_tests(self) -> PairedTests:
        results = {name: matched.cores for name, matched in self._matched.items()}
        classes = sorted({core.label for cores in results.values() for core in cores})
        return compare_results(results, classes)

    def headline(self, metrics: Record) -> Record:
        first = self._first_scores
        assert first.intervals
        logged = headline(first) | self._first.counts.to_json()
        if len(self._scores) > 1:
            logged["results"] = {name: scores.balanced_accuracy for name, scores in self._scores.items()}
        return logged | {"intervals": first.intervals.headline()}

    def report(self, job: Job, metrics: Record, tests: PairedTests | None) -> Report:
        examples = _examples(self._first, self._truth_path)
        return evaluation_report(self._scores, tests, self._first.counts, examples, self._is_tuned)

    @property
    def _first_scores(self) -> CoreScores:
        return next(iter(self._scores.values()))

    def _notes(self) -> list[str]:
        notes = notes_of_results({name: matched.notes() for name, matched in self._matched.items()})
        notes += self._unused_settings
        if any(matched.labels_were_expected for matched in self._matched.values()):
            notes.append(SET_ASIDE)
        labels = {core.label for core in self._first.cores}
        never_true = [name for name in self._first_scores.classes if name not in labels]
        if never_true:
            notes.append(
                f"Predicted, but never the truth: {some(never_true)}. If that is another spelling, correct it."
            )
        if self._is_tuned:
            notes.append(TUNED_FOLDS)
        return notes


def _match(parts: Sequence[Results], labels: Labels, truth_path: Path, recipe: Recipe) -> _Matched:
    cores, counts = with_truth(parts, labels, truth_path, recipe.classes)
    labels_were_expected = truth_was_expected(cores, recipe.label_column)
    if labels_were_expected:
        cores = [without_expectation(core) for core in cores]
    return _Matched(parts, cores, counts, labels_were_expected)


def _examples(matched: _Matched, truth_path: Path) -> Examples:
    """Images of a few cores for each cell of the confusion matrix, as far as they can still be found."""
    picked = pick_examples([core.row for core in matched.cores])
    datasets = [folder for part in matched.parts for folder in part.datasets]
    if is_output(truth_path):
        datasets.append(truth_path)
    predict_folders = [part.path for part in matched.parts if part.recipe]
    wanted = [row for rows in picked.values() for row in rows]
    images = find_images(wanted, list(dict.fromkeys(datasets)), predict_folders)
    examples = {}
    for cell, rows in picked.items():
        core_ids = [row["core_id"] for row in rows]
        examples[cell] = {core_id: images[core_id] for core_id in core_ids if core_id in images}
    return examples
