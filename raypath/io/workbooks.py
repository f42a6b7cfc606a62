"""The sheets of xlsx, xls and ods files, as rows of text."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.io.cells import UNCOMPUTED, Cell, cell_name, from_value
from raypath.io.ods import read_ods
from raypath.io.sheet_looks import Looks, open_xls, read_looks

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_SHEET_CELLS = 10_000_000
MAX_UNPACKED_BYTES = 2_000_000_000
# A formula with no stored result, as scripts write it. One whose result is empty text has the type `str`.
_WITHOUT_RESULT = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_SHEET_HEAD_BYTES = 4096  # a sheet states its last cell before its rows

ByCell = dict[tuple[int, int], str]  # by row and column, from 0


@dataclass(frozen=True)
class Sheet:
    """`rows` start at A1. For a text file they can be gone through once, and there is no name."""

    rows: Iterable[list[str]]
    name: str = ""
    is_hidden: bool = False
    merged: Sequence[tuple[range, range]] = ()  # the rows and the columns of each
    looks: Callable[[], Looks] = Looks


def read_sheets(path: Path, content: bytes) -> Iterator[Sheet]:
    """Raises UsageError."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with _readable(path):
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        is_ods = archive is not None and "content.xml" in archive.namelist()
        if archive:
            _check_extent(path, archive)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    for about in book.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:  # a chart, or macros
            continue
        with _readable(path):
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=not is_ods)
            values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            if archive and is_ods:
                found = read_ods(archive, about.name)
                rows = _with_displays(_as_text(values, {}), found.displays)
                merged = found.merged
            elif archive:
                formats = _xlsx_formats(content, about.name) if _has_formats(archive) else {}
                rows = _as_text(values, formats)
                merged = _merged_ranges(sheet)
                _mark_uncomputed(rows, archive, content, about.name)
            else:
                rows = _as_text(values, _xls_formats(content, about.name))
                merged = _merged_ranges(sheet)
        is_hidden = about.visible != SheetVisibleEnum.Visible
        yield Sheet(rows, about.name, is_hidden, merged, partial(_looks, path, content, about.name))


def _merged_ranges(sheet: Any) -> list[tuple[range, range]]:
    """The rows and the columns of each merged cell of a sheet of Calamine's."""
    corners = sheet.merged_cell_ranges or ()
    return [(range(top, bottom + 1), range(left, right + 1)) for (top, left), (bottom, right) in corners]


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each library has errors of its own
        raise UsageError(f"{path}: this workbook cannot be read ({error}). Save it again as xlsx or CSV.") from None


def _looks(path: Path, content: bytes, sheet: str) -> Looks:
    with _readable(path):
        return read_looks(content, sheet)


def _as_text(values: list[list[Any]], formats: ByCell) -> list[list[str]]:
    """Calamine reads values ten times as fast as the libraries that also know how they are shown."""
    from python_calamine import CellError

    def text(value: Any, row: int, column: int) -> str:
        if isinstance(value, CellError):
            return "" if value.value == "#N/A" else value.value
        return from_value(value, formats.get((row, column), "General"))

    return [[text(value, row, column) for column, value in enumerate(line)] for row, line in enumerate(values)]


def _with_displays(rows: list[list[str]], displays: ByCell) -> list[list[str]]:
    for (row, column), display in displays.items():
        if not isinstance(rows[row][column], Cell):
            rows[row][column] = Cell(rows[row][column], display)
    return rows


def _has_formats(archive: zipfile.ZipFile) -> bool:
    """Whether any cell may have a number format. Most workbooks have none, and need no slow second reading."""
    styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    return bool(re.search(rb'xf [^>]*numFmtId="[1-9]', styles))


def _xlsx_cells(content: bytes, sheet: str) -> list[Any]:
    """openpyxl's cells that hold a value or a formula."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # on features that it does not keep
        cells = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)[sheet]
        cells.reset_dimensions()  # some programs state too few rows or columns
        return [cell for row in cells.iter_rows() for cell in row if cell.value is not None]


def _xlsx_formats(content: bytes, sheet: str) -> ByCell:
    return {(cell.row - 1, cell.column - 1): cell.number_format for cell in _xlsx_cells(content, sheet)}


def _mark_uncomputed(rows: list[list[str]], archive: zipfile.ZipFile, content: bytes, sheet: str) -> None:
    """Put into `rows` each formula that has no stored result, which would otherwise pass for an empty cell."""
    suspects: set[str] = set()  # names of cells, in any sheet
    for part in _worksheet_parts(archive):
        xml = archive.read(part)
        if b"<f" in xml:
            suspects.update(name.decode() for name in _WITHOUT_RESULT.findall(xml))
    if not suspects:
        return
    for cell in _xlsx_cells(content, sheet):
        row, column = cell.row - 1, cell.column - 1
        if cell.data_type == "f" and cell_name(row, column) in suspects:
            # The formula may lie beyond the last cell that has a value.
            rows += [[] for _ in range(row + 1 - len(rows))]
            rows[row] += [""] * (column + 1 - len(rows[row]))
            if not rows[row][column]:
                rows[row][column] = Cell(str(cell.value), became=UNCOMPUTED)


def _worksheet_parts(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if name.startswith("xl/worksheets/")]


def _xls_formats(content: bytes, sheet: str) -> ByCell:
    book = open_xls(content)
    cells = book.sheet_by_name(sheet)
    formats = {}
    for row in range(cells.nrows):
        for column, cell in enumerate(cells.row(row)):
            if cell.value != "":
                style = book.xf_list[cell.xf_index]
                formats[row, column] = book.format_map[style.format_key].format_str or "General"
    return formats


def _check_extent(path: Path, book: zipfile.ZipFile) -> None:
    """A sheet is read as a rectangle, so one stray cell far out would take gigabytes. Raises UsageError."""
    if sum(part.file_size for part in book.infolist()) > MAX_UNPACKED_BYTES:
        raise UsageError(f"{path}: it unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB. Save the table as CSV.")
    for part in _worksheet_parts(book):
        with book.open(part) as sheet:
            last_cell = _LAST_CELL.search(sheet.read(_SHEET_HEAD_BYTES))
        if not last_cell:
            continue
        letters, digits = last_cell[1].decode(), last_cell[2].decode()
        if _column_number(letters) * int(digits) > MAX_SHEET_CELLS:
            raise UsageError(
                f"{path}: a sheet reaches to cell {letters}{digits}, past {MAX_SHEET_CELLS:,} cells. "
                "Delete the rows and columns outside the table, or save it as CSV."
            )


def _column_number(letters: str) -> int:
    """1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number
