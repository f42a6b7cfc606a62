"""Tables as people save them (CSV, TSV, xlsx) in, and CSV out. Every cell is read as text."""

import csv
import io
import math
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.io.cells import UNCOMPUTED, Cell, cell_name, is_percent, shown, spoilt_id
from raypath.io.workbooks import WORKBOOK_SUFFIXES, Sheet, read_sheets
from raypath.words import canonical, some

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
MAX_TABLE_BYTES = 256_000_000
HEADER_WITHIN = 50  # rows from the top
_ID_COLUMNS = ("patient_id", "slide_id", "core_id", "cohort")  # read as their cells show them
# A patient column that went unnoticed would put patients on both sides of a split.
_ALIASES = {"patientid": "patient_id", "patient": "patient_id", "slideid": "slide_id", "coreid": "core_id"}
# A spreadsheet would run such a cell as a formula; an apostrophe in front keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Row:
    """The cells of one row by canonical header, and where it stands, for messages."""

    cells: dict[str, str]
    where: str
    index: int = 0  # in its sheet, from 0
    percents: frozenset[str] = frozenset()  # the columns in which a workbook shows 0.35 as 35%

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float | None:
        """The cell as a number, with a decimal point or comma; None if it is empty."""
        text = self[column]
        if not text:
            return None
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(value):
            raise UsageError(f"{self.where}: {column} is '{text}', which is not a number. Write it like 0.25.")
        return value


def read_table(
    path: Path,
    *required: str | tuple[str, ...],
    own: bool = False,
    known_ids: Container[str] = (),
    renamed: Mapping[str, str] | None = None,
) -> list[Row]:
    """The rows under the first header that has the `required` columns; a tuple asks for any one of its names.

    Title rows, empty rows and repeats of the header are passed over. Raises UsageError, also for an id that a
    spreadsheet has spoilt, unless the table is raypath's `own`, or the id is one of the `known_ids`.
    `renamed` gives canonical headers other names.
    """
    needs = [(need,) if isinstance(need, str) else need for need in required]
    renamed = renamed or {}
    first_row: list[str] = []  # the widest of any reading, for the message
    tables = []
    for sheet in readings(path):
        lines = iter(sheet.rows)
        top = list(islice(lines, HEADER_WITHIN))
        for index, cells in enumerate(top):
            header = [renamed.get(name, name) for name in header_names(cells)]
            if all(set(need) & set(header) for need in needs):
                whole_sheet = replace(sheet, rows=chain(top, lines))
                tables.append(rows_under(str(path), header, index, whole_sheet, own, known_ids))
                break
        if top and len(top[0]) > len(first_row):
            first_row = top[0]
        if tables and path.suffix.lower() not in WORKBOOK_SUFFIXES:
            break  # this separator works, so the others need no try
    tables_with_rows = [table for table in tables if table]
    if len(tables_with_rows) > 1:
        raise UsageError(f"{path}: several sheets hold such a table. Join them, or save one as a file of its own.")
    if tables:
        return max(tables, key=len)
    wanted = " and ".join(" or ".join(need) for need in needs)
    found = "its first row is empty"
    if any(first_row):
        found = f"its first row has {some(cell[:40] for cell in first_row)}"
    raise UsageError(f"{path}: expected a header row with {wanted}, but {found}. Add or rename the columns.")


def header_names(cells: list[str]) -> list[str]:
    """Canonical names. `patient` becomes `patient_id`, and so on, unless the table has that column too."""
    names = [canonical(cell) for cell in cells]
    header = []
    for name in names:
        usual_name = _ALIASES.get(name, name)
        header.append(name if usual_name in names else usual_name)
    return header


def readings(path: Path) -> Iterator[Sheet]:
    """Each way to read the file as rows of cells: its sheets, or its text split at each usual separator."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        for sheet in read_sheets(path, _content(path)):
            yield replace(sheet, rows=[[_text(cell) for cell in cells] for cells in sheet.rows])
        return
    text = decoded(path)
    if not text:
        yield Sheet([])
        return
    for separator in ",;\t|":
        yield Sheet(_split(path, text, separator))


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UsageError(f"{path}: a table may have at most {MAX_TABLE_BYTES // 10**6} MB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check the path.") from None


def decoded(path: Path) -> str:
    """The text of a table's file. Raises UsageError."""
    from bs4 import UnicodeDammit

    content = _content(path)
    if not content:
        return ""
    # A byte order mark decides. Without one, the first of these that can decode the file is taken.
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise UsageError(f"{path}: this is not a text table. Save it as CSV UTF-8 or xlsx.")
    return text


def _split(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # A quote that is never closed takes every later row into its cell.
            if cells and cells[-1].count("\n") > 1 and text.count('"') % 2 and text.endswith(cells[-1]):
                raise csv.Error("a cell runs on to the end of the file")
            yield [_text(cell.strip()) for cell in cells]
    except csv.Error as error:
        raise UsageError(f"{path}, row {reader.line_num}: {error}. Look for an unclosed quote.") from None


def _text(cell: str) -> str:
    """Without the apostrophe that `to_csv` puts before a text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def rows_under(
    file: str, header: list[str], header_row: int, sheet: Sheet, own: bool = False, known_ids: Container[str] = ()
) -> list[Row]:
    """The rows below `header_row`, whose columns `header` names. A merged cell counts in each of its rows."""
    twice = {name for name in header if name and header.count(name) > 1}
    if twice:
        raise UsageError(f"{file}: the column {some(sorted(twice))} stands twice. Remove or rename one.")
    merged = _merged_with_above(sheet, header_row)
    rows: list[Row] = []
    above: list[str] = []
    lines = islice(enumerate(sheet.rows), header_row, None)
    _, header_cells = next(lines)
    typed = header_names(header_cells)
    for index, cells in lines:
        if merged:
            cells = [above[column] if (index, column) in merged else cell for column, cell in enumerate(cells)]
        above = cells
        if not any(cells):
            continue
        # The first cell alone is compared first, for speed.
        repeats_header = header_names(cells[:1]) == typed[:1] and header_names(cells) == typed
        if repeats_header:
            continue
        where = f"{file}, row {index + 1}"
        if any(cells[len(header) :]):
            raise UsageError(
                f"{where}: it has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around values that hold the separator, such as a decimal comma."
            )
        texts = {}
        for column, (name, cell) in enumerate(zip(header, cells, strict=False)):
            if not name:
                continue
            cause = None if own else _spoilt(name, cell)
            if cause and cell not in known_ids:
                raise UsageError(f"{file}, cell {cell_name(index, column)}: the {name} {cause}.")
            texts[name] = shown(cell) if name in _ID_COLUMNS else str(cell)
        percents = frozenset(name for name, cell in zip(header, cells, strict=False) if is_percent(cell))
        rows.append(Row(texts, where, index, percents))
    return rows


def _merged_with_above(sheet: Sheet, header_row: int) -> set[tuple[int, int]]:
    """The cells below the header that continue a merged cell downwards, and so have its value."""
    cells: set[tuple[int, int]] = set()
    for rows, columns in sheet.merged:
        if rows[0] > header_row:
            cells.update((row, columns[0]) for row in rows[1:])
    return cells


def _spoilt(column: str, cell: str) -> str | None:
    """Why the cell no longer holds what was typed, and the fix; None if it does."""
    if column == "patient_id" or (isinstance(cell, Cell) and cell.became == UNCOMPUTED):
        return spoilt_id(cell)
    # A slide may well be named after a day, so plain text that looks like a date passes here.
    if column in ("slide_id", "core_id") and (isinstance(cell, Cell) or "E+" in cell):
        return spoilt_id(cell)
    return None


def to_csv(rows: Sequence[Mapping[str, Any]], first: Sequence[str] = ()) -> str:
    """CSV with the columns `first`, and then every other column that a row has."""
    columns = list(dict.fromkeys(chain(first, *rows)))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
