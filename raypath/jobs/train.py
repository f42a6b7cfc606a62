"""`raypath run train`: labelled cores or annotated slides to a cross-validated ensemble."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from raypath.evaluation.stored_truth import StoredTruth
from raypath.inference.backends import is_dear
from raypath.jobs import classify, footprints, segment
from raypath.jobs.problems import failed_to_cut, with_problems
from raypath.jobs.study import Study, open_study, start_encoders
from raypath.models.bundle import BUNDLE_FILE, Bundle, read_bundle
from raypath.models.exposure import Seen
from raypath.models.keys import KEY_FILE
from raypath.recipes.load import RecipeSource, Settings, variants
from raypath.recipes.schema import MAIN
from raypath.reports.distilling import distilling_report
from raypath.reports.failures import NOT_CUT
from raypath.reports.trials import Trial
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.runtime.registry import register
from raypath.runtime.sizing import per_gpu
from raypath.runtime.trials import Trials, run_trials
from raypath.store.files import PathLike, remove_tree
from raypath.store.footprint import Footprint
from raypath.store.manifest import Inputs
from raypath.store.tables import to_csv
from raypath.training.features import gather
from raypath.training.members import START_FOLDER, TrainingData, member_files, plan_trials, read_members, train_members
from raypath.words import command

_CHECKED_CORES = 256


def run_train(
    datasets: Inputs,
    out: PathLike,
    *,
    labels: PathLike | None = None,
    quick: bool = False,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Train members for each fold and seed, and score each patient with those that held it out. Raises UsageError."""
    study = open_study("train", datasets, labels, recipe, settings, quick)
    files = study.footprint(footprints.of_train(study.recipe), recipe, labels)
    return train_study(study, Destination(out, overwrite, address, tracking_uri), files)


def train_study(study: Study, where: Destination, files: Footprint) -> Outcome:
    chosen, split, recipes = study.recipe, study.split, variants(study.recipe)
    frozen, segments = all(one.shares_encoder for one in recipes.values()), chosen.task == "segment"
    with open_job("train", chosen, study.settings(), where, files) as job:
        folder = job.output.folder.absolute()
        teacher = job.share(study.teacher) if study.teacher else None
        specs = start_encoders(job, study)
        job.run["datasets"] = [str(dataset.folder.resolve()) for dataset in study.datasets]
        job.run["folds"] = split.folds
        _write_splits(job, study)
        plan = plan_trials(chosen, split.folds)
        job.output.promise(
            file for name, trial in plan.items() for file in member_files(name, recipes[trial["network"]])
        )
        features = cache(lambda: classify.encode(job, study, specs[MAIN]) if frozen else [])
        checks = frozen and is_dear(specs[MAIN])

        def data() -> TrainingData:
            examples = gather(features()) if frozen else study.examples(study.cores)
            samples = study.images(study.among(split.roles(0)[2])[:_CHECKED_CORES]) if checks else []
            return TrainingData(folder, chosen, specs, split, study.labels, examples, samples, teacher)

        steps = {name: 1 if frozen else one.training.epochs * one.training.snapshots for name, one in recipes.items()}
        steps = {name: steps[trial["network"]] for name, trial in plan.items()}
        sharing = per_gpu([] if frozen else specs.values(), training=True) if checks or not frozen else 0
        work = Trials(train_members, plan, steps, sharing, workers=chosen.training.workers, brief=frozen)
        results = run_trials(job, work, data)
        trained = {name: read_members(folder, name) for name in plan}
        members = [member for own in trained.values() for member in own]
        trials = [Trial(one["name"], one["history"], trained[one["name"]]) for one in results]
        _log_kept(job, trials)

        bundle = Bundle(folder, chosen, members, _seen(study), None)
        job.output.receive(bundle.files()[1:])
        job.output.keep(bundle.files())
        if segments:
            truth = StoredTruth(study.datasets, chosen)
            bundle, validation = segment.calibrate(job, study, bundle, truth)
            bundle = _saved(job, bundle)
        else:
            bundle = _saved(job, replace(bundle, sharpness=classify.usual_sharpness(study, features())))
        job.metrics |= {"members": len(members), "networks": len(trials), NOT_CUT: failed_to_cut(study.datasets)}
        if study.teacher:  # its teacher has learned from every patient, so it has no held-out results
            scores = trials[0].scores(members[0])
            job.metrics |= {
                "agreement": scores["validation_agreement"],
                "slides" if segments else "cores": len(study.cores),
                "teacher_members": len(study.teacher.members),
            }
            job.run["fingerprint"] = study.fingerprint
            report = distilling_report(job.metrics, trials, segments)
        elif segments:
            report = segment.cross_validate(job, study, bundle, trials, truth, validation)
        else:
            report = classify.cross_validate(job, study, bundle, trials, features())
        job.run["model_uri"] = register(job.mlflow, job.without_ids(folder.resolve().name), folder, bundle.files())
        if job.run["model_uri"]:
            job.notes.append(f"MLflow has the model as {job.run['model_uri']}.")
        share = command("export", where.out, "--out", job.beside(f"{folder.name}.zip"))
        job.notes.append(f"{job.output.folder} is a study record, and names patients. To share the model: {share}")
        remove_tree(folder / START_FOLDER)
        next_step = command("run", "predict", "SLIDES", "--model", where.out, "--out", job.beside("predictions"))
        if segments and not study.teacher:
            given = ["--truth", study.datasets[0].folder if len(study.datasets) == 1 else "ANNOTATIONS"]
            next_step = command("run", "evaluate", job.output.folder / "cv", *given, "--out", job.beside("scores"))
        return job.finish(with_problems(report, job), next_step, per_second=["slides" if segments else "cores"])


def _write_splits(job: Job, study: Study) -> None:
    names = ("core_id", "slide_id", "patient_id", "cohort", "label")[study.recipe.task == "segment" :]
    rows = [
        {name: core[name] for name in names} | {"fold": fold}
        for core, fold in zip(study.cores, study.split.names, strict=True)
    ]
    job.output.write("splits.csv", to_csv(rows))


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


def _saved(job: Job, bundle: Bundle) -> Bundle:
    file = bundle.folder / BUNDLE_FILE
    stored = read_bundle(bundle.folder, finished=False) if file.exists() else None
    if stored and stored.seen.key:  # a new key would make it another model
        bundle = stored
    job.output.write(KEY_FILE, str(bundle.seen.key))
    # A stored file of format 1 is written anew, since it held the key itself, and this file goes to MLflow.
    if not stored or json.loads(file.read_text()) != json.loads(json.dumps(bundle.to_json())):
        job.output.write(BUNDLE_FILE, json.dumps(bundle.to_json(), indent=1))
    return read_bundle(bundle.folder, finished=False)


def _seen(study: Study) -> Seen:
    if study.teacher:
        return study.teacher.seen.with_all(study.cores)
    roles = [study.split.roles(fold)[:2] for fold in range(study.split.folds)]
    if study.split.has_test:  # other folds held each patient out altogether, so those who validated are not needed
        roles = [(train | validation, np.zeros_like(train)) for train, validation in roles]
    return Seen.of([study.among(train) for train, _ in roles], [study.among(validation) for _, validation in roles])
