"""Directions among an encoder's features: those in which tiles vary, and those that a harmless change leaves alone."""

import numpy as np

MOST_AXES = 512
_STEADY_AXES = 64  # more bring back what stain and scanner change, and make a kernel dearer
_CLASS_WEIGHT = 0.4  # of the variance within classes, beside that between views. From 0.3 to 1 they score alike
_SHRINKAGE = 0.03  # of the mean variance between views, so that no direction that hardly changes can dominate


def principal_axes(rows: np.ndarray, most: int = MOST_AXES) -> tuple[np.ndarray, np.ndarray]:
    """The mean squares of `rows` along their `most` longest axes, and those axes as columns. Rows are not centred."""
    if len(rows) < rows.shape[1]:
        _, singular, axes = np.linalg.svd(rows, full_matrices=False)
        return singular[:most] ** 2 / len(rows), axes[:most].T
    squares, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
    return squares[::-1][:most].clip(0, None), axes[:, ::-1][:, :most].astype(rows.dtype)


def steady_axes(standard: np.ndarray, differences: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Columns along which tiles differ most, measured against how much the views of a tile, and its class, vary.

    `standard` are centred features with their `labels`, and `differences` are those of changed views less those of
    their unchanged tiles. Along all the columns together, the variance is 1.
    """
    within_class = standard.copy()
    for label in np.unique(labels):
        within_class[labels == label] -= standard[labels == label].mean(0)
    weight = (_CLASS_WEIGHT * len(differences) / len(standard)) ** 0.5
    squares, axes = principal_axes(np.concatenate([differences, weight * within_class]))
    floor = _SHRINKAGE * np.sum(differences**2) / (len(differences) + len(standard)) / standard.shape[1]
    taken_off = (1 - np.sqrt(floor / (squares + floor))).astype(standard.dtype)

    def shrunk(rows: np.ndarray) -> np.ndarray:
        return rows - (rows @ axes * taken_off) @ axes.T

    variances, kept = principal_axes(shrunk(standard), _STEADY_AXES)
    return np.ascontiguousarray(shrunk(kept.T).T / np.sqrt(variances.sum()), np.float64)
