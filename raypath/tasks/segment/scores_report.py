"""The report on segmented slides, with Figure 2 and Table 3 of Ambrosini et al. 2020."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raypath.drawing.calls import call_with_reason, call_words, cutoff_text, review_words
from raypath.drawing.colours import BLUE, ORANGE, Colour
from raypath.reports import plots
from raypath.reports.comparison import interval, optimism, paired_section
from raypath.reports.datasets import overlay_picture
from raypath.reports.failures import failure_words
from raypath.reports.page import Picture, Report, Section
from raypath.reports.plots import Line, Mark
from raypath.tasks.segment.raters_report import raters_finding, raters_section
from raypath.tasks.segment.scores import VARIANTS, froc_line
from raypath.words import count

Metrics = Mapping[str, Any]

MERGING = "Where regions merge as the cut-off falls, the curve does not turn back, so a mark may lie to its left."

_MOST_OVERLAYS = 12
_COLOURS = dict(zip(VARIANTS, (BLUE, ORANGE), strict=True))
_SCORES = {
    "auc": "AUC by slide, with the size filter",
    "auc_unfiltered": "AUC by slide, all regions",
    "dice": "Dice, pooled",
    "sensitivity": "Sensitivity by slide",
    "specificity": "Specificity by slide",
    "annotation_sensitivity": "Annotations found",
    "false_regions_per_slide": "False regions per slide",
}
_NOT_IN_TABLE = ("truth", "positive", "needs_review", "cutoff", "overlap_mm2")  # slides.csv has these too
_TRUTHS = {True: "target annotated", False: "no target annotated"}
_SUMMARY = ("slides", "positive_slides", "auc", "auc_unfiltered", "dice", "sensitivity", "specificity")


def segments_report(metrics: Metrics, slides: Sequence[Metrics], overlay: Callable[[str], Path], tuned: bool) -> Report:
    """`slides` are the rows of those that were scored, and `overlay` gives the file of each one's picture."""
    results, target = metrics.get("results", {}), metrics["target"]
    findings = [scores_words(metrics), *optimism(metrics, "slide", tuned)] if slides else []
    sections = [Section("Results compared", rows=_summaries(results, "result"))]
    if slides:
        worst = sorted(slides, key=lambda s: (s["truth"] == s["positive"], not s["needs_review"], -_wrong_mm2(s)))
        pictures = [overlay_picture(overlay(slide["slide_id"]), _caption(slide)) for slide in worst[:_MOST_OVERLAYS]]
        text = (
            "Wrong calls come first, then slides that need review, then the largest wrong areas. "
            "Rings mark small errors. overlays/ has them all."
        )
        singles = [row for row in table_3(metrics) if row["networks"] > 1]
        sections += [
            scores_section(metrics, slides),
            Section("Folds", rows=_summaries(metrics["folds"], "fold")),
            Section("Ensemble against single networks", "AUC by slide, as in table3.csv.", rows=singles),
            Section("Cohorts", rows=_summaries(metrics["cohorts"], "cohort")),
            Section("Slides", rows=[*map(_row, worst)]),
            Section("Worst slides", text, pictures),
        ]
    if "raters" in metrics:
        findings.append(raters_finding(metrics["raters"]))
        sections.insert(2, raters_section(metrics["raters"], target))
    if results:
        sections.insert(1, paired_section(metrics["paired_tests"], "each slide's Dice and of the slides called right"))
    finding = " ".join(filter(None, [*findings, failure_words(metrics)]))
    return Report("Evaluation", f"{next(iter(results))}: {finding}" if results else finding, sections)


def table_3(metrics: Metrics) -> list[dict[str, Any]]:
    """The AUC of the ensemble and of its networks alone, in each fold; or over all slides, where there are no folds."""
    return [
        {"fold": fold, "regions": _regions(metrics, variant), "ensemble": one[f"auc{variant}"]}
        | {"single_mean": singles["mean"], "single_sd": singles["sd"], "networks": singles["n"]}
        | {"reason": one["auc_reason"]}
        for variant in VARIANTS[::-1]
        for fold, one in (metrics["folds"] or {"all": metrics}).items()
        for singles in [one[f"single_networks{variant}"]]
    ]


def _regions(metrics: Metrics, variant: str) -> str:
    return "all" if variant else f"over {metrics['min_area_mm2']:g} mm²"


def scores_words(metrics: Metrics, whose: str = "") -> str:
    """The headline of scored slides, for `train` and `evaluate` alike."""
    stated = [
        f"{name} {metrics[key]:.3f}" + (f" (95% interval {between})" if (between := interval(metrics, key)) else "")
        for key, name in (("auc", "AUC"), ("dice", "Dice"))
        if metrics[key] is not None
    ]
    what = metrics["target"]
    if what != metrics["model_target"]:
        what = f"the model's {metrics['model_target']} against annotated {what}"
    first = " and ".join(stated) or "Nothing is annotated or predicted"
    lacking = f" There is no AUC: {metrics['auc_reason']}." if metrics["auc"] is None else ""
    flagged = f" {review_words(metrics)}." if metrics["needs_review"] else ""
    return f"{first} for {what} on {count(metrics['slides'], 'slide')}{whose}.{lacking}{flagged}"


def scores_section(metrics: Metrics, slides: Sequence[Metrics]) -> Section:
    if not slides:
        return Section("Scores")
    rows = []
    for key, name in _SCORES.items():
        row = {"score": name, "all slides": metrics[key], "95% interval": interval(metrics, key)}
        if (folds := metrics["over_folds"].get(key)) and folds["n"] > 1:
            row["mean ± SD over folds"] = f"{folds['mean']:.3f} ± {folds['sd']:.3f}"
        rows.append(row)
    true, predicted = ([slide[key] for slide in slides] for key in ("true_mm2", "predicted_mm2"))
    chart = plots.against(true, predicted, "Annotated area (mm²)", "Predicted area (mm²)")
    cutoff = _cutoff_words(slides)
    pictures = [
        *_roc(metrics, cutoff),
        *_froc(metrics, cutoff),
        Picture(chart, "Area on each slide, at the stored cut-off.", "area", anonymous=True),
    ]
    text = (
        f"{metrics['positive_slides']:,} of {count(metrics['slides'], 'slide')} hold "
        f"{count(metrics['annotations'], 'annotation')} of {metrics['target']}. All but the AUC are at the stored "
        f"cut-off. The size filter, which Dice does not use, keeps regions {_regions(metrics, '')}."
    )
    return Section("Scores", text, pictures, rows, table_first=True)


def _cutoff_words(slides: Sequence[Metrics]) -> str:
    low, high = (cutoff_text(end(slide["cutoff"] for slide in slides)) for end in (min, max))
    return f"Cut-off {low}" if low == high else f"Each fold's cut-off ({low}–{high})"


def _roc(metrics: Metrics, cutoff: str) -> list[Picture]:
    if not metrics["roc"]:
        return []
    folds = [fold for fold in metrics["folds"].values() if fold["roc"]]
    pooled, means = [], []
    for variant, colour in _COLOURS.items():
        name = f"{_curve_name(metrics, variant)}: AUC {metrics[f'auc{variant}']:.3f}"
        between = interval(metrics, f"auc{variant}")
        pooled.append(Line(f"{name} ({between})" if between else name, *_roc_points(metrics[f"roc{variant}"]), colour))
        if len(folds) > 1:
            curves = [_roc_points(fold[f"roc{variant}"]) for fold in folds]
            corners = np.unique(np.concatenate([x for x, _ in curves]))
            grid = np.sort(np.concatenate([corners, corners - 1e-9]))  # both ends of each step
            auc = metrics["over_folds"][f"auc{variant}"]
            name = f"{_curve_name(metrics, variant)}, by fold: AUC {auc['mean']:.3f} ± {auc['sd']:.3f}"
            means.append(_mean_line(name, grid.clip(0), [np.interp(grid, x, y, left=0) for x, y in curves], colour))
    chart = plots.roc([*pooled, *means], [Mark(cutoff, 1 - metrics["specificity"], metrics["sensitivity"])])
    caption = f"ROC of {count(metrics['slides'], 'slide')}, with the AUC and its 95% interval, where there is one."
    return [Picture(chart, f"{caption} {_line_words(folds)}", "roc", anonymous=True)]


def _roc_points(curve: Sequence[Metrics]) -> tuple[list[float], list[float]]:
    return [point["false_positive_rate"] for point in curve], [point["sensitivity"] for point in curve]


def _froc(metrics: Metrics, cutoff: str) -> list[Picture]:
    if not metrics["annotations"]:
        return []
    folds = [fold for fold in metrics["folds"].values() if fold["annotations"]]
    pooled, means = [], []
    for variant, colour in _COLOURS.items():
        name = _curve_name(metrics, variant)
        pooled.append(Line(name, *froc_line(metrics[f"froc{variant}"]), colour))
        if len(folds) > 1:
            false, found = zip(*(froc_line(fold[f"froc{variant}"]) for fold in folds), strict=True)
            means.append(_mean_line(f"{name}, by fold", np.mean(false, 0), found, colour))
    mark = Mark(cutoff, metrics["false_regions_per_slide"], metrics["annotation_sensitivity"])
    caption = f"FROC of {count(metrics['annotations'], 'annotation')}. {_line_words(folds)} {MERGING}"
    return [Picture(plots.froc([*pooled, *means], [mark]), caption, "froc", anonymous=True)]


def _curve_name(metrics: Metrics, variant: str) -> str:
    return "All regions" if variant else f"Regions > {metrics['min_area_mm2']:g} mm²"


def _mean_line(name: str, x: np.ndarray, each: Sequence[np.ndarray], colour: Colour) -> Line:
    return Line(name, x, np.mean(each, 0), colour, np.std(each, 0, ddof=1))


def _line_words(folds: Sequence[Metrics]) -> str:
    means = (
        f"Solid lines pool all slides; dashed ones are the mean of {len(folds)} folds, with its standard deviation. "
    )
    return f"{means if len(folds) > 1 else ''}The dot is the stored cut-off, with the size filter."


def _summaries(groups: Mapping[str, Metrics], what: str) -> list[dict[str, Any]]:
    return [
        {what: name, **{key: one[key] for key in _SUMMARY}}
        | {f"{key} interval": between for key in ("auc", "dice") if (between := interval(one, key))}
        | ({"no AUC, since": one["auc_reason"]} if one["auc_reason"] else {})
        for name, one in groups.items()
    ]


def _wrong_mm2(slide: Metrics) -> float:
    return slide["true_mm2"] + slide["predicted_mm2"] - 2 * slide["overlap_mm2"]


def _row(slide: Metrics) -> dict[str, Any]:
    ids = {key: slide[key] for key in ("slide_id", "patient_id", "cohort", "model_fold")}
    calls = {"target annotated": slide["truth"], "result": call_words(slide), "reason": slide["reason"]}
    return ids | calls | {key: value for key, value in slide.items() if key not in _NOT_IN_TABLE}


def _caption(slide: Metrics) -> str:
    dice = "" if slide["dice"] is None else f", Dice {slide['dice']:.3f}"
    missed = f"{slide['missed']:,} of {count(slide['annotations'], 'annotation')} missed, " if slide["truth"] else ""
    errors = missed + count(slide["false_regions"], "false region")
    return f"{slide['slide_id']}: {call_with_reason(slide)}, {_TRUTHS[slide['truth']]}{dice}; {errors}."
