"""How well raypath's scores agree with one column of a pathologist's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raypath.evaluation.agreement import (
    Estimates,
    estimate,
    icc,
    limits_of_agreement,
    rank_correlation,
    weighted_kappas,
)
from raypath.evaluation.statistics import group_numbers
from raypath.store.shards import Record
from raypath.tasks.ihc.evaluation_pairs import Comparison
from raypath.tasks.ihc.evaluation_results import GRADE_SHARES
from raypath.tasks.ihc.evaluation_scales import Scale
from raypath.tasks.ihc.replicates import mean_over_punches

GRADE_SHARE = 0.1  # a core has the highest grade that this share of its cells reaches, as in the rules for HER2
# κ needs categories. Each of these is the top of one. They are fixed, so that no κ comes from cuts fitted to its data.
BANDS = {Scale.H_SCORE: (50, 100, 200), Scale.PERCENT: (10, 25, 50, 75), Scale.GRADE: (0, 1, 2)}
_FIGURES = ("icc", "weighted_kappa", "linear_kappa", "spearman", "bias", "lower_limit", "upper_limit")


@dataclass(frozen=True)
class Agreement:
    """`ours` is on the pathologist's scale; but a composite scale has only a rank correlation, with the H-score."""

    comparison: Comparison
    ours: np.ndarray
    theirs: np.ndarray
    estimates: Estimates

    @property
    def is_on_one_scale(self) -> bool:
        return self.comparison.scale in BANDS

    def figures(self) -> Record:
        return {"pairs": len(self.ours)} | {name: self.estimates.values.get(name) for name in _FIGURES}

    def confusion(self) -> list[list[int]]:
        """By the pathologist's category, and then raypath's."""
        scale = self.comparison.scale
        counts = np.zeros((len(BANDS[scale]) + 1,) * 2, int)
        np.add.at(counts, (_categories(self.theirs, scale), _categories(self.ours, scale)), 1)
        return counts.tolist()

    def to_json(self) -> Record:
        comparison = self.comparison
        return {
            "column": comparison.column,
            "marker": comparison.marker.name or None,
            "class": comparison.tissue or None,
            "by": str(comparison.level),
            "scale": str(comparison.scale),
            **self.figures(),
            "intervals": self.estimates.intervals.to_json(),
            "confusion": self.confusion() if self.is_on_one_scale else None,
            "left_out": {cause: len(names) for cause, names in comparison.left_out.items()},
        }


def score_agreement(comparison: Comparison) -> Agreement:
    """Of one that has pairs."""
    scale, pairs = comparison.scale, comparison.pairs
    groups = group_numbers(pair.identity for pair in pairs)
    theirs = np.array([pair.score for pair in pairs], float)
    measured = np.array([mean_over_punches(pair.cores, scale.nearest_score) for pair in pairs])
    ours = np.array([_grade(pair.cores) for pair in pairs], float) if scale is Scale.GRADE else measured
    statistics = [rank_correlation(measured, theirs, groups)]
    if scale in BANDS:
        statistics += [
            icc(np.column_stack([ours, theirs]), groups),
            weighted_kappas(_categories(ours, scale), _categories(theirs, scale), groups),
            limits_of_agreement(ours - theirs, groups),
        ]
    return Agreement(comparison, ours, theirs, estimate(groups, *statistics))


def _grade(cores: Sequence[Record]) -> int:
    return sum(mean_over_punches(cores, share) >= GRADE_SHARE for share in GRADE_SHARES)


def _categories(scores: np.ndarray, scale: Scale) -> np.ndarray:
    return np.searchsorted(BANDS[scale], scores)


def category_names(scale: Scale) -> list[str]:
    if scale is Scale.GRADE:
        return ["0", "1+", "2+", "3+"]
    return [*(f"≤{top}" for top in BANDS[scale]), f">{BANDS[scale][-1]}"]
