"""What `train`, `tune` and `distill` start from: the recipe, the samples of its task, and their folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.io.files import PathLike, as_path, content_digest, digest
from raypath.models.bundle import Bundle
from raypath.models.exposure import Seen
from raypath.recipes.load import RecipeSource, Settings, draft_recipe, load_recipe, require_consistent, variants
from raypath.recipes.schema import QUICK, Recipe
from raypath.recipes.tasks import settings_of, task_trained_on
from raypath.recipes.unused import require_used
from raypath.recipes.uses import JobName
from raypath.store.dataset import Dataset, failure_notes, is_output, open_dataset, open_datasets, require_resolution
from raypath.store.footprint import Footprint
from raypath.store.labels import label_files
from raypath.store.manifest import Inputs, Source
from raypath.store.samples import Sample
from raypath.store.shards import Record
from raypath.tasks.footprints import footprint
from raypath.tasks.lookup import task_of
from raypath.tasks.task import Task
from raypath.training.splits import Split, group_patients, sample_evenly
from raypath.words import count

TUNED = "These settings come from `run tune`, so scores are a little too good for patients that it used."
_QUICK_SAMPLES = 600
# A stored run names its samples under this key, and resumes only if they are the same.
_SAMPLES_KEY = {"core": "labelled_cores", "slide": "annotated_slides"}


@dataclass(frozen=True)
class Study:
    task: Task
    datasets: Sequence[Dataset]
    recipe: Recipe
    samples: Sequence[Sample]
    split: Split
    notes: Sequence[str]
    teacher: Bundle | None = None  # whose answers are learned in place of the labels
    parent: Bundle | None = None  # the model that is adapted

    @property
    def fingerprint(self) -> str:
        return digest([[sample.identity for sample in self.samples], self.split.parts.tolist()])

    @property
    def rows(self) -> list[Record]:
        return [sample.row for sample in self.samples]

    @property
    def labels(self) -> np.ndarray:
        return np.array([sample.label for sample in self.samples])

    @property
    def scored(self) -> np.ndarray:
        """Which samples some fold holds out. None does so with a patient whom the parent has seen."""
        return np.any([self.split.roles(fold)[2] for fold in range(self.split.folds)], 0) & ~self.known_to_parent

    @cached_property
    def known_to_parent(self) -> np.ndarray:
        if not self.parent:
            return np.zeros(len(self.samples), bool)
        is_known = np.array([self.parent.seen.knows(row) for row in self.rows])
        patients = group_patients(self.rows)
        return np.isin(patients, patients[is_known])

    @property
    def member_folds(self) -> int:
        """All of a parent's heads are adapted, and all of a segmenter's members unless fewer folds are asked for.

        A few new patients then do not shrink the ensemble, and its own patients stay held out by some.
        """
        if not self.parent:
            return self.split.folds
        if self.is_frozen or (self.recipe.learns_from_outlines and self.recipe.folds >= self.parent.recipe.folds):
            return max(self.split.folds, len(self.parent.seen.trained))
        return self.split.folds

    @property
    def is_frozen(self) -> bool:
        """Whether every member is a head on one frozen encoder."""
        return all(own.shares_encoder for own in variants(self.recipe).values())

    def among(self, chosen: np.ndarray) -> list[Record]:
        """The rows of the samples that a mask chooses."""
        return [self.samples[index].row for index in np.flatnonzero(chosen).tolist()]

    def sources(self, rows: Sequence[Record]) -> list[Source]:
        """The stored slides that hold these samples."""
        slide_ids = {row["slide_id"] for row in rows}
        return [source for dataset in self.datasets for source in dataset.sources() if source.slide_id in slide_ids]

    def seen(self) -> Seen:
        """Whom each fold's members have learned from, and who has only chosen among them."""
        if self.teacher:
            return self.teacher.seen.with_all(self.rows)
        roles = [self.split.roles(fold)[:2] for fold in range(self.member_folds)]
        if self.split.has_test:  # other folds held each patient out altogether, so those who validated are not needed
            roles = [(train | validation, np.zeros_like(train)) for train, validation in roles]
        trained = [self.among(train) for train, _ in roles]
        validated = [self.among(validation) for _, validation in roles]
        return self.parent.seen.adapted(trained, validated) if self.parent else Seen.of(trained, validated)

    def footprint(self, writes: Sequence[str], recipe: RecipeSource | None, *given: PathLike | None) -> Footprint:
        """`recipe` and `given` are what the call names beside the datasets."""
        sources = [source for dataset in self.datasets for source in dataset.sources()]
        folders = [dataset.folder for dataset in self.datasets]
        return footprint(writes, sources, recipe, *folders, *self._weights_files, *given)

    def settings(self) -> dict[str, Any]:
        """All that must stay the same for a job to resume."""
        fixed = self.recipe.model_dump(mode="json", exclude={"name", "description", "slide_timeout_s"})
        fixed["weights_files"] = [content_digest(as_path(file)) for file in self._weights_files]
        if self.teacher:
            fixed["teacher"] = self.teacher.identity
        if self.parent:
            fixed["model"] = self.parent.identity
        fixed[_SAMPLES_KEY[self.task.noun]] = f"{len(self.samples)} ({self.fingerprint[:12]})"
        return fixed

    @property
    def _weights_files(self) -> list[str]:
        return [variant.network.weights for variant in variants(self.recipe).values() if variant.network.weights]


def median_core_px(rows: Sequence[Record], recipe: Recipe) -> float:
    """The usual diameter of these samples at the recipe's `mpp`. It is 0 for samples that are no cores."""
    return float(np.median([row.get("diameter_mm", 0) for row in rows])) * 1000 / recipe.mpp


def open_study(
    job: JobName,
    datasets: Inputs,
    labels: Inputs | None,
    recipe: RecipeSource | None,
    settings: Settings,
    quick: bool = False,
) -> Study:
    """Raises UsageError."""
    opened = [_to_train_on(dataset, recipe) for dataset in open_datasets(datasets, with_corrections=True)]
    in_full = _recipe(opened, label_files(labels), recipe, settings, quick=False)
    chosen = _recipe(opened, label_files(labels), recipe, settings, quick=True) if quick else in_full
    task = task_of(chosen)
    task.check_datasets(opened, chosen)
    # A quick trial is short whatever the settings say, so it is checked as the training that it stands for.
    unused = require_used(job, in_full, recipe, settings, opened[0].recipe)
    found = task.samples(opened, label_files(labels), chosen)
    notes = [*failure_notes(opened), *unused, *found.notes, *found.split.notes]
    study = Study(task, opened, chosen, found.samples, found.split, notes)
    return with_fewer_samples(study, found.quick_count) if quick else study


def _to_train_on(dataset: Dataset, recipe: RecipeSource | None) -> Dataset:
    """A store of cores' features stands for those cores and its encoder, unless the recipe learns from features."""
    if not dataset.cores_folder:
        return dataset
    if recipe and draft_recipe(recipe).task_settings.dataset_job == "embed":
        return dataset
    if not is_output(dataset.cores_folder):
        raise UsageError(
            f"{dataset.folder} holds features of the cores in {dataset.cores_folder}, which is no longer there. "
            "Give that dataset of `run cores` instead."
        )
    return replace(open_dataset(dataset.cores_folder, "cores"), recipe=dataset.recipe)


def with_fewer_samples(study: Study, affordable: int | None) -> Study:
    """For a quick trial. `affordable` is the task's own limit, if it has one."""
    most = _QUICK_SAMPLES if affordable is None else min(affordable, _QUICK_SAMPLES)
    kept = sample_evenly(study.labels, study.split.parts, most, study.recipe.training.seed)
    note = f"This was a quick trial on {count(len(kept), study.task.noun)}. Leave out --quick for a model to use."
    samples, split = [study.samples[index] for index in kept], replace(study.split, parts=study.split.parts[kept])
    return replace(study, samples=samples, split=split, notes=[*study.notes, note])


def _recipe(
    datasets: Sequence[Dataset], labels: Sequence[Path], given: RecipeSource | None, settings: Settings, quick: bool
) -> Recipe:
    """Resolution and tiles are the dataset's. Cores are stored whole, so `--set` may still tile them otherwise."""
    dataset = datasets[0]
    usual = settings_of(task_trained_on(dataset.job, dataset.recipe.task)).usual_recipe
    asked = given or usual or dataset.recipe
    base = draft_recipe(asked, dataset.recipe.pick(*draft_recipe(asked).task_settings.dataset_keys))
    recipe = load_recipe(base, settings)
    require_resolution(dataset, recipe.mpp, "the recipe")
    task = task_of(recipe)
    if quick:
        recipe = load_recipe(load_recipe(base, quick_settings(base) | task.quick_settings(base, settings)), settings)
    return checked_for_training(task.recipe_for_data(recipe, datasets, labels))


def checked_for_training(recipe: Recipe) -> Recipe:
    """With what follows from it filled in. Raises UsageError."""
    if len(recipe.classes) < 2:
        raise UsageError(f"The recipe '{recipe.name}' needs two classes or more. Add --set 'classes=[first, second]'.")
    require_consistent(recipe)
    return task_of(recipe).checked_recipe(recipe)


def quick_settings(recipe: Recipe) -> dict[str, Any]:
    """What shortens a training of any task."""
    training = {"views": min(recipe.training.views, 1), "epochs": 1, "steps": 8, "batch_size": 16}
    fewer = {"folds": min(recipe.folds, 3), "seeds": 1, "rts": min(recipe.rts, 1)}
    return {"name": f"{recipe.name}{QUICK}", **fewer, "training": training}
