"""Plan the members of an ensemble, and train those of one network, fold and seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from raypath.models.bundle import Member
from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, MAIN, Recipe
from raypath.store.files import write_atomic
from raypath.store.output import PRIVATE
from raypath.training.features import stored_tiles
from raypath.training.kernel import fit_head
from raypath.training.splits import Split
from raypath.training.trial import Features, Fitted, Report, Task

Spec = dict[str, Any]

FROZEN_ENCODER = "encoder.safetensors"
START_FOLDER = f"{PRIVATE}/start"


@dataclass(frozen=True)
class TrainingData:
    """`cores` is their features for a frozen encoder, and else their stored images."""

    folder: Path
    recipe: Recipe
    specs: Mapping[str, Spec]
    split: Split
    labels: np.ndarray
    cores: Features | Sequence[bytes]


def start_file(recipe: Recipe, network: str) -> str | None:
    """Where the weights that a network starts from are kept. None for one that starts at random in each trial."""
    settings = recipe.network
    if settings.frozen:
        return FROZEN_ENCODER
    pretrained = settings.encoder != CAPSNET and (settings.pretrained or settings.weights)
    return f"{START_FOLDER}/{network}.safetensors" if pretrained else None


def plan_trials(recipe: Recipe, folds: int) -> dict[str, dict[str, Any]]:
    """The parameters of each trial, by its name. Folds and seeds count from 1."""
    return {
        f"{network}-fold{fold}-seed{seed}".removeprefix(f"{MAIN}-"): {"network": network, "fold": fold, "seed": seed}
        for network in variants(recipe)
        for fold in range(1, folds + 1)
        for seed in range(1, recipe.seeds + 1)
    }


def members_of(name: str, trial: Mapping[str, Any], recipe: Recipe, spec: Spec) -> list[Member]:
    """What one trial makes: a member, or one for each snapshot that is kept. `recipe` is the network's own."""
    snapshots = 1 if recipe.network.frozen else recipe.training.snapshots
    kept = range(1, snapshots + 1)[-recipe.training.keep_snapshots :]
    members = []
    for member in [f"{name}-snapshot{number}" for number in kept] if snapshots > 1 else [name]:
        encoder = FROZEN_ENCODER if recipe.network.frozen else f"members/{member}.encoder.safetensors"
        place = (trial["network"], trial["fold"] - 1, trial["seed"] - 1)
        members.append(Member(member, *place, spec, encoder, f"members/{member}.safetensors"))
    return members


def train_members(trial: dict[str, Any], data: TrainingData, report: Report, threads: int) -> None:
    recipe, spec = variants(data.recipe)[trial["network"]], data.specs[trial["network"]]
    train, validation, _ = data.split.roles(trial["fold"] - 1)
    task = make_task(recipe, data.labels, train, validation, (trial["fold"], trial["seed"]), data.split.has_test)
    fitted = fit(task, recipe, spec, data.cores, data.folder, trial["network"], report, threads)
    for member, one in zip(members_of(trial["name"], trial, recipe, spec), fitted, strict=True):
        if one.encoder:
            write_atomic(data.folder / member.encoder, one.encoder)
        write_atomic(data.folder / member.head, save(one.head))


def make_task(
    recipe: Recipe, labels: np.ndarray, train: np.ndarray, validation: np.ndarray, seeds: Sequence[int], refit: bool
) -> Task:
    seed = int(np.random.SeedSequence([recipe.training.seed, *seeds]).generate_state(1)[0])
    background = recipe.classes.index(recipe.background) if recipe.background else None
    return Task(labels, len(recipe.classes), train, validation, seed, refit, background)


def fit(
    task: Task,
    recipe: Recipe,
    spec: Spec,
    cores: Features | Sequence[bytes],
    folder: Path,
    network: str,
    report: Report,
    threads: int,
) -> Iterator[Fitted]:
    if isinstance(cores, Features):
        return iter([fit_head(task, recipe.training, cores, report)])
    import torch

    from raypath.models.encoder import build_encoder, load_encoder
    from raypath.training.loop import fit_network

    torch.set_num_threads(threads)
    torch.manual_seed(task.seed)
    encoder = load_encoder(spec, folder / start) if (start := start_file(recipe, network)) else build_encoder(spec)
    used = np.flatnonzero(task.train | task.validation)
    tiles, owners = stored_tiles([cores[index] for index in used.tolist()], recipe)
    return fit_network(task, recipe, encoder, spec["width"], tiles, used[owners], report)
