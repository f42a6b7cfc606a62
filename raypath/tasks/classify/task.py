"""The task `classify`: a class for each core."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.extract.work import Work
from raypath.models.bundle import Bundle
from raypath.recipes.load import Settings, load_recipe
from raypath.recipes.schema import WITHOUT_RTS, Network, Recipe, Training
from raypath.reports.methods import Run
from raypath.runtime.job import Job
from raypath.runtime.plan import Plan
from raypath.store.dataset import Dataset, is_same_resolution
from raypath.store.labels import require_classes
from raypath.store.manifest import Source
from raypath.store.samples import Sample
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.classify import methods
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.evaluation import CoreEvaluation
from raypath.tasks.classify.prediction import predict_cores
from raypath.tasks.classify.samples import labelled_cores
from raypath.tasks.classify.tissue_calls import plan_tissue_calls
from raypath.tasks.classify.training import ClassifierTraining
from raypath.tasks.networks import require_weights_files
from raypath.tasks.task import Predictions, PredictOptions, Samples, Task
from raypath.training.splits import draw_split, split_to_adapt

_PLACE = ("core_id", "slide_digest", "x", "y", "diameter_mm", "scale_x", "scale_y")
_IDENTITY = (*_PLACE, "label", "patient_id", "cohort")
_QUICK_INPUT_PX = 48  # whole networks at full size would take an hour on a laptop


class Classify(Task):
    noun = "core"
    dataset_job = "cores"
    training = ClassifierTraining
    evaluation = CoreEvaluation

    def check_datasets(self, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        for dataset in datasets:
            if dataset.job == "embed":
                instead = (
                    f"its dataset of cores, {dataset.cores_folder}" if dataset.cores_folder else "a dataset of cores"
                )
                raise UsageError(
                    f"{dataset.folder} holds only features, but '{recipe.name}' classifies cores. Give {instead}; or, "
                    "for a class of each slide, use the recipe slide-labels."
                )
            if dataset.job == "tile":
                raise UsageError(
                    f"{dataset.folder} holds the tiles of whole slides, but '{recipe.name}' classifies cores. Use one "
                    "that segments, such as --recipe cribriform; or make the dataset with `raypath run cores`, adding "
                    "--precut if each image is one sample."
                )

    def checked_recipe(self, recipe: Recipe) -> Recipe:
        if recipe.shares_encoder and recipe.rts:
            raise UsageError(
                "A frozen encoder is scored from stored features, without RTS. Set rts with `run predict`."
            )
        require_weights_files(recipe)
        return recipe

    def quick_settings(self, recipe: Recipe, settings: Settings) -> dict[str, Any]:
        if load_recipe(recipe, settings).network.frozen:
            return {}
        return {"network.input_size": min(recipe.input_size, _QUICK_INPUT_PX)}

    def samples(self, datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe) -> Samples:
        cores, notes = labelled_cores(datasets, labels, recipe)
        split = draw_split(cores, recipe.folds, recipe.training.seed, recipe.test_fold)
        return Samples(_as_samples(cores, recipe), split, notes)

    def samples_to_adapt(
        self, datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe, parent: Bundle
    ) -> Samples:
        cores, notes = labelled_cores(datasets, labels, recipe, adapting=True)
        samples = _as_samples(cores, recipe)
        one_hot = np.eye(len(recipe.classes), dtype=int)[[sample.label for sample in samples]]
        return Samples(samples, split_to_adapt(cores, one_hot, recipe), notes)

    def adapting_settings(self, parent: Recipe, dataset: Recipe) -> dict[str, Any]:
        """A tile covers as much tissue as it did. If that is now fewer pixels, they are enlarged for the network."""
        settings: dict[str, Any] = {}
        if parent.shares_encoder:  # folds cost next to nothing here, and a single split would waste labels
            settings = {"folds": Recipe(name="").folds, "test_fold": True}
        if is_same_resolution(dataset.mpp, parent.mpp):
            return settings
        zoom = parent.mpp * parent.downsample / dataset.mpp
        if zoom >= 1:
            return settings | {"mpp": dataset.mpp, "downsample": zoom}
        settings |= {"mpp": dataset.mpp, "downsample": 1, "size": round(parent.size * zoom)}
        return settings | {"network.input_size": parent.input_size}

    def train_files(self, recipe: Recipe) -> list[str]:
        held_out = self.predict_files(recipe, recipe.flows_from(recipe.default_flow))
        return [footprints.plots("confusion", "accuracy_by_(slides|patients)"), *footprints.below("cv", held_out)]

    def student_recipe(self, teacher: Recipe) -> Recipe:
        network = {"network": Network(frozen=False), "training": Training(calibrate=False, learning_rate=1e-3)}
        return teacher.model_copy(update=network | {"networks": {}, "flows": {}, "flow": None})

    def checked_sources(self, sources: Sequence[Source], recipe: Recipe, options: PredictOptions) -> Sequence[Source]:
        require_classes((source.columns.get("expected_label") for source in sources), recipe.classes, "expected_label")
        return sources

    def predict(self, job: Job, bundle: Bundle, sources: Sequence[Source], options: PredictOptions) -> Predictions:
        return predict_cores(job, bundle, sources, options)

    def predict_files(self, recipe: Recipe, flows: Sequence[str]) -> list[str]:
        results = [footprints.REPORT, r"cores\.(csv|parquet)", footprints.GEOJSON, footprints.plots("classes")]
        results += footprints.QUPATH
        writes = [footprints.SLIDES, footprints.OVERLAYS, footprints.CANDIDATES, footprints.RUN, *results]
        writes.append(r"patients\.csv")
        if len(flows) > 1:
            for flow in (*flows, flows[0] + WITHOUT_RTS):
                writes += footprints.below(f"flows/{flow}", results)
        return writes

    def plan_tissue_calls(self, read: Work, bundle: Bundle) -> Plan:
        return plan_tissue_calls(read, bundle)

    def load(self, bundle: Bundle, exact: bool, flow: str) -> Model:
        return Model(bundle, exact=exact, flows=[flow])

    def methods(self, run: Run, recipe: Recipe) -> Iterable[str]:
        return methods.sentences(run, recipe)


def _as_samples(cores: Sequence[Record], recipe: Recipe) -> list[Sample]:
    return [Sample(core, recipe.classes.index(core["label"]), [core[key] for key in _IDENTITY]) for core in cores]


TASK = Classify()
