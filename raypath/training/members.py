"""Plan the members of an ensemble, and train those of one network, fold and seed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from raypath.io.files import write_atomic, write_json
from raypath.models.bundle import Bundle, Member
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, MAIN, SE_RESNET, Recipe
from raypath.store.output import PRIVATE, TRIALS
from raypath.training.splits import Split
from raypath.training.trial import FitPlan, Learner, ReportScores

FROZEN_ENCODER = "encoder.safetensors"
START_FOLDER = f"{PRIVATE}/start"


@dataclass(frozen=True)
class TrainingData:
    folder: Path
    recipe: Recipe
    specs: Mapping[str, NetworkSpec]
    split: Split
    labels: np.ndarray
    learner: Learner
    teacher: Bundle | None = None


def start_file(recipe: Recipe, network: str) -> str | None:
    """Where the weights that a network starts from are kept. None for one that starts at random in each trial."""
    settings = recipe.network
    if recipe.shares_encoder:
        return FROZEN_ENCODER
    pretrained = settings.encoder not in (CAPSNET, SE_RESNET) and (settings.pretrained or settings.weights)
    return f"{START_FOLDER}/{network}.safetensors" if pretrained else None


def plan_trials(recipe: Recipe, folds: int) -> dict[str, dict[str, Any]]:
    """The parameters of each trial, by its name. Folds and seeds count from 1."""
    return {
        f"{network}-fold{fold}-seed{seed}".removeprefix(f"{MAIN}-"): {"network": network, "fold": fold, "seed": seed}
        for network in variants(recipe)
        for fold in range(1, folds + 1)
        for seed in range(1, recipe.seeds + 1)
    }


def train_members(trial: dict[str, Any], data: TrainingData, report: ReportScores, threads: int) -> None:
    """Write a trial's members, and list them for `read_members`. An epoch that is chosen twice is stored once."""
    name, network = trial["name"], trial["network"]
    recipe, spec = variants(data.recipe)[network], data.specs[network]
    train, validation, _ = data.split.roles(trial["fold"] - 1)
    plan = plan_fit(recipe, data.labels, train, validation, (trial["fold"], trial["seed"]), data.split.has_test)
    checkpoint, is_first = data.folder / START_FOLDER / f"{name}.checkpoint", trial["fold"] == trial["seed"] == 1
    start = _start(data, recipe, network)
    plan = replace(plan, spec=spec, start=start, threads=threads, checkpoint=checkpoint, is_first=is_first)
    members = []
    for one in data.learner.fit(plan, recipe, report):
        names = [f"{name}-{criterion}".rstrip("-") for criterion in one.chosen_by]
        head = f"members/{names[0]}.safetensors"
        if one.encoder:
            encoder = f"members/{names[0]}.encoder.safetensors"
            write_atomic(data.folder / encoder, one.encoder)
        else:
            encoder = FROZEN_ENCODER if recipe.shares_encoder else head  # a member without a network is its head
        write_atomic(data.folder / head, save(one.head.to_arrays()))
        for title, criterion in zip(names, one.chosen_by, strict=True):
            alpha = float(criterion.removeprefix("alpha")) if criterion.startswith("alpha") else None
            place = (network, trial["fold"] - 1, trial["seed"] - 1)
            members.append(Member(title, *place, spec, encoder, head, alpha, one.epoch).to_json())
    if members:  # of several workers, only the first has any
        write_json(data.folder / TRIALS / f"{name}.members", members)


def _start(data: TrainingData, recipe: Recipe, network: str) -> Path | None:
    """A student that has no weights of its own starts as its teacher's first member, if it is the same network."""
    if file := start_file(recipe, network):
        return data.folder / file
    if data.teacher and data.teacher.members[0].spec == data.specs[network]:
        return data.teacher.folder / data.teacher.members[0].encoder
    return None


def member_files(name: str, recipe: Recipe) -> list[str]:
    """All that a trial may write."""
    settings = recipe.training
    criteria = ["", *(f"alpha{alpha:g}" for alpha in settings.alphas)]
    criteria += [f"snapshot{number}" for number in range(2, settings.snapshots + 1)]
    names = [f"{name}-{criterion}".rstrip("-") for criterion in [*criteria, "snapshot1"]]
    return [f"members/{one}{ending}.safetensors" for one in names for ending in ("", ".encoder")]


def read_members(folder: Path, trial: str) -> list[Member]:
    return [Member.from_json(member) for member in json.loads((folder / TRIALS / f"{trial}.members").read_bytes())]


def plan_fit(
    recipe: Recipe, labels: np.ndarray, train: np.ndarray, validation: np.ndarray, seeds: Sequence[int], refit: bool
) -> FitPlan:
    seed = int(np.random.SeedSequence([recipe.training.seed, *seeds]).generate_state(1)[0])
    background = recipe.classes.index(recipe.background) if recipe.background else None
    return FitPlan(labels, len(recipe.classes), train, validation, seed, refit, background)


def start_network(plan: FitPlan) -> Any:
    """The network with its first weights, in a process that is set up to train it."""
    import torch

    from raypath.models.encoder import build_encoder, load_encoder

    torch.set_num_threads(plan.threads)
    torch.set_flush_denormal(True)  # weights that decay to nearly 0 would otherwise slow a CPU tenfold
    torch.manual_seed(plan.seed)
    return load_encoder(plan.spec, plan.start) if plan.start else build_encoder(plan.spec)
