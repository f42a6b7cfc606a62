"""The map of each slide as a spreadsheet, with each core's final class in its cell."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count, groupby
from typing import Any

from xlsxwriter import Workbook

from raypath.reports.colours import class_colours
from raypath.review.exports import MODEL, REVIEWED
from raypath.review.map_files import MapFile
from raypath.store.shards import Record

_LEGEND = "Bold: reviewed. Italic: the model's class, not reviewed. Plain: a label that came with the input."
_UNPLACED: Record = {"final_class": None, "source": None, "status": "no core"}
_NAME_UNITS = 31  # of UTF-16, the most that Excel takes

Style = Callable[[str | None, str | None], Any]  # by class and source


def map_workbook(finals: Sequence[Record], classes: Sequence[str], files: Mapping[str, MapFile]) -> bytes:
    """A sheet for each slide, or for a list of several. `files` is by slide id. No text becomes a formula."""
    colours, names = class_colours(classes), {"history"}  # Excel keeps that name for itself
    with Workbook(stored := io.BytesIO(), {"in_memory": True}) as book:

        @cache
        def style(name: str | None, source: str | None) -> Any:
            tint = bytes(round(0.3 * part + 0.7 * 255) for part in colours.get(name or "", (255, 255, 255)))
            looks = {"bold": source == REVIEWED, "italic": source == MODEL, "bg_color": f"#{tint.hex()}"}
            return book.add_format(
                looks | {"num_format": "@", "align": "center", "border": 1, "border_color": "#cccccc"}
            )

        shared: dict[str, Any] = {}
        for slide_id, group in groupby(finals, lambda core: core["slide_id"]):
            cores, file = list(group), files.get(slide_id)
            if file and file.map.slides:
                if file.map.path not in shared:
                    shared[file.map.path] = book.add_worksheet(_sheet_name(file.path.stem, names))
                    _copy(shared[file.map.path], file, 0)
                _fill(shared[file.map.path], file, cores, style)
            elif file:
                _copy(sheet := book.add_worksheet(_sheet_name(slide_id, names)), file, 0)
                _fill(sheet, file, cores, style)
            elif any(core["row"] for core in cores):
                _write_slide(book.add_worksheet(_sheet_name(slide_id, names)), cores, style)
    return stored.getvalue()


def _copy(sheet: Any, file: MapFile, top: int) -> None:
    sheet.set_column(0, file.width + 1, 13)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    for row, line in enumerate(file.lines, top):
        for column, text in enumerate(line):
            if text:
                sheet.write_string(row, column, text)


def _fill(sheet: Any, file: MapFile, cores: Sequence[Record], style: Style) -> None:
    """Classes take the place of a grid's ids, which follow below. A list gains two columns."""
    slide_id, header_row, below = cores[0]["slide_id"], file.map.header_row, len(file.lines) + 1
    placed = {(core["map_row"], core["map_column"]): core for core in cores}
    for spot in file.map.for_slide(slide_id).spots:
        core, (row, column) = placed.get((spot.row, spot.column), _UNPLACED), spot.cell
        _write_class(sheet, row, column if header_row is None else file.width, core, style)
        if header_row is not None:
            sheet.write_string(row, file.width + 1, core["source"] or "")
    if header_row is not None:
        sheet.write_row(header_row, file.width, ["final_class", "source"])
        return
    sheet.write_string(below, 0, f"Final classes of {slide_id}. {_LEGEND}")
    sheet.write_string(below + 2, 0, "Patients")
    _copy(sheet, file, below + 3)
    _write_others(sheet, 2 * below + 3, cores, "map_row", style)


def _write_class(sheet: Any, row: int, column: int, core: Record, style: Style) -> None:
    text = core["final_class"] or ("" if core["status"] == "present" else core["status"])
    sheet.write_string(row, column, text, style(core["final_class"], core["source"]))


def _write_others(sheet: Any, top: int, cores: Sequence[Record], down: str, style: Style) -> None:
    for row, core in enumerate((one for one in cores if one[down] is None and one["status"] != "missing"), top):
        _write_class(sheet, row, 1, core, style)
        sheet.write_string(row, 2, f"{core['core_id']}, off the {'grid' if down == 'row' else 'map'}")


def _write_slide(sheet: Any, cores: Sequence[Record], style: Style) -> None:
    mapped = any(core["map_row"] is not None for core in cores)
    down, across = ("map_row", "map_column") if mapped else ("row", "column")
    placed = [core for core in cores if core[down] is not None]
    rows, columns = (_lines({core[axis] for core in placed}) for axis in (down, across))
    frame = "rebuilt in the rows and columns of its map" if mapped else "as in the image, since no map is settled"
    sheet.set_column(1, len(columns), 13)

    def write_frame(top: int, title: str) -> None:
        sheet.write_string(top, 0, title)
        for number, index in columns.items():
            sheet.write_number(top + 1, 1 + index, number, style(None, REVIEWED))
        for number, index in rows.items():
            sheet.write_number(top + 2 + index, 0, number, style(None, REVIEWED))

    write_frame(0, f"Final classes of {cores[0]['slide_id']}, {frame}")
    for core in placed:
        _write_class(sheet, 2 + rows[core[down]], 1 + columns[core[across]], core, style)
    sheet.write_string(len(rows) + 2, 0, _LEGEND)
    top = len(rows) + 4
    write_frame(top, "Patients" if mapped else "Cores")
    for core in placed:
        text = (core["patient_id"] if mapped else core["core_id"].rpartition("_")[2]) or ""
        sheet.write_string(top + 2 + rows[core[down]], 1 + columns[core[across]], text, style(None, None))
    _write_others(sheet, top + len(rows) + 3, cores, down, style)


def _lines(numbers: set[int]) -> dict[int, int]:
    """Each line's place on the sheet. The map's blank lines stay."""
    return {number: index for index, number in enumerate(range(min(numbers), max(numbers) + 1))}


def _sheet_name(slide_id: str, taken: set[str]) -> str:
    plain = re.sub(r"[\[\]:*?/\\']|[^\x20-\uffff]", "_", slide_id)
    tails = ("" if number == 1 else f" ({number})" for number in count(1))
    name = next(name for tail in tails if (name := plain[: _NAME_UNITS - len(tail)] + tail).lower() not in taken)
    taken.add(name.lower())
    return name
