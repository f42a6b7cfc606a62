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
from raypath.training.origins import origin_of, parent_member
from raypath.training.splits import Split
from raypath.training.trial import FitPlan, Fitted, Learner, ReportScores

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
    parent: Bundle | None = None  # the model that is adapted
    patients: np.ndarray | None = None  # with a `parent`, a number for each sample's patient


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
    """Write a trial's members, and list them for `read_members`. `trial` is its name and its row of `plan_trials`."""
    name, network, fold, seed = trial["name"], trial["network"], trial["fold"], trial["seed"]
    recipe = variants(data.recipe)[network]
    spec = data.specs[network]
    train, validation, _ = data.split.roles(fold - 1)
    plan = replace(
        plan_fit(recipe, data.labels, train, validation, (fold, seed), refit=data.split.has_test),
        spec=spec,
        start=_start(data, recipe, network),
        threads=threads,
        checkpoint=data.folder / START_FOLDER / f"{name}.checkpoint",
        is_first=fold == 1 and seed == 1,
    )
    if data.parent:
        source = parent_member(data.parent, network, fold - 1, seed - 1)
        origin = origin_of(data.parent, source, recipe)
        plan = replace(plan, start=data.parent.folder / source.encoder, origin=origin, patients=data.patients)
    shares_encoder = recipe.shares_encoder and bool(spec.kind)
    members = []
    for fitted in data.learner.fit(plan, recipe, report):
        # An epoch that several criteria have chosen is stored once, and is a member for each.
        encoder, head = _write_weights(data.folder, _member_name(name, fitted.chosen_by[0]), fitted, shares_encoder)
        for criterion in fitted.chosen_by:
            alpha = float(criterion.removeprefix("alpha")) if criterion.startswith("alpha") else None
            title = _member_name(name, criterion)
            members.append(Member(title, network, fold - 1, seed - 1, spec, encoder, head, alpha, fitted.epoch))
    if members:  # of several workers, only the first has any
        write_json(data.folder / TRIALS / f"{name}.members", [member.to_json() for member in members])


def _member_name(trial: str, criterion: str) -> str:
    return f"{trial}-{criterion}" if criterion else trial


def _write_weights(folder: Path, name: str, fitted: Fitted, shares_encoder: bool) -> tuple[str, str]:
    """Gives the files of the member's encoder and of its head."""
    head = f"members/{name}.safetensors"
    if fitted.encoder:
        encoder = f"members/{name}.encoder.safetensors"
        write_atomic(folder / encoder, fitted.encoder)
    elif shares_encoder:
        encoder = FROZEN_ENCODER
    else:  # a member without a network is only its head
        encoder = head
    write_atomic(folder / head, save(fitted.head.to_arrays()))
    return encoder, head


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
    alphas = [f"alpha{alpha:g}" for alpha in settings.alphas]
    snapshots = [f"snapshot{number}" for number in range(1, settings.snapshots + 1)]
    members = [_member_name(name, criterion) for criterion in ("", *alphas, *snapshots)]
    return [f"members/{member}{ending}.safetensors" for member in members for ending in ("", ".encoder")]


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
    if not plan.start:
        return build_encoder(plan.spec)
    if plan.origin and plan.spec.segments:  # its last layer is as yet for the classes of the origin
        return load_encoder(plan.origin.spec, plan.start)
    return load_encoder(plan.spec, plan.start)
