"""The markers of each patient, as patients.csv, as a workbook, and in long form: see docs/marker-tables.md."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from raypath.io.r_names import r_name
from raypath.io.tables import to_csv
from raypath.io.xlsx import MAX_COLUMNS, to_xlsx
from raypath.store.columns import KNOWN_COLUMNS, unpack_columns
from raypath.store.manifest_headers import is_copied_spelling
from raypath.store.patients import by_patient, patient_of
from raypath.store.punches import punch_of
from raypath.store.shards import Record
from raypath.tasks.ihc.replicates import (
    FIRST_CLASSES,
    SCORES,
    UNCLASSIFIED,
    Marker,
    by_marker,
    class_of,
    in_class_order,
    is_of_marker,
    is_scored,
    punch_scores,
)

WIDE = "patients.csv"
WORKBOOK = "patients.xlsx"
LONG = "patients_long.csv"
PATIENT_FILES = (WIDE, WORKBOOK, LONG)

_DECIMALS = {"h_score": 2, "positive_percent": 2, "dab_fraction": 4}  # as cores have them
_STATISTICS = (
    *(f"{score}{part}" for score in SCORES for part in ("", "_max", "_sd")),
    *("punches_scored", "punches_in_doubt", "cells"),
)
_PATIENT_COLUMNS = ("patient_id", "cohort", "punches")
_UNSCORED = "punches_unscored"
_DIFFERING = "differing_columns"
_OF_A_CORE = (*KNOWN_COLUMNS, "block", "stain", "punch_id")
_MOST_CLASSES = 8  # with columns of their own. A map may name hundreds of diagnoses, which only the long form can hold
_BETWEEN_VALUES = " | "
# What a spreadsheet shows again as it was typed: no leading or trailing zero, and too few digits for an exponent.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?")

_OwnValues = dict[str, list[str]]  # the distinct values in each of the user's columns


@dataclass(frozen=True)
class _Summary:
    """One patient. `statistics` is by marker and class, and `unscored` counts punches by marker."""

    identity: Record
    own: _OwnValues
    own_by_marker: dict[Marker, _OwnValues]  # such as the date of each staining
    statistics: dict[tuple[Marker, str], Record]
    unscored: dict[Marker, int]


def marker_tables(cores: Sequence[Record]) -> dict[str, bytes | str]:
    """The content of each of `PATIENT_FILES`, or nothing if no core has a patient. An unscored core has null scores."""
    stained = [core for core in cores if core["status"] != "control" and patient_of(core) and is_of_marker(core)]
    if not stained:
        return {}
    markers = by_marker(stained)
    classes = _classes(stained)
    summaries = _summaries(stained, markers, classes)

    wide_names = _wide_names(markers, classes)
    taken = {*_PATIENT_COLUMNS, *_STATISTICS, *wide_names.values(), _DIFFERING, "marker", "class"}
    own_names = _own_names(summaries, taken)
    wide, long = [], []
    for summary in summaries:
        wide.append(summary.identity | _wide_cells(summary, wide_names) | _own_cells(summary.own, own_names))
        for (marker, name), statistics in summary.statistics.items():
            own = _own_cells(summary.own | summary.own_by_marker[marker], own_names)
            long.append(summary.identity | {"marker": marker.name, "class": name} | statistics | own)

    files: dict[str, bytes | str] = {WIDE: to_csv(wide), LONG: to_csv(long, _PATIENT_COLUMNS)}
    columns = list(wide[0])
    if len(columns) <= MAX_COLUMNS:
        files[WORKBOOK] = to_xlsx("patients", columns, _with_numbers(wide, own_names.values()))
    return files


def _classes(cores: Sequence[Record]) -> list[str]:
    """Those that get columns: each that has a score, and tumour and normal wherever they are expected."""
    found = Counter(class_of(core) for core in cores if is_scored(core) or class_of(core) in FIRST_CLASSES)
    by_weight = sorted(found, key=lambda name: (name not in FIRST_CLASSES, -found[name], name))
    return in_class_order(by_weight[:_MOST_CLASSES]) or [UNCLASSIFIED]


def _summaries(
    cores: Sequence[Record], markers: Mapping[Marker, Sequence[Record]], classes: Sequence[str]
) -> list[_Summary]:
    stained = {marker: by_patient(found) for marker, found in markers.items()}
    of_a_core = {*_OF_A_CORE, *_copies(cores, "block"), *_copies(cores, "stain")}
    summaries = []
    for patient, all_cores in by_patient(cores).items():
        statistics, unscored, own_by_marker = {}, {}, {}
        for marker in markers:
            of_marker = stained[marker].get(patient, [])
            own_by_marker[marker] = _own_values(of_marker, of_a_core)
            scored = [core for core in of_marker if is_scored(core)]
            unscored[marker] = _count_punches(of_marker) - _count_punches(scored)
            for name in dict.fromkeys([*classes, *map(class_of, scored)]):
                statistics[marker, name] = _statistics([core for core in scored if class_of(core) == name])
        first = all_cores[0]
        identity = {"patient_id": first["patient_id"], "cohort": first["cohort"], "punches": _count_punches(all_cores)}
        summaries.append(_Summary(identity, _own_values(all_cores, of_a_core), own_by_marker, statistics, unscored))
    return summaries


def _count_punches(cores: Iterable[Record]) -> int:
    return len(set(map(punch_of, cores)))


def _statistics(scored: Sequence[Record]) -> Record:
    row: Record = dict.fromkeys(_STATISTICS)
    for score, decimals in _DECIMALS.items():
        values = punch_scores(scored, score)
        if values:
            row[score] = round(fmean(values), decimals)
            row[f"{score}_max"] = round(max(values), decimals)
        if len(values) > 1:
            row[f"{score}_sd"] = round(_standard_deviation(values), decimals)
    row["punches_scored"] = _count_punches(scored)
    row["punches_in_doubt"] = _count_punches(core for core in scored if core.get("score_doubts"))
    if scored:
        row["cells"] = sum(core["cells"] or 0 for core in scored)
    return row


def _standard_deviation(values: Sequence[float]) -> float:
    """Of a sample. `statistics.stdev` works in fractions, and would take most of the tables' time."""
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


def _copies(cores: Sequence[Record], column: str) -> set[str]:
    """The user's columns that only repeat this one: a header such as `Antibody` is kept beside `stain`."""
    distinct = {core["columns"]: core for core in cores}.values()
    rows = [row for row in map(unpack_columns, distinct) if row.get(column)]
    names = filter(is_copied_spelling, {name for row in rows for name in row})
    return {name for name in names if all(row.get(name, row[column]) == row[column] for row in rows)}


def _own_values(cores: Iterable[Record], left_out: Collection[str]) -> _OwnValues:
    """An empty cell is no value: maps often give a patient's details beside the first core only."""
    found: _OwnValues = {}
    for core in cores:
        for name, value in unpack_columns(core).items():
            if name not in left_out:
                values = found.setdefault(name, [])
                if value and value not in values:
                    values.append(value)
    return found


def _wide_names(markers: Iterable[Marker], classes: Sequence[str]) -> dict[tuple[Marker, str | None, str], str]:
    """By marker, class and statistic, such as `ki67_tumor_h_score`. The count of unscored punches has no class."""
    names: dict[tuple[Marker, str | None, str], str] = {}
    taken = set(_PATIENT_COLUMNS)
    has_classes = list(classes) != [UNCLASSIFIED]
    parts: list[tuple[str | None, str]] = [(name, statistic) for name in classes for statistic in _STATISTICS]
    for marker in markers:
        for name, statistic in [*parts, (None, _UNSCORED)]:
            words = [marker.key, name if has_classes else None, statistic]
            column = r_name("_".join(filter(None, words)), taken)
            names[marker, name, statistic] = column
            taken.add(column)
    return names


def _wide_cells(summary: _Summary, names: Mapping[tuple[Marker, str | None, str], str]) -> Record:
    cells = {}
    for (marker, name, statistic), column in names.items():
        cells[column] = summary.unscored[marker] if name is None else summary.statistics[marker, name][statistic]
    return cells


def _own_names(summaries: Iterable[_Summary], ours: set[str]) -> dict[str, str]:
    """What the tables call each of the user's columns. One that has a name of `ours` gets `input_` in front."""
    names: dict[str, str] = {}
    for name in dict.fromkeys(name for summary in summaries for name in summary.own):
        wanted = f"input_{name}" if r_name(name) in ours else name
        names[name] = r_name(wanted, ours.union(names.values()))
    return names


def _own_cells(own: _OwnValues, names: Mapping[str, str]) -> Record:
    cells = {column: _BETWEEN_VALUES.join(own.get(name, ())) or None for name, column in names.items()}
    if names:
        cells[_DIFFERING] = " ".join(names[name] for name, values in own.items() if len(values) > 1) or None
    return cells


def _with_numbers(rows: Sequence[Record], own_columns: Iterable[str]) -> list[Record]:
    """For the workbook, where a user's column of plain numbers, such as ages, should not be text. Ids stay text."""
    numeric = []
    for column in own_columns:
        is_numeric = all(_PLAIN_NUMBER.fullmatch(row[column]) for row in rows if row[column])
        if is_numeric and "id" not in column.split("_"):
            numeric.append(column)
    return [row | {column: float(row[column]) for column in numeric if row[column]} for row in rows]
