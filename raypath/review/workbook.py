"""The map of each slide as a spreadsheet, with each core's final class in its cell."""

import io
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from itertools import count, groupby
from typing import Any

from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Border, PatternFill, Side
from openpyxl.utils import get_column_letter

from raypath.drawing.colours import Colour, class_colours
from raypath.io.cells import shown
from raypath.review.exports import MODEL, REVIEWED
from raypath.review.map_files import MapFile
from raypath.store.shards import Record

_LEGEND = "Bold: reviewed. Italic: the model's class, not reviewed. Plain: a label that came with the input."
_UNPLACED: Record = {"final_class": None, "source": None, "status": "no core"}
_NAME_UNITS = 31  # of UTF-16, the most that Excel takes
_WIDTH = 13  # characters
_LINE = Side("thin", color="CCCCCC")
_FRAME = Border(left=_LINE, right=_LINE, top=_LINE, bottom=_LINE)
_SIDES = ("left", "right", "top", "bottom")
_STYLES = ("font", "fill", "border", "alignment", "protection")


class _Page:
    """One sheet. Rows and columns count from 0, and no text becomes a formula."""

    def __init__(self, sheet: Any, colours: Mapping[str, Colour]) -> None:
        self.sheet, self._colours = sheet, colours
        self._restyled: dict[Hashable, Any] = {}

    def write(self, row: int, column: int, value: str | int, bold: bool = False) -> Any:
        cell = self.sheet.cell(row + 1, column + 1)
        if isinstance(value, str):
            cell.value = ILLEGAL_CHARACTERS_RE.sub("", value) or None
            cell.data_type, cell.number_format = "s" if value else "n", "@"
        else:
            cell.value = value
        if bold:
            self.restyle(cell, _embolden)
        return cell

    def write_class(self, row: int, column: int, core: Record) -> None:
        cell = self.write(row, column, core["final_class"] or ("" if core["status"] == "present" else core["status"]))
        self.restyle(cell, _show_class, core["source"], self._colours.get(core["final_class"]))

    def restyle(self, cell: Any, change: Callable[..., None], *arguments: Hashable) -> None:
        """openpyxl takes long over each change of style, so cells that looked alike share the result of one."""
        key = (tuple(cell._style or ()), change, arguments)
        if key not in self._restyled:
            change(cell, *arguments)
            self._restyled[key] = copy(cell._style)
        cell._style = copy(self._restyled[key])

    def widen(self, columns: range) -> None:
        for column in columns:
            self.sheet.column_dimensions[get_column_letter(column + 1)].width = _WIDTH


def _show_class(cell: Any, source: str | None, colour: Colour | None) -> None:
    """A cell keeps the facility's own colour and frame, and gets ours where it has none."""
    _set_font(cell, bold=source == REVIEWED, italic=source == MODEL)
    if colour and not getattr(cell.fill, "fill_type", "gradient"):
        cell.fill = PatternFill("solid", fgColor=bytes(round(0.3 * part + 0.7 * 255) for part in colour).hex())
    if not any((side := getattr(cell.border, name)) and side.style for name in _SIDES):
        _frame(cell)
    if not cell.alignment.horizontal:
        cell.alignment = Alignment(horizontal="center")


def _frame(cell: Any) -> None:
    cell.border = _FRAME


def _embolden(cell: Any) -> None:
    _set_font(cell, bold=True)


def _set_font(cell: Any, **changes: bool) -> None:
    font = copy(cell.font)
    for name, value in changes.items():
        setattr(font, name, value)
    cell.font = font


def map_workbook(finals: Sequence[Record], classes: Sequence[str], files: Mapping[str, MapFile]) -> bytes:
    """A sheet for each slide, or for a list of several. `files` is by slide id."""
    book, colours, names = Workbook(), class_colours(classes), {"history"}  # Excel keeps that name for itself
    book.remove(book.worksheets[0])
    # Most colours are numbers in the workbook's theme.
    book.loaded_theme = next((file.formatted.parent.loaded_theme for file in files.values() if file.formatted), None)

    def new_page(name: str) -> _Page:
        return _Page(book.create_sheet(_sheet_name(name, names)), colours)

    shared: dict[str, _Page] = {}
    for slide_id, group in groupby(finals, lambda core: core["slide_id"]):
        cores, file = list(group), files.get(slide_id)
        if file and file.map.slides:
            if file.map.title not in shared:
                shared[file.map.title] = new_page(file.path.stem)
                _copy(shared[file.map.title], file, 0)
            _fill(shared[file.map.title], file, cores)
        elif file:
            _copy(page := new_page(slide_id), file, 0)
            _fill(page, file, cores)
        elif any(core["row"] for core in cores):
            _write_slide(new_page(slide_id), cores)
    book.save(stored := io.BytesIO())
    return stored.getvalue()


def _copy(page: _Page, file: MapFile, top: int) -> None:
    for row, line in enumerate(file.lines, top):
        for column, text in enumerate(line):
            if text:
                page.write(row, column, shown(text))
    if file.formatted:
        _copy_formatting(page.sheet, file.formatted, top, len(file.lines))
    else:
        page.widen(range(file.width + 2))


def _copy_formatting(target: Any, source: Any, top: int, height: int) -> None:
    for setting in ("orientation", "paperSize", "scale", "fitToWidth", "fitToHeight"):
        setattr(target.page_setup, setting, getattr(source.page_setup, setting))
    target.sheet_properties.pageSetUpPr = copy(source.sheet_properties.pageSetUpPr)
    target.sheet_format = copy(source.sheet_format)  # the size of lines that state none
    for span in source.merged_cells.ranges:
        target.merge_cells(None, span.min_row + top, span.min_col, span.max_row + top, span.max_col)
    for cell in (
        cell for row in source.iter_rows(max_row=height) for cell in row if cell.has_style or cell.value is not None
    ):
        twin = target.cell(cell.row + top, cell.column)
        for style in _STYLES:
            setattr(twin, style, copy(getattr(cell, style)))
        if cell.value is not None and cell.data_type in ("n", "d"):
            twin.value, twin.number_format = cell.value, cell.number_format
    for number, row in source.row_dimensions.items():
        if number <= height:
            twin = target.row_dimensions[number + top]
            twin.height, twin.hidden = row.height, row.hidden
    for letter, column in source.column_dimensions.items():
        twin = target.column_dimensions[letter]
        twin.width, twin.hidden, twin.min, twin.max = column.width, column.hidden, column.min, column.max


def _fill(page: _Page, file: MapFile, cores: Sequence[Record]) -> None:
    """Classes take the place of a grid's ids, which follow below. A list gains two columns."""
    slide_id, header_row, below = cores[0]["slide_id"], file.map.header_row, len(file.lines) + 1
    spots, placed = file.map.for_slide(slide_id).spots, {(core["map_row"], core["map_column"]): core for core in cores}
    if header_row is None:
        _unmerge(page.sheet, {spot.cell for spot in spots})
    for spot in spots:
        core, (row, column) = placed.get((spot.row, spot.column), _UNPLACED), spot.cell
        page.write_class(row, column if header_row is None else file.width, core)
        if header_row is not None:
            page.write(row, file.width + 1, core["source"] or "")
    if header_row is not None:
        page.write(header_row, file.width, "final_class")
        page.write(header_row, file.width + 1, "source")
        return
    page.write(below, 0, f"Final classes of {slide_id}. {_LEGEND}")
    page.write(below + 2, 0, "Patients")
    _copy(page, file, below + 3)
    _write_others(page, 2 * below + 3, cores, "map_row")


def _unmerge(sheet: Any, cores: set[tuple[int, int]]) -> None:
    """Replicates that share a cell each get a class of their own, in the look of that cell."""
    for span in list(sheet.merged_cells.ranges):
        if len(covered := [at for at in span.cells if (at[0] - 1, at[1] - 1) in cores]) > 1:
            sheet.unmerge_cells(str(span))
            for at in covered[1:]:
                for style in _STYLES:
                    setattr(sheet.cell(*at), style, copy(getattr(sheet.cell(*covered[0]), style)))


def _write_others(page: _Page, top: int, cores: Sequence[Record], down: str) -> None:
    for row, core in enumerate((one for one in cores if one[down] is None and one["status"] != "missing"), top):
        page.write_class(row, 1, core)
        page.write(row, 2, f"{core['core_id']}, off the {'grid' if down == 'row' else 'map'}")


def _write_slide(page: _Page, cores: Sequence[Record]) -> None:
    mapped = any(core["map_row"] is not None for core in cores)
    down, across = ("map_row", "map_column") if mapped else ("row", "column")
    placed = [core for core in cores if core[down] is not None]
    rows, columns = (_lines({core[axis] for core in placed}) for axis in (down, across))
    frame = "rebuilt in the rows and columns of its map" if mapped else "as in the image, since no map is settled"
    page.widen(range(1, len(columns) + 1))

    def write_frame(top: int, title: str) -> None:
        page.write(top, 0, title)
        for number, index in columns.items():
            page.write(top + 1, 1 + index, number, bold=True)
        for number, index in rows.items():
            page.write(top + 2 + index, 0, number, bold=True)

    write_frame(0, f"Final classes of {cores[0]['slide_id']}, {frame}")
    for core in placed:
        page.write_class(2 + rows[core[down]], 1 + columns[core[across]], core)
    page.write(len(rows) + 2, 0, _LEGEND)
    top = len(rows) + 4
    write_frame(top, "Patients" if mapped else "Cores")
    for core in placed:
        text = (core["patient_id"] if mapped else core["core_id"].rpartition("_")[2]) or ""
        cell = page.write(top + 2 + rows[core[down]], 1 + columns[core[across]], text)
        page.restyle(cell, _frame)
    _write_others(page, top + len(rows) + 3, cores, down)


def _lines(numbers: set[int]) -> dict[int, int]:
    """Each line's place on the sheet. The map's blank lines stay."""
    return {number: index for index, number in enumerate(range(min(numbers), max(numbers) + 1))}


def _sheet_name(slide_id: str, taken: set[str]) -> str:
    plain = re.sub(r"[\[\]:*?/\\']|[^\x20-\uffff]", "_", slide_id)
    tails = ("" if number == 1 else f" ({number})" for number in count(1))
    name = next(name for tail in tails if (name := plain[: _NAME_UNITS - len(tail)] + tail).lower() not in taken)
    taken.add(name.lower())
    return name
