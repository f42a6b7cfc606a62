"""Learn a classifier of tiles from the labels of a few cores: logistic regression on the tiles' coordinates.

A core's label holds only for some of its tiles, since a tumour core may be mostly stroma. So a core's evidence for a
class is a soft maximum, over its tiles, of that class's lead over the background (multiple-instance learning).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from raypath.models.heads import Linear, softmax

_PENALTY = 0.005  # on half the squared weights, against the sum of the cores' losses
# Added for a change of starting weights, over the squared number of labels. Without it the first label, though it
# agrees with a good model, draws a fifth of the cores to its own class.
_FIRST_PENALTY = 1.0
_MOST_STEPS = 50
_SHARPNESS = 2.0  # of the soft maximum, for each unit of logit
# A head knows a core by its tiles' mean and highest probabilities. These make that rule like the soft maximum.
_TILE_FACTOR, _SHARE_OF_HIGHEST, _CORE_FACTOR = 0.5, 0.75, 8.0


@dataclass(frozen=True)
class Bags:
    """The `tiles` of some cores as coordinates, core after core, and how many each core has."""

    tiles: np.ndarray
    sizes: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def has_several(self) -> bool:
        return len(self.tiles) > len(self.sizes)

    def of(self, cores: np.ndarray) -> "Bags":
        sizes = self.sizes[cores]
        shifts = self.starts[cores] - (np.cumsum(sizes) - sizes)
        return Bags(self.tiles[np.repeat(shifts, sizes) + np.arange(sizes.sum())], sizes)

    def logits(self, weights: np.ndarray) -> np.ndarray:
        return (self.tiles @ weights.astype(np.float32)).astype(np.float64)

    def mean(self, of_tiles: np.ndarray) -> np.ndarray:
        return np.add.reduceat(of_tiles, self.starts) / self.sizes[:, None].astype(of_tiles.dtype)

    def highest(self, of_tiles: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(of_tiles, self.starts)

    def for_tiles(self, of_cores: np.ndarray) -> np.ndarray:
        return np.repeat(of_cores, self.sizes, axis=0)


@dataclass(frozen=True)
class Fit:
    """`weights` are (coordinates, classes). `background` is the class that any other overrules in a core, if any."""

    weights: np.ndarray
    background: int | None
    loss: float


def fit_cores(bags: Bags, targets: np.ndarray, background: int | None, start: np.ndarray | None = None) -> Fit:
    """`targets` has each core's probability of each class. The weights are drawn towards `start`, or else zero."""
    shape = bags.tiles.shape[1], targets.shape[1]
    centre = np.zeros(shape) if start is None else start
    penalty = _PENALTY if start is None else _PENALTY + _FIRST_PENALTY / len(targets) ** 2
    # A tile's lead is over the background or, without one, over the mean of the classes.
    reference = np.full(shape[1], 1 / shape[1]) if background is None else np.eye(shape[1])[background]
    to_leads = np.eye(shape[1]) - reference[:, None]

    def loss_and_slope(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(shape)
        logits, shares = _soft_maximum(bags, bags.logits((centre + change) @ to_leads))
        probabilities = softmax(logits)
        loss = -(targets * np.log(probabilities + 1e-300)).sum() + penalty / 2 * (change**2).sum()
        of_tiles = (shares * bags.for_tiles(probabilities - targets)).astype(np.float32)
        return loss, (bags.tiles.T @ of_tiles @ to_leads.T + penalty * change).ravel()

    best = minimize(
        loss_and_slope, np.zeros(centre.size), jac=True, method="L-BFGS-B", options={"maxiter": _MOST_STEPS}
    )
    return Fit(centre + best.x.reshape(shape), background, best.fun)


def _soft_maximum(bags: Bags, leads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each core's tiles (log-sum-exp pooling; Pinheiro and Collobert 2015), and each tile's share in it."""
    highest = bags.highest(leads)
    raised = np.exp(_SHARPNESS * (leads - bags.for_tiles(highest)))
    means = bags.mean(raised)
    return highest + np.log(means) / _SHARPNESS, raised / bags.for_tiles(means * bags.sizes[:, None])


def layers_of(fit: Fit, weighs_tiles: bool) -> tuple[np.ndarray, Linear | None]:
    """As a head holds it: the weights of a tile's coordinates, and the layer that weighs the tiles of a core."""
    if not weighs_tiles:
        return fit.weights, None
    each = np.eye(fit.weights.shape[1])
    weight = np.vstack([(1 - _SHARE_OF_HIGHEST) * each, _SHARE_OF_HIGHEST * each])
    bias = np.zeros(len(each))
    if fit.background is not None:  # it has what the other classes leave
        weight[:, fit.background] = -np.delete(weight, fit.background, axis=1).sum(1)
        bias[fit.background] = 1
    return _TILE_FACTOR * fit.weights, Linear(weight, bias).times(_CORE_FACTOR)


def core_probabilities(bags: Bags, weights: np.ndarray, cores: Linear | None) -> np.ndarray:
    """What `Head.core_probabilities` gives for each core, from `layers_of`."""
    scores = softmax(np.asfortranarray(bags.logits(weights)))  # sums over a few classes are far faster by columns
    if not cores:
        return scores
    return softmax(np.asfortranarray(cores(np.hstack([bags.mean(scores), bags.highest(scores)]))))
