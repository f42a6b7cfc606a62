"""The report of a segmenter's `run predict`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raypath.drawing.calls import (
    NEEDS_REVIEW,
    call_of,
    call_with_reason,
    call_words,
    review_sentence,
)
from raypath.drawing.colours import BLUE, GREY, RED
from raypath.recipes.schema import Recipe
from raypath.recipes.tumor import tumor_classes
from raypath.reports import plots
from raypath.reports.datasets import overlays, slide_table
from raypath.reports.page import Picture, Report, Section
from raypath.store.flags import Reason, flag_counts, is_flagged
from raypath.store.ledger import Ledger
from raypath.store.shards import Record
from raypath.tasks.segment.sizes import Sizes, size_columns
from raypath.words import NEGATIVE, POSITIVE, count

_CALL_COLOURS = {NEEDS_REVIEW: GREY, POSITIVE: RED, NEGATIVE: BLUE}  # in the order in which slides are listed
_REPORTED = ("share_of_tumor", "largest_mm", "tissue_mm2")


def call_counts(slides: Sequence[Record]) -> dict[str, Any]:
    """The metrics of a prediction, which its headline states. A flagged slide may be `positive`, never `negative`."""
    counts = {name: sum(slide[name] for slide in slides) for name in ("positive", "regions")}
    return counts | {"negative": sum(call_of(slide) == NEGATIVE for slide in slides)} | flag_counts(slides)


def segments_report(slides: Sequence[Record], patients: Sequence[Record], ledger: Ledger, recipe: Recipe) -> Report:
    """Slides that need review come first, then the positive ones, each by falling score."""
    remarked = [slide for slide in ledger.slides() if slide.status != "ok" or slide.message]
    remarks = slide_table(remarked, "Remarks")
    if not slides:
        return Report("Predictions", "No slide was segmented.", [remarks])
    order = list(_CALL_COLOURS)
    ranked = sorted(slides, key=lambda slide: (order.index(call_of(slide)), -slide["score"], -slide["area_mm2"]))
    text = (
        f"A slide's score is the highest cut-off at which a region over {recipe.regions.min_area_mm2:g} mm² is left. "
        "It is positive if that reaches the model's cut-off. Areas count every region."
    )
    tumor = tumor_classes(recipe)
    if tumor:
        text += f" The share is that of {recipe.target} in the area of {', '.join(tumor)}."
    sections = [
        Section("Scores", text, _score_pictures(ranked), [_row(slide, recipe) for slide in ranked], table_first=True),
        _patients_section(patients),
        remarks,
        overlays(ledger, {slide["slide_id"]: _caption(slide) for slide in ranked}),
    ]
    return Report("Predictions", _finding(slides, recipe), sections)


def _patients_section(patients: Sequence[Record]) -> Section:
    """Empty where each patient has just one slide, since the table of slides then says it all."""
    if all(patient["slides"] == 1 and not patient["slides_failed"] for patient in patients):
        return Section("Patients")
    shown = ("patient_id", "cohort", "slides", "slides_positive", "reason", *_REPORTED)
    rows = [{name: patient[name] for name in shown} for patient in patients]
    return Section("Patients", "Each patient's slides together. patients.csv has every class's area too.", rows=rows)


def _score_pictures(slides: Sequence[Record]) -> list[Picture]:
    """One chart, or none if no slide has tissue."""
    scores = {slide["slide_id"]: slide["score"] for slide in slides if _has_tissue(slide)}
    if not scores:
        return []
    calls = {slide["slide_id"]: call_of(slide) for slide in slides}
    cutoff = _shared_cutoff(slides)
    chart = plots.bars(
        scores, "Score", "Slides", _CALL_COLOURS, calls, shares=True, cutoff=cutoff, named_kind=NEEDS_REVIEW
    )
    return [Picture(chart, "The score of each slide that has tissue.", "scores")]


def _finding(slides: Sequence[Record], recipe: Recipe) -> str:
    counts = call_counts(slides)
    all_slides = count(len(slides), "slide")
    found = f"{recipe.target} found in {counts['positive']:,} of {all_slides}"
    if counts["needs_review"]:  # then the slides that are not positive must not be taken for negative
        if counts["negative"]:
            found += f", and not found in {count(counts['negative'], 'slide')}"
        elif not counts["positive"]:
            found = f"No result for {recipe.target} on {all_slides}"
    return f"{found}. {review_sentence(counts)}"


def _has_tissue(slide: Record) -> bool:
    """The score and the area of a slide without any are 0, and mean nothing."""
    return not is_flagged(slide, Reason.NO_TISSUE)


def _shared_cutoff(slides: Sequence[Record]) -> float | None:
    """None where folds have cut-offs of their own."""
    cutoffs = {slide["cutoff"] for slide in slides}
    return cutoffs.pop() if len(cutoffs) == 1 else None


def _row(slide: Record, recipe: Recipe) -> Record:
    row = {
        "slide_id": slide["slide_id"],
        "patient_id": slide["patient_id"],
        "result": call_words(slide),
        "reason": slide["reason"],
    }
    measured = slide | size_columns(Sizes.of(slide, recipe), recipe)
    for name in ("score", "cutoff", "area_mm2", "regions", *_REPORTED):
        row[name] = measured[name] if _has_tissue(slide) else None
    return row


def _caption(slide: Record) -> str:
    measures = f", score {slide['score']:.3f}, {slide['area_mm2']:.3g} mm²" if _has_tissue(slide) else ""
    return f"{call_with_reason(slide)}{measures}."


def fold_table(folds: Sequence[int | str], regions: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Table 2 of Ambrosini et al. 2020: for each fold its slides, and of each class its regions and their slides.

    `folds` has each slide's fold, and `regions` counts regions as (slide, class).
    """
    rows = []
    for name in sorted(set(folds), key=lambda fold: (isinstance(fold, str), fold)):
        is_in_fold = [fold == name for fold in folds]
        rows.append(_fold_row(name, regions[is_in_fold], classes))
    return [*rows, _fold_row("all", regions, classes)]


def _fold_row(name: int | str, regions: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    row = {"fold": name, "slides": len(regions)}
    for label, by_slide in zip(classes[1:], regions.T[1:], strict=True):  # the first class is the background
        row[f"{label}_regions"] = int(by_slide.sum())
        row[f"{label}_slides"] = int(np.count_nonzero(by_slide))
    return row
