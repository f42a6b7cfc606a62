"""Losses of segmenters. Arrays are (images, classes, rows, columns).

A cell's labels are the shares of it in each class. They sum to less than 1 where some of it is to be ignored.
"""

import torch

from raypath.recipes.schema import Recipe

_EPSILON = 1e-7
_CELLS = (2, 3)


def class_weights(recipe: Recipe) -> torch.Tensor:
    """They sum to 1. The paper's seven classes get 0.4 for the target and 0.1 each."""
    weights = torch.tensor([recipe.training.target_weight if name == recipe.target else 1.0 for name in recipe.classes])
    return weights / weights.sum()


def dice_loss(predicted: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Equation 1 of Ambrosini et al. 2020, from -1 to 0."""
    sizes = (labels + predicted * labels.sum(1, keepdim=True)).sum(_CELLS)
    return -(2 * (labels * predicted).sum(_CELLS) / (sizes + _EPSILON) @ weights).mean()


def specificity_loss(predicted: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Equation 4, but over the cells that are not of the class: as printed, it is the negative predictive value."""
    others = labels.sum(1, keepdim=True) - labels
    return -((others * (1 - predicted)).sum(_CELLS) / (others.sum(_CELLS) + _EPSILON) @ weights).mean()


def selection_value(dice: float, specificity: float, alpha: float) -> float:
    """Equation 3: V, from the two losses."""
    return alpha * dice + (1 - alpha) * specificity


def dice_and_entropy(logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Cross entropy, plus 1 less the weighted Dice of the whole batch. An image without a class then counts for it."""
    labelled = labels.sum(1, keepdim=True)
    entropy = -(labels * logits.log_softmax(1)).sum() / (labelled.sum() + _EPSILON)
    predicted, axes = logits.softmax(1), (0, *_CELLS)
    dice = 2 * (labels * predicted).sum(axes) / ((labels + predicted * labelled).sum(axes) + _EPSILON)
    present = weights * (labels.sum(axes) > 0)
    return entropy + 1 - dice @ present / (present.sum() + _EPSILON)
