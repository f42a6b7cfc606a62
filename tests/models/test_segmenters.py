import numpy as np
import torch

from raypath.inference.backends import open_backend
from raypath.models.encoder import to_bytes
from raypath.models.sources import new_encoder
from raypath.recipes.load import load_recipe


def test_the_papers_network_has_its_shape_and_glorot_weights():
    spec, network = new_encoder(load_recipe("ambrosini2020"))
    with torch.inference_mode():
        probabilities, _ = network(torch.zeros(1, 256, 128, 3, dtype=torch.uint8))
    assert (spec.stride, probabilities.shape) == (32, (1, 7, 8, 4))
    assert torch.allclose(probabilities.sum(1), torch.ones(1))
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)]
    assert sum(layer.kernel_size == (3, 3) for layer in layers) == 12
    assert [layer.out_channels for layer in layers if layer.stride == layer.kernel_size == (2, 2)] == [
        16,
        32,
        64,
        128,
        256,
    ]
    widest = max(layers, key=lambda layer: layer.weight.numel()).weight
    assert 0.99 < widest.abs().max() / (6 / (2 * 256 * 9)) ** 0.5 <= 1


def test_the_fast_back_end_agrees_with_pytorch_on_windows_of_any_shape(tmp_path):
    spec, network = new_encoder(load_recipe("cribriform", {"network.pretrained": False, "size": 64}))
    (tmp_path / "weights").write_bytes(to_bytes(network))
    fast, exact = (open_backend(spec, tmp_path / "weights", 1, exact) for exact in (False, True))
    window = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)
    assert fast.forward(window)[0].shape == (1, 7, 48, 80)
    np.testing.assert_allclose(fast.forward(window)[0], exact.forward(window)[0], atol=1e-4)
