"""What every kind of trial is given and gives back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from raypath.models.heads import Head, softmax
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe

ReportScores = Callable[[dict[str, float]], None]


NEVER = -1e4  # the logit of a class that a fold has no example of
_NEVER_BELOW = NEVER / 10  # calibration may have shrunk it


@dataclass(frozen=True)
class Origin:
    """The member that a trial adapts. `classes` has its number for each of the new classes, or None if it has none."""

    spec: NetworkSpec
    head: Head
    classes: Sequence[int | None]

    def rearranged(self, by_class: np.ndarray) -> np.ndarray:
        """The member's values for each of its classes, along the last axis, as those of the new classes: 0 if new."""
        is_known = [number is not None for number in self.classes]
        return by_class[..., [number or 0 for number in self.classes]] * np.array(is_known, by_class.dtype)

    def knows(self, bias: np.ndarray) -> np.ndarray:
        """For each of the new classes, whether the member has had examples of it. `bias` is its last layer's."""
        return self.rearranged((bias > _NEVER_BELOW).astype(int)) > 0


@dataclass(frozen=True)
class FitPlan:
    """`labels` has each sample's class number. `train` and `validation` choose among the samples; no others are used.

    With `refit`, a frozen encoder's head learns from the validation cores too, once they have calibrated it.
    """

    labels: np.ndarray
    classes: int
    train: np.ndarray
    validation: np.ndarray
    seed: int
    refit: bool = False
    background: int | None = None
    threads: int = 1
    checkpoint: Path | None = None  # where a whole network saves its state, and resumes from
    teacher: Callable[[np.ndarray], np.ndarray] | None = None  # its probabilities for images replace the labels
    searching: bool = False  # then only the scores are wanted
    spec: NetworkSpec = field(default_factory=NetworkSpec)
    start: Path | None = None  # the weights that the network starts from, unless they are random
    origin: Origin | None = None  # then `start` has its weights
    patients: np.ndarray | None = None  # with an `origin`, a number for each sample's patient
    is_anchored: bool = False  # whether a segmenter is held to its `origin` where nothing is labelled
    is_first: bool = False  # the first seed of the first fold, which does what is done once for the model
    memory_settings: str = "training.batch_size"  # what the user can lower if memory runs out

    @property
    def learned(self) -> np.ndarray:
        """The samples that a head has learned from in the end."""
        return self.train | self.validation if self.refit else self.train


class Storable(Protocol):
    """A `Head`, or a task's own kind."""

    def to_arrays(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class Fitted:
    """`encoder` is its weights as safetensors, if they were trained; `chosen_by` names the criteria that kept it."""

    head: Storable
    encoder: bytes | None = None
    chosen_by: Sequence[str] = ("",)
    epoch: int | None = None


class Learner(Protocol):
    """A task's samples in the form that it learns from. It is sent to each worker."""

    def fit(self, plan: FitPlan, recipe: Recipe, report: ReportScores) -> Iterator[Fitted]:
        """Learn from `plan.train`, and report scores on `plan.validation` `recipe.steps_reported` times at most."""


def weigh(labels: np.ndarray, balanced: bool = True) -> np.ndarray:
    """Weights that sum to 1; if `balanced`, with the same total for each class."""
    if not balanced:
        return np.full(len(labels), 1 / len(labels))
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def loss_and_accuracy(probabilities: np.ndarray, labels: np.ndarray, prefix: str) -> dict[str, float]:
    """Class-balanced cross entropy and accuracy."""
    weights = weigh(labels)
    likelihood = np.maximum(probabilities[np.arange(len(labels)), labels], 1e-6)
    return {
        f"{prefix}_loss": float(-weights @ np.log(likelihood)),
        f"{prefix}_balanced_accuracy": float(weights @ (probabilities.argmax(1) == labels)),
    }


def best_factor(logits: np.ndarray, labels: np.ndarray, low: float, high: float) -> float:
    """Temperature scaling: the factor on `logits` with the least loss. It is bounded, as a fold may have no error."""
    factors = np.geomspace(low, high, 15).tolist()
    return min(factors, key=lambda factor: loss_and_accuracy(softmax(logits * factor), labels, "")["_loss"])
