"""How accurate a classifier is that is still being taught, from cores that were drawn at random."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import beta

from raypath.words import EXCLUDE

_TAIL = 0.025  # on each side of a 95% interval
# A check speaks for the classifier that it scored. Once the chosen labels have grown by more than this factor, that
# classifier is gone.
_MOST_GROWTH = 1.2


@dataclass(frozen=True)
class Check:
    """A core drawn at random: the class `predicted` before its `label` was learned.

    `chosen` is how many cores had been labelled by then, apart from checks.
    """

    core_id: str
    predicted: str
    label: str
    chosen: int


@dataclass(frozen=True)
class Estimate:
    """The share of unlabelled cores that have the right class, with its 95% interval, from `count` checks."""

    accuracy: float
    low: float
    high: float
    count: int
    right: int


def estimate_accuracy(checks: Sequence[Check], chosen: int) -> Estimate | None:
    """From the checks that still speak for a classifier with so many `chosen` labels. None if there are none."""
    counted = [check for check in checks if check.label != EXCLUDE and chosen <= _MOST_GROWTH * check.chosen]
    if not counted:
        return None
    right = sum(check.predicted == check.label for check in counted)
    return Estimate(right / len(counted), *clopper_pearson(right, len(counted)), len(counted), right)


def clopper_pearson(right: int, count: int) -> tuple[float, float]:
    """The exact 95% interval of a share (Clopper and Pearson 1934)."""
    wrong = count - right
    low = beta.ppf(_TAIL, right, wrong + 1) if right else 0.0
    high = beta.ppf(1 - _TAIL, right + 1, wrong) if wrong else 1.0
    return float(low), float(high)
