"""Drawings on a slide's overview."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from raypath.reports.colours import BLACK, BLUE, GREEN, HEAT, OUTLINE, STATUS_COLOURS, Colour
from raypath.store.heatmaps import FULL, Heatmap, level
from raypath.store.mosaic import Mosaic
from raypath.store.pixels import preview

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_WHITE = (255, 255, 255)
_LEAST_PX, _BAR_PX = 160, 26  # room for a scale bar
_CORE_PX = 64  # room for a core's name


@dataclass
class Canvas:
    """An overview at `mpp`, whose corner is `origin` at level 0. One of its pixels is `scale` level-0 pixels."""

    image: np.ndarray
    mpp: float
    origin: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(
        cls, overview: np.ndarray, mpp: float, origin: Sequence[float], slide_mpp: Sequence[float], zoom: float
    ) -> "Canvas":
        size = [max(1, round(side * zoom)) for side in overview.shape[1::-1]]
        halved = overview
        while halved.shape[1] >= 2 * size[0] and min(halved.shape[:2]) > 1:  # far quicker than one odd step
            halved = cv2.resize(halved, (halved.shape[1] // 2, halved.shape[0] // 2), interpolation=cv2.INTER_AREA)
        image = cv2.resize(halved, size, interpolation=cv2.INTER_LINEAR)
        shrunk = np.divide(overview.shape[1::-1], size)
        return cls(image, mpp / zoom, np.array(origin[:2], float), mpp / np.array(slide_mpp) * shrunk)

    def at(self, points: Any) -> np.ndarray:
        """Level-0 points as pixels of the canvas."""
        return np.clip((np.asarray(points) - self.origin) / self.scale, -1e6, 1e6).round().astype(np.int32)

    def outline(self, rings: Sequence[Any], colour: Colour, thickness: int = 1) -> None:
        cv2.polylines(self.image, [self.at(ring) for ring in rings], True, colour, thickness)

    def text(self, words: str, x: float, y: float, colour: Colour = BLACK) -> None:
        """Words on white, centred on a pixel of the canvas."""
        (width, height), _ = cv2.getTextSize(words, _FONT, 0.42, 1)
        left, bottom = round(x - width / 2), round(y + height / 2)
        cv2.rectangle(self.image, (left - 1, bottom - height), (left + width, bottom + 2), _WHITE, -1)
        cv2.putText(self.image, words, (left, bottom), _FONT, 0.42, colour, 1, cv2.LINE_AA)

    def jpeg(self) -> bytes:
        """The picture, with a scale bar. One too small for that gets white to its right and below it."""
        height, width = self.image.shape[:2]
        below = _BAR_PX if height < 2 * _BAR_PX or width < _LEAST_PX else 0
        spare = max(0, _LEAST_PX - width)
        image = cv2.copyMakeBorder(self.image, 0, below, 0, spare, cv2.BORDER_CONSTANT, value=_WHITE)
        length_mm = bar_length_mm(max(width / 5, _LEAST_PX / 2) * self.mpp / 1000)
        # Large pictures are shown smaller, so their bar is drawn larger.
        zoom = max(1, width / 900, min(height / 1100, width / _LEAST_PX))
        length_px, words, unit = round(length_mm * 1000 / self.mpp), f"{length_mm:g} mm", round(4 * zoom)
        (text_px, _), _ = cv2.getTextSize(words, _FONT, 0.45 * zoom, round(zoom))
        bottom = len(image) - unit
        cv2.rectangle(image, (0, bottom - 5 * unit), (2 * unit + max(length_px, text_px), len(image)), _WHITE, -1)
        image[bottom - unit + 1 : bottom, unit : unit + length_px] = BLACK
        cv2.putText(image, words, (unit, bottom - unit - 3), _FONT, 0.45 * zoom, BLACK, round(zoom), cv2.LINE_AA)
        return preview(image)


def bar_length_mm(most_mm: float) -> float:
    """The longest round length for a scale bar."""
    power = 10.0 ** math.floor(math.log10(most_mm))
    return max(step * power for step in (0.5, 1, 2, 5) if step * power <= most_mm)


def draw_tiles(canvas: Canvas, mask: np.ndarray, corners: np.ndarray, tile_size: np.ndarray) -> None:
    """Outline the tissue `mask` of the overview, and the tiles whose level-0 `corners` are given."""
    height, width = canvas.image.shape[:2]
    if min(tile_size / canvas.scale) >= 4:
        square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * tile_size
        cv2.polylines(canvas.image, list(canvas.at(corners[:, None] + square)), True, BLUE)
    else:  # lines would hide the tissue, so only the edge of what is tiled is drawn
        tiled = np.zeros((height, width), np.uint8)
        x, y = np.clip(canvas.at(corners + tile_size / 2), 0, (width - 1, height - 1)).T
        tiled[y, x] = 1
        _edges(canvas.image, cv2.dilate(tiled, np.ones((5, 5), np.uint8)), BLUE)
    _edges(canvas.image, cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST), GREEN)


def draw_labels(canvas: Canvas, labels: np.ndarray, colours: Sequence[Colour]) -> None:
    """Tint and outline each class from 1 up. `labels` has the canvas's size."""
    for index, colour in enumerate(colours, 1):
        if (covered := labels == index).any():
            canvas.image[covered] = canvas.image[covered] * 0.6 + np.multiply(colour, 0.4)
            _edges(canvas.image, covered.view(np.uint8), colour)


def mosaic_canvas(mosaic: Mosaic, mpp: float) -> Canvas:
    """The overview of a slide that only a dataset holds."""
    step = max(1, max(mosaic.frame.extent) // 2000)
    overview = mosaic.sampled(lambda at: cv2.blur(mosaic.block_image(at), (step, step)), (255, 255, 255), step)
    zoom = min(1, 1000 / max(overview.shape))
    return Canvas.of(overview, mpp * step, mosaic.frame.origin, np.divide(mpp, mosaic.frame.scale).tolist(), zoom)


def draw_heatmap(canvas: Canvas, heatmap: Heatmap, cutoff: float) -> None:
    """Tint by probability, and outline the regions at the cut-off."""
    zoom = canvas.scale / heatmap.scale
    matrix = np.column_stack([np.diag(zoom), (canvas.origin - heatmap.origin) / heatmap.scale + (zoom - 1) / 2])
    flags, size = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, canvas.image.shape[1::-1]
    values = cv2.warpAffine(heatmap.values, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    tint = values * np.float32(0.45 / FULL)
    canvas.image[:] = cv2.blendLinear(canvas.image, np.full_like(canvas.image, HEAT), 1 - tint, tint)
    _edges(canvas.image, (values >= level(cutoff)).view(np.uint8), OUTLINE)


def _edges(image: np.ndarray, mask: np.ndarray, colour: Colour) -> None:
    cv2.drawContours(image, cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, colour, 2)


def core_zoom(diameter_mm: float, mpp: float) -> float:
    """How much to enlarge an overview so that each core's name can be read."""
    return _CORE_PX / (diameter_mm * 1000 / mpp)


def draw_cores(canvas: Canvas, cores: Sequence[Any], diameter_mm: float, patients: Mapping[str, str]) -> None:
    """Ring each core in the colour of its status. Write its name above, and its patient on it."""
    radius = round(diameter_mm * 500 / canvas.mpp)
    centres = [canvas.at([core.x, core.y]).tolist() for core in cores]
    for core, centre in zip(cores, centres, strict=True):
        cv2.circle(canvas.image, centre, round(radius * core.size), STATUS_COLOURS[core.status], 2, cv2.LINE_AA)
    for core, (x, y) in zip(cores, centres, strict=True):
        canvas.text(core.name, x, y - radius)
        if patient := patients.get(core.name):
            canvas.text(patient if len(patient) <= 11 else f"..{patient[-10:]}", x, y + radius / 2, BLUE)
