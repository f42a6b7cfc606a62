"""The report of a segmenter's `run train`, with Table 2 and the FROC of Figure 5 in Ambrosini et al. 2020."""

from collections.abc import Mapping, Sequence
from typing import Any

from raypath.drawing.calls import cutoff_text
from raypath.drawing.colours import BLACK, BLUE, GREEN, GREY, ORANGE
from raypath.reports import plots
from raypath.reports.page import Picture, Report, Section
from raypath.reports.trials import TUNED, Trial, trials_section
from raypath.store.shards import Record
from raypath.tasks.segment.curves import FrocPoint, froc_line
from raypath.tasks.segment.curves_report import MERGING
from raypath.tasks.segment.cutoffs import sensitivity_cutoffs
from raypath.tasks.segment.raters_report import CUTOFF_NAMES
from raypath.tasks.segment.scores import SegmentScores
from raypath.tasks.segment.scores_report import scores_words
from raypath.words import count

_DOT_COLOURS = {"sensitivity_highest": GREEN, "sensitivity_95": BLUE, "sensitivity_85": ORANGE, "dice": BLACK}
_PARTIAL = (
    "These scores are within the labelled areas only, a small part of each slide. Where those are corrections, they "
    "are the hardest places, so a low score does not mean a poor model."
)


def segmenter_report(
    scores: SegmentScores,
    failed: int,
    whose: str,
    tuned: bool,
    trials: Sequence[Trial],
    sections: Sequence[Section],
    is_partial: bool = False,
) -> Report:
    """`scores` are of the slides in cv/, but for `failed` that could not be scored. `whose` says which those are.

    `is_partial` says that each of them is mostly unlabelled.
    """
    sentences = [_PARTIAL] if is_partial else []
    if scores.pooled.slides:
        sentences.append(scores_words(scores, f" of {whose}"))
    if failed:
        sentences.append(f"{count(failed, 'slide')} could not be scored.")
    if tuned:
        sentences.append(TUNED)
    sentences.append(f"Trained {count(len(trials), 'network')}.")
    return Report("Training", " ".join(sentences), [*sections, trials_section(trials)])


def validation_section(points: Sequence[FrocPoint], cutoffs: Mapping[str, Any]) -> Section:
    """`points` are the FROC of the validation slides, among them one for each of the model's `cutoffs`."""
    if not points or points[0].sensitivity is None:
        return Section("Cut-offs")
    point_at = {point.cutoff: point for point in points}
    chosen = sensitivity_cutoffs(cutoffs) | {"dice": cutoffs["dice"]}
    rows = []
    marks = []
    for name, cutoff in chosen.items():
        point = point_at[cutoff]
        assert point.sensitivity is not None
        row = {
            "chosen for": CUTOFF_NAMES[name],
            "cutoff": cutoff_text(cutoff),
            "annotations found": point.sensitivity,
            "false regions per slide": point.false_positives_per_slide,
        }
        rows.append(row)
        label = f"Cut-off {cutoff_text(cutoff)}: {CUTOFF_NAMES[name]}"
        marks.append(plots.Mark(label, point.false_positives_per_slide, point.sensitivity, _DOT_COLOURS[name]))
    chart = plots.froc([plots.Line("All regions", *froc_line(points), colour=GREY)], marks)
    caption = f"FROC of the validation slides, without the size filter, and the cut-offs chosen on them. {MERGING}"
    text = (
        "New slides get the cut-off for Dice; the others serve the comparison with raters. "
        "These slides chose the cut-offs, so the figures here are no test of the model."
    )
    picture = Picture(chart, caption, "validation_froc", anonymous=True)
    return Section("Cut-offs", text, [picture], rows, table_first=True)


def folds_section(table: Sequence[Record], classes: Sequence[str]) -> Section:
    """`table` has the rows of folds.csv."""
    rows = []
    for fold in table:
        row = {"fold": fold["fold"], "slides": fold["slides"]}
        for name in classes[1:]:
            regions = fold[f"{name}_regions"]
            slides = fold[f"{name}_slides"]
            row[name] = f"{regions}/{slides}"
        rows.append(row)
    return Section("Folds", "For each class, its annotated regions and the slides that hold them.", rows=rows)
