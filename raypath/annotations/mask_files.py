"""The stored values of a label mask, a tile at a time.

Only the finest level of a pyramid is read. Writers often average the others, which invents classes along borders.
"""

import io
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raypath.annotations.base import refused
from raypath.slides.pyramid import SharedFile, check_size

MAX_VALUE = 65_535
_FIX = "Save the mask as a grey PNG or a losslessly compressed TIFF, with one value for each class."


@dataclass(frozen=True)
class MaskFile:
    """Tiles numbered in row-major order. `stored` gives the bytes of one, and `decode` turns them into values."""

    size: tuple[int, int]
    tile: tuple[int, int]
    stored: Callable[[int], bytes]
    decode: Callable[[bytes, int], np.ndarray]
    close: Callable[[], None] = lambda: None


def open_mask(path: Path) -> MaskFile:
    """Open a PNG or TIFF. A damaged one raises its decoder's error."""
    with path.open("rb") as file:
        is_png = file.read(4) == b"\x89PNG"
    return _open_png(path) if is_png else _open_tiff(path)


def _open_png(path: Path) -> MaskFile:
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(io.BytesIO(path.read_bytes())) as image:
        check_size(path, image.size, image.size)
        if image.tile and image.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B", "L;2", "L;4"):
            raise refused(path, "its bit depth is not supported, as Pillow would rescale the values", _FIX)
        values = _values(path, np.atleast_3d(np.asarray(image)))
        return MaskFile(image.size, image.size, lambda index: b"whole", lambda data, index: values)


def _open_tiff(path: Path) -> MaskFile:
    from tifffile import TiffFile

    from raypath.slides.tiff import whole_pages
    from raypath.slides.tiff_segments import JPEG_CODES, SegmentDecoder, count_segments, page_size, segment_size

    with ExitStack() as cleanup, TiffFile(path) as tiff:
        file = SharedFile(path)
        cleanup.callback(file.close)
        pages = whole_pages(tiff, file)
        page = max(pages, key=lambda one: one.imagewidth * one.imagelength)
        size, tile = page_size(page), segment_size(page)
        check_size(path, size, tile)
        if page.compression in JPEG_CODES:
            raise refused(path, "it is compressed as JPEG, which changes the values of a mask", _FIX)
        if sum(one.shape == page.shape for one in pages) > 1 or page.samplesperpixel > 4:
            raise refused(path, "it has several planes, and a mask has one", _FIX)
        planes, count = count_segments(page, [page])
        offsets, lengths, decoder = page.dataoffsets, page.databytecounts, SegmentDecoder(page)
        cleanup.pop_all()

    def plane(index: int) -> bytes:
        return file.read(offsets[index], min(lengths[index], file.size)) if offsets[index] else b""

    def stored(index: int) -> bytes:
        return b"".join(map(plane, range(index, planes * count, count)))

    def decode(data: bytes, index: int) -> np.ndarray:
        pieces = []
        for number in range(index, planes * count, count):
            piece, data = data[: lengths[number]], data[lengths[number] :]
            pieces.append(decoder(piece, number))
        return _values(path, np.concatenate(pieces, axis=2))

    return MaskFile(size, tile, stored, decode, file.close)


def _values(path: Path, samples: np.ndarray) -> np.ndarray:
    """The first channel. The other colours must be empty or repeat it, or classes that differ in them would merge."""
    values = samples[..., 0]
    for other in (1, 2) if samples.shape[2] >= 3 else ():
        if samples[..., other].any() and not np.array_equal(samples[..., other], values):
            raise refused(path, "it is a colour picture, and a mask holds its values in grey or in red alone", _FIX)
    if values.dtype.kind == "b" or values.dtype == np.uint8:
        return np.ascontiguousarray(values, np.uint8)
    if not ((values >= 0) & (values <= MAX_VALUE) & (values == np.floor(values))).all():
        raise refused(path, f"its values are not whole numbers from 0 to {MAX_VALUE:,}", _FIX)
    return values.astype(np.uint16)
