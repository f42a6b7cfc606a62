"""Scores over many segmented slides: ROC by slide, FROC by annotation, Dice and area."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from raypath.evaluation.overlap import CUTOFFS
from raypath.evaluation.statistics import bounds, draws, named_bounds, ratio, resampling_unit
from raypath.store.shards import Record

VARIANTS = ("", "_unfiltered")  # what ends a key with the size filter, and without
FALSE_PER_SLIDE = (0.25, 0.5, 1, 2, 4, 8)
_PER_FOLD = ("auc", "auc_unfiltered", "dice", "sensitivity", "specificity")
_LOGGED = (
    *("slides", "needs_review", *_PER_FOLD),
    *("annotation_sensitivity", "false_regions_per_slide", "froc_sensitivity", "over_folds", "area"),
)


def score_segments(slides: Sequence[Record]) -> dict[str, Any]:
    """All slides pooled, and then by fold and by cohort. A score that is not defined is None."""
    folds = {str(fold): _pooled(some) for fold, some in _grouped(slides, "model_fold").items()}
    cohorts = {
        name: _pooled(some) | {"intervals": intervals(some)} for name, some in _grouped(slides, "cohort").items()
    }
    return _pooled(slides) | {
        "intervals": intervals(slides),
        "folds": folds,
        "over_folds": {key: spread(fold[key] for fold in folds.values()) for key in _PER_FOLD} if folds else {},
        "cohorts": cohorts,
    }


def headline(scores: Record) -> dict[str, Any]:
    """The part of `score_segments` that goes to MLflow: no curves, and no names of cohorts."""
    return {key: scores[key] for key in _LOGGED} | {"intervals": named_bounds(scores["intervals"])}


def _grouped(slides: Sequence[Record], column: str) -> dict[Any, list[Record]]:
    groups = defaultdict(list)
    for slide in slides:
        if slide[column]:
            groups[slide[column]].append(slide)
    return dict(sorted(groups.items()))


def spread(values: Iterable[float | None]) -> dict[str, Any]:
    """The mean and the sample standard deviation of the values that are defined."""
    known = [value for value in values if value is not None]
    return {"mean": fmean(known) if known else None, "sd": stdev(known) if len(known) > 1 else None, "n": len(known)}


def _fractions(slides: Sequence[Record]) -> dict[str, np.ndarray]:
    """For each score that is a ratio of sums, what each slide adds above and below the line."""
    truth, called, true, predicted, both, annotations = (
        np.array([slide[key] for slide in slides], float)
        for key in ("truth", "positive", "true_mm2", "predicted_mm2", "overlap_mm2", "annotations")
    )
    found, false = np.reshape([slide["detections"][-1, 0] for slide in slides], (-1, 2)).T
    return {
        "dice": np.array([2 * both, true + predicted]),
        "sensitivity": np.array([truth * called, truth]),
        "specificity": np.array([(1 - truth) * (1 - called), 1 - truth]),
        "annotation_sensitivity": np.array([found, annotations]),
        "false_regions_per_slide": np.array([false, np.ones(len(slides))]),
    }


def _pooled(slides: Sequence[Record]) -> dict[str, Any]:
    truth = np.array([slide["truth"] for slide in slides], bool)
    annotations = sum(slide["annotations"] for slide in slides)
    scores: dict[str, Any] = {"slides": len(slides), "positive_slides": int(truth.sum()), "annotations": annotations}
    scores["needs_review"] = sum(bool(slide.get("needs_review")) for slide in slides)
    scores |= {key: _number(ratio(*parts.sum(1))) for key, parts in _fractions(slides).items()}
    curves: dict[str, list[Record]] = {}
    for variant in VARIANTS:
        values = np.array([slide[f"score{variant}"] for slide in slides], float)
        scores[f"auc{variant}"] = auc(values, truth)
        points = froc(slides, variant)
        curves |= {f"roc{variant}": roc(values, truth), f"froc{variant}": points}
        scores[f"froc_sensitivity{variant}"] = _sensitivities(points) if annotations else {}
        scores[f"single_networks{variant}"] = _singles(slides, truth, f"score{variant}")
    one_class = f"{'every' if truth.any() else 'no'} slide has an annotation of the target, and an AUC needs both kinds"
    scores["auc_reason"] = None if scores["auc"] is not None else one_class if slides else "no slide was scored"
    scores["dice_reason"] = "nothing is annotated or predicted" if scores["dice"] is None else None
    return {key: scores[key] for key in ("auc", "dice")} | scores | {"area": _area(slides)} | curves


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def _weighted_auc(ranks: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The share of pairs in which the positive slide has the higher rank, a tie counting half; NaN without pairs."""
    positive, negative = np.bincount(ranks, weights * truth), np.bincount(ranks, weights * ~truth)
    pairs = positive.sum() * negative.sum()
    return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan


def auc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    return _number(_weighted_auc(np.unique(scores, return_inverse=True)[1], truth, np.ones(len(truth))))


def roc(scores: np.ndarray, truth: np.ndarray) -> list[dict[str, Any]]:
    """A point for each distinct score, after one at which nothing is called. Empty if there is only one class."""
    if truth.all() or not truth.any():
        return []
    cutoffs, ranks = np.unique(scores, return_inverse=True)
    hit, false = ((np.bincount(ranks, kind)[::-1].cumsum() / kind.sum()).tolist() for kind in (truth, ~truth))
    return [
        {"cutoff": cutoff, "sensitivity": y, "false_positive_rate": x}
        for cutoff, y, x in zip([None, *cutoffs[::-1].tolist()], [0.0, *hit], [0.0, *false], strict=True)
    ]


def froc(slides: Sequence[Record], variant: str, cutoffs: Sequence[float] = CUTOFFS) -> list[dict[str, Any]]:
    """A point for each of the ascending `cutoffs` that the slides were compared at, the highest first."""
    if not slides:
        return []
    annotations = sum(slide["annotations"] for slide in slides)
    counts = np.sum([slide["detections"][:-1, VARIANTS.index(variant)] for slide in slides], 0)
    return [
        {"cutoff": cutoff, "sensitivity": found / annotations if annotations else None}
        | {"false_positives_per_slide": false / len(slides)}
        for cutoff, (found, false) in zip(cutoffs, counts.tolist(), strict=True)
    ][::-1]


def pooled_dice(slides: Sequence[Record]) -> float | None:
    overlap = sum(slide["overlap_mm2"] for slide in slides)
    total = sum(slide["true_mm2"] + slide["predicted_mm2"] for slide in slides)
    return 2 * overlap / total if total else None


def froc_line(points: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    """False regions and sensitivity as the cut-off falls. Regions then merge, which must not count as fewer errors."""
    false = np.maximum.accumulate([0, *(point["false_positives_per_slide"] for point in points)])
    return false, np.array([0, *(point["sensitivity"] for point in points)])


def _sensitivities(points: Sequence[Record]) -> dict[str, float]:
    false, found = froc_line(points)
    return {f"{most:g}": float(found[false <= most].max()) for most in FALSE_PER_SLIDE}


def _singles(slides: Sequence[Record], truth: np.ndarray, column: str) -> dict[str, Any]:
    """The AUC of the members that scored every one of these slides, each on its own."""
    members = defaultdict(list)
    for single in (single for slide in slides for single in slide["singles"] or ()):
        members[single["member"]].append(single[column])
    return spread(auc(np.array(values), truth) for values in members.values() if len(values) == len(slides))


def _area(slides: Sequence[Record]) -> dict[str, Any]:
    true, predicted = (np.array([slide[key] for slide in slides], float) for key in ("true_mm2", "predicted_mm2"))
    varies = len(slides) > 2 and np.ptp(true) > 0 and np.ptp(predicted) > 0
    return {
        "true_mm2": float(true.sum()),
        "predicted_mm2": float(predicted.sum()),
        "mean_absolute_error_mm2": float(np.abs(predicted - true).mean()) if slides else None,
        "correlation": float(np.corrcoef(true, predicted)[0, 1]) if varies else None,
    }


def intervals(slides: Sequence[Record]) -> dict[str, Any]:
    """95% percentile intervals from drawing whole patients, or slides where there is none, with replacement."""
    numbers: dict[tuple[str, ...], int] = {}
    units = np.array([numbers.setdefault(resampling_unit(slide), len(numbers)) for slide in slides])
    if len(numbers) < 2:
        return {}
    truth, fractions = np.array([slide["truth"] for slide in slides], bool), _fractions(slides)
    ranks = [np.unique([slide[f"score{variant}"] for slide in slides], return_inverse=True)[1] for variant in VARIANTS]
    parts, sums, aucs = np.array(list(fractions.values())), [], []
    for taken in draws(len(numbers)):
        weights = taken[units].astype(float)
        sums.append(parts @ weights)
        aucs.append([_weighted_auc(ranked, truth, weights) for ranked in ranks])
    drawn = [*np.transpose(aucs), *ratio(*np.transpose(sums))]
    keys = [*(f"auc{variant}" for variant in VARIANTS), *fractions]
    return {"groups": len(numbers)} | {key: bounds(values) for key, values in zip(keys, drawn, strict=True)}


def slide_row(slide: Record) -> Record:
    """A slide's line in tables. Regions are counted at its stored cut-off, without the size filter."""
    found, false = slide["detections"][-1, 1].tolist()
    return {
        **{key: slide[key] for key in ("patient_id", "cohort", "model_fold", "truth", "positive", "score")},
        **{key: slide[key] for key in ("score_unfiltered", "cutoff")},
        **{key: slide.get(key) for key in ("needs_review", "reason")},
        "dice": pooled_dice([slide]),
        **{key: round(slide[key], 8) for key in ("true_mm2", "predicted_mm2", "overlap_mm2")},
        "annotations": slide["annotations"],
        "missed": slide["annotations"] - found,
        "false_regions": false,
    }
