from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from raypath.annotations.soft import soft_labels
from raypath.models.augmentation import augment
from raypath.models.changes import draw_for_crops
from raypath.recipes.load import load_recipe
from raypath.store.mosaic import Mosaic
from raypath.store.pixels import encode, encode_labels
from raypath.tasks.segment.batches import CropBatches
from raypath.tasks.segment.batches import soft_labels as soft_labels_of_batch
from raypath.tasks.segment.crops import Crops, draw_batches, find_crops
from raypath.tasks.segment.surroundings import ResidentBlocks, StreamedBlocks

RECIPE = load_recipe("cribriform", {"classes": ["other", "dark"], "target": "dark", "size": 128, "training.crop": 64})


def slide(labels, side=48, pitch=None):
    """Dark where the label is 1, stored in blocks that no crop lines up with."""
    image = np.where(labels[..., None] == 1, (60, 20, 90), (230, 160, 210)).astype(np.uint8)
    rows = [
        {"left": x, "top": y, "side": side, "classes": ["other", "dark"], "tiles": []}
        | {"image": encode(image[y : y + side, x : x + side], True)}
        | {"labels": encode_labels(labels[y : y + side, x : x + side])}
        for y in range(0, len(labels), pitch or side)
        for x in range(0, len(labels), pitch or side)
    ]
    rows[0]["tiles"] = [{"left": left, "top": top} for left in (0, 64) for top in (0, 64)]
    frame = {"origin": (0, 0), "scale": (1, 1), "extent": labels.shape, "bounds": (0, 0, *labels.shape)}
    return Mosaic.of(rows, {"frame": frame, "size": 128}, {"dark": 1})


def chequered(seed):
    return (np.random.default_rng(seed).random((8, 8)) < 0.4).astype(np.uint8).repeat(24, 0).repeat(24, 1)


def resident(slides):
    return ResidentBlocks(slides, torch.empty(ResidentBlocks.shape_for(slides), dtype=torch.uint8), threads=2)


def made(maker, rows, seed=0):
    arrays = maker.read(rows, np.random.default_rng(seed))
    return [part.numpy() for part in maker.prepare({name: torch.from_numpy(array) for name, array in arrays.items()})]


def test_crops_of_a_negative_slide_are_drawn_as_background_but_labelled_as_no_class():
    outlined = slide(chequered(0))
    without_labels = outlined.blocks[:, [0, 1, 2, 3, 4, 4]]
    negative = replace(outlined, blocks=without_labels, unoutlined=len(RECIPE.classes))
    crops = Crops.of([find_crops(outlined, RECIPE), find_crops(negative, RECIPE)], RECIPE)
    own = crops.on(np.array([False, True]))
    assert crops.holds[own].tolist() == [[True, False]] * 25
    for source in (StreamedBlocks(crops.slides), resident(crops.slides)):
        _, shares = made(CropBatches(crops, source, 4), np.append(0, own))
        assert not shares[0, 2].any()
        assert (shares[1:] == np.reshape([0, 0, 1], (3, 1, 1))).all()


@pytest.mark.parametrize("kind", ["none", "scanner", "strong", "ambrosini"])
def test_labels_follow_the_image_through_every_augmentation(kind):
    labels = chequered(0)
    crops = Crops.of([find_crops(slide(labels), RECIPE)], RECIPE)
    assert len(crops.places) == 25
    images, shares = made(CropBatches(crops, StreamedBlocks(crops.slides), 1, kind), np.arange(25))
    for row, (_, x, y) in enumerate(crops.places):
        image, found = images[row], shares[row, 1]
        assert np.ptp(found) == 0 or np.corrcoef(image[..., 1].ravel(), found.ravel())[0, 1] < -0.85
        assert np.array_equal(found, labels[y : y + 64, x : x + 64]) or kind != "none"
        assert crops.holds[row, 1] == labels[y : y + 64, x : x + 64].any()


@pytest.mark.parametrize("source", [StreamedBlocks, resident])
@pytest.mark.parametrize("kind", ["none", "stain", "strong", "ambrosini"])
def test_crops_are_what_opencv_cuts_from_whole_slides_with_gaps_and_edges(kind, source):
    slides = [slide(chequered(1)), slide(chequered(2), side=40, pitch=50), slide(chequered(3), side=64)]
    slides[2] = replace(slides[2], blocks=slides[2].blocks[1:], frame=replace(slides[2].frame, extent=(170, 45)))
    corners = np.array([(0, 0), (-32, 20), (70, 30), (140, 150)])
    crops = Crops.of([(mosaic, corners, np.ones((4, 2), bool)) for mosaic in slides], RECIPE)
    images, shares = made(CropBatches(crops, source(slides), 1, kind), np.arange(12))
    changes = draw_for_crops(kind, 64, [np.random.default_rng(0)] * 12)
    border = cv2.BORDER_REFLECT_101 if changes.mirrored else cv2.BORDER_CONSTANT
    cut = []
    for row, (number, x, y) in enumerate(crops.places):
        mosaic, box = slides[number], (0, 0, *slides[number].frame.extent)
        matrix = (np.eye(2, 3) if changes.placement is None else changes.placement[row]) + [[0, 0, x], [0, 0, y]]
        linear, nearest = (how | cv2.WARP_INVERSE_MAP for how in (cv2.INTER_LINEAR, cv2.INTER_NEAREST))
        cut.append(cv2.warpAffine(mosaic.image(box), matrix, (64, 64), None, linear, border, (255, 255, 255)))
        labels = cv2.warpAffine(mosaic.paste(box, mosaic.block_labels, 255), matrix, (64, 64), None, nearest, border, 0)
        assert np.mean(shares[row] == soft_labels(labels, 2, 1)) > 0.998
    expected = augment(torch.from_numpy(np.array(cut)), replace(changes, placement=None)).numpy()
    assert np.abs(images.astype(int) - expected).max() <= 2  # OpenCV rounds before the colours change


@pytest.mark.parametrize("share", [0.3, 0.5, 1])
def test_a_share_of_crops_get_a_strip_of_a_donor_with_its_labels(share):
    slides = [slide(np.full((192, 192), label, np.uint8)) for label in (0, 1)]
    crops = Crops.of([find_crops(mosaic, RECIPE) for mosaic in slides], RECIPE)
    maker = CropBatches(crops, resident(slides), 1, "none", share, donors=crops.on(np.array([False, True])))
    heights = []
    for seed in range(60):
        images, shares = made(maker, np.arange(5), seed)
        assert np.array_equal(images[..., 0] == 60, shares[:, 1])
        assert (np.diff(shares[:, 1], axis=1) <= 0).all()
        heights += shares[:, 1].mean((1, 2)).tolist()
    assert np.mean(np.array(heights) > 0) == pytest.approx(share * 31 / 32, abs=0.04)
    assert 0.45 < max(heights) < 0.5


@pytest.mark.parametrize("stride", [1, 2, 32])
def test_soft_labels_of_a_batch_are_those_of_each_crop(stride):
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 3, 255]), (3, 64, 96))
    labels[0] = 1
    found = soft_labels_of_batch(torch.from_numpy(labels), 4, stride)
    assert np.array_equal(found, [soft_labels(crop, 4, stride) for crop in labels])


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
