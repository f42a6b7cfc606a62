"""The charts of a segmenter's ROC and FROC, after Figure 2 of Ambrosini et al. 2020."""

from collections.abc import Sequence

import numpy as np

from raypath.drawing.colours import BLUE, ORANGE, Colour
from raypath.evaluation.roc import RocPoint, roc_axes
from raypath.reports import plots
from raypath.reports.comparison import interval_text
from raypath.reports.page import Picture
from raypath.reports.plots import Line, Mark
from raypath.tasks.segment.curves import froc_line
from raypath.tasks.segment.measures import SizeFilter
from raypath.tasks.segment.scores import SegmentScores
from raypath.words import count

MERGING = "Where regions merge as the cut-off falls, the curve does not turn back, so a mark may lie to its left."

_COLOURS = {SizeFilter.ON: BLUE, SizeFilter.OFF: ORANGE}
_JUST_BEFORE = 1e-9  # a false positive rate this far before a step of the ROC is at its foot


def roc_pictures(scores: SegmentScores, cutoff_label: str) -> list[Picture]:
    """One chart, or none unless there are both positive and negative slides."""
    pooled = scores.pooled
    sensitivity = pooled.at_cutoff["sensitivity"]
    specificity = pooled.at_cutoff["specificity"]
    if sensitivity is None or specificity is None:
        return []
    folds = [fold for fold in scores.folds.values() if fold.curves[SizeFilter.ON].roc]
    pooled_lines = []
    mean_lines = []
    for size_filter, colour in _COLOURS.items():
        name = _curve_name(scores, size_filter)
        curves = pooled.curves[size_filter]
        label = f"{name}: AUC {curves.auc:.3f}"
        between = interval_text(pooled.intervals, f"auc{size_filter}")
        if between:
            label += f" ({between})"
        pooled_lines.append(Line(label, *roc_axes(curves.roc), colour))
        if len(folds) > 1:
            label = f"{name}, by fold: AUC {scores.over_folds[f'auc{size_filter}']}"
            mean_lines.append(_mean_roc(label, [fold.curves[size_filter].roc for fold in folds], colour))
    chart = plots.roc([*pooled_lines, *mean_lines], [Mark(cutoff_label, 1 - specificity, sensitivity)])
    caption = f"ROC of {count(pooled.slides, 'slide')}, with the AUC and its 95% interval, where there is one."
    return [Picture(chart, f"{caption} {_legend_words(len(folds))}", "roc", anonymous=True)]


def froc_pictures(scores: SegmentScores, cutoff_label: str) -> list[Picture]:
    """One chart, or none if nothing is annotated."""
    pooled = scores.pooled
    sensitivity = pooled.at_cutoff["annotation_sensitivity"]
    false_per_slide = pooled.at_cutoff["false_regions_per_slide"]
    if sensitivity is None or false_per_slide is None:
        return []
    folds = [fold for fold in scores.folds.values() if fold.annotations]
    pooled_lines = []
    mean_lines = []
    for size_filter, colour in _COLOURS.items():
        name = _curve_name(scores, size_filter)
        pooled_lines.append(Line(name, *froc_line(pooled.curves[size_filter].froc), colour))
        if len(folds) > 1:
            false, found = zip(*(froc_line(fold.curves[size_filter].froc) for fold in folds), strict=True)
            mean_lines.append(_mean_line(f"{name}, by fold", np.mean(false, axis=0), found, colour))
    chart = plots.froc([*pooled_lines, *mean_lines], [Mark(cutoff_label, false_per_slide, sensitivity)])
    caption = f"FROC of {count(pooled.annotations, 'annotation')}. {_legend_words(len(folds))} {MERGING}"
    return [Picture(chart, caption, "froc", anonymous=True)]


def _mean_roc(label: str, curves: Sequence[Sequence[RocPoint]], colour: Colour) -> Line:
    """The mean sensitivity at the foot and at the top of every step that any of the curves has."""
    axes = [roc_axes(curve) for curve in curves]
    steps = np.unique(np.concatenate([rates for rates, _ in axes]))
    grid = np.sort(np.concatenate([steps, steps - _JUST_BEFORE]))
    on_grid = [np.interp(grid, rates, sensitivities, left=0) for rates, sensitivities in axes]
    return _mean_line(label, grid.clip(0), on_grid, colour)


def _mean_line(label: str, x: np.ndarray, y_by_fold: Sequence[np.ndarray], colour: Colour) -> Line:
    return Line(label, x, np.mean(y_by_fold, axis=0), colour, np.std(y_by_fold, axis=0, ddof=1))


def _curve_name(scores: SegmentScores, size_filter: SizeFilter) -> str:
    if size_filter is SizeFilter.OFF:
        return "All regions"
    return f"Regions > {scores.target.min_area_mm2:g} mm²"


def _legend_words(folds: int) -> str:
    dot = "The dot is the stored cut-off, with the size filter."
    if folds < 2:
        return dot
    return f"Solid lines pool all slides; dashed ones are the mean of {folds} folds, with its standard deviation. {dot}"
