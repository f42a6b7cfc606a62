"""The map of each slide as a spreadsheet, with each core's final class in its cell."""

import io
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count, groupby
from typing import Any

from xlsxwriter import Workbook

from raypath.reports.colours import class_colours
from raypath.review.exports import MODEL, REVIEWED
from raypath.store.shards import Record

_LEGEND = "Bold: reviewed. Italic: the model's class, not reviewed. Plain: a label that came with the input."
_NAME_UNITS = 31  # of UTF-16, the most that Excel takes


def map_workbook(finals: Sequence[Record], classes: Sequence[str]) -> bytes:
    """A sheet for each slide: classes above, patients below. Every id is written as text, never as a formula."""
    colours, names = class_colours(classes), {"history"}  # Excel keeps that name for itself
    with Workbook(stored := io.BytesIO(), {"in_memory": True}) as book:

        @cache
        def style(name: str | None, source: str | None) -> Any:
            tint = bytes(round(0.3 * part + 0.7 * 255) for part in colours.get(name or "", (255, 255, 255)))
            looks = {"bold": source == REVIEWED, "italic": source == MODEL, "bg_color": f"#{tint.hex()}"}
            return book.add_format(
                looks | {"num_format": "@", "align": "center", "border": 1, "border_color": "#cccccc"}
            )

        for slide_id, group in groupby(finals, lambda core: core["slide_id"]):
            cores = list(group)
            if any(core["row"] for core in cores):
                _write_slide(book.add_worksheet(_sheet_name(slide_id, names)), cores, style)
    return stored.getvalue()


def _write_slide(sheet: Any, cores: Sequence[Record], style: Callable[[str | None, str | None], Any]) -> None:
    mapped = any(core["map_row"] is not None for core in cores)
    down, across = ("map_row", "map_column") if mapped else ("row", "column")
    placed = [core for core in cores if core[down] is not None]
    rows, columns = (_lines({core[axis] for core in placed}) for axis in (down, across))
    frame = "as on its map" if mapped else "as in the image, since no map is settled"
    sheet.set_column(1, len(columns), 13)

    def write_class(row: int, column: int, core: Record) -> None:
        sheet.write_string(row, column, core["final_class"] or _blank(core), style(core["final_class"], core["source"]))

    def write_frame(top: int, title: str) -> None:
        sheet.write_string(top, 0, title)
        for number, index in columns.items():
            sheet.write_number(top + 1, 1 + index, number, style(None, REVIEWED))
        for number, index in rows.items():
            sheet.write_number(top + 2 + index, 0, number, style(None, REVIEWED))

    write_frame(0, f"Final classes of {cores[0]['slide_id']}, {frame}")
    for core in placed:
        write_class(2 + rows[core[down]], 1 + columns[core[across]], core)
    sheet.write_string(len(rows) + 2, 0, _LEGEND)
    top = len(rows) + 4
    write_frame(top, "Patients" if mapped else "Cores")
    for core in placed:
        text = (core["patient_id"] if mapped else core["core_id"].rpartition("_")[2]) or ""
        sheet.write_string(top + 2 + rows[core[down]], 1 + columns[core[across]], text, style(None, None))
    others = [core for core in cores if core[down] is None and core["status"] != "missing"]
    for line, core in enumerate(others, top + len(rows) + 3):
        write_class(line, 1, core)
        sheet.write_string(line, 2, f"{core['core_id']}, off the {'map' if mapped else 'grid'}")


def _blank(core: Record) -> str:
    return "" if core["status"] == "present" else core["status"]


def _lines(numbers: set[int]) -> dict[int, int]:
    """Each line's place on the sheet. The map's blank lines stay."""
    return {number: index for index, number in enumerate(range(min(numbers), max(numbers) + 1))}


def _sheet_name(slide_id: str, taken: set[str]) -> str:
    plain = re.sub(r"[\[\]:*?/\\']|[^\x20-\uffff]", "_", slide_id)
    tails = ("" if number == 1 else f" ({number})" for number in count(1))
    name = next(name for tail in tails if (name := plain[: _NAME_UNITS - len(tail)] + tail).lower() not in taken)
    taken.add(name.lower())
    return name
