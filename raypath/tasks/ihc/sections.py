"""The cores of one section and their pixels, from its scan or from a dataset."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np

from raypath.drawing.colours import STATUS_COLOURS
from raypath.extract.cores import CoreOptions, SlideCores
from raypath.extract.stored import stored_result
from raypath.extract.work import Rows, SlideResult
from raypath.store.dataset import stored_rows
from raypath.store.manifest import Source
from raypath.store.pixels import decode
from raypath.store.shards import Record


class Section(Protocol):
    """As `SlideCores`."""

    cores: Rows
    mpp: float

    def cut(self, core: Record) -> tuple[Record, np.ndarray]: ...

    def result(self, captions: Mapping[str, str] | None = None) -> SlideResult: ...


class _StoredCores:
    def __init__(self, source: Source, mpp: float) -> None:
        self._source = source
        self.cores = list(stored_rows(source))
        self.mpp = mpp

    def cut(self, core: Record) -> tuple[Record, np.ndarray]:
        return core, decode(core["image"])

    def result(self, captions: Mapping[str, str] | None = None) -> SlideResult:
        """A dataset has no overview to write captions on."""
        statuses = Counter(core["status"] for core in self.cores)
        facts = {status: statuses[status] for status in STATUS_COLOURS}
        return replace(stored_result(self._source), facts=facts)


@contextmanager
def open_section(source: Source, options: CoreOptions, mpp: float) -> Iterator[Section]:
    """At `mpp`, or at the scan's own resolution if that is coarser. A dataset must be at `mpp`. Raises SlideError."""
    if source.shard:
        yield _StoredCores(source, mpp)
        return
    with source.open() as slide:
        yield SlideCores(slide, source, options, max(mpp, *slide.mpp_xy))
