"""The tiles or strips of a TIFF page. Decoding notices one that ends early, which tifffile would fill up with black."""

from collections.abc import Sequence

import imagecodecs
import numpy as np
from tifffile import FILLORDER, PLANARCONFIG, PREDICTOR, TIFF, TiffPage

# TIFF's codes of compressions.
JPEG_CODES = {6, 7, 33007, 34892}
JPEG_2000_CODES = {33003, 33004, 33005, 34712}
_FAX_CODES = {2, 3, 4}


def page_size(page: TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def segment_size(page: TiffPage) -> tuple[int, int]:
    """The width and height of a tile, or of a strip."""
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, min(page.rowsperstrip, page.imagelength)


def count_segments(page: TiffPage, listing: Sequence[TiffPage]) -> tuple[int, int]:
    """How many planes the page has, and how many tiles or strips each.

    `listing` are the pages that share its layout. Raises ValueError if one of them lists fewer.
    """
    (width, height), (across, down) = page_size(page), segment_size(page)
    planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
    count = -(-width // across) * -(-height // down)
    if any(min(len(one.dataoffsets), len(one.databytecounts)) < planes * count for one in listing):
        raise ValueError(f"its header claims {width:,} × {height:,} px but lists too few tiles")
    return planes, count


class SegmentDecoder:
    """Make it while the page's file is open, since tifffile reads from the file to choose a decoder."""

    def __init__(self, page: TiffPage) -> None:
        self._page, self._decode = page, page.decode
        samples = page.samplesperpixel if page.planarconfig == PLANARCONFIG.CONTIG else 1
        columns, rows = segment_size(page)
        self._shape = (rows, columns, samples)
        # An image codec knows its own size, and fails if the data is short.
        self._is_image_codec = page.compression in TIFF.IMAGE_COMPRESSIONS or page.compression in _FAX_CODES
        self._is_plain = (
            page.dtype in (np.uint8, np.uint16)
            and page.bitspersample in (8, 16)
            and page.predictor in (PREDICTOR.NONE, PREDICTOR.HORIZONTAL)
            and not page.is_subsampled
        )

    def __call__(self, data: bytes, index: int, jpegtables: bytes | None = None) -> np.ndarray:
        """Samples of shape (height, width, samples), which may be cropped at an edge. Raises if they are corrupt."""
        if self._is_image_codec:
            return np.asarray(self._decode(data, index, jpegtables=jpegtables)[0])[0]
        page, whole_bytes = self._page, self._bytes_of(self._shape)
        packed = imagecodecs.bitorder_decode(data) if page.fillorder == FILLORDER.LSB2MSB else data
        raw = TIFF.DECOMPRESSORS[page.compression](packed, out=whole_bytes * page.tiledepth)
        if self._is_plain and len(raw) >= whole_bytes:  # the usual case, which is not worth decompressing twice
            return self._plain_samples(raw[:whole_bytes])
        segment = np.asarray(self._decode(data, index)[0])[0]
        if len(raw) < self._bytes_of(segment.shape):
            raise ValueError(f"a tile ends after {len(raw):,} of its {self._bytes_of(segment.shape):,} bytes")
        return segment

    def _plain_samples(self, raw: bytes) -> np.ndarray:
        native = np.dtype(self._page.dtype)
        stored = np.frombuffer(raw, native.newbyteorder(self._page.parent.byteorder))
        samples = stored.astype(native, copy=False).reshape(self._shape)
        return imagecodecs.delta_decode(samples, axis=1) if self._page.predictor == PREDICTOR.HORIZONTAL else samples

    def _bytes_of(self, shape: tuple[int, ...]) -> int:
        height, width, samples = shape
        return height * -(-width * samples * self._page.bitspersample // 8)
