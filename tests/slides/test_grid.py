import numpy as np
import pytest

from raypath.slides.grid import coverage, cut_core
from tests.support.slide_files import texture


@pytest.mark.parametrize("seed", range(10))
def test_coverage_equals_counting_pixels(seed):
    rng = np.random.default_rng(seed)
    mask, scale, size = rng.random((9, 13)) < 0.4, int(rng.integers(1, 9)), int(rng.integers(3, 30))
    lefts, tops = rng.integers(-10, 13 * scale, 6), rng.integers(-10, 9 * scale, 4)
    large = np.pad(np.kron(mask, np.ones((scale, scale))), 40)
    expected = [[large[40 + y : 40 + y + size, 40 + x : 40 + x + size].mean() for x in lefts] for y in tops]
    np.testing.assert_allclose(coverage(mask, scale, lefts, tops, size), expected, atol=1e-9)


def test_tiles_are_centred_on_a_core_and_cover_it():
    image = texture(310, 310)
    tiles = cut_core(image, 224, 157)
    assert [(left, top) for left, top, _ in tiles] == [(-35, -35), (122, -35), (-35, 122), (122, 122)]
    np.testing.assert_array_equal(tiles[3][2][:188, :188], image[122:, 122:])
    assert (tiles[3][2][188:] == 255).all()


def test_tiles_of_glass_are_left_out_unless_no_other_is_left():
    image = np.full((128, 128, 3), 245, np.uint8)
    assert len(cut_core(image, 64, 64)) == 4
    image[:64, 64:] = texture(64, 64)
    assert [(left, top) for left, top, _ in cut_core(image, 64, 64)] == [(64, 0)]
