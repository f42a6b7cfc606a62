"""Small copies of a core's image at fixed scales, which every measure of quality shares.

Masks in this package are uint8, 0 or 255, as OpenCV makes them, and at `COARSE_MPP` unless they say otherwise.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from raypath.slides.pen import detail_of
from raypath.slides.resample import interpolation_for
from raypath.slides.tissue import glass_of

FINE_MPP = 2.0  # nuclei still show
MEDIUM_MPP = 4.0
COARSE_MPP = 8.0
_FINE_PER_COARSE = round(COARSE_MPP / FINE_MPP)
_SAME_SCALE = 0.06  # a resolution this near to the fine one, such as 1.94 µm/px, is not worth resampling
_CORNER = 0.12  # of the side
_FINE_GRAIN = 2  # glass has about so many times the texture that it has on an overview
# In grey levels. Pale immunostained stroma is hardly darker than glass, but has texture.
_MIN_DARKNESS = 7
_MIN_TEXTURE = 4
_NOISE_LEVELS = 15  # keep noise in black from counting as texture

# The natural logarithm of how much light each grey level has lost. The offset keeps noise in black from counting.
DENSITY = -np.log((np.arange(256, dtype=np.float32) + 3) / 258)


@dataclass(frozen=True)
class View:
    grey: np.ndarray  # at FINE_MPP
    medium: np.ndarray  # RGB at MEDIUM_MPP
    coarse: np.ndarray  # RGB at COARSE_MPP, as is all that follows
    light: np.ndarray  # `coarse` with the glass made white
    texture: np.ndarray  # the mean contrast of structures as small as nuclei
    covered: np.ndarray  # the mask of all that is not bare glass


def view_of(image: np.ndarray, mpp: float) -> View:
    fine = _at_fine_scale(image, mpp)
    grey = cv2.cvtColor(fine, cv2.COLOR_RGB2GRAY)
    medium = halved(fine)
    coarse = halved(medium)
    texture = halved(halved(detail_of(grey)))
    # Only the corners lie outside a core. A pale, even core would itself pass for glass.
    glass, glass_texture = glass_of(_corners(coarse), _corners(texture) // _FINE_GRAIN)
    light = cv2.transform(coarse, np.diag(255 / np.array(glass)))
    red, green, blue = cv2.split(light)
    is_dark = under(cv2.min(cv2.min(red, green), blue), 255 - _MIN_DARKNESS)
    covered = is_dark | over(texture, _MIN_TEXTURE + _FINE_GRAIN * glass_texture)
    return View(grey, medium, coarse, light, texture, covered)


def _at_fine_scale(image: np.ndarray, mpp: float) -> np.ndarray:
    """Less a few pixels at the right and the bottom, so that it halves evenly down to the coarse scale."""
    while 2 * mpp < FINE_MPP * (1 + _SAME_SCALE):  # halving is many times quicker than any other factor
        image = halved(image)
        mpp *= 2
    zoom = mpp / FINE_MPP
    if abs(zoom - 1) > _SAME_SCALE:
        image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=interpolation_for(zoom))
    height, width = (side - side % _FINE_PER_COARSE for side in image.shape[:2])
    return image[:height, :width]


def _corners(image: np.ndarray) -> np.ndarray:
    side = max(1, round(_CORNER * min(image.shape[:2])))
    top_and_bottom = np.vstack([image[:side], image[-side:]])
    return np.hstack([top_and_bottom[:, :side], top_and_bottom[:, -side:]])


def halved(image: np.ndarray) -> np.ndarray:
    height, width = (side // 2 for side in image.shape[:2])
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def laplacian(grey: np.ndarray) -> np.ndarray:
    """By how much each pixel differs from its four neighbours together."""
    return cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S))


def relative_texture(texture: np.ndarray, image: np.ndarray) -> np.ndarray:
    """As a share of the RGB image's brightness, so that a dark tissue is not taken for a smooth one."""
    return texture / (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) + np.float32(_NOISE_LEVELS))


def over(values: np.ndarray, limit: float) -> np.ndarray:
    return cv2.threshold(values, limit, 255, cv2.THRESH_BINARY)[1].astype(np.uint8, copy=False)


def under(values: np.ndarray, limit: float) -> np.ndarray:
    """Or equal to it."""
    return cv2.threshold(values, limit, 255, cv2.THRESH_BINARY_INV)[1].astype(np.uint8, copy=False)


@cache
def square(side_px: int) -> np.ndarray:
    return np.ones((side_px, side_px), np.uint8)


def coarse_px(length_um: float) -> int:
    """An odd number, so that a window has a centre."""
    return round(length_um / COARSE_MPP) | 1


def wider_than(mask: np.ndarray, width_um: float) -> np.ndarray:
    """The parts of a mask in which a square of this side fits."""
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, square(coarse_px(width_um)))
