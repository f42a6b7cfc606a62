"""The strip below a picture of tissue: a notice, the key and the scale bar. None of them ever covers tissue."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from raypath.drawing.colours import BLACK, RED, WHITE, Colour

PRINT_DPI = 300
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_PX = 28  # the size of its letters at a scale of 1
_LEAST_TEXT_PX = 12
_LETTERS_ACROSS = 50  # so that the text is 7 pt where the picture is printed 120 mm wide
_LEAST_BAR_PX = 80
_LINE = 1.6  # times the size of the text


@dataclass(frozen=True)
class _Item:
    """Words, after a block of `block_px` (width, height) in `fill`."""

    words: str
    ink: Colour = BLACK
    fill: Colour = WHITE
    block_px: tuple[int, int] = (0, 0)


def bar_length_mm(most_mm: float) -> float:
    """The longest round length for a scale bar."""
    power = 10.0 ** math.floor(math.log10(most_mm))
    return max(step * power for step in (0.5, 1, 2, 5) if step * power <= most_mm)


def length_words(length_mm: float) -> str:
    return f"{length_mm:g} mm" if length_mm >= 1 else f"{length_mm * 1000:g} µm"


def with_strip(image: np.ndarray, mpp: float, key: Mapping[str, Colour], notice: str = "") -> np.ndarray:
    """`image` in the top left corner. One too narrow for the strip gets white to its right.

    There is no scale bar if `mpp` is NaN.
    """
    height, width = image.shape[:2]
    text_px = max(_LEAST_TEXT_PX, round(max(width, 0.8 * height) / _LETTERS_ACROSS))
    bar = _scale_bar(width, mpp, text_px)
    swatches = [_Item(name, fill=colour, block_px=(text_px, text_px)) for name, colour in key.items()]
    reasons = [_Item(words, RED) for words in notice.splitlines()]
    margin = text_px // 2
    line_px = round(_LINE * text_px)
    width = max(width, 2 * margin + max(_width_px(item, text_px) for item in [*reasons, *swatches, bar]))
    lines = [*_wrapped(reasons, width - 2 * margin, text_px), *_wrapped([*swatches, bar], width - 2 * margin, text_px)]
    below = len(lines) * line_px + margin
    framed = cv2.copyMakeBorder(image, 0, below, 0, width - image.shape[1], cv2.BORDER_CONSTANT, value=WHITE)
    for number, line in enumerate(lines):
        middle = height + margin // 2 + number * line_px + line_px // 2
        for left, item in line:
            _draw(framed, item, margin + left, middle, text_px)
    return framed


def _scale_bar(width_px: int, mpp: float, text_px: int) -> _Item:
    if math.isnan(mpp):
        return _Item("Scale unknown")
    length_mm = bar_length_mm(max(width_px / 5, _LEAST_BAR_PX) * mpp / 1000)
    return _Item(length_words(length_mm), fill=BLACK, block_px=(round(length_mm * 1000 / mpp), text_px // 4))


def _text_left(item: _Item, text_px: int) -> int:
    return item.block_px[0] + text_px // 3 if item.block_px[0] else 0


def _width_px(item: _Item, text_px: int) -> int:
    (words_px, _), _ = cv2.getTextSize(item.words, _FONT, text_px / _FONT_PX, 1)
    return _text_left(item, text_px) + words_px


def _wrapped(items: Sequence[_Item], width_px: int, text_px: int) -> list[list[tuple[int, _Item]]]:
    """Lines of items, each with its left edge."""
    lines: list[list[tuple[int, _Item]]] = []
    left = 0
    for item in items:
        if not lines or left + _width_px(item, text_px) > width_px:
            lines.append([])
            left = 0
        lines[-1].append((left, item))
        left += _width_px(item, text_px) + text_px
    return lines


def _draw(image: np.ndarray, item: _Item, left: int, middle: int, text_px: int) -> None:
    width, height = item.block_px
    top = middle - height // 2
    image[top : top + height, left : left + width] = item.fill
    corner = (left + _text_left(item, text_px), middle + round(0.36 * text_px))
    cv2.putText(image, item.words, corner, _FONT, text_px / _FONT_PX, item.ink, 1, cv2.LINE_AA)
