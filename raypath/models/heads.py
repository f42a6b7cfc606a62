"""The small last part of a model: from an encoder's features to classes, and to novelty.

A head holds NumPy's arrays. To run it on a GPU's tensors, take `head.beside(features)`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property, reduce
from itertools import count, takewhile
from typing import Any

import numpy as np

from raypath.models.arrays import Array, as_type, beside, library_of

Arrays = Mapping[str, np.ndarray]

# How the names of arrays in a head's file begin.
_CORE, _NOVELTY, _ERROR, _RANGE = "core_", "novelty_", "error_", "range_"
_SITE = "site{}_"
_CAPSULES = "capsules"
_MOST_ALLOWANCE = 0.2  # as a logarithm. Training tiles need no more, and a stranger must not get more


def softmax(logits: Array) -> Array:
    library = library_of(logits)
    raised = library.exp(logits - library.amax(logits, -1)[..., None])
    return raised / raised.sum(-1)[..., None]


def rbf_kernel(points: Array, landmarks: Array, squared_lengths: Array = None) -> Array:
    """The Gaussian kernel between each point and each landmark: e to the minus their squared distance.

    A caller that has the landmarks' `squared_lengths` saves working them out.
    """
    exponents = (2 * points) @ landmarks.T
    exponents -= (points**2).sum(1)[:, None]
    exponents -= (landmarks**2).sum(1) if squared_lengths is None else squared_lengths
    return library_of(points).exp(exponents, out=exponents)


def damped(standard: Array, damping: Array) -> Array:
    """Each row over its mean square to that power."""
    return standard / (standard**2).mean(1).clip(1e-12, None)[:, None] ** damping


def summarise(scores: np.ndarray) -> np.ndarray:
    """What a core's own classifier sees of its (tiles, classes): each class's mean probability, and its highest."""
    return np.concatenate([scores.mean(-2), scores.max(-2)], axis=-1)


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, inputs: Array) -> Array:
        return as_type(inputs, "float64") @ as_type(self.weight, "float64") + self.bias

    def times(self, factor: float) -> "Linear":
        return Linear(self.weight * factor, self.bias * factor)


@dataclass(frozen=True)
class Landmarks:
    """Standardised features of training tiles, to which a kernel compares new ones (Nyström's method).

    With `axes`, tiles are compared along those columns alone.
    """

    centre: np.ndarray
    scale: np.ndarray
    landmarks: np.ndarray
    axes: np.ndarray | None = None

    def place(self, features: Array) -> Array:
        """Where these tiles lie among the landmarks."""
        standard = (features - self.centre) / self.scale
        return standard if self.axes is None else standard @ self.axes

    def kernel(self, features: Array, precision: str = "float64") -> Array:
        standard = self.place(features)
        if precision not in self._by_precision:
            landmarks = as_type(self.landmarks, precision)
            self._by_precision[precision] = landmarks, (landmarks**2).sum(1)
        return rbf_kernel(as_type(standard, precision), *self._by_precision[precision])

    @cached_property
    def _by_precision(self) -> dict[str, tuple[Array, Array]]:
        return {}


@dataclass(frozen=True)
class Novelty:
    """The principal axes of the training tiles. The last of `precision` is for all that lies outside those.

    Glass and fat lie far from the `centre`, and off the axes too. So that they do not set the limit for tissue, a
    tile is first drawn in by its mean square to the power of `damping`. `allowance` then gives, from its features,
    the logarithm of how much further out than usual such tiles lie.
    """

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    precision: np.ndarray
    damping: np.ndarray | None = None
    allowance: np.ndarray | None = None

    def distances(self, features: Array) -> Array:
        """Each tile's Mahalanobis distance from the training tiles, scaled so that few validation tiles are above 1."""
        standard = (features - self.centre) / self.scale
        if self.damping is not None:
            standard = damped(standard, self.damping)
        along_axes = (standard @ self.axes) ** 2
        outside_axes = ((standard**2).sum(1) - along_axes.sum(1)).clip(0, None)
        distances = (along_axes @ self.precision[:-1] + outside_axes * self.precision[-1]) ** 0.5
        if self.allowance is None:
            return distances
        allowed = (standard @ self.allowance).clip(-_MOST_ALLOWANCE, _MOST_ALLOWANCE)
        return distances / library_of(features).exp(allowed)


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
    sites: Sequence[Novelty] = ()  # one for each time that the model was adapted

    def novelties(self, features: Array) -> Array:
        """Each tile's distance from the nearest of the sites that the head has learned from."""
        assert self.novelty
        distances = [site.distances(features) for site in (self.novelty, *self.sites)]
        return reduce(library_of(features).minimum, distances)

    def logits(self, features: Array) -> Array:
        assert self.tiles
        inputs = as_type(features, "float64")  # kernel weights are large and cancel, which fp32 does not survive
        if self.landmarks:
            inputs = self.landmarks.kernel(inputs)
        elif self.of_capsules:
            capsules = inputs.reshape(len(inputs), len(self.tiles.weight), -1)
            lengths = (capsules**2).sum(2) ** 0.5
            inputs = library_of(inputs).log(lengths + 1e-9)  # their softmax is the lengths, normalised to sum to 1
        return self.tiles(inputs)

    def core_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From the probabilities of one core's tiles. A head that learned from single tiles takes their mean."""
        return softmax(self.cores(summarise(scores))) if self.cores else scores.mean(0)

    def beside(self, features: Array) -> "Head":
        """The head with what it needs for tiles on the device of `features`. They are copied there only once."""
        if isinstance(features, np.ndarray):
            return self
        if features.device not in self._copies:
            moved = {name: _moved(getattr(self, name), features) for name in ("tiles", "landmarks", "novelty")}
            self._copies[features.device] = replace(
                self, **moved, sites=[_moved(site, features) for site in self.sites]
            )
        return self._copies[features.device]

    @cached_property
    def _copies(self) -> dict[Any, "Head"]:
        return {}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """As its file holds it."""
        arrays = named_arrays(self.tiles) | named_arrays(self.landmarks)
        arrays |= named_arrays(self.cores, _CORE) | named_arrays(self.novelty, _NOVELTY)
        for number, site in enumerate(self.sites):
            arrays |= named_arrays(site, _SITE.format(number))
        if self.of_capsules:
            arrays[_CAPSULES] = np.ones(1)
        arrays |= {_ERROR + name: np.array([error]) for name, error in self.precisions.errors.items()}
        return arrays | {_RANGE + name: limits for name, limits in self.precisions.ranges.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Head":
        errors = {name: error[0] for name, error in _starting_with(arrays, _ERROR).items()}
        sites = (from_named_arrays(Novelty, arrays, _SITE.format(number)) for number in count())
        return cls(
            from_named_arrays(Linear, arrays),
            from_named_arrays(Landmarks, arrays),
            _CAPSULES in arrays,
            from_named_arrays(Linear, arrays, _CORE),
            from_named_arrays(Novelty, arrays, _NOVELTY),
            Precisions(errors, _starting_with(arrays, _RANGE)),
            list(takewhile(bool, sites)),
        )


def _moved(part: Any, features: Array) -> Any:
    if part is None:
        return None
    return replace(part, **{name: beside(features, values) for name, values in named_arrays(part).items()})


def named_arrays(part: Any, prefix: str = "") -> dict[str, np.ndarray]:
    arrays = {prefix + declared.name: getattr(part, declared.name) for declared in fields(part)} if part else {}
    return {name: values for name, values in arrays.items() if values is not None}


def _starting_with(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def from_named_arrays(kind: Any, arrays: Arrays, prefix: str = "") -> Any:
    """The dataclass that `named_arrays` has stored, or None if the head has no such part."""
    arrays = _starting_with(arrays, prefix)
    if any(declared.default is MISSING and declared.name not in arrays for declared in fields(kind)):
        return None
    return kind(**{declared.name: arrays.get(declared.name) for declared in fields(kind)})
