"""Scores of slides' predicted classes and probabilities against their diagnoses."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.evaluation.matching import LabelledCore
from raypath.evaluation.paired import Measured, PairedTests, Unit, paired_tests
from raypath.evaluation.roc import RocPoint, auc, roc, weighted_aucs
from raypath.evaluation.statistics import Intervals, ScoreName, bootstrap, group_numbers, ratio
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
            "recall": _defined(ratio(right, is_true.sum())),
            "precision": _defined(ratio(right, is_called.sum())),
        }
    overall = {
        "auc": _mean([scores["auc"] for scores in by_class.values()]),
        "accuracy": float(np.mean(true == predicted)),
        "balanced_accuracy": _mean([scores["recall"] for scores in by_class.values()]),
    }
    if recipe.ordered:
        with warnings.catch_warnings(action="ignore"):  # of one grade throughout, for which it gives NaN
            overall[KAPPA] = _defined(metrics.cohen_kappa_score(true, predicted, labels=numbers, weights="quadratic"))
    curves = {name: roc(probabilities[:, number], true == number) for number, name in enumerate(classes)}
    groups = group_numbers(slide.identity for slide in slides)
    intervals = bootstrap(groups, lambda taken: drawn_scores(true, predicted, probabilities, taken[:, groups], recipe))
    return DiagnosisScores(len(slides), overall, by_class, confusion.tolist(), curves, intervals)


def drawn_scores(
    true: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, recipe: Recipe
) -> dict[ScoreName, np.ndarray]:
    """Each score under each row of `weights`, which is (draw, slide). NaN where it is undefined."""
    numbers = np.arange(len(recipe.classes))
    is_true, is_called = true[:, None] == numbers, predicted[:, None] == numbers
    true_counts, called_counts = weights @ is_true, weights @ is_called
    right, total = weights @ (is_true & is_called), weights.sum(axis=1)
    by_class = {
        "auc": np.column_stack([weighted_aucs(probabilities[:, n], is_true[:, n], weights) for n in numbers]),
        "recall": ratio(right, true_counts),
        "precision": ratio(right, called_counts),
    }

    def over_classes(values: np.ndarray) -> np.ndarray:
        return ratio(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))

    scores: dict[ScoreName, np.ndarray] = {
        "auc": over_classes(by_class["auc"]),
        "accuracy": right.sum(axis=1) / total,
        "balanced_accuracy": over_classes(by_class["recall"]),
    }
    if recipe.ordered:
        by_chance = (true_counts @ np.subtract.outer(numbers, numbers) ** 2 * called_counts).sum(axis=1) / total
        scores[KAPPA] = 1 - ratio(weights @ (true - predicted) ** 2, by_chance)
    for number, name in enumerate(recipe.classes):
        scores |= {(name, score): values[:, number] for score, values in by_class.items()}
    return scores


def compare_results(results: Mapping[str, Sequence[LabelledCore]], classes: Sequence[str]) -> PairedTests:
    """Paired tests of the slides that are right, and of the Brier score: the squared error of the probabilities."""

    def measured(slide: LabelledCore) -> Measured:
        errors = np.subtract(_probabilities(slide, classes), [name == slide.label for name in classes])
        return Measured(slide.identity, {"right": slide.is_right, "brier": float(errors @ errors)})

    have_patients = all(slide.identity.patient for slides in results.values() for slide in slides)
    each = {name: [measured(slide) for slide in slides] for name, slides in results.items()}
    return paired_tests(each, ["right", "brier"], Unit.PATIENT if have_patients else Unit.SLIDE)


def _probabilities(slide: LabelledCore, classes: Sequence[str]) -> list[float]:
    return [slide.row[f"ps_{name}"] for name in classes]


def _defined(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None
