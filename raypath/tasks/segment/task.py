"""The task `segment`: the regions of one class on each slide."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.extract.work import Work
from raypath.models.bundle import Bundle
from raypath.recipes.load import Settings, load_recipe, task_recipe
from raypath.recipes.schema import Recipe
from raypath.reports.methods import Run
from raypath.runtime.job import Job
from raypath.runtime.plan import Plan
from raypath.store.columns import unpack_columns
from raypath.store.dataset import Dataset
from raypath.store.manifest import Source
from raypath.store.samples import Sample
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.networks import require_weights_files
from raypath.tasks.segment import methods
from raypath.tasks.segment.class_report import MEASURE_TITLES
from raypath.tasks.segment.corrections import is_mostly_labelled, leans_on_parent
from raypath.tasks.segment.ensemble import Segmenter
from raypath.tasks.segment.evaluation import SlideEvaluation
from raypath.tasks.segment.prediction import predict_regions
from raypath.tasks.segment.samples import absent_notes, annotated_slides
from raypath.tasks.segment.slide_work import with_tissue_areas
from raypath.tasks.segment.tissue_calls import plan_tissue_calls
from raypath.tasks.segment.training import SegmenterTraining
from raypath.tasks.study import Study
from raypath.tasks.task import Predictions, PredictOptions, Samples, Task
from raypath.training.later_splits import split_after
from raypath.training.splits import Split, split_slides, split_to_adapt
from raypath.words import some

_IDENTITY = ("slide_id", "fingerprint", "regions", "tiles")  # if one of these changes, a slide is another sample
_QUICK_PIXELS = 150_000_000  # of all slides together, in a quick training
_STUDENT_TRAINING = {"epochs": 8, "hard_share": 0, "learning_rate": 1e-3}
# As large as the paper's patches, but each pixel is computed about once.
_STUDENT_WINDOWS = {"window": 896, "margin": 64}
_LEANING = (
    "Few slides are labelled in full, so the model is held to the first model's answers where nothing is labelled, and "
    "keeps its cut-offs."
)
_ADD_FIRST_DATASET = "It may still get worse: if you can, also give the dataset that the first model learned from."


class Segment(Task):
    noun = "slide"
    dataset_job = "tile"
    training = SegmenterTraining
    evaluation = SlideEvaluation
    truth_example = "ANNOTATIONS"
    split_columns = ("slide_id", "patient_id", "cohort", "label")

    def purpose(self, recipe: Recipe) -> str:
        return f"outlines {recipe.target} on slides"

    def check_datasets(self, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        super().check_datasets(datasets, recipe)
        for dataset in datasets:
            folder, size = dataset.folder, dataset.recipe.size
            if dataset.recipe.stride > size:
                raise UsageError(
                    f"{folder} has gaps between its tiles, which a segmenter would take for glass. "
                    f"Tile again, with a --stride of {size} or less."
                )
            stored_slides = (slide for _, held in dataset.ledger.shards() for slide in held)
            if any("frame" not in slide.details for slide in stored_slides):
                raise UsageError(f"{folder} does not record where its slides lie. Tile again, into another --out.")

    def checked_recipe(self, recipe: Recipe) -> Recipe:
        if not recipe.target and len(recipe.classes) == 2:
            recipe = load_recipe(recipe, {"target": recipe.classes[1]})
        if recipe.target not in recipe.classes[1:]:
            raise UsageError(
                f"A segmenter needs a target: one of {', '.join(recipe.classes[1:])}, since the first class is the "
                "background. Add --set target=NAME."
            )
        require_weights_files(recipe)
        return recipe

    def quick_settings(self, recipe: Recipe, settings: Settings) -> dict[str, Any]:
        return {"training.epochs": 3, "training.batch_size": 7, "training.crop": 256, "training.validation_tiles": 28}

    def samples(self, datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe) -> Samples:
        slides, regions, notes = _slides_to_learn_from(datasets, labels, recipe)
        notes += absent_notes(slides, recipe, "will never predict")
        return _as_samples(slides, split_slides(slides, regions, recipe), notes, recipe)

    def samples_to_adapt(
        self, datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe, parent: Bundle
    ) -> Samples:
        slides, regions, notes = _slides_to_learn_from(datasets, labels, recipe)
        if not regions[:, recipe.target_index].any():
            raise UsageError(
                f"{some(dataset.folder for dataset in datasets)} holds no {recipe.target}, so the model would learn to "
                "find none. Add a dataset in which some is outlined, or accept some regions in the review."
            )
        has_folds = any(unpack_columns(slide).get("fold") for slide in slides)
        if has_folds and not any(slide["is_framed"] for slide in slides):
            split = split_to_adapt(slides, regions, recipe, recipe.target_index)
        else:
            split = split_after(parent, slides, regions, recipe)
            if has_folds:
                notes.append(
                    "With corrections the fold column is not read. The first model's patients keep their folds."
                )

        if leans_on_parent(parent, recipe, slides, split):
            is_alone = all(slide["is_framed"] for slide in slides)
            notes.append(f"{_LEANING} {_ADD_FIRST_DATASET}" if is_alone else _LEANING)
        else:
            notes += absent_notes(slides, recipe, "may forget")
        return _as_samples(slides, split, notes, recipe)

    def train_files(self, recipe: Recipe) -> list[str]:
        plots = footprints.plots("roc", "froc", "validation_froc", "area", *MEASURE_TITLES)
        return [r"folds\.csv", plots, *footprints.below("cv", self.predict_files(recipe, ()))]

    def after_training(self, job: Job, study: Study) -> Sequence[object]:
        scored = study.among(study.scored)
        if study.teacher or not any(map(is_mostly_labelled, scored)):
            return super().after_training(job, study)
        truth = study.datasets[0].folder if len(study.datasets) == 1 else self.truth_example
        return ["run", "evaluate", job.output.folder / "cv", "--truth", truth, "--out", job.beside("scores")]

    def student_recipe(self, teacher: Recipe) -> Recipe:
        # Its crops are the teacher's, as are its colours: on others the teacher has nothing to teach.
        inherited = teacher.training.model_dump(include={"crop", "mixed_share"})
        inherited["augmentation"] = teacher.augmentation
        training = task_recipe(teacher.task).training.model_copy(update=inherited | _STUDENT_TRAINING)
        regions = teacher.regions
        if not regions.window:
            regions = regions.model_copy(update=_STUDENT_WINDOWS)
        return teacher.model_copy(update={"training": training, "regions": regions})

    def checked_student(self, student: Recipe, teacher: Recipe) -> Recipe:
        if student.network != teacher.network:
            return student
        return load_recipe(student, {"network.pretrained": False, "network.weights": None})  # it starts as a member

    def agreement_words(self, agreement: float) -> str:
        return f"their masks agree to a Dice of {agreement:.3f}"

    def checked_sources(self, sources: Sequence[Source], recipe: Recipe, options: PredictOptions) -> Sequence[Source]:
        options.refuse_core_options("segments whole slides")
        return with_tissue_areas([replace(source, annotation=None) for source in sources], options.datasets)

    def predict(self, job: Job, bundle: Bundle, sources: Sequence[Source], options: PredictOptions) -> Predictions:
        return predict_regions(job, bundle, sources, options.exact)

    def predict_files(self, recipe: Recipe, flows: Sequence[str]) -> list[str]:
        tables = [footprints.SLIDES, r"(scores|regions|members|patients)\.csv", r"heatmaps/frames\.csv"]
        maps = [r"heatmaps/{slide}\.png", r"disagreement/{slide}\.png", r"classes/{slide}\.classes\.png"]
        pictures = [footprints.OVERLAYS, *maps, footprints.plots("scores")]
        outlines = r"doubt/{slide}\.parquet"
        return [footprints.REPORT, footprints.GEOJSON, footprints.ASAP, *tables, *pictures, outlines]

    def plan_tissue_calls(self, read: Work, bundle: Bundle) -> Plan:
        return plan_tissue_calls(read, bundle)

    def load(self, bundle: Bundle, exact: bool, flow: str) -> Segmenter:
        return Segmenter(bundle, exact=exact, flows=[flow])

    def methods(self, run: Run, recipe: Recipe) -> Iterable[str]:
        return methods.sentences(run, recipe)


def _slides_to_learn_from(
    datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe
) -> tuple[list[Record], np.ndarray, list[str]]:
    """The slides, their counts of regions as (slide, class), and notes. Raises UsageError."""
    if labels:
        raise UsageError(
            "A segmenter learns from annotations, and from slides whose `label` in the manifest is `negative`. "
            "Leave out --labels, and give those to `run tile`."
        )
    slides, notes = annotated_slides(datasets, recipe)
    return slides, np.array([slide["regions"] for slide in slides]), notes


def _as_samples(slides: Sequence[Record], split: Split, notes: Sequence[str], recipe: Recipe) -> Samples:
    """A slide's label says whether it holds the target."""
    samples = []
    for slide in slides:
        holds_target = slide["regions"][recipe.target_index] > 0
        identity = [slide[key] for key in _IDENTITY]
        samples.append(Sample(slide, int(holds_target), identity))
    pixels_a_slide = recipe.stride**2 * np.mean([slide["tiles"] for slide in slides])
    return Samples(samples, split, notes, quick_count=int(_QUICK_PIXELS / pixels_a_slide))


TASK = Segment()
