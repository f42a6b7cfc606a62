"""A TMA grid that QuPath has exported, as the corrections that grid its slide by hand."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from raypath.errors import SlideError, UsageError
from raypath.store.correction_rows import BySlide, TextRow, parsed, to_row
from raypath.store.manifest import Source
from raypath.tma.corrections import CASE_ID, grid_name
from raypath.tma.map_names import control_names, is_blank
from raypath.tma.qupath_grid import GRID_SUFFIX, Grid, GridCore, read_grid, slide_of_image
from raypath.words import some

Position = tuple[int, int]

_ON_THE_GRID = re.compile(r"(.+_)?r(?P<row>\d{1,3})c(?P<column>\d{1,3})", re.IGNORECASE)
_OFF_THE_GRID = re.compile(r".+_x\d+(y\d+)?")


def is_from_qupath(path: Path) -> bool:
    return path.suffix.lower() == GRID_SUFFIX or path.is_dir()


def read_qupath_corrections(path: Path, sources: Sequence[Source]) -> BySlide:
    """From one grid or a folder of them. Each goes to the slide on whose image it was exported. Raises UsageError."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() == GRID_SUFFIX and file.name[0] != ".")
    if not files:
        raise UsageError(f"{path} holds no {GRID_SUFFIX} file. Give QuPath's grids, or a table of corrections.")
    by_id = {source.slide_id: source for source in sources}
    found: BySlide = {}
    for file in files:
        grid = read_grid(file)
        slide_id = _slide_of(grid, file, by_id)
        if slide_id in found:
            raise UsageError(f"{path} holds two grids of {slide_id}, one of them {file.name}. Keep one.")
        rows = _as_rows(grid, _origin(by_id[slide_id], file), file)
        found[slide_id] = [to_row(correction) for correction in parsed(slide_id, rows)]
    return found


def _slide_of(grid: Grid, file: Path, sources: dict[str, Source]) -> str:
    """Neither the file's name nor its cores' names count: a grid may have been carried over to another section."""
    slide_id = slide_of_image(grid.image, sources)
    by_file = [source.slide_id for source in sources.values() if source.path.name == grid.image]
    candidates = {*by_file, slide_id} - {None}
    if len(candidates) != 1:
        raise UsageError(
            f"{file} is the grid of the image '{grid.image}', which is not just one of the slides {some(sources)}. "
            "Leave it out, or name the image in QuPath after its slide_id and export it again."
        )
    return slide_id or by_file[0]


def _origin(source: Source, file: Path) -> tuple[float, float]:
    """Where QuPath's frame starts."""
    try:
        with source.open() as slide:
            return slide.bounds[0], slide.bounds[1]
    except SlideError as error:
        raise UsageError(f"{file} cannot be laid on its slide. {error}") from None


def _as_rows(grid: Grid, origin: tuple[float, float], file: Path) -> list[TextRow]:
    controls = control_names([core.case_id for core in grid.cores if not is_blank(core.case_id)])
    rows = []
    for core, position in _with_positions(grid, file):
        row = {"action": "add", "x": f"{origin[0] + core.x:.1f}", "y": f"{origin[1] + core.y:.1f}"}
        if position:
            row["position"] = grid_name(*position)
        if core.case_id in controls:
            row["status"] = "control"
        elif not is_blank(core.case_id):
            row[CASE_ID] = core.case_id
        if core.is_missing:
            row["status"] = "missing"
        rows.append(row)
    return rows


def _with_positions(grid: Grid, file: Path) -> list[tuple[GridCore, Position | None]]:
    """The cores that are meant, each with its row and column. Those off the grid have none. Raises UsageError.

    Where all have raypath's names, those say the positions. Otherwise a core's place in QuPath's grid does.
    """
    off_the_grid = [core for core in grid.cores if _OFF_THE_GRID.fullmatch(core.name) and not core.is_missing]
    placed = [
        (core, (index // grid.columns + 1, index % grid.columns + 1))
        for index, core in enumerate(grid.cores)
        if not _OFF_THE_GRID.fullmatch(core.name) and not core.is_filler
    ]
    named = [(core, position) for core, _ in placed if (position := _named_position(core))]
    if len(named) == len(placed):
        placed = _one_at_each(named, file)
    else:
        for (_, before), (core, position) in pairwise(named):
            if position <= before:
                raise UsageError(
                    f"{file}: the name {core.name} is out of order, and some cores lack raypath's names. So it is not "
                    "clear whether names or places count. Name all cores like slide_r01c02, or relabel the grid."
                )
    return [*placed, *((core, None) for core in off_the_grid)]


def _named_position(core: GridCore) -> Position | None:
    found = _ON_THE_GRID.fullmatch(core.name)
    return (int(found["row"]), int(found["column"])) if found else None


def _one_at_each(named: Sequence[tuple[GridCore, Position]], file: Path) -> list[tuple[GridCore, Position]]:
    """A core may have been given the name of an empty position, which then yields. Raises UsageError."""
    at: dict[Position, GridCore] = {}
    for core, position in named:
        if position not in at or at[position].is_missing:
            at[position] = core
        elif not core.is_missing:
            raise UsageError(f"{file}: two cores are named {core.name}. Rename one, or mark it as missing.")
    return [(core, position) for position, core in at.items()]
