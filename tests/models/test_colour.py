import colorsys

import numpy as np
import pytest

from raypath.models.colour import apply_gamma, gamma_table
from raypath.models.inputs import core_tiles
from raypath.recipes.load import load_recipe
from tests.support.slide_files import texture


def grey(*values):
    return np.repeat(np.array(values, np.uint8), 3).reshape(1, -1, 3)


def test_a_dim_image_by_hand():
    # The weights are (1/3)^0.75 = 0.439 and 1, so gamma is 1 - 0.305 at 20, and the floor of 0.5 at 60.
    assert gamma_table(grey(20, 60, 60, 60))[[20, 60]].tolist() == [43, 124]


def test_a_bright_image_by_hand():
    # Its negative has 15 twice, 55 and 155 once: weights 1, 0.841, 0.841, and gammas 0.627, 0.314, 0.
    assert gamma_table(grey(240, 240, 200, 100))[[240, 200, 100]].tolist() == [255 - 43, 255 - 158, 0]


@pytest.mark.parametrize(
    "image", [grey(255, 255), grey(0, 0), np.full((4, 4, 3), (230, 90, 160), np.uint8), grey(80, 140)]
)
def test_constant_and_well_exposed_images_pass_unchanged(image):
    assert gamma_table(image) is None


def test_only_the_value_changes():
    image = texture(16, 16)
    table = gamma_table(image)
    for before, after in zip(image.reshape(-1, 3), apply_gamma(image, table).reshape(-1, 3), strict=True):
        hue, saturation, value = colorsys.rgb_to_hsv(*before.astype(float))
        np.testing.assert_allclose(after, colorsys.hsv_to_rgb(hue, saturation, table[int(value)]), atol=0.51)


def test_a_core_has_one_table_for_all_its_tiles():
    image = np.hstack([texture(64, 64), texture(64, 64, 1) // 4 * 3])
    tiles = core_tiles(image, load_recipe("nguyen2021", {"size": 64, "stride": 64}))
    np.testing.assert_array_equal(np.hstack(tiles), apply_gamma(image, gamma_table(image)))
