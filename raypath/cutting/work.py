"""The shape of work on one slide, and what all such work shares."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from raypath.slides.reader import Slide
from raypath.store.manifest import Source
from raypath.words import count, some

Item = TypeVar("Item")
Done = TypeVar("Done")


@dataclass(frozen=True)
class SlideResult:
    """How the work on a slide ended. `facts` become columns of slides.csv; `files` go into the output folder."""

    status: Literal["ok", "needs_review", "failed"] = "ok"
    message: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    candidates: list[dict[str, Any]] = field(default_factory=list)  # the ways in which an unsettled map may lie
    traceback: str = ""


Rows = list[dict[str, Any]]
Steps = Generator[Rows, None, SlideResult]
# Takes a slide and the number of threads it may use. It yields rows as it goes, which also shows that it is alive.
Work = Callable[[Source, int], Steps]


def in_order(function: Callable[[Item], Done], items: Iterable[Item], threads: int) -> Iterator[Done]:
    """`map` on several threads, which run only a little ahead of the consumer."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Done]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def damage_notes(slide: Slide) -> list[str]:
    areas = slide.damage
    where = some((f"{width} × {height} px at ({x}, {y})" for x, y, width, height in areas), most=3)
    return [f"{count(len(areas), 'corrupt area')} could not be decoded and left white: {where}."] if areas else []


def resolution_facts(slide: Slide, source: Source) -> dict[str, float | None]:
    """`assumed_mpp` says that the result rests on --slide-mpp, so that another value has the slide done again."""
    assumed = source.mpp is None and slide.mpp == source.slide_mpp
    return {"slide_mpp": slide.mpp} | ({"assumed_mpp": slide.mpp} if assumed else {})
