"""The faster gradient of depthwise convolutions, against PyTorch's own."""

import pytest
import torch
from torch import nn

from raypath.training.depthwise import fast_depthwise

LAYERS = {
    "ConvNeXt's": {"kernel_size": 7, "padding": 3},
    "uneven, without bias": {"kernel_size": (4, 5), "padding": (1, 2), "bias": False},
    "strided": {"kernel_size": 5, "padding": 2, "stride": 2},
    "mirrored": {"kernel_size": 5, "padding": 2, "padding_mode": "reflect"},
    "padded by name": {"kernel_size": 5, "padding": "same"},
}


@pytest.mark.parametrize("settings", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("size", [(3, 4), (17, 12)])
@pytest.mark.parametrize(("in_bf16", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_the_gradients_are_pytorchs(settings, size, in_bf16, tolerance):
    torch.manual_seed(0)
    layer = nn.Conv2d(6, 6, groups=6, **settings)
    maps = torch.randn(3, 6, *size).to(memory_format=torch.channels_last).requires_grad_()

    def gradients():
        with torch.autocast("cpu", enabled=in_bf16):
            loss = layer(maps).float().square().sum()
        return torch.autograd.grad(loss, [maps, *layer.parameters()])

    with fast_depthwise(layer, torch.device("cpu")):
        found = gradients()
    assert "forward" not in vars(layer)
    for ours, theirs in zip(found, gradients(), strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()
