"""Write and style the cells of an exported workbook."""

from collections.abc import Callable, Hashable, Mapping
from copy import copy
from typing import Any

from openpyxl import Workbook
from openpyxl.styles import Alignment, Border, NamedStyle, PatternFill, Side
from openpyxl.utils import get_column_letter

from raypath.drawing.colours import Colour
from raypath.io.xlsx import put_text
from raypath.store.final_classes import MODEL, REVIEWED
from raypath.store.shards import Record

_COLUMN_WIDTH = 13  # characters
_TINT = 0.3  # how much of a class's colour a cell gets. The rest is white, so that its text stays legible
_LINE = Side("thin", color="CCCCCC")
_FRAME = Border(left=_LINE, right=_LINE, top=_LINE, bottom=_LINE)
_STYLE_PARTS = ("font", "fill", "border", "alignment", "protection")
_PAGE_SETTINGS = ("orientation", "paperSize", "scale", "fitToWidth", "fitToHeight")


class Styles:
    """The named styles of one workbook.

    openpyxl is slow to change a font or a fill, and quick to apply a named style. So each change is made once, and
    kept as a hidden named style for the next cell that needs it.
    """

    def __init__(self, book: Workbook) -> None:
        self._book = book
        self._names: dict[Hashable, str] = {}

    def apply(self, cell: Any, change: Callable[..., None], *arguments: Hashable) -> None:
        """Make a cell that has no style yet look as it would after `change(cell, *arguments)`."""
        key = (cell.number_format, change, arguments)
        if key not in self._names:
            change(cell, *arguments)
            name = f"raypath {len(self._names) + 1}"
            style = NamedStyle(name, number_format=cell.number_format, hidden=True)
            copy_style(cell, style)
            self._book.add_named_style(style)
            self._names[key] = name
        cell.style = self._names[key]


class SheetWriter:
    """One sheet that is being written. Rows and columns count from 0, and no text becomes a formula."""

    def __init__(self, worksheet: Any, styles: Styles, colours: Mapping[str, Colour]) -> None:
        self.worksheet = worksheet
        self._styles = styles
        self._colours = colours
        self._has_copied_formatting = False

    def write(self, row: int, column: int, value: str | int, bold: bool = False) -> Any:
        """Gives openpyxl's cell."""
        cell = self.worksheet.cell(row + 1, column + 1)
        if isinstance(value, str):
            put_text(cell, value)
        else:
            cell.value = value
        if bold:
            self._restyle(cell, _embolden)
        return cell

    def write_framed(self, row: int, column: int, text: str) -> None:
        self._restyle(self.write(row, column, text), _frame)

    def write_class(self, row: int, column: int, core: Record) -> None:
        """The core's final class. One that has none shows its status, such as `missing`, unless that is `present`."""
        text = core["final_class"]
        if not text:
            text = "" if core["status"] == "present" else core["status"]
        cell = self.write(row, column, text)
        self._restyle(cell, _style_class, core["source"], self._colours.get(core["final_class"]))

    def widen(self, columns: range) -> None:
        for column in columns:
            self.worksheet.column_dimensions[get_column_letter(column + 1)].width = _COLUMN_WIDTH

    def format_like(self, source: Any, top: int, height: int) -> None:
        """From row `top` on, look and print as the first `height` rows of the worksheet `source` do."""
        _copy_formatting(source, self.worksheet, top, height)
        self._has_copied_formatting = True

    def _restyle(self, cell: Any, change: Callable[..., None], *arguments: Hashable) -> None:
        if self._has_copied_formatting or cell.style != "Normal":
            change(cell, *arguments)  # a named style would replace all that the cell has
        else:
            self._styles.apply(cell, change, *arguments)


def copy_style(source: Any, target: Any) -> None:
    """From a cell, to a cell or a named style. The number format is not copied."""
    for part in _STYLE_PARTS:
        setattr(target, part, copy(getattr(source, part)))


def _copy_formatting(source: Any, target: Any, top: int, height: int) -> None:
    for setting in _PAGE_SETTINGS:
        setattr(target.page_setup, setting, getattr(source.page_setup, setting))
    target.sheet_properties.pageSetUpPr = copy(source.sheet_properties.pageSetUpPr)
    target.sheet_format = copy(source.sheet_format)  # the size of rows and columns that state none
    for merged in source.merged_cells.ranges:
        target.merge_cells(None, merged.min_row + top, merged.min_col, merged.max_row + top, merged.max_col)
    for cells in source.iter_rows(max_row=height):
        for cell in cells:
            if cell.has_style or cell.value is not None:
                _copy_cell_format(cell, target.cell(cell.row + top, cell.column))
    for number, row in source.row_dimensions.items():
        if number <= height:
            new_row = target.row_dimensions[number + top]
            new_row.height = row.height
            new_row.hidden = row.hidden
    for letter, column in source.column_dimensions.items():
        new_column = target.column_dimensions[letter]
        for setting in ("width", "hidden", "min", "max"):
            setattr(new_column, setting, getattr(column, setting))


def _copy_cell_format(source: Any, target: Any) -> None:
    """A number or a date becomes one again, in place of its text."""
    copy_style(source, target)
    is_number_or_date = source.data_type in ("n", "d")
    if source.value is not None and is_number_or_date:
        target.value = source.value
        target.number_format = source.number_format


def _style_class(cell: Any, source: str | None, colour: Colour | None) -> None:
    """A cell keeps the facility's own colour, frame and alignment, and gets ours where it has none."""
    font = copy(cell.font)
    font.bold = source == REVIEWED
    font.italic = source == MODEL
    cell.font = font

    has_fill = getattr(cell.fill, "fill_type", "gradient")  # a gradient has no fill_type
    if colour and not has_fill:
        tinted = bytes(round(_TINT * channel + (1 - _TINT) * 255) for channel in colour)
        cell.fill = PatternFill("solid", fgColor=tinted.hex())
    sides = (cell.border.left, cell.border.right, cell.border.top, cell.border.bottom)
    if not any(side and side.style for side in sides):
        _frame(cell)
    if not cell.alignment.horizontal:
        cell.alignment = Alignment(horizontal="center")


def _frame(cell: Any) -> None:
    cell.border = _FRAME


def _embolden(cell: Any) -> None:
    font = copy(cell.font)
    font.bold = True
    cell.font = font
