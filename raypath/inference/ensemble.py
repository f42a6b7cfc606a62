"""Apply a model's members to cores."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from raypath.errors import RaypathError, UsageError
from raypath.inference.backends import Backend, open_backend
from raypath.inference.decision import decide
from raypath.models.bundle import Bundle, Member
from raypath.models.heads import Head, logits, softmax
from raypath.slides.grid import cut_core
from raypath.store.pixels import decode

Record = dict[str, Any]

_IMAGES_AT_ONCE = 64


class Model:
    """A trained ensemble. `classes`, `mpp` and `size_px` say what it tells apart, and what it must be given."""

    def __init__(self, bundle: Bundle, threads: int | None = None, exact: bool = False) -> None:
        self.recipe = bundle.recipe
        self.classes, self.mpp, self.size_px = self.recipe.classes, self.recipe.mpp, self.recipe.size
        self._bundle = bundle
        self._sharing: dict[str, list[Member]] = defaultdict(list)
        for member in bundle.members:
            self._sharing[member.encoder].append(member)
        self._heads = {member.name: self._head(member) for member in bundle.members}

        @cache
        def backend(encoder: str) -> Backend:
            spec = self._sharing[encoder][0].spec
            return open_backend(spec, bundle.folder / encoder, self.size_px, threads or os.cpu_count() or 1, exact)

        self._backend = backend

    @property
    def backend(self) -> str:
        return self._backend(self._bundle.members[0].encoder).name

    def predict(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Class probabilities, of shape (images, classes), for RGB uint8 images at the model's `mpp`.

        Each image is tiled as a core is, and gets the mean over its tiles and over all members.
        """
        if isinstance(images, np.ndarray) and images.ndim == 3:
            raise UsageError(f"Expected several images, found one array of shape {images.shape}. Pass [image].")
        arrays = [np.asarray(image) for image in images]
        for image in arrays:
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
                raise UsageError(
                    f"Expected uint8 images of shape (height, width, 3), found {image.dtype} {image.shape}."
                )
        every = range(len(self._bundle.seen.trained))
        batches = (arrays[start : start + _IMAGES_AT_ONCE] for start in range(0, len(arrays), _IMAGES_AT_ONCE))
        means = [scores.mean(0) for batch in batches for scores in self._score(batch, [every] * len(batch))]
        return np.array(means).reshape(len(arrays), len(self.classes))

    def __call__(self, cores: list[Record]) -> list[Record]:
        """Add result columns to the rows of present cores. Each gets only the members that its patient is new to."""
        present = [core for core in cores if core["status"] == "present"]
        allowed = [self._bundle.seen.folds_for(core) for core in present]
        scores = self._score([decode(core["image"]) for core in present], [folds for folds, _ in allowed])
        for core, tiles, (folds, exposure) in zip(present, scores, allowed, strict=True):
            members = sum(member.fold in folds for member in self._bundle.members)
            core |= decide(tiles, self.recipe, core["expected_label"]) | {"exposure": exposure, "members": members}
        return [{"needs_review": False, **core} for core in cores]

    def _score(self, images: Sequence[np.ndarray], folds: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """For each image, the probabilities of its tiles: the mean over the members of its `folds`."""
        if not images:
            return []
        cut = [cut_core(image, self.size_px, self.recipe.stride) for image in images]
        tiles = [tile for core in cut for _, _, tile in core]
        counts = [len(core) for core in cut]
        total, voters = np.zeros((len(tiles), len(self.classes))), np.zeros((len(tiles), 1))
        for encoder, members in self._sharing.items():
            wanted = np.repeat([[member.fold in allowed for allowed in folds] for member in members], counts, axis=1)
            needed = np.flatnonzero(wanted.any(0))
            if len(needed):
                features = self._backend(encoder)([tiles[index] for index in needed])
                for member, mine in zip(members, wanted, strict=True):
                    total[mine] += softmax(logits(self._heads[member.name], features[mine[needed]]))
                    voters[mine] += 1
        return np.split(total / voters, np.cumsum(counts)[:-1])

    def _head(self, member: Member) -> Head:
        try:
            return load_file(self._bundle.folder / member.head)
        except SafetensorError as error:
            raise RaypathError(f"{self._bundle.folder / member.head} is damaged. Copy the model again.") from error
