"""Run a network on a GPU. Nothing here waits for the card, so the host prepares one batch while it works on another."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from raypath.errors import RaypathError
from raypath.inference.batches import Backend, Stopwatch
from raypath.inference.engines import Forward, Precision, on_tensors, placed, rounding
from raypath.inference.stored import StoredNetwork
from raypath.inference.traces import load_trace, write_trace
from raypath.models.devices import is_device_full
from raypath.models.heads import Precisions

_NAMES = {Precision.FP32: "cuda", Precision.TF32: "cuda-tf32", Precision.BF16: "cuda-bf16"}
_MOST_BATCH_PIXELS = 8_000_000
_BYTES_PER_PIXEL = 2_000  # about twice what VGG16 holds at once in fp32


@dataclass(frozen=True)
class Card:
    """`has_fewer_bits` says whether it computes in bf16 and TF32, as NVIDIA's do since Ampere."""

    device: torch.device
    free_bytes: int
    has_fewer_bits: bool

    @classmethod
    def present(cls) -> "Card":
        device = torch.device("cuda", torch.cuda.current_device())
        free_bytes, _ = torch.cuda.mem_get_info()
        # What PyTorch has kept from earlier work is free for this.
        free_bytes += torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return cls(device, free_bytes, torch.cuda.is_bf16_supported(including_emulation=False))


def open_on_gpu(stored: StoredNetwork, threads: int, exact: bool, approved: Precisions) -> Backend:
    """In bf16 if that is `approved`, and otherwise in fp32. Raises RaypathError."""
    torch.set_num_threads(threads)
    card = Card.present()
    if exact:
        return GpuBackend(stored, card, Precision.FP32, _built(stored, card, Precision.FP32))
    write_trace(stored, card.device, Precision.FP32)
    if card.has_fewer_bits:  # now, so that no later job has to build the network for it
        write_trace(stored, card.device, Precision.BF16)
        if "bf16" in approved.errors:
            return _open(stored, card, Precision.BF16, float(approved.errors["bf16"]))
    return _open(stored, card, Precision.FP32)


def _open(stored: StoredNetwork, card: Card, precision: Precision, error: float = 0.0) -> Backend:
    write_trace(stored, card.device, precision)
    run = load_trace(stored, card.device, precision) or _built(stored, card, precision)
    return GpuBackend(stored, card, precision, run, error)


def _built(stored: StoredNetwork, card: Card, precision: Precision) -> Forward:
    bf16 = precision is Precision.BF16
    try:
        return on_tensors(placed(stored.network, card.device, bf16), bf16)
    except RuntimeError as error:
        if is_device_full(error):
            raise _too_small(f"the weights in {stored.weights}") from error
        raise


class GpuBackend(Backend):
    def __init__(
        self, stored: StoredNetwork, card: Card, precision: Precision, run: Forward, error: float = 0.0
    ) -> None:
        batch_pixels = min(_MOST_BATCH_PIXELS, card.free_bytes // _BYTES_PER_PIXEL)
        stopwatch = CudaStopwatch() if card.device.type == "cuda" else Stopwatch()
        super().__init__(_NAMES[precision], run, batch_pixels, error, stopwatch)
        self._stored = stored
        self._card = card
        self._precision = precision

    def put(self, values: np.ndarray) -> torch.Tensor:
        # Only a copy from pinned memory is sure not to wait for the card.
        is_pinned = self._card.device.type == "cuda"
        staged = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), pin_memory=is_pinned)
        staged.numpy()[...] = values
        return staged.to(self._card.device, non_blocking=True)

    def with_fewer_bits(self) -> Iterator[Backend]:
        if self._precision is not Precision.FP32 or not self._card.has_fewer_bits:
            return
        for precision in (Precision.BF16, Precision.TF32):
            try:
                backend = _open(self._stored, self._card, precision)
            except RaypathError:  # the card has no room for a second copy of the weights
                continue
            yield backend

    def _outputs_by_batch(self, inputs: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
        _, height, width, _ = inputs[0].shape
        done = 0
        while done < len(inputs[0]):
            full_size = self._batch_size(inputs[0])
            count = min(full_size, len(inputs[0]) - done)
            # cuDNN plans anew for each shape of batch, so a short one is filled up to a power of two.
            size = min(full_size, 1 << (count - 1).bit_length())
            try:
                with rounding(self._precision, self._stored.spec.pools_tiles):
                    outputs = self.run(*(_filled(values[done : done + count], size) for values in inputs))
            except RuntimeError as error:
                if not is_device_full(error):
                    raise
                if size == 1:
                    raise _too_small(f"one image of {width} × {height} px") from error
                self.batch_pixels = size // 2 * height * width
                logging.getLogger("raypath").info("The GPU's memory is short: batches shrink to %d images", size // 2)
            else:
                yield [output[:count] for output in outputs]
                done += count


class CudaStopwatch(Stopwatch):
    """A call only queues work for the card, so the card itself notes when that began and ended."""

    def __init__(self) -> None:
        super().__init__()
        self._spans: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._add_finished()
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        yield
        end.record()
        self._spans.append((start, end))

    def seconds(self) -> float:
        self._add_finished()
        return self._seconds

    def _add_finished(self) -> None:
        while self._spans and self._spans[0][1].query():
            start, end = self._spans.popleft()
            self._seconds += start.elapsed_time(end) / 1000


def _filled(rows: torch.Tensor, size: int) -> torch.Tensor:
    """With copies of the last row."""
    if len(rows) == size:
        return rows
    return torch.cat([rows, rows[-1:].expand(size - len(rows), *rows.shape[1:])])


def _too_small(what: str) -> RaypathError:
    return RaypathError(
        f"The GPU has too little free memory for {what}. Stop other programs that use it, or run the same command "
        "with CUDA_VISIBLE_DEVICES set to nothing, to work on the CPU. Finished work is kept."
    )
