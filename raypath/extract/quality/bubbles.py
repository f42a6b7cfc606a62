"""Air under the coverslip: a thin, dark and perfectly round rim around a clear inside.

Glands are dark rings too, but their nuclei are coloured and make a rough, broken line.
"""

import cmath
import math
from collections.abc import Sequence

import cv2
import numpy as np

from raypath.extract.quality.view import COARSE_MPP, MEDIUM_MPP, View, over, square

# In pixels of MEDIUM_MPP.
_WIDEST_RIM_PX = 9
_SMALLEST_RADIUS_PX = 9  # smaller rings are mostly glands and vessels
_SAMPLED_AT_PX = np.array([[-1.5], [1], [2]])  # outwards from the edge of the inside: one before the rim, two on it

_RIM_LIGHT = 0.8  # a rim lets through at most this share of the brightest light beside it
_DIMMEST_BESIDE = 90  # a grey level. With it a black rim counts, however wide
_RIM_STEP = 0.88  # and at most this share of the light just inside it
_FEWEST_CORNERS = 8  # of a hull, to trust the ellipse through them
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_LEAST_IN_VIEW = 0.2  # of a rim's length
# The longer axis over the shorter, and how much of the rim must then be dark. An oval is more often a gland.
_ROUND, _DARK_IF_ROUND = 1.15, 0.85
_OVAL, _DARK_IF_OVAL = 1.5, 0.9

Ellipse = tuple[Sequence[float], Sequence[float], float]  # as OpenCV's: the centre, both axes, degrees


def bubble_mask(view: View) -> np.ndarray:
    red, green, blue = cv2.split(view.medium)
    brightest = cv2.max(cv2.max(red, green), blue)  # a rim is grey, while each stain lets some colour through
    beside = cv2.morphologyEx(brightest, cv2.MORPH_CLOSE, square(_WIDEST_RIM_PX))
    light = cv2.divide(brightest, np.maximum(beside, _DIMMEST_BESIDE), scale=255)
    clear = cv2.morphologyEx(over(light, 255 * _RIM_LIGHT), cv2.MORPH_OPEN, square(3))
    mask = np.zeros_like(view.covered)
    for outline in cv2.findContours(clear, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        area = -cv2.contourArea(outline, oriented=True)  # a hole's is negative
        if area < math.pi * _SMALLEST_RADIUS_PX**2:
            continue
        ellipse = _ellipse_around(outline, light.shape)
        if ellipse and _has_dark_rim(ellipse, light):
            centre, axes, degrees = ellipse
            zoom = MEDIUM_MPP / COARSE_MPP
            with_rim = [zoom * (axis + _WIDEST_RIM_PX) for axis in axes]
            cv2.ellipse(mask, ([zoom * place for place in centre], with_rim, degrees), 255, -1)
    return mask


def _ellipse_around(outline: np.ndarray, shape: tuple[int, ...]) -> Ellipse | None:
    """Fitted to the hull, which ignores nuclei that touch the rim, and not to where the image ends."""
    corners = cv2.convexHull(outline)[:, 0]
    in_view = corners[((corners > 0) & (corners < (shape[1] - 1, shape[0] - 1))).all(axis=1)]
    if len(in_view) < _FEWEST_CORNERS:
        return None
    ellipse = cv2.fitEllipse(in_view)
    shorter, longer = ellipse[1]
    return ellipse if longer < _OVAL * shorter else None


def _has_dark_rim(ellipse: Ellipse, light: np.ndarray) -> bool:
    (x, y), (shorter, longer), degrees = ellipse
    upright = (shorter / 2 + _SAMPLED_AT_PX) * np.cos(_ANGLES) + 1j * (longer / 2 + _SAMPLED_AT_PX) * np.sin(_ANGLES)
    points = (complex(x, y) + upright * cmath.rect(1, math.radians(degrees))).astype(np.complex64)
    inside, near, far = cv2.remap(light, points.real.copy(), points.imag.copy(), cv2.INTER_LINEAR)
    height, width = light.shape
    outermost = points[-1]
    in_view = (abs(outermost.real - (width - 1) / 2) < width / 2 - 1) & (
        abs(outermost.imag - (height - 1) / 2) < height / 2 - 1
    )
    is_dark = in_view & (np.minimum(near, far) < _RIM_STEP * inside)
    seen = np.count_nonzero(in_view)
    needed = _DARK_IF_ROUND if longer < _ROUND * shorter else _DARK_IF_OVAL
    return bool(seen > _LEAST_IN_VIEW * len(_ANGLES) and np.count_nonzero(is_dark) > needed * seen)
