"""Plan the members of an ensemble, and train those of one network, fold and seed."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from raypath.io.files import write_atomic, write_json
from raypath.models.bundle import Bundle, Member
from raypath.models.heads import Head
from raypath.models.inputs import resized
from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, MAIN, SE_RESNET, Recipe
from raypath.store.output import PRIVATE, TRIALS
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.features import stored_tiles
from raypath.tasks.classify.kernel import fit_head
from raypath.tasks.segment.crops import Crops
from raypath.tasks.segment.stitching import Segmenter
from raypath.training.splits import Split
from raypath.training.trial import Features, Fitted, Report, Task

Spec = dict[str, Any]
# Of cores, their features for a frozen encoder and else their stored images; or crops of annotated slides.
Examples = Features | Sequence[bytes] | Crops

FROZEN_ENCODER = "encoder.safetensors"
START_FOLDER = f"{PRIVATE}/start"


@dataclass(frozen=True)
class TrainingData:
    folder: Path
    recipe: Recipe
    specs: Mapping[str, Spec]
    split: Split
    labels: np.ndarray
    cores: Examples
    samples: Sequence[bytes] = ()  # images held out of the first fold, to check a frozen encoder's precision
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


def train_members(trial: dict[str, Any], data: TrainingData, report: Report, threads: int) -> None:
    """Write a trial's members, and list them for `read_members`. An epoch that is chosen twice is stored once."""
    name, network = trial["name"], trial["network"]
    recipe, spec = variants(data.recipe)[network], data.specs[network]
    train, validation, _ = data.split.roles(trial["fold"] - 1)
    task = make_task(recipe, data.labels, train, validation, (trial["fold"], trial["seed"]), data.split.has_test)
    task = replace(task, threads=threads, checkpoint=data.folder / START_FOLDER / f"{name}.checkpoint")
    start = data.folder / file if (file := start_file(recipe, network)) else None
    if data.teacher:
        task = replace(task, teacher=_answers(data.teacher, spec, threads))
        if (first := data.teacher.members[0]).spec == spec and not start:
            start = data.teacher.folder / first.encoder
    members = []
    for one in fit(task, recipe, spec, data.cores, start, report):
        names = [f"{name}-{criterion}".rstrip("-") for criterion in one.chosen_by]
        head = f"members/{names[0]}.safetensors"
        encoder = f"members/{names[0]}.encoder.safetensors" if one.encoder else FROZEN_ENCODER
        if one.encoder:
            write_atomic(data.folder / encoder, one.encoder)
        elif data.samples and trial["fold"] == trial["seed"] == 1:
            one.head.update(_approve_frozen(data, spec, one.head, threads))
        write_atomic(data.folder / head, save(one.head))
        for title, criterion in zip(names, one.chosen_by, strict=True):
            alpha = float(criterion.removeprefix("alpha")) if criterion.startswith("alpha") else None
            place = (network, trial["fold"] - 1, trial["seed"] - 1)
            members.append(asdict(Member(title, *place, spec, encoder, head, alpha, one.epoch)))
    if members:  # of several workers, only the first has any
        write_json(data.folder / TRIALS / f"{name}.members", members)


def _answers(teacher: Bundle, spec: Spec, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    """The teacher's probabilities for a batch, in the shape of the labels of the student whose `spec` is given."""
    if teacher.recipe.task == "segment":
        return partial(Segmenter(teacher, threads).cells, stride=spec["stride"])
    # The student's tiles are shrunk already, but may be of another size than the teacher's.
    model = Model(replace(teacher, recipe=teacher.recipe.model_copy(update={"downsample": 1})), threads)
    return lambda tiles: model.predict(resized(list(tiles), model.size_px)).astype(np.float32)


def _approve_frozen(data: TrainingData, spec: Spec, head: Head, threads: int) -> Head:
    import torch

    from raypath.models.encoder import load_encoder
    from raypath.training.precision import approve_classifier

    torch.set_num_threads(threads)
    encoder = load_encoder(spec, data.folder / FROZEN_ENCODER)
    return approve_classifier(encoder, spec, head, stored_tiles(data.samples, data.recipe)[0])


def member_files(name: str, recipe: Recipe) -> list[str]:
    """All that a trial may write."""
    settings = recipe.training
    criteria = ["", *(f"alpha{alpha:g}" for alpha in settings.alphas)]
    criteria += [f"snapshot{number}" for number in range(2, settings.snapshots + 1)]
    names = [f"{name}-{criterion}".rstrip("-") for criterion in [*criteria, "snapshot1"]]
    return [f"members/{one}{ending}.safetensors" for one in names for ending in ("", ".encoder")]


def read_members(folder: Path, trial: str) -> list[Member]:
    return [Member(**member) for member in json.loads((folder / TRIALS / f"{trial}.members").read_bytes())]


def make_task(
    recipe: Recipe, labels: np.ndarray, train: np.ndarray, validation: np.ndarray, seeds: Sequence[int], refit: bool
) -> Task:
    seed = int(np.random.SeedSequence([recipe.training.seed, *seeds]).generate_state(1)[0])
    background = recipe.classes.index(recipe.background) if recipe.background else None
    task = Task(labels, len(recipe.classes), train, validation, seed, refit, background)
    return replace(task, classifies=recipe.task == "classify")


def fit(
    task: Task, recipe: Recipe, spec: Spec, cores: Examples, start: Path | None, report: Report
) -> Iterator[Fitted]:
    if isinstance(cores, Features):
        return iter([fit_head(task, recipe.training, cores, report)])
    import torch

    from raypath.models.encoder import build_encoder, load_encoder
    from raypath.tasks.classify.fine_tuning import fit_classifier
    from raypath.tasks.segment.fitting import fit_segmenter

    torch.set_num_threads(task.threads)
    torch.set_flush_denormal(True)  # weights that decay to nearly 0 would otherwise slow a CPU tenfold
    torch.manual_seed(task.seed)
    task = replace(task, spec=spec)
    encoder: Any = load_encoder(spec, start) if start else build_encoder(spec)
    if isinstance(cores, Crops):
        return fit_segmenter(task, recipe, encoder, cores, report)
    used = np.flatnonzero(task.train | task.validation)
    tiles, owners = stored_tiles([cores[index] for index in used.tolist()], recipe)
    return fit_classifier(task, recipe, encoder, tiles, used[owners], report)
