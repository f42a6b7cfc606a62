import pytest
import timm
import torch
from safetensors.torch import save_file

from raypath.errors import UsageError
from raypath.models.encoder import load_encoder, to_bytes
from raypath.models.sources import new_encoder
from raypath.recipes.load import load_recipe

TILES = torch.randint(0, 256, (2, 70, 70, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def encoder_for(**network):
    return new_encoder(load_recipe("colorectal-tma", {"size": 70, "network": network}))


@pytest.mark.parametrize(
    ("network", "width"),
    [
        ({"encoder": "timm/resnet18.a1_in1k"}, 2 * (64 + 64 + 128 + 256)),
        ({"encoder": "facebook/dinov2-small"}, 2 * 384),
        ({"encoder": "test_vit", "pretrained": False}, 64),
        ({"encoder": "test_resnet", "pretrained": False, "pooling": "native"}, 96),
    ],
    ids=lambda value: value["encoder"] if isinstance(value, dict) else "",
)
def test_an_encoder_is_rebuilt_from_its_spec_and_weights_alone(tmp_path, network, width):
    spec, encoder = encoder_for(**network)
    (tmp_path / "weights").write_bytes(to_bytes(encoder))
    with torch.inference_mode():
        assert encoder(TILES).shape == (2, width) == (2, spec.width)
        assert torch.equal(load_encoder(spec, tmp_path / "weights")(TILES), encoder(TILES))


def test_a_local_weights_file_is_used_and_one_that_does_not_fit_is_refused(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, file := str(tmp_path / "mine.safetensors"))
    _, encoder = encoder_for(encoder="test_resnet", weights=file)
    assert torch.equal(encoder.body.model.conv1[0].weight, weights["conv1.0.weight"])
    with pytest.raises(UsageError, match="has no weights for"):
        encoder_for(weights=file)


def test_a_misspelt_name_suggests_the_nearest():
    with pytest.raises(UsageError, match="Did you mean 'resnet18'"):
        encoder_for(encoder="resnett18")
