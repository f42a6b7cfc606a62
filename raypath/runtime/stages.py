"""What runs in Ray Data's workers. A block has one column, `item`, of frames: units, pieces, deliveries or errors."""

import logging
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raypath.errors import RaypathError
from raypath.models.devices import allow_gpu
from raypath.runtime.checks import Needs
from raypath.runtime.frames import from_frame, to_frame
from raypath.runtime.plan import Networks, Piece, Plan
from raypath.runtime.worker import Reader, Worker, through_networks

_KEPT_S = 20  # after its last unit, a process lets go of a stage's networks and child process


def packed(item: Any) -> pa.Table:
    frame = to_frame(item)
    offsets = pa.array([0, frame.size], pa.int64()).buffers()[1]
    return pa.table({"item": pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, frame])})


def unpacked(block: pa.Table, copied: bool = False) -> Iterator[Any]:
    """Unless they are `copied`, the items' arrays are read-only, and keep the block in Ray's store while they live."""
    for chunk in block["item"].cast(pa.large_binary()).chunks:
        _, offsets, values = chunk.buffers()  # Arrow's own way to take out a value would copy it
        for start, end in pairwise(np.frombuffer(offsets, np.int64)[chunk.offset :][: len(chunk) + 1].tolist()):
            frame = values[start:end]
            yield from_frame(memoryview(bytearray(frame) if copied else frame))


def _answers(block: pa.Table, answer: Callable[[Any], Iterable[Any]]) -> Iterator[pa.Table]:
    """An error is passed on as an answer. Raised here, Ray would bury its message in a traceback."""
    for item in unpacked(block):
        if isinstance(item, Exception):
            yield packed(item)
            continue
        try:
            yield from map(packed, answer(item))
        except (RaypathError, OSError) as error:
            logging.getLogger("raypath").exception("A unit broke off")
            yield packed(error)


class WholeStage:
    """From units to deliveries."""

    def __init__(self, plan: Plan, out: Path, threads: int, needs: Needs | None) -> None:
        allow_gpu(False)
        self._worker = Worker(plan, out, threads, needs)

    def __call__(self, units: pa.Table) -> Iterator[pa.Table]:
        yield from _answers(units, lambda unit: [self._worker.do(unit)])

    def close(self) -> None:
        self._worker.close()


class ReadingStage:
    """From units to pieces."""

    def __init__(self, plan: Plan, threads: int, needs: Needs | None) -> None:
        self._reader = Reader(plan, threads, needs)

    def __call__(self, units: pa.Table) -> Iterator[pa.Table]:
        yield from _answers(units, self._reader.pieces)

    def close(self) -> None:
        self._reader.close()


class NetworksStage:
    """From pieces to answered pieces. It owns a GPU, and loads its networks while the first slides are read."""

    def __init__(self, plan: Plan, threads: int, needs: Needs | None) -> None:
        assert plan.networks
        allow_gpu(True)
        self._networks: Networks | Exception
        try:
            if needs:
                needs.check()
            self._networks = plan.networks(threads)
        except (RaypathError, OSError) as error:  # Ray would start the actor again and again
            self._networks = error

    def __call__(self, pieces: pa.Table) -> Iterator[pa.Table]:
        yield from _answers(pieces, self._answer)

    def _answer(self, piece: Piece) -> list[Piece]:
        if isinstance(self._networks, Exception):
            raise self._networks
        return [through_networks(self._networks, piece)]


class _Kept:
    """The stage that this process has last worked for. Ray gives a process one task at a time."""

    def __init__(self) -> None:
        self._key = ""
        self._stage: WholeStage | ReadingStage | None = None
        self._timer: threading.Timer | None = None

    def take(self, key: str, pickled_maker: bytes) -> WholeStage | ReadingStage:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if key != self._key:
            self._let_go()
        if self._stage is None:
            self._stage = pickle.loads(pickled_maker)()
            self._key = key
        return self._stage

    def put_back(self) -> None:
        self._timer = threading.Timer(_KEPT_S, self._let_go)
        self._timer.daemon = True
        self._timer.start()

    def _let_go(self) -> None:
        stage, self._stage = self._stage, None
        if stage:
            stage.close()


_kept = _Kept()


def in_kept_process(units: pa.Table, key: str, pickled_maker: bytes) -> Iterator[pa.Table]:
    """A task that makes its stage only once in each process, as an actor would. `key` tells stages apart."""
    stage = _kept.take(key, pickled_maker)
    try:
        yield from stage(units)
    finally:
        _kept.put_back()
