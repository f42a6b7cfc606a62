"""Run an expensive encoder on the processor for a job that stores features: in mixed precision, if that is faster.

Each CPU gets batches of its own. Threads that share a batch would all wait whenever a slide's reader takes one's turn.
"""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from raypath.inference.agreement import CHECKED_TILES
from raypath.inference.batches import Backend
from raypath.inference.cpu import BATCH_PIXELS, open_on_cpu
from raypath.inference.engines import Forward, in_torch
from raypath.inference.examples import other_inputs
from raypath.inference.stored import StoredNetwork
from raypath.models.heads import Precisions

_MIXED = "torch-bf16"
# ONNX Runtime takes about this share of PyTorch's time in fp32. To measure it would add seconds to each job's start.
_WORTH_IT = 0.7


def open_in_lanes(stored: StoredNetwork, threads: int) -> Backend:
    return _Provisional(stored, threads) if _has_bf16() else _fastest_in_fp32(stored, threads)


def _fastest_in_fp32(stored: StoredNetwork, threads: int) -> Backend:
    return replace(open_on_cpu(stored, 1, False, Precisions()), lanes=threads)


def _has_bf16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(info.read_text().split())


class _Provisional(Backend):
    """Plain PyTorch. No faster way in fp32 is looked for unless mixed precision fails."""

    def __init__(self, stored: StoredNetwork, threads: int) -> None:
        run = in_torch(stored.network, 1, "cpu")
        super().__init__("torch", run, BATCH_PIXELS, lanes=threads, checked_tiles=CHECKED_TILES.start)
        self._stored = stored

    def with_fewer_bits(self) -> Iterator[Backend]:
        from raypath.inference.mixed import with_mixed_precision

        inputs = other_inputs(self._stored.spec, BATCH_PIXELS)
        try:
            mixed = in_torch(with_mixed_precision(self._stored.network), 1, "cpu")
            mixed(*inputs)  # the first batch sets its layers up
            is_faster = _seconds(mixed, inputs) < _WORTH_IT * _seconds(self.run, inputs)
        except Exception:  # not every network, and not every PyTorch, has what it takes
            logging.getLogger("raypath").info("%s cannot run this network", _MIXED, exc_info=True)
            return
        if is_faster:
            yield Backend(_MIXED, mixed, BATCH_PIXELS, lanes=self.lanes)

    def fastest_alike(self) -> Backend:
        return _fastest_in_fp32(self._stored, self.lanes)


def _seconds(forward: Forward, inputs: list[np.ndarray]) -> float:
    """Of this thread, so that other work on the machine does not count."""
    started = time.thread_time()
    forward(*inputs)
    return time.thread_time() - started
