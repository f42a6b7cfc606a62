"""Choose the cores or slides to learn from."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.errors import UsageError
from raypath.recipes.schema import Recipe
from raypath.store.columns import pack_columns, unpack_columns
from raypath.store.dataset import Dataset
from raypath.store.labels import on_same_cores, read_labels, require_classes, require_overlap
from raypath.store.patients import may_be_one
from raypath.store.results import in_slide_order
from raypath.store.shards import Record
from raypath.words import EXCLUDE, canonical, count, some


def labelled_cores(datasets: Sequence[Dataset], labels: Path | None, recipe: Recipe) -> tuple[list[Record], list[str]]:
    """The present cores that have a class, without their images, and notes on the rest. Raises UsageError.

    A table of `labels` overrides what the datasets hold, core by core.
    """
    cores = in_slide_order(core for dataset in datasets for core in dataset.ledger.rows(without=["image"]))
    given, notes = {}, []
    if labels:
        given = on_same_cores(read_labels(labels, recipe.label_column, cores), cores, labels)
        if unmatched := require_overlap(given, [core["core_id"] for core in cores], labels):
            notes.append(f"{count(len(unmatched), 'label')} in {labels} match no core: {some(unmatched)}.")
    present = [core for core in cores if core["status"] == "present"]
    for core in present:
        columns, new = unpack_columns(core), given.get(core["core_id"], {})
        if columns.get("patient_id") and "patient_id" in new:
            if not may_be_one(new["patient_id"], columns["patient_id"]):
                raise UsageError(
                    f"{labels}: core {core['core_id']} belongs to {new['patient_id']} there, but to "
                    f"{columns['patient_id']} in the dataset. Correct the one that is wrong."
                )
            new = new | {"patient_id": columns["patient_id"]}  # the table may have been through a spreadsheet
        core |= pack_columns(columns | {"label": canonical(columns.get(recipe.label_column, ""))} | new)
    where = str(labels or some(dataset.folder for dataset in datasets))
    require_classes((core["label"] for core in present), recipe.classes, where)
    chosen = [core for core in present if core["label"] not in (None, EXCLUDE)]
    excluded = sum(core["label"] == EXCLUDE for core in present)
    if len(chosen) < len(present):
        notes.append(f"Left out: {excluded:,} excluded and {len(present) - len(chosen) - excluded:,} unlabelled cores.")
    # Such a core may be from a patient who is on the other side of the split.
    if nameless := [core["core_id"] for core in chosen if core["mapped"] and not core["patient_id"]]:
        chosen = [core for core in chosen if core["patient_id"] or not core["mapped"]]
        notes.append(f"Left out: {count(len(nameless), 'core')} that the map gave no patient: {some(nameless)}.")
        if not chosen:
            raise UsageError(
                f"{where}: no labelled core has a patient. Settle the maps; the dataset's report shows how."
            )
    found = {core["label"] for core in chosen}
    if len(found) < 2:
        raise UsageError(
            f"{where}: expected labelled cores of two classes or more, found {some(found) or 'none'}. "
            f"Give --labels a table with core_id and {recipe.label_column}."
        )
    if absent := [name for name in recipe.classes if name not in found]:
        notes.append(f"No core is labelled {some(absent)}, so the model will never predict that.")
    return chosen, notes


def annotated_slides(datasets: Sequence[Dataset], recipe: Recipe) -> tuple[list[Record], list[str]]:
    """The slides that have labels and tissue, each with its `regions` of each class; and notes. Raises UsageError."""
    slides: list[Record] = []
    left_out = defaultdict(list)
    for dataset in datasets:
        numbers = class_numbers(dataset, recipe)
        for slide in (slide for _, held in dataset.ledger.shards() for slide in held):
            reasons = {
                "without an annotation file, which is never taken for a negative": "regions" not in slide.details,
                "without tissue": not slide.facts["tiles"],
                "labelled `exclude`": slide.columns.get("label") == EXCLUDE,
            }
            if why := next((reason for reason, holds in reasons.items() if holds), None):
                left_out[why].append(slide.slide_id)
                continue
            regions = np.zeros(IGNORE + 1, int)
            for name, number in slide.details["regions"].items():
                regions[numbers[name]] += number
            regions[0] = 1  # so that slides are spread too
            identity = {"core_id": slide.slide_id, "slide_id": slide.slide_id, "slide_digest": slide.details["digest"]}
            held = {"regions": regions[: len(recipe.classes)].tolist(), "tiles": slide.facts["tiles"]}
            slides.append(identity | pack_columns(slide.columns) | held | {"fingerprint": slide.fingerprint})
    if not slides:
        raise UsageError(
            f"{some(dataset.folder for dataset in datasets)} holds no annotated tissue. "
            "Run `run tile` with --annotations, or with an annotation column in the manifest."
        )
    notes = [f"Left out: {count(len(ids), 'slide')} {why}: {some(ids)}." for why, ids in left_out.items()]
    totals = np.sum([slide["regions"] for slide in slides], 0)
    if absent := [name for name, total in zip(recipe.classes, totals, strict=True) if not total]:
        notes.append(f"No region is annotated as {some(absent, 9)}, so the model will never predict that.")
    return sorted(slides, key=lambda slide: slide["slide_id"]), notes


def class_numbers(dataset: Dataset, recipe: Recipe) -> dict[str, int]:
    """The number in `recipe` of each class that the dataset's annotations use. Raises UsageError if one has none."""
    known = {name: number for number, name in enumerate(recipe.classes)}
    renamed = {canonical(old): canonical(new) for old, new in recipe.class_map_after(dataset.recipe.class_map).items()}
    names = {
        name: renamed.get(name, name) for slide in dataset.ledger.slides() for name in slide.details.get("regions", ())
    }
    known |= {"ignore": IGNORE}
    if unknown := [name for name, new in names.items() if new not in known]:
        raise UsageError(
            f"{dataset.folder} is annotated with {some(unknown)}, but the classes are {', '.join(recipe.classes)}. Add "
            "--set 'classes=[background, …]' --set target=NAME, or rename them with --set 'class_map={old: new}'."
        )
    return known | {name: known[new] for name, new in names.items()}


def sample_evenly(labels: np.ndarray, parts: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices of at most about `most` cores, taken in turns from each class of each part."""
    order = np.random.default_rng(seed).permutation(len(labels))
    taken: dict[tuple[int, int], int] = {}
    turn = np.zeros(len(labels), int)
    for index in order:
        key = (parts[index], labels[index])
        taken[key] = turn[index] = taken.get(key, 0) + 1
    return np.sort(order[np.argsort(turn[order], kind="stable")][: max(most, len(taken))])
