"""The one interface through which every network runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raypath.inference.agreement import CHECKED_TILES
from raypath.inference.engines import Forward
from raypath.models.arrays import Array, library_of, on_host


class Stopwatch:
    def __init__(self) -> None:
        self._seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - started

    def seconds(self) -> float:
        return self._seconds


@dataclass
class Backend:
    """One way to run a network. It takes and gives arrays of its own kind: NumPy's on a CPU, and tensors on a GPU.

    `error` is how far it moved probabilities from fp32 when it was checked. To use all of its CPUs, call it from
    `lanes` threads at once. `checked_tiles` is how many it can afford to compare with fewer bits.
    """

    name: str
    run: Forward
    batch_pixels: int
    error: float = 0.0
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    lanes: int = 1
    checked_tiles: int = CHECKED_TILES.stop - 1

    @property
    def seconds(self) -> float:
        """How long it has run. What a GPU has yet to finish is not counted."""
        return self.stopwatch.seconds() / self.lanes

    def put(self, values: np.ndarray) -> Array:
        """On the network's device, without waiting for it."""
        return values

    def forward(self, images: Array, *more: Array) -> list[Array]:
        """Each of the network's outputs, for any number of images of one shape. `more` has a row for each image."""
        with self.stopwatch.running():
            batches = list(self._outputs_by_batch([images, *more]))
            return [library_of(parts[0]).concatenate(parts) for parts in zip(*batches, strict=True)]

    def __call__(self, images: Any) -> np.ndarray:
        """The first output, from and to the host."""
        return on_host(self.forward(self.put(np.asarray(images)))[0])

    def with_fewer_bits(self) -> Iterator["Backend"]:
        """Faster ways to run the same network, which have yet to be checked. The fastest comes first."""
        return iter(())

    def fastest_alike(self) -> "Backend":
        """The one to go on with if none `with_fewer_bits` passes."""
        return self

    def _batch_size(self, images: Array) -> int:
        return max(1, self.batch_pixels // (images.shape[1] * images.shape[2]))

    def _outputs_by_batch(self, inputs: list[Array]) -> Iterator[list[Array]]:
        size = self._batch_size(inputs[0])
        for start in range(0, len(inputs[0]), size):
            yield self.run(*(values[start : start + size] for values in inputs))
