"""What each task says of its recipes. A task keeps that in the settings.py and defaults.yaml beside its code.

Those two files are found by their place, so that reading a recipe imports none of a task's networks or reports.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raypath.recipes.schema import Recipe
    from raypath.recipes.uses import Use

PLAIN_TILING = "tile"  # stands for the task in a recipe that trains nothing

Scores = dict[str, float]


def least_loss(recipe: "Recipe", epoch: int, scores: Scores) -> Scores:
    return {"": scores["validation_loss"]}


@dataclass(frozen=True)
class TaskSettings:
    """The defaults suit a task that has no keys of its own, and so needs no settings.py."""

    # Ends "it is a setting of", when a recipe of another task changes one of its keys.
    title: str = ""
    # The job, `tile`, `cores` or `embed`, that takes this task's keys and hands them on to the training.
    dataset_job: str | None = None
    # If that job's datasets are trained on without a --recipe, the one that stands in.
    usual_recipe: str | None = None
    # The keys that a training takes from its dataset, whatever its recipe says.
    dataset_keys: tuple[str, ...] = ("mpp", "size", "stride")
    # What reads each key that is the task's own, or that it reads in its own way.
    uses: Mapping[str, "Use"] = field(default_factory=dict)
    # A sentence, with the fix, for each way in which a recipe's keys cannot go together.
    contradictions: Callable[["Recipe"], Iterable[str]] = lambda recipe: ()
    # What an epoch, from 1, counts for. For each name, the first epoch with the least value becomes a member.
    criteria: Callable[["Recipe", int, Scores], Scores] = least_loss
    # With a frozen encoder, whether its features are computed once and each member is only a head on them.
    fits_heads: bool = False
    # Whether its network ends in a decoder, which gives a class to each cell of an image.
    has_decoder: bool = False
    # What a stored recipe's `training.augmentation` meant, where that differs from its name.
    stored_augmentations: Mapping[str, str] = field(default_factory=dict)


def task_defaults() -> dict[str, Path]:
    """The file of each task's defaults, by the task's name."""
    package = find_spec("raypath.tasks")
    assert package
    files: dict[str, Path] = {}
    for folder in package.submodule_search_locations or ():
        files |= {file.parent.name: file for file in sorted(Path(folder).glob("*/defaults.yaml"))}
    return files


@cache
def settings_of(task: str) -> TaskSettings:
    defaults = task_defaults().get(task)
    if defaults is None or not defaults.with_name("settings.py").exists():
        return TaskSettings()
    return import_module(f"raypath.tasks.{task}.settings").SETTINGS


def task_trained_on(dataset_job: str, task: str) -> str:
    """`task` if it learns from the datasets of that job, and otherwise the first that does."""
    return next(name for name in (task, *task_defaults()) if settings_of(name).dataset_job == dataset_job)
