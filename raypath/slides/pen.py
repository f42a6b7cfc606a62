"""Recognise magenta, purple and orange marker, whose hues are those of eosin, haematoxylin and DAB.

Only its purity and evenness tell such ink from stain. Masks are uint8, 0 or 255, as OpenCV makes them.
"""

from collections.abc import Sequence

import cv2
import numpy as np

# In grey levels.
_MIN_PURPLE = 50  # by how much both red and blue exceed green
_MIN_COLOUR = 85  # between the brightest channel and the darkest
_MIN_ORANGE = 140  # by how much red exceeds blue; strong DAB reaches about 110
_COLOUR_PER_TEXTURE = 40  # the felt's streaks show more in a stronger stroke
_MIN_DARKNESS = 20  # of tissue, below the glass
_MIN_TISSUE_TEXTURE = 4  # in focus, real sections have about 8

_MIN_EVEN_SHARE = 0.6  # of a slide's vivid pixels
_STEP = 4  # pixels between samples
_SMALLEST_MARK = 10  # samples
_SHORTEST_STROKE_UM = 1000
_WIDTHS_IN_A_STROKE = 4  # a stroke is at least this many times as long as it is wide


def texture_of(grey: np.ndarray) -> np.ndarray:
    """The mean `detail_of` the pixels nearby."""
    return cv2.blur(detail_of(grey), (5, 5))


def detail_of(grey: np.ndarray) -> np.ndarray:
    """The contrast of structures a pixel or two wide. Unlike a gradient, it is 0 on slopes and on plain edges."""
    square = np.ones((3, 3), np.uint8)
    return cv2.morphologyEx(grey, cv2.MORPH_CLOSE, square) - cv2.morphologyEx(grey, cv2.MORPH_OPEN, square)


def vivid_ink(channels: Sequence[np.ndarray], texture: np.ndarray) -> np.ndarray:
    """The patches of an overview that are strongly magenta, purple or orange, and have no texture.

    There are none where that proves nothing: if the tissue is as vivid, or the scan too soft to show its texture.
    """
    *sampled, sampled_texture = (np.ascontiguousarray(one[::_STEP, ::_STEP]) for one in (*channels, texture))
    sampled_even = _even(sampled, sampled_texture)
    ink = np.zeros_like(texture)
    for has_hue in (_purple, _orange):
        vivid = has_hue(sampled)
        marks = vivid & sampled_even
        is_mostly_even = cv2.countNonZero(marks) > _MIN_EVEN_SHARE * cv2.countNonZero(vivid)
        if is_mostly_even and _has_a_mark(marks) and not _is_soft(sampled[1], sampled_texture, marks):
            ink |= has_hue(channels)
    if not ink.any():
        return ink
    patches = cv2.morphologyEx(ink & _even(channels, texture), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return cv2.morphologyEx(patches, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))


def _purple(channels: Sequence[np.ndarray]) -> np.ndarray:
    """Magenta too."""
    red, green, blue = channels
    has_hue = cv2.subtract(cv2.min(red, blue), green) > _MIN_PURPLE
    return (has_hue & (_colour(channels) > _MIN_COLOUR)) * np.uint8(255)


def _orange(channels: Sequence[np.ndarray]) -> np.ndarray:
    red, _, blue = channels
    return (cv2.subtract(red, blue) > _MIN_ORANGE) * np.uint8(255)


def _colour(channels: Sequence[np.ndarray]) -> np.ndarray:
    """For these hues, the brightest channel less the darkest."""
    red, green, blue = channels
    return cv2.subtract(cv2.max(red, blue), cv2.min(green, blue))


def _even(channels: Sequence[np.ndarray], texture: np.ndarray) -> np.ndarray:
    return cv2.compare(texture, _colour(channels) // _COLOUR_PER_TEXTURE, cv2.CMP_LE)


def _has_a_mark(sampled_ink: np.ndarray) -> bool:
    """Most slides have no such pen, and a sample spares them the search."""
    return bool(cv2.connectedComponentsWithStats(sampled_ink)[2][1:, cv2.CC_STAT_AREA].max() >= _SMALLEST_MARK)


def _is_soft(green: np.ndarray, texture: np.ndarray, ink: np.ndarray) -> bool:
    is_dark = green < np.percentile(green, 90) - _MIN_DARKNESS
    of_tissue = texture[is_dark & (cv2.dilate(ink, np.ones((3, 3), np.uint8)) == 0)]
    return bool(of_tissue.size and np.median(of_tissue) < _MIN_TISSUE_TEXTURE)


def only_strokes(ink: np.ndarray, mpp: float) -> np.ndarray:
    """The pieces of `ink` that are long and narrow, be they straight or bent."""
    if not ink.any():
        return ink
    count, pieces, statistics, _ = cv2.connectedComponentsWithStats(ink)
    labels = np.asarray(pieces, np.int32)
    inside = ink > 0
    width_px = np.zeros(count, np.float32)
    np.maximum.at(width_px, labels[inside], 2 * cv2.distanceTransform(ink, cv2.DIST_L2, 3)[inside])
    length_px = statistics[:, cv2.CC_STAT_AREA] / np.maximum(width_px, 1)
    is_stroke = (length_px > _WIDTHS_IN_A_STROKE * width_px) & (length_px * mpp > _SHORTEST_STROKE_UM)
    return ink * is_stroke[labels]
