"""The rows of a pathologist's table of scores, and the cores that each is of."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.tables import Row, read_table
from raypath.store.columns import tidy_columns
from raypath.store.labels import require_same_cores
from raypath.store.patients import may_be_one, patient_of
from raypath.store.qupath_tables import is_qupath_table, read_qupath_table
from raypath.store.shards import Record
from raypath.store.slide_ids import slide_named_by
from raypath.words import count, plain

_NAMING = ("core_id", "punch_id", "slide_id", "path", "patient_id")


class Level(StrEnum):
    """What a row of the pathologist's table is of."""

    CORE = "core"
    PUNCH = "punch"
    PATIENT = "patient"

    def counted(self, number: int) -> str:
        return f"{number:,} punches" if self is Level.PUNCH and number != 1 else count(number, self)


@dataclass(frozen=True)
class Entry:
    """A row of the table, with all cores that it names."""

    row: Row
    name: str
    cores: Sequence[Record]


def read_score_rows(path: Path, cores: Sequence[Record]) -> list[Row]:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give --truth a table with core_id or patient_id, and the scores.")
    known = {core["patient_id"] or "" for core in cores}
    if is_qupath_table(path):
        rows = read_qupath_table(path, cores, known)
    else:
        rows = read_table(path, _NAMING, known_ids=known)
        require_same_cores(rows, cores, path)
    if not rows:
        raise UsageError(f"{path} has no rows under its header. Fill in the scores.")
    return rows


def _core_id(row: Row) -> str:
    """In a manifest of precut cores, the slide's id is the core's."""
    return row["core_id"] or slide_named_by(row)


def level_of(rows: Sequence[Row], cores: Sequence[Record]) -> Level:
    core_ids = {core["core_id"] for core in cores}
    if any(row["core_id"] or _core_id(row) in core_ids for row in rows):
        return Level.CORE
    if any(row["punch_id"] for row in rows):
        return Level.PUNCH
    return Level.PATIENT if any(row["patient_id"] for row in rows) else Level.CORE


def _key(level: Level, cells: Mapping[str, str | None]) -> str:
    name = cells.get(f"{level}_id") or ""
    return plain(name) if level is Level.PATIENT else name


def entries_of(rows: Sequence[Row], cores: Sequence[Record], level: Level) -> list[Entry]:
    """Raises UsageError if a row may be of another patient than its cores."""
    by_key = defaultdict(list)
    for core in cores:
        if level is not Level.PATIENT or core["status"] != "control":
            by_key[_key(level, core)].append(core)
    by_key.pop("", None)
    entries = []
    for row in rows:
        cells = tidy_columns(row.cells) | {"core_id": _core_id(row)}
        found = by_key.get(_key(level, cells), [])
        name = cells.get(f"{level}_id") or f"row {row.index + 1}"
        if level is Level.PATIENT:
            found = _of_cohort(found, row)
        for core in found:
            if core["patient_id"] and cells.get("patient_id") and not may_be_one(core["patient_id"], row["patient_id"]):
                raise UsageError(
                    f"{row.where}: {name} is of {row['patient_id']} there, but of {core['patient_id']} in the results. "
                    "Correct the table or the map."
                )
        entries.append(Entry(row, name, found))
    return entries


def _of_cohort(cores: Sequence[Record], row: Row) -> list[Record]:
    cohort = plain(row["cohort"])
    found = [core for core in cores if not cohort or plain(core["cohort"] or "") in ("", cohort)]
    if len({patient_of(core) for core in found}) > 1:
        raise UsageError(f"{row.where}: several cohorts have a patient {row['patient_id']}. Add a column cohort.")
    return found
