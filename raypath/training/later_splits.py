"""Split the slides that a segmenter goes on learning from, so that no member validates on whom it has learned from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raypath.models.bundle import Bundle
from raypath.models.exposure import TRAINED, Core
from raypath.recipes.schema import Recipe
from raypath.training.splits import (
    ALWAYS_TRAINS,
    Split,
    counts_by_patient,
    draw_split_to_adapt,
    group_patients,
    pack,
    part_shares,
    patient_notes,
)

_VALIDATES = 1  # the part that does so in a single split


def split_after(parent: Bundle, slides: Sequence[Core], regions: np.ndarray, recipe: Recipe) -> Split:
    """The parent's patients keep their folds, and new ones are dealt out. `regions` is as for `split_slides`.

    Where the parent's folds cannot all be filled, the new patients get fewer of their own, and the parent's always
    train. All do so if a fold would otherwise train without the target, and learn to find none.
    """
    groups = group_patients(slides)
    is_known = np.isin(groups, groups[[parent.seen.knows(slide) for slide in slides]])
    new = np.flatnonzero(~is_known)
    folds = len(parent.seen.trained)
    parts = np.full(len(slides), ALWAYS_TRAINS)
    if (recipe.folds, recipe.test_fold) == (parent.recipe.folds, parent.recipe.test_fold):
        parts[is_known] = _earlier_parts(parent, slides, groups)[is_known]

    validating_parts = range(folds) if folds > 1 else [_VALIDATES]
    if np.isin(validating_parts, parts).all():
        parts[new] = _dealt(regions[new], groups[new], folds, recipe)
    elif len(new):
        drawn = draw_split_to_adapt(groups[new], regions[new], recipe, recipe.target_index)
        if not drawn.holds_out or drawn.folds != folds:
            parts[:] = ALWAYS_TRAINS
        parts[new] = drawn.parts
    else:
        parts[:] = ALWAYS_TRAINS
    split = Split(parts, patient_notes(slides, "slide"), recipe.test_fold)
    has_target = regions[:, recipe.target_index] > 0
    if all(has_target[split.roles(fold)[0]].any() for fold in range(split.folds)):
        return split
    return replace(split, parts=np.full(len(slides), ALWAYS_TRAINS))


def _earlier_parts(parent: Bundle, slides: Sequence[Core], groups: np.ndarray) -> np.ndarray:
    """For each slide that the parent knows, the one part that its patient was in. Without one, it always trains."""
    parts_of_group: dict[int, set[int]] = {}
    for slide, group in zip(slides, groups.tolist(), strict=True):
        if not parent.seen.knows(slide):
            continue
        folds, exposure = parent.seen.folds_for(slide)
        part = folds[0] if len(parent.seen.trained) > 1 else _VALIDATES
        is_in_one = exposure != TRAINED and len(folds) == 1
        parts_of_group.setdefault(group, set()).add(part if is_in_one else ALWAYS_TRAINS)
    agreed = {group: parts.pop() for group, parts in parts_of_group.items() if len(parts) == 1}
    return np.array([agreed.get(group, ALWAYS_TRAINS) for group in groups.tolist()])


def _dealt(regions: np.ndarray, groups: np.ndarray, folds: int, recipe: Recipe) -> np.ndarray:
    """A part for each slide. Some parts may get none."""
    _, patients = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(recipe.training.seed)
    return pack(counts_by_patient(regions, patients), part_shares(folds), rng, recipe.target_index)[patients]
