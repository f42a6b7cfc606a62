"""`raypath run train`: labelled cores to a cross-validated ensemble."""

import json
import shutil
from functools import cache, partial
from typing import Any

import numpy as np

from raypath.cutting.stored import read_labelled, read_stored
from raypath.errors import RaypathError
from raypath.evaluation.classification import headline, score_cores
from raypath.inference.ensemble import Look, Model, by_flow
from raypath.jobs.results import write_results
from raypath.jobs.study import Study, open_study, start_encoders
from raypath.models.bundle import BUNDLE_FILE, Bundle, Member, Seen, read_bundle
from raypath.models.inputs import sharpness
from raypath.recipes.load import RecipeSource, Settings, variants
from raypath.reports.evaluation import training_report
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide
from raypath.runtime.registry import register
from raypath.runtime.trials import Trials, run_trials
from raypath.runtime.worker import Plan
from raypath.store.files import PathLike
from raypath.store.manifest import Inputs
from raypath.store.output import PARTS
from raypath.store.pixels import decode
from raypath.store.schemas import FEATURES, results_schema
from raypath.store.shards import Record
from raypath.store.tables import to_csv
from raypath.training.features import Featuriser, gather, unpack
from raypath.training.members import FROZEN_ENCODER, START_FOLDER, TrainingData, members_of, plan_trials, train_members
from raypath.training.novelty import sharpness_floor
from raypath.words import command

_CORES_AT_ONCE = 512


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
    """Train members for each fold and seed, and score each core with those that held it out. Raises UsageError."""
    study = open_study(datasets, labels, recipe, settings, quick)
    chosen, split, recipes = study.recipe, study.split, variants(study.recipe)
    frozen = all(one.network.frozen for one in recipes.values())
    with open_job("train", chosen, study.settings(), Destination(out, overwrite, address, tracking_uri)) as job:
        folder = job.output.folder.absolute()
        specs = start_encoders(job, study)
        _write_splits(job, study)
        plan = plan_trials(chosen, split.folds)
        members = [
            member
            for name, trial in plan.items()
            for member in members_of(name, trial, recipes[trial["network"]], specs[trial["network"]])
        ]
        job.output.own(file for member in members for file in (member.encoder, member.head))
        features = cache(lambda: _encode(job, study, members[0]))

        def data() -> TrainingData:
            cores = gather(features()) if frozen else study.images(study.cores)
            return TrainingData(folder, chosen, specs, split, study.labels, cores)

        steps = {name: 1 if frozen else one.training.epochs * one.training.snapshots for name, one in recipes.items()}
        trials = run_trials(
            job, Trials(train_members, plan, {name: steps[plan[name]["network"]] for name in plan}, not frozen), data
        )
        bundle = _write_bundle(job, study, members, features() if frozen else None)
        results = _from_features(study, bundle, features()) if frozen else _predict(job, study, bundle)

        job.run["datasets"] = [str(dataset.folder.resolve()) for dataset in study.datasets]
        write_results(job, results, chosen, "cv/", used_for_selection=not split.has_test)
        scores = score_cores(results, chosen.classes)
        flows = {name: score_cores(rows, chosen.classes) for name, rows in by_flow(results).items()}
        job.metrics = {"cv": headline(scores), "cores": len(study.cores), "members": len(members)}
        job.metrics["flows"] = {name: {"balanced_accuracy": one["balanced_accuracy"]} for name, one in flows.items()}
        job.notes += _chance_notes(flows or {"the model": scores}) + _tuning_notes(study, results)
        job.run["model_uri"] = register(job.mlflow, folder.resolve().name, folder, bundle.files())
        job.notes.append(f"MLflow has the model as {job.run['model_uri']}.")
        shutil.rmtree(folder / START_FOLDER, ignore_errors=True)
        next_step = command("run", "predict", "SLIDES", "--model", out, "--out", job.beside("predictions"))
        return job.finish(training_report(scores, flows, trials, not split.has_test), next_step, per_second=["cores"])


def _write_splits(job: Job, study: Study) -> None:
    rows = [
        {name: core[name] for name in ("core_id", "slide_id", "patient_id", "cohort", "label")}
        | {"fold": part + 1 if study.split.has_test else ("train", "validation")[part]}
        for core, part in zip(study.cores, study.split.parts.tolist(), strict=True)
    ]
    job.output.write("splits.csv", to_csv(rows))


def _rows(job: Job, study: Study, cores: list[Record], plan: Plan, doing: str) -> list[Record]:
    """Work on the slides of these cores, and give the row that it made of each."""
    ledger = for_each_slide(job, study.sources(cores), plan, doing)
    if failed := [slide for slide in ledger.slides() if slide.status == "failed"]:
        raise RaypathError(failed[0].message)
    rows = {row["core_id"]: row for row in ledger.rows()}
    return [rows[core["core_id"]] for core in cores]


def _encode(job: Job, study: Study, member: Member) -> list[Record]:
    """A frozen encoder's features, computed once for all folds and seeds."""
    weights, ids = job.output.folder.absolute() / FROZEN_ENCODER, frozenset(core["core_id"] for core in study.cores)
    stage = partial(Featuriser, member.spec, weights, study.recipe, ids)
    return _rows(
        job, study, study.cores, Plan(read_stored, FEATURES, PARTS, study.recipe.slide_timeout_s, stage), "Encoding"
    )


def _write_bundle(job: Job, study: Study, members: list[Member], features: list[Record] | None) -> Bundle:
    folder = job.output.folder
    if not (folder / BUNDLE_FILE).exists():  # a new salt would make it another model
        if features is None:
            values = [sharpness(decode(image)) for image in study.images(study.cores)]
        else:
            values = [row["sharpness"] for row in features]
        floor = sharpness_floor(values, [core["tissue_fraction"] for core in study.cores])
        bundle = Bundle(folder, study.recipe, members, _seen(study), floor)
        job.output.write(BUNDLE_FILE, json.dumps(bundle.to_json(), indent=1))
    return read_bundle(folder, finished=False)


def _seen(study: Study) -> Seen:
    trained: list[list[Record]] = []
    validated: list[list[Record]] = []
    for fold in range(study.split.folds):
        train, validation, _ = study.split.roles(fold)
        # Where other folds held a patient out altogether, members that only validated on them are not needed.
        roles = (train | validation, np.zeros_like(train)) if study.split.has_test else (train, validation)
        for listed, chosen in zip((trained, validated), roles, strict=True):
            listed.append([study.cores[index] for index in np.flatnonzero(chosen)])
    return Seen.of(trained, validated)


def _scored(study: Study) -> list[int]:
    return np.flatnonzero(sum(study.split.roles(fold)[2] for fold in range(study.split.folds))).tolist()


def _from_features(study: Study, bundle: Bundle, features: list[Record]) -> list[Record]:
    model, indices = Model(bundle), _scored(study)
    results = [dict(study.cores[index]) for index in indices]
    for start in range(0, len(results), _CORES_AT_ONCE):
        cores, rows = (
            results[start : start + _CORES_AT_ONCE],
            [features[i] for i in indices[start : start + _CORES_AT_ONCE]],
        )
        looks = [
            Look(bundle.seen.folds_for(core)[0], row["sharpness"], {FROZEN_ENCODER: unpack(row)[:1]})
            for core, row in zip(cores, rows, strict=True)
        ]
        model.judge(cores, looks)
    return results


def _predict(job: Job, study: Study, bundle: Bundle) -> list[Record]:
    """Every flow on the held-out cores, just as `predict` would run it."""
    recipe, cores = study.recipe, [study.cores[index] for index in _scored(study)]
    stage = partial(Model, bundle, flows=list(dict.fromkeys([recipe.default_flow, *recipe.all_flows])))
    work = partial(read_labelled, {core["core_id"]: core for core in cores})
    return _rows(job, study, cores, Plan(work, results_schema(recipe), PARTS, recipe.slide_timeout_s, stage), "Scoring")


def _chance_notes(flows: dict[str, dict[str, Any]]) -> list[str]:
    """A network can fail to learn without its loss ever blowing up."""
    lost = [name for name, one in flows.items() if one["balanced_accuracy"] < 1 / len(one["classes"]) + 0.05]
    advice = "Train for longer, lower training.learning_rate, or check the labels."
    return [f"WARNING: no better than chance on held-out cores: {', '.join(lost)}. {advice}"] if lost else []


def _tuning_notes(study: Study, results: list[Record]) -> list[str]:
    if not study.recipe.tuned_on:
        return []
    note = "These settings come from `run tune`, so scores are a little too good for patients that it used."
    if study.recipe.tuned_on == study.fingerprint and study.split.has_test:
        untouched = score_cores([results[index] for index in np.flatnonzero(study.split.parts == 0)])
        note += f" It never saw fold 1, whose balanced accuracy is {untouched['balanced_accuracy']:.3f}."
    return [note]
