"""The shape of work on one slide, and what all such work shares."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from raypath.slides.reader import Slide
from raypath.store.manifest import Source
from raypath.words import count, some


@dataclass(frozen=True)
class SlideResult:
    """How the work on a slide ended. `facts` become columns of slides.csv; `files` go into the output folder."""

    status: Literal["ok", "needs_review", "failed"] = "ok"
    message: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    candidates: list[dict[str, Any]] = field(default_factory=list)  # the ways in which an unsettled map may lie
    traceback: str = ""
    details: dict[str, Any] = field(default_factory=dict)  # for later jobs, not for slides.csv


Rows = list[dict[str, Any]]
Steps = Generator[Rows, None, SlideResult]
# Takes a slide and the number of threads it may use. It yields rows as it goes, which also shows that it is alive.
Work = Callable[[Source, int], Steps]


def with_each_row(steps: Steps, change: Callable[[dict[str, Any]], Iterable[Rows]]) -> Steps:
    """The same work, with what `change` gives in place of each row."""
    while True:
        try:
            rows = next(steps)
        except StopIteration as end:
            return end.value
        if not rows:  # it shows that the work goes on
            yield rows
        for row in rows:
            yield from change(row)


def slide_notes(slide: Slide) -> list[str]:
    """All that the slide's message says of its file: what was assumed or left unread, and the damage met so far."""
    areas = slide.damage
    where = some((f"{width} × {height} px at ({x}, {y})" for x, y, width, height in areas), most=3)
    damage = [f"{count(len(areas), 'corrupt area')} could not be decoded and left white: {where}."] if areas else []
    return slide.remarks + damage


def resolution_facts(slide: Slide, source: Source) -> dict[str, float | None]:
    """`assumed_mpp` says that the result rests on --slide-mpp, so that another value has the slide done again."""
    assumed = source.mpp is None and slide.mpp == source.slide_mpp
    return {"slide_mpp": slide.mpp} | ({"assumed_mpp": slide.mpp} if assumed else {})
