"""Choose how to run a network on the processor, by checking and timing each way, and remember the choice.

Once the choice and an ONNX file are in the user's cache, a job need not even import PyTorch.
"""

import json
import logging
import math
import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from raypath.inference.agreement import require_same_outputs
from raypath.inference.batches import Backend
from raypath.inference.engines import Forward, in_onnx, in_torch
from raypath.inference.examples import other_inputs, takes_any_size
from raypath.inference.graphs import export, quantise
from raypath.inference.stored import StoredNetwork, cache_lock, cached
from raypath.io.files import write_atomic
from raypath.models.heads import Precisions
from raypath.threads import usable_cpus

BATCH_PIXELS = 210_000  # a few tiles: larger batches fall out of the processor's cache
_WORTH_IT = 0.85  # what changes numbers, or starts slowly, must be clearly faster
_MOST_ROUNDS = 4
_TIMING_S = 1  # after which no further round is begun


@dataclass(frozen=True)
class _Way:
    engine: str
    fewer_bits: str = ""
    is_compiled: bool = False

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.engine, self.fewer_bits, "compiled" if self.is_compiled else ""]))

    def handicapped(self, seconds: float) -> float:
        if self.fewer_bits:
            seconds /= _WORTH_IT
        if self.is_compiled:
            seconds /= _WORTH_IT
        return seconds


_TORCH, _ONNX = _Way("torch"), _Way("onnxruntime")
_WITH_FEWER_BITS = (replace(_ONNX, fewer_bits="int8"), replace(_TORCH, fewer_bits="bf16"))


def open_on_cpu(stored: StoredNetwork, threads: int, exact: bool, approved: Precisions) -> Backend:
    """The fastest in fp32 or in a precision that is `approved`; or, if `exact`, plain PyTorch."""
    # A small encoder's layers are too brief to share out among threads, so each thread gets images of its own.
    in_lanes = not stored.spec.is_expensive and not stored.spec.segments
    contest = _Contest(stored, threads, approved, onnx_threads=1 if in_lanes else threads)
    ranked = [_TORCH] if exact else contest.ranked()
    way = next(way for way in ranked if contest.can_open(way))
    error = float(approved.errors[way.fewer_bits]) if way.fewer_bits else 0.0
    lanes = threads if in_lanes and way.engine == _ONNX.engine else 1
    return Backend(way.name, contest.open(way), BATCH_PIXELS, error, lanes=lanes)


class _Contest:
    def __init__(self, stored: StoredNetwork, threads: int, approved: Precisions, onnx_threads: int) -> None:
        self._stored = stored
        self._threads = threads
        self._onnx_threads = onnx_threads
        self._approved = approved
        self._opened: dict[_Way, Forward] = {}

    def ranked(self) -> list[_Way]:
        """The best comes first."""
        spec = self._stored.spec
        ways = [_ONNX, _TORCH, *(way for way in _WITH_FEWER_BITS if way.fewer_bits in self._approved.errors)]
        ways = self._in_order(ways)
        if ways[0].engine == _TORCH.engine and spec.is_expensive and not takes_any_size(spec):
            ways = self._in_order([*ways, replace(ways[0], is_compiled=True)])
        return ways

    def open(self, way: _Way) -> Forward:
        if way in self._opened:
            return self._opened[way]
        if way.engine == _ONNX.engine:
            forward = in_onnx(self._int8_graph() if way.fewer_bits else self._graph(), self._onnx_threads)
        else:
            forward = in_torch(self._stored.network, self._threads, "cpu", bool(way.fewer_bits), way.is_compiled)
        self._opened[way] = forward
        return forward

    def can_open(self, way: _Way) -> bool:
        try:
            self.open(way)
        except Exception:  # not every network can be exported or quantised
            if way == _TORCH:
                raise
            _log_failure(way)
            return False
        return True

    def _in_order(self, ways: list[_Way]) -> list[_Way]:
        record = self._stored.cache_path(".json", platform.node(), usable_cpus(), self._threads)
        with cache_lock():  # the other workers wait, which also keeps the timing clean
            seconds = json.loads(record.read_bytes()) if record.exists() else {}
            if untried := [way for way in ways if way.name not in seconds]:
                seconds |= self._try(untried)
                write_atomic(record, json.dumps(seconds))
        return sorted(ways, key=lambda way: way.handicapped(seconds[way.name]))

    def _try(self, ways: Sequence[_Way]) -> dict[str, float]:
        """Seconds for a batch, by each one's name: infinite for one that fails, or in fp32 disagrees with PyTorch."""
        inputs = other_inputs(self._stored.spec, BATCH_PIXELS)
        expected = self.open(_TORCH)(*inputs)
        working = {way.name: self.open(way) for way in ways if way == _TORCH or self._works(way, inputs, expected)}
        failed = {way.name: math.inf for way in ways if way.name not in working}
        if not self._stored.spec.is_expensive:
            # These are not timed, so they keep their order: ONNX Runtime starts sooner, and suits small networks.
            return dict.fromkeys(working, 0.0) | failed
        return _time(working, inputs) | failed

    def _works(self, way: _Way, inputs: list[np.ndarray], expected: list[np.ndarray]) -> bool:
        try:
            found = self.open(way)(*inputs)
            if not way.fewer_bits:  # training has checked the others, on real tiles
                require_same_outputs(found, expected)
        except Exception:  # each library has its own
            _log_failure(way)
            return False
        return True

    def _graph(self) -> Path:
        stored = self._stored
        return cached(stored.cache_path(".onnx", stored.weights_digest), lambda: export(stored.network, stored.spec))

    def _int8_graph(self) -> Path:
        stored, ranges = self._stored, dict(self._approved.ranges)
        path = stored.cache_path(".onnx", stored.weights_digest, ranges)
        return cached(path, lambda: quantise(self._graph().read_bytes(), ranges, stored.spec.size))


def _log_failure(way: _Way) -> None:
    logging.getLogger("raypath").info("%s cannot run this network", way.name, exc_info=True)


def _time(forwards: dict[str, Forward], inputs: list[np.ndarray]) -> dict[str, float]:
    """Each one's best time in seconds. They take turns, so that a busy moment does not favour one."""
    seconds = dict.fromkeys(forwards, math.inf)
    deadline = time.perf_counter() + _TIMING_S
    for _ in range(_MOST_ROUNDS):
        for name, forward in forwards.items():
            started = time.perf_counter()
            forward(*inputs)
            seconds[name] = min(seconds[name], time.perf_counter() - started)
        if time.perf_counter() > deadline:
            break
    return seconds
