"""Scores over many segmented slides: ROC by slide, FROC by annotation, Dice and area.

A score that is not defined is None.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from raypath.evaluation.identity import by_cohort
from raypath.evaluation.roc import RocPoint, auc, roc, weighted_aucs
from raypath.evaluation.statistics import Intervals, ScoreName, bootstrap, group_numbers, ratio
from raypath.recipes.schema import Recipe
from raypath.tasks.segment.class_summary import ClassSummary
from raypath.tasks.segment.curves import FrocPoint, froc, froc_sensitivities
from raypath.tasks.segment.measures import SizeFilter, SlideScores, with_outlines

_AVERAGED_OVER_FOLDS = ("auc", "auc_unfiltered", "dice", "sensitivity", "specificity")
_LOGGED = (
    "slides",
    "needs_review",
    *_AVERAGED_OVER_FOLDS,
    "annotation_sensitivity",
    "false_regions_per_slide",
    "froc_sensitivity",
    "over_folds",
    "area",
)
_FEWEST_TO_CORRELATE = 3  # two slides always lie on a line


@dataclass(frozen=True)
class Target:
    """The annotated class, the class that the model outlined, and the limit of its size filter."""

    annotated: str
    predicted: str
    min_area_mm2: float

    @classmethod
    def of(cls, model: Recipe, truth: Recipe | None = None) -> "Target":
        """`truth` is the recipe that the annotations were read with, if that is not the model's."""
        return cls(str((truth or model).target), str(model.target), model.regions.min_area_mm2)

    def to_json(self) -> dict[str, Any]:
        return {"target": self.annotated, "model_target": self.predicted, "min_area_mm2": self.min_area_mm2}


@dataclass(frozen=True)
class Spread:
    """The mean and the sample standard deviation of `n` values."""

    mean: float | None
    sd: float | None
    n: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread":
        defined = [value for value in values if value is not None]
        mean = fmean(defined) if defined else None
        sd = stdev(defined) if len(defined) > 1 else None
        return cls(mean, sd, len(defined))

    def __str__(self) -> str:
        return f"{self.mean:.3f} ± {self.sd:.3f}"


@dataclass(frozen=True)
class AreaScores:
    true_mm2: float
    predicted_mm2: float
    mean_absolute_error_mm2: float | None
    correlation: float | None


@dataclass(frozen=True)
class Curves:
    """The scores over all cut-offs, with the size filter or without."""

    auc: float | None
    roc: Sequence[RocPoint]
    froc: Sequence[FrocPoint]
    froc_sensitivities: Mapping[str, float]
    single_networks: Spread  # of the AUCs of the members alone


@dataclass(frozen=True)
class PooledScores:
    """Of some slides together. A fold's have no intervals."""

    slides: int
    positive_slides: int
    annotations: int
    needs_review: int
    at_cutoff: Mapping[str, float | None]  # by the names in `_fractions`
    curves: Mapping[SizeFilter, Curves]
    area: AreaScores
    intervals: Intervals | None = None

    @property
    def by_name(self) -> dict[str, float | None]:
        """The scores that get an interval."""
        aucs = {f"auc{size_filter}": curves.auc for size_filter, curves in self.curves.items()}
        return aucs | dict(self.at_cutoff)

    @property
    def why_no_auc(self) -> str | None:
        if self.by_name["auc"] is not None:
            return None
        if not self.slides:
            return "no slide was scored"
        which = "every" if self.positive_slides else "no"
        return f"{which} slide holds the target, and an AUC needs both kinds"

    @property
    def why_no_dice(self) -> str | None:
        if self.at_cutoff["dice"] is not None:
            return None
        return "no positive slide has outlines" if self.positive_slides else "nothing is annotated or predicted"

    def to_json(self) -> dict[str, Any]:
        dice = self.at_cutoff["dice"]
        metrics: dict[str, Any] = {
            "auc": self.by_name["auc"],
            "dice": dice,
            "slides": self.slides,
            "positive_slides": self.positive_slides,
            "annotations": self.annotations,
            "needs_review": self.needs_review,
            **self.at_cutoff,
        }
        for size_filter, curves in self.curves.items():
            metrics[f"auc{size_filter}"] = curves.auc
            metrics[f"froc_sensitivity{size_filter}"] = curves.froc_sensitivities
            metrics[f"single_networks{size_filter}"] = asdict(curves.single_networks)
        metrics["auc_reason"] = self.why_no_auc
        metrics["dice_reason"] = self.why_no_dice
        metrics["area"] = asdict(self.area)
        for size_filter, curves in self.curves.items():
            metrics[f"roc{size_filter}"] = [asdict(point) for point in curves.roc]
            metrics[f"froc{size_filter}"] = [asdict(point) for point in curves.froc]
        if self.intervals:
            metrics["intervals"] = self.intervals.to_json()
        return metrics


@dataclass(frozen=True)
class SegmentScores:
    """All slides pooled, and then by fold and by cohort."""

    target: Target
    pooled: PooledScores
    folds: Mapping[str, PooledScores]
    cohorts: Mapping[str, PooledScores]
    classes: ClassSummary

    @property
    def over_folds(self) -> dict[str, Spread]:
        """How the main scores vary from fold to fold. Empty if there are no folds."""
        if not self.folds:
            return {}
        return {name: Spread.of(fold.by_name[name] for fold in self.folds.values()) for name in _AVERAGED_OVER_FOLDS}

    def to_json(self) -> dict[str, Any]:
        """As metrics.json holds them, but for the target."""
        return self.pooled.to_json() | {
            **self.classes.to_json(),
            "folds": {name: scores.to_json() for name, scores in self.folds.items()},
            "over_folds": {name: asdict(spread) for name, spread in self.over_folds.items()},
            "cohorts": {name: scores.to_json() for name, scores in self.cohorts.items()},
        }


def score_segments(slides: Sequence[SlideScores], target: Target) -> SegmentScores:
    by_fold = defaultdict(list)
    for slide in slides:
        if slide.model_fold:
            by_fold[slide.model_fold].append(slide)
    folds = {str(fold): _pooled(by_fold[fold]) for fold in sorted(by_fold)}
    cohorts = {name: _with_intervals(own) for name, own in by_cohort(slides).items()}
    return SegmentScores(target, _with_intervals(slides), folds, cohorts, ClassSummary.of(slides))


def headline(scores: SegmentScores) -> dict[str, Any]:
    """The scores for MLflow: no curves, and no names of cohorts or classes."""
    assert scores.pooled.intervals
    metrics = scores.to_json()
    agreements = {measure: agreement.figures for measure, agreement in scores.classes.agreements.items()}
    return {name: metrics[name] for name in _LOGGED} | agreements | {"intervals": scores.pooled.intervals.headline()}


def intervals(slides: Sequence[SlideScores]) -> Intervals:
    """Of the two AUCs, and of the scores at the stored cut-off."""
    groups = group_numbers(slide.identity for slide in slides)
    truth = _truth(slides)
    peaks = {size_filter: _peaks(slides, size_filter) for size_filter in SizeFilter}
    fractions = _fractions(slides)

    def score(times_taken: np.ndarray) -> dict[ScoreName, np.ndarray]:
        weights = times_taken[:, groups]
        scores: dict[ScoreName, np.ndarray] = {}
        for size_filter in SizeFilter:
            scores[f"auc{size_filter}"] = weighted_aucs(peaks[size_filter], truth, weights)
        for name, (numerators, denominators) in fractions.items():
            scores[name] = ratio(weights @ numerators, weights @ denominators)
        return scores

    return bootstrap(groups, score)


def _with_intervals(slides: Sequence[SlideScores]) -> PooledScores:
    return replace(_pooled(slides), intervals=intervals(slides))


def _pooled(slides: Sequence[SlideScores]) -> PooledScores:
    at_cutoff = {}
    for name, (numerators, denominators) in _fractions(slides).items():
        total = denominators.sum()
        at_cutoff[name] = float(numerators.sum() / total) if total else None
    return PooledScores(
        slides=len(slides),
        positive_slides=sum(slide.has_target for slide in slides),
        annotations=sum(slide.annotations for slide in slides),
        needs_review=sum(bool(slide.needs_review) for slide in slides),
        at_cutoff=at_cutoff,
        curves={size_filter: _curves(slides, size_filter) for size_filter in SizeFilter},
        area=_area(with_outlines(slides)),
    )


def _fractions(slides: Sequence[SlideScores]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The scores that are ratios of sums over slides: what each slide adds to the numerator, and to the denominator.

    The point estimates and the bootstrap both take their formulas from here.
    """
    has_target = _truth(slides).astype(float)
    called = np.array([slide.positive for slide in slides], float)
    overlap = np.array([slide.overlap_mm2 for slide in slides], float)
    both_areas = np.array([slide.true_mm2 + slide.predicted_mm2 for slide in slides], float)
    annotations = np.array([slide.annotations for slide in slides], float)
    found = np.array([slide.found(SizeFilter.ON) for slide in slides], float)
    false_regions = np.array([slide.false_regions(SizeFilter.ON) for slide in slides], float)
    is_outlined = np.array([not slide.lacks_outlines for slide in slides], float)
    if has_target.any() and not annotations.any():  # the negative slides alone would give a Dice of 0
        both_areas = np.zeros(len(slides))
    return {
        "dice": (2 * overlap, both_areas),
        "sensitivity": (has_target * called, has_target),
        "specificity": ((1 - has_target) * (1 - called), 1 - has_target),
        "annotation_sensitivity": (found, annotations),
        "false_regions_per_slide": (false_regions, is_outlined),
    }


def _truth(slides: Sequence[SlideScores]) -> np.ndarray:
    return np.array([slide.has_target for slide in slides], bool)


def _peaks(slides: Sequence[SlideScores], size_filter: SizeFilter) -> np.ndarray:
    return np.array([slide.peak.under(size_filter) for slide in slides], float)


def _curves(slides: Sequence[SlideScores], size_filter: SizeFilter) -> Curves:
    truth = _truth(slides)
    peaks = _peaks(slides, size_filter)
    froc_points = froc(with_outlines(slides), size_filter)
    return Curves(
        auc=auc(peaks, truth),
        roc=roc(peaks, truth),
        froc=froc_points,
        froc_sensitivities=froc_sensitivities(froc_points) if any(slide.annotations for slide in slides) else {},
        single_networks=Spread.of(_member_aucs(slides, size_filter)),
    )


def _member_aucs(slides: Sequence[SlideScores], size_filter: SizeFilter) -> list[float | None]:
    """The AUC of each member that scored every one of these slides."""
    by_member = defaultdict(list)
    for slide in slides:
        for member, peak in slide.member_peaks:
            by_member[member].append(peak.under(size_filter))
    truth = _truth(slides)
    return [auc(np.array(peaks), truth) for peaks in by_member.values() if len(peaks) == len(slides)]


def _area(slides: Sequence[SlideScores]) -> AreaScores:
    true = np.array([slide.true_mm2 for slide in slides], float)
    predicted = np.array([slide.predicted_mm2 for slide in slides], float)
    error = float(np.abs(predicted - true).mean()) if slides else None
    can_correlate = len(slides) >= _FEWEST_TO_CORRELATE and np.ptp(true) > 0 and np.ptp(predicted) > 0
    correlation = float(np.corrcoef(true, predicted)[0, 1]) if can_correlate else None
    return AreaScores(float(true.sum()), float(predicted.sum()), error, correlation)
