"""The sheets of xlsx, xls and ods files, as rows of text."""

import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from raypath.errors import UsageError
from raypath.store.cells import Cell, from_value

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_SHEET_CELLS = 10_000_000
MAX_UNPACKED_BYTES = 2_000_000_000
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value"

ByCell = dict[tuple[int, int], str]  # by row and column, from 0


def read_sheets(path: Path, content: bytes) -> Iterator[tuple[str, list[list[str]]]]:
    """Each sheet's name and its rows from A1. Raises UsageError."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_extent(path, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            yield name, _as_text(content, name, rows)
    except (CalamineError, zipfile.BadZipFile, zlib.error, _FormatsError) as error:
        raise UsageError(f"{path}: this workbook cannot be read ({error}). Save it again as xlsx or CSV.") from None


class _FormatsError(Exception):
    """The values can be read, but not how they are shown."""


def _as_text(content: bytes, sheet: str, rows: list[list]) -> list[list[str]]:
    """Calamine reads values ten times as fast as the libraries that also know how they are shown."""
    formats: ByCell = {}
    displays: ByCell = {}
    try:
        if not content.startswith(b"PK"):
            formats = _xls_formats(content, sheet)
        elif "content.xml" in (archive := zipfile.ZipFile(io.BytesIO(content))).namelist():
            displays = _ods_displays(archive, sheet)
        elif _has_formats(archive):
            formats = _xlsx_formats(content, sheet)
    except Exception as error:  # each library has errors of its own
        raise _FormatsError(error) from error
    texts = [
        [from_value(value, formats.get((row, column), "General")) for column, value in enumerate(values)]
        for row, values in enumerate(rows)
    ]
    for (row, column), display in displays.items():
        if not isinstance(texts[row][column], Cell):
            texts[row][column] = Cell(texts[row][column], display)
    return texts


def _has_formats(archive: zipfile.ZipFile) -> bool:
    styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    return bool(re.search(rb'xf [^>]*numFmtId="[1-9]', styles))


def _xlsx_formats(content: bytes, sheet: str) -> ByCell:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # on features that it does not keep
        cells = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)[sheet]
        if not hasattr(cells, "reset_dimensions"):  # a chart
            return {}
        cells.reset_dimensions()  # some programs state too few
        filled = (cell for row in cells.iter_rows() for cell in row if cell.value is not None)
        return {(cell.row - 1, cell.column - 1): cell.number_format for cell in filled}


def _xls_formats(content: bytes, sheet: str) -> ByCell:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, on_demand=True, logfile=io.StringIO())
    if sheet not in book.sheet_names():  # a chart
        return {}
    cells = book.sheet_by_name(sheet)
    return {
        (row, column): book.format_map[book.xf_list[cell.xf_index].format_key].format_str or "General"
        for row in range(cells.nrows)
        for column, cell in enumerate(cells.row(row))
        if cell.value != ""
    }


def _ods_displays(archive: zipfile.ZipFile, sheet: str) -> ByCell:
    """The format stores the text that each number shows."""
    from defusedxml import ElementTree

    tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{_ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{_ODS_TABLE}name") == sheet)
    displays: ByCell = {}
    top = 0
    for line in table.iter(f"{_ODS_TABLE}table-row"):
        rows, left = range(top, top + int(line.get(f"{_ODS_TABLE}number-rows-repeated", 1))), 0
        for cell in line:
            columns = range(left, left + int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1)))
            if cell.get(_ODS_VALUE) and len(cell):
                displays |= {(row, column): "".join(cell[-1].itertext()) for row in rows for column in columns}
            left = columns.stop
        top = rows.stop
    return displays


def _check_extent(path: Path, content: bytes) -> None:
    """A sheet is read as a rectangle, so one stray cell far out would take gigabytes."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        if sum(part.file_size for part in book.infolist()) > MAX_UNPACKED_BYTES:
            raise UsageError(f"{path}: it unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB. Save the table as CSV.")
        for name in (name for name in book.namelist() if name.startswith("xl/worksheets/")):
            with book.open(name) as sheet:
                last = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', sheet.read(4096))
            columns = sum((letter - 64) * 26**power for power, letter in enumerate(last[1][::-1])) if last else 0
            if last and columns * int(last[2]) > MAX_SHEET_CELLS:
                raise UsageError(
                    f"{path}: a sheet reaches to cell {(last[1] + last[2]).decode()}, past {MAX_SHEET_CELLS:,} cells. "
                    "Delete the rows and columns outside the table, or save it as CSV."
                )
