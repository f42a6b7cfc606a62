"""Train one member of the ensemble and save it; and join the members' held-out scores into results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from raypath.inference.decision import decide
from raypath.models.bundle import Member
from raypath.models.exposure import HELD_OUT, VALIDATION
from raypath.recipes.schema import Recipe
from raypath.store.files import write_atomic
from raypath.store.output import PRIVATE
from raypath.training.kernel import fit_head
from raypath.training.splits import Split
from raypath.training.trial import Report, Task, tile_scores

Record = dict[str, Any]

FROZEN_ENCODER = "encoder.safetensors"
START_ENCODER = f"{PRIVATE}/start/encoder.safetensors"


@dataclass(frozen=True)
class TrainingData:
    """`tiles` is a matrix of features for a frozen encoder, and stored images otherwise. See `features.gather`."""

    folder: Path
    recipe: Recipe
    members: Sequence[Member]
    split: Split
    labels: np.ndarray
    tiles: Any
    owners: np.ndarray
    plain: np.ndarray


def plan_members(recipe: Recipe, folds: int, spec: dict[str, Any]) -> list[Member]:
    members = []
    for fold in range(folds):
        for seed in range(recipe.seeds):
            name = f"fold{fold + 1}-seed{seed + 1}"
            encoder = FROZEN_ENCODER if recipe.network.frozen else f"members/{name}.encoder.safetensors"
            members.append(Member(name, fold, seed, spec, encoder, f"members/{name}.safetensors"))
    return members


def train_member(params: dict[str, Any], data: TrainingData, report: Report, threads: int) -> dict[str, float]:
    member = next(member for member in data.members if member.name == params["name"])
    recipe = data.recipe
    seed = int(np.random.SeedSequence([recipe.training.seed, member.fold, member.seed]).generate_state(1)[0])
    task = Task(data.labels, len(recipe.classes), *data.split.roles(member.fold), seed)
    if recipe.network.frozen:
        fitted = fit_head(task, recipe.training, data.tiles, data.owners, data.plain, report)
    else:
        import torch

        from raypath.models.encoder import Encoder, load_encoder
        from raypath.training.loop import fit_network

        torch.set_num_threads(threads)
        torch.manual_seed(seed)
        pretrained = recipe.network.pretrained or recipe.network.weights
        encoder = load_encoder(member.spec, data.folder / START_ENCODER) if pretrained else Encoder(member.spec)
        fitted = fit_network(task, recipe.training, encoder, data.tiles, data.owners, report)
    if fitted.encoder:
        write_atomic(data.folder / member.encoder, fitted.encoder)
    write_atomic(data.folder / member.head, save(fitted.head))
    write_atomic(_scores_file(data.folder, member), save({"scores": fitted.scores, "owners": fitted.owners}))
    return tile_scores(np.log(fitted.scores + 1e-12), data.labels[fitted.owners], "held_out")


def out_of_fold(
    folder: Path, recipe: Recipe, members: Sequence[Member], cores: Sequence[Record], split: Split
) -> list[Record]:
    """The result of each core from the members that held it out."""
    results = {}
    for fold in range(split.folds):
        saved = [load_file(_scores_file(folder, member)) for member in members if member.fold == fold]
        scores = np.mean([one["scores"] for one in saved], 0)
        indices, starts = np.unique(saved[0]["owners"], return_index=True)
        origin = {"exposure": HELD_OUT if split.has_test else VALIDATION, "members": len(saved)}
        for index, tiles in zip(indices, np.split(scores, starts[1:]), strict=True):
            results[index] = cores[index] | decide(tiles, recipe, cores[index]["expected_label"]) | origin
    return [results[index] for index in sorted(results)]


def _scores_file(folder: Path, member: Member) -> Path:
    return folder / PRIVATE / "trials" / f"{member.name}.safetensors"
