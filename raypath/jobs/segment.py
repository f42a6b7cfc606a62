"""The part of `run predict` and `run train` that is a segmenter's own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from raypath.cutting.segments import Segmenting
from raypath.errors import SlideError
from raypath.evaluation.overlap import CUTOFFS
from raypath.evaluation.segmentation import froc, headline, pooled_dice, score_segments
from raypath.evaluation.slide_scores import SCORING_THREADS
from raypath.evaluation.stored_truth import StoredTruth
from raypath.inference.cutoffs import TALLIED, choose_cutoffs, dice_at, sensitivity_cutoffs, tallied_heatmap
from raypath.inference.warnings import slide_warnings
from raypath.jobs.results import write_part
from raypath.jobs.study import TUNED, Study
from raypath.models.bundle import Bundle
from raypath.reports.page import Report
from raypath.reports.scores_report import scores_section
from raypath.reports.segmenter import folds_section, segmenter_report, validation_section
from raypath.reports.segments import call_counts, fold_table, segments_report
from raypath.reports.trials import Trial, held_out_words
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, record_slides, require_all, write_slides
from raypath.runtime.sizing import per_gpu
from raypath.runtime.worker import Plan
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import PARTS, PRIVATE, Output
from raypath.store.schemas import SEGMENTS
from raypath.store.segments import Segments, write_segments
from raypath.store.shards import Record
from raypath.store.tables import to_csv
from raypath.threads import in_order
from raypath.training.novelty import sharpness_floor
from raypath.words import count


def predict_regions(job: Job, bundle: Bundle, sources: Sequence[Source], exact: bool) -> tuple[list[Record], Report]:
    ledger, slides = _segment(job, Segmenting(job.share(bundle), exact), sources, "Segmenting", job.output)
    record_slides(job, ledger)
    job.notes += slide_warnings(slides)
    job.metrics |= call_counts(slides)
    return slides, segments_report(slides, ledger, bundle.recipe)


def calibrate(job: Job, study: Study, bundle: Bundle, truth: StoredTruth) -> tuple[Bundle, list[Record]]:
    """The bundle with the cut-offs and the sharpness of the validation slides, and their FROC without the size filter.

    Each slide is seen by its own fold's members.
    """
    split, recipe = study.split, study.recipe
    sources = [
        replace(source, options=source.options | {"fold": fold})
        for fold in range(split.folds)
        for source in study.sources(study.among(split.roles(fold)[1]))
    ]
    sources.sort(key=lambda source: str(source.file))
    plan = Plan(Segmenting(bundle).validate, TALLIED, PARTS, recipe.slide_timeout_s, per_gpu=_sharing(bundle))
    ledger = for_each_slide(job, sources, plan, "Choosing cut-offs", job.output.below(f"{PRIVATE}/calibration"))
    tallies = list(require_all(ledger).rows(without=["heatmap"]))
    cutoffs = choose_cutoffs(tallies, split.folds)
    for fold in range(split.folds):
        if not any(sum(one["inside"][1:]) for one in tallies if one["fold"] == fold):
            job.notes.append(
                f"Fold {fold + 1} found no {recipe.target} in its validation slides, so its cut-off is 0.5."
            )
    curve = sorted({*CUTOFFS, cutoffs["dice"], *sensitivity_cutoffs(cutoffs).values()})

    def score(row: Record) -> Record:
        return truth.score(row | {"cutoff": cutoffs["folds"][row["fold"]]}, tallied_heatmap(row), curve)

    validated = _scored(job, score, ledger.rows())
    job.metrics |= {"cutoff": cutoffs["dice"], "validation_dice": pooled_dice(validated)}
    if dice_at(tallies, cutoffs["dice"]) < max(0.1, dice_at(tallies, 0) + 0.01):
        job.notes.append(
            f"WARNING: on the validation slides the model is hardly better than calling everything {recipe.target}. "
            "Train for longer, lower training.learning_rate, or check the annotations."
        )
    floor = sharpness_floor([one["sharpness"] for one in tallies], [1.0] * len(tallies))
    return replace(bundle, cutoffs=cutoffs, sharpness=floor), froc(validated, "_unfiltered", curve)


def cross_validate(
    job: Job, study: Study, bundle: Bundle, trials: Sequence[Trial], truth: StoredTruth, validation: Sequence[Record]
) -> Report:
    """Write cv/ just as `predict` would from the dataset, and score it just as `evaluate` would."""
    recipe, output = study.recipe, job.output.below("cv")
    ledger, slides = _segment(job, Segmenting(bundle), study.sources(study.among(study.scored)), "Scoring", output)
    write_slides(output, require_all(ledger).slides())
    facts = {"used_for_selection": not study.split.has_test, "seen": bundle.seen.to_json()}
    write_part(job, "cv/", segments_report(slides, ledger, recipe), facts)
    job.notes += [TUNED] if recipe.tuned_on else []
    table = fold_table(study.split.names, study.regions, recipe.classes)
    job.output.write("folds.csv", to_csv(table))
    results = Segments(output.folder, job.run, recipe, slides)
    scored = _scored(job, lambda slide: truth.score(slide, results.heatmap(slide)), slides)
    scores = score_segments(scored) | {"slides_failed": len(slides) - len(scored)}
    job.metrics |= {"slides": len(study.cores), "cv": headline(scores) | {"slides_failed": scores["slides_failed"]}}
    scores |= {"target": recipe.target, "model_target": recipe.target, "min_area_mm2": recipe.regions.min_area_mm2}
    unit = "patients" if any(slide["patient_id"] for slide in slides) else "slides"
    whose = held_out_words(unit, not study.split.has_test)
    sections = [
        scores_section(scores, scored),
        validation_section(validation, bundle.cutoffs),
        folds_section(table, recipe.classes),
    ]
    return segmenter_report(scores, whose, bool(recipe.tuned_on), trials, sections)


def _scored(job: Job, score: Callable[[Record], Record], slides: Iterable[Record]) -> list[Record]:
    """The scores of those that have any. A finished training is not lost because a dataset's GeoJSON is."""

    def attempt(slide: Record) -> Record | SlideError:
        try:
            return score(slide)
        except SlideError as error:
            return error

    results = list(in_order(attempt, slides, SCORING_THREADS))
    if errors := [result for result in results if isinstance(result, SlideError)]:
        job.notes.append(f"WARNING: {count(len(errors), 'slide')} could not be scored. {errors[0]}")
    return [result for result in results if not isinstance(result, SlideError)]


def _sharing(bundle: Bundle) -> int:
    return per_gpu(member.spec for member in bundle.members)


def _segment(
    job: Job, work: Segmenting, sources: Sequence[Source], doing: str, output: Output
) -> tuple[Ledger, list[Record]]:
    plan = Plan(work.predict, SEGMENTS, PARTS, work.bundle.recipe.slide_timeout_s, per_gpu=_sharing(work.bundle))
    ledger = for_each_slide(job, sources, plan, doing, output)
    slides = sorted(ledger.rows(), key=lambda slide: slide["slide_id"])
    write_segments(output, slides)
    job.run["cutoffs"] = work.bundle.cutoffs
    return ledger, slides
