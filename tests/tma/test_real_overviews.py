"""Real slides: labelled centres, and two arrays whose grids are known."""

import cv2
import numpy as np
import openslide
import pytest

from raypath.errors import SlideError
from raypath.tma.layout import DETECTION_MPP, LITTLE_TISSUE, find_cores
from tests.support.tma_images import count_matches, f1, labelled_overviews, occupancy

SECTORED, PLAIN = "HD_TMA_2_HE", "quarray_example"
MPP = {SECTORED: 15.5, PLAIN: 15.0}


def read(real_data, name):
    return cv2.imread(str(real_data / "tma-overviews" / "unlabelled" / f"{name}.png"), cv2.IMREAD_COLOR_RGB)


def known_grid(name):
    occupied = np.ones((9, 6) if name == SECTORED else (5, 7), bool)
    if name == PLAIN:
        occupied[[0, 0, 1], [0, 1, 3]] = False
    return occupied


def glass(image):
    return np.median(image[::9, ::9], axis=(0, 1)).tolist()


def framed(image, width_px, colour):
    return cv2.copyMakeBorder(image, *[width_px] * 4, cv2.BORDER_CONSTANT, value=colour)


def turned(image, degrees, colour):
    image = framed(image, 160, colour)
    size = image.shape[1::-1]
    turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1)
    return cv2.warpAffine(image, turn, size, borderValue=colour)


CHANGES = {
    "as scanned": lambda image: image,
    "turned on glass": lambda image: turned(image, 11, glass(image)),
    "turned on white": lambda image: turned(image, -11, (255, 255, 255)),
    "turned on black": lambda image: turned(image, 11, (0, 0, 0)),
    "thin frame": lambda image: framed(image, 10, (0, 0, 0)),
    "wide frame": lambda image: framed(image, 200, (0, 0, 0)),
}


def test_f1_on_labelled_overviews(real_data):
    counts = [
        count_matches(name, find_cores(image, mpp), truth) for name, image, mpp, truth in labelled_overviews(real_data)
    ]
    assert len(counts) == 11
    assert f1(np.sum(counts, axis=0)) >= 0.98


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", MPP)
def test_known_grids(real_data, name, change):
    layout = find_cores(CHANGES[change](read(real_data, name)), MPP[name])
    np.testing.assert_array_equal(occupancy(layout), known_grid(name))
    assert [core.status for core in layout.cores if core.row is None] == ["control"] * (7 if name == SECTORED else 0)


@pytest.mark.parametrize(
    ("name", "row"), [(SECTORED, row) for row in range(2, 9)] + [(PLAIN, row) for row in (2, 3, 4)]
)
def test_a_row_painted_out_keeps_its_number(real_data, name, row):
    image = read(real_data, name)
    heights = [core.y for core in find_cores(image, MPP[name]).cores if core.row == row]
    image[int(min(heights)) - 45 : int(max(heights)) + 45] = glass(image)
    expected = known_grid(name)
    expected[row - 1] = False
    np.testing.assert_array_equal(occupancy(find_cores(image, MPP[name])), expected)


def test_a_rim_is_a_core_with_little_tissue(real_data):
    layout = find_cores(read(real_data, SECTORED), MPP[SECTORED])
    rim = max(layout.cores, key=lambda core: core.x + core.y)
    assert rim.status == "control"
    assert 0 < rim.tissue_fraction < LITTLE_TISSUE


@pytest.mark.parametrize("path", ["prostate-biopsy/biopsy.tiff", "slides/CMU-1-Small-Region.svs"])
def test_other_tissue_is_no_array(real_data, path):
    with openslide.OpenSlide(real_data / path) as slide:
        shrink = DETECTION_MPP / float(slide.properties[openslide.PROPERTY_NAME_MPP_X])
        image = np.array(slide.get_thumbnail([round(side / shrink) for side in slide.dimensions]))
    for overview in (image, framed(image, 100, (255, 255, 255))):
        with pytest.raises(SlideError, match="not a tissue microarray"):
            find_cores(overview, DETECTION_MPP)
