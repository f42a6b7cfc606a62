"""Where a heatmap and annotations meet. Positions are level-0 pixels in OpenSlide's frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import shapely

from raypath.annotations.base import IGNORE, TIE_PX, Annotations
from raypath.annotations.raster import Painter
from raypath.store.heatmaps import Heatmap, level

CUTOFFS = (
    *(0.001, 0.0025, 0.005, 0.0125, 0.025),
    *(round(0.05 * step, 2) for step in range(1, 16)),
    *(round(0.775 + 0.025 * step, 3) for step in range(8)),
    *(0.96, 0.97, 0.98, 0.985, 0.99, 0.993, 0.995, 0.997, 0.998, 0.999, 0.9995, 0.9999),
)
MAX_COMPARED_PX = 1 << 27
_MAX_PAINTED = 1 << 21
_BLOCK_PX = 1024


@dataclass(frozen=True)
class Touched:
    """The cells that each of `count` outlines reaches into: one entry for each cell and outline."""

    rows: np.ndarray
    columns: np.ndarray
    owners: np.ndarray
    count: int

    def peaks(self, values: np.ndarray) -> np.ndarray:
        """The highest value under each outline."""
        peaks = np.zeros(self.count, values.dtype)
        np.maximum.at(peaks, self.owners, values[self.rows, self.columns])
        return peaks


def touched_cells(outlines: Sequence[shapely.Geometry], heatmap: Heatmap) -> Touched:
    """An outline reaches a cell if it covers about a level-0 pixel of it. The smallest still has the cell it is in."""
    found = [np.empty((3, 0), int)]
    origin, scale, size = np.array(heatmap.origin), np.array(heatmap.scale), np.array(heatmap.values.shape[::-1])
    for owner, outline in enumerate(outlines):
        low, high = (np.reshape(outline.bounds, (2, 2)) - origin) / scale
        first = np.floor(low).clip(0, size - 1).astype(int)
        width, height = (np.ceil(high).clip(first + 1, size) - first).astype(int).tolist()
        fine = max(1, min(math.ceil(scale.max()), math.isqrt(_MAX_PAINTED // (width * height))))
        parts, (x, y) = shapely.get_parts(outline), origin + first * scale
        painted = Painter(parts, np.ones(len(parts), np.uint8)).paint(
            x, y, width * fine, height * fine, (*scale / fine,)
        )
        rows, columns = np.nonzero(painted.reshape(height, fine, -1).max(1).reshape(height, width, fine).max(2))
        if not len(rows):
            inside = (shapely.get_coordinates(outline.point_on_surface()) - (x, y)) // scale
            columns, rows = inside.clip(0, (width - 1, height - 1)).astype(int).T
        found.append(np.stack([rows + first[1], columns + first[0], np.full(len(rows), owner)]))
    rows, columns, owners = np.hstack(found)
    return Touched(rows, columns, owners, len(outlines))


def cells_at(heatmap: Heatmap, axis: int, start: float, step: float, count: int) -> np.ndarray:
    """The column (axis 0) or row (axis 1) of the cell under the centre of each pixel of a line."""
    centres = start + (np.arange(count) + 0.5 + TIE_PX) * step
    cells = (centres - heatmap.origin[axis]) // heatmap.scale[axis]
    return cells.clip(0, heatmap.values.shape[1 - axis] - 1).astype(int)


def compare_pixels(
    heatmap: Heatmap, cutoff: float, labels: Annotations, target: int, touched: Touched, bounds: Sequence[int]
) -> np.ndarray:
    """The level-0 pixels within `bounds` that are true, that are predicted, and that are both. Ignored ones are not.

    Only the parts that hold either are read. Past MAX_COMPARED_PX of those, an even sample of pixels stands for all.
    """
    mask = heatmap.mask(cutoff)
    wanted = mask.copy()
    wanted[touched.rows, touched.columns] = True
    step = max(1, math.ceil(math.sqrt(np.count_nonzero(wanted) * math.prod(heatmap.scale) / MAX_COMPARED_PX)))
    x, y, width, height = bounds
    across = cells_at(heatmap, 0, x, step, max(1, round(width / step)))
    down = cells_at(heatmap, 1, y, step, max(1, round(height / step)))
    counts = np.zeros(3, np.int64)
    for top, left in product(range(0, len(down), _BLOCK_PX), range(0, len(across), _BLOCK_PX)):
        rows, columns = down[top : top + _BLOCK_PX], across[left : left + _BLOCK_PX]
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        if wanted[window].any():
            drawn = labels.rasterize(x + left * step, y + top * step, len(columns), len(rows), (step, step))
            true = drawn == target
            called = mask[window].take(columns - columns[0], 1).take(rows - rows[0], 0) & (drawn != IGNORE)
            counts += [np.count_nonzero(pixels) for pixels in (true, called, true & called)]
    return counts * step**2


def detections(heatmap: Heatmap, touched: Touched, cutoffs: Sequence[float], min_area_mm2: float) -> np.ndarray:
    """Annotations found and false regions, as (cut-off, [with the size filter, without], [found, false])."""
    counts = np.zeros((len(cutoffs), 2, 2), np.int64)
    values, rows, columns, owners = heatmap.values, touched.rows, touched.columns, touched.owners
    for index in np.argsort(cutoffs):
        mask = values >= level(cutoffs[index])
        if not mask.any():
            break
        left = mask[rows, columns]
        rows, columns, owners = rows[left], columns[left], owners[left]
        if values.size > _BLOCK_PX * 16:  # one empty line keeps regions apart as well as thousands do
            down, across = (_with_next(mask.max(axis)) for axis in (1, 0))
            values = values.compress(down, 0).compress(across, 1)
            rows, columns = down.cumsum()[rows] - 1, across.cumsum()[columns] - 1
        numbers, areas = replace(heatmap, values=values).regions(cutoffs[index])
        met = numbers[rows, columns] - 1
        false = np.bincount(met, minlength=len(areas)) == 0
        for kind, kept in enumerate((areas > min_area_mm2, areas > 0)):
            counts[index, kind] = np.count_nonzero(np.bincount(owners[kept[met]])), np.count_nonzero(kept & false)
    return counts


def _with_next(used: np.ndarray) -> np.ndarray:
    return used | np.concatenate([[False], used[:-1]])
