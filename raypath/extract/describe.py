"""Look at one slide without cutting it."""

from raypath.errors import SlideError
from raypath.extract.work import SlideResult, Steps, slide_notes
from raypath.store.manifest import Source

_OVERVIEW_PX = 512


def describe(source: Source, threads: int) -> Steps:
    yield []
    with source.open() as slide:
        width, height = slide.dimensions
        facts = {
            "format": slide.format,
            "width": width,
            "height": height,
            "mpp": slide.mpp,
            "levels": len(slide.downsamples),
        }
        try:
            across, down = slide.mpp_xy
            slide.overview(max(width, height) * across / _OVERVIEW_PX)
        except SlideError as error:
            return SlideResult("failed", str(error), facts)
        uneven = [f"Pixels are {across:.4g} by {down:.4g} µm."] if abs(across / down - 1) > 0.01 else []
        return SlideResult("ok", " ".join(uneven + slide_notes(slide)), facts)
