"""How well two readings of one quantity agree: ICC, Bland and Altman's limits, weighted κ and rank correlation.

Each but the last follows from sums over the samples. So a bootstrap draw costs one product with the groups' sums.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from raypath.evaluation.statistics import Intervals, ScoreName, bootstrap, defined, ratio

ICC_FORM = "ICC(2,1): two-way random effects, absolute agreement, single reading"
_SDS_TO_LIMIT = 1.96  # 95% of normally distributed differences lie within this many standard deviations
_DECIMALS = 12  # beyond these lies only rounding, which would show an ICC of 0 as -0.000
_ROUNDING = 1e-12  # of a mean square: a variance under this share of it is what rounding left of none

Scores = dict[ScoreName, np.ndarray]
# From how often each group was taken, as (draw, group), to each score in each draw. NaN where it is not defined.
Statistic = Callable[[np.ndarray], Scores]


@dataclass(frozen=True)
class Estimates:
    """A value is None where it is not defined, as an ICC is where all readings are equal."""

    values: Mapping[ScoreName, float | None]
    intervals: Intervals


def estimate(groups: np.ndarray, *statistics: Statistic) -> Estimates:
    """The scores of all samples, and their intervals. `groups` come from `group_numbers`."""

    def score(times_taken: np.ndarray) -> Scores:
        scores = {name: values for statistic in statistics for name, values in statistic(times_taken).items()}
        return {name: values.round(_DECIMALS) + 0.0 for name, values in scores.items()}  # adding 0 turns -0 into 0

    each_once = score(np.ones((1, groups.max() + 1)))
    values = {name: defined(value) for name, (value,) in each_once.items()}
    return Estimates(values, bootstrap(groups, score))


def icc(readings: np.ndarray, groups: np.ndarray) -> Statistic:
    """`icc` of readings as (sample, reader), by Shrout and Fleiss 1979, case 2. A constant offset lowers it."""
    readers = readings.shape[1]
    centred = readings - readings.mean()
    terms = [np.ones(len(centred)), (centred**2).sum(axis=1), centred.mean(axis=1) ** 2, *centred.T]
    sums = _group_sums(np.column_stack(terms), groups)

    def statistic(times_taken: np.ndarray) -> Scores:
        samples, squares, squared_means, *by_reader = (times_taken @ sums).T
        reader_means = np.array(by_reader) / samples
        of_the_mean = samples * readers * reader_means.mean(axis=0) ** 2
        total = squares - of_the_mean
        between_samples = readers * squared_means - of_the_mean
        between_readers = samples * (reader_means**2).sum(axis=0) - of_the_mean

        sample_square = ratio(between_samples, samples - 1)
        reader_square = between_readers / (readers - 1)
        error_square = ratio(total - between_samples - between_readers, (samples - 1) * (readers - 1))
        variance = sample_square + (readers - 1) * error_square + readers * (reader_square - error_square) / samples
        variance[variance <= _ROUNDING * squares / samples] = 0
        return {"icc": ratio(sample_square - error_square, variance)}

    return statistic


def limits_of_agreement(differences: np.ndarray, groups: np.ndarray) -> Statistic:
    """The mean difference `bias`, with `lower_limit` and `upper_limit`, by Bland and Altman 1986."""
    centre = differences.mean()
    centred = differences - centre
    sums = _group_sums(np.column_stack([np.ones(len(centred)), centred, centred**2]), groups)

    def statistic(times_taken: np.ndarray) -> Scores:
        samples, total, squares = (times_taken @ sums).T
        variance = ratio(squares - total**2 / samples, samples - 1)
        reach = _SDS_TO_LIMIT * np.sqrt(variance.clip(0))
        bias = centre + total / samples
        return {"bias": bias, "lower_limit": bias - reach, "upper_limit": bias + reach}

    return statistic


def weighted_kappas(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Statistic:
    """Cohen's `weighted_kappa` with quadratic weights, and `linear_kappa`, of categories that are numbered from 0.

    A category that nobody chose still counts in the distance between its neighbours.
    """
    size = max(first.max(), second.max()) + 1
    tables = np.zeros((groups.max() + 1, size, size))
    np.add.at(tables, (groups, first, second), 1)
    steps = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))

    def statistic(times_taken: np.ndarray) -> Scores:
        seen = np.tensordot(times_taken, tables, 1)
        samples = seen.sum(axis=(1, 2), keepdims=True)
        by_chance = seen.sum(axis=2, keepdims=True) * seen.sum(axis=1, keepdims=True) / samples
        return {
            name: 1 - ratio(np.tensordot(seen, weights), np.tensordot(by_chance, weights))
            for name, weights in (("weighted_kappa", steps**2), ("linear_kappa", steps))
        }

    return statistic


def rank_correlation(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Statistic:
    """`spearman`, which also suits two readings on different scales. Each draw is ranked anew."""
    places = [np.unique(values, return_inverse=True)[1] for values in (first, second)]

    def of_draw(times_taken: np.ndarray) -> np.ndarray:
        weights = times_taken[groups]
        x, y = (_centred_ranks(place, weights) for place in places)
        return ratio(weights @ (x * y), np.sqrt((weights @ x**2) * (weights @ y**2)))

    return lambda times_taken: {"spearman": np.array([of_draw(draw) for draw in times_taken])}


def _centred_ranks(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`places` number the distinct values in their order. Ties share their mean rank."""
    ties = np.bincount(places, weights)
    return (ties.cumsum() - ties / 2 - ties.sum() / 2)[places]


def _group_sums(terms: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, terms.shape[1]))
    np.add.at(sums, groups, terms)
    return sums
