import numpy as np
import pytest

from raypath.recipes.load import load_recipe
from raypath.store.mosaic import Mosaic
from raypath.store.pixels import encode, encode_labels
from raypath.tasks.segment.crops import Crops, crop_reader, draw_batches, find_crops

RECIPE = load_recipe("cribriform", {"classes": ["other", "dark"], "target": "dark", "size": 128, "training.crop": 64})


def slide(labels, side=48):
    """Dark where the label is 1, stored in blocks that no crop lines up with."""
    image = np.where(labels[..., None] == 1, (60, 20, 90), (230, 160, 210)).astype(np.uint8)
    rows = [
        {"left": x, "top": y, "side": side, "classes": ["other", "dark"], "tiles": []}
        | {"image": encode(image[y : y + side, x : x + side], True)}
        | {"labels": encode_labels(labels[y : y + side, x : x + side])}
        for y in range(0, len(labels), side)
        for x in range(0, len(labels), side)
    ]
    rows[0]["tiles"] = [{"left": left, "top": top} for left in (0, 64) for top in (0, 64)]
    frame = {"origin": (0, 0), "scale": (1, 1), "extent": labels.shape, "bounds": (0, 0, *labels.shape)}
    return Mosaic.of(rows, {"frame": frame, "size": 128}, {"dark": 1})


@pytest.mark.parametrize("kind", ["none", "strong", "ambrosini"])
def test_labels_follow_the_image_through_every_augmentation(kind):
    rng = np.random.default_rng(0)
    labels = (rng.random((8, 8)) < 0.4).astype(np.uint8).repeat(24, 0).repeat(24, 1)
    crops = Crops.of([find_crops(slide(labels), RECIPE)], RECIPE)
    read = crop_reader(crops)
    assert len(crops.places) == 25
    for row, (_, x, y) in enumerate(crops.places):
        image, found = read(row, kind, rng)
        assert np.ptp(found) == 0 or np.corrcoef(image[..., 1].ravel(), found.ravel())[0, 1] < -0.85
        assert np.array_equal(found, labels[y : y + 64, x : x + 64]) or kind != "none"
        assert crops.holds[row, 1] == labels[y : y + 64, x : x + 64].any()


@pytest.mark.parametrize("seed", range(5))
def test_each_of_the_papers_batches_holds_every_class_that_there_is(seed):
    rng = np.random.default_rng(seed)
    holds = rng.random((500, 7)) < [1, 0.3, 0.01, 0.02, 0, 0.01, 0.01]
    batches = draw_batches(holds, np.zeros(500), 50, load_recipe("ambrosini2020").training, rng)
    assert batches.shape == (50, 7)
    assert (holds[batches].any(1) == holds.any(0)).all()


def test_hard_negatives_get_their_share():
    difficulty = np.zeros(1000)
    difficulty[[3, 4]] = 0.3, 0.1
    settings = RECIPE.training.model_copy(update={"hard_share": 0.25, "batch_size": 8})
    batches = draw_batches(np.ones((1000, 2), bool), difficulty, 400, settings, np.random.default_rng(0))
    assert [np.mean(batches == row) for row in (3, 4)] == pytest.approx([0.1875, 0.0625], abs=0.015)
