"""Cameras give 10, 12 or 14 bits, and files keep them in 16. Taken for 16 bits, such a slide is black."""

import numpy as np

from raypath.slides.pyramid import WHITE, Image

STORED_BITS = 16
_CAMERA_BITS = (8, 10, 12, 14)


def used_bits(brightest: int, stated: int | None = None) -> tuple[int, list[str]]:
    """How many of 16 bits make white, and a remark if that was worked out from the pixels.

    Glass is nearly white, so the brightest value tells. Converters state 16 whatever the camera gave.
    """
    if stated and _CAMERA_BITS[0] <= stated < STORED_BITS and brightest < 2**stated:
        return stated, []
    bits = next((bits for bits in _CAMERA_BITS if 0 < brightest < 2**bits), None)
    if bits is None:
        return STORED_BITS, []
    return bits, [f"Its 16-bit pixels were read as {bits}-bit: the brightest found is {brightest:,}."]


def to_8_bits(samples: np.ndarray, bits: int) -> Image:
    return np.minimum(samples >> (bits - 8), WHITE).astype(np.uint8)
