"""Labels of cores: from a table, a manifest or a dataset."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from raypath.errors import UsageError
from raypath.slides.files import slide_name
from raypath.store.columns import tidy_columns, unpack_columns
from raypath.store.dataset import is_output
from raypath.store.ledger import Ledger
from raypath.store.output import read_run
from raypath.store.tables import Row, read_table
from raypath.words import EXCLUDE, canonical, some

Labels = dict[str, dict[str, str]]

_DETAILS = ("patient_id", "cohort", "fold")


def read_labels(path: Path, column: str = "label") -> Labels:
    """By core id: its `label`, and its `patient_id`, `cohort` and `fold` where they are given. Raises UsageError."""
    if path.is_dir() and is_output(path):
        read_run(path, "cores")
        rows = [(core["core_id"], unpack_columns(core)) for core in Ledger(path).rows(without=["image"])]
    elif path.is_dir():
        raise UsageError(f"{path} is a folder, but no dataset. Give a table with core_id and {column}.")
    else:
        # In a manifest of single cores, the slide's id is the core's.
        rows = [
            (_core_id(row, column), tidy_columns(row.cells))
            for row in read_table(path, ("core_id", "slide_id", "path"), column)
        ]
    labels: Labels = {}
    for core_id, cells in rows:
        if cells.get(column):
            given = {"label": canonical(cells[column])} | {key: cells[key] for key in _DETAILS if cells.get(key)}
            if labels.setdefault(core_id, given) != given:
                first, second = (" ".join(entry.values()) for entry in (labels[core_id], given))
                raise UsageError(f"{path}: core {core_id} stands twice, as '{first}' and as '{second}'. Keep one.")
    if not labels:
        raise UsageError(f"{path} holds no labels. Fill in its {column} column.")
    return labels


def _core_id(row: Row, column: str) -> str:
    if "core_id" in row.cells:
        name = row["core_id"]
    else:
        name = row["slide_id"] or (row["path"] and slide_name(Path(row["path"].replace("\\", "/"))))
    if row[column] and not name:
        raise UsageError(f"{row.where}: this label names no core. Fill in core_id, or remove the row.")
    return name


def require_overlap(labels: Labels, core_ids: Sequence[str], path: Path) -> list[str]:
    """The labelled ids that match no core. Raises UsageError if that is all of them."""
    known = set(core_ids)
    unmatched = [core_id for core_id in labels if core_id not in known]
    if len(unmatched) == len(labels):
        raise UsageError(
            f"{path}: no label matches a core. Expected ids such as {some(core_ids, 3)}, "
            f"found {some(unmatched, 3)}. Use the core_id column of cores.csv."
        )
    return unmatched


def require_classes(labels: Iterable[str | None], classes: Sequence[str], where: str) -> None:
    unknown = Counter(label for label in labels if label and label != EXCLUDE and label not in classes)
    if unknown:
        found = some((f"{name} ({number:,})" for name, number in unknown.most_common()), most=12)
        raise UsageError(
            f"{where}: expected the classes {', '.join(classes)}, found also {found}. "
            "Correct the labels, or train with --set 'classes=[first, second, …]'."
        )
