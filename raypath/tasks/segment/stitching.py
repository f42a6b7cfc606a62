"""Join the answers for a slide's windows into heatmaps."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from raypath.models.bundle import Bundle, Member
from raypath.models.windows import STEP_PX
from raypath.slides.frame import Frame
from raypath.store.heatmaps import FULL, Heatmap
from raypath.tasks.segment.messages import OTHERS_FULL, CutSlide, SegmentedWindow

MAX_CELLS = 64_000_000
_FINE_BELOW_PX = 4
_MAX_FINE_CELLS = 4_000_000  # finer cells only smooth an outline, which is not worth a large map


def heatmap_stride(extent: tuple[int, int], network_stride: int) -> int:
    """The side of a heatmap's cells in px: the network's own, or larger where there would be too many."""
    width, height = extent
    stride = network_stride
    while stride < STEP_PX:
        most_cells = _MAX_FINE_CELLS if stride < _FINE_BELOW_PX else MAX_CELLS
        if width * height <= most_cells * stride**2:
            break
        stride *= 2
    return stride


def members_of(bundle: Bundle, folds: Sequence[int]) -> list[Member]:
    return [member for member in bundle.members if member.fold in folds]


def network_weights(members: Sequence[Member]) -> dict[str, float]:
    """Of each distinct network, by its file, in the order in which they run. One that several α chose weighs more."""
    times_chosen = Counter(member.encoder for member in members)
    return {file: times / len(members) for file, times in times_chosen.items()}


@dataclass(frozen=True)
class Stitched:
    """A slide's segmented windows, at `mpp`. A heatmap is made only when it is asked for, since each may be large."""

    frame: Frame
    mpp: float
    stride: int
    members: Sequence[Member]
    parts: Sequence[SegmentedWindow]
    sharpnesses: Sequence[float]

    @classmethod
    def of(cls, bundle: Bundle, slide: CutSlide, parts: Sequence[SegmentedWindow]) -> "Stitched":
        members = members_of(bundle, slide.folds)
        return cls(slide.frame, bundle.recipe.mpp, slide.stride, members, parts, slide.sharpnesses)

    @property
    def weights(self) -> dict[str, float]:
        return network_weights(self.members)

    @property
    def novelty(self) -> float | None:
        """The median over patches; None if none is half tissue."""
        distances = [distance for part in self.parts for distance in part.novelties.tolist()]
        return float(np.median(distances)) if distances else None

    def mean(self) -> Heatmap:
        return self._joined(self._mean)

    def spread(self) -> Heatmap:
        """The members' standard deviation."""
        return self._joined(self._deviation)

    def single(self, number: int) -> Heatmap:
        """That of one network, by its place in `weights`."""
        return self._joined(lambda values: values[number])

    def other_classes(self, target: int) -> tuple[np.ndarray, Heatmap]:
        """For each cell, the number of the likeliest class besides the target; and that class's probability."""
        places = self._pasted(lambda part: part.others[0], np.uint8)
        probabilities = self._pasted(lambda part: part.others[1] * np.uint16(FULL // OTHERS_FULL), np.uint16)
        return places + (places >= target), self._placed(probabilities)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        weights = np.array(list(self.weights.values()), np.float32)
        return np.tensordot(weights, values, 1)

    def _deviation(self, values: np.ndarray) -> np.ndarray:
        differences = values - self._mean(values)
        return np.sqrt(self._mean(np.square(differences)))

    def _joined(self, combine: Callable[[np.ndarray], np.ndarray]) -> Heatmap:
        """`combine` makes one map of all networks' maps of a window."""
        return self._placed(self._pasted(lambda part: np.rint(combine(part.values)), np.uint16))

    def _pasted(self, map_of: Callable[[SegmentedWindow], np.ndarray], dtype: type) -> np.ndarray:
        width, height = (-(-length // self.stride) for length in self.frame.extent)
        joined: np.ndarray = np.zeros((height, width), dtype)  # pages of zeros take no memory until they are written to
        for part in self.parts:
            inside = map_of(part)[: height - part.row, : width - part.column]  # a window may pass the slide's edge
            rows, columns = inside.shape
            joined[part.row : part.row + rows, part.column : part.column + columns] = inside
        return joined

    def _placed(self, values: np.ndarray) -> Heatmap:
        scale = (self.frame.scale[0] * self.stride, self.frame.scale[1] * self.stride)
        return Heatmap(values, self.frame.origin, scale, self.mpp * self.stride)
