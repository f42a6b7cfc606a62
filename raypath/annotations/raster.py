"""Paint polygons by the pixel centres that they hold, a scan line at a time and all polygons at once."""

import numpy as np
import shapely
from numpy.typing import NDArray

from raypath.annotations.base import TIE_PX, Pair

_BLOCK = 64  # edges that share an entry in the index of heights
_MAX_CROSSINGS = 2_000_000  # held in memory at once


class Painter:
    """Valid polygons and their labels. Where they overlap, the later one shows. Never changed once built."""

    def __init__(self, polygons: np.ndarray, labels: NDArray[np.uint8]) -> None:
        self.tree = shapely.STRtree(polygons)
        self._labels = np.concatenate([[0], labels]).astype(np.uint8)
        rings, ring_owner = shapely.get_rings(polygons, return_index=True)
        self._points = shapely.get_coordinates(rings)
        # A block is a stretch of one ring, so that a read takes only the stretches at its own height.
        sizes = shapely.get_num_coordinates(rings).astype(np.int64)
        ends = sizes.cumsum() - 1
        number, ring = _ranges(np.zeros_like(sizes), -(-(sizes - 1) // _BLOCK))
        self._first = (ends - sizes + 1)[ring] + number * _BLOCK
        self._last = np.minimum(self._first + _BLOCK, ends[ring])
        self._owner = ring_owner[ring]
        heights = self._points[:, 1]
        self._top = np.minimum(np.minimum.reduceat(heights, self._first), heights[self._last])
        self._bottom = np.maximum(np.maximum.reduceat(heights, self._first), heights[self._last])
        self._blocks = np.searchsorted(self._owner, np.arange(len(polygons) + 1))

    def paint(self, x: float, y: float, width: int, height: int, scale: Pair) -> NDArray[np.uint8]:
        """Labels of shape (height, width), 0 where there is no polygon. A centre on an edge goes right or down."""
        right, bottom = x + width * scale[0], y + height * scale[1]
        near = self.tree.query(shapely.box(x, y, right, bottom))
        blocks, _ = _ranges(self._blocks[near], self._blocks[near + 1])
        blocks = blocks[(self._top[blocks] <= bottom) & (self._bottom[blocks] >= y)]
        edges, block = _ranges(self._first[blocks], self._last[blocks])
        start, end = ((self._points[index] - (x, y)) / scale - (0.5 + TIE_PX) for index in (edges, edges + 1))
        low, high = np.sort(np.ceil([start[:, 1], end[:, 1]]).clip(0, height).astype(np.int64), axis=0)
        if (high - low).sum() > _MAX_CROSSINGS and height > 1:
            half = height // 2
            lower = self.paint(x, y + half * scale[1], width, height - half, scale)
            return np.vstack([self.paint(x, y, width, half, scale), lower])
        rows, edge = _ranges(low, high)
        start, step, owners = start[edge], (end - start)[edge], self._owner[blocks[block[edge]]]
        # Leaning the centres down as well as right must not cancel out on a diagonal edge.
        across = start[:, 0] + (rows - start[:, 1]) * step[:, 0] / step[:, 1] - TIE_PX * np.pi
        places = rows * width + np.ceil(across).clip(0, width).astype(np.int64)
        order = np.lexsort((places, owners))
        places, ranks = places[order], owners[order[::2]] + 1
        cuts, top = _topmost(places[::2], places[1::2], ranks, width * height)
        return np.repeat(self._labels[top], np.diff(cuts)).reshape(height, width)


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of all the ranges, and the range that each is from."""
    sizes = stops - starts
    source = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(source)) + (stops - sizes.cumsum())[source], source


def _topmost(starts: np.ndarray, stops: np.ndarray, ranks: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut 0 to `size` wherever a span starts or stops. Returns the cuts, and the highest rank between each two."""
    kept = starts < stops
    cuts, where = np.unique(np.concatenate([starts[kept], stops[kept], [0, size]]), return_inverse=True)
    (first, last), ranks = where[:-2].reshape(2, -1), ranks[kept]
    # Each span is two runs of a power of two, handed down by halves: deep overlaps then cost no more than shallow.
    powers = np.frexp(last - first)[1] - 1
    top = np.zeros(len(cuts) - 1, np.int64)
    for power in range(powers.max(initial=-1), -1, -1):
        run, now = 1 << power, powers == power
        top[run:] = np.maximum(top[run:], top[:-run])
        np.maximum.at(top, first[now], ranks[now])
        np.maximum.at(top, last[now] - run, ranks[now])
    return cuts, top
