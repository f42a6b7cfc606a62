"""A TMA grid that QuPath has exported, as the corrections that grid its slide by hand."""

import re
from collections.abc import Sequence
from pathlib import Path

from raypath.errors import SlideError, UsageError
from raypath.store.correction_rows import BySlide, TextRow, parsed, to_row
from raypath.store.manifest import Source
from raypath.tma.corrections import CASE_ID, grid_name
from raypath.tma.map_names import control_names, is_blank
from raypath.tma.qupath_grid import GRID_SUFFIX, UNUSED, Grid, read_grid, slide_of_image
from raypath.words import some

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
        rows = _as_rows(grid, _origin(by_id[slide_id], file))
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


def _as_rows(grid: Grid, origin: tuple[float, float]) -> list[TextRow]:
    """A core's position is its place in the grid, whatever it is called."""
    controls = control_names([core.case_id for core in grid.cores if not is_blank(core.case_id)])
    rows = []
    for index, core in enumerate(grid.cores):
        is_off_the_grid = _OFF_THE_GRID.fullmatch(core.name)
        if core.is_missing and (is_off_the_grid or core.name == UNUSED):
            continue
        row = {"action": "add", "x": f"{origin[0] + core.x:.1f}", "y": f"{origin[1] + core.y:.1f}"}
        if not is_off_the_grid:
            row["position"] = grid_name(index // grid.columns + 1, index % grid.columns + 1)
        if core.case_id in controls:
            row["status"] = "control"
        elif not is_blank(core.case_id):
            row[CASE_ID] = core.case_id
        if core.is_missing:
            row["status"] = "missing"
        rows.append(row)
    return rows
