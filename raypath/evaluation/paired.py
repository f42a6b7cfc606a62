"""Paired tests between results on the same samples, for every task."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from itertools import combinations
from typing import Any

import numpy as np

from raypath.evaluation.identity import Identity

Pair = tuple[str, str]  # the names of two results

ALPHA = 0.05


class Unit(StrEnum):
    """Whose samples count together, since they are not independent."""

    PATIENT = "patient_id"
    SLIDE = "slide_id"

    @property
    def noun(self) -> str:
        return self.removesuffix("_id")

    def of(self, sample: Identity) -> Hashable:
        if self is Unit.PATIENT:
            return sample.patient
        return sample.slide_id or sample.sample_id


@dataclass(frozen=True)
class Measured:
    """How one result did on one sample. A measure that does not apply to the sample is left out."""

    sample: Identity
    measures: Mapping[str, float]


@dataclass(frozen=True)
class PairedTest:
    """Two results by name, and the p-value of their difference in each measure."""

    first: str
    second: str
    p: dict[str, float]


@dataclass(frozen=True)
class PairedTests:
    """A p-value under `alpha` is significant."""

    over: Unit
    alpha: float
    pairs: list[PairedTest]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def paired_tests(
    results: Mapping[str, Sequence[Measured]],
    measures: Sequence[str],
    over: Unit | None = None,
    pairs: Sequence[Pair] | None = None,
    further: Sequence[Pair] = (),
) -> PairedTests:
    """Two-sided Wilcoxon signed-rank tests of each measure, summed within each patient or slide.

    Only samples that both results have count. `alpha` has Bonferroni's correction for `pairs`, which are all by
    default. `further` pairs are tested too, and do not change it. `over` is by default the patient, if all have one.
    """
    if over is None:
        have_patients = all(measured.sample.patient for samples in results.values() for measured in samples)
        over = Unit.PATIENT if have_patients else Unit.SLIDE
    if pairs is None:
        pairs = list(combinations(results, 2))
    planned = {frozenset(pair) for pair in pairs}
    extra = [pair for pair in further if frozenset(pair) not in planned]
    tests = []
    for first, second in [*pairs, *extra]:
        differences = _differences(results[first], results[second], over)
        p_values = {name: wilcoxon(list(differences[name].values())) for name in measures}
        tests.append(PairedTest(first, second, p_values))
    return PairedTests(over, ALPHA / len(pairs), tests)


def _differences(first: Sequence[Measured], second: Sequence[Measured], over: Unit) -> dict[str, dict[Hashable, float]]:
    """By measure, and then by patient or slide: the first result's sum less the second's."""
    differences: dict[str, dict[Hashable, float]] = defaultdict(lambda: defaultdict(int))
    second_by_id = {measured.sample.sample_id: measured.measures for measured in second}
    for measured in first:
        others = second_by_id.get(measured.sample.sample_id, {})
        unit = over.of(measured.sample)
        for name in measured.measures.keys() & others.keys():
            differences[name][unit] += measured.measures[name] - others[name]
    return differences


def wilcoxon(differences: Sequence[float]) -> float:
    """The two-sided p-value. It is 1 where fewer than two of the differences are other than 0."""
    from scipy import stats

    if np.count_nonzero(differences) < 2:
        return 1.0
    return float(stats.wilcoxon(differences).pvalue)
