"""The report on segmented slides, with Figure 2 and Table 3 of Ambrosini et al. 2020."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from raypath.evaluation.segmentation import VARIANTS, froc_line
from raypath.reports import plots
from raypath.reports.colours import BLUE, GREEN
from raypath.reports.evaluation import interval
from raypath.reports.page import Picture, Report, Section
from raypath.reports.raters import raters_finding, raters_section
from raypath.reports.scores_overlay import LEGEND
from raypath.words import count

Metrics = Mapping[str, Any]

_MOST_OVERLAYS = 12
_SCORES = {
    "auc": "AUC by slide, with the size filter",
    "auc_unfiltered": "AUC by slide, all regions",
    "dice": "Dice, pooled",
    "sensitivity": "Sensitivity by slide",
    "specificity": "Specificity by slide",
    "annotation_sensitivity": "Annotations found",
    "false_regions_per_slide": "False regions per slide",
}
_SUMMARY = ("slides", "positive_slides", "auc", "auc_unfiltered", "dice", "sensitivity", "specificity")


def segments_report(metrics: Metrics, slides: Sequence[Metrics], overlay: Callable[[str], bytes]) -> Report:
    """`slides` are the rows of those that were scored."""
    results, target = metrics.get("results", {}), metrics["target"]
    findings = [_finding(metrics)] if slides else []
    sections = [Section("Results compared", rows=_summaries(results, "result"))]
    if slides:
        worst = sorted(slides, key=lambda s: (s["truth"] == s["positive"], -_wrong_mm2(s)))
        pictures = [Picture(overlay(slide["slide_id"]), _caption(slide)) for slide in worst[:_MOST_OVERLAYS]]
        text = "Wrong calls come first, then the largest wrong areas. Rings mark small errors. overlays/ has them all."
        singles = [row for row in table_3(metrics) if row["networks"] > 1]
        sections += [
            _scores(metrics, slides),
            Section("Folds", rows=_summaries(metrics["folds"], "fold")),
            Section("Ensemble against single networks", "AUC by slide, as in table3.csv.", rows=singles),
            Section("Cohorts", rows=_summaries(metrics["cohorts"], "cohort")),
            Section("Slides", rows=[{key: value for key, value in row.items() if value is not None} for row in worst]),
            Section("Worst slides", text, pictures, legend=LEGEND),
        ]
    if "raters" in metrics:
        findings.append(raters_finding(metrics["raters"]))
        sections.insert(2, raters_section(metrics["raters"], target))
    return Report("Evaluation", (f"{next(iter(results))}: " if results else "") + " ".join(findings), sections)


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


def _finding(metrics: Metrics) -> str:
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
    return f"{first} for {what} on {count(metrics['slides'], 'slide')}.{lacking}"


def _scores(metrics: Metrics, slides: Sequence[Metrics]) -> Section:
    rows = []
    for key, name in _SCORES.items():
        row = {"score": name, "all slides": metrics[key], "95% interval": interval(metrics, key)}
        if (folds := metrics["over_folds"].get(key)) and folds["n"] > 1:
            row["mean ± SD over folds"] = f"{folds['mean']:.3f} ± {folds['sd']:.3f}"
        rows.append(row)
    true, predicted = ([slide[key] for slide in slides] for key in ("true_mm2", "predicted_mm2"))
    chart = plots.against(true, predicted, "Annotated area (mm²)", "Predicted area (mm²)")
    pictures = [
        *_roc(metrics),
        *_froc(metrics),
        Picture(chart, "Area on each slide, at the stored cut-off.", "area", anonymous=True),
    ]
    text = (
        f"{metrics['positive_slides']:,} of {count(metrics['slides'], 'slide')} hold "
        f"{count(metrics['annotations'], 'annotation')} of {metrics['target']}. All but the AUC are at the stored "
        f"cut-off. The size filter, which Dice does not use, keeps regions {_regions(metrics, '')}."
    )
    return Section("Scores", text, pictures, rows, table_first=True)


def _lines(
    metrics: Metrics, key: str, line: Callable[[list[Metrics]], dict[str, Any]], folds: list
) -> tuple[dict, str]:
    """The mean of several folds' curves, or else the curve of all slides; and words that say which."""
    groups = folds if len(folds) > 1 else [metrics]
    lines = {}
    for variant, colour in zip(VARIANTS, (BLUE, GREEN), strict=True):
        drawn = line([group[key + variant] for group in groups])
        spread = {"sd": np.std(drawn["y"], 0, ddof=1)} if len(groups) > 1 else {}
        lines[f"Regions: {_regions(metrics, variant)}"] = (
            drawn | spread | {"y": np.mean(drawn["y"], 0), "colour": colour}
        )
    return lines, f"mean and standard deviation of {len(groups)} folds" if len(groups) > 1 else "all slides pooled"


def _roc(metrics: Metrics) -> list[Picture]:
    def line(curves: list[Any]) -> dict[str, Any]:
        points = [np.array([(p["false_positive_rate"], p["sensitivity"]) for p in curve]).T for curve in curves]
        corners = np.unique(np.concatenate([x for x, _ in points]))
        grid = np.sort(np.concatenate([corners, corners - 1e-9]))  # both ends of each step
        return {"x": grid.clip(0), "y": [np.interp(grid, x, y, left=0) for x, y in points]}

    if not metrics["roc"]:
        return []
    lines, whose = _lines(metrics, "roc", line, [fold for fold in metrics["folds"].values() if fold["roc"]])
    return [
        Picture(
            plots.bands(lines, "False positive rate", "Sensitivity by slide"), f"ROC: {whose}.", "roc", anonymous=True
        )
    ]


def _froc(metrics: Metrics) -> list[Picture]:
    def line(curves: list[Any]) -> dict[str, Any]:
        false, found = zip(*map(froc_line, curves), strict=True)
        return {"x": np.mean(false, 0), "y": found}

    if not metrics["annotations"]:
        return []
    lines, whose = _lines(metrics, "froc", line, [fold for fold in metrics["folds"].values() if fold["annotations"]])
    next(iter(lines.values()))["dot"] = (metrics["false_regions_per_slide"], metrics["annotation_sensitivity"])
    chart = plots.bands(lines, "False regions per slide", "Sensitivity by annotation", log_x=True)
    return [Picture(chart, f"FROC: {whose}. The dot is all slides at the stored cut-off.", "froc", anonymous=True)]


def _summaries(groups: Mapping[str, Metrics], what: str) -> list[dict[str, Any]]:
    return [
        {what: name, **{key: one[key] for key in _SUMMARY}}
        | {f"{key} interval": between for key in ("auc", "dice") if (between := interval(one, key))}
        | ({"no AUC, since": one["auc_reason"]} if one["auc_reason"] else {})
        for name, one in groups.items()
    ]


def _wrong_mm2(slide: Metrics) -> float:
    return slide["true_mm2"] + slide["predicted_mm2"] - 2 * slide["overlap_mm2"]


def _caption(slide: Metrics) -> str:
    dice = "" if slide["dice"] is None else f", Dice {slide['dice']:.3f}"
    truth, call = ("positive" if slide[key] else "negative" for key in ("truth", "positive"))
    errors = f"{slide['missed']:,} of {slide['annotations']:,} missed, {slide['false_regions']:,} false"
    return f"{slide['slide_id']}: {truth}, called {call}{dice}; {errors}."
