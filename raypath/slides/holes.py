"""Tiles of no bytes in a coarser level, where a finer level has pixels. Aperio's encoder leaves such holes."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from raypath.slides.tiff_levels import PageLevel


def fill_holes(levels: Sequence[PageLevel]) -> None:
    """Have each level draw its holes from the next finer one. What was never scanned stays empty, at no cost."""
    if not any(level.has_empty_tiles() for level in levels[1:]):
        return
    shown = levels[0].stored_grid()
    holes = np.zeros_like(shown)
    for finer, level in pairwise(levels):
        stored = level.stored_grid()
        # Aperio makes each level from the one before, so a tile over a hole can be corrupt too.
        holes = (~stored & _covers_any(level, finer, shown)) | _covers_any(level, finer, holes)
        shown = stored | holes
        level.draw_from(finer, np.flatnonzero(holes).tolist())


def _covers_any(level: PageLevel, finer: PageLevel, chosen: np.ndarray) -> np.ndarray:
    """For each tile of `level`, whether it lies over any of the `chosen` tiles of `finer`."""
    spans = []
    for axis, count, finer_count in ((1, level.rows, finer.rows), (0, level.columns, finer.columns)):
        finer_tiles_per_tile = level.tile[axis] * level.scale[axis] / (finer.tile[axis] * finer.scale[axis])
        edges = np.minimum(np.arange(count + 1) * finer_tiles_per_tile, finer_count)
        spans.append((np.floor(edges[:-1]).astype(int), np.ceil(edges[1:]).astype(int)))
    (top, bottom), (left, right) = spans
    summed = cv2.integral(chosen.view(np.uint8))
    bands = summed[bottom] - summed[top]
    return bands[:, right] > bands[:, left]
