"""Labels of cores or slides: from a table, a manifest or a dataset."""

import math
import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.io.tables import Row, read_table
from raypath.recipes.schema import UNCERTAIN
from raypath.store.columns import SCAN_MARK, scan_mark, tidy_columns, unpack_columns
from raypath.store.dataset import is_output
from raypath.store.final_classes import MODEL, REVIEWED
from raypath.store.ledger import Ledger
from raypath.store.manifest import Inputs, as_paths
from raypath.store.output import read_run
from raypath.store.patients import may_be_one
from raypath.store.qupath_tables import is_qupath_table, read_qupath_table
from raypath.store.slide_ids import slide_named_by
from raypath.words import EXCLUDE, canonical, count, some

Labels = dict[str, dict[str, Any]]

_DETAILS = ("patient_id", "cohort", "fold")
_MARK = re.compile(r"s[0-9a-f]{12}")
_ORIGIN = "labelled_on"  # the scan's mark, x and y, each of which may be None
_SAME_PLACE = 0.5  # of the distance between cores: nearer than this, a centre that was corrected is still that core's
_SAMPLED_CORES = 50
_CONFLICTS_NAMED = 20


def label_files(given: Inputs | None) -> list[Path]:
    """The files that `labels=` names: none, one or several."""
    return list(dict.fromkeys(as_paths(given))) if given else []


def labels_of_cores(paths: Sequence[Path], column: str, cores: Sequence[Mapping[str, Any]]) -> tuple[Labels, list[str]]:
    """What all of the files say, and notes on labels that match no core. Raises UsageError if two files disagree."""
    by_file = {path: on_same_cores(read_labels(path, column, cores), cores, path) for path in paths}
    return joined_labels(by_file, [core["core_id"] for core in cores], "core")


def joined_labels(files: Mapping[Path, Labels], core_ids: Sequence[str], noun: str) -> tuple[Labels, list[str]]:
    """The same for files that have been read. `noun` is what the ids name."""
    said: dict[str, dict[Path, dict[str, Any]]] = defaultdict(dict)
    notes = []
    for path, labels in files.items():
        unmatched = require_overlap(labels, core_ids, path, noun)
        if unmatched:
            notes.append(f"{count(len(unmatched), 'label')} in {path} match no {noun}: {some(unmatched)}.")
        for core_id in labels.keys() - unmatched:
            said[core_id][path] = labels[core_id]
    conflicts = [f"{core_id} ({conflict})" for core_id in sorted(said) if (conflict := _conflict(said[core_id]))]
    if conflicts:
        raise UsageError(
            f"The files of labels disagree on {count(len(conflicts), noun)}: {some(conflicts, _CONFLICTS_NAMED)}. "
            "Correct the files that are wrong."
        )
    return {core_id: dict(ChainMap(*by_file.values())) for core_id, by_file in said.items()}, notes


def _conflict(by_file: Mapping[Path, Mapping[str, Any]]) -> str:
    """What two files say differently of one core. Empty if they agree, or if one only says more."""
    for (path, given), (other_path, other) in combinations(by_file.items(), 2):
        for key in ("label", *_DETAILS):
            if key not in given or key not in other:
                continue
            agree = may_be_one(given[key], other[key]) if key == "patient_id" else given[key] == other[key]
            if not agree:
                return f"{key} {given[key]} in {path}, but {other[key]} in {other_path}"
    return ""


def read_labels(
    path: Path, column: str = "label", cores: Iterable[Mapping[str, Any]] = (), noun: str = "core"
) -> Labels:
    """By core id: its `label`, and its `patient_id`, `cohort` and `fold` where they are given. Raises UsageError.

    Pass them through `on_same_cores` before they are used. The patient ids of `cores` pass, however they look.
    """
    if path.is_dir() and is_output(path) and noun == "slide":
        read_run(path, "embed", "tile")
        rows = [
            (slide.slide_id, slide.columns, [scan_mark(slide.details.get("digest")), None, None])
            for slide in Ledger(path).slides()
        ]
    elif path.is_dir() and is_output(path):
        read_run(path, "cores")
        rows = [
            (core["core_id"], unpack_columns(core), [scan_mark(core["slide_digest"]), core["x"], core["y"]])
            for core in Ledger(path).rows(without=["image"])
        ]
    elif path.is_dir():
        raise UsageError(f"{path} is a folder, but no dataset. Give a table with {noun}_id and {column}.")
    else:
        cores = list(cores)
        known = {core.get("patient_id") or "" for core in cores}
        # In a manifest of single cores, the slide's id is the core's.
        naming = ("core_id", "slide_id", "path") if noun == "core" else ("slide_id", "path")
        if noun == "core" and is_qupath_table(path):
            table = read_qupath_table(path, cores, known)
            if table and column not in table[0].cells:
                column = "label"  # QuPath has one Classification, whatever a recipe calls its labels
        else:
            table = read_table(path, naming, column, known_ids=known)
        _refuse_guesses(table, column, path)
        rows = [(_core_id(row, column, noun), tidy_columns(row.cells), _origin(row)) for row in table]
    labels: Labels = {}
    for core_id, cells, origin in rows:
        if cells.get(column):
            given: dict[str, Any] = {"label": canonical(cells[column])}
            given |= {key: cells[key] for key in _DETAILS if cells.get(key)}
            given[_ORIGIN] = origin
            first, second = (_said(entry) for entry in (labels.setdefault(core_id, given), given))
            if first != second:
                raise UsageError(f"{path}: {noun} {core_id} stands twice, as '{first}' and as '{second}'. Keep one.")
    if not labels:
        raise UsageError(f"{path} holds no labels. Fill in its {column} column.")
    return labels


def _refuse_guesses(table: Sequence[Row], column: str, path: Path) -> None:
    """Raises UsageError if the labels are the `final_class` of a table of results, and a model gave some of them."""
    of_model = [row for row in table if SCAN_MARK in row.cells and row["source"] == MODEL]
    guesses = [row for row in of_model if row[column]]
    if guesses and "final_class" in guesses[0].cells and column != "final_class":
        # A column of the user's own. It is a copy if it follows the model wherever that has decided.
        guesses = [row for row in of_model if row["final_class"] != UNCERTAIN]
        if any(canonical(row[column]) != row["final_class"] for row in guesses):
            return
    if guesses:
        raise UsageError(
            f"{path}: the source of {count(len(guesses), 'label')} is `{MODEL}`, and a model's classes are no truth. "
            "Give the labels.csv of `raypath review DIR --export`, which holds only what people said. "
            f"If a person has checked these cores, write `{REVIEWED}` as their source."
        )


def _said(entry: Mapping[str, Any]) -> str:
    return " ".join(value for key, value in entry.items() if key != _ORIGIN)


def _origin(row: Row) -> list[Any]:
    """Only in a table that raypath began: in any other, x and y may mean something else."""
    mark = row[SCAN_MARK] if _MARK.fullmatch(row[SCAN_MARK]) else None
    is_ours = "core_id" in row.cells and (mark or "diameter_mm" in row.cells)
    return [mark, *(row.number(axis) if is_ours else None for axis in "xy")]


def on_same_cores(labels: Labels, cores: Sequence[Mapping[str, Any]], path: Path) -> Labels:
    """The labels, less where each was given. Raises UsageError if an id has come to mean another core since."""
    spacings = _spacings(cores)
    changed = {}
    for core in (core for core in cores if core["core_id"] in labels):
        mark, x, y = labels[core["core_id"]][_ORIGIN]
        now = core.get(SCAN_MARK) or scan_mark(core.get("slide_digest"))
        if mark and now and mark != now:
            changed[core["core_id"]] = "on another scan"
        elif None not in (x, y) and core.get("x") and core["slide_id"] in spacings:
            distance = math.dist((x, y), (float(core["x"]), float(core["y"])))
            if distance > _SAME_PLACE * spacings[core["slide_id"]]:
                changed[core["core_id"]] = "in another place"
    if changed:
        examples = some((f"{core_id} ({where})" for core_id, where in changed.items()), 3)
        raise UsageError(
            f"{path}: {count(len(changed), 'id')} no longer mean the cores that were labelled: {examples}. Label them "
            f"again. If you have checked that they are the same tissue, empty their {SCAN_MARK}, x and y in a table."
        )
    return {core_id: {k: v for k, v in given.items() if k != _ORIGIN} for core_id, given in labels.items()}


def require_same_cores(table: Sequence[Row], cores: Sequence[Mapping[str, Any]], path: Path) -> None:
    """The check of `on_same_cores`, for any table with a core_id."""
    on_same_cores({row["core_id"]: {_ORIGIN: _origin(row)} for row in table}, cores, path)


def _spacings(cores: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """For each slide of several cores with known centres: the usual distance to the nearest one, in pixels."""
    centres = defaultdict(list)
    for core in cores:
        with suppress(KeyError, TypeError, ValueError):  # a table from elsewhere
            centres[core["slide_id"]].append(complex(float(core["x"]), float(core["y"])))
    spacings = {}
    for slide_id, points in centres.items():
        if len(points) > 1:
            distances = abs(np.subtract.outer(points[:_SAMPLED_CORES], points))
            spacings[slide_id] = float(np.median(np.partition(distances, 1, axis=1)[:, 1]))
    return spacings


def _core_id(row: Row, column: str, noun: str) -> str:
    name = row["core_id"] if noun == "core" and "core_id" in row.cells else slide_named_by(row)
    if row[column] and not name:
        raise UsageError(f"{row.where}: this label names no {noun}. Fill in {noun}_id, or remove the row.")
    return name


def require_overlap(labels: Labels, core_ids: Sequence[str], path: Path, noun: str = "core") -> list[str]:
    """The labelled ids that match no core. Raises UsageError if that is all of them."""
    known = set(core_ids)
    unmatched = [core_id for core_id in labels if core_id not in known]
    if len(unmatched) == len(labels):
        raise UsageError(
            f"{path}: no label matches a {noun}. Expected ids such as {some(core_ids, 3)}, "
            f"found {some(unmatched, 3)}. Use the {noun}_id column of {noun}s.csv."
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


def require_same_patient(table: object, sample: str, in_table: str | None, known: str | None, known_in: object) -> None:
    """Raises UsageError if a table gives a sample, such as `core a1`, another patient than it is known by."""
    if in_table and known and not may_be_one(in_table, known):
        raise UsageError(
            f"{table}: {sample} belongs to {in_table} there, but to {known} in {known_in}. "
            "Correct the one that is wrong."
        )
