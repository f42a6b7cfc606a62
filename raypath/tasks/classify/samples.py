"""Choose the labelled cores to learn from."""

from collections.abc import Sequence
from pathlib import Path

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
