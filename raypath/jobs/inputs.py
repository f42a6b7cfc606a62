"""Checks of the options that several jobs share."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.jobs.maps import MapOptions
from raypath.review.correction_rows import read_rows
from raypath.store.files import as_path
from raypath.store.manifest import Inputs, Source, as_paths, find_sources


def find_slides(inputs: Inputs, slide_mpp: float | None) -> tuple[list[Source], list[str]]:
    """The slides to read, and notes for the user."""
    if slide_mpp is not None and not 0 < slide_mpp <= 100:
        raise UsageError(f"--slide-mpp is {slide_mpp}. Give µm per pixel, above 0 and at most 100.")
    sources, notes = find_sources(inputs)
    return [replace(source, slide_mpp=slide_mpp) for source in sources], notes


def as_given(inputs: Inputs, maps: MapOptions, slide_mpp: float | None) -> dict[str, Any]:
    """What the review page needs, to find the maps and to show a command that resumes the job."""
    paths = [str(path.absolute()) for path in as_paths(inputs)]
    file = str(as_path(maps.map).absolute()) if maps.map else None
    rows = read_rows(as_path(maps.corrections)) if maps.corrections else {}  # the file may not last
    options = {"map": file, "orientation": maps.orientation, "slide_mpp": slide_mpp, "corrections": rows}
    return {"inputs": paths, "working_folder": str(Path.cwd()), **options}
