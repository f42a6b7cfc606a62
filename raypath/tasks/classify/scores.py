"""Scores of predicted classes against true ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypath.recipes.schema import UNCERTAIN
from raypath.store.patients import patient_names, patient_of

Core = Mapping[str, Any]

_LISTS = ("slides", "patients", "cohorts", "confusion", "intervals", "coverage_curve")
_SCORES = ("recall", "precision", "f1", "accuracy")


def score_cores(cores: Sequence[Core], classes: Sequence[str] = ()) -> dict[str, Any]:
    """What metrics.json holds, for cores that each have a `label` and a `predicted` class.

    As in scikit-learn, a ratio with nothing to divide by is 0, `macro` is the mean over the classes that are true or
    predicted somewhere, and balanced accuracy is the mean recall of those that are true somewhere.
    """
    found = {core[column] for core in cores for column in ("label", "predicted")}
    names = [name for name in classes if name in found] + sorted(found - set(classes))
    number = {name: index for index, name in enumerate(names)}
    matrix = np.zeros((len(names), len(names)), int)
    np.add.at(matrix, ([number[core["label"]] for core in cores], [number[core["predicted"]] for core in cores]), 1)
    per_class = {name: _against_the_rest(matrix, index) for name, index in number.items()}
    metrics = {
        "cores": len(cores),
        "accuracy": float(matrix.trace() / len(cores)),
        "balanced_accuracy": balanced_accuracy(matrix),
        "macro": {score: float(np.mean([one[score] for one in per_class.values()])) for score in _SCORES},
        "classes": per_class,
        "confusion": {"classes": names, "counts": matrix.tolist()},
    }
    if any(core.get("decision") for core in cores):
        right = [core["decision"] == core["label"] for core in cores if core["decision"] not in (UNCERTAIN, "", None)]
        accuracy = float(np.mean(right)) if right else None
        metrics["decided"] = {"cores": len(right), "accuracy": accuracy, "coverage": len(right) / len(cores)}
    if all(core.get("needs_review") in (True, False) for core in cores):
        flagged = np.array([core["needs_review"] for core in cores])
        safe = flagged | [core["predicted"] == core["label"] for core in cores]
        metrics["flagged"] = {"share": float(flagged.mean()), "right_or_flagged": float(safe.mean())}
    called = patient_names(cores)
    patients = [called[patient] if (patient := patient_of(core)) else None for core in cores]
    slides = [core.get("slide_id") for core in cores]
    return metrics | {"slides": _accuracy_by(cores, slides), "patients": _accuracy_by(cores, patients)}


def balanced_accuracy(matrix: np.ndarray) -> float:
    true = matrix.sum(1)
    return float(np.mean(matrix.diagonal()[true > 0] / true[true > 0]))


def headline(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The scores without the lists by slide and patient, which would flood MLflow and put ids into it."""
    return {key: value for key, value in metrics.items() if key not in _LISTS}


def _against_the_rest(matrix: np.ndarray, index: int) -> dict[str, float]:
    tp = int(matrix[index, index])
    fp, fn = int(matrix[:, index].sum()) - tp, int(matrix[index].sum()) - tp
    tn = int(matrix.sum()) - tp - fp - fn
    return {
        "recall": tp / max(tp + fn, 1),
        "precision": tp / max(tp + fp, 1),
        "f1": 2 * tp / max(2 * tp + fp + fn, 1),
        "accuracy": (tp + tn) / (tp + fp + tn + fn),
        **{"tp": tp, "fp": fp, "tn": tn, "fn": fn},
    }


def _accuracy_by(cores: Sequence[Core], names: Sequence[str | None]) -> dict[str, dict[str, float]]:
    groups = defaultdict(list)
    for core, name in zip(cores, names, strict=True):
        if name:
            groups[name].append(core)
    return {
        name: {
            "cores": len(group),
            "accuracy": sum(core["predicted"] == core["label"] for core in group) / len(group),
            "uncertain": sum(core.get("decision") == UNCERTAIN for core in group),
        }
        for name, group in sorted(groups.items())
    }
