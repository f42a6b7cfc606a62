"""What `train` and `tune` share: the recipe, the labelled cores, their folds, and the encoders to start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.recipes.load import RecipeSource, Settings, load_recipe, variants
from raypath.recipes.schema import CAPSNET, QUICK, Recipe
from raypath.runtime.job import Job
from raypath.store.dataset import Dataset, failure_notes, open_core_datasets, require_resolution
from raypath.store.files import PathLike, content_digest, digest, local_path
from raypath.store.manifest import Inputs, Source
from raypath.store.shards import Record
from raypath.training.examples import labelled_cores, sample_evenly
from raypath.training.members import start_file
from raypath.training.splits import Split, draw_split
from raypath.words import count

_QUICK_CORES = 600


@dataclass(frozen=True)
class Study:
    datasets: Sequence[Dataset]
    recipe: Recipe
    cores: list[Record]
    split: Split
    notes: Sequence[str]

    @property
    def fingerprint(self) -> str:
        details = (
            "core_id",
            "slide_digest",
            "x",
            "y",
            "diameter_mm",
            "scale_x",
            "scale_y",
            "label",
            "patient_id",
            "cohort",
        )
        return digest([[[core[key] for key in details] for core in self.cores], self.split.parts.tolist()])

    @property
    def labels(self) -> np.ndarray:
        return np.array([self.recipe.classes.index(core["label"]) for core in self.cores])

    def settings(self) -> dict[str, Any]:
        """All that must stay the same for a job to resume."""
        fixed = self.recipe.model_dump(mode="json", exclude={"name", "description", "slide_timeout_s"})
        weights = [variant.network.weights for variant in variants(self.recipe).values()]
        fixed["weights_files"] = [content_digest(local_path(file)) for file in weights if file]
        return fixed | {"labelled_cores": f"{len(self.cores)} ({self.fingerprint[:12]})"}

    def sources(self, cores: Sequence[Record]) -> list[Source]:
        slides = {core["slide_id"] for core in cores}
        return [source for dataset in self.datasets for source in dataset.sources() if source.slide_id in slides]

    def images(self, cores: Sequence[Record]) -> list[bytes]:
        wanted = {core["core_id"] for core in cores}
        rows = (row for dataset in self.datasets for row in dataset.ledger.rows())
        found = {row["core_id"]: row["image"] for row in rows if row["core_id"] in wanted}
        return [found[core["core_id"]] for core in cores]


def open_study(
    datasets: Inputs, labels: PathLike | None, recipe: RecipeSource | None, settings: Settings, quick: bool = False
) -> Study:
    """Raises UsageError."""
    opened = open_core_datasets(datasets)
    chosen = _recipe(opened[0], recipe, settings, quick)
    cores, notes = labelled_cores(opened, local_path(labels) if labels else None, chosen)
    split = draw_split(cores, chosen.folds, chosen.training.seed)
    if quick:
        kept = sample_evenly(cores, split.parts, _QUICK_CORES, chosen.training.seed)
        cores, split = [cores[index] for index in kept], replace(split, parts=split.parts[kept])
        notes.append(f"This was a quick trial on {count(len(cores), 'core')}. Leave out --quick for a model to use.")
    return Study(opened, chosen, cores, split, [*failure_notes(opened), *notes, *split.notes])


def _recipe(dataset: Dataset, given: RecipeSource | None, settings: Settings, quick: bool) -> Recipe:
    """Resolution and tiles are the dataset's. Cores are stored whole, so `--set` may still tile them otherwise."""
    recipe = load_recipe(given or dataset.recipe, dataset.recipe.pick("mpp", "size", "stride"))
    if quick:
        less = {"name": f"{recipe.name}{QUICK}", "folds": min(recipe.folds, 3), "seeds": 1, "rts": min(recipe.rts, 1)}
        training = {"views": min(recipe.training.views, 1), "epochs": 1, "steps": 8, "batch_size": 16}
        # Whole networks at full size would take an hour on a laptop.
        small = {} if recipe.network.frozen else {"network.input_size": min(recipe.input_size, 48)}
        recipe = load_recipe(recipe, {**less, "training": training, **small})
    recipe = load_recipe(recipe, settings)
    require_resolution(dataset, recipe.mpp, "the recipe")
    if recipe.task != "classify":
        raise UsageError(
            f"The recipe '{recipe.name}' trains nothing. Choose one with --recipe, such as colorectal-tma."
        )
    if len(recipe.classes) < 2:
        raise UsageError(f"The recipe '{recipe.name}' needs two classes or more. Add --set 'classes=[first, second]'.")
    for network in (variant.network for variant in variants(recipe).values()):
        if network.frozen and (recipe.networks or network.encoder == CAPSNET):
            raise UsageError(
                "CapsNet, and a recipe with several networks, cannot be frozen. Add --set network.frozen=false."
            )
        if network.frozen and recipe.rts:
            raise UsageError(
                "A frozen encoder is scored from stored features, without RTS. Set rts with `run predict`."
            )
        if network.weights and not local_path(network.weights).is_file():
            raise UsageError(f"network.weights: there is no file {network.weights}. Check the path.")
    return recipe


def start_encoders(job: Job, study: Study) -> dict[str, dict[str, Any]]:
    """Begin the job, and save the weights that trials start from, so that only the driver downloads.

    Returns the spec of each network.
    """
    if "encoders" not in job.run:
        from raypath.models.encoder import to_bytes
        from raypath.models.sources import new_encoder

        recipes = variants(study.recipe)
        made = {name: new_encoder(recipe) for name, recipe in recipes.items()}
        job.begin(fingerprint=study.fingerprint)
        for name, (_, encoder) in made.items():
            if file := start_file(recipes[name], name):
                job.output.write(file, to_bytes(encoder))
        job.run["encoders"] = {name: spec for name, (spec, _) in made.items()}
    job.begin()
    job.notes += study.notes
    return job.run["encoders"]
