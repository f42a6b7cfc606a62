"""What changed views teach a head: the axes of its kernel, its novelty, and cores of other outlines."""

import numpy as np
import pytest
from safetensors.numpy import load, save
from scipy.linalg import eigh

from raypath.models.heads import Head, Linear
from raypath.models.inputs import core_pixels
from raypath.models.outlines import cut_otherwise
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from raypath.recipes.schema import Training
from raypath.tasks.classify.features import Features
from raypath.tasks.classify.kernel import fit_head
from raypath.tasks.classify.taught_novelty import misled_share
from raypath.training.axes import principal_axes, steady_axes
from raypath.training.novelty import fit_novelty
from raypath.training.trial import FitPlan

WIDTH, VIEWS = 24, 5
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0]  # so that no direction is one feature
# One direction tells the classes apart faintly. The next does so plainly, but a scanner moves tiles along it too.
OF_CLASS, OF_SCANNER, OF_NEITHER = TURN[:3]


def tiles(labels, seed):
    noise = np.random.default_rng(seed).normal(size=(len(labels), WIDTH))
    return (noise + np.outer(labels, 5 * OF_CLASS + 12 * OF_SCANNER)).astype(np.float32)


def with_views(unchanged, seed):
    shifts = np.random.default_rng(seed).normal(0, 10, (len(unchanged), VIEWS, 1)) * (np.arange(VIEWS) > 0)[:, None]
    values = (unchanged[:, None] + shifts * OF_SCANNER).reshape(-1, WIDTH).astype(np.float32)
    owners = np.repeat(np.arange(len(unchanged)), VIEWS)
    return Features(values, owners, owners * VIEWS)


def fitted(features, labels):
    validates = np.arange(len(labels)) >= 0.75 * len(labels)
    plan = FitPlan(labels, 2, ~validates, validates, seed=0, refit=True, background=None)
    return fit_head(plan, Training(landmarks=128), features, lambda scores: None).head


@pytest.mark.parametrize("rows", [5, 50])
def test_principal_axes_are_the_singular_vectors(rows):
    values = np.random.default_rng(rows).normal(size=(rows, 8)) * np.arange(1, 9)
    squares, axes = principal_axes(values, 3)
    _, singular, expected = np.linalg.svd(values)
    np.testing.assert_allclose(squares, singular[:3] ** 2 / rows)
    np.testing.assert_allclose(np.abs(expected[:3] @ axes), np.eye(3), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_steady_axes_solve_scipys_generalised_eigenproblem(seed):
    rng, labels = np.random.default_rng(seed), np.arange(300) % 3
    standard = rng.normal(size=(300, 6)) @ rng.normal(size=(6, 6)) + rng.normal(size=(3, 6))[labels]
    standard -= standard.mean(0)
    differences = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6))
    within_class = np.mean([np.cov(standard[labels == label].T, bias=True) for label in range(3)], 0)
    harmless = differences.T @ differences / 200 + 0.4 * within_class + 0.03 * np.mean(differences**2) * np.eye(6)
    ratios, expected = eigh(np.cov(standard.T, bias=True), harmless)
    axes = steady_axes(standard, differences, labels)
    np.testing.assert_allclose(axes @ axes.T, expected @ expected.T / ratios.sum(), atol=1e-9)


def test_a_shifted_batch_keeps_its_classes_and_its_odd_tiles_stand_out():
    labels = np.arange(800) % 2
    unchanged, rows = tiles(labels, 1), np.arange(800)
    robust = fitted(with_views(unchanged, 2), labels)
    plain = fitted(Features(unchanged, rows, rows), labels)
    shifted = tiles(labels, 3) + 12 * OF_SCANNER

    assert np.mean(plain.logits(shifted).argmax(1) == labels) < 0.7
    assert np.mean(plain.novelties(shifted) > 1) > 0.5
    assert np.mean(robust.logits(shifted).argmax(1) == labels) > 0.97
    assert np.mean(robust.novelties(shifted) > 1) < 0.1
    assert np.mean(robust.novelties(shifted + 12 * OF_NEITHER) > 1) > 0.95

    stored = Head.from_arrays(load(save(robust.to_arrays())))
    np.testing.assert_array_equal(stored.novelties(shifted), robust.novelties(shifted))
    np.testing.assert_array_equal(stored.logits(shifted), robust.logits(shifted))


def test_3_percent_of_validation_views_are_novel_and_so_is_all_that_lies_far_out():
    labels = np.arange(400) % 2
    train, validation = with_views(tiles(labels, 1), 2), with_views(tiles(labels, 3), 4)
    novelty = fit_novelty(train.values, validation.values, train.values[train.originals])
    assert np.mean(novelty.distances(validation.values) > 1) == pytest.approx(0.03, abs=0.001)
    others = np.delete(TURN, 1, axis=0)  # all directions but the scanner's
    assert novelty.distances(100 * np.vstack([others, -others])).min() > 1
    assert novelty.distances(5000 * np.vstack([OF_SCANNER, -OF_SCANNER])).min() > 1  # even that has a limit


def test_views_that_changed_nothing_give_the_plain_novelty():
    train, validation = np.split(tiles(np.arange(400) % 2, 1), 2)
    with_copies, without = fit_novelty(train, validation, train.copy()), fit_novelty(train, validation)
    np.testing.assert_array_equal(with_copies.distances(validation), without.distances(validation))


def test_a_view_misleads_if_it_and_its_core_are_sure_of_different_classes():
    head = Head(Linear(np.eye(2), np.zeros(2)))
    first, second, doubtful = np.array([[[5.0, 0]], [[0, 5.0]], [[0, 0.1]]])
    assert misled_share(head, [first, first, first, doubtful], [first, second, doubtful, first], 0.8) == 0.25


@pytest.mark.parametrize("shape", [(351, 351), (227, 227), (351, 352), (850, 850)])
def test_other_outlines_keep_each_tile_and_hold_from_no_glass_to_mostly_glass(shape):
    image = np.full((*shape, 3), (150, 80, 160), np.uint8)
    pixels = core_pixels(image, load_recipe("colorectal-tma"), NetworkSpec(size=224, pools_tiles=True))
    before, rng, glass_shares = pixels.images.copy(), np.random.default_rng(0), []
    for _ in range(60):
        view = cut_otherwise(pixels, rng)
        boxes = np.concatenate(view.boxes)
        assert view.tiles == pixels.tiles
        assert view.side_px % 32 == 0
        assert boxes.min() >= 0
        assert boxes.max() <= view.side_px
        assert (boxes[:, 2:] - boxes[:, :2]).min() > 40
        glass_shares.append(np.mean(view.images[..., 1] > 200))
    assert min(glass_shares) == 0
    assert max(glass_shares) > 0.7
    assert np.array_equal(pixels.images, before)
