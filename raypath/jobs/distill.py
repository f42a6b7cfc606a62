"""`raypath run distill`: teach one network to answer as an ensemble does."""

import json
from dataclasses import replace

from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.jobs.train import train_study
from raypath.recipes.load import RecipeSource, Settings, draft_recipe
from raypath.recipes.schema import CAPSNET, QUICK, Recipe
from raypath.recipes.unused import require_used
from raypath.runtime.job import Destination, Outcome
from raypath.store.dataset import require_resolution
from raypath.store.labels import label_files
from raypath.store.manifest import Inputs
from raypath.tasks.lookup import task_of
from raypath.tasks.study import open_study
from raypath.tracking.registry import open_model
from raypath.words import some

_AS_THE_TEACHERS = ("task", "classes", "target", "size", "stride", "downsample")


def run_distill(
    datasets: Inputs,
    out: PathLike,
    *,
    model: PathLike,
    labels: Inputs | None = None,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Train a model of one member on what `model` makes of the datasets. Raises UsageError."""
    teacher = open_model(model, tracking_uri)
    alone = {"folds": 1, "seeds": 1, "training.snapshots": 1, "training.alphas": []}
    base = draft_recipe(recipe or student_recipe(teacher.recipe), alone)
    study = open_study("distill", datasets, labels, base, settings)
    study = replace(study, notes=[*study.notes, *require_used("distill", study.recipe, recipe, settings)])
    require_resolution(study.datasets[0], teacher.recipe.mpp, "the model")
    student = study.recipe
    if differing := [key for key in _AS_THE_TEACHERS if student.pick(key) != teacher.recipe.pick(key)]:
        wanted = " ".join(
            f"--set '{key}={json.dumps(value)}'" for key, value in teacher.recipe.pick(*differing).items()
        )
        raise UsageError(f"A student needs the {some(differing)} of {model}. Add {wanted}.")
    members = student.seeds * student.training.snapshots * study.split.folds
    is_an_ensemble = members > 1 or student.training.alphas or student.networks
    if is_an_ensemble or student.shares_encoder or student.network.encoder == CAPSNET:
        raise UsageError(
            "A distilled model is one whole network, on one split. Leave out the settings that change that."
        )
    student = study.task.checked_student(student, teacher.recipe)
    where = Destination(out, overwrite, address, tracking_uri)
    return train_study(replace(study, recipe=student, teacher=teacher), where, recipe, [*label_files(labels), model])


def student_recipe(teacher: Recipe) -> Recipe:
    is_quick = teacher.name.endswith(QUICK)
    name = f"{teacher.name.removesuffix(QUICK)}-distilled{QUICK if is_quick else ''}"
    plain = {"name": name, "tuned_on": None, "rts": 0, "gamma_correction": False}
    return task_of(teacher).student_recipe(teacher).model_copy(update=plain)
