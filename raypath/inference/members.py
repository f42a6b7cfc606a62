"""What every ensemble shares: its members' heads, and a back end for each distinct network."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from raypath.errors import RaypathError, UsageError
from raypath.inference.backends import Backend, open_backend
from raypath.models.bundle import Bundle


class Ensemble:
    """`classes`, `mpp` and `size_px` say what it tells apart, and what it must be given."""

    def __init__(
        self, bundle: Bundle, threads: int | None = None, exact: bool = False, flows: Sequence[str] = ()
    ) -> None:
        self.recipe = bundle.recipe
        self.classes, self.mpp, self.size_px = self.recipe.classes, self.recipe.mpp, self.recipe.size
        self._bundle, self._exact = bundle, exact
        self._flows = {name: self.recipe.all_flows[name] for name in flows or [self.recipe.default_flow]}
        self._members = [one for one in bundle.members if any(one.network in flow for flow in self._flows.values())]
        require_whole(bundle)
        self._heads = {head: load_file(bundle.folder / head) for head in {member.head for member in self._members}}
        specs = {member.encoder: member.spec for member in self._members}

        @cache
        def backend(encoder: str) -> Backend:
            return open_backend(specs[encoder], bundle.folder / encoder, threads or os.cpu_count() or 1, exact)

        self._backend = backend

    @property
    def backend(self) -> str:
        return self._backend(self._members[0].encoder).name


def require_whole(bundle: Bundle) -> None:
    for path in (bundle.folder / file for file in bundle.files()[1:]):
        try:
            safe_open(path, "numpy")
        except SafetensorError as error:
            raise RaypathError(f"{path} is damaged. Copy the model again.") from error


def checked_images(images: Iterable[Any], one_size: bool = False) -> Iterator[np.ndarray]:
    """What a user hands to `predict`. Raises UsageError."""
    if isinstance(images, np.ndarray) and images.ndim == 3:
        raise UsageError(f"Expected several images, found one array of shape {images.shape}. Pass [image].")
    shapes = set()
    for image in map(np.ascontiguousarray, images):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise UsageError(f"Expected uint8 images of shape (height, width, 3), found {image.dtype} {image.shape}.")
        shapes.add(image.shape)
        if one_size and len(shapes) > 1:
            raise UsageError(f"Expected images of one size, found {sorted(shapes)}. Predict each size apart.")
        yield image
