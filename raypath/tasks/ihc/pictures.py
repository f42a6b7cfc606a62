"""A core with its cells drawn on it."""

from collections.abc import Sequence

import cv2
import numpy as np
import pyarrow as pa

from raypath.drawing.colours import GRADE_COLOURS
from raypath.drawing.overlays import Canvas
from raypath.store.shards import Record

_LARGEST_SIDE_PX = 1400  # a core of 0.6 mm at 0.5 µm/px is shown whole
_DOT_UM = 2.0  # the radius: smaller than a nucleus, so that its stain shows around the dot


def cells_picture(core: Record, image: np.ndarray, mpp: float, cells: pa.Table) -> bytes:
    """A JPEG in which each counted cell has a dot in the colour of its grade."""
    slide_mpp = (mpp / core["scale_x"], mpp / core["scale_y"])
    zoom = min(1, _LARGEST_SIDE_PX / max(image.shape[:2]))
    canvas = Canvas.of(image, mpp, (core["image_x"], core["image_y"]), slide_mpp, zoom)
    centres = canvas.at(np.column_stack([cells["x"], cells["y"]])).tolist()
    colours = list(GRADE_COLOURS.values())
    radius = max(1, round(_DOT_UM / canvas.mpp))
    for centre, grade in zip(centres, cells["grade"].to_pylist(), strict=True):
        cv2.circle(canvas.image, centre, radius, colours[grade], cv2.FILLED)
    canvas.key |= GRADE_COLOURS
    canvas.notice = f"No score, {core['unscored']}" if core["unscored"] else f"H-score {core['h_score']:.0f}"
    return canvas.jpeg()


def low_middle_high(scored: Sequence[Record]) -> list[Record]:
    """Up to three cores that show the range of H-scores."""
    ranked = sorted(scored, key=lambda core: core["h_score"])
    return [ranked[rank] for rank in sorted({0, len(ranked) // 2, len(ranked) - 1})] if ranked else []
