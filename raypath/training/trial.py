"""What every kind of trial is given and gives back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raypath.models.heads import Head, softmax

Report = Callable[[dict[str, float]], None]

NEVER = -1e4  # the logit of a class that a fold has no example of


@dataclass(frozen=True)
class Task:
    """One fold and seed. `labels` has each core's class number, and the three masks choose among the cores."""

    labels: np.ndarray
    classes: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    seed: int

    @property
    def has_test(self) -> bool:
        return not (self.test & self.validation).any()


@dataclass(frozen=True)
class Fitted:
    """`encoder` is its weights as safetensors, if they were trained. `scores` has the probabilities of each tile of
    the test cores, and `owners` the core that each belongs to."""

    head: Head
    encoder: bytes | None
    scores: np.ndarray
    owners: np.ndarray


def balance(labels: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, with the same total for each class."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def tile_scores(logits: np.ndarray, labels: np.ndarray, prefix: str) -> dict[str, float]:
    """Class-balanced cross entropy and accuracy."""
    weights = balance(labels)
    likelihood = np.maximum(softmax(logits)[np.arange(len(labels)), labels], 1e-6)
    return {
        f"{prefix}_loss": float(-weights @ np.log(likelihood)),
        f"{prefix}_balanced_accuracy": float(weights @ (logits.argmax(1) == labels)),
    }
