"""Hamamatsu NDPI levels.

A level is one huge JPEG, cut by restart markers into independent runs that are only 8 or 16 px high. Decoding runs
one by one would spend the time on set-up, so a block of them is spliced into a small JPEG of its own.
"""

import struct

import numpy as np
from tifffile import TiffPage

from raypath.slides.pyramid import Image, SharedFile, check_size
from raypath.slides.tiff_levels import Scale
from raypath.slides.tiff_segments import page_size
from raypath.slides.tiled import TileCache, TiledLevel, decode_jpeg

_BLOCK_PX = (1024, 128)
_RESTART, _END = 0xD0, 0xD9
_FRAME_MARKERS = (0xC0, 0xC1)


class NdpiLevel(TiledLevel):
    """A page whose runs tifffile has listed as tiles."""

    max_shrink = 8

    def __init__(self, file: SharedFile, page: TiffPage, scale: Scale, cache: TileCache) -> None:
        size, self._run = page_size(page), (page.tilewidth, page.tilelength)
        check_size(file.path, size, self._run)
        self._block = (max(1, _BLOCK_PX[0] // self._run[0]), max(1, _BLOCK_PX[1] // self._run[1]))
        super().__init__(file.path, size, scale, (self._block[0] * self._run[0], self._block[1] * self._run[1]), cache)
        grid = (-(-size[1] // self._run[1]), size[0] // self._run[0])
        self._offsets = np.array(page.dataoffsets, np.int64).reshape(grid)
        self._counts = np.array(page.databytecounts, np.int64).reshape(grid)
        self._file = file
        header = page.jpegheader or b""
        position = 2
        while header[position + 1] not in _FRAME_MARKERS:
            position += 2 + int.from_bytes(header[position + 2 : position + 4], "big")
        self._before_size, self._after_size = header[: position + 5], header[position + 9 :]

    def decode(self, index: int, shrink: int) -> Image:
        row, column = divmod(index, self.columns)
        across, down = self._block
        block = np.s_[row * down : (row + 1) * down, column * across : (column + 1) * across]
        offsets, counts = self._offsets[block], self._counts[block]
        width, height = counts.shape[1] * self._run[0], counts.shape[0] * self._run[1]
        header = self._before_size + struct.pack(">HH", height, width) + self._after_size
        rows = map(self._file.read, offsets[:, 0].tolist(), counts.sum(axis=1).tolist())
        data = np.frombuffer(bytearray().join([header, *rows]), np.uint8)
        # Each run ends in its restart marker, and those must count up from 0 again.
        data[len(header) - 1 + counts.cumsum()] = _RESTART + np.arange(counts.size) % 8
        data[-1] = _END
        return decode_jpeg(data, (width, height), shrink)
