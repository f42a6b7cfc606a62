"""Drawings on a slide's overview."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.drawing.calls import NEEDS_REVIEW, cutoff_text
from raypath.drawing.colours import BLACK, BLUE, GREEN, HEAT, OUTLINE, RED, STATUS_COLOURS, WHITE, Colour
from raypath.drawing.strip import PRINT_DPI, with_strip
from raypath.store.flags import reasons_of
from raypath.store.heatmaps import FULL, Heatmap, level
from raypath.store.mosaic import Mosaic
from raypath.store.pixels import preview

if TYPE_CHECKING:
    from raypath.slides.reader import Slide

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_SCALE = 0.42
_CORE_LINES = 3  # of a patient's id that fit on a core
_CORE_PX = 64  # the least diameter that leaves room for a core's name
_CORE_LETTERS = 11  # that fit across such a core
_CAPTION_RADII = 0.6  # above the centre: between a core's name and the longest patient id
_LEAST_ARRAY_PX = 1200
_MOST_ZOOM = 2.5  # of an overview, before its blur shows
_EDGE_SHADE = 0.75  # of a class's colour, since a pink outline would be lost on eosin
_LEAST_TILE_PX = 4  # the outlines of smaller tiles would hide the tissue
_LABEL_OPACITY = 0.4
_HEAT_OPACITY = 0.45  # at a probability of 1
_MOSAIC_PX = 1000  # the longer side of an overview that is made from a dataset
_JFIF_DENSITY = slice(13, 18)  # a JPEG's unit, and its pixels per unit across and down


@dataclass
class Canvas:
    """An overview at `mpp`, whose corner is `origin` at level 0. One of its pixels is `scale` level-0 pixels.

    Whatever draws on it adds its colours to `key`. That and the lines of `notice` are written below the picture.
    """

    image: np.ndarray
    mpp: float
    origin: np.ndarray
    scale: np.ndarray
    key: dict[str, Colour] = field(default_factory=dict)
    notice: str = ""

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

    def text(self, words: str, x: float, y: float, size: float, colour: Colour = BLACK) -> int:
        """Words on white, centred on a pixel of the canvas, at `size` times the least. Gives the line's height."""
        (width, height), _ = cv2.getTextSize(words, _FONT, _FONT_SCALE * size, 1)
        left = round(x - width / 2)
        bottom = round(y + height / 2)
        descent = round(2 * size)
        cv2.rectangle(self.image, (left - 1, bottom - height), (left + width, bottom + descent), WHITE, -1)
        cv2.putText(self.image, words, (left, bottom), _FONT, _FONT_SCALE * size, colour, 1, cv2.LINE_AA)
        return height + descent

    def flag(self, slide: Mapping[str, Any]) -> None:
        """If a segmented slide needs review, say so: a picture with nothing outlined would pass for a negative."""
        if slide["needs_review"]:
            reasons = ";\n".join(reasons_of(slide))
            self.notice = f"{NEEDS_REVIEW.capitalize()}: {reasons}"

    def jpeg(self) -> bytes:
        """The picture, with its notice, key and scale bar in a strip below it."""
        stored = bytearray(preview(with_strip(self.image, self.mpp, self.key, self.notice)))
        stored[_JFIF_DENSITY] = struct.pack(">BHH", 1, PRINT_DPI, PRINT_DPI)  # the unit 1 is an inch
        return bytes(stored)


def draw_tiles(canvas: Canvas, mask: np.ndarray, corners: np.ndarray, tile_size: np.ndarray) -> None:
    """Outline the tissue `mask` of the overview, and the tiles whose level-0 `corners` are given."""
    height, width = canvas.image.shape[:2]
    canvas.key = {"tissue": GREEN, "tiles": BLUE} | canvas.key
    if min(tile_size / canvas.scale) >= _LEAST_TILE_PX:
        square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * tile_size
        cv2.polylines(canvas.image, list(canvas.at(corners[:, None] + square)), True, BLUE)
    else:  # only the edge of what is tiled is drawn
        tiled = np.zeros((height, width), np.uint8)
        x, y = np.clip(canvas.at(corners + tile_size / 2), 0, (width - 1, height - 1)).T
        tiled[y, x] = 1
        _edges(canvas.image, cv2.dilate(tiled, np.ones((5, 5), np.uint8)), BLUE)
    tissue = cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    _edges(canvas.image, tissue, GREEN)


def draw_labels(canvas: Canvas, labels: np.ndarray, colours: Mapping[str, Colour]) -> None:
    """Tint and outline each class from 1 up. `labels` has the canvas's size."""
    for index, (name, colour) in enumerate(colours.items(), 1):
        covered = labels == index
        if covered.any():
            canvas.key[name] = colour
            canvas.image[covered] = canvas.image[covered] * (1 - _LABEL_OPACITY) + np.multiply(colour, _LABEL_OPACITY)
            red, green, blue = (round(_EDGE_SHADE * channel) for channel in colour)
            _edges(canvas.image, covered.view(np.uint8), (red, green, blue))


def mosaic_canvas(mosaic: Mosaic, mpp: float) -> Canvas:
    """The overview of a slide that only a dataset holds."""
    step = max(1, max(mosaic.frame.extent) // (2 * _MOSAIC_PX))
    overview = mosaic.sampled(lambda at: cv2.blur(mosaic.block_image(at), (step, step)), WHITE, step)
    zoom = min(1, _MOSAIC_PX / max(overview.shape))
    slide_mpp = np.divide(mpp, mosaic.frame.scale).tolist()
    return Canvas.of(overview, mpp * step, mosaic.frame.origin, slide_mpp, zoom)


def draw_heatmap(canvas: Canvas, heatmap: Heatmap, target: str, slide: Mapping[str, Any]) -> None:
    """Tint by probability, and outline the regions at the cut-off of `slide`, which is its result."""
    cutoff = slide["cutoff"]
    canvas.key |= {f"probability of {target}": HEAT, f"regions at {cutoff_text(cutoff)}": OUTLINE}
    canvas.flag(slide)
    # From the centre of each pixel of the canvas to the heatmap's cell under it.
    zoom = canvas.scale / heatmap.scale
    shift = (canvas.origin - heatmap.origin) / heatmap.scale + (zoom - 1) / 2
    matrix = np.column_stack([np.diag(zoom), shift])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    size = canvas.image.shape[1::-1]
    values = cv2.warpAffine(heatmap.values, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    tint = values * np.float32(_HEAT_OPACITY / FULL)
    canvas.image[:] = cv2.blendLinear(canvas.image, np.full_like(canvas.image, HEAT), 1 - tint, tint)
    _edges(canvas.image, (values >= level(cutoff)).view(np.uint8), OUTLINE)


def draw_regions(canvas: Canvas, regions: Sequence[Region], colours: Mapping[str, Colour]) -> None:
    """Outline each in the colour of its class."""
    for region in regions:
        canvas.key[region.name] = colours[region.name]
        rings = shapely.get_rings(shapely.get_parts(region.geometry))
        canvas.outline([shapely.get_coordinates(ring) for ring in rings], colours[region.name])


def _edges(image: np.ndarray, mask: np.ndarray, colour: Colour) -> None:
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(image, contours, -1, colour, thickness=2)


def array_canvas(slide: "Slide", overview: np.ndarray, mpp: float, diameter_mm: float, figure: bool) -> Canvas:
    """A TMA's overview, at a size where each core's name can be read. A `figure` is large enough to print too."""
    wanted_mpp = diameter_mm * 1000 / _CORE_PX
    if figure:
        wanted_mpp = min(wanted_mpp, mpp * max(overview.shape[:2]) / _LEAST_ARRAY_PX)
        is_small = max(overview.shape[:2]) * _MOST_ZOOM < _LEAST_ARRAY_PX
        if is_small and max(slide.mpp_xy) < mpp:
            overview, mpp = slide.overview(wanted_mpp)
    return Canvas.of(overview, mpp, slide.bounds, slide.mpp_xy, mpp / wanted_mpp)


def draw_cores(
    canvas: Canvas,
    cores: Sequence[Any],
    diameter_mm: float,
    patients: Mapping[str, str],
    captions: Mapping[str, str] | None = None,
) -> None:
    """Ring each core in the colour of its status. Write its name above, and its caption and patient on it."""
    radius = round(diameter_mm * 500 / canvas.mpp)
    room = max(1, 2 * radius / _CORE_PX)
    # A larger core spends most of its room on larger letters, and the rest on more of them.
    size = room**0.8
    letters = round(_CORE_LETTERS * room**0.2)
    statuses = {core.status for core in cores}
    canvas.key |= {status: colour for status, colour in STATUS_COLOURS.items() if status in statuses}
    centres = [canvas.at([core.x, core.y]).tolist() for core in cores]
    for core, centre in zip(cores, centres, strict=True):
        colour = STATUS_COLOURS[core.status]
        cv2.circle(canvas.image, centre, round(radius * core.size), colour, round(2 * size), cv2.LINE_AA)
    for core, (x, y) in zip(cores, centres, strict=True):
        canvas.text(core.name, x, y - radius, size)
        if captions and captions.get(core.name):
            canvas.text(captions[core.name], x, y - _CAPTION_RADII * radius, size, RED)
        patient = patients.get(core.name) or ""
        # An id is written whole, since any part of it may be another patient's too. A long one gets smaller letters.
        shrink = min(1, math.sqrt(_CORE_LINES * letters / max(1, len(patient))))
        per_line = math.ceil(letters / shrink)
        lines = [patient[start : start + per_line] for start in range(0, len(patient), per_line)]
        line_y = y + radius / 2 if len(lines) <= 2 else y - radius / 4
        for line in lines:
            line_y += canvas.text(line, x, line_y, size * shrink, BLUE)
