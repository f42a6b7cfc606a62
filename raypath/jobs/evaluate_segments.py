"""`raypath run evaluate` on a segmenter's results."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.evaluation.matching import TUNED_FOLDS, UNKNOWN_EXPOSURE, group_results
from raypath.evaluation.raters import Ratings, agreement, is_called, read_ratings
from raypath.evaluation.rereading import KEY_COLUMNS, MAX_CROPS, cut_crops, pick_errors
from raypath.evaluation.segmentation import headline, score_segments, slide_row
from raypath.evaluation.slide_scores import SCORING_THREADS, Scored, score_slide
from raypath.evaluation.truth import Case, Matched, as_results, match_slides, truth_recipe
from raypath.inference.cutoffs import sensitivity_cutoffs
from raypath.jobs import footprints
from raypath.jobs.inputs import ids_of
from raypath.recipes.load import RecipeSource, Settings, load_recipe
from raypath.recipes.schema import Recipe
from raypath.reports.failures import NOT_CUT
from raypath.reports.scores_report import segments_report, table_3
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.runtime.progress import progress
from raypath.runtime.remarks import remark_notes
from raypath.store.files import digest, file_name, stamps
from raypath.store.ledger import SlideRecord
from raypath.store.output import METRICS_VERSION
from raypath.store.segments import Segments, open_segments
from raypath.store.shards import Record
from raypath.store.tables import to_csv
from raypath.threads import in_order
from raypath.words import command, count, some

_NOTES = {
    "unannotated": "without an annotation file, and not scored.",
    "failed_in_predict": "failed in `run predict`, and not scored.",
    "not_predicted": "with an annotation file but no result, and not scored.",
    "only_rated": "whose outlines are not named after classes, and so only compared with the raters.",
    "needs_review": "flagged for review. Each counts in the scores by what the model outlined, as if nobody looked.",
    "used_for_selection": "from patients that chose the model during training, so the scores may be a little too good.",
    "without_patient": "without a patient_id, so only the files were checked against the training data.",
    "exposure_unknown": UNKNOWN_EXPOSURE,
}
_COUNTS = ("used_for_selection", "slides_failed", "failed_in_predict", NOT_CUT)


def evaluate_segments(
    folders: Sequence[Path],
    truth: Path,
    raters: Path | None,
    recipe: RecipeSource | None,
    settings: Settings,
    where: Destination,
) -> Outcome:
    """Pictures and tables are of the first result, where several are compared. Raises UsageError if no slide scores."""
    opened = {folder: open_segments(folder) for folder in {path.resolve(): path for path in folders}.values()}
    chosen = _choose_recipe(list(opened.values()), recipe, settings)
    groups = group_results([as_results(one) for one in opened.values()], "slide")
    matched = {name: match_slides([opened[part.path] for part in parts], truth) for name, parts in groups.items()}
    first = next(iter(matched.values()))
    ratings = read_ratings(raters, chosen) if raters else {}
    reading = truth_recipe(chosen, truth)
    annotated = [case.row["slide_id"] for case in first.cases]
    if raters and ratings.keys().isdisjoint(annotated):
        raise UsageError(
            f"{raters} rates {some(ratings)}, but the slides with a result and an annotation file are "
            f"{some(annotated)}. Use the same slide ids in both."
        )
    fixed = {"results": [str(folder.resolve()) for folder in opened], "truth": str(truth.resolve())}
    sources = [case.source for one in matched.values() for case in one.cases]
    touched = footprints.footprint(footprints.of_evaluate(segments=True), sources, recipe, *folders, truth, raters)
    with open_job("evaluate", chosen, fixed, where, touched) as job:
        job.ids = ids_of(sources)
        annotations = [(case.row["slide_id"], case.source.annotation) for case in first.cases]
        known = stamps(path for _, path in annotations if path)
        files = [(slide_id, known[path]) for slide_id, path in annotations if path]
        job.begin(fingerprint=digest(files))
        scored = {name: _score_slides(job, one, reading, ratings, one is first) for name, one in matched.items()}
        slides = next(iter(scored.values()))
        rows = _record_slides(job, first, slides)
        for some_slides in scored.values():
            if all(slide.failed for slide in some_slides):
                raise UsageError(f"No slide could be scored. {some_slides[0].message}")
        scores = {name: _metrics(one, scored[name], chosen) for name, one in matched.items()}
        _write_ratings(job, scores, scored, ratings)
        metrics = next(iter(scores.values())) | ({"results": scores} if len(scores) > 1 else {})
        metrics["crops"] = _write_crops(job, slides, rows)
        _add_notes(job, metrics, first, scored, ratings)
        job.output.write("table3.csv", to_csv(table_3(metrics)))
        job.output.write("metrics.json", json.dumps({"format_version": METRICS_VERSION, **metrics}, indent=1))
        job.metrics = headline(metrics) | {key: metrics[key] for key in _COUNTS}
        if rated := metrics.get("raters"):
            job.metrics["kappa"] = {"raters": rated["kappa"]} | {k: one["kappa"] for k, one in rated["model"].items()}
            job.metrics["rated"] = {"regions": rated["regions"], "raters": len(rated["raters"])}
        report = segments_report(
            metrics, rows, lambda slide_id: job.output.folder / _overlay(slide_id), _is_tuned(first)
        )
        return job.finish(report, command("ui", where.out), per_second=["slides"])


def _choose_recipe(parts: Sequence[Segments], recipe: RecipeSource | None, settings: Settings) -> Recipe:
    """The recipe that says how to read the truth."""
    own = parts[0].recipe
    if other := next((part for part in parts if part.recipe.target != own.target), None):
        raise UsageError(f"{parts[0].folder} shows {own.target}, and {other.folder} {other.recipe.target}. Give one.")
    base = load_recipe(recipe or own).model_copy(update={"regions": own.regions})
    chosen = load_recipe(base, settings)
    if chosen.regions != own.regions:
        raise UsageError(f"{parts[0].folder} is scored as it was predicted. Give --set regions.… to `run predict`.")
    target = chosen.target or own.target
    if target not in chosen.classes[1:]:
        raise UsageError(
            f"{parts[0].folder} shows {own.target}, but the classes after the background are "
            f"{some(chosen.classes[1:]) or 'none'}. Name the one to score it against, with --set target=CLASS."
        )
    return chosen.model_copy(update={"target": target})


def _is_tuned(matched: Matched) -> bool:
    """Whether these are the held-out results of a training whose settings came from `run tune`."""
    results = matched.cases[0].segments
    return bool(results.recipe.tuned_on) and "splits" in results.run


def _overlay(slide_id: str) -> str:
    return f"overlays/{file_name(slide_id)}.jpg"


def _score_slides(job: Job, matched: Matched, recipe: Recipe, ratings: Ratings, pictures: bool) -> list[Scored]:
    def score(case: Case) -> Scored:
        return score_slide(case, recipe, ratings.get(case.row["slide_id"], ()), pictures)

    slides = []
    with progress("Scoring", len(matched.cases), "slides") as advance:
        for slide in in_order(score, matched.cases, SCORING_THREADS):
            if slide.overlay:
                job.output.write(_overlay(slide.case.row["slide_id"]), slide.overlay)
            if slide.failed:
                source = slide.case.source
                job.problems.append(SlideRecord(source.slide_id, str(source.path), "", "failed", slide.message))
            slides.append(replace(slide, overlay=b""))
            advance(1)
    return slides


def _record_slides(job: Job, matched: Matched, slides: Sequence[Scored]) -> list[Record]:
    """Write slides.csv, and give the rows of the slides that were scored."""

    def line(slide_id: str, path: Any, failed: bool, message: str, scores: Record | None = None) -> Record:
        state = {"status": "failed" if failed else "ok", "message": message, "scored": bool(scores)}
        return {"slide_id": slide_id, "path": str(path), **state, **(slide_row(scores) if scores else {})}

    lines = [line(s.case.source.slide_id, s.case.source.path, s.failed, s.message, s.scores) for s in slides]
    lines += [line(row["slide_id"], row["path"], False, "It has no annotation file.") for row in matched.unannotated]
    lines += [line(one.slide_id, one.path, True, f"In `run predict`: {one.message}") for one in matched.failed]
    job.output.write("slides.csv", to_csv(sorted(lines, key=lambda row: row["slide_id"])))
    return [{"slide_id": s.scores["slide_id"], **slide_row(s.scores)} for s in slides if s.scores]


def _metrics(matched: Matched, slides: Sequence[Scored], recipe: Recipe) -> dict[str, Any]:
    scores, model = [slide.scores for slide in slides if slide.scores], matched.cases[0].segments.recipe
    failed = sum(slide.failed for slide in slides)
    counts = {"slides_failed": failed, "only_rated": len(slides) - len(scores) - failed}
    names = {"target": recipe.target, "model_target": model.target, "min_area_mm2": model.regions.min_area_mm2}
    return names | matched.counts | counts | score_segments(scores)


def _write_crops(job: Job, slides: Sequence[Scored], rows: Sequence[Record]) -> int:
    key = pick_errors(slides)
    crops = cut_crops(key, slides, SCORING_THREADS)
    for crop_id, image in crops.items():
        job.output.write(f"rereading/crops/{crop_id}.jpg", image)
    job.output.write("rereading/key.csv", to_csv([row for row in key if row["crop_id"] in crops], KEY_COLUMNS))
    if (errors := sum(row["missed"] + row["false_regions"] for row in rows)) > len(crops):
        job.notes.append(f"rereading/ has {len(crops):,} of {errors:,} errors. Past {MAX_CROPS:,} it takes a sample.")
    return len(crops)


def _write_ratings(job: Job, scores: dict[str, Record], scored: dict[str, list[Scored]], ratings: Ratings) -> None:
    """Write raters.csv, and put `raters` in each result's scores."""
    rows = []
    for name, slides in scored.items():
        regions = []
        for slide in slides:
            row = slide.case.row
            cutoffs = sensitivity_cutoffs(slide.case.segments.run.get("cutoffs") or {}, row) | {"stored": row["cutoff"]}
            for region, peak in slide.peaks.items():
                calls = ratings[row["slide_id"]][region]
                regions.append(rated := {"peak": peak, "calls": calls, "cutoffs": cutoffs})
                rows.append(
                    ({"result": name} if len(scored) > 1 else {})
                    | {"slide_id": row["slide_id"], "region": region, "raters": len(calls)}
                    | {"positive_raters": sum(calls.values()), "peak": round(peak, 5)}
                    | {f"called_{key}": is_called(rated, key) for key in cutoffs}
                )
        if regions:
            scores[name]["raters"] = agreement(regions)
    if rows:
        job.output.write("raters.csv", to_csv(rows))


def _add_notes(job: Job, metrics: Record, matched: Matched, scored: dict[str, list[Scored]], ratings: Ratings) -> None:
    slides = next(iter(scored.values()))
    if metrics["target"] != metrics["model_target"]:
        job.notes.append(
            f"WARNING: the heatmaps show {metrics['model_target']}, the model's own target, and were scored against "
            f"the annotations of {metrics['target']}. That is right only if the two are names for one thing."
        )
    job.notes += matched.notes
    if _is_tuned(matched):
        job.notes.append(TUNED_FOLDS)
    job.notes += [f"{count(metrics[key], 'slide')} {text}" for key, text in _NOTES.items() if metrics[key]]
    if metrics["slides_failed"]:
        job.notes.append(f"{count(metrics['slides_failed'], 'slide')} could not be scored. slides.csv says why.")
    job.notes += remark_notes({slide.case.row["slide_id"]: slide.message for slide in slides if slide.scores})
    if lost := sorted(ratings.keys() - {slide.case.row["slide_id"] for slide in slides if slide.peaks}):
        job.notes.append(f"The ratings of {count(len(lost), 'slide')} had no result or outline: {some(lost)}.")
    if len({frozenset(s.case.row["slide_id"] for s in one if s.scores) for one in scored.values()}) > 1:
        job.notes.append("The results do not cover quite the same slides, and each is scored on its own.")
