"""Intervals, paired tests between results, and accuracy against coverage."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from raypath.recipes.schema import UNCERTAIN, WITHOUT_RTS
from raypath.store.patients import patient_of

Core = Mapping[str, Any]

DRAWS = 2000
_FLOWS = ("IV", "IC", "SEV", "SEC", "SVEVC")
# The rows of Table 2 in Nguyen et al. 2021.
_PAPER_PAIRS = [("IV", "IC"), ("IV", "SEV"), ("IC", "SEC"), ("SEV", "SEC"), *((flow, "SVEVC") for flow in _FLOWS[:4])]


def resampling_unit(core: Core) -> tuple[str, ...]:
    """The patient, or the slide where there is none."""
    return patient_of(core) or (core.get("slide_id") or core["core_id"],)


def draws(units: int) -> Iterator[np.ndarray]:
    """How often each unit is taken in each draw with replacement. The same on every run."""
    rng = np.random.default_rng(0)
    return (np.bincount(rng.integers(units, size=units), minlength=units) for _ in range(DRAWS))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def bounds(values: np.ndarray) -> list[float] | None:
    """The middle 95% of the draws in which a score is defined."""
    defined = values[~np.isnan(values)]
    return np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else None


def named_bounds(intervals: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """The intervals of the overall scores as MLflow can hold them, which takes no lists."""
    return {key: {"low": one[0], "high": one[1]} for key, one in intervals.items() if isinstance(one, list)}


def intervals(cores: Sequence[Core], classes: Sequence[str]) -> dict[str, Any]:
    """95% percentile intervals from drawing whole patients, or slides where a core has none, with replacement."""
    tallies: dict[tuple, np.ndarray] = defaultdict(lambda: np.zeros((3, len(classes))))
    number = {name: index for index, name in enumerate(classes)}
    for core in cores:
        tally = tallies[resampling_unit(core)]
        true, predicted = number[core["label"]], number[core["predicted"]]
        tally[[0, 1, 2], [true, predicted, true]] += (1, 1, true == predicted)
    if len(tallies) < 2:
        return {}
    groups = np.array(list(tallies.values()))
    sums = [np.tensordot(taken, groups, 1) for taken in draws(len(groups))]
    true, called, right = np.moveaxis(np.array(sums), 1, 0)
    scores = {"recall": ratio(right, true), "precision": ratio(right, called), "f1": ratio(2 * right, true + called)}
    return {
        "groups": len(groups),
        "accuracy": bounds(right.sum(1) / true.sum(1)),
        "balanced_accuracy": bounds(np.nanmean(scores["recall"], 1)),
        "classes": {
            name: {key: bounds(values[:, index]) for key, values in scores.items()} for name, index in number.items()
        },
    }


def coverage_curve(cores: Sequence[Core]) -> list[dict[str, float]]:
    """The accuracy of the most confident share of cores, for shares from 5% to all."""
    try:
        confidence = np.array([float(core["confidence"]) for core in cores])
    except (KeyError, TypeError, ValueError):  # a table from elsewhere
        return []
    if not np.isfinite(confidence).all():
        return []
    right = np.array([core["predicted"] == core["label"] for core in cores])
    # Equal confidences cannot be told apart, so they enter together.
    limits = np.unique(np.quantile(confidence, np.linspace(0, 0.95, 20), method="lower"))[::-1]
    return [
        {"confidence": float(limit), "coverage": float(kept.mean()), "accuracy": float(right[kept].mean())}
        for limit, kept in ((limit, confidence >= limit) for limit in limits)
    ]


def unit_column(cores: Sequence[Core]) -> str:
    """What to compare over: slides, or patients where each image is a slide of its own."""
    single = len({core.get("slide_id") for core in cores}) in (1, len(cores))
    return "patient_id" if single and all(core.get("patient_id") for core in cores) else "slide_id"


def paired_tests(results: Mapping[str, Sequence[Core]], classes: Sequence[str]) -> dict[str, Any]:
    """Two-sided Wilcoxon signed-rank tests over slides: of the cores right in each class, and of uncertain cores.

    Only cores that both results have count. `alpha` is 0.05 with Bonferroni's correction for the number of pairs.
    The paper's flows get its eight pairs and their `alpha`, and then its test of RTS against none (Figure 6).
    """
    pairs = _PAPER_PAIRS if results.keys() >= set(_FLOWS) else list(combinations(results, 2))
    alpha = 0.05 / len(pairs)
    with_rts = [(name, name + WITHOUT_RTS) for name in results if name + WITHOUT_RTS in results]
    pairs = [*pairs, *(pair for pair in with_rts if set(pair) not in map(set, pairs))]
    unit = unit_column(next(iter(results.values())))
    rows = []
    for first, second in pairs:
        others = {core["core_id"]: core for core in results[second]}
        gains: dict[str, Counter[Any]] = {name: Counter() for name in [*classes, UNCERTAIN]}
        for core in results[first]:
            if other := others.get(core["core_id"]):
                where = patient_of(core) if unit == "patient_id" else core.get(unit) or core["core_id"]
                label = core["label"]
                gains[label][where] += (core["predicted"] == label) - (other["predicted"] == label)
                gains[UNCERTAIN][where] += (core["decision"] == UNCERTAIN) - (other["decision"] == UNCERTAIN)
        rows.append(
            {
                "first": first,
                "second": second,
                "p": {name: wilcoxon(list(gain.values())) for name, gain in gains.items()},
            }
        )
    return {"over": unit, "alpha": alpha, "pairs": rows}


def wilcoxon(differences: Sequence[float]) -> float:
    """Where nothing differs, the p-value is 1."""
    from scipy import stats

    if np.count_nonzero(differences) < 2:
        return 1.0
    return float(stats.wilcoxon(differences).pvalue)
