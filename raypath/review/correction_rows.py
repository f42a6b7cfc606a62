"""Corrections as rows of text, the form in which the page, the log and run.json hold them."""

import csv
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.store.tables import to_csv
from raypath.tma.corrections import CORRECTIONS_HEADER, Correction, grid_name, placement_line, read_corrections

COLUMNS = CORRECTIONS_HEADER.split(",")


def read_rows(path: Path) -> dict[str, list[dict[str, str]]]:
    """The rows of a corrections file by slide id, each in one spelling. Raises UsageError."""
    return {slide_id: [to_row(one) for one in own] for slide_id, own in read_corrections(path).items()}


def subject_of(row: dict[str, str]) -> str:
    """What a row corrects. A later row on the same subject replaces it."""
    if row.get("core"):
        return f"{row.get('action')} {row['core']}"
    return f"add {row['x']} {row.get('y')}" if row.get("x") else "orientation"


def parsed(slide_id: str, rows: Iterable[dict[str, str]]) -> Sequence[Correction]:
    """Through a file, so that the job's own reader judges the rows. Raises UsageError."""
    if not (table := [row | {"slide_id": "slide"} for row in rows]):
        return ()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "corrections.csv")).write_text(to_csv(table, COLUMNS), encoding="utf-8")
        try:
            return read_corrections(path)["slide"]
        except UsageError as error:
            raise UsageError(str(error).replace(str(path), f"The corrections of {slide_id}")) from None


def to_row(correction: Correction) -> dict[str, str]:
    if correction.placement:
        return from_line(placement_line("", correction.orientation or "", correction.placement, correction.scan or ""))
    cells: dict[str, Any] = asdict(correction)
    cells["position"] = correction.position and grid_name(*correction.position)
    cells |= {axis: None if cells[axis] is None else str(round(cells[axis], 1)).removesuffix(".0") for axis in "xy"}
    return {name: cells[name] for name in COLUMNS[1:] if cells[name]}


def from_line(line: str) -> dict[str, str]:
    cells = next(csv.reader([line]))
    return {name: cell for name, cell in zip(COLUMNS[1:], cells[1:], strict=True) if cell}
