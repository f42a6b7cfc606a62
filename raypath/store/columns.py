"""The user's own columns, which travel with each slide and core."""

import json
from collections.abc import Mapping
from typing import Any

from raypath.store.patients import words_and_numbers
from raypath.words import canonical, plain

KNOWN_COLUMNS = ("patient_id", "cohort", "label", "expected_label")
SCAN_MARK = "scan_mark"
_NOTHING = ("", "#n/a", "n/a", "na", "-", "?")


def scan_mark(slide_digest: str | None) -> str | None:
    """Tells a scan from another of the same name. The letter keeps a spreadsheet from reading it as a number."""
    return slide_digest and f"s{slide_digest[:12]}"


def stated(columns: Mapping[str, str], name: str) -> str | None:
    """A column's text, unless that only says that there is none."""
    text = columns.get(name, "")
    return None if plain(text) in _NOTHING else text


def block_key(columns: Mapping[str, str]) -> str | None:
    """The manifest's `block` in one spelling, so that `TMA-07`, `TMA 7` and `tma7` are one."""
    return _as_key(stated(columns, "block"))


def stated_punch(columns: Mapping[str, str]) -> str | None:
    """What the manifest calls a precut core's punch."""
    return stated(columns, "punch_id") or stated(columns, "punch") or stated_position(columns)


def stated_position(columns: Mapping[str, str]) -> str | None:
    """A precut core's position, which means a punch only within a block."""
    if not stated(columns, "block"):
        return None
    for axes in (("map_row", "map_column"), ("row", "column")):
        row, column = (stated(columns, axis) for axis in axes)
        if row and column:
            return f"R{row}C{column}"
    return stated(columns, "position")


def punch_key(columns: Mapping[str, str]) -> tuple[str, str] | None:
    """The same for all precut images of one punch."""
    punch = _as_key(stated_punch(columns))
    return (block_key(columns) or "", punch) if punch else None


def _as_key(name: str | None) -> str | None:
    if not name:
        return None
    whole = name.removesuffix(".0")  # a spreadsheet turns 7 into 7.0
    parts = [part for word in whole.split() for part in words_and_numbers(plain(word))]
    # Only numbers need keeping apart: `1 11` is not `11 1`.
    return "".join(f"{part}/" if part.isdigit() else part for part in parts) or plain(name)


def is_precut(core: Mapping[str, Any]) -> bool:
    return core["core_id"] == core["slide_id"]


def tidy_columns(columns: dict[str, str]) -> dict[str, str]:
    """Classes in one spelling, and no patient called `#N/A`."""
    if "patient_id" in columns and plain(columns["patient_id"]) in _NOTHING:
        columns = columns | {"patient_id": ""}
    return columns | {name: canonical(columns[name]) for name in ("label", "expected_label") if name in columns}


def pack_columns(columns: Mapping[str, str]) -> dict[str, str | None]:
    """The user's columns as a shard holds them: those that raypath reads apart, and the rest as JSON."""
    others = {name: value for name, value in columns.items() if name not in KNOWN_COLUMNS}
    known = {name: columns.get(name) or None for name in KNOWN_COLUMNS}
    return {**known, "columns": json.dumps(others, ensure_ascii=False) if others else None}


def unpack_columns(row: Mapping[str, Any]) -> dict[str, str]:
    known = {name: row[name] for name in KNOWN_COLUMNS if row[name]}
    return known | json.loads(row["columns"] or "{}")


def with_columns(ours: dict[str, Any], theirs: Mapping[str, str]) -> dict[str, Any]:
    """One row of a table out. A user's column that has the name of one of raypath's gets `input_` in front."""
    row = dict(ours)
    for name, value in theirs.items():
        free_name = name
        if name in ours and name not in KNOWN_COLUMNS:
            while free_name in row or free_name in theirs:  # the user may have an `input_status` too
                free_name = f"input_{free_name}"
        row[free_name] = value
    return row
