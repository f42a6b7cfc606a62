"""The Ray Data actor that does one unit of slides at a time."""

import logging
import pickle
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from raypath.errors import RaypathError
from raypath.extract.work import Rows, SlideResult, Work
from raypath.io.cache import scratch
from raypath.io.files import is_remote, remove_tree, write_atomic
from raypath.io.remote import RemotePath
from raypath.runtime.checks import Needs, Sizes, require_seen
from raypath.runtime.isolation import Child, CutShortError
from raypath.store.ledger import STAGING, new_shard
from raypath.store.manifest import Source
from raypath.store.shards import Record, copy_slides, write_shard
from raypath.store.written import checksum

_STAGE_ROWS = 64


class Stage(Protocol):
    """A step between reading and writing that is dear to set up, and works best on rows of many slides at once."""

    @property
    def backend(self) -> str: ...

    @property
    def network_seconds(self) -> float: ...

    def __call__(self, rows: Rows, /) -> Rows: ...


@dataclass(frozen=True)
class Plan:
    """What to do with each slide. `stage` is called once per actor, with the number of threads that it may use."""

    work: Work
    schema: pa.Schema
    shard_folder: str
    timeout_s: float
    stage: Callable[[int], Stage] | None = None
    per_gpu: int = 0  # for work that runs networks: the workers that may share a GPU
    shard_stem: str = ""  # in a bucket: how the driver has promised that the shards' names begin


@dataclass(frozen=True)
class Delivery:
    """A finished unit. Its shard and files wait in `staged` until the driver commits them.

    A bucket can only copy, not move. There the shard is `sent` under its last name, which is given with its checksum,
    and the files are in `results`.
    """

    results: dict[str, SlideResult]
    staged: Path
    backend: str | None
    network_seconds: float
    sent: dict[str, str] = field(default_factory=dict)


class Worker:
    def __init__(self, plan: Plan, out: Path, threads: int, needs: Needs | None = None) -> None:
        self._plan, self._out, self._threads, self._needs = plan, out, threads, needs
        self._checked = False
        self._child = Child(plan.work, threads, plan.timeout_s)
        self._stage: Stage | None = None

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        for unit in batch["unit"].to_pylist():
            answer: Delivery | RaypathError | OSError
            try:
                answer = self._do_checked(*pickle.loads(unit))
            except (RaypathError, OSError) as error:  # raised here, Ray would bury its message in a traceback
                logging.getLogger("raypath").exception("A unit broke off")
                self._child.close()
                self._child = Child(self._plan.work, self._threads, self._plan.timeout_s)
                answer = error
            yield pa.table({"answer": pa.array([pickle.dumps(answer)], pa.binary())})

    def close(self) -> None:
        self._child.close()

    def _do_checked(self, sources: Sequence[Source], sizes: Sizes) -> Delivery:
        """A node may have joined late, or lost a mount. That must not pass for a damaged slide."""
        if not self._needs:
            return self.do(sources)
        if not (self._checked and is_remote(self._out)):
            self._needs.check()
            self._checked = True
        require_seen({path: size for path, size in sizes.items() if not is_remote(path)})
        delivery = self.do(sources)
        if any(result.status == "failed" for result in delivery.results.values()):
            self._needs.check()
            require_seen(sizes)
        return delivery

    def do(self, sources: Sequence[Source]) -> Delivery:
        if self._plan.stage and not self._stage:
            self._stage = self._plan.stage(self._threads)
        if isinstance(self._out, RemotePath):
            with scratch() as staged:
                delivery = self._cut(sources, staged)
                if (staged / "rows").exists():
                    shard = new_shard(self._plan.shard_stem)
                    (self._out / shard).upload(staged / "rows")
                    delivery = replace(delivery, sent={shard: checksum(shard, staged / "rows")})
                return delivery
        # Ray may run a unit twice, so each attempt has a folder of its own.
        staged = self._out / STAGING / secrets.token_hex(8)
        try:
            return self._cut(sources, staged)
        except OSError:  # on a full disk, the room is needed to record what happened
            remove_tree(staged)
            raise

    def _cut(self, sources: Sequence[Source], staged: Path) -> Delivery:
        while True:  # the child counts the attempts
            with suppress(CutShortError):
                return self._cut_once(sources, staged)

    def _cut_once(self, sources: Sequence[Source], staged: Path) -> Delivery:
        busy = self._stage.network_seconds if self._stage else 0
        results: dict[str, SlideResult] = {}
        with_rows: set[str] = set()

        def rows() -> Iterator[Record]:
            waiting: Rows = []
            for source, message in self._child.run(sources):
                if isinstance(message, SlideResult):
                    for name, content in () if is_remote(self._out) else message.files.items():
                        write_atomic(staged / name, content)
                        message.files[name] = b""
                    results[source.slide_id] = message
                elif message:
                    with_rows.add(source.slide_id)
                    waiting += message
                if waiting and (len(waiting) >= _STAGE_ROWS or len(results) == len(sources) or not self._stage):
                    yield from self._stage(waiting) if self._stage else waiting
                    waiting = []

        write_shard(staged / "all", self._plan.schema, rows())
        whole = {slide_id for slide_id, result in results.items() if result.status != "failed"}
        if with_rows - whole and whole:  # a slide that failed midway must leave no rows
            copy_slides(staged / "all", staged / "rows", whole)
        elif whole:
            (staged / "all").rename(staged / "rows")
        if self._stage:
            return Delivery(results, staged, self._stage.backend, self._stage.network_seconds - busy)
        backend = next((result.backend for result in results.values() if result.backend), None)
        return Delivery(results, staged, backend, sum(result.network_seconds for result in results.values()))
