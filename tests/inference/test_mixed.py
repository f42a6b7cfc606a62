import numpy as np
import pytest
import torch

from raypath.inference import cpu_features, mixed
from raypath.inference.agreement import tiles_agree
from raypath.inference.features import FeatureEncoder, FewerBits
from raypath.inference.views import View
from raypath.models.encoder import to_bytes
from raypath.models.inputs import CorePixels
from raypath.models.sources import new_encoder
from raypath.models.spec import NetworkSpec
from raypath.tasks.embedding.slide_recipe import slide_recipe
from tests.support.networks import answers, assert_close
from tests.support.slide_files import texture

pytestmark = pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="oneDNN has no bf16 here")

TILES = np.stack([texture(32, 32, seed=seed, grain_px=2 + seed % 9) for seed in range(40)])


def untrained(name, **settings):
    """A new network's normalisations change nothing, or end each block in zeros, and would hide a wrong fusion."""
    spec, network = new_encoder(
        slide_recipe({"network.encoder": name, "network.pretrained": False, "size": 32} | settings)
    )
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.running_var):
                torch.nn.init.uniform_(values, 0.5, 1.5)
            for values in (layer.bias, layer.running_mean):
                torch.nn.init.normal_(values, std=0.2)
    return spec, network


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
@pytest.mark.parametrize("pooling", ["native", "auto"])
def test_the_mixed_copy_computes_what_the_network_does_and_leaves_it_alone(name, pooling, monkeypatch):
    _, network = untrained(name, **{"network.pooling": pooling})
    expected = answers(network, TILES[:4])
    found = answers(mixed.with_mixed_precision(network), TILES[:4])
    assert not np.array_equal(found, expected)
    assert_close(found, expected, share=0.03)
    monkeypatch.setattr(mixed, "_FP32_LAYERS", 1000)
    assert_close(answers(mixed.with_mixed_precision(network), TILES[:4]), expected)
    np.testing.assert_array_equal(answers(network, TILES[:4]), expected)


def test_one_bad_tile_fails_the_check_and_so_do_features_that_are_all_alike():
    rng = np.random.default_rng(0)
    full, noise = rng.normal(size=(2, 256, 100))
    assert tiles_agree(full, full + 0.02 * noise)
    assert not tiles_agree(full, np.vstack([full[:1] + 0.08 * noise[:1], full[1:]]))
    assert not tiles_agree(100 + full, 100 + full + noise)
    assert not tiles_agree(full, full * np.nan)


def test_the_first_workers_verdict_holds_for_all_and_exact_tries_nothing(tmp_path, monkeypatch):
    spec, network = untrained("test_resnet")
    (tmp_path / "weights").write_bytes(to_bytes(network))
    monkeypatch.setattr(NetworkSpec, "is_expensive", True)
    monkeypatch.setattr(cpu_features, "_has_bf16", lambda: True)
    monkeypatch.setattr(cpu_features, "_WORTH_IT", np.inf)
    checked = []

    def serving(passes, verdicts, exact=False):
        def agree(full, fewer):
            checked.append(len(full))
            return passes

        encoder = FeatureEncoder(spec, tmp_path / "weights", 1, exact, FewerBits(agree, tmp_path / verdicts))
        views = [View(CorePixels(tile[None])) for tile in TILES]
        found = np.vstack([encoder.features(views[:20]), encoder.features(views[20:])])
        assert_close(found, answers(network, TILES), share=0.03)
        return encoder.backend

    assert serving(True, "one") == serving(False, "one") == "torch-bf16"
    assert serving(True, "one", exact=True) == "torch"
    monkeypatch.setattr(cpu_features, "_fastest_in_fp32", cpu_features._Provisional)  # spares the test a contest
    assert serving(False, "two") == serving(True, "two") == "torch"
    assert checked == [32, 32]
