"""A slide's cores where they lie, as SVG. It is written directly, since a chart for each slide would take too long."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from raypath.reports.colours import Colour
from raypath.reports.strip import bar_length_mm, length_words

_WIDTH_PX, _LEAST_WIDTH_PX, _MOST_RADIUS_PX = 580, 300, 24
_LINE_PX, _SYMBOL_PX, _LETTER_PX = 22, 7, 7.5  # of the key: a line's height, a symbol's radius, a letter's width
_RING = 'fill="none" stroke="grey"'


def core_map(cores: Sequence[Mapping[str, Any]], colours: Mapping[str, Colour]) -> bytes:
    """Filled by predicted class, with a key and a scale bar. Centres are at level 0."""
    centres_mm = np.array([(core["x"], core["y"]) for core in cores]) * cores[0]["slide_mpp"] / 1000
    radius_mm = cores[0]["diameter_mm"] / 2
    px_per_mm = min(_MOST_RADIUS_PX / radius_mm, _WIDTH_PX / (np.ptp(centres_mm, axis=0).max() + 3 * radius_mm))
    points, radius = (centres_mm - centres_mm.min(0) + 1.5 * radius_mm) * px_per_mm, radius_mm * px_per_mm
    width, height = np.maximum(points.max(0) + 1.5 * radius, (_LEAST_WIDTH_PX, 0))
    paints = {name: f'fill="rgb{colour}"' for name, colour in colours.items()}
    discs, flagged = defaultdict(list), []
    for (x, y), core in zip(points.tolist(), cores, strict=True):
        discs[paints.get(core["predicted"], _RING)].append(_circle(x, y, radius))
        if core["needs_review"]:
            flagged.append((x, y))
    bar_mm = bar_length_mm(width / 3 / px_per_mm)
    bar_px, bar_y = bar_mm * px_per_mm, height + _LINE_PX / 2
    key, bottom = _key([*paints.items(), ("missing or control", _RING)], width, bar_y + _LINE_PX)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom:.0f}" '
        f'viewBox="0 0 {width:.0f} {bottom:.0f}" font-family="sans-serif" font-size="13">',
        *(f"<g {paint}>{''.join(circles)}</g>" for paint, circles in discs.items()),
        _crosses(flagged, radius),
        f'<rect x="4" y="{bar_y - 1.5:.1f}" width="{bar_px:.1f}" height="3"/>',
        _text(bar_px + 10, bar_y, length_words(bar_mm)),
        f'<g class="key">{key}</g></svg>',
    ]
    return "".join(parts).encode()


def _key(paints: Sequence[tuple[str, str]], width: float, y: float) -> tuple[str, float]:
    """Each name with its disc, and then the cross, in lines from `y` down; and where the last line ends."""
    parts: list[str] = []
    left = 4.0
    for name, paint in [*paints, ("needs review", None)]:
        needed = 3 * _SYMBOL_PX + _LETTER_PX * len(name)
        if parts and left + needed > width:
            left, y = 4, y + _LINE_PX
        x = left + _SYMBOL_PX
        parts.append(f"<g {paint}>{_circle(x, y, _SYMBOL_PX)}</g>" if paint else _crosses([(x, y)], 1.5 * _SYMBOL_PX))
        parts.append(_text(left + 3 * _SYMBOL_PX, y, name))
        left += needed + 2 * _SYMBOL_PX
    return "".join(parts), y + _LINE_PX / 2


def _circle(x: float, y: float, radius: float) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}"/>'


def _crosses(centres: Iterable[tuple[float, float]], side: float) -> str:
    """Black on white, which shows on every class's colour."""
    strokes = f"l{side:.1f} {side:.1f}m0-{side:.1f}l-{side:.1f} {side:.1f}"
    path = "".join(f"M{x - side / 2:.1f} {y - side / 2:.1f}{strokes}" for x, y in centres)
    return "".join(
        f'<path d="{path}" stroke="{colour}" stroke-width="{side * share:.1f}"/>'
        for colour, share in (("white", 0.4), ("black", 0.2))
    )


def _text(left: float, middle: float, words: str) -> str:
    printable = re.sub(r"[\x00-\x1f]", " ", words)  # XML has no way to hold these
    return f'<text x="{left:.1f}" y="{middle + 4.5:.1f}">{escape(printable)}</text>'
