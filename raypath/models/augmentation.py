"""Make the changes that `changes.py` draws, on whole batches of RGB uint8 images of shape (n, height, width, 3).

On any device this is a fixed number of tensor calls, whose shapes depend on no value, so a CUDA graph can hold it.
Call it outside autocast: bf16 cannot tell all 256 values apart after arithmetic.
"""

from functools import cache

import cv2
import numpy as np
import torch
from torch.nn import functional

from raypath.models.arrays import Array, beside
from raypath.models.changes import Changes
from raypath.models.compression import compress
from raypath.slides.resample import interpolation_for

_WHITE = 255


def augment(images: torch.Tensor, changes: Changes, size_px: int | None = None) -> torch.Tensor:
    """The changed images. `size_px` is their side, if the placement cuts them from larger ones."""
    arrays = {name: beside(images, array) for name, array in changes.arrays().items()}
    if not arrays or not len(images):
        return images
    planes = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    if "placement" in arrays:
        planes = _place(planes, arrays["placement"], size_px or images.shape[1], changes)
    if "stain" in arrays:
        planes = _restain(planes, arrays["stain"])
    if "colour" in arrays:
        planes = _recolour(planes, arrays["colour"], arrays.get("of_mean"))
    if _is_needed(changes.coarseness):
        planes = _coarsen(planes, arrays["coarseness"])
    if "blur" in arrays:
        planes = _refocus(planes, arrays["blur"], arrays.get("sharpness"))
    if _is_needed(changes.noise):
        planes.addcmul_(_grain(planes.shape[1:], planes.device), arrays["noise"][:, None, None, None])
    if _is_needed(changes.compression):
        planes = compress(planes.clamp_(0, _WHITE), arrays["compression"])
    return _as_images(planes)


def follow(labels: torch.Tensor, changes: Changes, size_px: int | None = None) -> torch.Tensor:
    """uint8 labels of shape (n, height, width), placed as `augment` places their images. White glass is class 0."""
    if changes.placement is None:
        return labels
    placement = beside(labels, changes.placement)
    placed = _sample(labels[:, None].float(), placement, size_px or labels.shape[1], "nearest", changes.mirrored)
    return placed[:, 0].to(torch.uint8)


def resize(images: torch.Tensor, size_px: int) -> torch.Tensor:
    """Square images at another size, as `inputs.resized` gives them."""
    if images.shape[1] == size_px:
        return images
    weights = _resize_weights(images.shape[1], size_px, images.device)
    rows = (weights @ images.flatten(2).float()).unflatten(2, (-1, 3))
    return _as_images(rows.permute(0, 3, 1, 2).contiguous() @ weights.T)


@cache  # without a limit, since a CUDA graph may hold the address of one
def _resize_weights(old_px: int, new_px: int, device: torch.device) -> torch.Tensor:
    """How much each old row counts in each new row. Resizing is linear, so OpenCV tells by resizing the identity."""
    how = interpolation_for(new_px / old_px)
    weights = cv2.resize(np.eye(old_px, dtype=np.float32), (old_px, new_px), interpolation=how)
    return torch.from_numpy(weights).to(device)


def _is_needed(strengths: Array | None) -> bool:
    """A few views often leave a change out altogether. A training step has tensors, and must not read their values."""
    if isinstance(strengths, np.ndarray):
        return bool(strengths.any())
    return strengths is not None


def _as_images(planes: torch.Tensor) -> torch.Tensor:
    values = planes.clamp_(0, _WHITE).round_().to(torch.uint8)
    return torch.stack(values.unbind(1), dim=3)


def _sample(planes: torch.Tensor, placement: torch.Tensor, size_px: int, how: str, mirrored: bool) -> torch.Tensor:
    """Past their edges the planes are mirrored, or else 0.

    PyTorch wants positions from -1 to 1. To mirror as OpenCV does, those must be the centres of the outermost pixels.
    Otherwise they are their outer edges, which keeps a GPU on the same kernel for both, and off cuDNN's.
    """
    height, width = planes.shape[2:]
    inset_px = 0.5 if mirrored else 0.0
    x_scale, y_scale = (2 / (side_px - 2 * inset_px) for side_px in (width, height))
    from_end = torch.cat([placement[..., :2], placement[..., 2:] + (0.5 - inset_px)], dim=2)
    scaled = torch.stack([from_end[:, 0] * x_scale, from_end[:, 1] * y_scale], dim=1)
    per_column, per_row, offset = scaled[..., None, None].unbind(2)
    steps = torch.arange(size_px, dtype=placement.dtype, device=placement.device)
    # Not as a matrix product, since TF32 would round a position in 1024 px to half a pixel.
    grid = per_column * steps + (per_row * steps[:, None] + (offset - 1))
    border = "reflection" if mirrored else "zeros"
    return functional.grid_sample(planes, grid.permute(0, 2, 3, 1), how, border, align_corners=mirrored)


def _place(planes: torch.Tensor, placement: torch.Tensor, size_px: int, changes: Changes) -> torch.Tensor:
    mode = "bicubic" if changes.cubic else "bilinear"
    if changes.mirrored:
        placed = _sample(planes, placement, size_px, mode, mirrored=True)
    else:  # PyTorch pads with 0 only, so white is made 0 meanwhile
        placed = _sample(planes.sub_(_WHITE), placement, size_px, mode, mirrored=False).add_(_WHITE)
    return placed.clamp_(0, _WHITE) if changes.cubic else placed  # it overshoots at edges


def _mix(planes: torch.Tensor, linear: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
    """Each image's channels times its matrix (3, 3), plus its offset (3)."""
    return torch.bmm(linear, planes.flatten(2)).add_(offset[..., None]).view(planes.shape)


def _restain(planes: torch.Tensor, stain: torch.Tensor) -> torch.Tensor:
    """Optical density is minus the logarithm of the share of light that passes. That share is never 0."""
    levels = _WHITE + 1
    log_light = planes.add_(1).div_(levels).log_()
    light = _mix(log_light, stain[..., :3], -stain[..., 3]).exp_()
    return light.mul_(levels).sub_(1).clamp_(0, _WHITE)


def _recolour(planes: torch.Tensor, colour: torch.Tensor, of_mean: torch.Tensor | None) -> torch.Tensor:
    offset = colour[..., 3]
    if of_mean is not None:
        offset = offset + (planes.mean((2, 3)) * of_mean).sum(1, keepdim=True)
    return _mix(planes, colour[..., :3], offset).clamp_(0, _WHITE)


def _coarsen(planes: torch.Tensor, coarseness: torch.Tensor) -> torch.Tensor:
    halved = functional.avg_pool2d(planes, 2, ceil_mode=True)
    enlarged = functional.interpolate(halved, scale_factor=2, mode="bicubic")
    return planes.lerp_(enlarged[..., : planes.shape[2], : planes.shape[3]], coarseness[:, None, None, None])


@cache  # without a limit, since a CUDA graph may hold the address of one
def _grain(shape: torch.Size, device: torch.device) -> torch.Tensor:
    """All images get one pattern of noise, so that batches change nothing. Their tissue lies elsewhere under it."""
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32)).to(device)


def _refocus(planes: torch.Tensor, blur: torch.Tensor, sharpness: torch.Tensor | None) -> torch.Tensor:
    """Each image has its own kernel. To sum shifted copies is several times as fast as a grouped convolution."""
    taps = blur.shape[1]
    weights = blur[:, :, None, None, None].unbind(1)
    blurred = functional.pad(planes, [taps // 2] * 4, "reflect")
    for axis in (2, 3):
        shifted = [blurred.narrow(axis, offset, planes.shape[axis]) for offset in range(taps)]
        blurred = shifted[0] * weights[0]
        for copy, weight in zip(shifted[1:], weights[1:], strict=True):
            blurred.addcmul_(copy, weight)
    if sharpness is None:
        return blurred
    return blurred.lerp_(planes, sharpness.reshape(len(planes), -1, 1, 1))
