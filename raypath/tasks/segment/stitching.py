"""Apply a segmenter's members to a slide, window by window, and join their answers."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from raypath.errors import enough_memory
from raypath.inference.members import Ensemble, checked_images
from raypath.models.bundle import Member
from raypath.models.inputs import sharpness
from raypath.models.windows import STEP_PX, Window, centres, cut_window, patch_features
from raypath.slides.frame import Box, Frame
from raypath.store.heatmaps import FULL, Heatmap
from raypath.threads import in_order

MAX_CELLS = 64_000_000
_MAX_FINE_CELLS = 4_000_000  # those under 4 px only smooth an outline, which is not worth a large map


@dataclass
class Stitched:
    """A slide's windows: for each, the row and column of its first cell, and each network's stored probabilities."""

    frame: Frame
    mpp: float
    stride: int
    members: Sequence[Member]
    parts: list[tuple[int, int, np.ndarray]] = field(default_factory=list)
    novelties: list[np.ndarray] = field(default_factory=list)
    sharpnesses: list[float] = field(default_factory=list)
    backend: str | None = None
    seconds: float = 0  # in the networks

    @property
    def weights(self) -> dict[str, float]:
        """Of each distinct network, by its file. One that several α chose counts for each."""
        return {file: times / len(self.members) for file, times in Counter(m.encoder for m in self.members).items()}

    @property
    def novelty(self) -> float | None:
        """The median over patches; None if none is half tissue."""
        distances = np.concatenate([[], *self.novelties])
        return float(np.median(distances)) if len(distances) else None

    def mean(self) -> Heatmap:
        return self._joined(self._mean)

    def spread(self) -> Heatmap:
        return self._joined(lambda values: np.sqrt(self._mean(np.square(values - self._mean(values)))))

    def single(self, number: int) -> Heatmap:
        return self._joined(lambda values: values[number])

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(np.array(list(self.weights.values()), np.float32), values, 1)

    def _joined(self, combine: Callable[[np.ndarray], np.ndarray]) -> Heatmap:
        # Pages of zeros take no memory until they are written to.
        values = np.zeros([-(-length // self.stride) for length in self.frame.extent[::-1]], np.uint16)
        for row, column, part in self.parts:
            room = values[row : row + part.shape[1], column : column + part.shape[2]]
            room[:] = np.rint(combine(part[:, : room.shape[0], : room.shape[1]]))
        scale = (self.frame.scale[0] * self.stride, self.frame.scale[1] * self.stride)
        return Heatmap(values, self.frame.origin, scale, self.mpp * self.stride)


class Segmenter(Ensemble):
    """A trained ensemble that outlines regions."""

    def predict(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Probabilities of shape (images, classes, height, width), for RGB uint8 images of one size at `mpp`."""
        return np.array([self._all_classes(image) for image in checked_images(images, one_size=True)])

    def cells(self, images: np.ndarray, stride: int) -> np.ndarray:
        """The same for each cell of `stride` px, from one pass over images whose sides are multiples of 32."""
        files, zoom = Counter(member.encoder for member in self._members), self._members[0].spec.stride / stride
        answers = [self._backend(file)(images) for file in files]
        mean = np.average(answers, 0, list(files.values())).astype(np.float32)
        how = cv2.INTER_LINEAR if zoom > 1 else cv2.INTER_AREA
        return np.array([[cv2.resize(one, None, fx=zoom, fy=zoom, interpolation=how) for one in maps] for maps in mean])

    def stitch(
        self, read: Callable[[Box], np.ndarray], frame: Frame, tiles: np.ndarray, tile_px: int, folds: Sequence[int]
    ) -> Generator[list[Any], None, Stitched]:
        """The target's probability under `tiles`, from the members of `folds`. It yields to show that it is alive."""
        members = [member for member in self._members if member.fold in folds]
        own = stride = members[0].spec.stride
        while np.prod(frame.extent) > (MAX_CELLS if stride >= 4 else _MAX_FINE_CELLS) * stride**2 and stride < STEP_PX:
            stride *= 2
        stitched, before = Stitched(frame, self.mpp, stride, members), self.network_seconds
        heads = {member.encoder: self._heads[member.head] for member in members}
        for window in self._windows(read, frame.extent, tiles, tile_px):
            parts, distances = [], []
            for file, head in heads.items():
                probabilities, features = self._run(file, window)
                target = window.keep(probabilities[self.recipe.target_index], own) * window.segmented(own)
                if stride > own:
                    target = cv2.resize(target, None, fx=own / stride, fy=own / stride, interpolation=cv2.INTER_AREA)
                parts.append(np.rint(target * FULL).astype(np.uint16))
                if head.novelty:
                    patches = patch_features(window.keep(features, STEP_PX), window.stained)
                    distances.append(head.novelty.distances(patches))
                yield []
            stitched.parts.append((window.kept[1] // stride, window.kept[0] // stride, np.stack(parts)))
            stitched.novelties += [np.mean(distances, 0)] if distances else []
            if window.stained.mean() > 0.1 and (value := sharpness(window.image)) is not None:
                stitched.sharpnesses.append(value)
        stitched.backend, stitched.seconds = self.backend, self.network_seconds - before
        return stitched

    def _windows(
        self, read: Callable[[Box], np.ndarray], extent: tuple[int, int], tiles: np.ndarray, tile_px: int
    ) -> Iterable[Window]:
        def cut(centre: Box) -> Window | None:
            return cut_window(read, extent, centre, self.recipe, trim=not self._exact)

        wanted = list(centres(extent, tiles, tile_px, self.recipe))
        return filter(None, in_order(cut, wanted, min(2, len(wanted)) or 1))

    def _run(self, file: str, window: Window) -> list[np.ndarray]:
        with enough_memory("regions.window"):
            return [output[0] for output in self._backend(file).forward(window.image[None])]

    def _all_classes(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        stride, files = self._members[0].spec.stride, Counter(member.encoder for member in self._members)
        glass = np.eye(len(self.classes), dtype=np.float32)[0, :, None, None]
        joined = np.tile(glass, (1, height, width))
        whole = np.zeros((1, 2), int), max(width, height)
        for window in self._windows(lambda box: image[box[1] : box[3], box[0] : box[2]], (width, height), *whole):
            mean = np.average([self._run(file, window)[0] for file in files], 0, list(files.values()))
            left, top, right, bottom = window.kept
            room = joined[:, top:bottom, left:right]
            mean = np.where(window.segmented(stride), window.keep(mean, stride), glass)
            room[:] = mean.repeat(stride, 1).repeat(stride, 2)[:, : room.shape[1], : room.shape[2]]
        return joined
