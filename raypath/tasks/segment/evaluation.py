"""`raypath run evaluate` on a segmenter's results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raypath.errors import UsageError
from raypath.evaluation.leaks import TUNED_FOLDS, UNKNOWN_EXPOSURE, USED_FOR_SELECTION
from raypath.evaluation.paired import Measured, PairedTests, paired_tests
from raypath.evaluation.results import group_results
from raypath.io.files import digest, stamps
from raypath.io.tables import to_csv
from raypath.recipes.load import RecipeSource, Settings, load_recipe
from raypath.recipes.schema import Recipe
from raypath.recipes.unused import require_used
from raypath.reports.comparison import notes_of_results
from raypath.reports.page import Report
from raypath.runtime.job import Job
from raypath.runtime.progress import progress
from raypath.runtime.remarks import remark_notes
from raypath.store.dataset import NOT_CUT
from raypath.store.ledger import SlideRecord
from raypath.store.shards import Record
from raypath.tasks.inputs import ids_of
from raypath.tasks.segment.agreement import RatedRegion, agreement
from raypath.tasks.segment.cutoffs import sensitivity_cutoffs
from raypath.tasks.segment.evaluation_files import (
    FILES,
    overlay_name,
    write_crops,
    write_raters_table,
    write_slides_table,
)
from raypath.tasks.segment.measures import SlideScores
from raypath.tasks.segment.raters import Ratings, read_ratings
from raypath.tasks.segment.results import open_segments
from raypath.tasks.segment.scores import Target, headline, score_segments
from raypath.tasks.segment.scores_report import Evaluated, segments_report, table_3
from raypath.tasks.segment.slide_scores import SCORING_THREADS, Scored, score_slide
from raypath.tasks.segment.truth import Case, Matched, as_results, match_slides, truth_recipe
from raypath.tasks.slide_results import SlideResults
from raypath.tasks.task import EvaluateOptions, Evaluation
from raypath.threads import in_order
from raypath.words import count, some

_LOGGED_COUNTS = ("used_for_selection", "slides_failed", "failed_in_predict", NOT_CUT)


class SlideEvaluation(Evaluation):
    """Pictures and tables are of the first result, where several are compared. Raises UsageError."""

    def __init__(self, options: EvaluateOptions) -> None:
        opened = _open_results(options.results)
        predicted_with = next(iter(opened.values())).recipe
        asked = load_recipe(options.recipe or predicted_with, options.settings).model_copy(update={"task": "segment"})
        self._unused_settings = require_used("evaluate", asked, options.recipe, options.settings, predicted_with)
        recipe = _choose_recipe(list(opened.values()), options.recipe, options.settings)

        groups = group_results([as_results(segments) for segments in opened.values()], "slide")
        self._matched: dict[str, Matched] = {}
        for name, parts in groups.items():
            self._matched[name] = match_slides([opened[part.path] for part in parts], options.truth, recipe)
        self._first_name = next(iter(groups))
        first = self._matched[self._first_name]

        self._ratings = _read_ratings(options.raters, recipe, first) if options.raters else {}
        self._truth_recipe = truth_recipe(recipe, options.truth)
        self._is_tuned = groups[self._first_name][0].is_tuned
        self._scored: dict[str, list[Scored]] = {}
        self._evaluated: dict[str, Evaluated] = {}
        sources = [case.source for matched in self._matched.values() for case in matched.cases]
        super().__init__(recipe, list(opened), _fingerprint(first), ids_of(sources), FILES, sources)

    def score(self, job: Job) -> dict[str, Record]:
        """Raises UsageError if a result has no slide that can be scored."""
        for name, matched in self._matched.items():
            self._scored[name] = self._score_slides(job, matched.cases, pictures=name == self._first_name)
        write_slides_table(job, self._matched[self._first_name], self._scored[self._first_name])
        for slides in self._scored.values():
            if all(slide.failed for slide in slides):
                raise UsageError(f"No slide could be scored. {slides[0].message}")

        rated = {name: _rated_regions(slides, self._ratings) for name, slides in self._scored.items()}
        write_raters_table(job, rated)
        for name, matched in self._matched.items():
            self._evaluated[name] = _evaluate(matched, self._scored[name], rated[name], self.recipe)
        return {name: evaluated.to_json() for name, evaluated in self._evaluated.items()}

    def paired_tests(self) -> PairedTests:
        """Of each slide's Dice, where it has one, and of whether it is called right."""
        results = {name: list(map(_measured, evaluated.slides)) for name, evaluated in self._evaluated.items()}
        return paired_tests(results, ["dice", "call"])

    def write_files(self, job: Job, metrics: Record) -> Record:
        crops = write_crops(job, self._scored[self._first_name])
        job.notes += self._notes()
        job.output.write("table3.csv", to_csv(table_3(self._evaluated[self._first_name].scores)))
        return metrics | {"crops": crops}

    def headline(self, metrics: Record) -> Record:
        first = self._evaluated[self._first_name]
        logged = headline(first.scores) | {name: metrics[name] for name in _LOGGED_COUNTS}
        if first.agreement:
            with_model = {name: at_cutoff.kappa for name, at_cutoff in first.agreement.model.items()}
            logged["kappa"] = {"raters": first.agreement.kappa, **with_model}
            logged["rated"] = {"regions": first.agreement.regions, "raters": len(first.agreement.raters)}
        return logged

    def report(self, job: Job, metrics: Record, tests: PairedTests | None) -> Report:
        def overlay_file(slide_id: str) -> Path:
            return job.output.folder / overlay_name(slide_id)

        return segments_report(self._evaluated, tests, overlay_file, self._is_tuned)

    def _score_slides(self, job: Job, cases: Sequence[Case], pictures: bool) -> list[Scored]:
        """Each overlay is written as it comes, and not kept. A slide that fails is one of the job's problems."""

        def score(case: Case) -> Scored:
            return score_slide(case, self._truth_recipe, self._ratings.get(case.slide_id, ()), pictures)

        slides = []
        with progress("Scoring", len(cases), "slides") as advance:
            for slide in in_order(score, cases, SCORING_THREADS):
                source = slide.case.source
                if slide.overlay:
                    job.output.write(overlay_name(source.slide_id), slide.overlay)
                if slide.failed:
                    job.problems.append(SlideRecord(source.slide_id, str(source.path), "", "failed", slide.message))
                slides.append(replace(slide, overlay=b""))
                advance(1)
        return slides

    def _notes(self) -> list[str]:
        first = self._evaluated[self._first_name]
        slides = self._scored[self._first_name]
        target = first.scores.target
        notes = []
        if target.annotated != target.predicted:
            notes.append(
                f"WARNING: the heatmaps show {target.predicted}, the model's own target, and were scored against "
                f"the annotations of {target.annotated}. That is right only if the two are names for one thing."
            )
        corrected = [slide.case.slide_id for scored in self._scored.values() for slide in scored if slide.is_correction]
        if corrected:
            notes.append(
                f"WARNING: the truth of {some(dict.fromkeys(corrected))} is a correction of a model's results. An "
                "accepted region has that model's own outline, so this is no fair test. Score slides that were "
                "outlined without a model."
            )
        notes += notes_of_results(
            {name: self._matched[name].notes + _count_notes(result) for name, result in self._evaluated.items()}
        )
        if self._is_tuned:
            notes.append(TUNED_FOLDS)
        notes += remark_notes({slide.case.slide_id: slide.message for slide in slides if slide.scores})

        compared_with_raters = {slide.case.slide_id for slide in slides if slide.rated_peaks}
        lost = sorted(self._ratings.keys() - compared_with_raters)
        if lost:
            notes.append(f"The ratings of {count(len(lost), 'slide')} had no result or outline: {some(lost)}.")
        if any(_slide_ids(other) != _slide_ids(first) for other in self._evaluated.values()):
            notes.append("The results do not cover quite the same slides, and each is scored on its own.")
        return notes + list(self._unused_settings)


def _open_results(paths: Sequence[Path]) -> dict[Path, SlideResults]:
    """Each folder once, however often and by whatever path it is given. Its scores.csv stands for it."""
    folders = [path.parent if path.name == "scores.csv" else path for path in paths]
    distinct = {folder.resolve(): folder for folder in folders}
    return {folder: open_segments(folder) for folder in distinct.values()}


def _choose_recipe(parts: Sequence[SlideResults], recipe: RecipeSource | None, settings: Settings) -> Recipe:
    """The recipe that says how to read the truth. Raises UsageError."""
    folder = parts[0].folder
    own = parts[0].recipe
    for other in parts:
        if other.recipe.target != own.target:
            raise UsageError(
                f"{folder} outlines {own.target}, but {other.folder} outlines {other.recipe.target}. "
                "Evaluate them one at a time."
            )
    base = load_recipe(recipe or own).model_copy(update={"regions": own.regions})
    chosen = load_recipe(base, settings)
    if chosen.regions != own.regions:
        raise UsageError(
            f"{folder} is scored as it was predicted, so the settings under regions cannot change here. "
            "Give --set regions.… to `run predict`, and evaluate its new results."
        )
    target = chosen.target or own.target
    if target not in chosen.classes[1:]:
        raise UsageError(
            f"{folder} shows {own.target}, but the classes after the background are "
            f"{some(chosen.classes[1:]) or 'none'}. Name the one to score it against, with --set target=CLASS."
        )
    return chosen.model_copy(update={"target": target})


def _read_ratings(file: Path, recipe: Recipe, matched: Matched) -> Ratings:
    ratings = read_ratings(file, recipe)
    annotated = [case.slide_id for case in matched.cases if case.source.annotation]
    if ratings.keys().isdisjoint(annotated):
        raise UsageError(
            f"{file} rates {some(ratings)}, but the slides with a result and an annotation file are "
            f"{some(annotated)}. Use the same slide ids in both."
        )
    return ratings


def _fingerprint(matched: Matched) -> str:
    """Changes whenever an annotation file or a diagnosis does."""
    files = {case.slide_id: case.source.annotation for case in matched.cases if case.source.annotation}
    file_stamps = stamps(files.values())
    diagnoses = [(case.slide_id, case.holds_target) for case in matched.cases if not case.source.annotation]
    return digest([*((slide_id, file_stamps[path]) for slide_id, path in files.items()), *diagnoses])


def _rated_regions(slides: Sequence[Scored], ratings: Ratings) -> list[RatedRegion]:
    regions = []
    for slide in slides:
        case = slide.case
        cutoffs = sensitivity_cutoffs(case.segments.run.get("cutoffs") or {}, case.row)
        cutoffs["stored"] = case.row["cutoff"]
        for name, peak in slide.rated_peaks.items():
            regions.append(RatedRegion(case.slide_id, name, ratings[case.slide_id][name], peak, cutoffs))
    return regions


def _evaluate(matched: Matched, slides: Sequence[Scored], rated: Sequence[RatedRegion], recipe: Recipe) -> Evaluated:
    scored = [slide.scores for slide in slides if slide.scores]
    failed = sum(slide.failed for slide in slides)
    counts = replace(matched.counts, slides_failed=failed, only_rated=len(slides) - len(scored) - failed)
    target = Target.of(matched.cases[0].segments.recipe, truth=recipe)
    return Evaluated(score_segments(scored, target), scored, counts, agreement(rated) if rated else None)


def _measured(slide: SlideScores) -> Measured:
    measures: dict[str, float] = {"call": slide.is_called_right}
    if slide.dice is not None:
        measures["dice"] = slide.dice
    return Measured(slide.identity, measures)


def _slide_ids(evaluated: Evaluated) -> set[str]:
    return {slide.identity.slide_id for slide in evaluated.slides}


def _count_notes(evaluated: Evaluated) -> list[str]:
    counts = evaluated.counts
    doubts = counts.doubts
    flagged = evaluated.scores.pooled.needs_review
    only_diagnosed = sum(slide.lacks_outlines for slide in evaluated.slides)
    counted = [
        (counts.unannotated, "with neither an annotation file nor the label `positive` or `negative`, and not scored."),
        (counts.failed_in_predict, "failed in `run predict`, and not scored."),
        (counts.not_predicted, "with a truth but no result, and not scored."),
        (only_diagnosed, "with a positive diagnosis but no outline. Those count only in the scores by slide."),
        (counts.only_rated, "whose outlines are not named after classes, and so only compared with the raters."),
        (flagged, "flagged for review. Each counts in the scores by what the model outlined, as if nobody looked."),
        (doubts.used_for_selection, USED_FOR_SELECTION),
        (doubts.without_patient, "without a patient_id, so only the files were checked against the training data."),
        (doubts.exposure_unknown, UNKNOWN_EXPOSURE),
        (counts.slides_failed, "could not be scored. slides.csv says why."),
    ]
    return [f"{count(number, 'slide')} {text}" for number, text in counted if number]
