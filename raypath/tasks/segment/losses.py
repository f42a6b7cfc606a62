"""Losses of segmenters. Arrays are (images, classes, rows, columns).

A cell's labels are the shares of it in each class. They sum to less than 1 where some of it is to be ignored.
`ruled_out` has the same shape. It is for cells of unknown class: the share of each that is known not to be in a class.
"""

import torch

from raypath.recipes.schema import Recipe

RuledOut = torch.Tensor | None

_EPSILON = 1e-7
_ALMOST_1 = 1 - 1e-6  # keeps a logarithm finite
_CELLS = (2, 3)
_BATCH = (0, *_CELLS)


def class_weights(recipe: Recipe) -> torch.Tensor:
    """They sum to 1. The paper's seven classes get 0.4 for the target and 0.1 each."""
    weights = torch.tensor([recipe.training.target_weight if name == recipe.target else 1.0 for name in recipe.classes])
    return weights / weights.sum()


def dice_loss(
    predicted: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, ruled_out: RuledOut = None
) -> torch.Tensor:
    """Equation 1 of Ambrosini et al. 2020, from -1 to 0."""
    return -_weighted(_dice(predicted, labels, ruled_out, _CELLS), weights).mean()


def specificity_loss(
    predicted: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, ruled_out: RuledOut = None
) -> torch.Tensor:
    """Equation 4, but over the cells that are not of the class: as printed, it is the negative predictive value."""
    negatives = _known(labels, ruled_out) - labels
    true_negatives = negatives * (1 - predicted)
    specificity = true_negatives.sum(_CELLS) / (negatives.sum(_CELLS) + _EPSILON)
    return -_weighted(specificity, weights).mean()


def selection_value(dice: float, specificity: float, alpha: float) -> float:
    """Equation 3: V, from the two losses."""
    return alpha * dice + (1 - alpha) * specificity


def dice_and_entropy(
    logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, ruled_out: RuledOut = None
) -> torch.Tensor:
    """Cross entropy, plus 1 less the weighted Dice of the whole batch. An image without a class then counts for it."""
    class_areas = labels.sum(_BATCH)
    log_predicted = logits.log_softmax(1)
    predicted = log_predicted.exp()
    log_likelihood, area = (labels * log_predicted).sum(), class_areas.sum()
    if ruled_out is not None:
        log_likelihood = log_likelihood + (ruled_out * torch.log1p(-_ALMOST_1 * predicted)).sum()
        area = area + ruled_out.sum()
    entropy = -log_likelihood / (area + _EPSILON)
    present = weights * (class_areas > 0)
    dice = _weighted(_dice(predicted, labels, ruled_out, _BATCH), present) / (present.sum() + _EPSILON)
    return entropy + 1 - dice


def _known(labels: torch.Tensor, ruled_out: RuledOut) -> torch.Tensor:
    """For each class, the share of a cell of which it is known whether it is in that class."""
    labelled = labels.sum(1, keepdim=True)
    return labelled if ruled_out is None else labelled + ruled_out


def _dice(predicted: torch.Tensor, labels: torch.Tensor, ruled_out: RuledOut, axes: tuple[int, ...]) -> torch.Tensor:
    """Of each class, pooled over `axes`. What is predicted where labels are ignored does not count."""
    overlap = (labels * predicted).sum(axes)
    sizes = (labels + predicted * _known(labels, ruled_out)).sum(axes)
    return 2 * overlap / (sizes + _EPSILON)


def _weighted(of_classes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Not as a matrix product, which autocast would round to bf16."""
    return (of_classes * weights).sum(-1)
