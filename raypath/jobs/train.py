"""`raypath run train`: labelled cores to a cross-validated ensemble."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from raypath.cutting.stored import read_stored
from raypath.errors import RaypathError, UsageError
from raypath.evaluation.classification import headline, score_cores
from raypath.jobs.inputs import require_classifier
from raypath.models.bundle import BUNDLE_FILE, Bundle, Member, Seen, read_bundle
from raypath.recipes.load import RecipeSource, Settings, load_recipe, parse_settings
from raypath.recipes.schema import Recipe
from raypath.reports.page import render
from raypath.reports.results import prediction_report, training_report
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide
from raypath.runtime.registry import register
from raypath.runtime.trials import run_trials
from raypath.runtime.worker import Plan
from raypath.slides.grid import cut_core
from raypath.store.dataset import Dataset, open_core_datasets, require_resolution
from raypath.store.files import PathLike, digest, local_path, write_json
from raypath.store.ledger import Ledger
from raypath.store.manifest import Inputs
from raypath.store.output import FORMAT_VERSION, PARTS, RUN_FILE
from raypath.store.pixels import decode, encode
from raypath.store.results import write_cores
from raypath.store.schemas import FEATURES
from raypath.store.shards import Record
from raypath.store.tables import to_csv
from raypath.training.examples import labelled_cores, sample_evenly
from raypath.training.features import Featuriser, gather
from raypath.training.members import (
    FROZEN_ENCODER,
    START_ENCODER,
    TrainingData,
    out_of_fold,
    plan_members,
    train_member,
)
from raypath.training.splits import Split, draw_split
from raypath.words import command, count

_QUICK_CORES = 600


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
    """Train a member for each fold and seed, and score each core with those that held it out. Raises UsageError."""
    opened = open_core_datasets(datasets)
    chosen = _recipe(opened[0], recipe, settings, quick)
    cores, notes = labelled_cores(opened, local_path(labels) if labels else None, chosen)
    split = draw_split(cores, chosen.folds, chosen.training.seed)
    if quick:
        kept = sample_evenly(cores, split.parts, _QUICK_CORES, chosen.training.seed)
        cores, split = [cores[index] for index in kept], replace(split, parts=split.parts[kept])
        notes.append(f"This was a quick trial on {count(len(cores), 'core')}. Leave out --quick for a model to use.")
    details = ("core_id", "slide_digest", "x", "y", "label", "patient_id", "cohort", "columns")
    fingerprint = digest([[core[key] for key in details] for core in cores])
    fixed = chosen.model_dump(mode="json", exclude={"name", "description", "slide_timeout_s"})
    fixed["labelled_cores"] = f"{len(cores)} ({fingerprint[:12]})"
    with open_job("train", chosen, fixed, Destination(out, overwrite, address, tracking_uri)) as job:
        job.notes += [*notes, *split.notes]
        members = plan_members(chosen, split.folds, _start_encoder(job, chosen, fingerprint))
        split = _keep_split(job, cores, split)
        job.output.own(file for member in members for file in (member.encoder, member.head))
        trials = run_trials(
            job,
            train_member,
            {member.name: {"fold": member.fold + 1, "seed": member.seed + 1} for member in members},
            partial(_prepare, job, opened, chosen, members, cores, split),
            steps=1 if chosen.network.frozen else chosen.training.epochs,
            use_gpus=not chosen.network.frozen,
        )
        bundle = _write_bundle(job, chosen, members, cores, split)
        results = out_of_fold(job.output.folder, chosen, members, cores, split)
        _write_cv(job, results, chosen, split)
        scores = score_cores(results, chosen.classes)
        job.metrics = {"cv": headline(scores), "cores": len(cores), "members": len(members)}
        job.run["model_uri"] = register(job.mlflow, job.output.folder.resolve().name, bundle.folder, bundle.files())
        job.notes.append(f"MLflow has the model as {job.run['model_uri']}.")
        # Features are large, and of no use once every trial is done.
        ledger = Ledger(job.output.folder)
        ledger.forget(job.output, {slide.slide_id for slide in ledger.slides()})
        shutil.rmtree((job.output.folder / START_ENCODER).parent, ignore_errors=True)
        next_step = command("run", "predict", "SLIDES", "--model", out, "--out", job.beside("predictions"))
        return job.finish(training_report(scores, trials, not split.has_test), next_step, per_second=["cores"])


def _recipe(dataset: Dataset, given: RecipeSource | None, settings: Settings, quick: bool) -> Recipe:
    """Resolution and tiles are the dataset's. Cores are stored whole, so `--set` may still tile them otherwise."""
    as_cut = load_recipe(given or dataset.recipe, dataset.recipe.pick("mpp", "size", "stride"))
    if quick:
        training = as_cut.training
        less = {"training.epochs": min(training.epochs, 2), "training.views": min(training.views, 1)}
        as_cut = load_recipe(as_cut, {"folds": min(as_cut.folds, 3), "seeds": 1, **less})
    recipe = load_recipe(as_cut, parse_settings(settings))
    require_resolution(dataset, recipe.mpp, "the recipe")
    require_classifier(recipe)
    if recipe.network.weights and not local_path(recipe.network.weights).is_file():
        raise UsageError(f"network.weights: there is no file {recipe.network.weights}. Check the path.")
    return recipe


def _start_encoder(job: Job, recipe: Recipe, fingerprint: str) -> dict[str, Any]:
    """Save the encoder that trials start from, so that only the driver downloads. Returns how to build it."""
    if "encoder" in job.run:
        job.begin()
        return job.run["encoder"]
    from raypath.models.encoder import new_encoder, to_bytes

    encoder = new_encoder(recipe.network, recipe.size, recipe.training.seed)
    job.begin(fingerprint=fingerprint)
    job.output.write(FROZEN_ENCODER if recipe.network.frozen else START_ENCODER, to_bytes(encoder))
    job.begin(encoder=json.loads(json.dumps(encoder.spec)))
    return job.run["encoder"]


def _keep_split(job: Job, cores: Sequence[Record], drawn: Split) -> Split:
    """A resumed job keeps the folds that it drew first, even if a newer raypath would draw others."""
    saved = job.output.private / "trials" / "split.json"
    if not saved.exists():
        write_json(saved, drawn.parts.tolist())
    split = replace(drawn, parts=np.array(json.loads(saved.read_bytes())))
    rows = [
        {name: core[name] for name in ("core_id", "slide_id", "patient_id", "cohort", "label")}
        | {"fold": part + 1 if split.has_test else ("train", "validation")[part]}
        for core, part in zip(cores, split.parts.tolist(), strict=True)
    ]
    job.output.write("splits.csv", to_csv(rows))
    return split


def _prepare(
    job: Job, datasets: Sequence[Dataset], recipe: Recipe, members: list[Member], cores: list[Record], split: Split
) -> TrainingData:
    ids = [core["core_id"] for core in cores]
    folder = job.output.folder.absolute()
    if recipe.network.frozen:
        slides = {core["slide_id"] for core in cores}
        sources = [source for dataset in datasets for source in dataset.sources() if source.slide_id in slides]
        budget = recipe.training.max_varied_tiles / len(cores)
        stage = partial(Featuriser, members[0].spec, folder / FROZEN_ENCODER, recipe, frozenset(ids), budget)
        ledger = for_each_slide(
            job, sources, Plan(read_stored, FEATURES, PARTS, recipe.slide_timeout_s, stage), "Encoding"
        )
        if failed := [slide for slide in ledger.slides() if slide.status == "failed"]:
            raise RaypathError(failed[0].message)
        tiles, owners, plain = gather(ledger.rows(), ids)
    else:
        wanted = set(ids)
        by_core = {
            core["core_id"]: [
                encode(tile, recipe.lossless)
                for _, _, tile in cut_core(decode(core["image"]), recipe.size, recipe.stride)
            ]
            for dataset in datasets
            for core in dataset.ledger.rows()
            if core["core_id"] in wanted
        }
        tiles = [tile for core_id in ids for tile in by_core[core_id]]  # type: ignore[assignment]
        owners = np.repeat(np.arange(len(ids)), [len(by_core[core_id]) for core_id in ids])
        plain = np.ones(len(owners), bool)
    labels = np.array([recipe.classes.index(core["label"]) for core in cores])
    return TrainingData(folder, recipe, members, split, labels, tiles, owners, plain)


def _write_bundle(job: Job, recipe: Recipe, members: list[Member], cores: list[Record], split: Split) -> Bundle:
    if not (job.output.folder / BUNDLE_FILE).exists():  # a new salt would make it another model
        trained, validated = [], []
        for fold in range(split.folds):
            train, validation, _ = split.roles(fold)
            trained.append([cores[i] for i in np.flatnonzero(train | validation if split.has_test else train)])
            validated.append([] if split.has_test else [cores[i] for i in np.flatnonzero(validation)])
        bundle = Bundle(job.output.folder, recipe, members, Seen.of(trained, validated))
        job.output.write(BUNDLE_FILE, json.dumps(bundle.to_json(), indent=1))
    return read_bundle(job.output.folder, finished=False)


def _write_cv(job: Job, results: list[Record], recipe: Recipe, split: Split) -> None:
    write_cores(job.output, results, recipe.classes, "cv/")
    run = {key: job.run[key] for key in ("started", "recipe", "versions", "mlflow", "fingerprint")}
    run |= {
        "job": "predict",
        "state": "finished",
        "settings": {"out_of_fold": True},
        "used_for_selection": not split.has_test,
    }
    report = prediction_report(results, recipe.classes)
    job.output.write("cv/report.html", render(report, run, split.notes))
    job.output.write(
        f"cv/{RUN_FILE}", json.dumps({"format_version": FORMAT_VERSION, "summary": report.finding, **run}, indent=1)
    )
