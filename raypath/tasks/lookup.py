"""Find the task of a recipe or of results. A task is imported only when it is needed."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from raypath.errors import UsageError
from raypath.recipes.schema import Recipe
from raypath.recipes.tasks import PLAIN_TILING, task_defaults
from raypath.store.dataset import is_output
from raypath.store.output import read_run
from raypath.store.review_log import REVIEW
from raypath.tasks.task import Evaluator, Task


def task_of(recipe: Recipe) -> Task:
    """Raises UsageError if the recipe has none that this raypath knows."""
    if recipe.task == PLAIN_TILING:
        raise UsageError(
            f"The recipe '{recipe.name}' trains nothing. Choose a --recipe, such as colorectal-tma or cribriform."
        )
    if recipe.task not in task_defaults():
        raise UsageError(f"'{recipe.name}' is of the task {recipe.task}, which this raypath lacks. Upgrade raypath.")
    return import_module(f"raypath.tasks.{recipe.task}.task").TASK


def evaluator_of(paths: Sequence[Path]) -> Evaluator:
    """What scores these results: that of markers, which have no model and so no task, or else their task."""
    if any(marker_folder(path) for path in paths):
        return import_module("raypath.tasks.ihc.evaluation").EVALUATOR
    task = _task_of_results(paths)
    return Evaluator(task.evaluation, task.noun, task.methods)


def marker_folder(path: Path) -> Path | None:
    """The output of `run ihc` that `path` is, or is a table of."""
    folder = path if path.is_dir() else path.parent
    if folder.name == REVIEW and not is_output(folder):
        folder = folder.parent
    if not is_output(folder) or read_run(folder, finished=False)["job"] != "ihc":
        return None
    return folder


def _task_of_results(paths: Sequence[Path]) -> Task:
    """Each path is a `predict` folder, a table in one, or a table from elsewhere, which holds classified cores."""
    for path in paths:
        folder = path if path.is_dir() else path.parent
        is_ours = is_output(folder) and (path.is_dir() or path.name == "scores.csv")
        if is_ours and (run := read_run(folder, finished=False))["job"] == "predict":
            return task_of(Recipe.model_validate(run["recipe"]))
    return task_of(Recipe(name="table"))
