"""A classifier's intervals, its accuracy against coverage, and paired tests between its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raypath.evaluation.class_rates import class_rates
from raypath.evaluation.matching import LabelledCore
from raypath.evaluation.paired import Measured, PairedTests, Unit, paired_tests
from raypath.evaluation.statistics import Intervals, bootstrap, group_numbers
from raypath.recipes.schema import UNCERTAIN, WITHOUT_RTS

_PAPER_FLOWS = {"IV", "IC", "SEV", "SEC", "SVEVC"}
# The rows of Table 2 in Nguyen et al. 2021.
_PAPER_PAIRS = [
    ("IV", "IC"),
    ("IV", "SEV"),
    ("IC", "SEC"),
    ("SEV", "SEC"),
    ("IV", "SVEVC"),
    ("IC", "SVEVC"),
    ("SEV", "SVEVC"),
    ("SEC", "SVEVC"),
]
_SHARES_LEFT_OUT = np.linspace(0, 0.95, 20)  # of the least confident cores, for the points of the coverage curve


@dataclass(frozen=True)
class CoveragePoint:
    """The share of cores that have at least this confidence, and their accuracy."""

    confidence: float
    coverage: float
    accuracy: float


def intervals(cores: Sequence[LabelledCore], classes: Sequence[str]) -> Intervals:
    """Of accuracy and balanced accuracy, and of each class's recall, precision and F1."""
    groups = group_numbers(core.identity for core in cores)
    number = {name: index for index, name in enumerate(classes)}
    true = np.array([number[core.label] for core in cores])
    predicted = np.array([number[core.predicted] for core in cores])
    return bootstrap(groups, class_rates(true, predicted, classes, groups, ("recall", "precision", "f1")))


def coverage_curve(cores: Sequence[LabelledCore]) -> list[CoveragePoint]:
    """The accuracy of the most confident share of cores, from 5% to all. Empty unless each core has a confidence."""
    if any(core.confidence is None for core in cores):
        return []
    confidence = np.array([core.confidence for core in cores])
    right = np.array([core.is_right for core in cores])
    # Equal confidences cannot be told apart, so they enter together.
    limits = np.unique(np.quantile(confidence, _SHARES_LEFT_OUT, method="lower"))
    points = []
    for limit in limits[::-1]:
        kept = confidence >= limit
        points.append(CoveragePoint(float(limit), float(kept.mean()), float(right[kept].mean())))
    return points


def compare_results(results: Mapping[str, Sequence[LabelledCore]], classes: Sequence[str]) -> PairedTests:
    """Paired tests of the cores right in each class, and of the uncertain cores.

    The paper's flows get its eight pairs and their `alpha`, and then its test of RTS against none (Figure 6).
    """
    measured = {name: [_measured(core) for core in cores] for name, cores in results.items()}
    unit = _unit_to_compare_over(next(iter(results.values())))
    pairs = _PAPER_PAIRS if results.keys() >= _PAPER_FLOWS else None
    with_and_without_rts = [(name, name + WITHOUT_RTS) for name in results if name + WITHOUT_RTS in results]
    return paired_tests(measured, [*classes, UNCERTAIN], unit, pairs, with_and_without_rts)


def _measured(core: LabelledCore) -> Measured:
    return Measured(core.identity, {core.label: core.is_right, UNCERTAIN: core.decision == UNCERTAIN})


def _unit_to_compare_over(cores: Sequence[LabelledCore]) -> Unit:
    """Slides; but patients, if each core has one and there is just one slide, or a slide for every core."""
    slide_count = len({core.identity.slide_id for core in cores})
    if slide_count in (1, len(cores)) and all(core.identity.patient_id for core in cores):
        return Unit.PATIENT
    return Unit.SLIDE
