"""Learn classes from a few labelled cores among many, and choose which to label next."""

from collections.abc import Sequence

import numpy as np

from raypath.models.heads import Head, Landmarks, Linear, softmax
from raypath.training.novelty import scale_of

_LANDMARKS = 512
_FIRST = 15


class FewLabels:
    def __init__(self, features: Sequence[np.ndarray], seed: int) -> None:
        tiles = np.concatenate(features)
        sample = np.random.default_rng(seed).permutation(len(tiles))[:_LANDMARKS]
        centre, scale = tiles.mean(0), scale_of(tiles) * np.sqrt(tiles.shape[1] / 0.3)
        self._basis = Landmarks(centre, scale, ((tiles[sample] - centre) / scale).astype(np.float32))
        self._sizes = np.array([len(own) for own in features])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._kernel = self._basis.kernel(tiles)
        values, vectors = np.linalg.eigh(self._kernel[sample])
        self._whiten = vectors / np.sqrt(values.clip(1e-4))
        self._cores = self._mean(self._kernel) @ self._whiten
        self._seed = seed

    def _mean(self, rows: np.ndarray) -> np.ndarray:
        return np.add.reduceat(rows, self._starts) / self._sizes[:, None]

    def fit(self, cores: np.ndarray, labels: np.ndarray, classes: int) -> tuple[Head, np.ndarray]:
        known = self._cores[cores]
        dual = np.linalg.solve(known @ known.T + 0.01 * np.eye(len(cores)), np.eye(classes)[labels])
        tiles = Linear(5 * self._whiten @ (known.T @ dual), np.zeros(classes))
        whole = Linear(np.vstack([5 * np.eye(classes), np.zeros((classes, classes))]), np.zeros(classes))
        means = self._mean(softmax(tiles(self._kernel)))
        return Head(tiles, self._basis, cores=whole), softmax(5 * means)

    def choose(self, count: int, allowed: np.ndarray, labelled: int, confidence: np.ndarray) -> list[int]:
        order = np.argsort(confidence, kind="stable")
        if labelled < _FIRST:
            order = np.random.default_rng(self._seed + 1).permutation(len(allowed))
        return order[allowed[order]][:count].tolist()
