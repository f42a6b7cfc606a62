"""Levels that are stored in separately compressed tiles: decode each once, and survive those that are corrupt."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from raypath.errors import SlideError
from raypath.slides.pyramid import WHITE, Area, Image, Level, Window, damaged
from raypath.slides.resample import Axis, resample
from raypath.slides.unsupported import is_lacking_support, unsupported_variant

CACHE_BYTES = 96 << 20  # one row of 256 px tiles across 130,000 px
_PATCH_PX = 1200  # squarish reads up to this size tend to overlap one another, so all their tiles are kept
_OVERLAP_PX = 8  # resampling makes the windows of adjacent reads overlap by less than this
_PROBES = 32


class TileCache:
    """The most recently used tiles of one slide. The newest is kept whatever its size."""

    def __init__(self, limit_bytes: int = CACHE_BYTES) -> None:
        self._tiles: OrderedDict[Hashable, Image] = OrderedDict()
        self._spare_bytes = limit_bytes
        self._lock = threading.Lock()

    def get(self, key: Hashable, keep: bool) -> Image | None:
        with self._lock:
            tile = self._tiles.get(key)
            if tile is not None and keep:
                self._tiles.move_to_end(key)
            elif tile is not None:
                self._spare_bytes += self._tiles.pop(key).nbytes
            return tile

    def put(self, key: Hashable, tile: Image) -> None:
        with self._lock:
            if key not in self._tiles:
                self._tiles[key] = tile
                self._spare_bytes -= tile.nbytes
            while self._spare_bytes < 0 and len(self._tiles) > 1:
                self._spare_bytes += self._tiles.popitem(last=False)[1].nbytes


def decode_jpeg(data: bytes | np.ndarray, size: tuple[int, int], shrink: int) -> Image:
    """Decode a JPEG of about `size`, reduced 1, 2, 4 or 8 times. Raises ValueError if it is corrupt."""
    height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    if width * height > 4 * size[0] * size[1]:
        raise ValueError(f"a tile claims {width} × {height} px")
    width, height = -(-width // shrink), -(-height // shrink)
    if min(width, height) >= 8 or shrink == 1:
        return simplejpeg.decode_jpeg(data, min_width=width, min_height=height)
    # The decoder picks its scale from the size, and at a few pixels several scales give the same size.
    return np.asarray(cv2.resize(simplejpeg.decode_jpeg(data), (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def needed_again(window: Window, right: float, bottom: float) -> bool:
    """Whether a later read, in row-major order, may want the tile that ends at (right, bottom)."""
    width, height = window[2] - window[0], window[3] - window[1]
    if max(width, height) <= min(_PATCH_PX, 2 * min(width, height)):
        return True
    return any(end != edge and end > edge - _OVERLAP_PX for end, edge in ((right, window[2]), (bottom, window[3])))


class TiledLevel(Level):
    """A level on a regular grid of tiles, numbered in row-major order. A format supplies `decode`."""

    def __init__(
        self, path: Path, size: tuple[int, int], scale: tuple[float, float], tile: tuple[int, int], cache: TileCache
    ) -> None:
        super().__init__(size, scale)
        self.path = path
        self.tile = tile
        self.columns = -(-size[0] // tile[0])
        self.rows = -(-size[1] // tile[1])
        self._cache = cache
        self._token = object()  # keys that held the level itself would form a cycle and delay freeing the cache
        self._decodes = False
        self._holes: frozenset[int] = frozenset()
        self._finer: Level | None = None

    def draw_from(self, finer: Level, holes: Iterable[int]) -> None:
        """Make the tiles `holes` from a finer level, whatever is stored for them."""
        self._finer, self._holes = finer, frozenset(holes)

    def decode(self, index: int, shrink: int) -> Image | None:
        """One tile reduced `shrink` times, or None if it was not scanned. Raises if it is corrupt."""
        raise NotImplementedError

    def stored(self) -> Sequence[int]:
        """The tiles that hold data."""
        return range(self.columns * self.rows)

    def areas(self, index: int) -> list[Area]:
        """Where a tile lies, in this level's pixels."""
        row, column = divmod(index, self.columns)
        return [(column * self.tile[0], row * self.tile[1], *self.tile)]

    def read(self, window: Window, shrink: int) -> Image:
        left, top, right, bottom = window
        width, height = self.tile[0] // shrink, self.tile[1] // shrink
        out = np.empty((bottom - top, right - left, 3), np.uint8)
        for y in range(top - top % height, bottom, height):
            y0, y1 = max(y, top), min(y + height, bottom)
            band, first = out[y0 - top : y1 - top], y // height * self.columns
            for x in range(left - left % width, right, width):
                x0, x1 = max(x, left), min(x + width, right)
                tile = self.fetch(first + x // width, shrink, needed_again(window, x + width, y + height))
                band[:, x0 - left : x1 - left] = WHITE if tile is None else tile[y0 - y : y1 - y, x0 - x : x1 - x]
        return out

    def fetch(self, index: int, shrink: int, keep: bool) -> Image | None:
        """A tile through the cache. A corrupt one is None and goes into `damage`; if all are, raises SlideError."""
        key = (self._token, index, shrink)
        tile = self._cache.get(key, keep)
        if tile is not None:
            return tile
        try:
            tile = self._decode_whole(index, shrink)
        except (SlideError, MemoryError):
            raise
        except Exception as error:  # each codec has its own kinds
            if not self._anything_decodes():
                if is_lacking_support(error):
                    raise unsupported_variant(self.path, error) from error
                raise damaged(self.path, f"none of its tiles decodes: {error}") from error
            self.damage.update(self.areas(index))
            return None
        if tile is not None and keep:
            self._cache.put(key, tile)
        return tile

    def _decode_whole(self, index: int, shrink: int) -> Image | None:
        if self._finer and index in self._holes:
            return self._draw(self._finer, index, shrink)
        tile = self.decode(index, shrink)
        if tile is None:
            return None
        if tile.shape != (self.tile[1] // shrink, self.tile[0] // shrink, 3):  # edge tiles may be stored cropped
            row, column = divmod(index, self.columns)
            width = min(self.tile[0], self.size[0] - column * self.tile[0])
            height = min(self.tile[1], self.size[1] - row * self.tile[1])
            if tile.shape[0] * shrink < height or tile.shape[1] * shrink < width or tile.shape[2:] != (3,):
                raise ValueError(f"a tile has the shape {tile.shape}")
        self._decodes = True
        return tile

    def _draw(self, finer: Level, index: int, shrink: int) -> Image:
        area, axes = self.areas(index)[0], []
        for axis in (0, 1):
            start, ratio = area[axis], self.scale[axis] / finer.scale[axis]
            length = min(self.tile[axis], self.size[axis] - start)
            axes.append(Axis(start * ratio, shrink * ratio, -(-length // shrink)))
        return resample(finer, axes[0], axes[1])

    def _anything_decodes(self) -> bool:
        if not self._decodes:
            stored = self.stored()
            for position in np.unique(np.linspace(0, len(stored) - 1, _PROBES).astype(int)):
                try:
                    if self._decode_whole(int(stored[position]), 1) is not None:
                        break
                except Exception:
                    continue
        return self._decodes
