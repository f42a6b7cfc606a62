"""The user's own columns, which travel with each slide and core."""

import json
from collections.abc import Mapping
from typing import Any

from raypath.store.patients import plain
from raypath.words import canonical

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
