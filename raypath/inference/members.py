"""What every ensemble shares: its members' heads, and a back end for each distinct network."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load

from raypath.errors import RaypathError, UsageError
from raypath.inference.backends import Backend, open_backend
from raypath.io.files import on_disk, sha256_of
from raypath.models.bundle import Bundle
from raypath.models.heads import Head
from raypath.threads import usable_cpus


class Ensemble:
    """`classes`, `mpp` and `size_px` say what it tells apart, and what it must be given."""

    def __init__(
        self, bundle: Bundle, threads: int | None = None, exact: bool = False, flows: Sequence[str] = ()
    ) -> None:
        self.recipe = bundle.recipe
        self.classes, self.mpp, self.size_px = self.recipe.classes, self.recipe.mpp, self.recipe.size
        self._bundle, self._exact = bundle, exact
        self._flows = {name: self.recipe.all_flows[name] for name in flows or [self.recipe.default_flow]}
        networks = {network for flow in self._flows.values() for network in flow}
        self._members = [member for member in bundle.members if member.network in networks]
        self._heads = {head: read_head(bundle.folder / head) for head in {member.head for member in self._members}}
        self._threads = threads or usable_cpus()
        self._backends: dict[tuple[str, bool], Backend] = {}  # by an encoder's file, and whether it must be in fp32
        self._used: list[Backend] = []
        self._tried_with_fewer_bits: set[str] = set()

    @property
    def backend(self) -> str:
        """The names of those that have run."""
        return ", ".join(sorted({backend.name for backend in self._used})) or "none"

    @property
    def network_seconds(self) -> float:
        return sum(backend.seconds for backend in self._used)

    def _backend(self, encoder: str, fp32: bool = False) -> Backend:
        if (encoder, fp32) not in self._backends:
            own = [member for member in self._bundle.members if member.encoder == encoder]
            approved = None if fp32 else self._heads[own[0].head].precisions
            path = self._bundle.folder / encoder
            self._backends[encoder, fp32] = open_backend(own[0].spec, path, self._threads, self._exact, approved)
            self._used.append(self._backends[encoder, fp32])
        return self._backends[encoder, fp32]

    def _try_fewer_bits(self, encoder: str, error_of: Callable[[Backend, Backend], float | None]) -> None:
        """On a GPU, let the first of bf16 and TF32 that passes a check against fp32 serve from now on.

        `error_of` takes the fp32 back end and the one on trial. It gives the most that a probability differs between
        them on the data at hand, or None if that one fails. Only the first call for a network does anything.
        """
        if self._exact or encoder in self._tried_with_fewer_bits:
            return
        self._tried_with_fewer_bits.add(encoder)
        full = self._backend(encoder)
        for on_trial in full.with_fewer_bits():
            error = error_of(full, on_trial)
            if error is not None:
                on_trial.error = error
                self._backends[encoder, True] = full
                self._backends[encoder, False] = on_trial
                self._used.append(on_trial)
                return


def read_head(path: Path) -> Head:
    return Head.from_arrays(read_arrays(path))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with _undamaged(path):
        return load(path.read_bytes())


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise RaypathError(f"{path} is damaged. Copy the model again.") from error


def checked_images(images: Iterable[Any], one_size: bool = False) -> Iterator[np.ndarray]:
    """What a user hands to `predict`. Raises UsageError."""
    if isinstance(images, np.ndarray) and images.ndim == 3:
        raise UsageError(f"Expected several images, found one array of shape {images.shape}. Pass [image].")
    shapes = set()
    for given in images:
        image = np.require(given, requirements=["C_CONTIGUOUS", "WRITEABLE"])  # PyTorch warns of a read-only array
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise UsageError(f"Expected uint8 images of shape (height, width, 3), found {image.dtype} {image.shape}.")
        shapes.add(image.shape)
        if one_size and len(shapes) > 1:
            raise UsageError(f"Expected images of one size, found {sorted(shapes)}. Predict each size apart.")
        yield image


def require_whole(bundle: Bundle) -> None:
    """So that a damaged model ends the job, and is not taken for a fault of each slide. Raises RaypathError."""
    for file in bundle.files()[1:]:
        path = bundle.folder / file
        with on_disk(path) as local, _undamaged(path):
            safe_open(local, "numpy")
            if file in bundle.checksums and sha256_of(local) != bundle.checksums[file]:
                raise SafetensorError("Its bytes have changed since training.")
