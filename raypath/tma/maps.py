"""Read the map of a TMA block from a file: a grid of patient ids, or a list of positions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.tables import TABLE_SUFFIXES, readings
from raypath.io.workbooks import WORKBOOK_SUFFIXES, Sheet
from raypath.slides.files import PLAIN_SUFFIXES, SCAN_SUFFIXES
from raypath.tma.block_map import NoMapError, TmaMap
from raypath.tma.map_grid import read_grid
from raypath.tma.map_lists import ListHeader, as_list_header, read_list
from raypath.tma.map_sheet import Cells
from raypath.words import canonical, count, some

MAP_SUFFIXES = (*TABLE_SUFFIXES, ".qpmap", ".qptma")
MAX_GRID_CELLS = 20_000
_SCORE = re.compile(r"[<>]?\d{1,3}([.,]\d+)? ?[%+]?|\++")
_MOST_GRADES = 6  # distinct values in a sheet of scores such as 0 to 3
_FEW_CORES = 10  # under this, and under a quarter of another sheet's, a sheet is a note


@dataclass(frozen=True)
class _Reading:
    """One sheet, or one way to split a text file. It has the header of a list, or else the cells of a grid."""

    number: int
    sheet: Sheet
    lines: list[list[str]]
    header: ListHeader | None
    cells: Cells

    @property
    def split_rows(self) -> int:
        """How many rows have more than one cell: none in a sheet of notes, or under the wrong separator."""
        return len({a[0] for a, b in pairwise(self.cells) if a[0] == b[0]})


def read_map(path: Path, sheet: str | None = None) -> TmaMap:
    """Read a grid or a list from a text table or a workbook. Raises UsageError, also where the file is ambiguous."""
    return choose_map(read_maps(path, sheet))


def read_maps(path: Path, sheet: str | None = None) -> list[TmaMap]:
    """The file's map; or each that a workbook has, unless `sheet` names one. Raises UsageError."""
    found = [_survey(number, one) for number, one in enumerate(readings(path))]
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return [_read(path, _by_separator(path, found))]
    if sheet:
        if not (named := [one for one in found if canonical(one.sheet.name) == canonical(sheet)]):
            names = some((one.sheet.name for one in found), 12)
            raise UsageError(f"{path} has no sheet '{sheet}'. Give --map-sheet one of: {names}.")
        return [_read(path, named[0], len(found) > 1)]
    tables = [one for one in found if (one.header or one.split_rows) and not one.sheet.is_hidden]
    maps = _plain_maps(path, tables) if len(tables) > 1 else [_read(path, (tables or found)[0], len(found) > 1)]
    if len(maps) > 1 or not (others := [one.sheet.name for one in found if one.cells or one.header]):
        return maps
    others.remove(maps[0].sheet or others[0])
    remarks = [f"Not read: {count(len(others), 'other sheet')}, {some(others)}."] if others else []
    return [replace(maps[0], remarks=(*remarks, *maps[0].remarks))]


def choose_map(maps: Sequence[TmaMap], slide_id: str = "") -> TmaMap:
    """Of several sheets, the one that is named after the slide. Raises UsageError."""
    named = [one for one in maps if canonical(one.sheet) == canonical(slide_id)]
    if len(chosen := named or maps) > 1:
        raise UsageError(
            f"{maps[0].path}: {len(maps)} sheets could be the map: {some(one.sheet for one in maps)}. Name one with "
            "--map-sheet, or name each after its slide."
        )
    return chosen[0]


def map_files(slide_ids: Sequence[str], path: Path) -> tuple[dict[str, Path], list[str]]:
    """The file of each slide, where `path` is one map or a folder of them; and notes. Raises UsageError."""
    if not path.is_dir():
        return dict.fromkeys(slide_ids, path), []
    ids = {slide_id.casefold(): slide_id for slide_id in slide_ids}
    found: dict[str, Path] = {}
    strays = []
    for file in sorted(path.iterdir()):
        if file.suffix.lower() not in MAP_SUFFIXES or file.name.startswith((".", "~$")):
            continue
        # QuPath keeps the slide's own extension in the name.
        has_two_endings = Path(file.stem).suffix.lower() in SCAN_SUFFIXES | PLAIN_SUFFIXES
        if not (slide_id := ids.get((Path(file.stem).stem if has_two_endings else file.stem).casefold())):
            strays.append(file.name)
        elif found.setdefault(slide_id, file) != file:
            raise UsageError(f"{path}: both {found[slide_id].name} and {file.name} are maps of '{slide_id}'. Move one.")
    if not found:
        raise UsageError(f"{path}: no table there is named after a slide ({some(slide_ids)}). Rename the maps.")
    return found, [f"{count(len(strays), 'table')} in {path} matched no slide: {some(strays)}."] if strays else []


def _survey(number: int, sheet: Sheet) -> _Reading:
    lines: list[list[str]] = []
    cells: Cells = {}
    rows = iter(sheet.rows)
    for row, line in enumerate(rows):
        lines.append(line)
        if header := as_list_header(row, line):
            return _Reading(number, sheet, [*lines, *rows], header, {})
        cells |= {(row, column): text for column, text in enumerate(line) if text}
        if len(cells) > MAX_GRID_CELLS:
            break
    return _Reading(number, sheet, lines, None, cells)


def _by_separator(path: Path, found: list[_Reading]) -> _Reading:
    if lists := [one for one in found if one.header]:
        return lists[0]
    most = max(one.split_rows for one in found)
    grids = [one for one in found if 2 * one.split_rows > most]
    if len(grids) > 1:
        raise UsageError(f"{path}: its rows hold more than one kind of separator. Save the map as xlsx.")
    return (grids or found)[0]


def _read(path: Path, reading: _Reading, name_sheet: bool = False) -> TmaMap:
    sheet = reading.sheet.name if name_sheet else ""
    where = f"{path}, sheet {sheet}" if sheet else str(path)
    if reading.header:
        found = read_list(where, reading.header, reading.sheet, reading.lines)
    elif len(reading.cells) > MAX_GRID_CELLS and reading.split_rows:
        raise NoMapError(
            f"{where}: a grid may have at most {MAX_GRID_CELLS:,} cells. Give one block to a file, or a list "
            "with the columns patient_id and position."
        )
    else:
        found = read_grid(where, reading.cells if reading.split_rows else {}, reading.sheet)

    def from_here(tma_map: TmaMap) -> TmaMap:
        header_row = reading.header.row if reading.header else None
        return replace(tma_map, path=str(path), sheet=sheet, reading=reading.number, header_row=header_row)

    return from_here(replace(found, slides={key: from_here(one) for key, one in found.slides.items()}))


def _plain_maps(path: Path, tables: list[_Reading]) -> list[TmaMap]:
    """The sheets that hold a map, and not scores, notes or patients' data. Raises UsageError."""
    maps, faulty, others = [], [], []
    for table in tables:
        if _holds_scores(table, tables):
            continue
        try:
            maps.append(_read(path, table, name_sheet=True))
        except NoMapError as error:
            others.append(error)
        except UsageError as error:
            faulty.append((len(table.cells) or len(table.lines), error))
    most = max([0, *(sum(len(one.spots) for one in (found, *found.slides.values())) for found in maps)])
    for size, cause in faulty:
        if 2 * size > most:  # it may be the map, and the other sheet an older one
            raise UsageError(f"{cause} If another sheet is the map, name it with --map-sheet.")
    if not maps:
        raise UsageError(f"{others[0] if others else f'{path} holds only scores.'} --map-sheet names the map's sheet.")
    maps = [one for one in maps if one.slides or len(one.spots) >= min(_FEW_CORES, most / 4)]
    if len({one.mark for one in maps}) == 1 and not maps[0].slides:  # one block, as a grid and as a list
        return [max(maps, key=lambda one: sum(len(spot.columns) for spot in one.spots))]
    return maps


def _holds_scores(table: _Reading, tables: list[_Reading]) -> bool:
    """A few values over and over; or small numbers in just the cells in which another sheet has ids."""
    scores = {at: text for at, text in table.cells.items() if _SCORE.fullmatch(text)}
    if 2 * len(scores) <= len(table.cells):
        return False
    if len(set(scores.values())) <= min(_MOST_GRADES, len(scores) / 3):
        return True
    under_ids = (sum(not _SCORE.fullmatch(other.cells.get(at, "0")) for at in scores) for other in tables)
    return len(scores) >= _FEW_CORES and 2 * max(under_ids) > len(scores)
