"""What a sheet shows besides its text: hidden lines and fill colours."""

import colorsys
import io
import re
import warnings
import zipfile
from dataclasses import dataclass, field
from typing import Any

from raypath.io.ods import read_ods

_THEME_COLOUR = re.compile(rb'<a:(?:dk\d|lt\d|accent\d|hlink|folHlink)>.*?(?:lastClr|srgbClr val)="(\w{6})"', re.DOTALL)
_WHITE = "#FFFFFF"


@dataclass(frozen=True)
class Looks:
    """Rows and columns count from 0. `fills` has `#RRGGBB` for each cell that is not white."""

    hidden: tuple[set[int], set[int]] = field(default_factory=lambda: (set(), set()))
    fills: dict[tuple[int, int], str] = field(default_factory=dict)


def read_looks(content: bytes, sheet: str) -> Looks:
    """Of an xlsx, xls or ods file. It loads the whole workbook, so it is for maps and not for long tables."""
    if not content.startswith(b"PK"):
        looks = _of_xls(content, sheet)
    elif "content.xml" in (archive := zipfile.ZipFile(io.BytesIO(content))).namelist():
        found = read_ods(archive, sheet)
        looks = Looks(found.hidden, found.fills)
    else:
        looks = _of_xlsx(content, sheet)
    return Looks(looks.hidden, {at: colour for at, colour in looks.fills.items() if colour != _WHITE})


def open_xlsx(content: bytes) -> Any:
    """With its formatting, and with values in place of formulas."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # on features that it does not keep
        return openpyxl.load_workbook(io.BytesIO(content), data_only=True, keep_links=False)


def _of_xlsx(content: bytes, name: str) -> Looks:
    book = open_xlsx(content)
    sheet = book[name]
    rows = {number - 1 for number, row in sheet.row_dimensions.items() if row.hidden}
    groups = (group for group in sheet.column_dimensions.values() if group.hidden and group.min)
    columns = {column for group in groups for column in range(group.min - 1, group.max)}
    filled = (cell for row in sheet.iter_rows() for cell in row if getattr(cell.fill, "fill_type", None) == "solid")
    theme = _theme_colours(book.loaded_theme or b"")
    fills = {(cell.row - 1, cell.column - 1): _rgb(cell.fill.fgColor, theme) for cell in filled}
    return Looks((rows, columns), fills)


def _theme_colours(theme: bytes) -> list[str]:
    """Cells number the first two pairs the other way round: light before dark."""
    colours = [colour.decode() for colour in _THEME_COLOUR.findall(theme)]
    return [*colours[1::-1], *colours[3:1:-1], *colours[4:]]


def _rgb(colour: Any, theme: list[str]) -> str:
    from openpyxl.styles.colors import COLOR_INDEX

    palette = {"theme": theme, "indexed": COLOR_INDEX}.get(colour.type)
    if palette is None:
        base = str(colour.value) if colour.type == "rgb" else _WHITE
    else:
        base = palette[colour.value] if colour.value < len(palette) else _WHITE
    hue, light, saturation = colorsys.rgb_to_hls(*(part / 255 for part in bytes.fromhex(base[-6:])))
    light += colour.tint * (light if colour.tint < 0 else 1 - light)
    return "#" + bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue, light, saturation)).hex().upper()


def _of_xls(content: bytes, name: str) -> Looks:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, on_demand=True, logfile=io.StringIO())
    sheet, fills = book.sheet_by_name(name), {}
    for row in range(sheet.nrows):
        for column, cell in enumerate(sheet.row(row)):
            background = book.xf_list[cell.xf_index].background
            if background.fill_pattern and (colour := book.colour_map.get(background.pattern_colour_index)):
                fills[row, column] = "#" + bytes(colour).hex().upper()
    rows, columns = (
        {at for at, line in lines.items() if line.hidden} for lines in (sheet.rowinfo_map, sheet.colinfo_map)
    )
    return Looks((rows, columns), fills)
