"""Scores of slides' predicted classes and probabilities against their diagnoses."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.evaluation.agreement import Scores, Statistic, weighted_kappas
from raypath.evaluation.class_rates import class_rates
from raypath.evaluation.matching import LabelledCore
from raypath.evaluation.paired import Measured, PairedTests, paired_tests
from raypath.evaluation.roc import RocPoint, auc, roc, weighted_aucs
from raypath.evaluation.statistics import (
    Intervals,
    bootstrap,
    defined,
    group_numbers,
    mean_of_defined,
    ratio,
)
from raypath.recipes.schema import Recipe

KAPPA = "quadratic_kappa"


@dataclass(frozen=True)
class DiagnosisScores:
    """`overall` and `classes` hold None for a score that these slides leave undefined.

    `confusion` has a row for each true class. `curves` are the ROC of each class against the rest.
    """

    slides: int
    overall: Mapping[str, float | None]
    classes: Mapping[str, Mapping[str, float | None]]
    confusion: list[list[int]]
    curves: Mapping[str, Sequence[RocPoint]]
    intervals: Intervals

    def headline(self) -> dict[str, Any]:
        """For MLflow."""
        defined = {name: value for name, value in self.overall.items() if value is not None}
        return {"slides": self.slides, **defined, "intervals": self.intervals.headline()}

    def to_json(self) -> dict[str, Any]:
        """As metrics.json holds them."""
        return {
            "slides": self.slides,
            **self.overall,
            "classes": self.classes,
            "confusion": {"classes": list(self.classes), "counts": self.confusion},
            "intervals": self.intervals.to_json(),
        }


def score_diagnoses(slides: Sequence[LabelledCore], recipe: Recipe) -> DiagnosisScores:
    """The AUC is the mean, over the classes that occur, of that of each against the rest."""
    from sklearn import metrics

    classes, numbers = recipe.classes, range(len(recipe.classes))
    true = np.array([classes.index(slide.label) for slide in slides])
    predicted = np.array([classes.index(slide.predicted) for slide in slides])
    probabilities = np.array([_probabilities(slide, classes) for slide in slides])
    confusion = metrics.confusion_matrix(true, predicted, labels=numbers)

    by_class = {}
    for number, name in enumerate(classes):
        right, is_true, is_called = confusion[number, number], true == number, predicted == number
        by_class[name] = {
            "slides": int(is_true.sum()),
            "auc": auc(probabilities[:, number], is_true),
            "recall": defined(ratio(right, is_true.sum())),
            "precision": defined(ratio(right, is_called.sum())),
        }
    overall = {
        "auc": mean_of_defined(scores["auc"] for scores in by_class.values()),
        "accuracy": float(np.mean(true == predicted)),
        "balanced_accuracy": mean_of_defined(scores["recall"] for scores in by_class.values()),
    }
    if recipe.ordered:
        with warnings.catch_warnings(action="ignore"):  # of one grade throughout, for which it gives NaN
            overall[KAPPA] = defined(metrics.cohen_kappa_score(true, predicted, labels=numbers, weights="quadratic"))
    curves = {name: roc(probabilities[:, number], true == number) for number, name in enumerate(classes)}
    groups = group_numbers(slide.identity for slide in slides)
    intervals = bootstrap(groups, drawn_scores(true, predicted, probabilities, groups, recipe))
    return DiagnosisScores(len(slides), overall, by_class, confusion.tolist(), curves, intervals)


def drawn_scores(
    true: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray, groups: np.ndarray, recipe: Recipe
) -> Statistic:
    rates = class_rates(true, predicted, recipe.classes, groups, ("recall", "precision"))
    kappas = weighted_kappas(true, predicted, groups) if recipe.ordered else None

    def statistic(times_taken: np.ndarray) -> Scores:
        weights = times_taken[:, groups]
        aucs = np.array([weighted_aucs(own, true == number, weights) for number, own in enumerate(probabilities.T)])
        scores: Scores = {"auc": ratio(np.nansum(aucs, axis=0), np.isfinite(aucs).sum(axis=0))}
        scores |= {(name, "auc"): values for name, values in zip(recipe.classes, aucs, strict=True)}
        scores |= rates(times_taken)
        if kappas:
            scores[KAPPA] = kappas(times_taken)["weighted_kappa"]
        return scores

    return statistic


def compare_results(results: Mapping[str, Sequence[LabelledCore]], classes: Sequence[str]) -> PairedTests:
    """Paired tests of the slides that are right, and of the Brier score: the squared error of the probabilities."""

    def measured(slide: LabelledCore) -> Measured:
        errors = np.subtract(_probabilities(slide, classes), [name == slide.label for name in classes])
        return Measured(slide.identity, {"right": slide.is_right, "brier": float(errors @ errors)})

    each = {name: [measured(slide) for slide in slides] for name, slides in results.items()}
    return paired_tests(each, ["right", "brier"])


def _probabilities(slide: LabelledCore, classes: Sequence[str]) -> list[float]:
    return [slide.row[f"ps_{name}"] for name in classes]
