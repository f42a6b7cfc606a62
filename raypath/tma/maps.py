"""Read the map of a TMA block: a grid of patient ids, or a list of positions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from raypath.errors import SlideError, UsageError
from raypath.store.cells import cell_name, shown, spoilt_id
from raypath.store.files import digest
from raypath.store.tables import Row, header_names, read_table, readings
from raypath.store.workbooks import WORKBOOK_SUFFIXES
from raypath.tma.map_grid import Cells, Line, read_grid
from raypath.tma.map_names import MAX_LINES, control_names, is_blank, is_ditto, line_number, names_control
from raypath.words import canonical, some

MAX_GRID_CELLS = 20_000
_PATIENT = "patient_id"
_POSITION = ("position", "pos")
_COLUMN = ("column", "col")
_CONTROL = ("control", "is_control")
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")


@dataclass(frozen=True)
class Spot:
    """One punched position, by the numbers of its row and column in the map."""

    row: int
    column: int
    control: bool
    columns: tuple[tuple[str, str], ...]  # patient_id and the list's other columns; none for a control
    cell: tuple[int, int] = field(default=(0, 0), compare=False, repr=False)  # in the file, from 0; in a list, (row, 0)


@dataclass(frozen=True)
class TmaMap:
    """The positions of one block, and its lines that hold any, in the order drawn; or one such map for each slide."""

    spots: tuple[Spot, ...] = ()
    rows: tuple[Line, ...] = ()
    columns: tuple[Line, ...] = ()
    slides: dict[str, "TmaMap"] = field(default_factory=dict)
    unplaced: tuple[str, ...] = ()  # cells that may stand for a core, but lie outside the grid as it was read
    path: str = field(default="", compare=False, repr=False)
    reading: int = field(default=0, compare=False, repr=False)  # which of the file's `readings` holds it
    header_row: int | None = field(default=None, compare=False, repr=False)  # of a list, from 0

    @property
    def mark(self) -> str:
        """Changes with who is where, and not with the file's name, form or other columns."""
        spots = [(spot.row, spot.column, dict(spot.columns).get("patient_id")) for spot in self.spots]
        return digest([spots, self.rows, self.columns])[:6]

    def for_slide(self, slide_id: str) -> "TmaMap":
        """The map of this slide. Raises SlideError if the list names slides and not this one."""
        if self.slides and slide_id not in self.slides:
            raise SlideError(
                f"{self.path}: no row has the slide_id '{slide_id}'; it has {some(self.slides)}. Add the slide's "
                "rows, or remove the slide_id column if the map holds for every slide."
            )
        return self.slides.get(slide_id, self)


def read_map(path: Path) -> TmaMap:
    """Read a grid or a list from CSV, TSV or a workbook. Raises UsageError, also where the file is ambiguous."""
    sheets = [_survey(path, lines) for lines in readings(path)]
    lists = [sheet for sheet in sheets if sheet[0]]
    grids = [cells for header, cells, _ in sheets if not header and _split_rows(cells)]
    if path.suffix.lower() in WORKBOOK_SUFFIXES and len(lists) + len(grids) > 1:
        raise UsageError(
            f"{path}: {len(lists) + len(grids)} sheets hold a table, and any could be the map. "
            "Save the map's sheet as a file of its own."
        )
    if lists:
        return replace(_read_list(path, lists[0][0]), reading=sheets.index(lists[0]), header_row=lists[0][2])
    most = max(map(_split_rows, grids), default=0)
    grids = [cells for cells in grids if 2 * _split_rows(cells) > most]
    if len(grids) > 1:
        raise UsageError(f"{path}: its rows hold more than one kind of separator. Save the map as xlsx.")
    grid = read_grid(path, {at: shown(cell) for at, cell in grids[0].items()} if grids else {})
    if len(grid.columns) < 2:
        raise UsageError(
            f"{path}: found no map. Give a grid of patient ids, one to a cell, or a list with the columns "
            "patient_id and position."
        )
    for cell in grid.places.values():
        if cause := spoilt_id(grids[0][cell]):
            raise UsageError(f"{path}, cell {cell_name(*cell)}: {cause}.")
    ids = {at: shown(grids[0][cell]) for at, cell in grid.places.items()}
    controls = control_names(list(ids.values()))
    spots = [
        Spot(*at, text in controls, () if text in controls else (("patient_id", text),), grid.places[at])
        for at, text in ids.items()
    ]
    unplaced = tuple(f"{cell_name(*at)} ({text})" for at, text in grid.unplaced.items())
    reading = [sheet[1] for sheet in sheets].index(grids[0])
    return replace(_checked(path, spots, grid.rows, grid.columns), unplaced=unplaced, reading=reading)


def _survey(path: Path, lines: Iterator[list[str]]) -> tuple[set[str], Cells, int | None]:
    """The names in the header of a list and its row, or else the cells of a grid."""
    cells: Cells = {}
    for row, line in enumerate(lines):
        texts = {(row, column): text for column, text in enumerate(line) if text}
        names = {canonical(text) for text in texts.values()}
        placed = names & set(_POSITION) or ("row" in names and names & set(_COLUMN))
        named = _PATIENT in header_names(line)
        half_a_header = len(names) > 1 and (placed or named) and "pos" not in names and _all_words(names)
        if (placed and named) or half_a_header:  # reading it as a list will say what is lacking
            return names, {}, row
        cells |= texts
        if len(cells) > MAX_GRID_CELLS:
            if _split_rows(cells):
                raise UsageError(
                    f"{path}: a grid may have at most {MAX_GRID_CELLS:,} cells. Give one block to a file, or a list "
                    "with the columns patient_id and position."
                )
            break
    return set(), cells, None


def _all_words(names: set[str]) -> bool:
    return not any(line_number(name) or re.search(r"\d", name) for name in names)


def _split_rows(cells: Cells) -> int:
    """How many rows have more than one cell: none in a sheet of notes, or under the wrong separator."""
    return len({a[0] for a, b in pairwise(cells) if a[0] == b[0]})


def _read_list(path: Path, header: set[str]) -> TmaMap:
    by_lines = "row" in header and bool(header & set(_COLUMN))
    rows = read_table(path, _PATIENT, *(("row", _COLUMN) if by_lines else (_POSITION,)))
    shared = {text for row in rows if row[_PATIENT] and not names_control(row[_PATIENT]) for text in row.cells.values()}
    for row in rows:
        if not row[_PATIENT] and (
            words := [text for text in row.cells.values() if names_control(text) and text in shared]
        ):
            raise UsageError(
                f"{row.where}: patient_id is empty, but '{words[0]}' stands in patients' rows too. "
                "Write the id in every row of a replicate, or `control` for a control."
            )
    slides: dict[str, list[Row]] = {}
    for row in rows:
        if not is_blank(row[_PATIENT]) or _said_control(row):
            slides.setdefault(row["slide_id"], []).append(row)
    if "" in slides and len(slides) > 1:
        raise UsageError(f"{slides[''][0].where}: slide_id is empty, while other rows have one. Fill it in.")
    maps = {slide_id: _list_block(path, rows, by_lines) for slide_id, rows in slides.items() or [("", [])]}
    return maps[""] if "" in maps else TmaMap(slides=maps, path=str(path))


def _said_control(row: Row) -> bool | None:
    """What the columns other than the id say; None if nothing."""
    said = canonical(row[_CONTROL[0]] or row[_CONTROL[1]])
    if said in _NO:
        return False
    if said in _YES or names_control(said) or any(canonical(row[name]) == "control" for name in ("type", "core_type")):
        return True
    if not is_blank(said):
        raise UsageError(f"{row.where}: control is '{said}'. Write yes or no, or rename the column.")
    return True if not row[_PATIENT] and any(map(names_control, row.cells.values())) else None


def _list_block(path: Path, rows: list[Row], by_lines: bool) -> TmaMap:
    controls = control_names([row[_PATIENT] for row in rows])
    used = {_PATIENT, "slide_id", "row", *_COLUMN, *_POSITION, *_CONTROL}
    spots: dict[tuple[int, int], Spot] = {}
    for row in rows:
        said = _said_control(row)
        control = row[_PATIENT] in controls if said is None else said
        others = sorted((name, text) for name, text in row.cells.items() if text and name not in used)
        at = _position(row, by_lines)
        spot = Spot(*at, control, () if control else (("patient_id", row[_PATIENT]), *others), (_index(row), 0))
        if spots.setdefault(at, spot) != spot:
            raise UsageError(
                f"{row.where}: row {at[0]}, column {at[1]} stands twice, with other values. Number the positions "
                "through all sectors, and add a slide_id column if the list covers several blocks."
            )
    lines = []
    for axis in (0, 1):
        numbers = sorted({at[axis] for at in spots})
        lines.append(tuple(Line(b, max(0, b - a - 1)) for a, b in pairwise(numbers[:1] + numbers)))
    return _checked(path, list(spots.values()), lines[0], lines[1])


def _index(row: Row) -> int:
    return int(row.where.rpartition(" ")[2]) - 1


def _position(row: Row, by_lines: bool) -> tuple[int, int]:
    if by_lines:
        parts = [row["row"], row[_COLUMN[0]] or row[_COLUMN[1]]]
        problem = f"row and column are '{parts[0]}' and '{parts[1]}'. Write each as a whole number or a letter."
    else:
        text = row[_POSITION[0]] or row[_POSITION[1]]
        found = re.fullmatch(r"r(\d+)[ _-]?c(\d+)|([a-z]+)[ _.:,-]?(\d+)", text, re.IGNORECASE)
        parts = [part for part in found.groups() if part] if found else ["", ""]
        problem = f"position is '{text}'. Write the row's letter and the column's number, like A1."
    first, second = map(line_number, parts)
    if first is None or second is None:
        raise UsageError(f"{row.where}: {problem}")
    return first, second


def _checked(path: Path, spots: list[Spot], rows: tuple[Line, ...], columns: tuple[Line, ...]) -> TmaMap:
    if all(spot.control for spot in spots):
        raise UsageError(f"{path}: the map names no patient. Fill in the patient ids.")
    ids = {dict(spot.columns)["patient_id"] for spot in spots if not spot.control}
    for text in sorted(ids):
        if doubt := _doubt(text, ids):
            raise UsageError(f"{path}: the patient id {text} {doubt}.")
    height, width = extent(rows), extent(columns)
    if max(height, width) > MAX_LINES:
        raise UsageError(
            f"{path}: the map has {height:,} rows and {width:,} columns, and the limit is {MAX_LINES} of each. "
            "Give one block, numbered by line; a list needs the columns patient_id and position."
        )
    return TmaMap(tuple(sorted(spots, key=lambda spot: (spot.row, spot.column))), rows, columns, path=str(path))


def _doubt(text: str, ids: set[str]) -> str | None:
    """Why this text is likely no patient, and the fix."""
    if is_ditto(text):
        return (
            "has no letter or digit, or is a word for ditto. If it means the same as its neighbour, write that id out"
        )
    if text == "0" and "1" not in ids:
        return "may stand for an empty position. Leave such cells empty"
    return None


def extent(lines: tuple[Line, ...]) -> int:
    """How many lines there are from the first with a core to the last."""
    return abs(lines[-1].number - lines[0].number) + 1
