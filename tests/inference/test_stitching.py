"""Stitching, with a network whose answer is known: the mean darkness around each cell."""

import json
import subprocess
import sys

import numpy as np
import pytest
import shapely
import torch
from safetensors.numpy import save_file
from scipy import ndimage
from torch.overrides import TorchFunctionMode

from raypath.annotations.write import to_geojson
from raypath.errors import RaypathError
from raypath.inference import members
from raypath.inference.agreement import error_if_masks_agree
from raypath.inference.backends import Backend
from raypath.models.bundle import Bundle, Member
from raypath.models.exposure import Seen
from raypath.models.heads import Head, Novelty
from raypath.models.spec import NetworkSpec
from raypath.models.windows import patch_features
from raypath.recipes.load import load_recipe
from raypath.slides.frame import Frame
from raypath.store.heatmaps import FULL, Heatmap
from raypath.tasks.segment import stitching
from raypath.tasks.segment.cutoffs import choose_cutoffs, sensitivity_cutoffs, tally
from raypath.tasks.segment.ensemble import Segmenter, TargetSegmenter
from raypath.tasks.segment.messages import MESSAGE
from raypath.tasks.segment.regions import find_other_regions, find_regions, judge_slide
from raypath.tasks.segment.slide_work import Pixels, cut_windows
from raypath.tasks.segment.stitching import Stitched
from tests.support.plans import rows_and_end

STRIDE = 8


def darkness(image, edge="constant"):
    """It reaches 24 px past a cell, and takes what lies outside its input for black, so that any seam shows."""
    cells = 1 - image[..., 1].reshape(len(image) // STRIDE, STRIDE, -1, STRIDE).mean((1, 3)) / 255
    return ndimage.uniform_filter(cells, 7, mode=edge, cval=1).astype(np.float32)


def known_network(images, gain):
    """Its two features are the mean green and the mean red of each square of 32 px."""
    target = np.array([darkness(image) for image in images]) * gain
    count, height, width, _ = images.shape
    features = images[..., [1, 0]].reshape(count, height // 32, 32, width // 32, 32, 2).mean((2, 4), np.float32)
    return [np.stack([1 - target, target], 1), features.transpose(0, 3, 1, 2)]


class TensorBackend(Backend):
    """It takes and gives tensors, as a GPU's does."""

    def put(self, values):
        return torch.tensor(values)


def numpy_backend(gain):
    return Backend("known", lambda images: known_network(images, gain), 10**6)


def tensor_backend(gain):
    def forward(images):
        return [torch.tensor(output) for output in known_network(images.numpy(), gain)]

    return TensorBackend("known", forward, 10**6)


@pytest.fixture
def segmenter(tmp_path, monkeypatch):
    """A network's file is named by its gain. Its novelty is the length of its features."""

    def make(gains=("1",), exact=False, backend=numpy_backend, folds=None, **settings):
        monkeypatch.setattr(members, "open_backend", lambda spec, weights, *_, **__: backend(float(weights.name)))
        novelty = Novelty(*(np.array(values, np.float32) for values in ([0, 0], [1, 1], [[1], [0]], [1, 1])))
        save_file(Head(novelty=novelty).to_arrays(), tmp_path / "head")
        chosen = [
            Member(f"m{at}", "main", folds[at] if folds else 0, 0, NetworkSpec(stride=STRIDE), gain, "head")
            for at, gain in enumerate(gains)
        ]
        recipe = load_recipe("cribriform", {"classes": ["a", "b"], "target": "b", "size": 128, "mpp": 2, **settings})
        return Segmenter(Bundle(tmp_path, recipe, chosen, Seen.of([[]], [[]]), None), exact=exact)

    return make


def cut(model, image, origin=(0, 0), scale=1, folds=(0,)):
    """The rows of the image's windows, and what they share."""
    height, width = image.shape[:2]
    frame = Frame(origin, (scale, scale), (width, height), (*origin, width * scale, height * scale))
    pixels = Pixels(lambda box: image[box[1] : box[3], box[0] : box[2]], frame, np.zeros((1, 2)), 10**4)
    return rows_and_end(cut_windows(model._bundle, "s", pixels, folds, threads=2, trim=not model._exact))


def stitch(model, image, **where):
    rows, slide = cut(model, image, **where)
    return Stitched.of(model._bundle, slide, [row[MESSAGE] for row in model(rows)])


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
    assert sum(part.values.size for part in quick.parts) < 0.3 * exact.mean().values.size


def test_glass_is_never_called_but_a_wide_lumen_is(segmenter):
    image = np.full((1280, 1280, 3), 240, np.uint8)
    image[256:1024, 256:1024] = tissue(768, 768)
    image[320:960, 320:960] = 240
    usual, keeping = (stitch(segmenter(**{"tissue.method": way}), image).mean().values for way in ("auto", "none"))
    assert (usual[8, 80], usual[80, 80] > 0, keeping[8, 80] > 0) == (0, True, True)


def test_a_network_chosen_twice_runs_once_and_counts_twice(segmenter):
    image, gains = tissue(64, 64), [1, 1, 0.4]
    stitched = stitch(segmenter(["1", "1", "0.4"]), image)
    assert len(stitched.parts[0].values) == 2
    np.testing.assert_allclose(stitched.mean().values / FULL, darkness(image) * np.mean(gains), atol=1e-4)
    np.testing.assert_allclose(stitched.spread().values / FULL, darkness(image) * np.std(gains), atol=1e-4)


def test_a_huge_canvas_gets_coarser_cells(segmenter, monkeypatch):
    monkeypatch.setattr(stitching, "MAX_CELLS", 300)
    heatmap = stitch(segmenter(), image := tissue(256, 256)).mean()
    assert heatmap.scale == (16, 16)
    np.testing.assert_allclose(heatmap.values / FULL, darkness(image).reshape(16, 2, 16, 2).mean((1, 3)), atol=1e-4)


def islands(seed):
    """Tissue with glass around it, so that each window keeps another part."""
    image = np.full((500, 700, 3), 255, np.uint8)
    image[40 * seed :][:150, 30:200] = tissue(150, 170, seed)
    image[380:, 500 - 40 * seed :][:, :200] = tissue(120, 200, seed + 1)
    return image


@pytest.mark.parametrize("backend", [numpy_backend, tensor_backend])
@pytest.mark.parametrize("window", [None, 192])
def test_a_window_gets_the_same_answer_alone_as_among_those_of_other_slides(segmenter, monkeypatch, backend, window):
    settings = {"gains": ["1", "0.4", "0.7"], "folds": [0, 0, 1], "size": 384, "regions.window": window}
    model = segmenter(**settings)
    rows = cut(model, islands(0))[0] + cut(model, islands(1))[0] + cut(model, islands(2), folds=(0, 1))[0]
    monkeypatch.setattr(stitching, "MAX_CELLS", 500)
    rows += cut(model, islands(3))[0]
    assert {row[MESSAGE].stride for row in rows} == {8, 32}
    alone = [model([row])[0][MESSAGE] for row in rows]
    other_row = {"slide_id": "s", MESSAGE: "the slide's last"}
    first, *together = segmenter(backend=backend, **settings)([other_row, *rows])
    assert first == other_row
    for expected, row in zip(alone, together, strict=True):
        found = row[MESSAGE]
        assert (found.row, found.column) == (expected.row, expected.column)
        np.testing.assert_array_equal(found.values, expected.values, strict=True)
        np.testing.assert_allclose(found.novelties, expected.novelties, rtol=1e-5)
    assert {len(part.values) for part in alone} == {2, 3}
    assert {0, 1} <= {len(part.novelties) for part in alone}


class CallCounter(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **kwargs or {})


def test_a_piece_makes_as_many_tensor_calls_for_many_patches_as_for_few_and_is_read_back_at_its_end(segmenter):
    model = segmenter(["0.5", "0.4"], backend=tensor_backend, **{"regions.window": None})
    rows, _ = cut(model, tissue(256, 256))
    model(rows)
    with CallCounter() as few:
        model(rows[:2])
    with CallCounter() as many:
        model(rows)
    assert len(rows) == 16
    assert many.names == few.names
    assert many.names.count("cpu") == 3  # the target, the other classes and the novelties
    assert "sum" not in many.names[many.names.index("cpu") :]
    assert not {"item", "tolist", "__bool__", "nonzero"} & set(many.names)


@pytest.mark.parametrize("backend", [numpy_backend, tensor_backend])
def test_a_users_images_and_a_teachers_get_the_members_mean(segmenter, backend):
    model = segmenter(["1", "0.4"], backend=backend)
    images = np.array([tissue(64, 96, seed) for seed in range(3)])
    expected = 0.7 * np.array([darkness(image) for image in images])
    np.testing.assert_allclose(model.predict(images)[:, 1, ::STRIDE, ::STRIDE], expected, atol=1e-6)
    np.testing.assert_allclose(model.cells(images, STRIDE)[:, 1], expected, atol=1e-6)
    coarser = expected.reshape(3, 2, 4, 3, 4).mean((2, 4))
    np.testing.assert_allclose(model.cells(images, 32)[:, 1], coarser, atol=1e-6)
    finer = ndimage.zoom(expected, (1, 4, 4), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(model.cells(images, 2)[:, 1], finer, atol=1e-6)
    with_glass = model.predict([islands(0)])[0]
    np.testing.assert_allclose(with_glass.sum(0), 1, atol=1e-6)
    assert with_glass[:, 450, 10].tolist() == [1, 0]


def test_novelty_is_of_the_stained_squares_of_patches_that_are_half_tissue(segmenter):
    features = np.random.default_rng(0).random((3, 6, 9), np.float32)
    stained = np.zeros((6, 9), bool)
    stained[:3, :4] = stained[4:, 4:] = stained[0, 5] = True
    expected = [features[:, :3, :4].mean((1, 2)), features[:, 4:, 4:8].mean((1, 2))]
    np.testing.assert_allclose(patch_features(features, stained), expected, rtol=1e-6)

    image = tissue(256, 256)
    greens = image[..., 1].reshape(2, 128, 2, 128).mean((1, 3))
    stitched = stitch(segmenter(**{"regions.window": 128, "regions.margin": 32}), image)
    found = np.concatenate([part.novelties for part in stitched.parts])
    np.testing.assert_allclose(found, np.hypot(greens, 220).ravel(), rtol=1e-5)


def test_fewer_bits_are_tried_once_on_the_first_windows_that_hold_the_target(segmenter, monkeypatch):
    model, errors = segmenter(["1", "0.3"], backend=tensor_backend), []

    def try_fewer_bits(file, error_of):
        errors.append((file, [error_of(tensor_backend(1), tensor_backend(gain)) for gain in (1.0001, 0.7)]))

    monkeypatch.setattr(model, "_try_fewer_bits", try_fewer_bits)
    image = np.full((256, 256, 3), (120, 230, 200), np.uint8)
    stitch(model, image)
    assert errors == []
    image[32:224, 32:224, 1] = 0
    stitch(model, image)
    stitch(model, image)
    assert errors == [("1", [pytest.approx(1e-4, rel=0.01), None])]
    assert error_if_masks_agree(np.zeros(9), np.zeros(9)) is None


def test_lack_of_memory_in_the_networks_names_the_setting(segmenter):
    def forward(images):
        raise RuntimeError("CUDA out of memory")

    with pytest.raises(RaypathError, match=r"Lower regions\.window"):
        stitch(segmenter(backend=lambda gain: Backend("full", forward, 1)), tissue(64, 64))


def test_a_reader_and_a_finisher_import_no_library_of_networks():
    code = "import sys, raypath.tasks.segment.plans; sys.exit(' '.join({'torch', 'onnxruntime'} & {*sys.modules}) or 0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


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


@pytest.mark.parametrize(
    ("missed_areas", "expected"),
    [([20] + [0] * 19, 0.5), ([1] * 20, 0.25), ([400] + [0] * 19, 0.25), ([0] * 20, 0.5)],
    ids=["a little on one slide", "as much, on every slide", "much on one slide", "nothing"],
)
def test_the_cutoff_leaves_one_half_only_for_a_clear_gain(missed_areas, expected):
    def slide(missed):
        inside, outside = np.zeros((2, 200))
        inside[180], inside[80], outside[20] = 100, missed, 100  # at probabilities of 0.9, 0.4 and 0.1
        return {"fold": 0, "inside": inside, "outside": outside, "peaks": []}

    assert choose_cutoffs([slide(area) for area in missed_areas], 1)["dice"] == pytest.approx(expected, abs=0.01)


def test_a_slide_with_coarser_cells_weighs_the_same_in_the_cutoff():
    values, labels = np.array([[FULL, 0]], np.uint16), np.array([[1, 0]])
    fine = tally(Heatmap(values.repeat(2, 0).repeat(2, 1), (0, 0), (2, 2), 2), labels.repeat(2, 0).repeat(2, 1), 1)
    coarse = tally(Heatmap(values, (0, 0), (4, 4), 4), labels, 1)
    for key in ("inside", "outside", "peaks"):
        assert coarse[key] == fine[key]


@pytest.mark.parametrize("backend", [numpy_backend, tensor_backend])
def test_a_cell_under_the_cutoff_gets_the_likeliest_other_class(segmenter, monkeypatch, backend):
    def three_classes(images, gain, two_classes=known_network):
        probabilities, features = two_classes(images, gain)
        rest, target = probabilities.swapaxes(0, 1)
        is_last = np.sin(40 * target) > 0
        return [np.stack([rest * (0.8 - 0.6 * is_last), target, rest * (0.2 + 0.6 * is_last)], 1), features]

    monkeypatch.setitem(globals(), "known_network", three_classes)
    model = segmenter(["1", "1"], backend=backend, classes=["a", "b", "c"], **{"regions.window": 128})
    image = tissue(256, 384)
    stitched = stitch(model, image)
    is_target = stitched.mean().mask(0.6)
    classes, regions = find_other_regions(stitched, is_target, model.recipe)
    (probabilities,), _ = three_classes(image[None], 1)
    expected = np.where(is_target, 1, 2 * (probabilities[2] > probabilities[0]))
    np.testing.assert_array_equal(classes, expected)
    assert {region.name for region in regions} == {"c"}
    assert sum(region.geometry.area for region in regions) == np.count_nonzero(expected == 2) * STRIDE**2
    of_target = stitch(TargetSegmenter(model._bundle), image)
    np.testing.assert_array_equal(of_target.mean().values, stitched.mean().values)
    assert not any(part.others.size for part in of_target.parts)
