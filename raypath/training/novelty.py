"""Learn what the training tiles look like, so that a model can say when a tile is unlike them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raypath.models.heads import Novelty, damped
from raypath.training.axes import MOST_AXES, principal_axes

MOST_TILES = 20_000
_LEAST_TISSUE = 0.25

_SHRINKAGE = 0.01  # towards equal variances, so that no axis that hardly varies can dominate
_VALIDATION_SHARE = 0.98  # of validation tiles, which lie within the limit

# The same where there are changed views. Those fill more axes, and many are changed more than a real scan is.
_SHRINKAGE_WITH_VIEWS = 0.001
_VALIDATION_SHARE_WITH_VIEWS = 0.97
_HARMLESS_WEIGHT = 3  # how many times more the directions in which a tile's views differ are allowed for
_DAMPING = 0.3  # at 0.5 only a tile's direction from the centre would count, however far out it lay
_ALLOWANCE_RIDGE = 2  # in variances of a feature, so that only the broad kinds of tissue get an allowance


def fit_novelty(train: np.ndarray, validation: np.ndarray, unchanged: np.ndarray | None = None) -> Novelty:
    """The limit comes from patients that the distance was not fitted on, as new ones will be.

    Where both hold changed views too, `unchanged` has the features of each `train` row's tile as it is. What tells
    such views apart then counts little.
    """
    centre = train.mean(0, np.float64).astype(np.float32)
    scale = scale_of(train).astype(np.float32)
    if unchanged is None or np.array_equal(train, unchanged):
        novelty = Novelty(centre, scale, *_axes_and_precision((train - centre) / scale, _SHRINKAGE))
        share = _VALIDATION_SHARE
    else:
        novelty = _of_views(train, unchanged, centre, scale)
        share = _VALIDATION_SHARE_WITH_VIEWS
    limit = max(np.quantile(novelty.distances(validation), share), 1e-6)
    return replace(novelty, precision=(novelty.precision / limit**2).astype(np.float32))


def carried_over(novelty: Novelty, before: np.ndarray, after: np.ndarray) -> Novelty:
    """For a network that has been trained a little further. The same tiles have these features `before` and `after`.

    They stay as far out as they were. Otherwise the change of the network would pass for a change of the tissue.
    """
    moved = replace(novelty, centre=novelty.centre + (after - before).mean(0))
    growth = np.median(moved.distances(after)) / np.median(novelty.distances(before))
    return replace(moved, precision=(novelty.precision / growth**2).astype(np.float32))


def _of_views(train: np.ndarray, unchanged: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> Novelty:
    damping = np.array([_DAMPING], np.float32)
    views, tiles = (damped((features - centre) / scale, damping) for features in (train, unchanged))
    differences = (views - tiles)[(train != unchanged).any(1)]
    weight = (_HARMLESS_WEIGHT * len(views) / len(differences)) ** 0.5
    # As rows of one sample, whose covariance is that of the views plus the weighted one of the differences.
    sample = np.concatenate([views, weight * differences]) * (1 + len(differences) / len(views)) ** 0.5
    novelty = Novelty(centre, scale, *_axes_and_precision(sample, _SHRINKAGE_WITH_VIEWS), damping)

    from sklearn.linear_model import Ridge

    log_distances = np.log(novelty.distances(train) + 1e-6)
    allowance = Ridge(_ALLOWANCE_RIDGE * len(views)).fit(views, log_distances).coef_
    return replace(novelty, allowance=allowance.astype(np.float32))


def _axes_and_precision(standard: np.ndarray, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
    variances, axes = principal_axes(standard)
    # Past the axes that are kept, every direction is taken to vary alike.
    width = standard.shape[1]
    left_over = max(0, width * np.mean(standard**2, dtype=np.float64) - variances.sum())
    rest = left_over / (width - MOST_AXES) if width > MOST_AXES else 0
    precision = 1 / ((1 - shrinkage) * np.append(variances, rest) + shrinkage)
    return np.ascontiguousarray(axes, np.float32), precision.astype(np.float32)


def scale_of(features: np.ndarray) -> np.ndarray:
    """The spread of each. One that hardly varies, or a unit that is mostly off, must not blow up on other data."""
    spread = features.std(0, np.float64)
    is_mostly_off = 2 * np.count_nonzero(features, 0) < len(features)
    least = np.where(is_mostly_off, 1, 1e-3) * spread.mean() + 1e-9
    return np.maximum(spread, least)


def sharpness_floor(values: Sequence[float | None], tissue_fractions: Sequence[float]) -> float | None:
    """What all but the softest hundredth of the training cores reach. Glass is soft by nature, and does not count."""
    on_tissue = [value for value, tissue in zip(values, tissue_fractions, strict=True) if tissue > _LEAST_TISSUE]
    measured = [value for value in on_tissue if value is not None]
    return float(np.quantile(measured, 0.01)) if measured else None
