"""Weights and their scaling, against what timm and Transformers compute themselves. Every network here is generated."""

import json

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from raypath.errors import UsageError
from raypath.models.encoder import build_encoder, load_encoder, to_bytes
from raypath.models.notes import encoder_notes
from raypath.models.sources import new_encoder
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe

TILES = torch.randint(0, 256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
SCALING = {"mean": [0.7, 0.5, 0.6], "std": [0.2, 0.3, 0.1]}


def recipe_with(**network):
    return load_recipe("colorectal-tma", {"size": 32, "network": network})


def encoder_for(**network):
    return new_encoder(recipe_with(**network))


def scaled(mean, std):
    return ((TILES / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


def timm_folder(folder, weights, **config):
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "test_vit", **config}))
    return str(folder)


@pytest.fixture
def layer_scaled():
    return timm.create_model("test_vit", img_size=32, init_values=0.3, num_classes=0).eval()


def test_layer_scale_is_refused_until_the_architecture_has_it_and_then_gives_the_networks_features(
    layer_scaled, tmp_path
):
    torch.save(layer_scaled.state_dict(), file := str(tmp_path / "pytorch_model.bin"))
    folder = timm_folder(tmp_path / "hub", layer_scaled.state_dict(), pretrained_cfg=SCALING)
    for source in ({"encoder": "test_vit", "weights": file, **SCALING}, {"encoder": folder}):
        with pytest.raises(UsageError, match=r"no place for: blocks.0.ls1.gamma.*init_values=1e-5"):
            encoder_for(**source)
        spec, encoder = encoder_for(**source, arguments={"init_values": "1e-5"})
        (tmp_path / "stored").write_bytes(to_bytes(encoder))
        found = load_encoder(spec, tmp_path / "stored")(TILES)
        assert torch.allclose(found, layer_scaled(scaled(**SCALING)), atol=1e-5)


def test_a_file_wins_over_the_weights_of_a_hub_folder_and_may_hold_a_classifier(tmp_path):
    theirs, mine = (timm.create_model("test_vit", img_size=32, num_classes=7).state_dict() for _ in range(2))
    folder = timm_folder(tmp_path / "hub", theirs, pretrained_cfg=SCALING)
    save_file(mine, file := str(tmp_path / "mine.safetensors"))
    spec, encoder = encoder_for(encoder=folder, weights=file)
    assert torch.equal(encoder.body.pos_embed, mine["pos_embed"])
    (note,) = encoder_notes(recipe_with(encoder=folder, weights=file), spec, encoder)
    assert "mean [0.7, 0.5, 0.6] and the spread [0.2, 0.3, 0.1]" in note


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bn1.bias": None}, "no weights for bn1.bias"),
        ({"bn1.running_var": None}, "no weights for bn1.running_var"),
        ({"bn1.bias": torch.zeros(3)}, "other shapes than test_resnet for bn1.bias"),
        ({"layer9.weight": torch.zeros(3)}, "no place for: layer9.weight"),
    ],
)
def test_a_file_that_differs_in_one_key_is_refused(changes, message, tmp_path):
    weights = timm.create_model("test_resnet").state_dict() | changes
    save_file({key: one for key, one in weights.items() if one is not None}, file := str(tmp_path / "w.safetensors"))
    with pytest.raises(UsageError, match=message):
        encoder_for(encoder="test_resnet", weights=file)


@pytest.mark.parametrize("name", ["junk.pt", "junk.safetensors"])
def test_a_junk_file_is_refused(name, tmp_path):
    (tmp_path / name).write_text("junk")
    folder = timm_folder(tmp_path / "hub", {}, pretrained_cfg=SCALING)
    for encoder in ("test_resnet", folder):
        with pytest.raises(UsageError, match=f"{name} is damaged"):
            encoder_for(encoder=encoder, weights=str(tmp_path / name))


def test_a_timm_folder_that_states_no_scaling_is_refused(tmp_path):
    with pytest.raises(UsageError, match="lacks mean or std"):
        encoder_for(encoder=timm_folder(tmp_path / "hub", {}, pretrained_cfg={}))


@pytest.fixture
def with_registers(tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 16}
    config = transformers.Dinov2WithRegistersConfig(num_register_tokens=4, **shape)
    classifier = transformers.Dinov2WithRegistersForImageClassification(config).eval()
    classifier.save_pretrained(tmp_path)
    return classifier.base_model


@pytest.mark.parametrize(
    ("processor", "given", "expected"),
    [
        (None, SCALING, SCALING),
        ({"image_mean": SCALING["mean"], "image_std": SCALING["std"]}, {}, SCALING),
        ({"image_mean": [0.1] * 3, "image_std": SCALING["std"]}, {"mean": SCALING["mean"]}, SCALING),
        ({"image_mean": [0.1] * 3, "image_std": [0.1] * 3, "do_normalize": False}, {}, {"mean": 0.0, "std": 1.0}),
        ({"image_mean": 1, "image_std": 1, "rescale_factor": 2 / 255}, {}, {"mean": 0.5, "std": 0.5}),
    ],
)
def test_transformers_gives_the_class_token_and_the_mean_of_the_patches_alone(
    with_registers, processor, given, expected, tmp_path
):
    if processor:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    spec, encoder = encoder_for(encoder=str(tmp_path), **given)
    (tmp_path / "stored").write_bytes(to_bytes(encoder))
    tokens = with_registers(scaled(**expected)).last_hidden_state
    four_patches = tokens[:, -4:].mean(1)
    found = load_encoder(spec, tmp_path / "stored")(TILES)
    assert torch.allclose(found, torch.cat([tokens[:, 0], four_patches], 1), atol=1e-5)


def test_a_stored_model_that_averaged_its_registers_still_does(with_registers, tmp_path):
    spec, encoder = encoder_for(encoder=str(tmp_path), **SCALING)
    (tmp_path / "stored").write_bytes(to_bytes(encoder))
    spec = NetworkSpec(**{name: value for name, value in spec.to_json().items() if name != "first_patch"})
    tokens = with_registers(scaled(**SCALING)).last_hidden_state
    assert torch.allclose(load_encoder(spec, tmp_path / "stored")(TILES)[:, 16:], tokens[:, 1:].mean(1), atol=1e-5)


@pytest.mark.usefixtures("with_registers")
def test_a_transformers_folder_without_its_scaling_or_all_its_weights_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"no preprocessor_config.json.*network\.mean"):
        encoder_for(encoder=str(tmp_path))
    with pytest.raises(UsageError, match=r"Leave out network\.stages"):
        encoder_for(encoder=str(tmp_path), stages=[0], **SCALING)
    with pytest.raises(UsageError, match="no place for"):
        encoder_for(encoder=str(tmp_path), arguments={"qkv_bias": False}, **SCALING)
    weights = load_file(tmp_path / "model.safetensors")
    kept = {key: one.clone() for key, one in weights.items() if "layer_scale1" not in key}
    save_file(kept, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(UsageError, match=r"no weights for .*layer_scale1"):
        encoder_for(encoder=str(tmp_path), **SCALING)


def test_the_papers_vgg_drops_half_after_each_fully_connected_layer_and_only_in_training():
    narrow = {"encoder": "vgg11", "pretrained": False, "input_size": 32, "arguments": {"mlp_ratio": 0.125}}
    spec, _ = new_encoder(load_recipe("nguyen2021", {"network": narrow}))
    encoder, ran = build_encoder(spec), []
    for layer in encoder.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.register_forward_hook(lambda layer, *_: ran.append(layer.p))
    encoder.train()(TILES)
    assert ran == [0.5, 0.5]
    assert torch.equal(encoder.eval()(TILES), encoder(TILES))
