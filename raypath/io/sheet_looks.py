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
    """`hidden` has rows and columns, which count from 0. `fills` has `#RRGGBB` for each cell that is not white."""

    hidden: tuple[set[int], set[int]] = field(default_factory=lambda: (set(), set()))
    fills: dict[tuple[int, int], str] = field(default_factory=dict)


def read_looks(content: bytes, sheet: str) -> Looks:
    """Of an xlsx, xls or ods file. It loads the whole workbook, so it is for maps and not for long tables."""
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    if archive is None:
        looks = _of_xls(content, sheet)
    elif "content.xml" in archive.namelist():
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


def open_xls(content: bytes) -> Any:
    """With its formatting."""
    import xlrd

    return xlrd.open_workbook(file_contents=content, formatting_info=True, on_demand=True, logfile=io.StringIO())


def _of_xlsx(content: bytes, name: str) -> Looks:
    book = open_xlsx(content)
    sheet = book[name]
    hidden_rows = {number - 1 for number, row in sheet.row_dimensions.items() if row.hidden}
    hidden_columns: set[int] = set()
    for group in sheet.column_dimensions.values():  # one entry may stand for several columns
        if group.hidden and group.min:
            hidden_columns.update(range(group.min - 1, group.max))
    theme = _theme_colours(book.loaded_theme or b"")
    fills = {}
    for row in sheet.iter_rows():
        for cell in row:
            if getattr(cell.fill, "fill_type", None) == "solid":
                fills[cell.row - 1, cell.column - 1] = _rgb(cell.fill.fgColor, theme)
    return Looks((hidden_rows, hidden_columns), fills)


def _theme_colours(theme: bytes) -> list[str]:
    """The theme's colours as cells number them. It starts with two pairs of dark and light, which cells swap."""
    colours = [colour.decode() for colour in _THEME_COLOUR.findall(theme)]
    return [*reversed(colours[:2]), *reversed(colours[2:4]), *colours[4:]]


def _rgb(colour: Any, theme: list[str]) -> str:
    """`#RRGGBB` of one of openpyxl's colours, lightened or darkened by its tint."""
    from openpyxl.styles.colors import COLOR_INDEX

    if colour.type == "rgb":
        base = str(colour.value)
    elif colour.type == "theme" and colour.value < len(theme):
        base = theme[colour.value]
    elif colour.type == "indexed" and colour.value < len(COLOR_INDEX):
        base = COLOR_INDEX[colour.value]
    else:
        base = _WHITE
    red, green, blue = (channel / 255 for channel in bytes.fromhex(base[-6:]))  # the alpha comes before them
    hue, lightness, saturation = colorsys.rgb_to_hls(red, green, blue)
    if colour.tint < 0:
        lightness += colour.tint * lightness
    else:
        lightness += colour.tint * (1 - lightness)
    tinted = colorsys.hls_to_rgb(hue, lightness, saturation)
    return "#" + bytes(round(255 * channel) for channel in tinted).hex().upper()


def _of_xls(content: bytes, name: str) -> Looks:
    book = open_xls(content)
    sheet = book.sheet_by_name(name)
    fills = {}
    for row in range(sheet.nrows):
        for column, cell in enumerate(sheet.row(row)):
            background = book.xf_list[cell.xf_index].background
            colour = book.colour_map.get(background.pattern_colour_index)
            if background.fill_pattern and colour:
                fills[row, column] = "#" + bytes(colour).hex().upper()
    hidden_rows = {index for index, row in sheet.rowinfo_map.items() if row.hidden}
    hidden_columns = {index for index, column in sheet.colinfo_map.items() if column.hidden}
    return Looks((hidden_rows, hidden_columns), fills)
