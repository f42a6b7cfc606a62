"""What shapes and masks have in common. Positions are level-0 pixels in OpenSlide's frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from raypath.errors import SlideError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from shapely import MultiPolygon, Polygon

    from raypath.slides.reader import Slide

Pair = tuple[float, float]

IGNORE = 255
TIE_PX = 1e-6  # moves pixel centres off edges, so that rounding cannot make two reads disagree
PREDICTED_MEASUREMENTS = frozenset({"area_mm2", "peak", "mean"})
PREDICTED_NAME = "Predicted"  # marks the same in ASAP's XML, which has no measurements
# On the whole file, since a model that found nothing leaves no shape to mark. Viewers drop it when they save.
PREDICTED_FILE = "raypathPredicted"
# A measurement of the frames that a review exports. Unlike a mark on the file, QuPath keeps it when it saves.
CORRECTION = "raypath_correction"
_MIN_ON_TISSUE = 0.05


@dataclass(frozen=True)
class Region:
    """A named area of a slide."""

    name: str
    geometry: "Polygon | MultiPolygon"
    measurements: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_predicted(self) -> bool:
        """Whether it has the measurements that a segmenter gives its regions. QuPath keeps them with the shape."""
        return self.measurements.keys() >= PREDICTED_MEASUREMENTS


def refused(path: Path, cause: str, fix: str = "Copy or export it again.") -> SlideError:
    return SlideError(f"{path}: {cause}. {fix}")


class Annotations:
    """The labels of one slide. `classes[0]` is the background. Any number of threads may read at once."""

    def __init__(self, path: Path, slide: "Slide", classes: tuple[str, ...], notes: list[str]) -> None:
        self.path = path
        self.classes = classes
        self.notes = notes
        self.skipped = 0
        self.repaired = 0
        self.frames: list[Region] = []  # if there are any, all that lies outside them is ignored
        self.is_unreviewed = False  # a model's outlines, with no frames to say that someone has looked
        self._slide = slide
        self._mostly_outside = False

    @property
    def is_correction(self) -> bool:
        """Whether these are a model's regions as someone corrected them in the review page."""
        return any(CORRECTION in frame.measurements for frame in self.frames)

    def rasterize(self, x: float, y: float, width: int, height: int, scale: Pair) -> "NDArray[np.uint8]":
        """The class index, or IGNORE, at the centre of each output pixel, as (height, width).

        (x, y) is the top left corner and `scale` an output pixel's size. What is outside the slide is background.
        """
        raise NotImplementedError

    def regions(self) -> list[Region]:
        """The regions of each class but the background, less what other classes or ignored areas take from them."""
        raise NotImplementedError

    def background_outlines(self) -> "list[Polygon]":
        """The shapes that were named as the background, such as rejected regions. The largest come first."""
        return []

    def areas_mm2(self) -> dict[str, float]:
        """The area of each class but the background. Raises SlideError if the slide's resolution is not known."""
        mpp_x, mpp_y = self._slide.mpp_xy
        areas = zip(self.classes[1:], self._areas_px()[1:], strict=False)
        return {name: float(area_px) * mpp_x * mpp_y / 1e6 for name, area_px in areas}

    def glass_note(self, tissue: "NDArray[np.bool_]", origin: Pair, scale: Pair) -> str | None:
        """A warning if the labels lie mostly outside the slide, or next to none of them on `tissue`."""
        advice = "It is likely another slide's file, or was drawn at another scale."
        if self._mostly_outside:
            return f"Most shapes of {self.path.name} lie outside the slide. {advice}"
        drawn = self._coverage(tissue.shape, origin, scale)
        if drawn.any() and tissue[drawn].sum() < _MIN_ON_TISSUE * min(drawn.sum(), max(tissue.sum(), 1)):
            return f"The labels of {self.path.name} lie on glass. {advice}"
        return None

    def _areas_px(self) -> "NDArray[np.float64]":
        """The area of each label from 0 to IGNORE."""
        raise NotImplementedError

    def _coverage(self, shape: tuple[int, ...], origin: Pair, scale: Pair) -> "NDArray[np.bool_]":
        labels = self.rasterize(*origin, shape[1], shape[0], scale)
        return (labels > 0) & (labels < IGNORE)

    def close(self) -> None:
        """Let go of the file, if one is held."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()
