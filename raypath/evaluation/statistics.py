"""The one bootstrap: 95% intervals of any scores, from whole patients drawn with replacement."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from raypath.evaluation.identity import Identity

ScoreName = str | tuple[str, str]  # an overall score, or a class and one of its scores

DRAWS = 2000
_QUANTILES = (0.025, 0.975)
_SEED = 0  # so that every run gives the same intervals
_BATCH_ENTRIES = 1 << 18  # draws times groups that are scored at once, which bounds the memory


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Intervals:
    """`bounds` is empty if there were fewer than two groups to draw, and lacks a score that no draw defined."""

    groups: int
    names: tuple[ScoreName, ...]
    bounds: Mapping[ScoreName, Interval]

    def of(self, name: ScoreName) -> Interval | None:
        return self.bounds.get(name)

    def to_json(self) -> dict[str, Any]:
        """As metrics.json holds them: the overall scores, and then those of each class."""
        if not self.names:
            return {}
        overall: dict[str, Any] = {"groups": self.groups}
        classes: dict[str, dict[str, Interval | None]] = defaultdict(dict)
        for name in self.names:
            if isinstance(name, str):
                overall[name] = self.of(name)
            else:
                class_name, score = name
                classes[class_name][score] = self.of(name)
        return overall | {"classes": dict(classes)} if classes else overall

    def headline(self) -> dict[str, dict[str, float]]:
        """Those of the overall scores, with named ends, since MLflow takes no lists."""
        return {name: interval._asdict() for name, interval in self.bounds.items() if isinstance(name, str)}


def group_numbers(samples: Iterable[Identity]) -> np.ndarray:
    """For each sample, the number of the group that it is drawn with: its patient, or its slide if it has none."""
    numbers: dict[Hashable, int] = {}
    groups = (sample.patient or sample.slide_id or sample.sample_id for sample in samples)
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups], int)


def bootstrap(groups: np.ndarray, score: Callable[[np.ndarray], Mapping[ScoreName, np.ndarray]]) -> Intervals:
    """Percentile intervals of the scores that `score` gives. `groups` come from `group_numbers`.

    `score` gets a batch of draws, as (draw, group): how often each group was taken. It gives each score's value in
    each of those draws, and NaN where a draw leaves it undefined.

    The tasks work out a batch with NumPy, though their point estimates come from scikit-learn. A call of that takes a
    millisecond or two, which would add seconds for every score, cohort and result.
    """
    group_count = len(np.unique(groups))
    if group_count < 2:
        return Intervals(group_count, (), {})
    batches = defaultdict(list)
    for times_taken in _draws(group_count):
        for name, values in score(times_taken).items():
            batches[name].append(values)
    bounds = {}
    for name, parts in batches.items():
        values = np.concatenate(parts)
        known = values[~np.isnan(values)]
        if len(known):
            bounds[name] = Interval(*np.quantile(known, _QUANTILES).tolist())
    return Intervals(group_count, tuple(batches), bounds)


def _draws(group_count: int) -> Iterator[np.ndarray]:
    """Batches of draws with replacement, as (draw, group): how often each group is taken."""
    rng = np.random.default_rng(_SEED)
    batch_size = max(1, _BATCH_ENTRIES // group_count)
    for start in range(0, DRAWS, batch_size):
        taken = rng.integers(group_count, size=(min(batch_size, DRAWS - start), group_count))
        yield np.array([np.bincount(draw, minlength=group_count) for draw in taken], float)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def defined(value: float | np.ndarray) -> float | None:
    """A score as metrics.json holds it: None in place of NaN."""
    return None if np.isnan(value) else float(value)


def mean_of_defined(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
