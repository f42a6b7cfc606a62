"""Segmenting slide files, with networks that need no training."""

import json
import re

import numpy as np
import openslide
import pytest
import shapely
from safetensors.numpy import save_file

import raypath
from raypath.inference import members
from raypath.inference.backends import Backend
from raypath.models.bundle import Bundle, Member
from raypath.models.encoder import to_bytes
from raypath.models.exposure import Seen
from raypath.models.sources import new_encoder
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from raypath.store.dataset import open_dataset
from raypath.store.manifest import Source
from raypath.tasks.segment.cutoffs import BINS, choose_cutoffs
from raypath.tasks.segment.plans import plan_segmenting
from raypath.tasks.segment.samples import class_numbers
from tests.support.plans import run_plan
from tests.support.slide_files import texture, write_slide
from tests.support.studies import rows, write_rows
from tests.support.vendor_files import write_mrxs

GLAND = (320, 192, 576, 384)


def scene():
    image = texture(900, 850) // 8 + np.array((200, 150, 190), np.uint8)
    image[GLAND[1] : GLAND[3], GLAND[0] : GLAND[2]] = (90, 20, 120)
    return image


@pytest.fixture
def segment(tmp_path, monkeypatch):
    """The network calls what is dark. Its one feature is always 0.6 from the training patches."""

    def forward(images):
        count, height, width, _ = images.shape
        target = (images[..., 1] < 90).reshape(count, height // 4, 4, width // 4, 4).mean((2, 4), np.float32)
        return [np.stack([1 - target, target], 1), np.full((count, 1, height // 32, width // 32), 0.6)]

    def run(path, settings=(), **cutoffs):
        head = {"centre": np.zeros(1), "scale": np.ones(1), "axes": np.ones((1, 1)), "precision": np.ones(2)}
        save_file({f"novelty_{name}": values for name, values in head.items()}, tmp_path / "head")
        recipe = load_recipe("cribriform", {"classes": ["a", "b"], "target": "b", "mpp": 1, **dict(settings)})
        member = Member("m", "main", 0, 0, NetworkSpec(stride=4), "encoder", "head")
        bundle = Bundle(tmp_path, recipe, [member], Seen.of([[]], [[]]), None, {"dice": 0.5} | cutoffs)
        (row,), result = run_plan(plan_segmenting(bundle), Source("s", path))
        return row, result.files

    monkeypatch.setattr(members, "open_backend", lambda *_, **__: Backend("known", forward, 1))
    return run


def test_geojson_starts_at_the_bounds_and_asap_at_level_0(segment, tmp_path):
    row, files = segment(write_mrxs(tmp_path / "s.mrxs", scene(), mpp=0.5))
    assert shapely.from_geojson(files["geojson/s.geojson"]).bounds == pytest.approx(GLAND, abs=8)
    points = np.array(re.findall(r'X="([\d.]+)" Y="([\d.]+)"', files["asap/s.xml"].decode()), float)
    assert [*points.min(0), *points.max(0)] == pytest.approx(np.add(GLAND, (5000, 9000) * 2), abs=8)
    assert (row["found"][0]["x"], row["found"][0]["y"]) == pytest.approx((5448, 9288), abs=4)


@pytest.mark.parametrize("settings", [{}, {"size": 150, "stride": 75, "regions.window": None}])
def test_unequal_resolutions_keep_the_outline_and_the_area(segment, tmp_path, settings):
    path = write_slide(tmp_path / "s.tiff", scene(), mpp=(0.5, 0.25), flavour="generic", codec="deflate")
    row, files = segment(path, settings)
    assert shapely.from_geojson(files["geojson/s.geojson"]).bounds == pytest.approx(GLAND, abs=4)
    assert row["area_mm2"] == pytest.approx(256 * 0.5 * 192 * 0.25 / 1e6, rel=0.02)


def test_a_stride_over_the_size_leaves_no_gap(segment, tmp_path):
    path = write_slide(tmp_path / "s.svs", scene(), mpp=1)
    row, _ = segment(path, {"size": 64, "stride": 256, "regions.window": None})
    assert row["area_mm2"] == pytest.approx(256 * 192 / 1e6, rel=0.02)


@pytest.mark.parametrize(("usual", "flagged"), [([0.3, 0.35, 0.4], True), ([0.5, 0.5], False), ([None], False)])
def test_novelty_is_judged_against_whole_validation_slides(segment, tmp_path, usual, flagged):
    outside, *_, inside = np.eye(BINS)
    tallies = [{"fold": 0, "inside": inside, "outside": outside, "peaks": [1], "novelty": one} for one in usual]
    row, _ = segment(write_slide(tmp_path / "s.svs", scene(), mpp=1), novelty=choose_cutoffs(tallies, 1)["novelty"])
    assert ("unlike the training data" in row["reason"]) == flagged


@pytest.fixture(scope="module")
def biopsy(real_data, tmp_path_factory):
    """The mask's grades 3 and 4 are read as g4_fused and g3, and `class_map` swaps them back."""
    folder, given = tmp_path_factory.mktemp("biopsy"), real_data / "prostate-biopsy"
    table = [{"path": given / "biopsy.tiff", "annotation": given / "biopsy_mask.tiff", "patient_id": "P"}]
    values = dict.fromkeys(range(6), "other") | {3: "g4_fused", 4: "g3"}
    settings = {"mask_values": values, "class_map": {"g3": "g4_fused", "g4_fused": "g3"}}
    raypath.run_tile(write_rows(folder / "all.csv", table), folder / "tiles", recipe="cribriform", settings=settings)
    return folder, given


def test_training_does_not_map_a_datasets_names_again(biopsy):
    dataset = open_dataset(biopsy[0] / "tiles", "tile")
    assert [class_numbers(dataset, dataset.recipe)[name] for name in ("g3", "g4_fused")] == [1, 2]


def test_a_real_biopsy_goes_through_tile_predict_and_evaluate(biopsy):
    """At a cut-off near 0, an untrained network calls all that it is shown, which must hold all the glands."""
    folder, given = biopsy
    settings = {"target": "g4_fused", "network.encoder": "se_resnet", "network.widths": [2, 2, 2, 2]}
    spec, network = new_encoder(recipe := load_recipe("cribriform", settings))
    (model := folder / "model").mkdir()
    (model / "encoder").write_bytes(to_bytes(network))
    save_file({}, model / "head")
    member = Member("m", "main", 0, 0, spec, "encoder", "head")
    bundle = Bundle(model, recipe, [member], Seen.of([[]], [[]]), None, {"dice": 1e-4, "folds": [1e-4]})
    (model / "bundle.json").write_text(json.dumps(bundle.to_json()))
    with openslide.OpenSlide(given / "biopsy_mask.tiff") as mask:
        grades = np.array(mask.read_region((0, 0), 0, mask.dimensions))[..., 0]
    ys, xs = np.nonzero(grades[::16, ::16] >= 3)
    for name in ("all.csv", "tiles"):
        raypath.run_predict(folder / name, out := folder / f"from-{name[:3]}", model=model)
        called = shapely.union_all(shapely.from_geojson((out / "geojson/biopsy.geojson").read_text()))
        assert shapely.contains_xy(called, 16 * xs, 16 * ys).all()
        assert called.area < 0.95 * grades.size
    metrics = raypath.run_evaluate(out, folder / "scores", truth=folder / "tiles").metrics
    assert metrics["annotation_sensitivity"] == 1
    assert metrics["dice"] == pytest.approx(2 * (fused := (grades == 4).sum()) / (fused + called.area), rel=0.03)
    assert [row["status"] for row in rows(folder / "scores/slides.csv")] == ["ok"]
