"""The task `diagnose`: a class for each slide, from the features of its tiles."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.models.bundle import Bundle
from raypath.recipes.load import Settings, flatten
from raypath.recipes.schema import Recipe
from raypath.reports.methods import Run
from raypath.runtime.job import Job
from raypath.store.dataset import Dataset
from raypath.store.manifest import Source
from raypath.tasks import footprints
from raypath.tasks.diagnose import methods
from raypath.tasks.diagnose.evaluation import DiagnosisEvaluation
from raypath.tasks.diagnose.model import Diagnoser
from raypath.tasks.diagnose.prediction import predict_diagnoses
from raypath.tasks.diagnose.samples import diagnosed_slides, with_classes_found
from raypath.tasks.diagnose.scores_report import PLOTS
from raypath.tasks.diagnose.settings import OF_THE_FEATURES
from raypath.tasks.diagnose.training import DiagnosisTraining
from raypath.tasks.study import Study
from raypath.tasks.task import Predictions, PredictOptions, Samples, Task
from raypath.words import some


class Diagnose(Task):
    noun = "slide"
    dataset_job = "embed"
    training = DiagnosisTraining
    evaluation = DiagnosisEvaluation
    split_columns = ("slide_id", "patient_id", "cohort", "label")

    def purpose(self, recipe: Recipe) -> str:
        return "diagnoses slides"

    def check_datasets(self, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        """A trained model can also encode a dataset of tiles."""
        if any(dataset.job != "tile" for dataset in datasets):
            self._require_features(datasets, recipe)

    def _require_features(self, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        super().check_datasets(datasets, recipe)
        for dataset in datasets:
            if any(slide.facts.get("cores", 0) > 1 for slide in dataset.ledger.slides()):
                raise UsageError(
                    f"{dataset.folder} holds the features of TMAs, whose slides have no one patient or class. Classify "
                    "their cores with another recipe, or give `raypath run embed` an image of each core."
                )
            if dataset.recipe.downsample != 1 or dataset.recipe.gamma_correction:
                raise UsageError(
                    f"{dataset.folder} was encoded with downsample or gamma_correction, which '{recipe.name}' cannot "
                    "repeat on slides. Give `raypath run embed` the images themselves."
                )

    def recipe_for_data(self, recipe: Recipe, datasets: Sequence[Dataset], labels: Sequence[Path]) -> Recipe:
        self._require_features(datasets, recipe)
        stored, asked = (flatten(one.pick(*OF_THE_FEATURES)) for one in (datasets[0].recipe, recipe))
        changed = [key for key, value in asked.items() if key != "unstated" and stored.get(key) != value]
        if changed:
            raise UsageError(
                f"{datasets[0].folder} holds features already, so {some(changed)} cannot change. Set that for "
                "`raypath run embed`, into another --out."
            )
        return with_classes_found(recipe, datasets, labels)

    def quick_settings(self, recipe: Recipe, settings: Settings) -> dict[str, Any]:
        return {"training.steps": 40}

    def samples(self, datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe) -> Samples:
        return diagnosed_slides(datasets, labels, recipe)

    def train_files(self, recipe: Recipe) -> list[str]:
        return [footprints.plots(*PLOTS), *footprints.below("cv", self.predict_files(recipe, ()))]

    def after_training(self, job: Job, study: Study) -> Sequence[object]:
        words = super().after_training(job, study)
        has_encoder = job.run["encoder"]["is_known"]
        return words if has_encoder else ["HDF5_FILES" if word == "SLIDES" else word for word in words]

    def checked_sources(self, sources: Sequence[Source], recipe: Recipe, options: PredictOptions) -> Sequence[Source]:
        options.refuse_core_options("diagnoses each image whole")
        return [replace(source, annotation=None) for source in sources]

    def predict(self, job: Job, bundle: Bundle, sources: Sequence[Source], options: PredictOptions) -> Predictions:
        return predict_diagnoses(job, bundle, sources, options)

    def predict_files(self, recipe: Recipe, flows: Sequence[str]) -> list[str]:
        tables = [footprints.SLIDES, r"(scores|patients)\.csv", r"heatmaps/frames\.csv"]
        pictures = [footprints.OVERLAYS, r"heatmaps/{slide}\.png", footprints.plots("classes")]
        return [footprints.REPORT, footprints.GEOJSON, *tables, *pictures]

    def load(self, bundle: Bundle, exact: bool, flow: str) -> Diagnoser:
        return Diagnoser(bundle, exact)

    def methods(self, run: Run, recipe: Recipe) -> Iterable[str]:
        return methods.sentences(run, recipe)


TASK = Diagnose()
