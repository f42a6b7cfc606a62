import json
import os
import shutil
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import raypath
from raypath.extract.stored import read_stored
from raypath.inference.features import FeatureEncoder
from raypath.models.bundle import read_bundle
from raypath.models.encoder import load_encoder
from raypath.models.inputs import core_pixels
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from raypath.runtime import per_slide
from raypath.runtime.job import Job
from raypath.store.dataset import open_dataset
from raypath.store.features import cut_slides
from raypath.tasks.classify.features import Featuriser, unpack
from raypath.tasks.classify.from_store import read_with_stored, shards_for_training, stores_for
from raypath.tasks.classify.preparing import for_encoding
from raypath.tasks.embedding.cores import make_features
from raypath.tasks.embedding.encoder import TILING, weights_digest
from raypath.tasks.embedding.slides import Slides, embed_slides
from raypath.tasks.embedding.stores import find_features
from raypath.tasks.study import open_study
from tests.support.slide_files import texture
from tests.support.studies import TINY_NETWORK, core_image, rows, write_cores, write_rows


def cut(manifest, out, **options):
    raypath.run_cores(manifest, out, precut=True, mpp=2, size=48, settings={"lossless": True}, **options)
    return open_dataset(out, "cores")


@pytest.fixture(scope="module")
def plain(study, tmp_path_factory):
    """A copy of the study's dataset that has no store."""
    folder = tmp_path_factory.mktemp("plain") / "cores"
    return shutil.copytree(study / "cores", folder, ignore=shutil.ignore_patterns("features"))


@pytest.fixture(scope="module")
def encoded(plain, tmp_path_factory):
    """Another, with a store by the encoder that the study's model was trained on."""
    folder = shutil.copytree(plain, tmp_path_factory.mktemp("encoded") / "cores")
    raypath.run_embed(folder, settings=TINY_NETWORK)
    return folder


def test_a_row_has_the_features_of_the_pixels_at_its_place(tmp_path):
    image = texture(160, 160, seed=1, grain_px=12)
    Image.fromarray(image).save(tmp_path / "a.png")
    cut(write_rows(tmp_path / "list.csv", [{"path": "a.png", "mpp": 1}]), tmp_path / "cores")
    settings = TINY_NETWORK | {"stride": 32, "network.stages": None, "network.pooling": "native"}
    outcome = raypath.run_embed(tmp_path / "cores", tmp_path / "out", settings=settings, hdf5=True)
    tiles = pq.read_table(tmp_path / "out/shards").to_pylist()
    assert outcome.metrics["tiles"] == len(tiles) == 4
    assert {(tile["x"], tile["y"]) for tile in tiles} == {(0, 0), (64, 0), (0, 64), (64, 64)}
    assert {(tile["width"], tile["height"]) for tile in tiles} == {(96, 96)}
    spec = NetworkSpec(**json.loads((tmp_path / "out/run.json").read_text())["encoder"]["spec"])
    network = load_encoder(spec, tmp_path / "out/encoder.safetensors")
    with raypath.open_slide(tmp_path / "a.png", mpp=1) as slide, torch.no_grad():
        pixels = np.stack([slide.read(tile["x"], tile["y"], 48, 48, 2) for tile in tiles])
        expected = network(torch.from_numpy(pixels)).numpy()
    np.testing.assert_allclose([tile["features"] for tile in tiles], expected, atol=1e-4)
    with h5py.File(tmp_path / "out/h5/a.h5") as file:
        assert list(file["core_ids"].asstr()) == raypath.read_features(tmp_path / "out").core_ids == ["a"] * 4
        assert (file["coords"].attrs["patch_size_level0"], file["coords"].attrs["level0_width"]) == (96, 160)
    # It is found although it is not in the dataset, which was left as it was.
    assert find_features(open_dataset(tmp_path / "cores", "cores"), settings=settings).folder == tmp_path / "out"
    assert not (tmp_path / "cores/features").exists()


def test_corners_follow_their_tiles_where_a_core_is_seen_in_parts():
    image = texture(1000, 1000, seed=2)
    recipe = load_recipe("colorectal-tma")
    pixels = core_pixels(image, recipe, NetworkSpec(pools_tiles=True))
    parts = [
        part[top:bottom, left:right]
        for part, boxes in zip(pixels.images, pixels.boxes, strict=True)
        for left, top, right, bottom in boxes
    ]
    assert len(pixels.images) > 1
    for (left, top), part in zip(pixels.corners, parts, strict=True):
        np.testing.assert_array_equal(part, image[max(0, top) : top + 224, max(0, left) : left + 224])


@pytest.mark.parametrize("pools_tiles", [False, True])
def test_an_encoders_identity_has_every_key_that_cutting_a_core_reads(pools_tiles):
    recipe, read = load_recipe("colorectal-tma", {"downsample": 2, "gamma_correction": True}), set()

    class Watched:
        def __getattr__(self, key):
            read.add(key)
            return getattr(recipe, key)

    core_pixels(texture(600, 600), Watched(), NetworkSpec(pools_tiles=pools_tiles))
    assert read | {"mpp"} == set(TILING)


def test_predict_gives_the_same_results_from_the_store_without_ray(study, plain, encoded, tmp_path, monkeypatch):
    from_pixels = raypath.run_predict(plain, tmp_path / "pixels", model=study / "model")
    monkeypatch.setattr(per_slide, "_FEW_BYTES", 0)
    monkeypatch.setattr(Job, "start_ray", lambda job: pytest.fail("Ray was started"))
    from_store = raypath.run_predict(encoded, tmp_path / "store", model=study / "model")
    assert from_pixels.metrics["network_seconds"] > 0
    assert "network_seconds" not in from_store.metrics
    assert from_store.summary == from_pixels.summary
    expected, found = (pq.read_table(tmp_path / name / "cores.parquet").to_pylist() for name in ("pixels", "store"))
    for own, other in zip(found, expected, strict=True):
        assert own == pytest.approx(other, abs=2e-3)


def test_training_on_a_store_finds_its_cores_and_encodes_only_changed_views(study, encoded, tmp_path, monkeypatch):
    (store,) = (encoded / "features").iterdir()
    encoded_views, features = [], FeatureEncoder.features
    monkeypatch.setattr(
        FeatureEncoder, "features", lambda self, views: encoded_views.extend(views) or features(self, views)
    )
    opened = open_study("train", store, None, None, {"training.views": 1})
    assert [dataset.folder for dataset in opened.datasets] == [encoded.resolve()]
    assert opened.recipe.network.encoder == TINY_NETWORK["network.encoder"]

    spec, weights = read_bundle(study / "model").members[0].spec, study / "model/encoder.safetensors"
    shards = shards_for_training(opened.datasets, opened.recipe, spec, weights)
    assert not shards_for_training(opened.datasets, load_recipe(opened.recipe, {"stride": 8}), spec, weights)
    prepare, featuriser = partial(for_encoding, opened.recipe, spec), Featuriser(spec, weights, opened.recipe, 36, 1)

    def views_with(shards):
        sources = opened.datasets[0].sources()[:3]
        cores = [core for source in sources for (core,) in read_with_stored(shards, read_stored, prepare, source, 1)]
        return [unpack(row) for row in featuriser(cores)]

    found = views_with(shards)
    assert [view.changes is not None for view in encoded_views] == [True] * 3
    np.testing.assert_allclose(found, views_with({}), atol=1e-4)
    with pytest.raises(raypath.UsageError, match="Give its dataset of cores"):
        raypath.run_predict(store, tmp_path / "out", model=study / "model")


def test_a_classifiers_encoder_serves_slides_unless_it_changes_cores_first(study, tmp_path):
    image = study / "images/P00-0.png"
    raypath.run_embed(image, tmp_path / "out", model=study / "model", slide_mpp=2)
    assert raypath.read_features(tmp_path / "out").corners.tolist() == [[0, 0], [34, 0], [0, 34], [34, 34]]
    model = read_bundle(study / "model")
    coarser = replace(model, recipe=load_recipe(model.recipe, {"downsample": 2}))
    with pytest.raises(raypath.UsageError, match="by downsample or gamma_correction"):
        embed_slides(Slides([image], []), coarser, (), None, False, False)


def test_a_store_serves_only_the_same_weights_and_tiles_where_no_pixels_are_needed(study, plain, encoded, tmp_path):
    dataset, model = open_dataset(encoded, "cores"), read_bundle(study / "model")
    assert stores_for(model, [dataset], exact=False)
    assert not stores_for(model, [dataset], exact=True)
    assert not stores_for(model, [dataset, open_dataset(plain, "cores")], exact=False)
    for change in ({"rts": 2}, {"stride": 16}, {"gamma_correction": True}):
        changed = replace(model, recipe=load_recipe(model.recipe, change))
        assert not stores_for(changed, [dataset], exact=False)
    other = shutil.copytree(study / "model", tmp_path / "model")
    weights = bytearray((other / "encoder.safetensors").read_bytes())
    weights[-20] ^= 1
    (other / "encoder.safetensors").write_bytes(weights)
    assert find_features(dataset, replace(model, checksums={"encoder.safetensors": weights_digest(weights)})) is None
    assert find_features(dataset, replace(model, checksums={}))  # as a model of format 1, whose file is hashed
    assert find_features(dataset, replace(read_bundle(other), checksums={})) is None
    assert find_features(dataset, settings=TINY_NETWORK | {"training.seed": 1}) is None


def test_a_copy_keeps_its_store_and_another_out_takes_its_features(encoded, tmp_path):
    copy = shutil.copytree(encoded, tmp_path / "copy", copy_function=shutil.copyfile)
    found = find_features(open_dataset(copy, "cores"), settings=TINY_NETWORK)
    assert found.folder.parent == copy / "features"
    assert [core["core_id"] for core in found.cores] == [row["core_id"] for row in rows(copy / "cores.csv")]
    outcome = raypath.run_embed(copy, tmp_path / "out", settings=TINY_NETWORK)
    assert "network_seconds" not in outcome.metrics
    shutil.rmtree(copy / "features")
    again = find_features(open_dataset(copy, "cores"), settings=TINY_NETWORK)
    np.testing.assert_array_equal(again.values, found.values)


def test_features_follow_slides_that_are_cut_again_added_or_gone(tmp_path):
    manifest = write_cores(tmp_path / "images", ["A"], each=3)
    first = make_features(cut(manifest, tmp_path / "cores"), settings=TINY_NETWORK).by_core()
    assert find_features(cut(manifest, tmp_path / "cores"), settings=TINY_NETWORK)

    # Two images swap their pixels, and keep their names.
    Image.fromarray(core_image("normal", 1)).save(tmp_path / "images/A-0.png")
    Image.fromarray(core_image("tumor", 0)).save(tmp_path / "images/A-1.png")
    dataset = cut(manifest, tmp_path / "cores")
    assert find_features(dataset, settings=TINY_NETWORK) is None
    assert raypath.run_embed(dataset.folder, settings=TINY_NETWORK).metrics["slides_done"] == 2
    second = find_features(dataset, settings=TINY_NETWORK).by_core()
    np.testing.assert_allclose(second, [first[1], first[0], first[2]], atol=1e-5)

    dataset = cut(write_rows(manifest, rows(manifest)[1:]), tmp_path / "cores", overwrite=True)
    assert find_features(dataset, settings=TINY_NETWORK) is None
    third = make_features(dataset, settings=TINY_NETWORK)
    np.testing.assert_allclose(third.by_core(), second[1:], atol=1e-5)
    assert set(pq.read_table(third.folder / "shards")["slide_id"].to_pylist()) == {"A-1", "A-2"}

    next((third.folder / "shards").iterdir()).unlink()
    assert find_features(dataset, settings=TINY_NETWORK) is None
    assert len(make_features(dataset, settings=TINY_NETWORK).cores) == len(cut_slides(dataset))


def test_a_read_only_dataset_gets_its_store_in_the_cache(study, tmp_path, private_home, monkeypatch):
    dataset = cut(write_cores(tmp_path / "images", ["A"], each=1), tmp_path / "cores")
    access = os.access  # root may write anywhere, whatever a folder's mode
    monkeypatch.setattr(os, "access", lambda path, mode, **more: path != dataset.folder and access(path, mode, **more))
    assert make_features(dataset, read_bundle(study / "model")).folder.is_relative_to(private_home)
    assert not (dataset.folder / "features").exists()


def test_wrong_calls_are_refused_before_anything_is_written(study, encoded, tmp_path):
    out = tmp_path / "out"
    coarser = {"precut": True, "slide_mpp": 2, "mpp": 4}
    raypath.run_cores(study / "images/P00-0.png", tmp_path / "coarser", **coarser)
    for given, options, message in [
        (encoded, {"settings": {"tissue.method": "none"}}, "cores are found already"),
        (study / "model", {}, "Give one of `run cores or tile`"),
        ([encoded, study / "cores"], {}, "takes one dataset"),
        (encoded, {"settings": {"training.ridge": 1}}, "`run embed` does not read it"),
        (encoded, {"settings": {"network.frozen": False}}, "one frozen encoder"),
        (encoded, {"settings": TINY_NETWORK | {"stride": 200}, "model": study / "model"}, "A model fixes"),
        (tmp_path / "coarser", {"model": study / "model"}, r"but the model is at 2\.0"),
    ]:
        with pytest.raises(raypath.UsageError, match=message):
            raypath.run_embed(given, out, **options)
    assert not out.exists()
    with pytest.raises(raypath.UsageError, match="both an input of this job and its --out"):
        raypath.run_embed(encoded, encoded, model=study / "model")
