"""Colours that people with any common colour blindness can tell apart (Okabe and Ito)."""

import colorsys
import hashlib
from collections.abc import Sequence
from itertools import cycle

Colour = tuple[int, int, int]

RED = (213, 94, 0)
GREEN = (0, 158, 115)
BLUE = (0, 114, 178)
ORANGE = (230, 159, 0)
_PURPLE = (204, 121, 167)
_SKY_BLUE = (86, 180, 233)
_YELLOW = (240, 228, 66)
GREY = (140, 140, 140)
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)

# Both stand out on H&E.
HEAT = _YELLOW
OUTLINE = (0, 70, 140)

_CLASS_COLOURS = (RED, GREEN, BLUE, ORANGE, _PURPLE, _SKY_BLUE, _YELLOW, BLACK)
LINE_COLOURS = _CLASS_COLOURS[:6]  # a thin yellow line is lost on white
STATUS_COLOURS = {"present": GREEN, "missing": GREY, "control": BLUE}
# Of cells, as in the review page. The last three darken in turn, for those who cannot tell their hues apart.
GRADE_COLOURS = {"negative": (61, 155, 224), "1+": (255, 230, 41), "2+": (255, 140, 0), "3+": (200, 0, 30)}


def class_colours(classes: Sequence[str]) -> dict[str, Colour]:
    return dict(zip(classes, cycle(_CLASS_COLOURS)))


def annotation_colour(name: str, classes: Sequence[str]) -> Colour:
    """The colour of an annotation's outline. A name that is no class gets one from its hash, alike on every slide."""
    if name in classes:
        free = [colour for colour in _CLASS_COLOURS if colour not in (GREEN, BLUE)]  # those show tissue and tiles
        return free[(classes.index(name) - 1) % len(free)]
    hashed = hashlib.sha256(name.encode()).digest()
    hue = hashed[0] / 256
    brightness = 0.55 + hashed[1] / 570  # from 0.55 to 1
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, s=0.9, v=brightness))
    return red, green, blue


def as_hex(colour: Colour) -> str:
    """`#rrggbb`."""
    return "#" + bytes(colour).hex()
