"""Colours that people with any common colour blindness can tell apart (Okabe and Ito)."""

from collections.abc import Sequence
from itertools import cycle

Colour = tuple[int, int, int]

RED, GREEN, BLUE, ORANGE = (213, 94, 0), (0, 158, 115), (0, 114, 178), (230, 159, 0)
GREY, BLACK = (140, 140, 140), (0, 0, 0)
_CLASS_COLOURS = (RED, GREEN, BLUE, ORANGE, (204, 121, 167), (86, 180, 233), (240, 228, 66), BLACK)
STATUS_COLOURS = {"present": GREEN, "missing": GREY, "control": BLUE}


def class_colours(classes: Sequence[str]) -> dict[str, Colour]:
    return dict(zip(classes, cycle(_CLASS_COLOURS)))
