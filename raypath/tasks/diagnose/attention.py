"""Fit attention experts by gradient descent: all of them, for all inner folds, in one pass over the tiles."""

import math
from dataclasses import dataclass

import numpy as np

from raypath.recipes.schema import Recipe
from raypath.tasks.diagnose.head import ATTENTION_GAIN

_MOST_CLASSES_TRIED_AS_ABSENCE = 4  # the work grows with its square. Past it, only the first class is tried
_USUAL_SLIDES = 100  # `training.weight_decay` is for a study of this size. A larger one needs less
_WARM_UP = 0.3  # of the steps. Large first steps would fix attention on whatever the first batches happen to share
_BIAS_RATE = 5  # times the weights' learning rate, since a bias must offset the highest score of many tiles


@dataclass(frozen=True)
class KeptTiles:
    """`places` is (slides, tiles, axes). `log_counts` says how many of its slide's tiles each stands for.

    It is minus infinity where a slide has fewer tiles than there is room for.
    """

    places: np.ndarray
    log_counts: np.ndarray


@dataclass(frozen=True)
class AttentionFits:
    """`weight` is (axes, fits, experts, classes), `bias` lacks the first of those, and `logits` has slides there."""

    weight: np.ndarray
    bias: np.ndarray
    logits: np.ndarray


def scored_classes(classes: int) -> np.ndarray:
    """As (experts, classes). The first expert looks for tiles of every class; each other takes one for absence."""
    absent = np.eye(classes)[: classes if classes <= _MOST_CLASSES_TRIED_AS_ABSENCE else 1]
    return np.vstack([np.ones(classes), 1 - absent]).astype(np.float32)


def fit_attention(
    tiles: KeptTiles, labels: np.ndarray, weights: np.ndarray, recipe: Recipe, seed: int, start: AttentionFits | None
) -> AttentionFits:
    """`weights` is (slides, fits): each slide's part in each fit's loss, which is 0 where the fit holds it out."""
    import torch

    from raypath.models.encoder import best_device

    training, device = recipe.training, best_device()
    slides, _, axes = tiles.places.shape
    scored = torch.from_numpy(scored_classes(len(recipe.classes))).to(device)
    shape = (weights.shape[1], *scored.shape)
    first = start or AttentionFits(np.zeros((axes, *shape)), np.zeros(shape), np.zeros(0))
    weight, bias = (
        torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
        for values in (first.weight, first.bias)
    )
    places, log_counts = (torch.from_numpy(values).to(device) for values in (tiles.places, tiles.log_counts))
    targets = np.eye(len(recipe.classes))[labels][:, None, None] * weights[..., None, None] * slides
    weighted_targets = torch.tensor(targets, dtype=torch.float32, device=device)

    def logits_of(batch: np.ndarray) -> torch.Tensor:
        scores = (places[batch].float() @ (weight * scored).flatten(1)).transpose(1, 2).contiguous()
        attention = (ATTENTION_GAIN * scores + log_counts[batch, None]).softmax(2)
        return (attention * scores).sum(2).unflatten(1, shape) + bias * scored

    rate = training.learning_rate
    optimiser = torch.optim.Adam([{"params": [weight], "lr": rate}, {"params": [bias], "lr": _BIAS_RATE * rate}])
    steps = max(training.steps or 1, math.ceil(training.epochs * slides / training.batch_size))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / (_WARM_UP * steps), 2 * (1 - step / steps))
    )
    decay = training.weight_decay * (_USUAL_SLIDES / slides) ** 0.5
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        batch = rng.permutation(slides)[: training.batch_size]
        entropy = -(weighted_targets[batch] * logits_of(batch).log_softmax(-1)).sum() / len(batch)
        optimiser.zero_grad()
        (entropy + decay * weight.square().sum()).backward()
        optimiser.step()
        schedule.step()

    with torch.no_grad():
        batches = np.array_split(np.arange(slides), math.ceil(slides / training.batch_size))
        fitted = (weight * scored, bias * scored, torch.cat([logits_of(batch) for batch in batches]))
    return AttentionFits(*(values.cpu().numpy() for values in fitted))
