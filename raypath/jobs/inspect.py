"""`raypath inspect`: what each slide is, and what is wrong with it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from raypath.extract.describe import describe
from raypath.extract.work import SlideResult
from raypath.runtime.isolation import Child
from raypath.slides.search import Unread
from raypath.store.manifest import Inputs, Source, check_slide_mpp, search_inputs

_TIMEOUT_S = 60


@dataclass(frozen=True)
class Inspection:
    """`unread` are the files that may be slides, but that a job would pass over."""

    slides: list[dict[str, Any]]
    unread: list[Unread]
    notes: list[str]


def inspect_slides(inputs: Inputs, *, slide_mpp: float | None = None) -> list[dict[str, Any]]:
    """For each slide: `slide_id`, `path`, `status`, `message`, and what could be read of its format and size.

    Files that may be slides but would be passed over come last, with the status `unread`.
    """
    found = inspect_inputs(inputs, slide_mpp)
    unread = [
        {"slide_id": file.name, "path": str(file.path), "status": "unread", "message": file.reason}
        for file in found.unread
    ]
    return found.slides + unread


def inspect_inputs(inputs: Inputs, slide_mpp: float | None) -> Inspection:
    check_slide_mpp(slide_mpp)
    search = search_inputs(inputs)
    sources = [replace(source, slide_mpp=slide_mpp) for source in search.sources]
    return Inspection(list(_describe(sources)), search.unread, search.notes)


def _describe(sources: list[Source]) -> Iterator[dict[str, Any]]:
    with closing(Child(describe, 1, _TIMEOUT_S)) as child:
        for source, result in child.run(sources):
            if isinstance(result, SlideResult):
                named = {"slide_id": source.slide_id, "path": str(source.path)}
                yield named | {"status": result.status, "message": result.message, **result.facts}
