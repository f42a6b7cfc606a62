"""The report of a segmenter's `run predict`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from raypath.drawing.calls import NEEDS_REVIEW, NEGATIVE, POSITIVE, call_of, call_with_reason, call_words, review_words
from raypath.drawing.colours import BLUE, GREY, RED
from raypath.recipes.schema import Recipe
from raypath.reports import plots
from raypath.reports.datasets import overlays, slide_table
from raypath.reports.page import Picture, Report, Section
from raypath.store.flags import Reason, is_flagged, reasons_of
from raypath.store.ledger import Ledger
from raypath.store.shards import Record
from raypath.words import count

_CALL_COLOURS = {NEEDS_REVIEW: GREY, POSITIVE: RED, NEGATIVE: BLUE}  # in the order in which slides are listed


def call_counts(slides: Sequence[Record]) -> dict[str, Any]:
    """The metrics of a prediction, which its headline states. A flagged slide may be `positive`, never `negative`."""
    counts = {name: sum(slide[name] for slide in slides) for name in ("positive", "needs_review", "regions")}
    reasons = Counter(reason for slide in slides for reason in reasons_of(slide))
    return counts | {"negative": sum(call_of(slide) == NEGATIVE for slide in slides), "reasons": dict(reasons)}


def segments_report(slides: Sequence[Record], ledger: Ledger, recipe: Recipe) -> Report:
    problems = slide_table([slide for slide in ledger.slides() if slide.status != "ok" or slide.message], "Remarks")
    if not slides:
        return Report("Predictions", "No slide was segmented.", [problems])
    order = list(_CALL_COLOURS)
    ranked = sorted(slides, key=lambda slide: (order.index(call_of(slide)), -slide["score"], -slide["area_mm2"]))
    scores = {slide["slide_id"]: slide["score"] for slide in ranked if _has_tissue(slide)}
    calls = {slide["slide_id"]: call_of(slide) for slide in ranked}
    pictures = []
    if scores:
        cutoff = _shared_cutoff(slides)
        chart = plots.bars(
            scores, "Score", "Slides", _CALL_COLOURS, calls, shares=True, cutoff=cutoff, named_kind=NEEDS_REVIEW
        )
        pictures.append(Picture(chart, "The score of each slide that has tissue.", "scores"))
    text = (
        f"A slide's score is the highest cut-off at which a region over {recipe.regions.min_area_mm2:g} mm² is left. "
        "It is positive if that reaches the model's cut-off. Areas count every region."
    )
    sections = [
        Section("Scores", text, pictures, [*map(_row, ranked)], table_first=True),
        problems,
        overlays(ledger, {slide["slide_id"]: _caption(slide) for slide in ranked}),
    ]
    return Report("Predictions", _finding(slides, recipe), sections)


def _finding(slides: Sequence[Record], recipe: Recipe) -> str:
    counts = call_counts(slides)
    if not counts["positive"] and not counts["negative"]:  # "found in 0" would read as negative
        found = f"No result for {recipe.target} on {count(len(slides), 'slide')}."
    else:
        says_rest = counts["needs_review"] and counts["negative"]
        absent = f", and not found in {count(counts['negative'], 'slide')}" if says_rest else ""
        found = f"{recipe.target} found in {counts['positive']:,} of {count(len(slides), 'slide')}{absent}."
    if not counts["needs_review"]:
        return f"{found} None needs review."
    reasons = ", ".join(f"{reason} ({number:,})" for reason, number in counts["reasons"].items())
    return f"{found} {review_words(counts)}: {reasons}."


def _has_tissue(slide: Record) -> bool:
    """The score and the area of a slide without any are 0, and mean nothing."""
    return not is_flagged(slide, Reason.NO_TISSUE)


def _shared_cutoff(slides: Sequence[Record]) -> float | None:
    """None where folds have cut-offs of their own."""
    cutoffs = {slide["cutoff"] for slide in slides}
    return cutoffs.pop() if len(cutoffs) == 1 else None


def _row(slide: Record) -> Record:
    measures = {
        name: slide[name] if _has_tissue(slide) else None for name in ("score", "cutoff", "area_mm2", "regions")
    }
    ids = {name: slide[name] for name in ("slide_id", "patient_id")}
    return ids | {"result": call_words(slide), "reason": slide["reason"]} | measures


def _caption(slide: Record) -> str:
    measures = f", score {slide['score']:.3f}, {slide['area_mm2']:.3g} mm²" if _has_tissue(slide) else ""
    return f"{call_with_reason(slide)}{measures}."


def fold_table(folds: Sequence[int | str], regions: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Table 2 of Ambrosini et al. 2020: for each fold its slides, and of each class its regions and their slides."""
    rows = []
    for name in [*sorted(set(folds)), "all"]:
        held = regions[[fold == name or name == "all" for fold in folds]]
        row = {"fold": name, "slides": len(held)}
        for label, column in zip(classes[1:], held.T[1:], strict=True):
            row |= {f"{label}_regions": int(column.sum()), f"{label}_slides": np.count_nonzero(column).item()}
        rows.append(row)
    return rows
