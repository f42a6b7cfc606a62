"""A classifier's intervals, its accuracy against coverage, and paired tests between its results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypath.evaluation.paired import Measured, paired_tests, unit_of
from raypath.evaluation.statistics import Core, bounds, draws, ratio, resampling_unit
from raypath.recipes.schema import UNCERTAIN, WITHOUT_RTS

_FLOWS = ("IV", "IC", "SEV", "SEC", "SVEVC")
# The rows of Table 2 in Nguyen et al. 2021.
_PAPER_PAIRS = [("IV", "IC"), ("IV", "SEV"), ("IC", "SEC"), ("SEV", "SEC"), *((flow, "SVEVC") for flow in _FLOWS[:4])]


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


def compare_results(results: Mapping[str, Sequence[Core]], classes: Sequence[str]) -> dict[str, Any]:
    """Paired tests of the cores right in each class, and of the uncertain cores.

    The paper's flows get its eight pairs and their `alpha`, and then its test of RTS against none (Figure 6).
    """
    column = unit_column(next(iter(results.values())))

    def measured(core: Core) -> Measured:
        measures = {core["label"]: core["predicted"] == core["label"], UNCERTAIN: core["decision"] == UNCERTAIN}
        return Measured(unit_of(core, column), measures)

    by_core = {name: {core["core_id"]: measured(core) for core in cores} for name, cores in results.items()}
    pairs = _PAPER_PAIRS if results.keys() >= set(_FLOWS) else None
    with_rts = [(name, name + WITHOUT_RTS) for name in results if name + WITHOUT_RTS in results]
    return paired_tests(by_core, [*classes, UNCERTAIN], column, pairs, with_rts)
