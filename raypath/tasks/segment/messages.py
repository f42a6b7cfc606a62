"""What passes between the steps of segmenting a slide.

A slide's rows are a `CutWindow` for each window, and then one `SlideToJudge` or `SlideToTally`. The networks turn each
`CutWindow` into a `SegmentedWindow`, and pass the last row on. `nbytes` is how the runtime bounds a piece.
"""

from dataclasses import dataclass

import numpy as np

from raypath.drawing.overlays import Canvas
from raypath.models.windows import Window
from raypath.slides.frame import Frame
from raypath.store.shards import Record

MESSAGE = "message"  # a row's only key besides `slide_id`
OTHERS_FULL = 255  # the stored value of a probability of 1, for a class that is not the target


@dataclass(frozen=True)
class CutWindow:
    """It is for the members of `folds`, and for a heatmap whose cells are `stride` px wide."""

    window: Window
    folds: tuple[int, ...]
    stride: int

    @property
    def nbytes(self) -> int:
        return self.window.image.nbytes


@dataclass(frozen=True)
class SegmentedWindow:
    """`values` has each distinct network's stored probabilities of the target, from the heatmap's `row` and `column`.

    `novelties` are the networks' mean distance for each patch of tissue. `others` has two maps of uint8: the likeliest
    class besides the target, by its place among those; and its probability. With two classes, or from a
    `TargetSegmenter`, it has none.
    """

    row: int
    column: int
    values: np.ndarray
    novelties: np.ndarray
    others: np.ndarray


@dataclass(frozen=True)
class CutSlide:
    """What a slide's windows share, and the sharpness of those that hold tissue."""

    frame: Frame
    folds: tuple[int, ...]
    stride: int
    sharpnesses: tuple[float, ...]


@dataclass(frozen=True)
class SlideToJudge:
    """`columns` are those of its stored row that say which slide it is. `exposure` is what its folds knew of it."""

    cut: CutSlide
    columns: Record
    exposure: str
    slide_mpp: float
    tissue_mm2: float
    canvas: Canvas

    @property
    def nbytes(self) -> int:
        return self.canvas.image.nbytes


@dataclass(frozen=True)
class SlideToTally:
    """A fold's validation slide. `labels` has the true class of each cell of its heatmap."""

    cut: CutSlide
    labels: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes


def as_row(slide_id: str, message: CutWindow | SlideToJudge | SlideToTally) -> Record:
    return {"slide_id": slide_id, MESSAGE: message}
