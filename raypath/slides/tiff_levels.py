"""Decode the tiles or strips of a TIFF page."""

import struct
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

from raypath.errors import SlideError
from raypath.slides.depth import to_8_bits
from raypath.slides.pyramid import WHITE, Image, SharedFile, check_size, on_white
from raypath.slides.tiff_segments import (
    JPEG_2000_CODES,
    JPEG_CODES,
    SegmentDecoder,
    count_segments,
    page_size,
    segment_size,
)
from raypath.slides.tiled import TileCache, TiledLevel, decode_jpeg
from raypath.slides.unsupported import unsupported_variant

Scale = tuple[float, float]

_DEPTH_SAMPLES = 16  # tiles or strips, spread over a level
_SECOND_COMPONENT_STEP = 46  # where a JPEG 2000 codestream says how its colour is subsampled
_COLOUR_MODELS = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.YCBCR,
)


def jpeg_max_shrink(tile: tuple[int, int]) -> int:
    return next(shrink for shrink in (8, 4, 2, 1) if tile[0] % shrink == 0 and tile[1] % shrink == 0)


class PageLevel(TiledLevel):
    """Any page that tifffile decodes. `channels` is the page itself, or one page each for red, green and blue.

    `bits` is how many bits of a sample make white.
    """

    def __init__(self, file: SharedFile, channels: Sequence[TiffPage], scale: Scale, cache: TileCache) -> None:
        page = channels[0].keyframe
        size, tile = page_size(page), segment_size(page)
        check_size(file.path, size, tile)
        super().__init__(file.path, size, scale, tile, cache)
        _check_pixels(file, page)
        planes, count = count_segments(page, channels)
        self._file, self._page = file, page
        self._planes = [(channel, plane * count) for channel in channels for plane in range(planes)]
        self._colormap = page.colormap if page.photometric == PHOTOMETRIC.PALETTE else None
        self._decoder = SegmentDecoder(page)
        self.bits = page.bitspersample

    def stored(self) -> Sequence[int]:
        return np.flatnonzero(self.stored_grid()).tolist()

    def stored_grid(self) -> np.ndarray:
        """By row and column, whether the tile holds data."""
        return np.array(self._planes[0][0].databytecounts[: self.rows * self.columns], bool).reshape(self.rows, -1)

    def has_empty_tiles(self) -> bool:
        return 0 in self._planes[0][0].databytecounts

    def brightest(self) -> int:
        """The highest colour value in a sample of the tiles. 0 where values are not brightness."""
        stored = self.stored()
        if not stored or self._page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE):
            return 0
        brightest = 0
        for position in np.unique(np.linspace(0, len(stored) - 1, _DEPTH_SAMPLES).astype(int)):
            with suppress(ValueError, RuntimeError):  # a corrupt tile is reported when it is read
                if (samples := self._samples(stored[position])[0]) is not None:
                    colours = 3 if samples.shape[2] >= 3 else 1
                    brightest = max(brightest, int(samples[..., :colours].max()))
        return brightest

    def _samples(self, index: int) -> tuple[np.ndarray | None, bytes]:
        """A tile's values as stored, if it has any, and the bytes of its last plane."""
        planes = []
        for channel, first in self._planes:
            data = self._bytes(channel, first + index)
            if not data:
                return None, data
            planes.append(self._decoder(data, first + index, channel.jpegtables))
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2), data

    def decode(self, index: int, shrink: int) -> Image | None:
        samples, data = self._samples(index)
        if samples is None:
            return None
        rgb = self._to_rgb(samples)
        if _decodes_to_ycbcr(self._page, data):
            return np.asarray(cv2.cvtColor(rgb[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), np.uint8)
        return rgb

    def _bytes(self, channel: TiffPage, index: int) -> bytes:
        offset, count = channel.dataoffsets[index], channel.databytecounts[index]
        return self._file.read(offset, count) if offset and count else b""

    def _to_rgb(self, samples: np.ndarray) -> Image:
        page = self._page
        if self._colormap is not None:
            return (self._colormap.T >> (8 if self._colormap.max() > WHITE else 0)).astype(np.uint8)[samples[..., 0]]
        if page.bitspersample > 8:
            samples = to_8_bits(samples, self.bits)
        elif page.bitspersample < 8:
            samples = (samples.astype(np.uint16) * WHITE // (2**page.bitspersample - 1)).astype(np.uint8)
        colours = 3 if samples.shape[2] >= 3 else 1
        rgb = samples[..., :3] if colours == 3 else np.repeat(samples[..., :1], 3, axis=2)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            rgb = WHITE - rgb
        if samples.shape[2] > colours and page.extrasamples and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED:
            return on_white(np.dstack([rgb, samples[..., colours]]), page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)
        return rgb


class JpegLevel(PageLevel):
    """A page of 8-bit colour JPEG, handed straight to libjpeg-turbo."""

    def __init__(self, file: SharedFile, channels: Sequence[TiffPage], scale: Scale, cache: TileCache) -> None:
        super().__init__(file, channels, scale, cache)
        self.max_shrink = jpeg_max_shrink(self.tile)
        # Aperio's tiles do not say that they are RGB. An Adobe marker does, and yields to a tile's own markers.
        is_ycbcr = self._page.photometric == PHOTOMETRIC.YCBCR
        adobe = b"\xff\xee" + struct.pack(">H5sHHHB", 14, b"Adobe", 100, 0, 0, is_ycbcr)
        self._header = b"\xff\xd8" + adobe + (self._page.jpegtables or b"")[2:-2]

    def decode(self, index: int, shrink: int) -> Image | None:
        data = self._bytes(self._page, index)
        return decode_jpeg(self._header + data[2:], self.tile, shrink) if data else None

    def copy(self, row: int, column: int) -> bytes | None:
        """A stored tile as a JPEG file. None if it reaches past the level's edge, is unscanned, or does not decode."""
        if (column + 1) * self.tile[0] > self.size[0] or (row + 1) * self.tile[1] > self.size[1]:
            return None
        if row * self.columns + column in self._holes:
            return None
        jpeg = self._header + self._bytes(self._page, row * self.columns + column)[2:]
        try:
            # At its smallest scale the decoder still reads every code, so it finds the same damage.
            small = decode_jpeg(jpeg, self.tile, self.max_shrink)
        except ValueError:
            return None
        return jpeg if small.shape[1::-1] == tuple(side // self.max_shrink for side in self.tile) else None

    def bits_per_pixel(self) -> float:
        """Of the fuller tiles, which are those of tissue."""
        return 8 * float(np.quantile(self._page.databytecounts, 0.9)) / (self.tile[0] * self.tile[1])


def page_level(file: SharedFile, channels: Sequence[TiffPage], scale: Scale, cache: TileCache) -> PageLevel:
    page = channels[0].keyframe
    is_colour_jpeg = (
        page.compression == COMPRESSION.JPEG
        and (page.samplesperpixel, page.bitspersample, page.planarconfig) == (3, 8, PLANARCONFIG.CONTIG)
        and channels[0] is page
    )
    return (JpegLevel if is_colour_jpeg else PageLevel)(file, channels, scale, cache)


def _check_pixels(file: SharedFile, page: TiffPage) -> None:
    if page.compression not in TIFF.DECOMPRESSORS:
        raise unsupported_variant(
            file.path, f"compression {getattr(page.compression, 'name', page.compression)}", "TIFF"
        )
    colours = page.samplesperpixel - len(page.extrasamples)
    if page.dtype is None or page.dtype.kind not in "ub" or page.dtype.itemsize > 2:
        cause = f"its pixels are {page.dtype}"
    elif page.photometric not in _COLOUR_MODELS or page.samplesperpixel > 4 or colours == 2:
        cause = f"its {page.samplesperpixel} channels are not RGB or grey"
    else:
        return
    raise SlideError(f"{file.path}: {cause}, which is not supported. Export it as 8-bit RGB.")


def _decodes_to_ycbcr(page: TiffPage, data: bytes) -> bool:
    """Whether a tile is still YCbCr after decoding. Decoders convert JPEG, and JPEG 2000 if boxed or subsampled."""
    if page.compression in JPEG_2000_CODES:
        # Bio-Formats gives Aperio's code for YCbCr to tiles in RGB.
        by_code = page.compression == COMPRESSION.APERIO_JP2000_YCBC and page.description.startswith("Aperio")
        by_tag = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.APERIO_JP2000_RGB
        return (by_code or by_tag) and data.startswith(b"\xff\x4f\xff\x51") and data[_SECOND_COMPONENT_STEP] == 1
    return page.photometric == PHOTOMETRIC.YCBCR and page.compression not in JPEG_CODES
