"""What `train` and `tune` share: the recipe, the labelled cores or slides, their folds, and starting weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.io.files import PathLike, as_path, content_digest, digest
from raypath.models.bundle import Bundle
from raypath.recipes.load import RecipeSource, Settings, load_recipe, variants
from raypath.recipes.schema import CAPSNET, QUICK, SE_RESNET, Recipe
from raypath.recipes.unused import require_used
from raypath.recipes.uses import JobName
from raypath.runtime.job import Job
from raypath.store.dataset import Dataset, failure_notes, open_datasets, require_resolution, require_task, stored_rows
from raypath.store.footprint import Footprint
from raypath.store.manifest import Inputs, Source
from raypath.store.mosaic import Mosaic
from raypath.store.shards import Record
from raypath.tasks.classify.samples import annotated_slides, class_numbers, labelled_cores, sample_evenly
from raypath.tasks.footprints import footprint
from raypath.tasks.segment.crops import Crops, find_crops
from raypath.threads import in_order, usable_cpus
from raypath.training.members import start_file
from raypath.training.splits import Split, draw_split, split_slides
from raypath.words import count

TUNED = "These settings come from `run tune`, so scores are a little too good for patients that it used."
_QUICK_CORES = 600
_QUICK_PIXELS = 150_000_000
_SLIDE_DETAILS = ("slide_id", "fingerprint", "regions", "tiles")
_CORE_DETAILS = (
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


@dataclass(frozen=True)
class Study:
    """For a segmenter, `cores` are its annotated slides."""

    datasets: Sequence[Dataset]
    recipe: Recipe
    cores: list[Record]
    split: Split
    notes: Sequence[str]
    teacher: Bundle | None = None  # whose answers are learned in place of the labels

    @property
    def fingerprint(self) -> str:
        details = _SLIDE_DETAILS if self.recipe.task == "segment" else _CORE_DETAILS
        return digest([[[core[key] for key in details] for core in self.cores], self.split.parts.tolist()])

    @property
    def labels(self) -> np.ndarray:
        """Each core's class; or whether each slide holds the target."""
        if self.recipe.task == "segment":
            return np.minimum(self.regions[:, self.recipe.target_index], 1)
        return np.array([self.recipe.classes.index(core["label"]) for core in self.cores])

    @property
    def regions(self) -> np.ndarray:
        return np.array([slide["regions"] for slide in self.cores])

    @property
    def scored(self) -> np.ndarray:
        return np.any([self.split.roles(fold)[2] for fold in range(self.split.folds)], 0)

    @property
    def _weights_files(self) -> list[str]:
        return [variant.network.weights for variant in variants(self.recipe).values() if variant.network.weights]

    def footprint(self, writes: Sequence[str], recipe: RecipeSource | None, *given: PathLike | None) -> Footprint:
        """`recipe` and `given` are what the call names beside the datasets."""
        sources = [source for dataset in self.datasets for source in dataset.sources()]
        folders = [dataset.folder for dataset in self.datasets]
        return footprint(writes, sources, recipe, *folders, *self._weights_files, *given)

    def among(self, chosen: np.ndarray) -> list[Record]:
        return [self.cores[index] for index in np.flatnonzero(chosen)]

    def settings(self) -> dict[str, Any]:
        """All that must stay the same for a job to resume."""
        fixed = self.recipe.model_dump(mode="json", exclude={"name", "description", "slide_timeout_s"})
        fixed["weights_files"] = [content_digest(as_path(file)) for file in self._weights_files]
        fixed |= {"teacher": self.teacher.identity} if self.teacher else {}
        data = "annotated_slides" if self.recipe.task == "segment" else "labelled_cores"
        return fixed | {data: f"{len(self.cores)} ({self.fingerprint[:12]})"}

    def sources(self, cores: Sequence[Record]) -> list[Source]:
        slides = {core["slide_id"] for core in cores}
        found = []
        for dataset in self.datasets:
            numbers = {"classes": class_numbers(dataset, self.recipe)} if dataset.job == "tile" else {}
            found += [
                replace(one, options=one.options | numbers) for one in dataset.sources() if one.slide_id in slides
            ]
        return found

    def examples(self, cores: Sequence[Record]) -> list[bytes] | Crops:
        """What a whole network learns from."""
        if self.recipe.task != "segment":
            return self.images(cores)
        mosaics = {s.slide_id: Mosaic.of(stored_rows(s), s.options, s.options["classes"]) for s in self.sources(cores)}
        find = partial(find_crops, recipe=self.recipe)
        return Crops.of(list(in_order(find, (mosaics[s["slide_id"]] for s in cores), usable_cpus())), self.recipe)

    def images(self, cores: Sequence[Record]) -> list[bytes]:
        wanted = {core["core_id"] for core in cores}
        rows = (row for dataset in self.datasets for row in dataset.ledger.rows())
        found = {row["core_id"]: row["image"] for row in rows if row["core_id"] in wanted}
        return [found[core["core_id"]] for core in cores]


def open_study(
    job: JobName,
    datasets: Inputs,
    labels: PathLike | None,
    recipe: RecipeSource | None,
    settings: Settings,
    quick: bool = False,
) -> Study:
    """Raises UsageError."""
    opened = open_datasets(datasets)
    chosen = _recipe(opened[0], recipe, settings, quick)
    require_task(opened, chosen)
    # A quick trial is short whatever the settings say, so it is checked as the training that it stands for.
    in_full = _recipe(opened[0], recipe, settings, quick=False) if quick else chosen
    unused = require_used(job, in_full, recipe, settings, opened[0].recipe)
    if chosen.task == "segment":
        if labels:
            raise UsageError("A segmenter learns from annotations. Leave out --labels, and give them to `run tile`.")
        cores, notes = annotated_slides(opened, chosen)
        split = split_slides(cores, np.array([slide["regions"] for slide in cores]), chosen)
        most, noun = int(_QUICK_PIXELS / chosen.stride**2 / np.mean([slide["tiles"] for slide in cores])), "slide"
    else:
        cores, notes = labelled_cores(opened, as_path(labels) if labels else None, chosen)
        split = draw_split(cores, chosen.folds, chosen.training.seed, chosen.test_fold)
        most, noun = _QUICK_CORES, "core"
    study = Study(opened, chosen, cores, split, [*failure_notes(opened), *unused, *notes, *split.notes])
    if not quick:
        return study
    kept = sample_evenly(study.labels, split.parts, min(most, _QUICK_CORES), chosen.training.seed)
    note = f"This was a quick trial on {count(len(kept), noun)}. Leave out --quick for a model to use."
    split = replace(split, parts=split.parts[kept])
    return Study(opened, chosen, [cores[index] for index in kept], split, [*study.notes, note])


def _recipe(dataset: Dataset, given: RecipeSource | None, settings: Settings, quick: bool) -> Recipe:
    """Resolution and tiles are the dataset's. Cores are stored whole, so `--set` may still tile them otherwise."""
    recipe = load_recipe(given or dataset.recipe, dataset.recipe.pick("mpp", "size", "stride"))
    if quick:
        less = {"name": f"{recipe.name}{QUICK}", "folds": min(recipe.folds, 3), "seeds": 1, "rts": min(recipe.rts, 1)}
        training = {"views": min(recipe.training.views, 1), "epochs": 1, "steps": 8, "batch_size": 16}
        # Whole networks at full size would take an hour on a laptop.
        frozen = load_recipe(recipe, settings).network.frozen
        small = {} if frozen else {"network.input_size": min(recipe.input_size, 48)}
        if recipe.task == "segment":
            small = {
                "training.epochs": 3,
                "training.batch_size": 7,
                "training.crop": 256,
                "training.validation_tiles": 28,
            }
        recipe = load_recipe(recipe, {**less, "training": training, **small})
    recipe = load_recipe(recipe, settings)
    require_resolution(dataset, recipe.mpp, "the recipe")
    if recipe.task == "tile":
        raise UsageError(
            f"The recipe '{recipe.name}' trains nothing. Choose a --recipe, such as colorectal-tma or cribriform."
        )
    if len(recipe.classes) < 2:
        raise UsageError(f"The recipe '{recipe.name}' needs two classes or more. Add --set 'classes=[first, second]'.")
    if recipe.task == "segment":
        recipe = _checked_segmenter(recipe)
    for own in variants(recipe).values():
        network = own.network
        if network.encoder == (CAPSNET if recipe.task == "segment" else SE_RESNET):
            raise UsageError(f"{network.encoder} cannot {recipe.task}. Set another network.encoder.")
        if own.training.workers > own.training.batch_size / 2 or (own.training.workers > 1 and own.shares_encoder):
            raise UsageError("training.workers needs a network that is not frozen, and a batch of 2 a worker.")
        if network.frozen and (recipe.networks or network.encoder == CAPSNET):
            raise UsageError(
                "CapsNet, and a recipe with several networks, cannot be frozen. Add --set network.frozen=false."
            )
        if network.frozen and recipe.rts:
            raise UsageError(
                "A frozen encoder is scored from stored features, without RTS. Set rts with `run predict`."
            )
        if network.encoder == SE_RESNET and network.frozen:
            raise UsageError(f"{SE_RESNET} has no pretrained part to freeze. Add --set network.frozen=false.")
        if network.weights and not as_path(network.weights).is_file():
            raise UsageError(f"network.weights: there is no file {network.weights}. Check the path.")
    return recipe


def _checked_segmenter(recipe: Recipe) -> Recipe:
    if not recipe.target and len(recipe.classes) == 2:
        recipe = load_recipe(recipe, {"target": recipe.classes[1]})
    if recipe.target not in recipe.classes[1:]:
        raise UsageError(
            f"A segmenter needs a target: one of {', '.join(recipe.classes[1:])}, since the first class is the "
            "background. Add --set target=NAME."
        )
    for key, value in {
        "networks": recipe.networks,
        "rts": recipe.rts,
        "gamma_correction": recipe.gamma_correction,
    }.items():
        if value:
            raise UsageError(f"{key} is a setting of classifiers, which a segmenter cannot follow. Leave it out.")
    if recipe.training.augmentation == "nguyen":
        raise UsageError(
            "training.augmentation is nguyen, which only classifiers have. For a segmenter, set it to stain, strong, "
            "ambrosini or none."
        )
    return recipe


def start_encoders(job: Job, study: Study) -> dict[str, dict[str, Any]]:
    """Begin the job, and save the weights that trials start from, so that only the driver downloads.

    Returns the spec of each network.
    """
    job.check_cluster(study.sources(study.cores))
    job.ids = {core["patient_id"] or "" for core in study.cores}
    recipes = variants(study.recipe)
    if "encoders" not in job.run:
        from raypath.models.encoder import to_bytes
        from raypath.models.sources import new_encoder, scaling_notes

        made = {name: new_encoder(recipe) for name, recipe in recipes.items()}
        job.begin(fingerprint=study.fingerprint)
        for name, (_, encoder) in made.items():
            if file := start_file(recipes[name], name):
                job.output.write(file, to_bytes(encoder))
        job.notes += dict.fromkeys(
            note for name, (_, one) in made.items() for note in scaling_notes(recipes[name], one)
        )
        job.run["encoders"] = {name: spec for name, (spec, _) in made.items()}
    job.begin()
    job.output.keep(filter(None, (start_file(recipe, name) for name, recipe in recipes.items())))
    job.notes += study.notes
    return job.run["encoders"]
