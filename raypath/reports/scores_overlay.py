"""True, false and missed areas, drawn on the tissue."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from raypath.annotations.base import IGNORE, Annotations
from raypath.evaluation.overlap import cells_at
from raypath.reports.colours import BLACK, BLUE, GREEN, GREY, ORANGE, Colour
from raypath.reports.overlays import Canvas
from raypath.slides.reader import Slide
from raypath.store.heatmaps import Heatmap

_KEY = {"true positive": GREEN, "false positive": ORANGE, "missed": BLUE, "ignored": GREY, "other class": BLACK}
_LEAST_PX, _MOST_PX = 448, 1600
_RING_PX = 8


def slide_canvas(slide: Slide) -> Canvas:
    """The slide's bounds. Raises SlideError if nothing decodes."""
    length_um = max(side * mpp for side, mpp in zip(slide.bounds[2:], slide.mpp_xy, strict=True))
    overview, mpp = slide.overview(length_um / _MOST_PX)
    return Canvas.of(overview, mpp, slide.bounds, slide.mpp_xy, max(1, _LEAST_PX / max(overview.shape[:2])))


def draw_outcome(
    canvas: Canvas,
    heatmap: Heatmap,
    cutoff: float,
    labels: Annotations,
    target: int,
    errors: Sequence[tuple[float, float, float, bool]],
) -> bytes:
    """A JPEG with the key and scale bar in a strip below the slide.

    `errors` are the level-0 x and y, the mm², and whether it is false or else missed. Small ones are ringed.
    """
    image, (x, y), (across, down) = canvas.image, canvas.origin, canvas.scale
    height, width = image.shape[:2]
    drawn = labels.rasterize(x, y, width, height, (across, down))
    values = heatmap.values.take(cells_at(heatmap, 1, y, down, height), 0).take(
        cells_at(heatmap, 0, x, across, width), 1
    )
    true, ignored = drawn == target, drawn == IGNORE
    called = replace(heatmap, values=values).mask(cutoff) & ~ignored
    _outline(image, (drawn > 0) & ~true & ~ignored, BLACK)
    for covered, colour in ((true & called, GREEN), (called & ~true, ORANGE), (true & ~called, BLUE), (ignored, GREY)):
        if covered.any():
            # The tissue goes grey under a tint, since green over haematoxylin would look blue.
            tinted = cv2.transform(image, np.column_stack([np.full((3, 3), 0.5 / 3), np.multiply(colour, 0.5)]))
            cv2.copyTo(tinted, covered.view(np.uint8), image)
            _outline(image, covered, colour)
    for *centre, area_mm2, false in errors:
        if area_mm2 < (_RING_PX * canvas.mpp / 1000) ** 2:
            cv2.circle(image, canvas.at(centre).tolist(), _RING_PX, ORANGE if false else BLUE, 1, cv2.LINE_AA)
    canvas.key |= _KEY
    return canvas.jpeg()


def _outline(image: np.ndarray, covered: np.ndarray, colour: Colour) -> None:
    contours = cv2.findContours(covered.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(image, contours, -1, colour)
