"""Paired tests between results on the same samples, for every task."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from raypath.store.patients import patient_of

Row = Mapping[str, Any]
Pair = tuple[str, str]

ALPHA = 0.05


@dataclass(frozen=True)
class Measured:
    """How one result did on one sample. A measure that does not apply to the sample is left out."""

    unit: Hashable  # the patient or slide, whose samples count together
    measures: Mapping[str, float]


def unit_of(row: Row, column: str) -> Hashable:
    """`column` is patient_id or slide_id."""
    return patient_of(row) if column == "patient_id" else row.get(column) or row["core_id"]


def paired_tests(
    results: Mapping[str, Mapping[str, Measured]],
    measures: Sequence[str],
    over: str,
    pairs: Sequence[Pair] | None = None,
    further: Sequence[Pair] = (),
) -> dict[str, Any]:
    """Two-sided Wilcoxon signed-rank tests of each measure, summed within each unit. Results are by sample id.

    Only samples that both results have count. `alpha` has Bonferroni's correction for `pairs`, which are all by
    default. `further` pairs are tested too, and do not change it.
    """
    pairs = list(combinations(results, 2)) if pairs is None else list(pairs)
    tested = [*pairs, *(pair for pair in further if set(pair) not in map(set, pairs))]
    rows = [
        {"first": first, "second": second, "p": _p_values(results[first], results[second], measures)}
        for first, second in tested
    ]
    return {"over": over, "alpha": ALPHA / len(pairs), "pairs": rows}


def _p_values(first: Mapping[str, Measured], second: Mapping[str, Measured], names: Sequence[str]) -> dict[str, float]:
    gains: dict[str, Counter[Hashable]] = {name: Counter() for name in names}
    for sample_id, ours in first.items():
        theirs = second[sample_id].measures if sample_id in second else {}
        for name in gains.keys() & ours.measures.keys() & theirs.keys():
            gains[name].update({ours.unit: ours.measures[name] - theirs[name]})
    return {name: wilcoxon(list(gain.values())) for name, gain in gains.items()}


def wilcoxon(differences: Sequence[float]) -> float:
    """Where nothing differs, the p-value is 1."""
    from scipy import stats

    if np.count_nonzero(differences) < 2:
        return 1.0
    return float(stats.wilcoxon(differences).pvalue)
