"""What a kind of study must give the jobs. They know no task by name: see CONTRIBUTING.md on adding one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import UsageError
from raypath.evaluation.paired import PairedTests
from raypath.extract.cores import CoreOptions
from raypath.extract.work import Work
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import RecipeSource, Settings
from raypath.recipes.schema import MAIN, Recipe
from raypath.reports.methods import Describe, Run
from raypath.reports.page import Report
from raypath.reports.trials import Trial
from raypath.runtime.job import Job
from raypath.runtime.plan import Plan
from raypath.store.dataset import Dataset
from raypath.store.manifest import Source
from raypath.store.samples import Sample
from raypath.store.shards import Record
from raypath.tasks.tma_maps import MapOptions
from raypath.training.splits import Split
from raypath.training.trial import Learner

if TYPE_CHECKING:
    from raypath.tasks.study import Study

_FEW_SAMPLES_IN_ALL_HEADS = 20_000


@dataclass(frozen=True)
class Samples:
    """`quick_count` is how many of them a quick trial can afford, if that is fewer than usual."""

    samples: Sequence[Sample]
    split: Split
    notes: Sequence[str] = ()
    quick_count: int | None = None


@dataclass(frozen=True)
class PredictOptions:
    """`datasets` hold the sources, which are then cut already. There are none where the input is slides."""

    model: str
    datasets: Sequence[Dataset]
    cores: CoreOptions
    maps: MapOptions
    exact: bool
    flows: Sequence[str]

    @property
    def from_datasets(self) -> bool:
        return bool(self.datasets)

    def refuse_core_options(self, instead: str) -> None:
        """Raises UsageError if there are any. `instead` says what the model does."""
        if self.cores != CoreOptions() or self.maps != MapOptions():
            raise UsageError(f"{self.model} {instead}. Leave out the options for cores and maps.")


@dataclass(frozen=True)
class Predictions:
    """Each of `rows` has its sample's `exposure`, and its patient if it has one."""

    rows: Sequence[Record]
    report: Report


@dataclass(frozen=True)
class EvaluateOptions:
    results: Sequence[Path]
    truth: Path
    raters: Path | None
    recipe: RecipeSource | None
    settings: Settings

    def refuse_raters(self, holds: str, fix: str = "Leave it out.") -> None:
        """Raises UsageError if there are any. `holds` says what the results are."""
        if self.raters:
            raise UsageError(f"--raters is for segmented slides, but {self.results[0]} holds {holds}. {fix}")


class Training(ABC):
    """A task's part in one `run train`, in the order in which the job asks for it."""

    def __init__(self, job: Job, study: "Study") -> None:
        self.job, self.study = job, study

    def start_networks(self) -> Mapping[str, NetworkSpec]:
        """Begin the job, and give the spec of each network. A task that has no networks keeps this."""
        self.job.begin(fingerprint=self.study.fingerprint)
        return {MAIN: NetworkSpec()}

    def trials_per_gpu(self, specs: Mapping[str, NetworkSpec]) -> int:
        """0 if they need none."""
        return 0

    @property
    def heads_are_quick(self) -> bool:
        """With a frozen encoder: whether fitting every head takes about as long as starting Ray Tune would."""
        study = self.study
        return len(study.samples) * study.member_folds * study.recipe.seeds <= _FEW_SAMPLES_IN_ALL_HEADS

    @abstractmethod
    def prepare(self) -> Learner:
        """What goes to the workers. It is not asked for if every trial has ended in an earlier run."""

    def prepare_search(self, samples: Sequence[Sample]) -> Learner:
        """The same for `run tune`, which learns from these samples only."""
        raise UsageError(f"The task {self.study.recipe.task} has no settings to tune. Use `run train`.")

    def calibrate(self, bundle: Bundle) -> Bundle:
        """The trained model with what is chosen on validation samples, such as a cut-off."""
        return bundle

    @abstractmethod
    def score_held_out(self, bundle: Bundle, trials: Sequence[Trial]) -> Report:
        """Predict each sample with the members that held it out, into cv/. Put the scores in `job.metrics["cv"]`."""


@dataclass
class Evaluation(ABC):
    """Results that have been matched with their truth, and found fair to score.

    The job calls the methods in their order here. `metrics` is what metrics.json holds.
    """

    recipe: Recipe
    results: Sequence[Path]
    fingerprint: str  # tells one truth from another, without naming a patient
    ids: set[str]  # that name patients, and are kept out of MLflow
    writes: Sequence[str] = ()  # patterns of the task's own files
    sources: Sequence[Source] = field(default_factory=list)  # the slides that it reads

    @abstractmethod
    def score(self, job: Job) -> dict[str, Record]:
        """The metrics of each result, by its name. Those of the first are the job's."""

    @abstractmethod
    def paired_tests(self) -> PairedTests:
        """Tests of whether the results differ. It is asked for only if there are several."""

    def write_files(self, job: Job, metrics: Record) -> Record:
        """Write the task's own tables and pictures, and give `metrics` with what they add."""
        return metrics

    def headline(self, metrics: Record) -> Record:
        """The part of the metrics that goes to MLflow. It names no patient."""
        return {name: value for name, value in metrics.items() if isinstance(value, int | float)}

    @abstractmethod
    def report(self, job: Job, metrics: Record, tests: PairedTests | None) -> Report:
        """`tests` is None if there is only one result."""


@dataclass(frozen=True)
class Evaluator:
    """All that `run evaluate` needs of a kind of results. Each field means what it does in a `Task`."""

    evaluation: Callable[[EvaluateOptions], Evaluation]
    noun: str
    methods: Describe


class Task(ABC):
    """Its settings' defaults are in the defaults.yaml beside it. A method that checks raises UsageError."""

    noun: str  # what one sample is: core or slide
    dataset_job: str  # the job that makes its datasets: cores, tile or embed
    training: Callable[[Job, "Study"], Training]
    evaluation: Callable[[EvaluateOptions], Evaluation]  # it refuses results on patients that their model learned from
    truth_example: str = "LABELS.csv"  # stands for --truth in a suggested command
    split_columns: Sequence[str] = ("core_id", "slide_id", "patient_id", "cohort", "label")  # of splits.csv

    def purpose(self, recipe: Recipe) -> str:
        """What follows "a model that"."""
        return f"classifies {self.noun}s"

    def check_datasets(self, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        for dataset in datasets:
            if dataset.job != self.dataset_job:
                raise UsageError(
                    f"{dataset.folder} was made by `run {dataset.job}`, but '{recipe.name}' {self.purpose(recipe)}. "
                    f"Make the dataset with `raypath run {self.dataset_job}`."
                )

    def recipe_for_data(self, recipe: Recipe, datasets: Sequence[Dataset], labels: Sequence[Path]) -> Recipe:
        """The recipe of a training, with what only the data can tell, such as which classes there are."""
        return recipe

    def checked_recipe(self, recipe: Recipe) -> Recipe:
        """The recipe of a training, with what follows from it filled in."""
        return recipe

    def quick_settings(self, recipe: Recipe, settings: Settings) -> dict[str, Any]:
        """What shortens a training for --quick, beyond fewer folds and steps. `settings` will be applied after it."""
        return {}

    @abstractmethod
    def samples(self, datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe) -> Samples:
        """Those to learn from, split by patient. `labels` are the call's --labels."""

    def samples_to_adapt(
        self, datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe, parent: Bundle
    ) -> Samples:
        """The same for `run train --model`, which makes do with fewer."""
        raise UsageError(f"A model of the task {recipe.task} cannot be adapted. Leave out --model.")

    def adapting_settings(self, parent: Recipe, dataset: Recipe) -> dict[str, Any]:
        """What changes in a model's recipe when it is adapted to a dataset, whose resolution may be coarser."""
        return dataset.pick("mpp", "size", "stride")

    def train_files(self, recipe: Recipe) -> list[str]:
        """Patterns of the files that `score_held_out` and its report write."""
        return []

    def after_training(self, job: Job, study: "Study") -> Sequence[object]:
        """The words of the command to suggest next."""
        return ["run", "predict", "SLIDES", "--model", job.where.out, "--out", job.beside("predictions")]

    def student_recipe(self, teacher: Recipe) -> Recipe:
        """Of one network that `run distill` teaches to answer as the teacher's ensemble does."""
        raise UsageError(f"A model of the task {teacher.task} cannot be distilled.")

    def checked_student(self, student: Recipe, teacher: Recipe) -> Recipe:
        return student

    def agreement_words(self, agreement: float) -> str:
        """How well a student follows its teacher."""
        return f"they agree on {agreement:.1%} of {self.noun}s"

    def checked_sources(self, sources: Sequence[Source], recipe: Recipe, options: PredictOptions) -> Sequence[Source]:
        """The slides to predict, less whatever does not change their results."""
        return sources

    @abstractmethod
    def predict(self, job: Job, bundle: Bundle, sources: Sequence[Source], options: PredictOptions) -> Predictions: ...

    @abstractmethod
    def predict_files(self, recipe: Recipe, flows: Sequence[str]) -> list[str]:
        """Patterns of the files that `predict` and its report write."""

    def plan_tissue_calls(self, read: Work, bundle: Bundle) -> Plan:
        """For `run ihc --model`. `read` gives cores at the model's resolution, and the plan's rows are TISSUE_CALLS."""
        raise UsageError(
            f"A model that {self.purpose(bundle.recipe)} cannot tell where a core's tumour is. Give --model a "
            "classifier of cores or a segmenter."
        )

    @abstractmethod
    def load(self, bundle: Bundle, exact: bool, flow: str) -> Any:
        """The model for a user's own program, with `predict(images)`."""

    def methods(self, run: Run, recipe: Recipe) -> Iterable[str]:
        """The sentences of a report's methods paragraph, from the run.json of any of the task's jobs."""
        return ()
