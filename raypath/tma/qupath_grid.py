"""QuPath's file of a TMA grid, `.qptma`: the one file that QuPath makes a grid of.

Line 2 names the image, two more give the grid's size, and a table with tabs and no quoting lists every position, row
by row. Coordinates are of each circle's bounding box, in pixels from the slide's bounds.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.tables import Row, decoded
from raypath.slides.files import PLAIN_SUFFIXES, SCAN_SUFFIXES
from raypath.tma.map_names import MAX_LINES
from raypath.words import canonical

GRID_SUFFIX = ".qptma"
_FILLER_PX = 1  # the diameter of a position that only fills the rectangle
_COLUMNS = ("Core name", "X", "Y", "Width", "Height", "Present")
_CASE_COLUMNS = ("Case ID", "Unique ID")  # from QuPath 0.4 on, and before
_SIZE = re.compile(r"TMA grid (width|height):\s*(\d{1,6})\s*")
# QuPath's export mixes these with people's scores and classes, and they must not come back as the truth.
OUR_PREFIX = "raypath"


@dataclass(frozen=True)
class GridCore:
    """`x` and `y` are the centre. `details` are numbers and texts, which only the script brings into QuPath."""

    name: str
    x: float
    y: float
    width: float
    height: float
    is_missing: bool
    case_id: str = ""
    details: Mapping[str, float | str] = field(default_factory=dict)

    def filler(self) -> "GridCore":
        """A position that only fills the rectangle. It lies beside this circle, where it covers no tissue."""
        return GridCore("unused", self.x + self.width / 2, self.y + self.height / 2, _FILLER_PX, _FILLER_PX, True)

    @property
    def is_filler(self) -> bool:
        """By its size, since relabelling a grid takes its name."""
        return self.is_missing and self.width <= _FILLER_PX


@dataclass(frozen=True)
class Grid:
    image: str
    columns: int
    cores: Sequence[GridCore]  # row by row, a whole rectangle


def to_qptma(grid: Grid) -> str:
    """QuPath passes over the third line and the further columns, which are for import_grid.groovy."""
    is_number = {name: not isinstance(value, str) for core in grid.cores for name, value in core.details.items()}
    lines: list[Sequence[object]] = [
        ["Written by raypath"],  # QuPath has the image's address here, and does not read it
        [grid.image],
        ["Measurements:", *(f"{OUR_PREFIX} {name}" for name in is_number if is_number[name])],
        [f"TMA grid width: {grid.columns}"],
        [f"TMA grid height: {len(grid.cores) // grid.columns}"],
        [*_COLUMNS, *_CASE_COLUMNS, *(f"{OUR_PREFIX} {name}" for name in is_number)],
    ]
    for core in grid.cores:
        box = (core.x - core.width / 2, core.y - core.height / 2, core.width, core.height)
        present = "false" if core.is_missing else "true"
        details = [core.details.get(name, "") for name in is_number]
        lines.append([core.name, *(f"{side:.1f}" for side in box), present, core.case_id, core.case_id, *details])
    return "".join("\t".join(map(_in_one_cell, cells)) + "\n" for cells in lines)


def _in_one_cell(value: object) -> str:
    return re.sub(r"[^\S ]", " ", str(value))


def read_grid(path: Path) -> Grid:
    """Raises UsageError."""
    lines = re.split(r"\r\n?|\n", decoded(path))
    size = {found[1]: int(found[2]) for found in (_SIZE.fullmatch(line) for line in lines) if found}
    header_row = next((row for row, line in enumerate(lines) if line.startswith("\t".join(_COLUMNS))), None)
    again = "Export it again from QuPath, with File > TMA data > Export TMA data."
    if header_row is None or len(size) < 2:
        raise UsageError(f"{path}: this is not QuPath's file of a TMA grid. {again}")
    if max(size.values()) > MAX_LINES:
        raise UsageError(f"{path}: a grid may have at most {MAX_LINES} rows and {MAX_LINES} columns.")
    header = [canonical(name) for name in lines[header_row].split("\t")]
    cores = []
    for number, line in enumerate(lines[header_row + 1 :], header_row + 2):
        if line.strip():
            cells = dict(zip(header, (cell.strip() for cell in line.split("\t")), strict=False))
            cores.append(_core(Row(cells, f"{path}, row {number}")))
    if not cores or len(cores) != size["width"] * size["height"]:
        raise UsageError(f"{path}: its grid is {size['height']} × {size['width']}, but it lists {len(cores)}. {again}")
    return Grid(lines[1].strip(), size["width"], cores)


def _core(row: Row) -> GridCore:
    left, top, width, height = (row.number(name) for name in ("x", "y", "width", "height"))
    present = row["present"].lower()
    if left is None or top is None or width is None or height is None or present not in ("true", "false"):
        raise UsageError(f"{row.where}: a core needs X, Y, Width, Height, and true or false as Present. Fill them in.")
    case_id = row["case_id"] or row["unique_id"]
    return GridCore(row["core_name"], left + width / 2, top + height / 2, width, height, present == "false", case_id)


def slide_of_image(image: str, slide_ids: Collection[str]) -> str | None:
    """The slide that QuPath's name of an image stands for: its id, with or without the file's ending."""
    stem, _, ending = image.rpartition(".")
    names = [image]
    if f".{ending.lower()}" in SCAN_SUFFIXES | PLAIN_SUFFIXES:
        names += [stem, re.sub(r"(?i)\.ome$", "", stem)]
    return next((name for name in names if name in slide_ids), None)
