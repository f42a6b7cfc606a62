"""PNG and JPEG files, decoded whole when opened. Pixels are taken as stored: an EXIF orientation is not applied."""

import io
import struct
from pathlib import Path

import numpy as np
import simplejpeg

from raypath.slides.pyramid import Image, Level, Pyramid, Window, check_size, on_white

_UM_PER_JFIF_UNIT = {1: 25_400, 2: 10_000}
_UM_PER_INCH = 25_400


class ArrayLevel(Level):
    def __init__(self, pixels: Image) -> None:
        super().__init__((pixels.shape[1], pixels.shape[0]), (1.0, 1.0))
        self._pixels = pixels

    def read(self, window: Window, shrink: int) -> Image:
        left, top, right, bottom = window
        return self._pixels[top:bottom, left:right].copy()


def open_plain(path: Path) -> Pyramid:
    """Open a PNG or JPEG of any depth and colour type. A damaged one raises its decoder's error."""
    data = path.read_bytes()
    return _open_png(path, data) if data.startswith(b"\x89PNG") else _open_jpeg(path, data)


def _open_jpeg(path: Path, data: bytes) -> Pyramid:
    height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    check_size(path, (width, height), (width, height))
    mpp_xy = None
    if data[6:11] == b"JFIF\0":
        unit, density_x, density_y = struct.unpack_from(">BHH", data, 13)
        if unit in _UM_PER_JFIF_UNIT and density_x and density_y:
            mpp_xy = (_UM_PER_JFIF_UNIT[unit] / density_x, _UM_PER_JFIF_UNIT[unit] / density_y)
    return Pyramid("jpeg", [ArrayLevel(simplejpeg.decode_jpeg(data))], mpp_xy)


def _open_png(path: Path, data: bytes) -> Pyramid:
    # Not PIL.Image.open, whose own limit on size is a global that cannot be set for one call.
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(io.BytesIO(data)) as image:
        check_size(path, image.size, image.size)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
            pixels = np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        elif image.has_transparency_data:
            pixels = on_white(np.asarray(image.convert("RGBA")))
        else:
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        dpi_x, dpi_y = image.info.get("dpi", (0, 0))
    mpp_xy = (_UM_PER_INCH / dpi_x, _UM_PER_INCH / dpi_y) if dpi_x and dpi_y else None
    return Pyramid("png", [ArrayLevel(pixels)], mpp_xy)
