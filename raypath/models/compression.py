"""What JPEG does to a batch of images, as a fixed number of tensor calls: colour at half size, and rounded cosines."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import torch
from torch.nn import functional

_BLOCK_PX = 8
_COLOUR_BLOCK_PX = 2 * _BLOCK_PX
_MID_GREY = 128
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


@dataclass(frozen=True)
class _Tables:
    """`cosines` has a block's 64 patterns as rows, and the steps have one number for each pattern."""

    to_ycbcr: torch.Tensor
    to_rgb: torch.Tensor
    cosines: torch.Tensor
    luma_steps: torch.Tensor
    chroma_steps: torch.Tensor


def compress(planes: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """`planes` (n, 3, height, width) are red, green and blue from 0 to 255.

    `strength` (n) is 1 for quality 50, 0.5 for 75 and 0.1 for 95. At 0 an image stays as it is.
    """
    tables = _tables(planes.device)
    height, width = planes.shape[2:]
    padded = functional.pad(planes, [0, -width % _COLOUR_BLOCK_PX, 0, -height % _COLOUR_BLOCK_PX], "replicate")
    ycbcr = _mixed(padded.sub_(_MID_GREY), tables.to_ycbcr)
    luma = _rounded(ycbcr[:, :1], strength[:, None] * tables.luma_steps, tables.cosines)
    rows = ycbcr[:, 1:, 0::2] + ycbcr[:, 1:, 1::2]
    halved = (rows[..., 0::2] + rows[..., 1::2]) / 4
    chroma = _rounded(halved, strength[:, None] * tables.chroma_steps, tables.cosines)
    chroma = functional.interpolate(chroma, scale_factor=2, mode="bilinear")
    compressed = _mixed(torch.cat([luma, chroma], 1), tables.to_rgb).add_(_MID_GREY)
    return planes.lerp(compressed[..., :height, :width], strength.sign()[:, None, None, None])


def _mixed(planes: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    return torch.bmm(matrix.expand(len(planes), 3, 3), planes.flatten(2)).view(planes.shape)


def _rounded(planes: torch.Tensor, steps: torch.Tensor, cosines: torch.Tensor) -> torch.Tensor:
    """With the amount of each pattern in each block rounded to its image's `steps` (n, 64)."""
    blocks = planes.unflatten(3, (-1, _BLOCK_PX)).unflatten(2, (-1, _BLOCK_PX)).transpose(3, 4)
    whole_steps = steps.round().clamp_(min=1)[:, None]
    amounts = blocks.reshape(len(planes), -1, _BLOCK_PX**2) @ cosines.T
    rounded = amounts.div_(whole_steps).round_().mul_(whole_steps)
    return (rounded @ cosines).view(blocks.shape).transpose(3, 4).reshape(planes.shape)


@cache  # without a limit, since a CUDA graph may hold their addresses
def _tables(device: torch.device) -> _Tables:
    along_a_side = cv2.dct(np.eye(_BLOCK_PX), flags=cv2.DCT_ROWS).T
    arrays = (_TO_YCBCR, np.linalg.inv(_TO_YCBCR), np.kron(along_a_side, along_a_side), *_standard_steps())
    return _Tables(*(torch.from_numpy(array.astype(np.float32)).to(device) for array in arrays))


def _standard_steps() -> list[np.ndarray]:
    """The JPEG standard's tables for luma and chroma, which Pillow writes unscaled at quality 50."""
    import io

    from PIL import Image, JpegImagePlugin

    file = io.BytesIO()
    Image.new("RGB", (_BLOCK_PX, _BLOCK_PX)).save(file, "JPEG", quality=50)
    file.seek(0)
    return [np.array(steps) for steps in JpegImagePlugin.JpegImageFile(file).quantization.values()]
