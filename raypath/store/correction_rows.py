"""Corrections as rows of text, the form in which the page, its log and run.json hold them."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raypath.io.tables import Row, to_csv
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.shards import read_shard
from raypath.tma.basis import Basis, split_basis
from raypath.tma.corrections import (
    CASE_ID,
    CORRECTIONS_HEADER,
    FIRST_USED_ON,
    MADE_ON,
    Correction,
    collect_corrections,
    grid_name,
    placement_text,
    read_corrections,
)

COLUMNS = [*CORRECTIONS_HEADER.split(","), MADE_ON]

TextRow = dict[str, str]
BySlide = dict[str, list[TextRow]]
Rows = dict[tuple[str, str], TextRow]  # by slide id and subject


def read_rows(path: Path) -> BySlide:
    """The rows of a corrections file, each in one spelling. Raises UsageError."""
    rows = {}
    for slide_id, corrections in read_corrections(path).items():
        rows[slide_id] = [to_row(correction) for correction in corrections]
    return rows


def to_table(rows: Mapping[str, Iterable[TextRow]]) -> str:
    table = []
    for slide_id in sorted(rows):
        table += [{"slide_id": slide_id} | row for row in rows[slide_id]]
    return to_csv(table, COLUMNS)


def subject_of(row: TextRow) -> str:
    """What a row corrects. A later row on the same subject replaces it."""
    if row.get("core"):
        return f"{row.get('action')} {row['core']}"
    if row.get("x"):
        return f"add {row['x']} {row.get('y')}"
    return "orientation"


def keyed(rows: BySlide) -> Rows:
    """By slide id and subject."""
    by_subject = {}
    for slide_id, of_slide in rows.items():
        for row in of_slide:
            by_subject[slide_id, subject_of(row)] = row
    return by_subject


def without_first_use(rows: BySlide) -> BySlide:
    """The rows as their file has them, without the column that a run adds."""

    def as_in_file(row: TextRow) -> TextRow:
        return {name: cell for name, cell in row.items() if name != FIRST_USED_ON}

    return {slide_id: [as_in_file(row) for row in of_slide] for slide_id, of_slide in rows.items()}


def decision_in(row: TextRow) -> TextRow:
    """The row without what it was made on."""
    return {name: cell for name, cell in row.items() if name not in (MADE_ON, FIRST_USED_ON)}


def parsed(slide_id: str, rows: Iterable[TextRow]) -> tuple[Correction, ...]:
    """A slide's rows as corrections, checked as those of a file are. Raises UsageError."""
    where = f"The corrections of {slide_id}"
    return collect_corrections(Row(row | {"slide_id": slide_id}, where) for row in rows).get(slide_id, ())


def to_row(correction: Correction) -> TextRow:
    cells: dict[str, Any] = asdict(correction)
    cells["position"] = correction.position and grid_name(*correction.position)
    cells["placement"] = correction.placement and placement_text(correction.placement)
    cells[MADE_ON] = correction.made_on and str(correction.made_on)
    for axis in ("x", "y"):
        if cells[axis] is not None:
            cells[axis] = str(round(cells[axis], 1)).removesuffix(".0")
    return {name: cells[name] for name in (*COLUMNS[1:], CASE_ID) if cells[name]}


def from_line(line: str) -> TextRow:
    """From a candidate's line under CORRECTIONS_HEADER."""
    slide_id, *cells = next(csv.reader([line]))
    row = dict(zip(COLUMNS[1:], cells, strict=False))
    return to_row(parsed(slide_id, [row])[0])


def basis_of(slide: SlideRecord, ledger: Ledger) -> Basis | None:
    """The scan, grid and map of a slide, as the last run found them. None if it has no grid."""
    if "basis" in slide.details:
        return split_basis(slide.details["basis"])[0]
    if "rows" not in slide.facts:
        return None
    shard = next(path for path, held in ledger.shards() if slide in held)  # format 1 has the digest only there
    core = next(read_shard(shard, {slide.slide_id}, without=["image"]))
    return Basis.of(core["slide_digest"], slide.facts["rows"], slide.facts["columns"])


def rows_of_run(run: Mapping[str, Any], ledger: Ledger) -> BySlide:
    """The corrections that a run was given. Each gets the basis of its first use, for what it does not state."""
    given = run.get("given", {}).get("corrections", {})
    damaged = ledger.damaged() if given else ()
    slides = {slide.slide_id: slide for slide in ledger.slides() if slide.slide_id not in damaged}
    found: BySlide = {}
    for slide_id, rows in given.items():
        basis = basis_of(slides[slide_id], ledger) if slide_id in slides else None
        found[slide_id] = []
        for correction in parsed(slide_id, rows):
            first_use = correction.first_used_on or correction.made_on or basis
            if first_use and basis and not first_use.map and not first_use.change_to(basis):
                first_use = basis  # it was made before the slide had a map, or by format 1
            row = to_row(correction)
            if first_use:
                row[FIRST_USED_ON] = str(first_use)
            found[slide_id].append(row)
    return found
