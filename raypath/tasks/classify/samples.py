"""Choose the labelled cores to learn from."""

from collections.abc import Sequence

from raypath.errors import UsageError
from raypath.recipes.schema import Recipe
from raypath.store.columns import pack_columns, unpack_columns
from raypath.store.dataset import Dataset
from raypath.store.labels import label_files, labels_of_cores, require_classes, require_same_patient
from raypath.store.manifest import Inputs
from raypath.store.punches import with_punches
from raypath.store.results import in_slide_order
from raypath.store.shards import Record
from raypath.tasks.tma_sections import order_in
from raypath.words import EXCLUDE, canonical, count, listed, some


def labelled_cores(
    datasets: Sequence[Dataset], labels: Inputs | None, recipe: Recipe, adapting: bool = False
) -> tuple[list[Record], list[str]]:
    """The present cores that have a class, without their images, and notes on the rest. Raises UsageError.

    Tables of `labels` override what the datasets hold, core by core. For `adapting` a model, one class is enough.
    """
    cores = in_slide_order(core for dataset in datasets for core in dataset.ledger.rows(without=["image"]))
    slides = [slide for dataset in datasets for slide in dataset.ledger.slides()]
    cores, _ = with_punches(cores, slides, order_in(datasets))  # the datasets' own reports have the notes
    present = [core for core in cores if core["status"] == "present"]
    files = label_files(labels)
    where = some(files or [dataset.folder for dataset in datasets])
    given, notes = labels_of_cores(files, recipe.label_column, cores)
    present = [_with_label(core, given.get(core["core_id"], {}), recipe.label_column, where) for core in present]
    require_classes((core["label"] for core in present), recipe.classes, where)

    labelled = [core for core in present if core["label"] not in (None, EXCLUDE)]
    excluded = sum(core["label"] == EXCLUDE for core in present)
    unlabelled = len(present) - len(labelled) - excluded
    if excluded or unlabelled:
        notes.append(f"Left out: {excluded:,} excluded and {unlabelled:,} unlabelled cores.")

    chosen = [core for core in labelled if not _has_lost_patient(core)]
    nameless = [core["core_id"] for core in labelled if _has_lost_patient(core)]
    if nameless and not chosen:
        raise UsageError(f"{where}: no labelled core has a patient. Settle the maps; the dataset's report shows how.")
    if nameless:
        notes.append(f"Left out: {count(len(nameless), 'core')} that the map gave no patient: {some(nameless)}.")

    found = {core["label"] for core in chosen}
    if not found or (len(found) == 1 and not adapting):
        raise UsageError(
            f"{where}: expected labelled cores of two classes or more, found {some(found) or 'none'}. "
            f"Give --labels a table with core_id and {recipe.label_column}."
        )
    absent = [name for name in recipe.classes if name not in found]
    if absent and adapting:
        notes.append(_kept_classes_note(absent, found))
    elif absent:
        notes.append(f"No core is labelled {some(absent)}, so the model will never predict that.")
    return chosen, notes


def _kept_classes_note(absent: Sequence[str], found: set[str]) -> str:
    if len(found) == 1:
        return (
            f"WARNING: every label is {some(found)}, so the model may call all tissue from this site that. "
            f"Label some cores as {listed(absent, 'or')}."
        )
    return (
        f"No core is labelled {some(absent)}. The model keeps that, but will hardly find it in tissue from this site. "
        "Label some if there are any, or drop it with --set 'classes=[…]'."
    )


def _with_label(core: Record, given: Record, label_column: str, table: str) -> Record:
    """The core with its own label, or with all that the table gives it. Raises UsageError if their patients differ."""
    columns = unpack_columns(core)
    in_dataset = columns.get("patient_id")
    in_table = given.get("patient_id")
    require_same_patient(table, f"core {core['core_id']}", in_table, in_dataset, "the dataset")
    if in_dataset and in_table:
        given = given | {"patient_id": in_dataset}  # a spreadsheet may have changed the table's spelling
    own_label = canonical(columns.get(label_column, ""))
    return core | pack_columns(columns | {"label": own_label} | given)


def _has_lost_patient(core: Record) -> bool:
    """Its slide has a map, which gave it no patient. It may be from one who is on the other side of the split."""
    return bool(core["mapped"] and not core["patient_id"])
