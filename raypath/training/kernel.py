"""Fit a head on frozen features: kernel ridge regression on landmarks (Nyström's method)."""

import numpy as np

from raypath.models.heads import Head, likeness, logits, softmax
from raypath.recipes.schema import Training
from raypath.training.trial import NEVER, Fitted, Report, Task, balance, tile_scores

_CHUNK = 8192
_SHARPNESS = np.geomspace(5, 20, 15)


def fit_head(
    task: Task, settings: Training, features: np.ndarray, owners: np.ndarray, plain: np.ndarray, report: Report
) -> Fitted:
    """The validation cores calibrate the probabilities. Where others test, the head then learns from those too."""
    labels = task.labels[owners]
    train, validation, test = (chosen[owners] for chosen in (task.train, task.validation, task.test))
    rng = np.random.default_rng(task.seed)
    head = _solve(features, labels, plain, np.flatnonzero(train), task.classes, settings, rng)
    raw = {"train": train & plain, "validation": validation & plain}
    scored = {name: (_logits(head, features, chosen), labels[chosen]) for name, chosen in raw.items()}
    values, truth = scored["validation"]
    sharpness = min(_SHARPNESS, key=lambda factor: tile_scores(values * factor, truth, "")["_loss"])
    report(
        {key: value for name, (z, y) in scored.items() for key, value in tile_scores(z * sharpness, y, name).items()}
    )
    if task.has_test:
        head = _solve(features, labels, plain, np.flatnonzero(train | validation), task.classes, settings, rng)
    head["weight"] *= sharpness
    return Fitted(head, None, softmax(_logits(head, features, test & plain)), owners[test & plain])


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def _logits(head: Head, features: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.concatenate([logits(head, features[rows]) for rows in _chunks(np.flatnonzero(chosen))])


def _solve(
    features: np.ndarray,
    labels: np.ndarray,
    plain: np.ndarray,
    rows: np.ndarray,
    classes: int,
    settings: Training,
    rng: np.random.Generator,
) -> Head:
    sample = features[rng.permutation(rows)[: 8 * _CHUNK]]
    centre, spread = sample.mean(0, np.float64), sample.std(0, np.float64)
    # A feature that hardly varies in training must not blow up on other data.
    scale = np.maximum(spread, 1e-3 * spread.mean() + 1e-12) * np.sqrt(features.shape[1] / settings.kernel_gamma)
    stored = ((sample[: settings.landmarks] - centre) / scale).astype(np.float32)
    landmarks = stored.astype(np.float64)
    # The views of a tile together weigh as much as the tile.
    roots = np.zeros(len(features))
    roots[rows] = np.sqrt(balance(labels[rows]) * plain[rows].sum())
    gram = settings.ridge * (likeness(landmarks, landmarks) + 1e-5 * np.eye(len(landmarks)))
    moments = np.zeros((len(landmarks), classes))
    for chunk in _chunks(rows):
        kernel = likeness((features[chunk] - centre) / scale, landmarks) * roots[chunk, None]
        gram += kernel.T @ kernel
        moments += kernel.T @ ((np.eye(classes)[labels[chunk]] - 1 / classes) * roots[chunk, None])
    bias = np.where(np.isin(np.arange(classes), labels[rows]), 0.0, NEVER)
    weight = np.ascontiguousarray(np.linalg.solve(gram, moments))
    return {"centre": centre, "scale": scale, "landmarks": stored, "weight": weight, "bias": bias}
