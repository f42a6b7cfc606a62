import json
from collections import Counter

import h5py
import numpy as np
import openslide
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import Dinov2Config, Dinov2Model

import raypath
from raypath.slides.tiff_levels import JpegLevel
from raypath.store.bags import read_sharpness
from raypath.store.dataset import open_dataset
from raypath.store.manifest import Source
from raypath.tasks.embedding.slide_recipe import slide_recipe
from raypath.tasks.embedding.slide_work import feature_steps
from tests.support.slide_files import texture, write_slide
from tests.support.studies import TINY_NETWORK, rows, write_rows

UNTRAINED = {"network.encoder": "test_resnet", "network.pretrained": False}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """At 40x, with glass to the right of its tissue."""
    image = np.full((640, 1024, 3), 243, np.uint8)
    image[:, :640] = texture(640, 640, seed=3, grain_px=14)
    return write_slide(tmp_path_factory.mktemp("slides") / "a.svs", image, downsamples=(1, 4))


@pytest.fixture(scope="module")
def encoded(slide):
    manifest = write_rows(slide.with_name("list.csv"), [{"path": "a.svs", "patient_id": "P1", "label": "Tumor"}])
    return raypath.run_embed(manifest, slide.with_name("features"), size=64, settings=UNTRAINED, hdf5=True)


def openslide_pixels(slide, corners, size):
    with openslide.OpenSlide(slide) as file:
        tiles = [file.read_region((int(x), int(y)), 0, (2 * size, 2 * size)).convert("RGB") for x, y in corners]
    return np.stack([tile.reduce(2) for tile in tiles])


def openslide_tiles(slide, corners, size, mean=MEAN, std=STD):
    pixels = openslide_pixels(slide, corners, size) / 255
    return torch.from_numpy((pixels - mean) / std).float().permute(0, 3, 1, 2)


def assert_each_tile_agrees(found, expected):
    """Untrained networks give all tiles much the same features, so what they share is taken away first."""
    found, expected = torch.from_numpy(found) - expected.mean(0), expected - expected.mean(0)
    assert torch.cosine_similarity(found, expected).min() >= 0.995


def test_a_timm_encoder_gives_the_features_of_openslide_and_the_plain_model(slide, encoded):
    bag = raypath.read_features(encoded.out)
    assert {(x, y) for x in range(0, 640, 128) for y in range(0, 640, 128)} <= set(map(tuple, bag.corners.tolist()))
    assert bag.corners[:, 0].max() < 768
    assert (bag.slide_id, bag.patient_id, bag.label, bag.side) == ("a", "P1", "tumor", 128)
    plain = timm.create_model("test_resnet", num_classes=0).eval()
    weights = load_file(encoded.out / "encoder.safetensors")
    plain.load_state_dict({key[5:]: value for key, value in weights.items() if key.startswith("body.")})
    with torch.no_grad():
        expected = plain(
            openslide_tiles(slide, bag.corners, 64, plain.pretrained_cfg["mean"], plain.pretrained_cfg["std"])
        )
    assert_each_tile_agrees(bag.features, expected)
    assert "--recipe slide-labels" in encoded.next_command
    assert open_dataset(encoded.out, "embed").labels == ("tumor",)
    assert (encoded.out / "overlays/a.jpg").exists()


def test_a_transformers_features_begin_with_its_class_token_also_where_tiles_overlap(slide, tmp_path):
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16, "image_size": 64}
    plain = Dinov2Model(Dinov2Config(**shape, initializer_range=0.1)).eval()
    plain.save_pretrained(tmp_path / "vit")
    (tmp_path / "vit/preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    settings = {"network.encoder": str(tmp_path / "vit")}
    raypath.run_embed(slide, tmp_path / "out", size=96, stride=56, settings=settings, exact=True)
    (bag,) = raypath.iter_features(tmp_path / "out")
    assert set(bag.corners.ravel() % 112) == {0}
    inside = bag.corners[:, 1] + 192 <= 640
    with torch.no_grad():
        expected = plain(openslide_tiles(slide, bag.corners[inside], 96)).last_hidden_state[:, 0]
    assert_each_tile_agrees(bag.features[inside, :32], expected)


@pytest.mark.parametrize("stride", [96, 40])
def test_tiles_are_openslides_means_and_each_stored_tile_is_decoded_once(slide, monkeypatch, stride):
    decoded, decode = Counter(), JpegLevel.decode

    def counted(level, index, shrink):
        decoded[level.size, index, shrink] += 1
        return decode(level, index, shrink)

    monkeypatch.setattr(JpegLevel, "decode", counted)
    work, _ = feature_steps(slide_recipe({"size": 96, "stride": stride}), None, slide)
    tiles = [tile for (tile,) in work(Source("a", slide), 1) if tile["y"] + 192 <= 640]
    assert set(decoded.values()) == {1}
    assert len(tiles) > 9
    expected = openslide_pixels(slide, [(tile["x"], tile["y"]) for tile in tiles], 96)
    np.testing.assert_array_equal([tile["pixels"] for tile in tiles], expected)


def test_a_dataset_of_tiles_gives_the_features_of_its_slides(slide, encoded, tmp_path):
    raypath.run_tile(slide, tmp_path / "tiles", size=64, settings={"lossless": True})
    raypath.run_embed(tmp_path / "tiles", tmp_path / "out", settings=UNTRAINED)
    found, expected = raypath.read_features(tmp_path / "out"), raypath.read_features(encoded.out)
    np.testing.assert_array_equal(found.corners, expected.corners)
    assert_each_tile_agrees(found.features, torch.from_numpy(expected.features))
    own, other = (open_dataset(folder, "embed").sources()[0] for folder in (tmp_path / "out", encoded.out))
    assert (own.path, own.options) == (other.path, other.options)
    for options, message in [({"size": 32}, "was cut with size 64"), ({"mpp": 1}, r"is at 0\.5 µm/px")]:
        with pytest.raises(raypath.UsageError, match=message):
            raypath.run_embed(tmp_path / "tiles", tmp_path / "other", settings=UNTRAINED, **options)


def test_hdf5_files_are_as_trident_writes_them(encoded):
    bag = raypath.read_features(encoded.out, "a")
    with h5py.File(encoded.out / "h5/a.h5") as file:
        assert (file["features"].dtype, file["coords"].dtype) == (np.float32, np.int64)
        np.testing.assert_array_equal(file["features"], bag.features)
        np.testing.assert_array_equal(file["coords"], bag.corners)
        stated = dict(file["coords"].attrs)
    expected = {"patch_size": 64, "patch_size_level0": 128, "level0_magnification": 40, "target_magnification": 20}
    expected |= {"level0_width": 1024, "level0_height": 640, "overlap": 0}
    assert {key: stated[key] for key in expected} == expected
    assert all(isinstance(stated[key], np.integer) for key in expected)


def test_small_images_resume_and_their_hdf5_files_follow_them(tmp_path):
    def embed(names, **options):
        write_rows(tmp_path / "list.csv", [{"path": f"{name}.png", "mpp": 0.5} for name in names])
        return raypath.run_embed(tmp_path / "list.csv", out, size=64, settings=TINY_NETWORK, **options)

    def exported(name):
        with h5py.File(out / f"h5/{name}.h5") as file:
            return file["features"][:]

    out = tmp_path / "out"
    Image.fromarray(texture(40, 30, seed=1)).save(tmp_path / "small.png")
    Image.new("RGB", (90, 90), "white").save(tmp_path / "glass.png")
    first = embed(["small", "glass"])
    assert {row["slide_id"]: row["tiles"] for row in rows(out / "slides.csv")} == {"small": "1", "glass": "0"}
    assert "iter_features" in first.next_command
    assert not (out / "h5").exists()

    assert embed(["small", "glass"], hdf5=True).metrics["slides_done"] == 0
    before, written = exported("small"), (out / "h5/glass.h5").stat().st_mtime_ns
    assert exported("glass").shape == raypath.read_features(out, "glass").features.shape == (0, before.shape[1])

    Image.fromarray(texture(40, 30, seed=2)).save(tmp_path / "small.png")
    assert embed(["small", "glass"]).metrics["slides_done"] == 1
    assert not np.array_equal(exported("small"), before)
    np.testing.assert_array_equal(exported("small"), raypath.read_features(out, "small").features)
    assert (out / "h5/glass.h5").stat().st_mtime_ns == written

    glowing = np.zeros((90, 90, 3), np.uint8)
    glowing[20:50, 20:50, 2] = 200
    Image.fromarray(glowing).save(tmp_path / "dapi.png")
    (problem,) = raypath.run_embed(
        tmp_path / "dapi.png", tmp_path / "dark", size=64, slide_mpp=0.5, settings=TINY_NETWORK
    ).problems
    assert "looks like fluorescence" in problem.message

    (tmp_path / "small.png").write_bytes(b"broken")
    (out / "h5/glass.h5").unlink()
    assert embed(["small", "glass"]).exit_status == 3
    assert [path.name for path in (out / "h5").iterdir()] == ["glass.h5"]
    with pytest.raises(raypath.UsageError, match="exact was False"):
        embed(["glass"], exact=True)


def test_tiles_are_the_foundation_models_unless_they_are_given():
    def tiles(settings):
        recipe = slide_recipe(settings)
        return recipe.mpp, recipe.size, recipe.stride, recipe.input_size

    assert tiles({}) == (0.5, 224, 224, 224)
    assert tiles({"network.encoder": "uni"}) == (0.5, 256, 256, 224)
    assert tiles({"network.encoder": "uni", "mpp": 1, "size": 448}) == (1, 448, 448, 224)


def test_wrong_calls_are_refused_before_anything_is_written(slide, encoded, tmp_path):
    for given, settings, message in [
        (slide, {"overlap": 0.5}, "for datasets of cores"),
        (slide, {"training.ridge": 1}, "does not read it"),
        (slide, {"network.encoder": "capsnet"}, "no pretrained features"),
        (encoded.out, {}, "Give one of `run cores or tile`"),
    ]:
        with pytest.raises(raypath.UsageError, match=message):
            raypath.run_embed(given, tmp_path / "out", settings=settings)
    assert not (tmp_path / "out").exists()
    with pytest.raises(raypath.UsageError, match="Give --out"):
        raypath.run_embed(slide)
    with pytest.raises(raypath.UsageError, match="has no slide b"):
        raypath.read_features(encoded.out, "b")


def test_exported_files_can_be_taken_in_again(encoded, tmp_path):
    raypath.run_embed(encoded.out / "h5", tmp_path / "again")
    found, expected = raypath.read_features(tmp_path / "again"), raypath.read_features(encoded.out)
    np.testing.assert_array_equal(found.features, expected.features)
    assert found.side == expected.side
    own, other = (open_dataset(folder, "embed").sources()[0] for folder in (tmp_path / "again", encoded.out))
    assert own.options["digest"] == other.options["digest"]  # so the leak guard knows the slide
    assert read_sharpness(own) is None
