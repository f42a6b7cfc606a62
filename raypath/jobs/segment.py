"""The part of `run predict` and `run train` that is a segmenter's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raypath.cutting.segments import Segmenting
from raypath.inference.cutoffs import choose_cutoffs, dice_at
from raypath.inference.warnings import slide_warnings
from raypath.jobs.results import write_part
from raypath.jobs.study import TUNED, Study
from raypath.models.bundle import Bundle
from raypath.reports.page import Report
from raypath.reports.segments import fold_table, segmenter_report, segments_report
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, record_slides, require_all, write_slides
from raypath.runtime.sizing import per_gpu
from raypath.runtime.worker import Plan
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import PARTS, PRIVATE, Output
from raypath.store.schemas import SEGMENTS, TALLIES
from raypath.store.segments import write_segments
from raypath.store.shards import Record
from raypath.store.tables import to_csv
from raypath.training.novelty import sharpness_floor


def predict_regions(job: Job, bundle: Bundle, sources: Sequence[Source], exact: bool) -> tuple[list[Record], Report]:
    ledger, slides = _segment(job, Segmenting(job.share(bundle), exact), sources, "Segmenting", job.output)
    record_slides(job, ledger)
    job.notes += slide_warnings(slides)
    job.metrics |= {name: sum(slide[name] for slide in slides) for name in ("positive", "needs_review", "regions")}
    return slides, segments_report(slides, ledger, bundle.recipe)


def calibrate(job: Job, study: Study, bundle: Bundle) -> Bundle:
    """The bundle with the cut-offs and the sharpness of the validation slides, each seen by its own fold's members."""
    split, recipe = study.split, study.recipe
    sources = [
        replace(source, options=source.options | {"fold": fold})
        for fold in range(split.folds)
        for source in study.sources(study.among(split.roles(fold)[1]))
    ]
    sources.sort(key=lambda source: str(source.file))
    plan = Plan(Segmenting(bundle).validate, TALLIES, PARTS, recipe.slide_timeout_s, per_gpu=_sharing(bundle))
    ledger = for_each_slide(job, sources, plan, "Choosing cut-offs", job.output.below(f"{PRIVATE}/validation"))
    tallies = list(require_all(ledger).rows())
    cutoffs = choose_cutoffs(tallies, split.folds)
    for fold in range(split.folds):
        if not any(sum(one["inside"][1:]) for one in tallies if one["fold"] == fold):
            job.notes.append(
                f"Fold {fold + 1} found no {recipe.target} in its validation slides, so its cut-off is 0.5."
            )
    job.metrics |= {"cutoff": cutoffs["dice"], "validation_dice": dice_at(tallies, cutoffs["dice"])}
    if job.metrics["validation_dice"] < max(0.1, dice_at(tallies, 0) + 0.01):
        job.notes.append(
            f"WARNING: on the validation slides the model is hardly better than calling everything {recipe.target}. "
            "Train for longer, lower training.learning_rate, or check the annotations."
        )
    floor = sharpness_floor([one["sharpness"] for one in tallies], [1.0] * len(tallies))
    return replace(bundle, cutoffs=cutoffs, sharpness=floor)


def cross_validate(job: Job, study: Study, bundle: Bundle, trials: Sequence[dict[str, Any]]) -> Report:
    """Write cv/, just as `predict` would from the dataset."""
    recipe, output = study.recipe, job.output.below("cv")
    ledger, slides = _segment(job, Segmenting(bundle), study.sources(study.among(study.scored)), "Scoring", output)
    write_slides(output, require_all(ledger).slides())
    facts = {"used_for_selection": not study.split.has_test, "seen": bundle.seen.to_json()}
    write_part(job, "cv/", segments_report(slides, ledger, recipe), facts)
    job.notes += [TUNED] if recipe.tuned_on else []
    table = fold_table(study.split.names, study.regions, recipe.classes)
    job.output.write("folds.csv", to_csv(table))
    job.metrics["slides"] = len(study.cores)
    return segmenter_report(job.metrics, trials, table, recipe)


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
