"""Checks of the options that several jobs share."""

from dataclasses import replace

from raypath.errors import UsageError
from raypath.store.manifest import Inputs, Source, find_sources


def find_slides(inputs: Inputs, slide_mpp: float | None) -> tuple[list[Source], list[str]]:
    """The slides to read, and notes for the user."""
    if slide_mpp is not None and not 0 < slide_mpp <= 100:
        raise UsageError(f"--slide-mpp is {slide_mpp}. Give µm per pixel, above 0 and at most 100.")
    sources, notes = find_sources(inputs)
    return [replace(source, slide_mpp=slide_mpp) for source in sources], notes
