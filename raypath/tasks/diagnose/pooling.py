"""The plain experts: ridge regression on what is pooled over a slide's tiles."""

from collections.abc import Sequence

import numpy as np

from raypath.models.heads import Linear
from raypath.training.axes import principal_axes

POOLINGS = ("mean", "mean_and_spread", "maximum", "landmarks")
RIDGE_FACTORS = (0.1, 1.0, 10.0)  # of `training.ridge`. Each pooling is an expert with each
_GAIN = 4  # a softmax rises by a quarter for each unit at its middle, so this turns fitted shares into logits
_MOST_AXES = 1024  # of the slides' descriptions. A ridge leaves next to nothing of the shorter ones


def columns_of(pooling: str, width: int) -> slice:
    """The part of `Basis.pooled` that a pooling sees."""
    return {
        "mean": slice(0, width),
        "mean_and_spread": slice(0, 2 * width),
        "maximum": slice(2 * width, 3 * width),
        "landmarks": slice(3 * width, None),
    }[pooling]


def fit_ridges(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridges: Sequence[float]) -> list[Linear]:
    """One model for each ridge, which is in units of a slide's mean squared distance from the centre.

    `targets` are one-hot, and the slides' `weights` sum to 1.
    """
    centre, shares = weights @ inputs, weights @ targets
    roots = np.sqrt(weights * len(inputs))[:, None]
    centred = (inputs - centre) * roots
    variances, axes = principal_axes(centred, _MOST_AXES)
    covariances = axes.T @ (centred.T @ ((targets - shares) * roots)) / len(inputs)
    unit = max(variances.sum(), 1e-12) / len(inputs)
    models = []
    for ridge in ridges:
        weight = _GAIN * axes @ (covariances / (variances + ridge * unit)[:, None])
        models.append(Linear(weight, _GAIN * shares - centre @ weight))
    return models
