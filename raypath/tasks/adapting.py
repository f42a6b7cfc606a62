"""What `run train --model` starts from: a model's recipe, fitted to a dataset of another site."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.models.bundle import Bundle
from raypath.recipes.load import Settings, flatten, load_recipe, parse_settings, variants
from raypath.recipes.schema import CAPSNET, QUICK, Recipe
from raypath.recipes.unused import require_used
from raypath.slides.reader import MAX_FINER
from raypath.store.dataset import (
    LABELLED_SHARE,
    Dataset,
    failure_notes,
    is_same_resolution,
    open_datasets,
    require_resolution,
    training_datasets,
)
from raypath.store.labels import label_files
from raypath.store.manifest import Inputs
from raypath.tasks.lookup import task_of
from raypath.tasks.study import Study, checked_for_training, quick_settings, with_fewer_samples
from raypath.words import command, listed, some

_ADAPTED = "-adapted"  # ends the recipe name of an adapted model
# The weights were learned for these settings, and for all below them.
_FIXED_KEYS = ("task", "mpp", "size", "downsample", "gamma_correction", "network", "networks", "flows")
_FIXED_IN_HEADS = ("training.kernel_gamma", "training.calibrate")
_FREE_KEYS = ("network.frozen_stages",)


def open_adaptation(parent: Bundle, datasets: Inputs, labels: Inputs | None, settings: Settings, quick: bool) -> Study:
    """Raises UsageError."""
    opened = open_datasets(datasets, with_corrections=True)
    added = _earlier_datasets(parent, opened)
    if added:
        opened = open_datasets([*added, *(dataset.folder for dataset in opened)], with_corrections=True)
    task = task_of(parent.recipe)
    task.check_datasets(opened, parent.recipe)
    if not _scans_are_coarser(opened, parent.recipe.mpp):
        require_resolution(opened[0], parent.recipe.mpp, "the model")

    base = load_recipe(_inherited(parent.recipe), task.adapting_settings(parent.recipe, opened[0].recipe))
    in_full = load_recipe(base, settings)
    _require_same_networks(base, in_full)
    recipe = in_full = checked_for_training(in_full)
    unused = require_used("train", in_full, None, settings)
    if quick:
        shortened = load_recipe(base, quick_settings(base) | _without_fixed(task.quick_settings(base, settings)))
        recipe = checked_for_training(load_recipe(shortened, settings))

    found = task.samples_to_adapt(opened, label_files(labels), recipe, parent)
    notes = [*failure_notes(opened), *unused, *_notes(parent, recipe), *found.notes, *found.split.notes]
    if added:
        notes.insert(0, f"So that it does not forget, the model also learns again from {some(added)}.")
    study = Study(task, opened, recipe, found.samples, found.split, notes, parent=parent)
    return with_fewer_samples(study, found.quick_count) if quick else study


def _earlier_datasets(parent: Bundle, given: Sequence[Dataset]) -> list[Path]:
    """Where only corrections are given, the datasets that the parent learned from and that are still in their place."""
    slides = (source for dataset in given for source in dataset.sources())
    if not all(LABELLED_SHARE in slide.options for slide in slides):
        return []
    if not is_same_resolution(given[0].recipe.mpp, parent.recipe.mpp):
        return []
    named = {str(dataset.folder.resolve()) for dataset in given}
    return [folder for folder in training_datasets(parent.folder, given[0].job) if str(folder) not in named]


def require_model_resolution(datasets: Sequence[Dataset], mpp: float, model: PathLike) -> None:
    """Raises UsageError, which names the way forward: to cut the slides again if they allow it, or else to adapt."""
    if _scans_are_coarser(datasets, mpp):
        adapting = command("run", "train", *(dataset.folder for dataset in datasets), "--model", model, "--out", "NEW")
        raise UsageError(
            f"{datasets[0].folder} is at {datasets[0].recipe.mpp} µm/px, but the model is at {mpp} µm/px, which is "
            f"finer than the scans. Adapt the model to them, with some labels or outlines: {adapting}"
        )
    require_resolution(datasets[0], mpp, "the model")


def _scans_are_coarser(datasets: Sequence[Dataset], mpp: float) -> bool:
    """Whether some of the datasets' slides could not be cut at `mpp`."""
    if datasets[0].recipe.mpp < mpp or is_same_resolution(datasets[0].recipe.mpp, mpp):
        return False
    scans = (slide.facts.get("slide_mpp", 0) for dataset in datasets for slide in dataset.ledger.slides())
    return any((1 - MAX_FINER) * scan_mpp > mpp for scan_mpp in scans)


def _inherited(parent: Recipe) -> Recipe:
    """The model holds its weights, so a file that they once came from is not looked for."""
    name = parent.name.removesuffix(QUICK).removesuffix(_ADAPTED)
    changes: dict[str, Any] = {
        "name": name + _ADAPTED + (QUICK if parent.name.endswith(QUICK) else ""),
        "description": f"It was adapted from {name}. Its training data and scores are those of the adaptation alone.",
        "tuned_on": None,
        "training.augmentation": parent.augmentation,
        "network.weights": None,
    }
    for network, own in parent.networks.items():
        if own.get("network", {}).get("weights"):
            changes[f"networks.{network}.network.weights"] = None
    return load_recipe(parent, changes)


def _is_fixed(key: str) -> bool:
    if key.startswith("networks.") and ".training." in key:
        return False
    return key.split(".")[0] in _FIXED_KEYS and key not in _FREE_KEYS


def _without_fixed(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in parse_settings(settings).items() if not _is_fixed(key)}


def _require_same_networks(base: Recipe, changed: Recipe) -> None:
    """Raises UsageError if the model's weights would not fit the `changed` recipe."""
    before, after = flatten(base.model_dump(mode="json")), flatten(changed.model_dump(mode="json"))
    keys = [key for key in after if after[key] != before.get(key)]
    fixed = [key for key in keys if _is_fixed(key) or (base.shares_encoder and key in _FIXED_IN_HEADS)]
    if fixed:
        raise UsageError(
            f"An adapted model keeps its {some(fixed)}. Leave that out of --set, or train anew without --model."
        )
    has_capsules = any(own.network.encoder == CAPSNET for own in variants(base).values())
    if has_capsules and changed.classes != base.classes:
        raise UsageError(f"{CAPSNET} has a capsule for each class, so the classes stay {', '.join(base.classes)}.")


def _notes(parent: Bundle, recipe: Recipe) -> list[str]:
    """On all in which the new model differs from its parent, other than by what it learns."""
    old = parent.recipe
    notes = []
    dropped = [name for name in old.classes if name not in recipe.classes]
    if dropped:
        notes.append(f"The model no longer knows {listed(dropped)}: such tissue will get one of the other classes.")
    added = [name for name in recipe.classes if name not in old.classes]
    if added:
        notes.append(f"The model did not know {listed(added)}, and learns that from this site alone.")
    if not is_same_resolution(recipe.mpp, old.mpp):
        how = "Its tiles cover as much tissue as before, with less detail."
        if recipe.learns_from_outlines:
            how = "It must learn the tissue at that scale from these outlines alone."
        notes.append(f"The adapted model is for {recipe.mpp:g} µm/px, where the first was for {old.mpp:g}. {how}")
    if not parent.seen.complete:
        notes.append(
            "The first model cannot tell whom it has learned from, so no patient counts as `held_out` or `unseen`. "
            "Scores are fair only if you know that it has seen none of these patients."
        )
    return notes
