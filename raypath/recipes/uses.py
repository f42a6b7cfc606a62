"""Which jobs, and which kinds of training, read each key of a recipe.

A new key needs a row: here if every task reads it, and otherwise in its task's settings.py.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe
from raypath.recipes.tasks import settings_of, task_defaults

JobName = Literal["tile", "cores", "embed", "ihc", "tune", "train", "distill", "predict", "evaluate"]

CUTTING: tuple[JobName, ...] = ("tile", "cores")
TRAINING: tuple[JobName, ...] = ("tune", "train", "distill")
# A dataset hands its recipe on to the training, and a model hands it on to prediction and evaluation.
UP_TO_TRAINING: tuple[JobName, ...] = (*CUTTING, *TRAINING)
UP_TO_PREDICTION: tuple[JobName, ...] = (*UP_TO_TRAINING, "predict")
EVERY_JOB: tuple[JobName, ...] = (*UP_TO_PREDICTION, "evaluate")
# What changes a frozen encoder's features, or the time that a slide may take. `run embed` reads no other key.
_OF_EMBEDDING = (
    "mpp size stride overlap downsample gamma_correction slide_timeout_s training.seed network.encoder "
    "network.pretrained network.weights network.arguments network.mean network.std network.stages network.pooling "
    "network.input_size tissue.method tissue.min_fraction"
)
# `run ihc` reads these keys, and those of markers. Like a dataset's job, it takes `lossless` for --images.
_OF_IHC = "mpp lossless slide_timeout_s review.max_novelty"
MARKER_KEYS = ("compartment", "cells", "thresholds")


@dataclass(frozen=True)
class Condition:
    """Unless it `holds` of a network's recipe, the key is not read, and `otherwise` says why.

    It is asked in `jobs` only: before those, a later command can still make it hold.
    """

    holds: Callable[[Recipe], object]
    otherwise: str
    jobs: tuple[JobName, ...] = ("embed", *TRAINING, "predict")


@dataclass(frozen=True)
class Use:
    """`jobs` read the key, or hand it on to one that does, if all `conditions` hold."""

    conditions: tuple[Condition, ...] = ()
    jobs: tuple[JobName, ...] = UP_TO_TRAINING


def use(*conditions: Condition, jobs: tuple[JobName, ...] = UP_TO_TRAINING) -> Use:
    return Use(conditions, jobs)


def by_key(rows: Mapping[str, Use]) -> dict[str, Use]:
    """From rows that each name several keys. A key stands for all below it, such as `network.capsules.filters`."""
    return {key: shared for keys, shared in rows.items() for key in keys.split()}


NOT_FROZEN = Condition(lambda r: not r.network.frozen, "the encoder is frozen, unless network.frozen is false")
DESCENT = Condition(
    lambda r: not r.shares_encoder, "a frozen encoder's head is fitted in one step, unless network.frozen is false"
)
ENCODER = Condition(
    lambda r: r.network.encoder not in (CAPSNET, SE_RESNET),
    f"{CAPSNET} and {SE_RESNET} are built whole, from random weights, so it needs another network.encoder",
)
_SGD = Condition(lambda r: r.training.optimiser == "sgd", "it needs training.optimiser=sgd")
_INVERSE_TIME = Condition(lambda r: r.training.schedule == "inverse_time", "it needs training.schedule=inverse_time")
_ONE_PASS = Condition(lambda r: not r.training.steps, "training.steps fixes the length of an epoch, unless it is null")
_ONE_CYCLE = Condition(lambda r: r.training.snapshots == 1, "with several training.snapshots, every cycle is finished")
_NO_OVERLAP = Condition(lambda r: r.overlap is None, "overlap sets the step, unless it is null", ("embed", "predict"))

_SHARED_ROWS = {
    "name description tuned_on task mpp size lossless folds test_fold seeds search": use(),
    "stride": use(_NO_OVERLAP, jobs=UP_TO_PREDICTION),
    "slide_timeout_s review.max_novelty review.min_sharpness": use(jobs=UP_TO_PREDICTION),
    " ".join(MARKER_KEYS): use(jobs=("ihc",)),
    "classes target": use(jobs=EVERY_JOB),
    "network.encoder network.frozen training.augmentation training.balance training.seed": use(),
    "network.pretrained network.weights network.arguments network.mean network.std network.stages": use(ENCODER),
    # Whole networks
    "training.epochs training.steps training.batch_size training.precision training.workers": use(DESCENT),
    "training.optimiser training.learning_rate training.weight_decay": use(DESCENT),
    "training.schedule training.warmup_steps training.snapshots": use(DESCENT),
    "training.max_steps": use(DESCENT, _ONE_PASS),
    "training.momentum": use(DESCENT, _SGD),
    "training.rate_decay": use(DESCENT, _INVERSE_TIME),
    "training.patience": use(DESCENT, _ONE_CYCLE),
}


@cache
def uses_of(task: str) -> dict[str, Use]:
    """Of every key, in a recipe of that task. Those that belong to other tasks are never read."""
    uses: dict[str, Use] = {}
    every_task = [settings_of(name) for name in task_defaults()]
    for other in every_task:
        for key, theirs in other.uses.items():
            owners = ", and of ".join(owner.title for owner in every_task if key in owner.uses)
            uses[key] = use(Condition(lambda r: False, f"it is a setting of {owners}", EVERY_JOB), jobs=theirs.jobs)
    uses |= by_key(_SHARED_ROWS) | dict(settings_of(task).uses)
    readers: dict[JobName, str] = {"embed": _OF_EMBEDDING, "ihc": _OF_IHC}
    for job, keys in readers.items():
        uses |= {key: replace(uses[key], jobs=(*uses[key].jobs, job)) for key in keys.split()}
    return uses
