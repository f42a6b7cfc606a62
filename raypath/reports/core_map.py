"""A slide's cores where they lie, as SVG. It is written directly, since a chart for each slide would take too long."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypath.reports.colours import Colour
from raypath.reports.overlays import bar_length_mm

_WIDTH_PX, _MOST_RADIUS_PX, _STRIP_PX = 580, 16, 30


def core_map(cores: Sequence[Mapping[str, Any]], colours: Mapping[str, Colour]) -> bytes:
    """Filled by predicted class, with a scale bar. Those that need review have a cross. Centres are at level 0."""
    centres_mm = np.array([(core["x"], core["y"]) for core in cores]) * cores[0]["slide_mpp"] / 1000
    radius_mm = cores[0]["diameter_mm"] / 2
    px_per_mm = min(_MOST_RADIUS_PX / radius_mm, _WIDTH_PX / (np.ptp(centres_mm, axis=0).max() + 3 * radius_mm))
    points, radius = (centres_mm - centres_mm.min(0) + 1.5 * radius_mm) * px_per_mm, radius_mm * px_per_mm
    width, height = np.maximum(points.max(0) + 1.5 * radius, (120, 0))
    discs, crosses = defaultdict(list), []
    for (x, y), core in zip(points.tolist(), cores, strict=True):
        discs[colours.get(core["predicted"])].append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}"/>')
        if core["needs_review"]:
            side = f"{radius:.1f}"
            crosses.append(f"M{x - radius / 2:.1f} {y - radius / 2:.1f}l{side} {side}m0-{side}l-{side} {side}")
    paints = {colour: f'fill="rgb{colour}"' if colour else 'fill="none" stroke="grey"' for colour in discs}
    bar_mm = bar_length_mm(width / 3 / px_per_mm)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height + _STRIP_PX:.0f}" '
        f'viewBox="0 0 {width:.0f} {height + _STRIP_PX:.0f}">',
        *(f"<g {paints[colour]}>{''.join(circles)}</g>" for colour, circles in discs.items()),
        # Black on white shows on every class's colour.
        *(
            f'<path d="{"".join(crosses)}" stroke="{colour}" stroke-width="{radius * share:.1f}"/>'
            for colour, share in (("white", 0.4), ("black", 0.2))
        ),
        f'<rect x="4" y="{height + 20:.0f}" width="{bar_mm * px_per_mm:.1f}" height="3"/>',
        f'<text x="4" y="{height + 15:.0f}" font-family="sans-serif" font-size="13">{bar_mm:g} mm</text></svg>',
    ]
    return "".join(parts).encode()
