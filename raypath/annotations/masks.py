"""Annotations that are a label mask, which covers the whole slide at its own resolution or a coarser one."""

import hashlib
import math
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from raypath.annotations.base import IGNORE, TIE_PX, Annotations, Pair, Region, refused
from raypath.annotations.mask_files import MAX_VALUE, MaskFile, open_mask
from raypath.annotations.names import BACKGROUND, FRAME, PLACEHOLDER, SKIP, Naming
from raypath.annotations.trace import trace_regions
from raypath.errors import SlideError
from raypath.slides.pyramid import Area, damaged, level_scale
from raypath.slides.reader import Slide
from raypath.slides.tiled import TileCache
from raypath.words import some

MAX_TRACED_PX = 1 << 25
_COUNTED_PX = 1 << 20  # at a time, since counting widens each value to eight bytes
_MIXED = -1
_LISTED = 20


def read_mask(path: Path, slide: Slide, naming: Naming, mask_values: Mapping[int, str]) -> "Mask":
    """Read a mask through once. Raises SlideError if it is damaged, of another shape, or holds an unmapped value."""
    with ExitStack() as cleanup:
        try:
            file = open_mask(path)
            cleanup.callback(file.close)
            area = _covered(path, file.size, slide)
            counts, plain = _survey(file)
        except (SlideError, ImportError, PermissionError):
            raise
        except Exception as error:  # each decoder has its own kinds
            raise damaged(path, str(error) or type(error).__name__) from error
        names = _names(path, sorted(counts), naming, mask_values)
        classes, labels, notes = naming.assign((name,) for name in names.values())
        table = np.zeros(MAX_VALUE + 1, np.uint8)
        for value, name in names.items():
            table[value] = 0 if labels[name,] in (SKIP, FRAME) else labels[name,]
        if IGNORE in counts and IGNORE not in mask_values and set(counts) <= {0, IGNORE}:
            notes.append("The mask's only label is 255, which is ignored. If it marks a class, add it to mask_values.")
        mask = Mask(path, slide, classes, notes, _Tiles(file, plain, table), area, counts)
        cleanup.pop_all()
    return mask


def _covered(path: Path, size: tuple[int, int], slide: Slide) -> Area:
    """The whole slide, or its bounds if the mask has their shape, as one that QuPath exports has."""
    fitting = []
    for area in ((0, 0, *slide.dimensions), slide.bounds):
        width, height = area[2:]
        # There must be one factor that gives both sides, to within rounding.
        if max((size[0] - 1) / width, (size[1] - 1) / height) < min((size[0] + 1) / width, (size[1] + 1) / height, 1):
            fitting.append(area)
    if not fitting:
        shapes = f"{size[0]:,} × {size[1]:,} px and the slide {slide.dimensions[0]:,} × {slide.dimensions[1]:,} px"
        fix = "A mask is the slide's size, or smaller by one factor on both sides. Check that it is this slide's."
        raise refused(path, f"the mask is {shapes}", fix)
    return next((area for area in fitting if level_scale(area[2:], size)[0].is_integer()), fitting[0])


def _survey(file: MaskFile) -> tuple[Counter[int], NDArray[np.int32]]:
    """The pixels of each value, and the value of each tile that has only one. Equal tiles are decoded once."""
    (width, height), (tile_width, tile_height) = file.size, file.tile
    plain = np.full((-(-height // tile_height), -(-width // tile_width)), _MIXED, np.int32)
    counts: Counter[int] = Counter()
    known: dict[tuple[bytes, int, int], int] = {}
    for index, (row, column) in enumerate(np.ndindex(plain.shape)):
        down, across = min(tile_height, height - row * tile_height), min(tile_width, width - column * tile_width)
        data = file.stored(index)
        key = (hashlib.sha256(data).digest(), down, across)
        value = known.get(key) if data else 0
        if value is None:
            values = file.decode(data, index)[:down, :across].reshape(down * across)
            if values.min() != values.max():
                for first in range(0, len(values), _COUNTED_PX):
                    found = np.bincount(values[first : first + _COUNTED_PX])
                    counts.update({one: int(found[one]) for one in np.flatnonzero(found).tolist()})
                continue
            value = known[key] = int(values[0])
        plain[row, column] = value
        counts[value] += down * across
    return counts, plain


def _names(path: Path, values: list[int], naming: Naming, mask_values: Mapping[int, str]) -> dict[int, str]:
    if not (mask_values or naming.given):
        return {value: {0: BACKGROUND, IGNORE: "ignore"}.get(value, f"value_{value}") for value in values}
    names = {IGNORE: "ignore", **mask_values}
    unmapped = [value for value in values if value not in names]
    if unmapped or not mask_values:
        to_fill = {**mask_values, **dict.fromkeys((unmapped or values)[:_LISTED], PLACEHOLDER)}
        example = shlex.quote(
            "mask_values={" + ", ".join(f"{value}: {to_fill[value]}" for value in sorted(to_fill)) + "}"
        )
        raise refused(
            path,
            f"mask_values names no class for the mask's values {some(unmapped or values, _LISTED)}",
            f"Put a class or ignore for each {PLACEHOLDER} in --set {example}",
        )
    return {value: name for value, name in names.items() if 0 <= value <= MAX_VALUE}


class _Tiles:
    """A mask's labels, in its own pixels."""

    def __init__(self, file: MaskFile, plain: NDArray[np.int32], table: NDArray[np.uint8]) -> None:
        self.file, self.table, self._plain, self._cache = file, table, plain, TileCache()

    def pick(self, columns: np.ndarray, rows: np.ndarray) -> NDArray[np.uint8]:
        """The labels at the crossings of ascending columns and rows. Those of -1, or past the end, are background."""
        labels = np.zeros((len(rows), len(columns)), np.uint8)
        across = list(_by_tile(columns, self.file.size[0], self.file.tile[0]))
        for row, band, own_rows in _by_tile(rows, self.file.size[1], self.file.tile[1]):
            for column, part, own_columns in across:
                if (value := self._plain[row, column]) == _MIXED:
                    values = self._values(row * self._plain.shape[1] + column)
                    labels[band, part] = self.table[values[own_rows[:, None], own_columns]]
                else:
                    labels[band, part] = self.table[value]
        return labels

    def _values(self, index: int) -> np.ndarray:
        values = self._cache.get(index, keep=True)
        if values is None:
            values = self.file.decode(self.file.stored(index), index)
            self._cache.put(index, values)
        return values


def _by_tile(positions: np.ndarray, size: int, tile: int) -> Iterator[tuple[int, slice, np.ndarray]]:
    """Each tile that ascending `positions` fall in, which of them do, and where in the tile."""
    for number in np.unique(positions[(positions >= 0) & (positions < size)] // tile).tolist():
        first, last = np.searchsorted(positions, [number * tile, min((number + 1) * tile, size)])
        yield number, slice(first, last), positions[first:last] - number * tile


class Mask(Annotations):
    """An open mask. Close it, or use it as a context manager."""

    def __init__(
        self,
        path: Path,
        slide: Slide,
        classes: tuple[str, ...],
        notes: list[str],
        tiles: _Tiles,
        area: Area,
        counts: Mapping[int, int],
    ) -> None:
        super().__init__(path, slide, classes, notes)
        self._tiles, self._counts = tiles, counts
        self._origin, self._scale = area[:2], level_scale(area[2:], tiles.file.size)

    def rasterize(self, x: float, y: float, width: int, height: int, scale: Pair) -> NDArray[np.uint8]:
        axes = zip((x, y), (width, height), scale, self._origin, self._scale, strict=True)
        columns, rows = (
            np.floor((start - origin + (np.arange(count) + 0.5 + TIE_PX) * step) / pixel).astype(np.int64)
            for start, count, step, origin, pixel in axes
        )
        return self._tiles.pick(columns, rows)

    def regions(self) -> list[Region]:
        """Traced along the mask's pixels or, if it has over MAX_TRACED_PX, along whole multiples of them."""
        width, height = self._tiles.file.size
        step = math.ceil(math.sqrt(width * height / MAX_TRACED_PX))
        labels = self._tiles.pick(np.arange(step // 2, width, step), np.arange(step // 2, height, step))
        scale = (self._scale[0] * step, self._scale[1] * step)
        present = [label for label in np.flatnonzero(self._areas_px()) if 0 < label < IGNORE]
        return [
            Region(self.classes[label], geometry)
            for label in present
            for geometry in trace_regions(labels == label, self._origin, scale)
        ]

    def _areas_px(self) -> NDArray[np.float64]:
        pixels = np.bincount(self._tiles.table[list(self._counts)], list(self._counts.values()), IGNORE + 1)
        return pixels.astype(np.float64) * math.prod(self._scale)

    def close(self) -> None:
        self._tiles.file.close()
