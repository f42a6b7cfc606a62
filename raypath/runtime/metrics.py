"""Counters for Prometheus, through Ray. Their labels are raypath's own words, and never a slide's or patient's id.

There are no gauges: a node's agent forgets a gauge seconds after its job ends, and keeps a counter.
"""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from raypath.store.ledger import SlideRecord

# Ray exports `raypath_done` as `ray_raypath_done_total`.
COUNTERS = {
    "planned": ("Slides or training steps that a stage has to do, less those resumed", ("stage", "things")),
    "done": ("Slides or training steps that a stage has done", ("stage", "things")),
    "slides": ("Slides by how they ended", ("stage", "status")),
    "trials": ("Trials by how they ended, and each time that one was lost and started again", ("stage", "status")),
    "items": ("Tiles and cores cut from slides", ("stage", "things")),
}
_ITEMS = {"tiles": "tiles", "present": "cores"}  # by the slide's fact that counts them


class Meter:
    """Counts for one stage of a job. What is counted before Ray has started is passed on with the next count."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._waiting: Counter[tuple[str, str]] = Counter()
        self._counters: dict[str, Any] = {}

    def add(self, name: str, label: str, number: int) -> None:
        self._waiting[name, label] += number
        if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
            return
        from ray.util import metrics

        for (name, label), number in (+self._waiting).items():
            description, keys = COUNTERS[name]
            if name not in self._counters:
                self._counters[name] = metrics.Counter(f"raypath_{name}", description, keys)
            self._counters[name].inc(number, dict(zip(keys, (self._stage, label), strict=True)))
        self._waiting.clear()


def count_slides(stage: str, slides: Iterable[SlideRecord]) -> None:
    """Count how slides ended, and what was cut from them."""
    meter = Meter(stage)
    for slide in slides:
        meter.add("slides", slide.status, 1)
        for fact, things in _ITEMS.items():
            meter.add("items", things, slide.facts.get(fact) or 0)
