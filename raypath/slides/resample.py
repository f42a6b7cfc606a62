"""Read a level at any scale and offset, so that adjacent reads join.

An output pixel is the mean of the area that it covers. That takes up to three steps, each anchored to the level's own
pixel grid and not to the read: reduce by a power of two (in the JPEG decoder where possible), widen each pixel with a
short filter, and interpolate linearly. Together they take under half the time of OpenCV's general area resize, which
cannot start between pixels either.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from raypath.slides.pyramid import Image, Level, Window

SAME_SCALE = 5e-4  # scales this close differ only by the rounding of a level's size
_ON_GRID_PX = 0.02
_MARGIN_PX = 3  # how far the filters reach beyond an output pixel
# Interpolating a reduced image at a smaller step than this blurs and aliases it. Decoding a 40x scan at half size for
# 0.5 µm/px would be quicker, but takes real H&E from over 50 dB PSNR against exact means to 41 dB, and sharper scans
# to 34 dB.
_MIN_STEP = 1.7
_BLOCK_WIDTH_PX, _BLOCK_HEIGHT_PX = 8192, 2048  # the largest source window that is read in one piece
_MAX_WINDOW_PX = 1 << 24
_BAND_PX = 1 << 19  # so many source pixels stay in the processor's cache from one filter to the next
_ROUND_UP_FROM = 0.7  # the fraction of a step from which a box that is too wide errs less than one too narrow
_BOX_TOLERANCE = 0.1  # a box this close to the step is, without taps, within 45 dB of exact means on real H&E
_MIN_TAP = 0.01  # a weaker filter is not worth a pass over the pixels


@dataclass(frozen=True)
class Axis:
    """Along one axis: `count` output pixels, each `step` source pixels long, of which the first begins at `start`."""

    start: float
    step: float
    count: int

    def scaled(self, factor: float) -> "Axis":
        return Axis(self.start / factor, self.step / factor, self.count)

    def part(self, first: int, end: int) -> "Axis":
        return Axis(self.start + first * self.step, self.step, end - first)

    def pieces(self, source_px: float) -> Iterator[tuple[slice, "Axis"]]:
        """The fewest even parts that each span about `source_px` at most, with their places among the output pixels."""
        number = math.ceil(self.count * self.step / source_px)
        length = math.ceil(self.count / number)
        for first in range(0, self.count, length):
            end = min(first + length, self.count)
            yield slice(first, end), self.part(first, end)

    def moved(self, distance: float) -> "Axis":
        return Axis(self.start + distance, self.step, self.count)

    def inside(self, length: int) -> tuple[int, int]:
        """The range of output pixels whose centres lie between 0 and `length`."""
        first, end = (math.ceil((edge - self.start) / self.step - 0.5 - 1e-6) for edge in (0, length))
        return max(first, 0), min(end, self.count)

    @property
    def copies(self) -> bool:
        """Whether source pixels serve as they are.

        At a step of nearly 1 the offset creeps through every fraction. Taking the nearest pixel then avoids bands
        of blur, at the price of one pixel skipped or doubled in thousands.
        """
        if math.isclose(self.step, 1, rel_tol=1e-8):
            return abs(self.start - round(self.start)) <= _ON_GRID_PX
        return abs(self.step - 1) <= SAME_SCALE


def resample(level: Level, across: Axis, down: Axis, rough: bool = False, exact: bool = False) -> Image:
    """The pixels that two axes describe, in the level's frame. The level's edge is repeated outwards.

    `rough` reduces as far as it can in the decoder, which is quicker and slightly softer. `exact` never does.
    """
    shrink = 1
    while _can_shrink(across.scaled(2 * shrink), rough) and _can_shrink(down.scaled(2 * shrink), rough):
        shrink *= 2
    across, down = across.scaled(shrink), down.scaled(shrink)
    blocks = list(product(down.pieces(_BLOCK_HEIGHT_PX), across.pieces(_BLOCK_WIDTH_PX)))
    in_decoder = 1 if exact else level.max_shrink
    if len(blocks) == 1:
        return _block(level, across, down, shrink, in_decoder)
    out = np.empty((down.count, across.count, 3), np.uint8)
    for (out_rows, rows), (out_columns, columns) in blocks:
        out[out_rows, out_columns] = _block(level, columns, rows, shrink, in_decoder)
    return out


def interpolation_for(zoom: float) -> int:
    """How OpenCV is to resize an image that is already in memory, and has no neighbours to join."""
    return cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC


def _can_shrink(reduced: Axis, rough: bool) -> bool:
    min_step = 1 if rough else _MIN_STEP
    return reduced.copies or reduced.step >= min_step


def _block(level: Level, across: Axis, down: Axis, shrink: int, in_decoder: int) -> Image:
    width, height = (-(-side // shrink) for side in level.size)
    if across.copies and down.copies:
        columns, rows = _nearest(across, width), _nearest(down, height)
        left, top = int(columns[0]), int(rows[0])
        image = _reduced(level, (left, top, int(columns[-1]) + 1, int(rows[-1]) + 1), shrink, in_decoder)
        image = _pick(image, rows - top, axis=0)
        return _pick(image, columns - left, axis=1)

    (left, right), (top, bottom) = _span(across, width), _span(down, height)
    source = _reduced(level, (left, top, right, bottom), shrink, in_decoder)
    return _area_means(source, across.moved(-left), down.moved(-top), shrink)


def _area_means(image: Image, across: Axis, down: Axis, shrink: int) -> Image:
    """The mean under each output pixel, of an image that has already been reduced `shrink` times."""
    (box_x, taps_x), (box_y, taps_y) = _filter(across.step, shrink), _filter(down.step, shrink)
    out = np.empty((down.count, across.count, 3), np.uint8)
    for out_rows, rows in down.pieces(_BAND_PX / image.shape[1]):
        top, bottom = _span(rows, len(image))
        band: np.ndarray = image[top:bottom]
        if box_x * box_y > 1:
            band = _box_mean(band, box_x, box_y)
        if taps_x[0] or taps_y[0]:
            band = cv2.sepFilter2D(band, -1, taps_x, taps_y, borderType=cv2.BORDER_REPLICATE)
        interpolate(band, _centres(across, box_x), _centres(rows.moved(-top), box_y), out[out_rows])
    return out


def _centres(axis: Axis, box_px: int) -> Axis:
    """The centres of the output pixels, as indices into a box-filtered image."""
    # OpenCV puts pixel centres on whole numbers, and a box of even width moves the image on by half a pixel.
    first_centre = 0.5 if box_px % 2 else 0
    return axis.moved(axis.step / 2 - first_centre)


def interpolate(image: Image, across: Axis, down: Axis, out: Image | None = None) -> Image:
    """Sample an image linearly. Here an axis starts at the centre of its first output pixel, in pixel indices."""
    matrix = np.array([[across.step, 0, across.start], [0, down.step, down.start]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = (across.count, down.count)
    return np.asarray(cv2.warpAffine(image, matrix, size, out, flags, cv2.BORDER_REPLICATE), np.uint8)


def _nearest(axis: Axis, length: int) -> np.ndarray:
    centres = axis.start + 1e-6 + (np.arange(axis.count) + 0.5) * axis.step
    return np.minimum(centres.astype(np.intp), length - 1)


def _pick(image: Image, indices: np.ndarray, axis: int) -> Image:
    """`image.take(indices, axis)`, quick for indices that rise by one nearly everywhere."""
    jumps = np.flatnonzero(indices[1:] - indices[:-1] != 1) + 1
    if not len(jumps):
        return image
    runs = [slice(run[0], run[-1] + 1) for run in np.split(indices, jumps)]
    return np.concatenate([image[:, run] if axis else image[run] for run in runs], axis)


def _span(axis: Axis, length: int) -> tuple[int, int]:
    """The range of source pixels, of `length` in all, that the filters read for an axis. It is never empty."""
    first = math.floor(axis.start) - _MARGIN_PX
    end = math.ceil(axis.start + axis.count * axis.step) + _MARGIN_PX
    first = min(max(first, 0), length - 1)
    return first, max(min(end, length), first + 1)


def _filter(step: float, shrink: int) -> tuple[int, np.ndarray]:
    """A box's width and three taps which, with linear interpolation, spread as far as a mean over `step` pixels.

    The taps make up the variance that the box lacks, less what reducing by `shrink` has already added. A mean over a
    width w has the variance w² / 12, and the taps have twice their outer weight.
    """
    width = max(step, 1)
    box = math.floor(width + 1 - _ROUND_UP_FROM)
    lacking = (width**2 - box**2) / 12
    added = (1 - 1 / shrink**2) / 12
    outer = (lacking - added) / 2
    box_serves = shrink == 1 and math.isclose(box, width, rel_tol=_BOX_TOLERANCE)
    if box_serves or abs(outer) <= _MIN_TAP:
        outer = 0
    return box, np.array([outer, 1 - 2 * outer, outer], np.float32)


def _box_mean(image: np.ndarray, width: int, height: int) -> np.ndarray:
    if width * height <= 4:  # at these sizes cv2.blur rounds upwards, and can even wrap white round to black
        box = np.full((height, width), 1 / (width * height), np.float32)
        return cv2.filter2D(image, -1, box, borderType=cv2.BORDER_REPLICATE)
    return cv2.blur(image, (width, height), borderType=cv2.BORDER_REPLICATE)


def _reduced(level: Level, window: Window, shrink: int, in_decoder: int) -> Image:
    """A window of the level reduced `shrink` times, halving in pieces beyond the most that is done `in_decoder`."""
    if shrink <= in_decoder:
        return level.read(window, shrink)
    left, top, right, bottom = window
    width, height = right - left, bottom - top
    if 4 * width * height > _MAX_WINDOW_PX:
        middle = top + height // 2
        halves = (left, top, right, middle), (left, middle, right, bottom)
        return np.concatenate([_reduced(level, half, shrink, in_decoder) for half in halves])
    finer_width, finer_height = (-(-side // (shrink // 2)) for side in level.size)
    finer = (2 * left, 2 * top, min(2 * right, finer_width), min(2 * bottom, finer_height))
    image: np.ndarray = _reduced(level, finer, shrink // 2, in_decoder)
    if image.shape[0] % 2 or image.shape[1] % 2:
        image = cv2.copyMakeBorder(image, 0, image.shape[0] % 2, 0, image.shape[1] % 2, cv2.BORDER_REPLICATE)
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
