"""`run evaluate` on diagnosed slides."""

from collections.abc import Sequence
from pathlib import Path

from raypath.errors import UsageError
from raypath.evaluation.identity import by_cohort
from raypath.evaluation.leaks import TUNED_FOLDS, patient_notes
from raypath.evaluation.matching import with_truth
from raypath.evaluation.paired import PairedTests
from raypath.evaluation.results import Result, Results, group_results
from raypath.io.files import digest
from raypath.recipes.load import load_recipe
from raypath.recipes.unused import require_used
from raypath.reports.comparison import notes_of_results, optimism, paired_section
from raypath.reports.failures import failure_words
from raypath.reports.page import Report
from raypath.runtime.job import Job
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.diagnose.labels import read_slide_labels
from raypath.tasks.diagnose.results import open_diagnoses
from raypath.tasks.diagnose.scores import DiagnosisScores, compare_results, score_diagnoses
from raypath.tasks.diagnose.scores_report import PLOTS, errors_section, headline, scores_section, summaries_section
from raypath.tasks.task import EvaluateOptions, Evaluation
from raypath.words import some


class DiagnosisEvaluation(Evaluation):
    """Pictures are of the first result, where several are compared. Raises UsageError."""

    def __init__(self, options: EvaluateOptions) -> None:
        options.refuse_raters("diagnoses")
        opened = [_read_results(path) for path in dict.fromkeys(options.results)]
        predicted_with = opened[0].recipe
        assert predicted_with
        recipe = load_recipe(predicted_with, options.settings)
        self._notes = require_used("evaluate", recipe, options.recipe, options.settings, predicted_with)
        _require_classes_of(opened, recipe.classes)

        rows = [result.row for results in opened for result in results.samples]
        labels = read_slide_labels(options.truth, recipe.label_column, rows)
        grouped = group_results(opened, "slide")
        self._slides, self._counts = {}, {}
        for name, parts in grouped.items():
            self._slides[name], self._counts[name] = with_truth(parts, labels, options.truth, recipe.classes, "slide")
        self._first, parts = next(iter(grouped.items()))
        slides = self._slides[self._first]
        self._is_tuned = parts[0].is_tuned
        self._notes += notes_of_results({name: counts.notes("slide") for name, counts in self._counts.items()})
        self._notes += patient_notes(parts, [slide.identity for slide in slides])
        if self._is_tuned:
            self._notes.append(TUNED_FOLDS)
        self._scores: dict[str, DiagnosisScores] = {}
        self._cohorts: dict[str, DiagnosisScores] = {}

        fingerprint = digest([(slide.row["slide_digest"], slide.label) for slide in slides])
        patient_ids = {slide.identity.patient_id or "" for slide in slides}
        super().__init__(recipe, options.results, fingerprint, patient_ids, [footprints.plots(*PLOTS)])

    def score(self, job: Job) -> dict[str, Record]:
        job.notes += self._notes
        self._scores = {name: score_diagnoses(slides, self.recipe) for name, slides in self._slides.items()}
        if self._scores[self._first].overall["auc"] is None:
            job.notes.append("There is no AUC, since all slides have one diagnosis.")
        return {name: scores.to_json() | self._counts[name].to_json() for name, scores in self._scores.items()}

    def paired_tests(self) -> PairedTests:
        return compare_results(self._slides, self.recipe.classes)

    def write_files(self, job: Job, metrics: Record) -> Record:
        cohorts = by_cohort(self._slides[self._first])
        self._cohorts = {name: score_diagnoses(slides, self.recipe) for name, slides in cohorts.items()}
        return metrics | {"cohorts": {name: scores.to_json() for name, scores in self._cohorts.items()}}

    def headline(self, metrics: Record) -> Record:
        return self._scores[self._first].headline() | self._counts[self._first].to_json()

    def report(self, job: Job, metrics: Record, tests: PairedTests | None) -> Report:
        scores, counts = self._scores[self._first], self._counts[self._first]
        sections = [scores_section(scores)]
        if tests:
            sections.append(summaries_section("Results compared", "result", self._scores))
            sections.append(paired_section(tests, "the slides that are right and of the Brier score"))
        sections += [summaries_section("Cohorts", "cohort", self._cohorts), errors_section(self._slides[self._first])]
        sentences = [
            f"{self._first}: {headline(scores)}." if tests else f"{headline(scores)}.",
            *optimism(counts.doubts.used_for_selection, "slide", self._is_tuned),
            failure_words(counts.to_json()),
            *(f"{name}: {headline(other)}." for name, other in self._scores.items() if name != self._first),
        ]
        return Report("Evaluation", " ".join(filter(None, sentences)), sections)


def _read_results(path: Path) -> Results:
    """A `predict` folder, or its scores.csv. A slide without tissue has no result."""
    found = open_diagnoses(path if path.is_dir() else path.parent)
    samples = [Result.of(slide) for slide in found.slides if slide["predicted"]]
    if not samples:
        raise UsageError(f"{path} holds no predictions. Check its slides.csv.")
    return Results.of_run(found.folder, found.run, samples)


def _require_classes_of(opened: Sequence[Results], classes: Sequence[str]) -> None:
    for results in opened:
        assert results.recipe
        if set(results.recipe.classes) != set(classes):
            raise UsageError(
                f"{results.path} has the classes {some(results.recipe.classes)}, not {some(classes)}. Score results "
                "of other classes apart. --set classes can only change their order."
            )
