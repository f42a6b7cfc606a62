"""Stitching, with a network whose answer is known: the mean darkness around each cell."""

import json

import numpy as np
import pytest
import shapely
from safetensors.numpy import save_file
from scipy import ndimage

from raypath.annotations.write import to_geojson
from raypath.inference import members
from raypath.inference.backends import Backend
from raypath.models.bundle import Bundle, Member
from raypath.models.exposure import Seen
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from raypath.slides.frame import Frame
from raypath.store.heatmaps import FULL, Heatmap
from raypath.tasks.segment import stitching
from raypath.tasks.segment.cutoffs import choose_cutoffs, sensitivity_cutoffs, tally
from raypath.tasks.segment.regions import find_regions, judge_slide

STRIDE = 8


def darkness(image, edge="constant"):
    """It reaches 24 px past a cell, and takes what lies outside its input for black, so that any seam shows."""
    cells = 1 - image[..., 1].reshape(len(image) // STRIDE, STRIDE, -1, STRIDE).mean((1, 3)) / 255
    return ndimage.uniform_filter(cells, 7, mode=edge, cval=1).astype(np.float32)


@pytest.fixture
def segmenter(tmp_path, monkeypatch):
    def backend(spec, weights, *_, **__):
        def forward(images):
            target = darkness(images[0]) * float(weights.name)
            return [np.stack([1 - target, target])[None], np.zeros((1, 1, *np.array(target.shape) // 4))]

        return Backend("known", forward, 1)

    def make(gains=("1",), exact=False, **settings):
        for name in (*gains, "head"):
            save_file({}, tmp_path / name)
        chosen = [
            Member(f"m{at}", "main", 0, 0, NetworkSpec(stride=STRIDE), gain, "head") for at, gain in enumerate(gains)
        ]
        recipe = load_recipe("cribriform", {"classes": ["a", "b"], "target": "b", "size": 128, "mpp": 2, **settings})
        return stitching.Segmenter(Bundle(tmp_path, recipe, chosen, Seen.of([[]], [[]]), None), exact=exact)

    monkeypatch.setattr(members, "open_backend", backend)
    return make


def stitch(model, image, origin=(0, 0), scale=1):
    height, width = image.shape[:2]
    frame = Frame(origin, (scale, scale), (width, height), (*origin, width * scale, height * scale))
    steps = model.stitch(lambda box: image[box[1] : box[3], box[0] : box[2]], frame, np.zeros((1, 2)), 10**4, [0])
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def tissue(height, width, seed=0):
    green = ndimage.zoom(np.random.default_rng(seed).uniform(20, 180, (height // 16 + 1, width // 16 + 1)), 16, order=1)
    return np.dstack([np.full((height, width), 220), green[:height, :width], np.full((height, width), 200)]).astype(
        "u1"
    )


@pytest.mark.parametrize(("height", "width"), [(20, 33), (224, 224), (301, 517)])
def test_patch_centres_leave_no_seam_and_no_bare_edge(segmenter, height, width):
    image = tissue(height, width)
    padded = np.pad(image, ((32, 64 + -height % 32), (32, 64 + -width % 32), (0, 0)), constant_values=255)
    values = stitch(segmenter(**{"regions.window": None}), image).mean().values
    assert values.shape == (-(-height // STRIDE), -(-width // STRIDE))
    np.testing.assert_allclose(values / FULL, darkness(padded)[4 : 4 + len(values), 4 : 4 + values.shape[1]], atol=1e-4)


@pytest.mark.parametrize("window", [32, 96, 200, 1024])
def test_windows_of_any_size_give_what_one_pass_over_the_slide_would(segmenter, window):
    image, model = tissue(288, 416), segmenter(**{"regions.window": window, "regions.margin": 24})
    np.testing.assert_allclose(stitch(model, image).mean().values / FULL, darkness(image), atol=1e-4)
    np.testing.assert_allclose(model.predict([image])[0, 1, ::STRIDE, ::STRIDE], darkness(image), atol=1e-4)


def test_skipping_glass_changes_nothing_near_tissue(segmenter):
    image = np.full((1024, 1536, 3), 255, np.uint8)
    image[400:600, 700:1100] = tissue(200, 400)
    quick, exact = (stitch(segmenter(exact=exact, **{"regions.window": 512}), image) for exact in (False, True))
    np.testing.assert_allclose(quick.mean().values, exact.mean().values, atol=1)
    assert sum(part.size for _, _, part in quick.parts) < 0.3 * exact.mean().values.size


def test_glass_is_never_called_but_a_wide_lumen_is(segmenter):
    image = np.full((1280, 1280, 3), 240, np.uint8)
    image[256:1024, 256:1024] = tissue(768, 768)
    image[320:960, 320:960] = 240
    usual, keeping = (stitch(segmenter(**{"tissue.method": way}), image).mean().values for way in ("auto", "none"))
    assert (usual[8, 80], usual[80, 80] > 0, keeping[8, 80] > 0) == (0, True, True)


def test_a_network_chosen_twice_runs_once_and_counts_twice(segmenter):
    image, gains = tissue(64, 64), [1, 1, 0.4]
    stitched = stitch(segmenter(["1", "1", "0.4"]), image)
    assert len(stitched.parts[0][2]) == 2
    np.testing.assert_allclose(stitched.mean().values / FULL, darkness(image) * np.mean(gains), atol=1e-4)
    np.testing.assert_allclose(stitched.spread().values / FULL, darkness(image) * np.std(gains), atol=1e-4)


def test_a_huge_canvas_gets_coarser_cells(segmenter, monkeypatch):
    monkeypatch.setattr(stitching, "MAX_CELLS", 300)
    heatmap = stitch(segmenter(), image := tissue(256, 256)).mean()
    assert heatmap.scale == (16, 16)
    np.testing.assert_allclose(heatmap.values / FULL, darkness(image).reshape(16, 2, 16, 2).mean((1, 3)), atol=1e-4)


def test_a_region_is_exported_where_it_lies_and_the_size_filter_changes_only_the_score(segmenter):
    image = np.full((400, 600, 3), (230, 255, 240), np.uint8)
    image[96:224, 320:480, 1] = 0
    model = segmenter(["1", "0.3"], **{"regions.min_area_mm2": 0.1})
    stitched = stitch(model, image, origin=(5000, 9000), scale=4)
    regions = find_regions(stitched.mean(), stitched.spread(), 0.5, stitched.frame, "b")
    (feature,) = json.loads(to_geojson(regions, (5000, 9000)))["features"]
    outline = shapely.from_geojson(json.dumps(feature["geometry"]))
    assert (outline.centroid.x, outline.centroid.y) == pytest.approx((1600, 640))
    assert feature["properties"]["measurements"]["area_mm2"] == pytest.approx(outline.area / 4e6)
    judged = judge_slide(stitched, stitched.mean(), 0.5, model.recipe, None)
    assert (judged["positive"], judged["score_unfiltered"]) == (False, pytest.approx(0.65, abs=1e-4))


@pytest.mark.parametrize("seed", range(5))
def test_the_score_is_the_highest_cutoff_that_leaves_a_large_region(seed):
    values = (ndimage.gaussian_filter(np.random.default_rng(seed).random((40, 50)), 1) * 200).astype(np.uint16)
    sizes = {
        v: np.bincount(ndimage.label(values >= v, np.ones((3, 3)))[0].ravel())[1:].max() for v in np.unique(values)
    }
    expected = max(value for value, size in sizes.items() if size * 1e-4 > 0.00305)
    assert Heatmap(values, (0, 0), (1, 1), 10).score(0.00305) == expected / FULL


def test_a_folds_cutoff_comes_from_its_own_validation_slides():
    def slide(fold, inside, outside):
        labels = np.zeros((4, 41), np.uint8)
        labels[1, 1::2], labels[3] = 1, 255
        values = np.where(labels == 0, outside, 1.0)
        values[1, 1::2] = inside
        return {"fold": fold} | tally(Heatmap((values * FULL).astype(np.uint16), (0, 0), (1, 1), 1), labels, 1)

    cutoffs = choose_cutoffs([slide(0, np.linspace(0.8, 0.99, 20), 0.6), slide(1, 0.3, 0.1), slide(2, 0, 0)], 3)
    assert cutoffs["folds"] == pytest.approx([0.7, 0.2, 0.5], abs=0.01)
    held_out = {"exposure": "held_out", "model_fold": 2}
    assert list(sensitivity_cutoffs(cutoffs, held_out).values()) == pytest.approx([0.3] * 3, abs=1e-4)
    assert sensitivity_cutoffs(cutoffs, held_out | {"model_fold": 3}) == {}
    assert sensitivity_cutoffs(cutoffs, {"exposure": "unseen"})["sensitivity_95"] == cutoffs["sensitivity_95"]
    alone = choose_cutoffs([slide(0, np.linspace(0.8, 0.99, 20), 0.6)], 1)
    assert [alone[f"sensitivity_{share}"] for share in ("highest", 95, 85)] == pytest.approx(
        [0.8, 0.81, 0.83], abs=1e-4
    )


def test_a_slide_with_coarser_cells_weighs_the_same_in_the_cutoff():
    values, labels = np.array([[FULL, 0]], np.uint16), np.array([[1, 0]])
    fine = tally(Heatmap(values.repeat(2, 0).repeat(2, 1), (0, 0), (2, 2), 2), labels.repeat(2, 0).repeat(2, 1), 1)
    coarse = tally(Heatmap(values, (0, 0), (4, 4), 4), labels, 1)
    for key in ("inside", "outside", "peaks"):
        assert coarse[key] == fine[key]
