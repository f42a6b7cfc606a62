"""The report of a segmenter's `run train`, with Table 2 and the FROC of Figure 5 in Ambrosini et al. 2020."""

from collections.abc import Mapping, Sequence
from typing import Any

from raypath.evaluation.segmentation import froc_line
from raypath.inference.cutoffs import sensitivity_cutoffs
from raypath.reports import plots
from raypath.reports.calls import cutoff_text
from raypath.reports.colours import BLACK, BLUE, GREEN, GREY, ORANGE
from raypath.reports.page import Picture, Report, Section
from raypath.reports.raters import CUTOFF_NAMES
from raypath.reports.scores_report import MERGING, scores_words
from raypath.reports.trials import TUNED, Trial, trials_section
from raypath.store.shards import Record
from raypath.words import count

_DOT_COLOURS = {"sensitivity_highest": GREEN, "sensitivity_95": BLUE, "sensitivity_85": ORANGE, "dice": BLACK}


def segmenter_report(
    scores: Mapping[str, Any], whose: str, tuned: bool, trials: Sequence[Trial], sections: Sequence[Section]
) -> Report:
    """`scores` are those of cv/, as `evaluate` has them, and `whose` says which slides those are."""
    sentences = [
        scores_words(scores, f" of {whose}") if scores["slides"] else "",
        f"{count(scores['slides_failed'], 'slide')} could not be scored." if scores["slides_failed"] else "",
        TUNED if tuned else "",
        f"Trained {count(len(trials), 'network')}.",
    ]
    return Report("Training", " ".join(filter(None, sentences)), [*sections, trials_section(trials)])


def validation_section(points: Sequence[Record], cutoffs: Mapping[str, Any]) -> Section:
    """`points` are the FROC of the validation slides, among them one for each of the model's `cutoffs`."""
    if not points or points[0]["sensitivity"] is None:
        return Section("Cut-offs")
    at = {point["cutoff"]: point for point in points}
    rows, marks = [], []
    for name, cutoff in (sensitivity_cutoffs(cutoffs) | {"dice": cutoffs["dice"]}).items():
        false, found = at[cutoff]["false_positives_per_slide"], at[cutoff]["sensitivity"]
        rows.append({"chosen for": CUTOFF_NAMES[name], "cutoff": cutoff_text(cutoff)})
        rows[-1] |= {"annotations found": found, "false regions per slide": false}
        marks.append(
            plots.Mark(f"Cut-off {cutoff_text(cutoff)}: {CUTOFF_NAMES[name]}", false, found, _DOT_COLOURS[name])
        )
    chart = plots.froc([plots.Line("All regions", *froc_line(points), colour=GREY)], marks)
    caption = f"FROC of the validation slides, without the size filter, and the cut-offs chosen on them. {MERGING}"
    text = (
        "New slides get the cut-off of the best Dice; the others serve the comparison with raters. "
        "These slides chose the cut-offs, so the figures here are no test of the model."
    )
    picture = Picture(chart, caption, "validation_froc", anonymous=True)
    return Section("Cut-offs", text, [picture], rows, table_first=True)


def folds_section(table: Sequence[Record], classes: Sequence[str]) -> Section:
    rows = [
        {"fold": row["fold"], "slides": row["slides"]}
        | {name: f"{row[f'{name}_regions']}/{row[f'{name}_slides']}" for name in classes[1:]}
        for row in table
    ]
    return Section("Folds", "For each class, its annotated regions and the slides that hold them.", rows=rows)
