"""Make an ordinary model of a classifier that was taught one answer at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from safetensors.numpy import save

from raypath.errors import RaypathError
from raypath.io.files import digest
from raypath.models.bundle import Bundle, Member
from raypath.models.exposure import Seen
from raypath.models.heads import Head
from raypath.recipes.load import load_recipe, variants
from raypath.recipes.schema import MAIN, Decision, Recipe
from raypath.reports.methods import Run
from raypath.reports.page import Report, Section
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.store.dataset import Dataset
from raypath.store.finished import TAUGHT
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.classify.spot_check import Estimate
from raypath.tasks.classify.taught_novelty import site_novelty
from raypath.tasks.embedding.encoder import weights_digest
from raypath.tasks.embedding.stores import CoreFeatures
from raypath.tasks.members import register_model, save_bundle
from raypath.training.members import FROZEN_ENCODER
from raypath.training.novelty import sharpness_floor
from raypath.words import command, count, listed

_MEMBER = "fold1-seed1"
_HEAD_FILE = f"members/{_MEMBER}.safetensors"


@dataclass(frozen=True)
class Taught:
    """A labeller's classifier of `classes`, and people's `labels` by core id. `start` is the model it began with."""

    dataset: Dataset
    features: CoreFeatures
    start: Bundle | None
    head: Head
    classes: Sequence[str]
    labels: Mapping[str, str]
    estimate: Estimate | None
    min_confidence: float  # under which the labeller has a core in doubt

    @property
    def learned(self) -> list[Record]:
        """The cores that taught it a class."""
        return [core for core in self.features.cores if self.labels.get(core["core_id"]) in self.classes]

    @property
    def facts(self) -> dict[str, object]:
        """As run.json holds them."""
        check = vars(self.estimate) if self.estimate else None
        return {
            "dataset_fingerprint": self.dataset.fingerprint,
            "labels": len(self.learned),
            "from_model": bool(self.start),
            "check": check,
        }

    @property
    def accuracy_words(self) -> str:
        """Chosen cores are the hard ones, so only the random check is ever quoted."""
        check = self.estimate
        if not check:
            return "Its accuracy is unknown: no check on random cores speaks for it."
        low, high = math.floor(100 * check.low), math.ceil(100 * check.high)  # outwards, as the page does
        return (
            f"In a check on random cores, {check.right} of {check.count} were right. So the model's accuracy in this "
            f"dataset is about {check.accuracy:.0%} (95% interval {low}% to {high}%)."
        )


def write_model(taught: Taught, where: Destination) -> Outcome:
    """A `train` folder with one member, which is registered in MLflow. Raises RaypathError."""
    dataset, features, learned = taught.dataset, taught.features, taught.learned
    recipe = _recipe(taught)
    weights = features.weights.read_bytes()
    if weights_digest(weights) != features.encoder.weights_digest:
        raise RaypathError(f"{features.weights} is damaged. Move {features.folder} away, to have it made again.")
    fingerprint = digest([dataset.fingerprint, [(core["core_id"], taught.labels[core["core_id"]]) for core in learned]])
    start_folder = taught.start.folder if taught.start else None
    files = footprints.footprint(footprints.of_train([]), [], None, dataset.folder, features.folder, start_folder)
    with open_job("train", recipe, {"taught_cores": f"{len(learned)} ({fingerprint[:12]})"}, where, files) as job:
        job.ids = {core["patient_id"] or "" for core in features.cores}
        job.run |= {TAUGHT: taught.facts, "datasets": [str(dataset.folder.resolve())]}
        head = replace(taught.head, novelty=site_novelty(dataset, features, taught.head, taught.min_confidence))
        job.begin(fingerprint=fingerprint)
        job.output.write_all({FROZEN_ENCODER: weights, _HEAD_FILE: save(_contiguous(head.to_arrays()))})

        member = Member(_MEMBER, MAIN, 0, 0, features.encoder.spec, FROZEN_ENCODER, _HEAD_FILE)
        seen = taught.start.seen.with_all(learned) if taught.start else Seen.of([learned], [[]])
        softest = sharpness_floor(features.sharpness, [core["tissue_fraction"] for core in features.cores])
        bundle = save_bundle(job, Bundle(job.output.folder.absolute(), recipe, [member], seen, softest))
        job.metrics |= {"members": 1, "cores": len(learned)}
        if taught.estimate:
            job.metrics["check"] = vars(taught.estimate)
        register_model(job, bundle, f"{dataset.folder.resolve().name}-{TAUGHT}")
        next_step = command("run", "predict", "SLIDES", "--model", where.out, "--out", "predictions")
        return job.finish(_report(taught), next_step)


def _recipe(taught: Taught) -> Recipe:
    """The encoder's, with the classes that were taught, and the rule by which the labeller gave a core its class."""
    base, own = next(iter(variants(taught.features.encoder.recipe).values())), taught.dataset.recipe
    changes = {
        "name": TAUGHT,
        "description": own.description if set(taught.classes) <= set(own.classes) else "",
        "classes": list(taught.classes),
        "target": next((name for name in (own.target, base.target) if name in taught.classes), None),
        "background": next((name for name in (own.background, base.background) if name in taught.classes), None),
        "label_column": own.label_column,
        "network.frozen": True,
        "decision": Decision().model_dump(),
        "training.views": 0,  # its classes were learned from no changed tiles, so a blur must still be flagged
        "review.min_confidence": taught.min_confidence,
        "rts": 0,
        "tuned_on": None,
    }
    return load_recipe(base, changes)


def _contiguous(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """safetensors would silently scramble a transposed array."""
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _report(taught: Taught) -> Report:
    labels = [taught.labels[core["core_id"]] for core in taught.learned]
    rows = [{"class": name, "labelled cores": labels.count(name)} for name in taught.classes]
    finding = f"The model was taught with {count(len(labels), 'labelled core')}. {taught.accuracy_words}"
    return Report("Taught model", finding, [Section("Labels", rows=rows)], describe=sentences)


def sentences(run: Run, recipe: Recipe) -> Iterator[str]:
    """The methods of a taught model, for its own report and that of its results."""
    facts = run[TAUGHT]
    start = ", starting from another model" if facts["from_model"] else ""
    yield (
        f"Cores were cut into tiles of {recipe.size} px at {recipe.mpp * recipe.downsample:g} µm/px, with a stride of "
        f"{recipe.core_stride} px, and the frozen encoder {recipe.network.encoder} gave each tile's features."
    )
    yield (
        f"A classifier of {listed(recipe.classes, 'or')} was fitted on the features of "
        f"{count(facts['labels'], 'labelled core')}{start}."
    )
    if facts["check"]:
        yield (
            f"Its accuracy was estimated on {count(facts['check']['count'], 'core')} drawn at random, each scored "
            "before its label was learned."
        )
    else:
        yield "Its accuracy was not estimated."
