"""`raypath inspect`: what each slide is, and what is wrong with it."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from raypath.cutting.describe import describe
from raypath.cutting.work import SlideResult
from raypath.jobs.inputs import find_slides
from raypath.runtime.isolation import Child
from raypath.store.manifest import Inputs

_TIMEOUT_S = 60


def inspect_slides(inputs: Inputs, *, slide_mpp: float | None = None) -> list[dict[str, Any]]:
    """For each slide: `slide_id`, `path`, `status`, `message`, and what could be read of its format and size."""
    return list(_inspect(inputs, slide_mpp))


def _inspect(inputs: Inputs, slide_mpp: float | None) -> Iterator[dict[str, Any]]:
    sources, _ = find_slides(inputs, slide_mpp)
    with closing(Child(describe, 1, _TIMEOUT_S)) as child:
        for source, result in child.run(sources):
            if isinstance(result, SlideResult):
                named = {"slide_id": source.slide_id, "path": str(source.path)}
                yield named | {"status": result.status, "message": result.message, **result.facts}
