"""Scores of predicted classes against true ones."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from raypath.evaluation.identity import by_cohort
from raypath.evaluation.matching import LabelledCore
from raypath.evaluation.statistics import Intervals
from raypath.recipes.schema import UNCERTAIN
from raypath.store.patients import patient_names
from raypath.tasks.classify.statistics import CoveragePoint, coverage_curve, intervals


@dataclass(frozen=True)
class Rates:
    """Of one class against the rest, or the mean of those over the classes."""

    recall: float
    precision: float
    f1: float
    accuracy: float


@dataclass(frozen=True)
class Outcomes:
    """The true and false positives and negatives of one class against the rest."""

    tp: int
    fp: int
    tn: int
    fn: int


@dataclass(frozen=True)
class ClassScores:
    rates: Rates
    outcomes: Outcomes

    def to_json(self) -> dict[str, float]:
        return asdict(self.rates) | asdict(self.outcomes)


@dataclass(frozen=True)
class Decided:
    """The cores whose decision is not `uncertain`: how many, how accurate, and their share of all."""

    cores: int
    accuracy: float | None
    coverage: float


@dataclass(frozen=True)
class Flagged:
    """The share of cores that need review, and the share that would be right if a person corrected those."""

    share: float
    right_or_flagged: float


@dataclass(frozen=True)
class GroupScores:
    """Of one slide or patient."""

    cores: int
    accuracy: float
    uncertain: int


@dataclass(frozen=True)
class CoreScores:
    """`confusion` has a row for each true class and a column for each predicted one, in the order of `classes`.

    `decided` and `flagged` are None for a table without decisions or flags. Only `evaluate` fills the last three.
    """

    cores: int
    accuracy: float
    balanced_accuracy: float
    macro: Rates
    classes: Mapping[str, ClassScores]
    confusion: list[list[int]]
    decided: Decided | None
    flagged: Flagged | None
    slides: Mapping[str, GroupScores]
    patients: Mapping[str, GroupScores]
    intervals: Intervals | None = None
    coverage_curve: Sequence[CoveragePoint] = ()
    cohorts: Mapping[str, "CoreScores"] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """As metrics.json holds them."""
        return self._cohort_json() | {
            "coverage_curve": [asdict(point) for point in self.coverage_curve],
            "cohorts": {name: scores._cohort_json() for name, scores in self.cohorts.items()},
        }

    def _cohort_json(self) -> dict[str, Any]:
        return {
            **_totals_json(self),
            "confusion": {"classes": list(self.classes), "counts": self.confusion},
            **_review_json(self),
            # Not `asdict`, which is slow for a table of many thousand patients.
            "slides": {name: dict(vars(group)) for name, group in self.slides.items()},
            "patients": {name: dict(vars(group)) for name, group in self.patients.items()},
            "intervals": self.intervals.to_json() if self.intervals else {},
        }


def headline(scores: CoreScores) -> dict[str, Any]:
    """The scores for MLflow. The lists by slide and by patient would flood it, and put ids into it."""
    return _totals_json(scores) | _review_json(scores)


def _totals_json(scores: CoreScores) -> dict[str, Any]:
    return {
        "cores": scores.cores,
        "accuracy": scores.accuracy,
        "balanced_accuracy": scores.balanced_accuracy,
        "macro": asdict(scores.macro),
        "classes": {name: class_scores.to_json() for name, class_scores in scores.classes.items()},
    }


def _review_json(scores: CoreScores) -> dict[str, Any]:
    parts = {"decided": scores.decided, "flagged": scores.flagged}
    return {name: asdict(part) for name, part in parts.items() if part}


def score_cores(cores: Sequence[LabelledCore], classes: Sequence[str] = ()) -> CoreScores:
    """The scores without intervals. `classes` gives their order, and any others follow by name.

    A ratio with nothing to divide by is 0. `macro` is the mean over the classes that are true or predicted somewhere,
    and balanced accuracy is the mean recall of those that are true somewhere.
    """
    from sklearn import metrics

    found = {core.label for core in cores} | {core.predicted for core in cores}
    names = [name for name in classes if name in found] + sorted(found - set(classes))
    number = {name: index for index, name in enumerate(names)}
    true = np.array([number[core.label] for core in cores])
    predicted = np.array([number[core.predicted] for core in cores])

    # It warns of a single class, and of one that is never true. A small cohort may well have either.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        confusion = metrics.confusion_matrix(true, predicted)
        against_the_rest = metrics.multilabel_confusion_matrix(true, predicted)
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            true, predicted, average=None, zero_division=0
        )
        accuracy = metrics.accuracy_score(true, predicted)
        balanced_accuracy = metrics.balanced_accuracy_score(true, predicted)

    class_accuracy = against_the_rest.trace(axis1=1, axis2=2) / len(cores)
    rates = np.column_stack([recall, precision, f1, class_accuracy])
    by_class = {}
    for name, index in number.items():
        (tn, fp), (fn, tp) = against_the_rest[index].astype(int).tolist()
        by_class[name] = ClassScores(Rates(*rates[index].tolist()), Outcomes(tp, fp, tn, fn))
    return CoreScores(
        cores=len(cores),
        accuracy=float(accuracy),
        balanced_accuracy=float(balanced_accuracy),
        macro=Rates(*rates.mean(axis=0).tolist()),
        classes=by_class,
        confusion=confusion.tolist(),
        decided=_decided(cores),
        flagged=_flagged(cores),
        slides=_by_group(cores, [core.identity.slide_id for core in cores]),
        patients=_by_group(cores, _patient_names(cores)),
    )


def score_in_full(cores: Sequence[LabelledCore], classes: Sequence[str]) -> CoreScores:
    """The scores with their intervals, the coverage curve, and the scores of each cohort."""

    def with_intervals(chosen: Sequence[LabelledCore]) -> CoreScores:
        scores = score_cores(chosen, classes)
        return replace(scores, intervals=intervals(chosen, list(scores.classes)))

    cohorts = {name: with_intervals(members) for name, members in by_cohort(cores).items()}
    return replace(with_intervals(cores), coverage_curve=coverage_curve(cores), cohorts=cohorts)


def _decided(cores: Sequence[LabelledCore]) -> Decided | None:
    if not any(core.decision for core in cores):
        return None
    decided = [core for core in cores if core.decision not in (UNCERTAIN, "")]
    right = sum(core.decision == core.label for core in decided)
    accuracy = right / len(decided) if decided else None
    return Decided(len(decided), accuracy, coverage=len(decided) / len(cores))


def _flagged(cores: Sequence[LabelledCore]) -> Flagged | None:
    if any(core.needs_review is None for core in cores):
        return None
    flagged = sum(bool(core.needs_review) for core in cores)
    right_or_flagged = sum(bool(core.is_right or core.needs_review) for core in cores)
    return Flagged(flagged / len(cores), right_or_flagged / len(cores))


def _patient_names(cores: Sequence[LabelledCore]) -> list[str | None]:
    """What tables call the patient of each core."""
    names = patient_names(core.identity.patient_columns() for core in cores)
    patients = (core.identity.patient for core in cores)
    return [names[patient] if patient else None for patient in patients]


def _grouped(cores: Sequence[LabelledCore], names: Sequence[str | None]) -> dict[str, list[LabelledCore]]:
    """The cores under each one's name, in the order of the names. Those without a name are left out."""
    groups = defaultdict(list)
    for core, name in zip(cores, names, strict=True):
        if name:
            groups[name].append(core)
    return {name: groups[name] for name in sorted(groups)}


def _by_group(cores: Sequence[LabelledCore], names: Sequence[str | None]) -> dict[str, GroupScores]:
    scores = {}
    for name, group in _grouped(cores, names).items():
        right = sum(core.is_right for core in group)
        uncertain = sum(core.decision == UNCERTAIN for core in group)
        scores[name] = GroupScores(len(group), right / len(group), uncertain)
    return scores
