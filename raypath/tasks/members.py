"""Train the members of a study's ensemble, a trial for each network, fold and seed, and save them as one model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from raypath.io.files import sha256_of
from raypath.models.bundle import BUNDLE_FILE, Bundle, read_bundle
from raypath.models.keys import KEY_FILE
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import variants
from raypath.reports.trials import Trial
from raypath.runtime.job import Job
from raypath.runtime.trials import Trials, run_trials
from raypath.tasks.study import Study
from raypath.tasks.task import Training
from raypath.tracking.registry import register
from raypath.training.members import TrainingData, member_files, plan_trials, read_members, train_members
from raypath.training.splits import group_patients
from raypath.words import command


def begin_study(job: Job, study: Study, training: Training) -> Mapping[str, NetworkSpec]:
    """Gives the spec of each network. Raises UsageError if the cluster cannot do the job."""
    job.check_cluster(study.sources(study.rows))
    job.ids = {sample.patient_id or "" for sample in study.samples}
    specs = training.start_networks()
    job.notes += study.notes
    job.run["folds"] = study.split.folds
    return specs


def fit_members(
    job: Job, study: Study, training: Training, specs: Mapping[str, NetworkSpec], parent: Bundle | None
) -> list[Trial]:
    """Run the trials that have not ended in an earlier run. `parent` is the study's, where workers can read it."""
    folder = job.output.folder.absolute()
    recipes = variants(study.recipe)
    plan = plan_trials(study.recipe, study.member_folds)
    recipe_of = {name: recipes[trial["network"]] for name, trial in plan.items()}
    job.output.promise(file for name, recipe in recipe_of.items() for file in member_files(name, recipe))
    steps = {name: recipe.steps_reported for name, recipe in recipe_of.items()}
    sharing, workers = training.trials_per_gpu(specs), study.recipe.training.workers
    is_small = study.is_frozen and training.heads_are_quick
    work = Trials(train_members, plan, steps, sharing, workers=workers, brief=study.is_frozen, small=is_small)

    def data() -> TrainingData:
        learner = training.prepare()
        patients = group_patients(study.rows) if parent else None
        return TrainingData(
            folder, study.recipe, specs, study.split, study.labels, learner, study.teacher, parent, patients
        )

    ended = run_trials(job, work, data)
    trials = [Trial(result.name, result.history, read_members(folder, result.name)) for result in ended]
    _log_kept(job, trials)
    return trials


def gather_members(job: Job, study: Study, trials: Sequence[Trial]) -> Bundle:
    """The ensemble, before it is calibrated. Workers wrote its files, so the job now takes them on record."""
    members = [member for trial in trials for member in trial.members]
    bundle = Bundle(job.output.folder.absolute(), study.recipe, members, study.seen(), None)
    job.output.receive(bundle.files()[1:])
    job.output.keep(bundle.files())
    return bundle


def save_bundle(job: Job, bundle: Bundle) -> Bundle:
    file = bundle.folder / BUNDLE_FILE
    stored = read_bundle(bundle.folder, finished=False) if file.exists() else None
    if stored and stored.seen.key:  # a new key would make it another model
        bundle = stored
    bundle = replace(bundle, checksums={file: sha256_of(bundle.folder / file) for file in bundle.files()[1:]})
    job.output.write(KEY_FILE, str(bundle.seen.key))
    # A stored file of format 1 is written anew, since it held the key itself, and this file goes to MLflow.
    if not stored or json.loads(file.read_text()) != json.loads(json.dumps(bundle.to_json())):
        job.output.write(BUNDLE_FILE, json.dumps(bundle.to_json(), indent=1))
    return read_bundle(bundle.folder, finished=False)


def register_model(job: Job, bundle: Bundle, name: str | None = None) -> None:
    """In MLflow, under the name of the job's folder unless another is given."""
    folder = job.output.folder.absolute()
    job.run["model_uri"] = register(job.mlflow, job.without_ids(name or folder.resolve().name), bundle.files())
    if job.run["model_uri"]:
        job.notes.append(_registered_note(job.run["model_uri"]))
    share = command("export", job.where.out, "--out", job.beside(f"{folder.name}.zip"))
    job.notes.append(f"{job.output.folder} is a study record, and names patients. To share the model: {share}")


def _registered_note(uri: str) -> str:
    note = f"MLflow has the model as {uri}."
    if uri.endswith("/1"):
        return note
    return f"{note} The earlier versions may be another study's, from a folder of the same name."


def _log_kept(job: Job, trials: Sequence[Trial]) -> None:
    """MLflow's tables show a run's last epoch, so the kept one is logged apart.

    Each member that an α chose also gets a run, so that folds, seeds and α compare.
    """
    runs = job.mlflow.children(trial.name for trial in trials)
    for trial in trials:
        for member in trial.members:
            scores = trial.scores(member)
            runs[trial.name].log_metrics({"kept": scores | {"epoch": member.epoch}}, member.epoch or 1)
            if member.alpha is not None:
                run = job.mlflow.children([member.name])[member.name]
                run.log_params({"fold": member.fold + 1, "seed": member.seed + 1, "alpha": member.alpha})
                own = {key: value for key, value in scores.items() if not key.startswith("v_")}
                run.log_metrics(own | {"v": scores[f"v_alpha{member.alpha:g}"], "epoch": member.epoch})
                run.end("FINISHED")
