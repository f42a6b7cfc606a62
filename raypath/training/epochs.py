"""Which epochs of a training are kept. The loop, and whatever reports on it, follow this one rule."""

import math
from collections.abc import Sequence

from raypath.recipes.schema import Recipe

Scores = dict[str, float]


def criteria(recipe: Recipe, epoch: int, scores: Scores) -> Scores:
    """What an epoch, from 1, counts for. For each name, the first epoch with the least value becomes a member."""
    settings = recipe.training
    if recipe.task == "segment":
        values = {name.removeprefix("v_"): value for name, value in scores.items() if name.startswith("v_")}
        return values or {"": scores["validation_loss"]}
    if settings.snapshots == 1 or recipe.shares_encoder:
        return {"": scores["validation_loss"]}
    cycles, left = divmod(epoch, settings.epochs)
    return {f"snapshot{cycles}": 0} if not left and cycles > settings.snapshots - settings.keep_snapshots else {}


def kept_epochs(recipe: Recipe, history: Sequence[Scores]) -> list[int]:
    """The epoch of each member, had the training ended here. Before the first snapshot that is the latest."""
    best: dict[str, tuple[float, int]] = {}
    for epoch, scores in enumerate(history, 1):
        for name, value in criteria(recipe, epoch, scores).items():
            best[name] = min(best.get(name, (math.inf, epoch)), (value, epoch))
    return [epoch for _, epoch in best.values()] or [len(history)]
