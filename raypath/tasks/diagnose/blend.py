"""Weigh the experts, and calibrate their blend, by what they said of slides that they had not learned from."""

import numpy as np

from raypath.models.heads import softmax

# An expert's weight falls by e for each 1 / (this × √slides) by which its loss is above the best one's. That is about
# one standard error of such a difference.
_STRICTNESS = 1.5
_FACTORS = np.geomspace(0.1, 10, 41)  # on logits, among which calibration chooses
_LEAST_SHARE = 1e-6  # so that there is always some attention to draw


def blend_experts(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The factor on each expert's logits. `logits` is (slides, experts, classes), and `weights` are the slides'.

    Picking the best of many experts on a hundred slides would mostly pick the luckiest. So all stay in the blend, each
    with its `prior`, and lose weight only as far as the evidence against them goes.
    """
    targets = _smoothed(labels, logits.shape[2])
    by_expert = logits.transpose(1, 0, 2)
    factors = np.array([_calibration(own, targets, weights) for own in by_expert])
    losses = _losses(by_expert * factors[:, None, None], targets) @ weights
    effective_slides = 1 / (weights @ weights)
    shares = prior * np.exp(-_STRICTNESS * np.sqrt(effective_slides) * (losses - losses.min()))
    blend = np.maximum(shares / shares.sum(), _LEAST_SHARE) * factors
    return blend * _calibration(np.tensordot(blend, by_expert, 1), targets, weights)


def _smoothed(labels: np.ndarray, classes: int) -> np.ndarray:
    """Platt's targets: a class of n slides without an error earns a confidence of (n + 1) / (n + 2), and no more."""
    doubt = (1 / (np.bincount(labels)[labels] + 2))[:, None]
    one_hot = np.eye(classes)[labels]
    return one_hot * (1 - doubt) + (1 - one_hot) * doubt / (classes - 1)


def _losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -(targets * np.log(softmax(logits) + 1e-12)).sum(-1)


def _calibration(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Temperature scaling."""
    return float(_FACTORS[np.argmin(_losses(logits * _FACTORS[:, None, None], targets) @ weights)])
