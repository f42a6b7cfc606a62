"""Kernel ridge regression on landmarks (Nyström's method), which is cheap to solve again when some labels change."""

import numpy as np

from raypath.models.heads import Head, Landmarks, Linear, rbf_kernel, softmax
from raypath.recipes.schema import Training
from raypath.tasks.classify.features import Features
from raypath.training.axes import steady_axes
from raypath.training.novelty import scale_of
from raypath.training.trial import NEVER

_CHUNK = 2048  # rows whose kernel is held at once
_SCALING_ROWS = 65_536  # from which the features' mean and spread are taken
_AXES_ROWS = 8192  # and the axes along which tiles are compared
_STEADY_GAMMA = 2  # times `kernel_gamma`: along those axes there is less noise, so the kernel can be narrower
_USUAL_FACTOR = 10.0  # turns the regression's outputs into logits, until validation cores give a better one
_JITTER = 1e-5  # keeps the equations solvable where two landmarks are nearly the same
_UNLABELLED = -1


def in_chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def tile_scores(head: Head, tiles: Features, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([softmax(head.logits(tiles.values[chunk])) for chunk in in_chunks(rows)])


def penalty_of(basis: Landmarks) -> np.ndarray:
    """The matrix of the ridge's penalty on the landmarks' weights."""
    exact = basis.landmarks.astype(np.float64)
    return rbf_kernel(exact, exact) + _JITTER * np.eye(len(exact))


def choose_basis(tiles: Features, rows: np.ndarray, labels: np.ndarray, settings: Training) -> Landmarks:
    """`rows` are in random order, and the first become the landmarks. `labels` has a class for each of all rows.

    Where there are changed views, what tells the views of one tile apart counts little.
    """
    sample = tiles.values[rows[:_SCALING_ROWS]]
    centre, spread = sample.mean(0, np.float64), scale_of(sample)
    scale = spread * np.sqrt(len(centre) / settings.kernel_gamma)
    landmarks = (sample[: settings.landmarks] - centre) / scale
    changed = rows[~tiles.plain[rows]][:_AXES_ROWS]
    differences = (tiles.values[changed] - tiles.values[tiles.originals[changed]]) / spread.astype(np.float32)
    if not differences.any():
        return Landmarks(centre, scale, landmarks.astype(np.float32))
    standard = (sample[:_AXES_ROWS] - centre.astype(np.float32)) / spread.astype(np.float32)
    axes = steady_axes(standard, differences, labels[rows[:_AXES_ROWS]]) * np.sqrt(_STEADY_GAMMA * len(centre))
    return Landmarks(centre, scale, (landmarks @ axes).astype(np.float32), axes)


class Ridge:
    """The regression on some `rows` of the features, which are views of so many `tiles`.

    A row's weight depends on its class alone. So the sums over each class's rows are kept, and only the rows whose
    label has changed are looked at again.
    """

    def __init__(
        self, features: np.ndarray, rows: np.ndarray, tiles: int, classes: int, settings: Training, basis: Landmarks
    ) -> None:
        self._features, self._rows, self._tiles, self._settings = features, rows, tiles, settings
        self._basis = basis
        landmarks = self._basis.landmarks
        self._penalty = settings.ridge * penalty_of(basis)
        self._labels = np.full(len(rows), _UNLABELLED)
        self._products = np.zeros((classes, len(landmarks), len(landmarks)))  # of each row's kernel with itself
        self._sums = np.zeros((classes, len(landmarks)))

    def solve(self, labels: np.ndarray) -> Head:
        """`labels` has a class for each of the rows."""
        self._relabel(labels)
        classes = len(self._sums)
        counts = np.bincount(labels, minlength=classes)
        # The views of a tile together weigh as much as the tile.
        if self._settings.balance:
            weights = np.divide(self._tiles / np.count_nonzero(counts), counts, np.zeros(classes), where=counts > 0)
        else:
            weights = np.full(classes, self._tiles / len(labels))
        gram = self._penalty + np.tensordot(weights, self._products, 1)
        targets = np.eye(classes) - 1 / classes
        moments = (weights[:, None] * self._sums).T @ targets
        solution = np.ascontiguousarray(_USUAL_FACTOR * np.linalg.solve(gram, moments))
        return Head(Linear(solution, np.where(counts > 0, 0.0, NEVER)), self._basis)

    def _relabel(self, labels: np.ndarray) -> None:
        moves = np.column_stack([self._labels, labels])
        for old, new in np.unique(moves[self._labels != labels], axis=0).tolist():
            for chunk in in_chunks(self._rows[(self._labels == old) & (labels == new)]):
                # Rounding a kernel is like moving a tile a little. Rounding the sums would make them unsolvable.
                kernel = self._basis.kernel(self._features[chunk], "float32").astype(np.float64)
                products, sums = kernel.T @ kernel, kernel.sum(0)
                self._products[new] += products
                self._sums[new] += sums
                if old != _UNLABELLED:
                    self._products[old] -= products
                    self._sums[old] -= sums
        self._labels = labels.copy()
