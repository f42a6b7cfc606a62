"""A table as an xlsx file, in which text stays text. The same table always gives the same bytes."""

import datetime
import io
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

from raypath.io.zips import to_zip

MAX_COLUMNS = 16_384  # of a sheet in Excel
_TEXT_FORMAT = "@"
_NO_DATE = datetime.datetime(1980, 1, 1)  # the earliest that a zip file can state
_NARROWEST = 12  # characters


def put_text(cell: Any, text: str) -> None:
    """Fill one of openpyxl's cells, so that no spreadsheet makes a formula, a number or a date of it."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    cell.value = ILLEGAL_CHARACTERS_RE.sub("", text) or None
    cell.data_type = "s" if text else "n"  # or openpyxl takes a text that starts with = for a formula
    cell.number_format = _TEXT_FORMAT


def to_xlsx(title: str, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> bytes:
    """One sheet, whose header and first column stay in view. None is an empty cell."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter
    from openpyxl.writer.excel import ExcelWriter

    book = Workbook(write_only=True)  # which keeps no cell in memory
    book.properties.creator = "raypath"
    book.properties.created = book.properties.modified = _NO_DATE
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "B2"
    for column, name in enumerate(columns, 1):
        sheet.column_dimensions[get_column_letter(column)].width = max(_NARROWEST, len(name) + 2)

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet)
        put_text(cell, value)
        return cell

    sheet.append([as_cell(name) for name in columns])
    for row in rows:
        sheet.append([as_cell(row.get(name)) for name in columns])
    stored = io.BytesIO()
    ExcelWriter(book, zipfile.ZipFile(stored, "w")).save()  # `book.save` would note the time
    with zipfile.ZipFile(stored) as archive:
        return to_zip({name: archive.read(name) for name in archive.namelist()})
