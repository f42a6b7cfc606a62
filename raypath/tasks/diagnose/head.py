"""One member of the ensemble: from the features of a slide's tiles to its classes. It needs only NumPy.

A member blends experts of two kinds. Attention lets a few tiles decide. Pooling describes the slide as a whole.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.models.heads import Arrays, Linear, Novelty, from_named_arrays, named_arrays, rbf_kernel, softmax

# A tile's attention grows by e to this power with each unit of its score. At 1, a strong weight decay can leave
# attention even, and a few tiles among hundreds are then never found.
ATTENTION_GAIN = 3.0
KERNEL_AXES = 64  # the leading ones, along which tiles are compared with landmarks
_FURTHEST = 1.5  # times the usual distance from the centre. A fold or a pen mark must not win attention by its size


def statistics_of(features: np.ndarray) -> np.ndarray:
    """The mean, the spread and the maximum of each feature over a slide's tiles, as (3, width)."""
    return np.stack([features.mean(0), features.std(0), features.max(0)])


@dataclass(frozen=True)
class Basis:
    """How a member sees tiles. `landmarks` are training tiles, as their places along the columns of `axes`."""

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    landmarks: np.ndarray

    def standard(self, features: np.ndarray) -> np.ndarray:
        return standardised(features, self.centre, self.scale)

    def similarities(self, standard: np.ndarray) -> np.ndarray:
        """Of each tile to each landmark, from 0 to 1."""
        return rbf_kernel(standard @ self.axes, self.landmarks)

    def pooled(self, statistics: np.ndarray, similarities: np.ndarray) -> np.ndarray:
        """What the pooling experts see of a slide. It ends with how near its tiles come to each landmark."""
        return np.concatenate([(statistics / self.scale).ravel(), similarities.max(0)])


def standardised(features: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Tiles that lie very far out are drawn in."""
    standard = features - centre
    standard /= scale
    distances = np.sqrt(np.einsum("ij,ij->i", standard, standard) / standard.shape[1])
    standard /= np.maximum(1, distances / _FURTHEST)[:, None]
    return standard


@dataclass(frozen=True)
class Attention:
    """Attention pooling (Ilse et al. 2018) in which a tile's score for a class is also its claim to attention.

    `weight` is (width, experts, classes), `bias` (experts, classes), and `blend` has each expert's part in the member.
    An expert may take one class for the mere absence of the others, and then has no weights for it.
    """

    weight: np.ndarray
    bias: np.ndarray
    blend: np.ndarray

    def scores(self, standard: np.ndarray) -> np.ndarray:
        """As (experts, classes, tiles)."""
        return np.tensordot(self.weight, standard, (0, 1)) + self.bias[..., None]

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return self.blend @ (softmax(ATTENTION_GAIN * scores) * scores).sum(-1)

    def tile_logits(self, scores: np.ndarray) -> np.ndarray:
        """As (tiles, classes): those of a slide that had only that tile."""
        return np.tensordot(self.blend / self.blend.sum(), scores, 1).T

    @property
    def absence(self) -> np.ndarray:
        """For each class, the share of the blend that takes it for the absence of the others."""
        return self.blend @ ~self.weight.any(0) / self.blend.sum()


@dataclass(frozen=True)
class BagHead:
    """`pooling` is the blend of all pooling experts, on `Basis.pooled`."""

    basis: Basis
    attention: Attention
    pooling: Linear
    novelty: Novelty

    def logits(self, features: np.ndarray, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the slide, and those of each of its tiles."""
        standard = self.basis.standard(features)
        scores = self.attention.scores(standard)
        pooled = self.basis.pooled(statistics, self.basis.similarities(standard))
        return self.attention.logits(scores) + self.pooling(pooled), self.attention.tile_logits(scores)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """As its file holds it."""
        arrays: dict[str, np.ndarray] = {}
        for name in _PARTS:
            arrays |= named_arrays(getattr(self, name), f"{name}_")
        return {name: np.ascontiguousarray(values) for name, values in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "BagHead":
        return cls(**{name: from_named_arrays(kind, arrays, f"{name}_") for name, kind in _PARTS.items()})


_PARTS: dict[str, Any] = {"basis": Basis, "attention": Attention, "pooling": Linear, "novelty": Novelty}
