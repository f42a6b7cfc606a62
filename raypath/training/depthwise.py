"""A faster gradient for the weights of wide depthwise convolutions, such as ConvNeXt's, on x86 processors.

PyTorch has a fast kernel for it only up to 3 × 3, and spends a quarter of a ConvNeXt's training step without one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_WIDEST_FAST_KERNEL = 3


@contextmanager
def fast_depthwise(network: nn.Module, device: torch.device) -> Iterator[None]:
    """For this time only, so that the network is stored and exported as it was built."""
    is_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    layers = [layer for layer in network.modules() if is_x86 and _is_slow(layer)]
    for layer in layers:
        layer.forward = partial(_convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _is_slow(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d:  # a subclass may pad or scale in its own way
        return False
    is_depthwise = layer.groups == layer.in_channels == layer.out_channels
    is_plain = layer.stride == layer.dilation == (1, 1) and layer.padding_mode == "zeros"
    is_wide = min(layer.kernel_size) > _WIDEST_FAST_KERNEL
    return is_depthwise and is_plain and is_wide and isinstance(layer.padding, tuple) and layer.weight.requires_grad


def _convolve(layer: nn.Module, maps: torch.Tensor) -> torch.Tensor:
    return _Depthwise.apply(maps, layer.weight, layer.bias, layer.padding)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.bfloat16)  # only under autocast
    def forward(
        context: Any, maps: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, padding: tuple[int, int]
    ) -> torch.Tensor:
        context.save_for_backward(maps, weight)
        context.padding = padding
        return functional.conv2d(maps, weight, bias, padding=padding, groups=len(weight))

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(context: Any, slope: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        maps, weight = context.saved_tensors
        needs_maps, _, needs_bias, _ = context.needs_input_grad
        of_maps = of_bias = None
        if needs_maps:
            of_maps = functional.conv_transpose2d(slope, weight, padding=context.padding, groups=len(weight))
        if needs_bias:
            of_bias = slope.sum((0, 2, 3))
        return of_maps, _weight_slope(maps, slope, context.padding), of_bias, None


def _weight_slope(maps: torch.Tensor, slope: torch.Tensor, padding: tuple[int, int]) -> torch.Tensor:
    """Each channel of each image, convolved with its own slope. That is a depthwise convolution too, and so fast."""
    images, channels = maps.shape[:2]
    side_by_side = maps.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)  # as one image, with channels last
    kernels = slope.flatten(0, 1)[:, None]
    by_image = functional.conv2d(side_by_side, kernels, padding=padding, groups=images * channels)
    return by_image[0].unflatten(0, (images, channels, 1)).sum(0)
