"""Where a heatmap and annotations meet. Positions are level-0 pixels in OpenSlide's frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
import shapely

from raypath.annotations.base import IGNORE, TIE_PX, Annotations
from raypath.annotations.raster import Painter
from raypath.store.heatmaps import Heatmap, level

# The points of the FROC: closest together near 0 and 1, where a confident model has most of its values.
CUTOFFS = (
    *(0.001, 0.0025, 0.005, 0.0125, 0.025),
    *(round(0.05 * step, 2) for step in range(1, 16)),
    *(round(0.775 + 0.025 * step, 3) for step in range(8)),
    *(0.96, 0.97, 0.98, 0.985, 0.99, 0.993, 0.995, 0.997, 0.998, 0.999, 0.9995, 0.9999),
)
MAX_COMPARED_PX = 1 << 27
_MAX_PAINTED_PX = 1 << 21  # for one outline
_BLOCK_PX = 1024  # the side of the squares in which pixels are compared
_SMALL_HEATMAP_CELLS = 1 << 14  # up to here, dropping empty lines saves no time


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

    def within(self, mask: np.ndarray) -> "Touched":
        """Only the entries whose cells are in the mask."""
        kept = mask[self.rows, self.columns]
        return Touched(self.rows[kept], self.columns[kept], self.owners[kept], self.count)


def touched_cells(outlines: Sequence[shapely.Geometry], heatmap: Heatmap) -> Touched:
    """An outline reaches a cell if it covers about a level-0 pixel of it. The smallest still has the cell it is in."""
    entries = [np.empty((3, 0), int)]
    for owner, outline in enumerate(outlines):
        rows, columns = _cells_under(outline, heatmap)
        entries.append(np.stack([rows, columns, np.full(len(rows), owner)]))
    rows, columns, owners = np.hstack(entries)
    return Touched(rows, columns, owners, len(outlines))


def _cells_under(outline: shapely.Geometry, heatmap: Heatmap) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of the cells that one outline reaches."""
    origin = np.array(heatmap.origin)
    scale = np.array(heatmap.scale)
    size = np.array(heatmap.values.shape[::-1])

    # The box of cells round the outline, cut to the heatmap.
    low, high = (np.reshape(outline.bounds, (2, 2)) - origin) / scale
    first = np.floor(low).clip(0, size - 1).astype(int)
    past_last = np.ceil(high).clip(first + 1, size).astype(int)
    width, height = (past_last - first).tolist()
    x, y = origin + first * scale

    # Each cell is painted as `steps` × `steps` pixels: level-0 ones, if the box is small enough for that.
    affordable_steps = math.isqrt(_MAX_PAINTED_PX // (width * height))
    steps = max(1, min(math.ceil(scale.max()), affordable_steps))
    parts = shapely.get_parts(outline)
    painter = Painter(parts, np.ones(len(parts), np.uint8))
    painted = painter.paint(x, y, width * steps, height * steps, (*scale / steps,))
    by_row = painted.reshape(height, steps, -1).max(axis=1)
    by_cell = by_row.reshape(height, width, steps).max(axis=2)
    rows, columns = np.nonzero(by_cell)
    if not len(rows):
        inside = (shapely.get_coordinates(outline.point_on_surface()) - (x, y)) // scale
        columns, rows = inside.clip(0, (width - 1, height - 1)).astype(int).T
    return rows + first[1], columns + first[0]


def cells_at(heatmap: Heatmap, axis: int, start: float, step: float, count: int) -> np.ndarray:
    """The column (axis 0) or row (axis 1) of the cell under the centre of each pixel of a line."""
    centres = start + (np.arange(count) + 0.5 + TIE_PX) * step
    cells = (centres - heatmap.origin[axis]) // heatmap.scale[axis]
    last_cell = heatmap.values.shape[1 - axis] - 1
    return cells.clip(0, last_cell).astype(int)


def compare_pixels(
    predicted: np.ndarray, heatmap: Heatmap, labels: Annotations, is_annotated: np.ndarray, bounds: Sequence[int]
) -> np.ndarray:
    """How many level-0 pixels within `bounds` have each true class (rows) and each predicted one (columns).

    `predicted` has the class of each cell of `heatmap`, and `is_annotated` the cells that outlines reach. Only the
    parts that hold either are read, so the count of background taken for background means nothing. Past
    MAX_COMPARED_PX, an even sample of pixels stands for all. Ignored pixels do not count.
    """
    wanted_cells = is_annotated | (predicted > 0)
    wanted_px = np.count_nonzero(wanted_cells) * math.prod(heatmap.scale)
    step = max(1, math.ceil(math.sqrt(wanted_px / MAX_COMPARED_PX)))

    x, y, width, height = bounds
    all_columns = cells_at(heatmap, 0, x, step, max(1, round(width / step)))
    all_rows = cells_at(heatmap, 1, y, step, max(1, round(height / step)))
    counts = np.zeros((IGNORE, IGNORE), np.int64)
    for top, left in product(range(0, len(all_rows), _BLOCK_PX), range(0, len(all_columns), _BLOCK_PX)):
        rows = all_rows[top : top + _BLOCK_PX]
        columns = all_columns[left : left + _BLOCK_PX]
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        if not wanted_cells[window].any():
            continue
        true = labels.rasterize(x + left * step, y + top * step, len(columns), len(rows), (step, step))
        called = predicted[window].take(columns - columns[0], axis=1).take(rows - rows[0], axis=0)
        counts += cv2.calcHist([true, called], [0, 1], None, [IGNORE] * 2, [0, IGNORE] * 2).astype(np.int64)
    return counts * step**2


def detections(heatmap: Heatmap, touched: Touched, cutoffs: Sequence[float], min_area_mm2: float) -> np.ndarray:
    """Annotations found and false regions, as (cut-off, [with the size filter, without], [found, false])."""
    counts = np.zeros((len(cutoffs), 2, 2), np.int64)
    # As the cut-off rises, what has fallen below it is dropped for good, so each step has less to do.
    for index in np.argsort(cutoffs):
        cutoff = cutoffs[index]
        mask = heatmap.values >= level(cutoff)
        if not mask.any():
            break
        touched = touched.within(mask)
        if mask.size > _SMALL_HEATMAP_CELLS:
            heatmap, touched = _without_empty_lines(heatmap, touched, mask)
        numbers, areas = heatmap.regions(cutoff)
        region_of_entry = numbers[touched.rows, touched.columns] - 1
        is_false = np.bincount(region_of_entry, minlength=len(areas)) == 0
        for position, least_mm2 in enumerate((min_area_mm2, 0)):
            is_kept = areas > least_mm2
            entries_by_annotation = np.bincount(touched.owners[is_kept[region_of_entry]])
            counts[index, position] = np.count_nonzero(entries_by_annotation), np.count_nonzero(is_kept & is_false)
    return counts


def _without_empty_lines(heatmap: Heatmap, touched: Touched, mask: np.ndarray) -> tuple[Heatmap, Touched]:
    """The same regions in a smaller heatmap: one empty row or column keeps them apart as well as thousands do."""
    kept_rows = _with_next(mask.max(axis=1))
    kept_columns = _with_next(mask.max(axis=0))
    values = heatmap.values.compress(kept_rows, axis=0).compress(kept_columns, axis=1)
    rows = kept_rows.cumsum()[touched.rows] - 1
    columns = kept_columns.cumsum()[touched.columns] - 1
    return replace(heatmap, values=values), replace(touched, rows=rows, columns=columns)


def _with_next(used: np.ndarray) -> np.ndarray:
    """The lines that are used, and the line after each."""
    return used | np.concatenate([[False], used[:-1]])
