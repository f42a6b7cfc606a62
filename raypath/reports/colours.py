"""Colours that people with any common colour blindness can tell apart (Okabe and Ito)."""

import colorsys
import hashlib
from collections.abc import Sequence
from itertools import cycle

Colour = tuple[int, int, int]

RED, GREEN, BLUE, ORANGE = (213, 94, 0), (0, 158, 115), (0, 114, 178), (230, 159, 0)
GREY, BLACK, WHITE = (140, 140, 140), (0, 0, 0), (255, 255, 255)
HEAT, OUTLINE = (240, 228, 66), (0, 70, 140)  # both stand out on H&E
_CLASS_COLOURS = (RED, GREEN, BLUE, ORANGE, (204, 121, 167), (86, 180, 233), (240, 228, 66), BLACK)
LINE_COLOURS = _CLASS_COLOURS[:6]  # a thin yellow line is lost on white
STATUS_COLOURS = {"present": GREEN, "missing": GREY, "control": BLUE}


def class_colours(classes: Sequence[str]) -> dict[str, Colour]:
    return dict(zip(classes, cycle(_CLASS_COLOURS)))


def annotation_colour(name: str, classes: Sequence[str]) -> Colour:
    """The same on every slide, even where `classes` is empty since each slide brings its own."""
    if name in classes:
        free = [colour for colour in _CLASS_COLOURS if colour not in (GREEN, BLUE)]  # those show tissue and tiles
        return free[(classes.index(name) - 1) % len(free)]
    hashed = hashlib.sha256(name.encode()).digest()
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hashed[0] / 256, 0.9, 0.55 + hashed[1] / 570))
    return red, green, blue
