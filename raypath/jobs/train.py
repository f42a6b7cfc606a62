"""`raypath run train`: the samples of a dataset to a cross-validated ensemble."""

from collections.abc import Sequence
from dataclasses import replace

from raypath.errors import UsageError
from raypath.io.files import PathLike, remove_tree
from raypath.io.tables import to_csv
from raypath.recipes.load import RecipeSource, Settings
from raypath.reports.distilling import distilling_report
from raypath.reports.page import Report
from raypath.reports.trials import Trial
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.store.dataset import NOT_CUT
from raypath.store.labels import label_files
from raypath.store.manifest import Inputs
from raypath.tasks import footprints
from raypath.tasks.adapted_scores import score_adapted
from raypath.tasks.adapting import open_adaptation
from raypath.tasks.embedding.importing import as_datasets
from raypath.tasks.members import begin_study, fit_members, gather_members, register_model, save_bundle
from raypath.tasks.problems import failed_to_cut, with_problems
from raypath.tasks.study import Study, open_study
from raypath.tracking.registry import open_model
from raypath.training.members import START_FOLDER
from raypath.words import command


def run_train(
    datasets: Inputs,
    out: PathLike,
    *,
    labels: Inputs | None = None,
    model: PathLike | None = None,
    quick: bool = False,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Train members for each fold and seed, and score each patient with those that held it out. Raises UsageError.

    `labels` is one table or several. With `model`, the members start from that model's, and the recipe is its own.
    `quick` is a short trial on a part of the data. A second call with the same `out` trains only what is missing.
    """
    # A study is the recipe, its task, the task's samples, and their split into folds by patient.
    if model and recipe:
        raise UsageError(f"The recipe comes from {model}. Leave out --recipe, and change single keys with --set.")
    if model:
        study = open_adaptation(open_model(model, tracking_uri), datasets, labels, settings, quick)
    else:
        study = open_study("train", as_datasets(datasets, tracking_uri), labels, recipe, settings, quick)
    where = Destination(out, overwrite, address, tracking_uri)
    return train_study(study, where, recipe, [*label_files(labels), model])


def train_study(
    study: Study,
    where: Destination,
    recipe: RecipeSource | None,
    inputs: Sequence[PathLike | None],
    registered_as: str | None = None,
) -> Outcome:
    """`recipe` and `inputs` are what the call names beside the datasets, so that a clash is refused before any work."""
    task = study.task
    files = study.footprint(footprints.of_train(task.train_files(study.recipe)), recipe, *inputs)
    with open_job("train", study.recipe, study.settings(), where, files) as job:
        if study.teacher:  # `run distill` comes here too, with the ensemble that its student imitates
            study = replace(study, teacher=job.share(study.teacher))
        shared_parent = job.share(study.parent) if study.parent else None
        training = task.training(job, study)
        specs = begin_study(job, study, training)
        job.run["datasets"] = [str(dataset.folder.resolve()) for dataset in study.datasets]
        _write_splits(job, study)

        # Ray Tune runs a trial for each network, fold and seed. The epochs that a trial keeps are the model's members.
        trials = fit_members(job, study, training, specs, shared_parent)
        bundle = gather_members(job, study, trials)
        # The task adds what is chosen after training, such as a cut-off on each fold's validation slides.
        bundle = save_bundle(job, training.calibrate(bundle))
        job.metrics |= {"members": len(bundle.members), "networks": len(trials), f"{task.noun}s": len(study.samples)}
        job.metrics[NOT_CUT] = failed_to_cut(study.datasets)

        if study.teacher:  # it has learned from every patient, so none is held out
            report = _score_student(job, study, trials)
        elif study.parent:
            report = score_adapted(job, study, training, bundle, trials)
        else:
            report = training.score_held_out(bundle, trials)

        register_model(job, bundle, registered_as)
        remove_tree(bundle.folder / START_FOLDER)  # the weights that the trials started from
        report = replace(with_problems(report, job), describe=task.methods)
        return job.finish(report, command(*task.after_training(job, study)), per_second=[f"{task.noun}s"])


def _write_splits(job: Job, study: Study) -> None:
    rows = [
        {name: row[name] for name in study.task.split_columns} | {"fold": fold}
        for row, fold in zip(study.rows, study.split.names, strict=True)
    ]
    job.output.write("splits.csv", to_csv(rows))


def _score_student(job: Job, study: Study, trials: Sequence[Trial]) -> Report:
    assert study.teacher
    (trial,) = trials
    agreement = trial.scores(trial.members[0])["validation_agreement"]
    job.metrics |= {"agreement": agreement, "teacher_members": len(study.teacher.members)}
    job.run["fingerprint"] = study.fingerprint
    return distilling_report(job.metrics, trials, study.task.agreement_words(agreement))
