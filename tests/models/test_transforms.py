"""Changes to batches of tensors, against OpenCV and the published formulas on one image at a time."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from raypath.models.augmentation import augment, follow, resize
from raypath.models.changes import STAINS, Changes, draw_for_crops, draw_for_tiles, draw_rts, widest_view
from raypath.models.inputs import resized

SIZE = 48
KINDS = ["stain", "strong", "ambrosini", "nguyen"]
LUMA = np.array([0.299, 0.587, 0.114])


def generators(count):
    return [np.random.default_rng(seed) for seed in range(count)]


def tiles(count, size=SIZE):
    coarse = np.random.default_rng(0).integers(30, 256, (count, size // 4, size // 4, 3), np.uint8)
    return np.stack([cv2.resize(tile, (size, size)) for tile in coarse])


def changed(images, changes):
    return augment(torch.from_numpy(images), changes).numpy()


def warp(image, placement, mirrored, how, outside):
    border = cv2.BORDER_REFLECT_101 if mirrored else cv2.BORDER_CONSTANT
    flags = how | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, placement, (SIZE, SIZE), flags=flags, borderMode=border, borderValue=(outside,) * 3)


def in_opencv(tile, changes, row):
    own = Changes.from_arrays({name: array[row] for name, array in changes.arrays().items()})
    how = cv2.INTER_CUBIC if changes.cubic else cv2.INTER_LINEAR
    image = warp(tile.astype(np.float32), own.placement, changes.mirrored, how, 255).clip(0, 255)
    if own.stain is not None:
        image = np.clip(256 * np.exp(-cv2.transform(-np.log((image + 1) / 256), own.stain)) - 1, 0, 255)
    if own.colour is not None:
        added = 0 if own.of_mean is None else float(own.of_mean @ cv2.mean(image)[:3])
        image = np.clip(cv2.transform(image, own.colour) + added, 0, 255)
    if own.blur is not None:
        sharpness = 0 if own.sharpness is None else own.sharpness
        image = sharpness * image + (1 - sharpness) * cv2.sepFilter2D(image, -1, own.blur, own.blur)
    return np.clip(image, 0, 255)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_is_changed_as_opencv_changes_each_tile(kind):
    images, changes = tiles(8), draw_for_tiles(kind, SIZE, generators(8))
    found = changed(images, changes)
    assert found.dtype == np.uint8
    assert np.array_equal(images, tiles(8))
    for row, tile in enumerate(images):
        assert np.abs(found[row] - in_opencv(tile, changes, row)).max() < 0.6


def released_rts(tile, rng):
    """As version 0.1.0 drew it, which its stored models' answers depend on."""
    angle, shear, zoom = rng.uniform(-np.pi, np.pi), rng.uniform(-0.1, 0.1), rng.uniform(0.9, 1.1)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ [[zoom, shear], [0, zoom]]
    centre = np.full(2, (SIZE - 1) / 2)
    matrix = np.column_stack([linear, centre - linear @ centre + rng.uniform(-0.1, 0.1, 2) * SIZE])
    tile = cv2.warpAffine(tile, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT_101)
    colour, contrast, brightness = rng.uniform(0.85, 1.15, 3)
    mixing = contrast * (colour * np.eye(3) + (1 - colour) * LUMA)
    offset = np.full(3, (1 - contrast) * (LUMA @ cv2.mean(tile)[:3]))
    tile = cv2.transform(tile, brightness * np.column_stack([mixing, offset]))
    sharpness = rng.uniform(0.5, 1.5)
    return cv2.addWeighted(tile, sharpness, cv2.GaussianBlur(tile, (3, 3), 0), 1 - sharpness, 0)


def test_rts_gives_the_released_views_from_a_generator_that_tiles_share():
    images, rng = tiles(12), np.random.default_rng(5)
    expected = np.array([released_rts(tile, rng) for tile in images], int)
    errors = np.abs(changed(images, draw_rts(SIZE, [np.random.default_rng(5)] * 12)) - expected)
    assert errors.max() <= 2  # OpenCV rounds after each step
    assert errors.mean() < 0.5


@pytest.mark.parametrize("quality", [50, 60, 75, 90])
@pytest.mark.parametrize("size", [48, 35])
def test_compression_is_pillows_jpeg(quality, size):
    tile = cv2.add(tiles(1, size)[0] // 2, np.random.default_rng(1).integers(0, 60, (size, size, 3), np.uint8))
    file = io.BytesIO()
    Image.fromarray(tile).save(file, "JPEG", quality=quality)
    expected = np.asarray(Image.open(file), float)
    found = changed(np.stack([tile, tile]), Changes(compression=np.float32([(100 - quality) / 50, 0])))
    assert np.abs(found[0] - expected).mean() < np.abs(tile - expected).mean() / 6  # libjpeg rounds after each step
    assert np.array_equal(found[1], tile)


def test_a_scanners_steps_are_opencvs():
    images, drawn = tiles(24), draw_for_tiles("scanner", SIZE, generators(24))
    changes = replace(drawn, coarseness=None, noise=None, compression=None)
    for row, found in enumerate(changed(images, changes)):
        assert np.abs(found - in_opencv(images[row], changes, row)).max() < 0.7

    coarse, same = changed(images[:2], Changes(coarseness=np.float32([1, 0])))
    halved = cv2.resize(images[0].astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert np.abs(coarse - cv2.resize(halved, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC).clip(0, 255)).max() < 0.6
    assert np.array_equal(same, images[1])

    noisy = changed(np.full((2, SIZE, SIZE, 3), 128, np.uint8), Changes(noise=np.float32([4, 0])))
    assert noisy.std((1, 2, 3)) == pytest.approx([4, 0], abs=0.15)


def test_a_scanners_draws_reach_past_every_harmless_change():
    changes = draw_for_tiles("scanner", SIZE, generators(3000))
    in_stains = np.linalg.inv(STAINS.T) @ changes.stain[..., :3] @ STAINS.T
    for gains in (in_stains[:, 0, 0], in_stains[:, 1, 1]):
        assert np.mean(gains < 0.5) > 0.02
        assert np.mean(gains > 1.6) > 0.02
    lamps = np.exp(-changes.stain[..., 3])
    assert np.mean(lamps < 0.88) > 0.02
    assert np.mean(lamps > 1.12) > 0.02
    assert np.mean(changes.compression > 0.8) > 0.02  # that of quality 60
    sigmas_px = np.sqrt(changes.blur @ np.arange(-3, 4) ** 2)
    assert np.mean((sigmas_px > 1) & (changes.sharpness.max(1) == 0)) > 0.02


@pytest.mark.parametrize("kind", [*KINDS, "scanner"])
def test_batches_change_no_draw(kind):
    images = tiles(5)
    together = changed(images, draw_for_tiles(kind, SIZE, generators(5)))
    alone = changed(images[3:4], draw_for_tiles(kind, SIZE, generators(5)[3:4]))
    assert np.abs(together[3].astype(int) - alone[0]).max() <= 1


@pytest.mark.parametrize("kind", KINDS)
def test_labels_follow_the_placement(kind):
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (6, SIZE, SIZE))
    changes = draw_for_crops(kind, SIZE, generators(6))
    for row, found in enumerate(follow(torch.from_numpy(labels), changes).numpy()):
        expected = warp(labels[row], changes.placement[row], changes.mirrored, cv2.INTER_NEAREST, 0)
        assert np.mean(found == expected) > 0.995  # the two round a tie differently


def test_none_changes_nothing():
    assert np.array_equal(changed(tiles(2), draw_for_tiles("none", SIZE, generators(2))), tiles(2))


@pytest.mark.parametrize(
    ("kind", "least", "most"), [("stain", 0.779, 1.284), ("strong", 0.779, 1.284), ("ambrosini", 0.9, 1.1)]
)
def test_placements_fill_their_ranges(kind, least, most):
    linear = draw_for_tiles(kind, SIZE, generators(2000)).placement[..., :2]
    areas = np.linalg.det(linear)
    zooms = np.abs(areas) ** -0.5
    assert [zooms.min(), zooms.max()] == pytest.approx([least, most], abs=0.002)
    assert np.mean(areas < 0) == pytest.approx(0.5, abs=0.04)
    upright = np.abs(linear).min((1, 2)) < 1e-6
    assert upright.mean() == pytest.approx({"stain": 1, "strong": 0.5, "ambrosini": 0}[kind], abs=0.04)
    assert np.abs(linear).sum(2).max() <= widest_view(kind)


@pytest.mark.parametrize(("kind", "log_gain"), [("stain", 0.3), ("strong", 0.45)])
def test_each_stain_is_scaled_within_its_range_and_becomes_no_other(kind, log_gain):
    stain = draw_for_tiles(kind, SIZE, generators(500)).stain
    in_stains = np.linalg.inv(STAINS.T) @ stain[..., :3] @ STAINS.T
    gains = np.diagonal(in_stains, axis1=1, axis2=2)
    assert np.abs(in_stains - gains[..., None] * np.eye(3)).max() < 1e-5
    assert [np.log(gains).min(), np.log(gains).max()] == pytest.approx([-log_gain, log_gain], abs=0.01)


def test_ambrosinis_intensities_are_shifted_and_then_mapped_into_a_narrower_range():
    ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 16, 16, 3)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rng.random(6)  # the placement's
        shift, low, high = rng.uniform(-0.05, 0.05, 3), rng.uniform(0, 0.1, 3), rng.uniform(0.9, 1, 3)
        expected = np.clip(low + (ramp / 255 + shift) * (high - low), 0, 1) * 255
        colour = draw_for_tiles("ambrosini", 16, [np.random.default_rng(seed)]).colour
        assert np.abs(changed(ramp, Changes(colour=colour)) - expected).max() <= 0.51


@pytest.mark.parametrize("size", [16, 35, 48, 70])
def test_resizing_is_opencvs(size):
    expected = np.array(resized(list(tiles(3)), size), int)
    assert np.abs(resize(torch.from_numpy(tiles(3)), size).numpy() - expected).max() <= 1


@pytest.mark.parametrize("kind", [*KINDS, "scanner"])
def test_no_value_is_read_and_no_devices_are_mixed(kind):
    images = torch.empty(3, SIZE, SIZE, 3, dtype=torch.uint8, device="meta")
    changes = draw_for_tiles(kind, SIZE, generators(3))
    assert resize(augment(images, changes), 32).shape == (3, 32, 32, 3)
    assert follow(images[..., 0], changes, 16).shape == (3, 16, 16)
