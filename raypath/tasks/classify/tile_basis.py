"""What unlabelled tiles can teach: coordinates in which a few labels go a long way.

Tiles that look alike mostly have one class. So a direction in which neighbours differ is noise, and one in which only
distant tiles differ is likely to part classes. The features are projected on the latter (locality preserving
projections; He and Niyogi 2003), and a Gaussian kernel between the projections is made linear (Nyström's method).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from sklearn.cluster import kmeans_plusplus

from raypath.models.heads import Head, Landmarks, Linear, rbf_kernel
from raypath.training.novelty import scale_of

_SAMPLE = 4096  # tiles from which the coordinates are learned, however many there are
_CHUNK = 2048  # tiles whose distances or kernel are held at once
_PRINCIPAL_AXES = 384
_WHITENING = 0.3  # from 0 to 1: how far the variances of principal axes are evened out, before neighbours are known
_NEIGHBOURS = 8
_TILES_PER_NEIGHBOUR = 10  # a small dataset has fewer neighbours, or they would reach across classes
_ROUNDS = 2  # the second finds better neighbours along the axes of the first
_SHRINKAGE = 0.3  # of the neighbours' differences, towards equal ones in all directions
_AXES = 48  # in each of the three parts of the projection
# The parts' shares of a squared distance. Neighbours on other slides and in other patients show what a stain or a
# section changes. The principal axes keep classes learnable that form no clusters.
_NEAREST_SHARE, _ELSEWHERE_SHARE, _PRINCIPAL_SHARE = 0.45, 0.45, 0.1
_GAMMA = 0.5  # of the kernel, where the projections' mean squared length is 1
_LANDMARKS = 512
_RANK = 256
_LEAST_EIGENVALUE = 1e-3  # a smaller one would magnify the rounding of single precision
_TINY = 1e-9
_APART = 4.0  # the greatest squared distance between two unit vectors


@dataclass(frozen=True)
class Basis:
    """A tile's coordinates are its kernel with the `landmarks`, times `rotation`. Their length is at most 1."""

    landmarks: Landmarks
    rotation: np.ndarray

    def coordinates(self, features: np.ndarray) -> np.ndarray:
        found = np.empty((len(features), self.rotation.shape[1]), np.float32)
        for start in range(0, len(features), _CHUNK):
            rows = slice(start, start + _CHUNK)
            found[rows] = self.landmarks.kernel(features[rows], "float32") @ self.rotation
        return found

    def head(self, weights: np.ndarray, cores: Linear | None) -> Head:
        """The one whose logits of a tile are its coordinates times the `weights`."""
        tiles = Linear(self.rotation @ weights.astype(np.float64), np.zeros(weights.shape[1]))
        return Head(tiles, self.landmarks, cores=cores)


def learn_basis(features: np.ndarray, owners: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> Basis:
    """`owners` has each tile's core, and `groups` has the numbers of each core's slide and patient, as (2, cores)."""
    rows = rng.permutation(len(features))[:_SAMPLE]
    sample, cores = features[rows], owners[rows]
    centre, scale = sample.mean(0, np.float64).astype(np.float32), scale_of(sample).astype(np.float32)
    standard = (sample - centre) / scale
    axes = (np.sqrt(_GAMMA) * _projection(standard, cores, groups[:, cores])).astype(np.float32)

    # Landmarks that are spread out give a rare kind of tissue its own.
    landmarks, _ = kmeans_plusplus(
        standard @ axes, min(_LANDMARKS, len(rows)), random_state=int(rng.integers(2**31)), n_local_trials=1
    )
    exact = landmarks.astype(np.float64)
    values, vectors = _largest_eigenpairs(rbf_kernel(exact, exact), _RANK)
    kept = values > _LEAST_EIGENVALUE
    rotation = (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
    return Basis(Landmarks(centre, scale, landmarks, axes), rotation)


def _projection(standard: np.ndarray, cores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of shape (width, axes). The projected tiles have a mean squared length of 1."""
    variances, principal = _largest_eigenpairs(standard.T @ standard / len(standard), _PRINCIPAL_AXES)
    scores = standard @ principal
    evened = np.diag(variances.clip(_TINY) ** (-_WHITENING / 2))
    parts = (
        (_NEAREST_SHARE, _preserving_axes(scores, evened, cores[None])),  # a core's own tiles overlap
        (_ELSEWHERE_SHARE, _preserving_axes(scores, evened, np.vstack([cores, groups]))),
        (_PRINCIPAL_SHARE, evened[:, :_AXES]),
    )
    scaled = [axes * np.sqrt(share / (((scores @ axes) ** 2).sum(1).mean() + _TINY)) for share, axes in parts]
    return principal @ np.hstack(scaled)


def _preserving_axes(scores: np.ndarray, axes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Those along which tiles vary most, compared with their neighbours. The first neighbours are along `axes`."""
    count = max(1, min(_NEIGHBOURS, len(scores) // _TILES_PER_NEIGHBOUR))
    overall = (scores.T @ scores / len(scores)).astype(np.float64)
    for _ in range(_ROUNDS):
        neighbours = _nearest(scores @ axes.astype(np.float32), groups, count)
        differences = (scores - scores[column] for column in neighbours.T)
        local = sum((own.T @ own).astype(np.float64) for own in differences) / (2 * neighbours.size)
        local += (_SHRINKAGE * np.diag(local).mean() + _TINY) * np.eye(len(overall))
        ratios, axes = _largest_eigenpairs(overall, _AXES, local)
        # Along such an axis the variance is its ratio, of which 1 is there between neighbours too.
        axes = axes * np.sqrt(1 - 1 / ratios.clip(1))
    return axes


def _nearest(points: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Each point's `count` nearest by angle. Those that share a row of `groups` with it come after all others."""
    unit = points / (np.linalg.norm(points, axis=1, keepdims=True) + _TINY)
    nearest = []
    for start in range(0, len(unit), _CHUNK):
        rows = slice(start, start + _CHUNK)
        distances = -2 * unit[rows] @ unit.T
        for numbers in groups:
            np.add(distances, _APART, out=distances, where=numbers[rows, None] == numbers)
        nearest.append(np.argpartition(distances, count - 1)[:, :count].copy())
    return np.concatenate(nearest)


def _largest_eigenpairs(
    matrix: np.ndarray, count: int, metric: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The largest first, with the vectors as columns."""
    values, vectors = eigh(matrix, metric)
    return values[::-1][:count], np.ascontiguousarray(vectors[:, ::-1][:, :count])
