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
    """The patches of an overview that are strongly magenta, purple or orange, and have no texture."""
    red, green, blue = channels
    colour = cv2.subtract(cv2.max(red, blue), cv2.min(green, blue))
    is_purple = (cv2.subtract(cv2.min(red, blue), green) > _MIN_PURPLE) & (colour > _MIN_COLOUR)
    is_orange = cv2.subtract(red, blue) > _MIN_ORANGE
    ink = ((is_purple | is_orange) & (texture <= colour // _COLOUR_PER_TEXTURE)) * np.uint8(255)
    ink = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    return cv2.morphologyEx(ink, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))


def only_strokes(ink: np.ndarray, mpp: float) -> np.ndarray:
    """The pieces of `ink` that are long and narrow, be they straight or bent."""
    if not ink.any():
        return ink
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(ink)
    inside = ink > 0
    width_px = np.zeros(count, np.float32)
    np.maximum.at(width_px, labels[inside], 2 * cv2.distanceTransform(ink, cv2.DIST_L2, 3)[inside])
    length_px = statistics[:, cv2.CC_STAT_AREA] / np.maximum(width_px, 1)
    is_stroke = (length_px > _WIDTHS_IN_A_STROKE * width_px) & (length_px * mpp > _SHORTEST_STROKE_UM)
    return ink * is_stroke[np.asarray(labels, np.int32)]
