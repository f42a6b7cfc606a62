"""PNG and JPEG files, decoded whole when opened. Pixels are taken as stored: an EXIF orientation is not applied."""

import io
import struct
from pathlib import Path

import numpy as np
import simplejpeg

from raypath.slides.depth import STORED_BITS, to_8_bits, used_bits
from raypath.slides.pyramid import Image, Level, Pyramid, Window, check_size, on_white

_UM_PER_JFIF_UNIT = {1: 25_400, 2: 10_000}
_UM_PER_INCH = 25_400
_PNG_DEPTH_AT = 24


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
        remarks: list[str] = []
        if data[_PNG_DEPTH_AT] == STORED_BITS:  # Pillow would clip grey, and keep only the top 8 bits of colour
            pixels, remarks = _deep_png(data)
        elif image.has_transparency_data:
            pixels = on_white(np.asarray(image.convert("RGBA")))
        else:
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        dpi_x, dpi_y = image.info.get("dpi", (0, 0))
    mpp_xy = (_UM_PER_INCH / dpi_x, _UM_PER_INCH / dpi_y) if dpi_x and dpi_y else None
    return Pyramid("png", [ArrayLevel(pixels)], mpp_xy, remarks=remarks)


def _deep_png(data: bytes) -> tuple[Image, list[str]]:
    from imagecodecs import png_decode

    samples = np.atleast_3d(png_decode(data))
    colours = 3 if samples.shape[2] >= 3 else 1
    bits, remarks = used_bits(int(samples[..., :colours].max()))
    pixels = to_8_bits(samples, bits)
    rgb = np.repeat(pixels[..., :colours], 3 // colours, axis=2)
    return on_white(np.dstack([rgb, pixels[..., colours]])) if pixels.shape[2] > colours else rgb, remarks
