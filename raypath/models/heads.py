"""The small last part of a model, in plain arrays: from an encoder's features to classes, and to novelty."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]

# How the names of arrays in a head's file begin.
_CORE, _NOVELTY, _ERROR, _RANGE = "core_", "novelty_", "error_", "range_"
_CAPSULES = "capsules"


def softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def rbf_kernel(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The Gaussian kernel between each point and each landmark."""
    squares = (points**2).sum(-1, keepdims=True) + (landmarks**2).sum(1) - 2 * points @ landmarks.T
    return np.exp(-np.maximum(squares, 0))


def summarise(scores: np.ndarray) -> np.ndarray:
    """What the core's own classifier sees of its tiles: each class's mean probability, and its highest."""
    return np.concatenate([scores.mean(0), scores.max(0)])


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weight + self.bias

    def times(self, factor: float) -> "Linear":
        return Linear(self.weight * factor, self.bias * factor)


@dataclass(frozen=True)
class Landmarks:
    """Standardised features of training tiles, to which a kernel compares new ones (Nyström's method)."""

    centre: np.ndarray
    scale: np.ndarray
    landmarks: np.ndarray

    def kernel(self, features: np.ndarray) -> np.ndarray:
        return rbf_kernel((features - self.centre) / self.scale, self.landmarks.astype(np.float64))


@dataclass(frozen=True)
class Novelty:
    """The principal axes of the training tiles. The last of `precision` is for all that lies outside those."""

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    precision: np.ndarray

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Each tile's Mahalanobis distance from the training tiles, scaled so that few validation tiles are above 1."""
        standard = (features - self.centre) / self.scale
        along = standard @ self.axes
        outside = np.maximum((standard**2).sum(1) - (along**2).sum(1), 0)
        return np.sqrt(np.column_stack([along**2, outside]) @ self.precision)


@dataclass(frozen=True)
class Precisions:
    """Those that training has approved, each with the most that it changed a probability; and int8's ranges."""

    errors: Mapping[str, float] = field(default_factory=dict)
    ranges: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Head:
    """`tiles` gives a tile's logits: from its features, from their kernel with `landmarks`, or from its capsules.

    `cores` weighs the tiles of a core, where cores had several. A segmenter's network needs neither.
    """

    tiles: Linear | None = None
    landmarks: Landmarks | None = None
    of_capsules: bool = False
    cores: Linear | None = None
    novelty: Novelty | None = None
    precisions: Precisions = Precisions()

    def logits(self, features: np.ndarray) -> np.ndarray:
        assert self.tiles
        inputs = features.astype(np.float64)  # kernel weights are large and cancel, which fp32 does not survive
        if self.landmarks:
            inputs = self.landmarks.kernel(inputs)
        elif self.of_capsules:
            lengths = np.linalg.norm(inputs.reshape(len(inputs), len(self.tiles.weight), -1), axis=2)
            inputs = np.log(lengths + 1e-9)  # their softmax is the lengths, normalised to sum to 1
        return self.tiles(inputs)

    def core_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From the probabilities of one core's tiles. A head that learned from single tiles takes their mean."""
        return softmax(self.cores(summarise(scores))) if self.cores else scores.mean(0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """As its file holds it."""
        arrays = (
            _named(self.tiles) | _named(self.landmarks) | _named(self.cores, _CORE) | _named(self.novelty, _NOVELTY)
        )
        if self.of_capsules:
            arrays[_CAPSULES] = np.ones(1)
        arrays |= {_ERROR + name: np.array([error]) for name, error in self.precisions.errors.items()}
        return arrays | {_RANGE + name: limits for name, limits in self.precisions.ranges.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Head":
        errors = {name: error[0] for name, error in _starting_with(arrays, _ERROR).items()}
        return cls(
            _part(Linear, arrays),
            _part(Landmarks, arrays),
            _CAPSULES in arrays,
            _part(Linear, _starting_with(arrays, _CORE)),
            _part(Novelty, _starting_with(arrays, _NOVELTY)),
            Precisions(errors, _starting_with(arrays, _RANGE)),
        )


def _named(part: Any, prefix: str = "") -> dict[str, np.ndarray]:
    return {prefix + name: values for name, values in vars(part).items()} if part else {}


def _starting_with(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def _part(kind: Any, arrays: Arrays) -> Any:
    """None if the head has no such part."""
    names = [one.name for one in fields(kind)]
    return kind(*(arrays[name] for name in names)) if set(names) <= arrays.keys() else None
