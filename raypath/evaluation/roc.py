"""The ROC curve of slides, and the area under it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raypath.evaluation.statistics import ratio


@dataclass(frozen=True)
class RocPoint:
    cutoff: float | None  # None where nothing is called
    sensitivity: float
    false_positive_rate: float


def _has_both_kinds(truth: np.ndarray) -> bool:
    return bool(truth.any() and not truth.all())


def auc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """The area under the ROC curve. None unless there are both positive and negative slides."""
    if not _has_both_kinds(truth):
        return None
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(truth, scores))


def weighted_aucs(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUC under each row of `weights`, which is (draw, slide). NaN for a draw without both kinds of slide.

    It is the share of pairs of a positive and a negative slide in which the positive one scores higher. A tie counts
    half. `bootstrap` says why scikit-learn is not asked.
    """
    order = np.argsort(scores)
    _, first_with_score = np.unique(scores[order], return_index=True)
    # The weight of each kind of slide at each distinct score, from the lowest.
    positive = np.add.reduceat((weights * truth)[:, order], first_with_score, axis=1)
    negative = np.add.reduceat((weights * ~truth)[:, order], first_with_score, axis=1)
    negatives_beaten = negative.cumsum(axis=1) - negative / 2
    pairs = positive.sum(axis=1) * negative.sum(axis=1)
    return ratio((positive * negatives_beaten).sum(axis=1), pairs)


def roc(scores: np.ndarray, truth: np.ndarray) -> list[RocPoint]:
    """A point for each distinct score, after one at which nothing is called. Empty without both kinds of slide."""
    if not _has_both_kinds(truth):
        return []
    from sklearn.metrics import roc_curve

    false_positive_rates, sensitivities, thresholds = roc_curve(truth, scores, drop_intermediate=False)
    cutoffs = [None, *thresholds[1:].tolist()]  # the first is infinite, which JSON cannot hold
    points = zip(cutoffs, sensitivities.tolist(), false_positive_rates.tolist(), strict=True)
    return [RocPoint(*point) for point in points]


def roc_axes(curve: Sequence[RocPoint]) -> tuple[list[float], list[float]]:
    """The x and y of a chart."""
    return [point.false_positive_rate for point in curve], [point.sensitivity for point in curve]
