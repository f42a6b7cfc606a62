"""Each foundation model against its published loader, on a twin: a narrow network of one block, with random weights.

The twins' configurations and the loaders are written out here from the cards, and not taken from raypath's table.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked

from raypath.errors import RaypathError, UsageError
from raypath.inference import graphs
from raypath.inference.backends import open_backend
from raypath.models import encoder as encoders
from raypath.models.encoder import build_encoder, load_encoder, to_bytes, with_layers
from raypath.models.notes import encoder_notes
from raypath.models.sources import new_encoder
from raypath.models.spec import NetworkSpec
from raypath.models.weights import without_weights
from raypath.recipes.foundation import foundation_models
from raypath.recipes.load import load_recipe, with_encoder_geometry
from raypath.recipes.schema import Recipe
from raypath.reports.methods import methods
from raypath.reports.model_card import model_card
from raypath.tasks.embedding.slide_recipe import slide_recipe

TILES = torch.randint(0, 256, (2, 224, 224, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
HALVES = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
BIOPTIMUS = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
TINY = {"depth": 1, "embed_dim": 48, "num_heads": 2}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
VIRCHOW = {"img_size": 224, "init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": "", "dynamic_img_size": True}
UNI2 = {"img_size": 224, "patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536, "init_values": 1e-5}
UNI2 |= {"mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8, "dynamic_img_size": True} | SWIGLU
GIGAPATH = {"img_size": 224, "patch_size": 16, "embed_dim": 1536, "depth": 40, "num_heads": 24, "init_values": 1e-5}
GIGAPATH |= {"mlp_ratio": 5.33334}
COMMIT = "0" * 40
DYNAMIC = {"dynamic_img_size": True}


@dataclass
class Card:
    architecture: str
    scaling: dict
    millions: float
    call: dict = field(default_factory=dict)  # what the card passes to timm
    config: dict = field(default_factory=dict)  # what config.json adds
    first_patch: int = 0  # where the card appends the mean patch

    def features(self, output):
        if output.ndim == 2:
            return output
        if not self.first_patch:
            return output[:, 0]
        return torch.cat([output[:, 0], output[:, self.first_patch :].mean(1)], 1)

    def pixels(self):
        mean, std = (torch.tensor(self.scaling[key]) for key in ("mean", "std"))
        return ((TILES / 255 - mean) / std).permute(0, 3, 1, 2)


IN_TIMM = {
    "UNI": Card("vit_large_patch16_224", IMAGENET, 303.4, {"init_values": 1e-5} | DYNAMIC),
    "UNI2-h": Card("vit_giant_patch14_224", IMAGENET, 681.4, UNI2),
    "Virchow": Card("vit_huge_patch14_224", IMAGENET, 631.2, SWIGLU, VIRCHOW, first_patch=1),
    "Virchow2": Card("vit_huge_patch14_224", IMAGENET, 631.2, SWIGLU, VIRCHOW | {"reg_tokens": 4}, first_patch=5),
    "H-optimus-0": Card("vit_giant_patch14_reg4_dinov2", BIOPTIMUS, 1134.8, {"init_values": 1e-5, "img_size": 224}),
    "Prov-GigaPath": Card("vit_giant_patch14_dinov2", IMAGENET, 1135.0, config=GIGAPATH),
    "kaiko-vits16": Card("vit_small_patch16_224", HALVES, 21.7, DYNAMIC),
    "kaiko-vits8": Card("vit_small_patch8_224", HALVES, 21.7, DYNAMIC),
    "kaiko-vitb16": Card("vit_base_patch16_224", HALVES, 85.8, DYNAMIC),
    "kaiko-vitb8": Card("vit_base_patch8_224", HALVES, 85.8, DYNAMIC),
    "kaiko-vitl14": Card("vit_large_patch14_reg4_dinov2", HALVES, 303.2, DYNAMIC),  # its weights are for 518 px
}
LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "patch_size": 16, "image_size": 224}
GIANT = {"hidden_size": 1536, "num_hidden_layers": 40, "num_attention_heads": 24, "patch_size": 14, "image_size": 518}
IN_TRANSFORMERS = {
    "Phikon": Card("vit", IMAGENET, 85.8, {"add_pooling_layer": False}),
    "Phikon-v2": Card("dinov2", IMAGENET, 303.4, config=LARGE),
    "Midnight": Card("dinov2", HALVES, 1136.5, config=GIANT | {"use_swiglu_ffn": True}, first_patch=1),
}


def recipe_with(settings=None, **network):
    return load_recipe("colorectal-tma", {"mpp": 0.5, "size": 224, "network": network} | (settings or {}))


def stirred(network):
    """As built, LayerScale would silence each block, and the class and register tokens would be nearly 0."""
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return network.eval()


def timm_twin(name, folder):
    """Writes it in the hub's layout, and returns the features that its card's loader gives."""
    card = IN_TIMM[name]
    folder.mkdir(parents=True, exist_ok=True)
    network = timm.create_model(card.architecture, num_classes=0, **card.config | card.call | TINY)
    weights = stirred(network).state_dict()
    if name.startswith("kaiko"):
        save_file(weights, folder / "model.safetensors")
    else:
        torch.save(weights, folder / "pytorch_model.bin")
    stated = {"num_classes": 0, "input_size": [3, 224, 224], **IMAGENET}  # some copies state the wrong scaling
    config = {"architecture": card.architecture, "model_args": card.config | TINY, "pretrained_cfg": stated}
    (folder / "config.json").write_text(json.dumps(config))
    published = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **card.call | TINY).eval()
    return card.features(published(card.pixels()))


def transformers_twin(name, folder):
    card = IN_TRANSFORMERS[name]
    tiny = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(card.architecture, **card.config | tiny)
    stirred(transformers.AutoModel.from_config(config, **card.call)).save_pretrained(folder)
    published = transformers.AutoModel.from_pretrained(folder, **card.call)
    return card.features(published(card.pixels()).last_hidden_state)


def twin(name, folder):
    return (timm_twin if name in IN_TIMM else transformers_twin)(name, folder)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", foundation_models())
def test_a_model_gives_its_cards_features_and_again_once_stored(name, tmp_path, monkeypatch):
    expected = twin(name, tmp_path / "download")
    spec, encoder = new_encoder(recipe_with(encoder=name.upper(), weights=str(tmp_path / "download")))
    assert_same(encoder(TILES), expected)
    assert spec.width == expected.shape[1]

    as_if_small = to_bytes(encoder)
    monkeypatch.setattr(encoders, "_LARGE_BYTES", 0)  # as the real one is stored and loaded
    assert to_bytes(encoder) == as_if_small
    (tmp_path / "stored").write_bytes(as_if_small)
    stored = NetworkSpec(**json.loads(json.dumps(spec.to_json())))
    assert_same(load_encoder(stored, tmp_path / "stored")(TILES), expected)


@pytest.mark.parametrize("name", foundation_models())
def test_the_whole_network_has_the_published_size(name):
    model, card = foundation_models()[name], (IN_TIMM | IN_TRANSFORMERS)[name]
    with torch.device("meta"):
        if name in IN_TIMM:
            arguments = with_layers(model.arguments) | {"img_size": 224, "num_classes": 0}
            network = timm.create_model(model.architecture, **arguments)
            published = timm.create_model(card.architecture, **card.config | card.call | {"num_classes": 0})
            assert network.blocks[0].attn.num_heads == published.blocks[0].attn.num_heads  # no weight shows this
            token_width, patch_px = network.embed_dim, network.patch_embed.patch_size[0]
        else:
            config = transformers.AutoConfig.for_model(card.architecture, **card.config)
            network = transformers.AutoModel.from_config(config, **card.call)
            token_width, patch_px = config.hidden_size, config.patch_size
    millions = sum(parameter.numel() for parameter in network.parameters()) / 1e6
    assert millions == pytest.approx(card.millions, abs=0.1)
    assert model.million_parameters == round(millions)
    assert model.width == token_width * (2 if card.first_patch else 1)
    assert model.patch_px == patch_px


@pytest.mark.parametrize(
    ("name", "file", "arguments"),
    [
        ("Virchow2", "pytorch_model.bin", TINY),
        ("Prov-GigaPath", "pytorch_model.bin", TINY),
        ("Phikon", "model.safetensors", {}),
    ],
)
def test_a_file_will_do_and_so_will_a_folder_of_the_models_name(name, file, arguments, tmp_path):
    folder = tmp_path / name.lower()
    expected = twin(name, folder)
    assert_same(new_encoder(recipe_with(encoder=str(folder)))[1](TILES), expected)
    mine = (folder / file).rename(folder / f"mine-{file}")
    assert_same(new_encoder(recipe_with(encoder=name, weights=str(mine), arguments=arguments))[1](TILES), expected)


def test_kaikos_own_file_of_the_large_model_has_dinov2s_keys(tmp_path):
    expected = timm_twin("kaiko-vitl14", tmp_path)
    weights = timm.models.load_state_dict(str(tmp_path / "model.safetensors"))
    of_class = torch.randn(1, 1, TINY["embed_dim"])
    weights["pos_embed"] = torch.cat([of_class, weights["pos_embed"]], 1)
    weights["cls_token"] = weights["cls_token"] - of_class
    weights |= {"register_tokens": weights.pop("reg_token"), "mask_token": torch.zeros(1, TINY["embed_dim"])}
    torch.save(weights, file := str(tmp_path / "vitl14.pth"))
    assert_same(new_encoder(recipe_with(encoder="kaiko-vitl14", weights=file, arguments=TINY))[1](TILES), expected)


@pytest.mark.parametrize(
    ("named", "given", "message"),
    [
        ("Virchow", "Virchow2", "other shapes than Virchow"),
        ("kaiko-vits16", "kaiko-vits8", "other shapes than kaiko-vits16 for patch_embed"),
        ("kaiko-vits16", "UNI", "no place for: blocks.0.ls1"),
        ("UNI", "kaiko-vits16", "no weights for blocks.0.ls1"),
        ("UNI", "Phikon", "no weights for"),
        ("Phikon", "UNI", "could not be loaded"),
    ],
)
def test_another_models_weights_are_refused(named, given, message, tmp_path):
    twin(given, tmp_path)
    with pytest.raises(UsageError, match=message):
        new_encoder(recipe_with(encoder=named, weights=str(tmp_path)))


class Program:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("name", ["UNI", "Phikon"])
def test_a_file_that_holds_code_is_refused_and_not_run(name, tmp_path):
    twin(name, tmp_path)
    torch.save({"cls_token": Program(tmp_path / "ran")}, tmp_path / "weights.bin")
    with pytest.raises(UsageError, match="holds more than weights"):
        new_encoder(recipe_with(encoder=name, weights=str(tmp_path / "weights.bin")))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("uni2-H", "UNI2-h"),
        ("uni_v2", "UNI2-h"),
        ("hf-hub:MahmoodLab/uni", "UNI"),
        ("hf_hub:prov-gigapath/prov-gigapath", "Prov-GigaPath"),
        ("paige-ai/Virchow2", "Virchow2"),
        ("hoptimus0", "H-optimus-0"),
        ("phikon_v2", "Phikon-v2"),
        ("another/phikon", "another/phikon"),
        ("resnet18", "resnet18"),
    ],
)
def test_names(given, name):
    network = load_recipe("colorectal-tma", [f"network.encoder={given}"]).network
    assert network.encoder == name
    assert network.weights is None


def test_a_snapshot_in_the_hubs_cache_is_known_and_an_output_folder_is_no_model(tmp_path, monkeypatch):
    snapshot = tmp_path / "models--paige-ai--Virchow" / "snapshots" / "0123"
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").touch()
    assert recipe_with(encoder=str(snapshot)).network.encoder == "Virchow"
    (tmp_path / "uni").mkdir()
    monkeypatch.chdir(tmp_path)
    assert recipe_with(encoder="uni").network.weights is None


def test_a_stored_recipe_that_names_a_hub_id_keeps_its_input_size():
    stored = recipe_with({"size": 256}).model_dump()
    stored["network"]["encoder"] = "owkin/phikon"
    assert load_recipe(Recipe.model_validate(stored), {"folds": 3}).input_size == 256
    assert recipe_with({"size": 256}, encoder="owkin/phikon").input_size == 224


def test_tiles_are_the_models_unless_the_user_chose(tmp_path):
    def cut(source, **settings):
        recipe = load_recipe(source, with_encoder_geometry(source, settings))
        return recipe.mpp, recipe.size

    plain = load_recipe("colorectal-tma")
    assert cut("colorectal-tma") == (plain.mpp, plain.size)
    assert cut("colorectal-tma", **{"network.encoder": "virchow"}) == (0.5, 224)
    assert cut("colorectal-tma", **{"network.encoder": "uni", "mpp": 1}) == (1, 256)
    (tmp_path / "mine.yaml").write_text("extends: colorectal-tma\nsize: 448\nnetwork: {encoder: virchow}")
    assert cut(tmp_path / "mine.yaml") == (0.5, 448)


def test_notes_name_the_licence_and_tiles_at_another_scale(tmp_path):
    timm_twin("UNI", tmp_path)
    spec, encoder = new_encoder(recipe_with(encoder="UNI", weights=str(tmp_path)))

    def notes(**tiles):
        return " ".join(encoder_notes(recipe_with(tiles, encoder="UNI"), spec, encoder))

    assert "CC BY-NC-ND 4.0" in notes()
    assert "1,024 features, but this network has 48" in notes()
    assert "usual size" not in notes(size=256) + notes(size=224) + notes(size=512, mpp=0.25)
    assert "0.5 times its usual size" in notes(size=256, mpp=1)
    assert "0.5 times its usual size" in notes(size=512)
    assert "2 times its usual size" in notes(size=256, mpp=0.25)


def test_a_tiles_last_pixels_are_seen_or_else_noted(tmp_path):
    tiles = TILES[:, :40, :40]
    changed = tiles.clone()
    changed[:, -1] = 255 - changed[:, -1]
    for name, is_cropped in (("H-optimus-0", False), ("Midnight", True)):
        twin(name, tmp_path / name)
        recipe = recipe_with(encoder=str(tmp_path / name), input_size=40)
        spec, encoder = new_encoder(recipe)
        assert torch.equal(encoder(tiles), encoder(changed)) == is_cropped
        assert ("network.input_size=28" in encoder_notes(recipe, spec, encoder)[-1]) == is_cropped


@pytest.mark.parametrize("name", ["Virchow2", "Midnight"])
def test_native_pooling_is_the_cards_and_the_class_token_can_be_had_alone(name, tmp_path):
    both = twin(name, tmp_path)
    for pooling, expected in (("native", both), ("class_token", both.chunk(2, 1)[0])):
        _, encoder = new_encoder(recipe_with(encoder=name, weights=str(tmp_path), pooling=pooling))
        assert_same(encoder(TILES), expected)
    with pytest.raises(UsageError, match="has no class token"):
        new_encoder(recipe_with(encoder="test_resnet", pretrained=False, pooling="class_token"))


def test_a_segmenter_takes_a_model_whose_patches_fit_its_windows():
    def segmenter(name):
        network = {"encoder": name, "pretrained": False, "arguments": TINY}
        return new_encoder(load_recipe("cribriform", {"size": 64, "network": network}))

    spec, network = segmenter("UNI")
    probabilities, _ = network(TILES[:, :96, :64])
    assert probabilities.shape[2:] == (96 // spec.stride, 64 // spec.stride)
    with pytest.raises(UsageError, match=r"Virchow cannot be a segmenter's encoder.*UNI"):
        segmenter("Virchow")


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_tiny_patch16_224", {}),
        ("vit_tiny_patch16_224", {"global_pool": "avg", "reg_tokens": 2}),
        ("vit_tiny_patch16_224", {"global_pool": ""}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("beit_base_patch16_224", {}),
    ],
)
@pytest.mark.parametrize("pooling", ["auto", "native"])
def test_a_plain_transformers_features_begin_with_its_class_token(architecture, arguments, pooling):
    network = {"encoder": architecture, "pretrained": False, "arguments": TINY | arguments, "pooling": pooling}
    spec, encoder = new_encoder(recipe_with(**network))
    body = encoder.body
    class_token = body.fc_norm(body.forward_features(encoder.normalise(TILES))[:, 0])
    assert_same(encoder(TILES)[:, : TINY["embed_dim"]], class_token)
    if arguments.get("global_pool") == "avg":
        own = body(encoder.normalise(TILES))
        assert_same(encoder(TILES)[:, TINY["embed_dim"] :], own)
        earlier = build_encoder(NetworkSpec(**spec.to_json() | {"pooling": pooling})).eval()  # as 0.1.0 stored it
        earlier.load_state_dict(encoder.state_dict())
        assert_same(earlier(TILES), own)


def test_a_transformer_without_a_class_token_gives_its_mean_token(tmp_path):
    config = transformers.SwinConfig(embed_dim=8, depths=[1], num_heads=[1], patch_size=16)
    network = transformers.SwinModel(config).eval()
    network.save_pretrained(tmp_path)
    _, encoder = new_encoder(recipe_with(encoder=str(tmp_path), **HALVES))
    assert_same(encoder(TILES), network(Card("", HALVES, 0).pixels()).pooler_output)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback. It serves the files below `folder`, unless there is a `refusal`: a status and its code."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            file = server.folder / re.sub(r"/resolve/\w+", "", self.path).lstrip("/")
            content = file.read_bytes() if file.is_file() else b""
            if self.path.startswith("/api/models/"):
                content = json.dumps({"id": "", "sha": COMMIT}).encode()
            status, code = server.refusal or ((200, "") if content else (404, "EntryNotFound"))
            self.send_response(status)
            headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(content).hexdigest()}
            for key, value in (headers | {"Content-Length": str(len(content))}).items():
                self.send_header(key, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.refusal = tmp_path / "hub", None
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # a client that keeps its first address
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("hub_id", ["MahmoodLab/UNI2-h", "owkin/phikon-v2"])
def test_a_model_is_downloaded_by_name_and_then_needs_no_network(hub_id, hub, monkeypatch):
    name = recipe_with(encoder=hub_id).network.encoder
    expected = twin(name, hub.folder / hub_id)
    assert_same(new_encoder(recipe_with(encoder=name))[1](TILES), expected)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_same(new_encoder(recipe_with(encoder=name))[1](TILES), expected)
    for other in ("Virchow", "Phikon"):
        with pytest.raises(UsageError, match=r"offline.*network\.weights=FOLDER"):
            new_encoder(recipe_with(encoder=other))


@pytest.mark.parametrize(
    ("name", "refusal", "message"),
    [
        ("Virchow2", (401, "GatedRepo"), "is gated.*https://huggingface.co/paige-ai/Virchow2.*hf auth login"),
        ("UNI", (403, "GatedRepo"), "is gated.*https://huggingface.co/MahmoodLab/UNI.*HF_TOKEN"),
        ("UNI", (403, ""), "allowed to read gated models"),
        ("a-lab/new-model", (401, "GatedRepo"), "is gated.*https://huggingface.co/a-lab/new-model"),
        ("Phikon", (403, ""), "refused owkin/phikon. Check the name and any proxy"),
    ],
)
def test_a_refusal_says_how_to_get_access(hub, name, refusal, message):
    hub.refusal = refusal
    with pytest.raises(UsageError, match=message):
        new_encoder(recipe_with(encoder=name))


def test_a_network_too_large_for_onnx_runs_in_pytorch(tmp_path, monkeypatch):
    expected = timm_twin("Virchow", tmp_path)
    spec, encoder = new_encoder(recipe_with(encoder="Virchow", weights=str(tmp_path)))
    (tmp_path / "stored").write_bytes(to_bytes(encoder))
    for most_bytes, engine in ((graphs.MOST_EXPORTED_BYTES, "onnxruntime"), (1000, "torch")):
        monkeypatch.setattr(graphs, "MOST_EXPORTED_BYTES", most_bytes)
        monkeypatch.setattr("raypath.inference.stored._cache_folder", lambda engine=engine: tmp_path / engine)
        backend = open_backend(spec, tmp_path / "stored", threads=1)
        assert backend.name == engine
        assert_same(torch.as_tensor(backend(list(TILES.numpy()))), expected)


def test_large_weights_that_lack_a_key_are_refused(tmp_path, monkeypatch):
    spec, encoder = new_encoder(recipe_with(encoder="UNI", pretrained=False, arguments=TINY))
    save_file({key: value for key, value in encoder.state_dict().items() if "ls1" not in key}, tmp_path / "stored")
    monkeypatch.setattr(encoders, "_LARGE_BYTES", 0)
    with pytest.raises(RaypathError, match="damaged"):
        load_encoder(spec, tmp_path / "stored")


def test_other_threads_build_real_networks_meanwhile():
    built = []
    with without_weights():
        other = threading.Thread(target=lambda: built.append(torch.nn.Linear(2, 2)))
        other.start()
        other.join()
        assert torch.nn.Linear(2, 2).weight.is_meta
    assert not built[0].weight.is_meta


@pytest.mark.parametrize(
    ("name", "licence", "is_restricted"),
    [("Virchow", "Apache 2.0", False), ("Virchow2", "CC BY-NC-ND 4.0", True), ("Midnight", "MIT", False)],
)
def test_the_report_and_the_card_name_the_licence(name, licence, is_restricted):
    recipe = recipe_with(encoder=name)
    run = {"job": "embed", "recipe": recipe.model_dump(mode="json")}
    for text in (methods(run), model_card(recipe, "classifies", 1, {}, selected=False)):
        assert licence in text
        assert ("non-commercial" in text) == is_restricted


def test_recipe_list_shows_the_models_without_importing_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "raypath", "recipe", "list"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = {line.split()[0]: line for line in ended.stdout.splitlines() if line}
    assert lines.keys() >= IN_TIMM.keys() | IN_TRANSFORMERS.keys()
    assert "CC BY-NC-ND 4.0; gated" in lines["UNI2-h"]
    assert "torch" not in ended.stderr.split()


def test_slides_are_cut_into_the_models_own_tiles():
    recipe = slide_recipe(["network.encoder=uni"])
    assert (recipe.mpp, recipe.size, recipe.stride, recipe.input_size) == (0.5, 256, 256, 224)
    assert slide_recipe(["network.encoder=uni", "size=512"]).size == 512
