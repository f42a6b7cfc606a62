"""How accurate a classifier is that is still being taught, from cores that were drawn at random."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import beta

from raypath.words import EXCLUDE

_TAIL = 0.025  # on each side of a 95% interval
# A check speaks for the classifier that it scored. That classifier is gone once the chosen labels have grown by more
# than the first factor, or all labels by more than the second: the checks teach too, though less for each.
_MOST_GROWTH_OF_CHOSEN, _MOST_GROWTH_OF_ALL = 1.2, 2.0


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
    """From those `checks`, oldest first, that still speak for a classifier with so many `chosen` labels, if any."""
    learned = [check for check in checks if check.label != EXCLUDE]
    early: list[bool] = []  # whether each was right
    late: list[bool] = []
    for number, check in enumerate(learned, 1):
        if chosen <= _MOST_GROWTH_OF_CHOSEN * check.chosen:
            is_early = chosen + len(learned) > _MOST_GROWTH_OF_ALL * (check.chosen + number)
            (early if is_early else late).append(check.predicted == check.label)
    counted = early + late if all(early) else late  # without a mistake, the early ones have taught it little
    if not counted:
        return None
    right = sum(counted)
    low, high = clopper_pearson(right, len(counted))
    if right and right == len(counted) - 1:  # learning the one mistake may have mended the last fault
        low, high = low + (1 - high), 1.0
    return Estimate(right / len(counted), low, high, len(counted), right)


def clopper_pearson(right: int, count: int) -> tuple[float, float]:
    """The exact 95% interval of a share (Clopper and Pearson 1934)."""
    wrong = count - right
    low = beta.ppf(_TAIL, right, wrong + 1) if right else 0.0
    high = beta.ppf(1 - _TAIL, right + 1, wrong) if wrong else 1.0
    return float(low), float(high)
