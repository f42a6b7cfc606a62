import csv
from itertools import product

import cv2
import numpy as np
import pytest
import tifffile

from raypath.slides.reader import open_slide
from raypath.slides.tissue import is_dark_field, optical_density_mask, stained_fraction, tissue_mask
from tests.support.slide_files import texture, write_slide

GLASSES = [(255, 255, 255), (243, 243, 243), (223, 215, 213), (208, 210, 214), (236, 222, 232)]
PENS = [(20, 20, 25), (95, 95, 100), (40, 130, 90), (150, 200, 170), (35, 60, 170), (100, 140, 215), (200, 35, 45)]


def under_glass(light, glass, noise=1.0):
    """An image from the share of light that passes, with a scanner's blur and noise."""
    image = cv2.GaussianBlur(light.astype(np.float32), (3, 3), 0.5) * glass
    return np.clip(np.rint(image + np.random.default_rng(0).normal(0, noise, (*light.shape[:2], 1))), 0, 255).astype(
        np.uint8
    )


def tissues():
    """A field at 8 µm/px with dark H&E, pale H&E and pale grey immunostain; and where each lies."""
    stain = texture(600, 500, grain_px=1) / 255
    kinds = [stain**1.5, stain**0.15, np.dstack([stain[..., 1] ** 0.12] * 3)]
    places = [np.s_[150:300, 100:220], np.s_[150:300, 220:330], np.s_[170:280, 380:480]]
    light = np.ones_like(stain)
    for kind, place in zip(kinds, places, strict=True):
        light[place] = kind[place]
    return light, places


def assert_only_tissue(mask, places):
    assert [mask[place].mean() > 0.97 for place in places] == [True] * len(places)
    for rows, columns in places:
        mask[rows.start - 4 : rows.stop + 4, columns.start - 4 : columns.stop + 4] = False
    assert mask.sum() == 0


def assert_pen_is_dropped(glass, pen):
    light, places = tissues()
    colour = [value / 255 for value in pen]
    cv2.ellipse(light, (290, 225), (260, 160), 0, 0, 360, colour, 24)
    cv2.line(light, (40, 470), (500, 440), colour, 7)
    assert_only_tissue(tissue_mask(under_glass(light, glass), 8), places)


@pytest.mark.parametrize(("glass", "noise"), [*product(GLASSES, [0, 1]), *product(GLASSES[:4], [2.5])])
def test_pale_and_dark_tissue_are_kept_on_any_glass(glass, noise):
    light, places = tissues()
    assert_only_tissue(tissue_mask(under_glass(light, glass, noise), 8), places)


@pytest.mark.parametrize("glass", GLASSES[1:4])
def test_scanned_glass_beside_unscanned_white_is_not_tissue(glass):
    light, places = tissues()
    image = under_glass(light, glass)
    image[:120] = image[330:] = image[:, 510:] = 255
    assert_only_tissue(tissue_mask(image, 8), places)


@pytest.mark.parametrize("glass", GLASSES[:3])
@pytest.mark.parametrize("pen", PENS)
def test_pen_strokes_and_rings_are_dropped(glass, pen):
    assert_pen_is_dropped(glass, pen)


@pytest.mark.parametrize("mpp", [8, 16])
@pytest.mark.parametrize("pen", [PENS[0], PENS[2], PENS[4]])
def test_thick_and_thin_pen_are_dropped_from_a_jpeg_slides_overview(tmp_path, pen, mpp):
    light, _ = tissues()
    colour = [value / 255 for value in pen]
    cv2.ellipse(light, (290, 225), (260, 160), 0, 0, 360, colour, 24)
    cv2.line(light, (40, 470), (500, 440), colour, 2)
    path = write_slide(tmp_path / "s.svs", under_glass(light, GLASSES[2]), mpp=8, downsamples=(1,), codec="jpeg")
    with open_slide(path) as slide:
        mask = cv2.resize(tissue_mask(*slide.overview(mpp)).view(np.uint8), (600, 500))
    assert mask[155:295, 105:325].all()
    mask[135:315, 85:495] = 0
    assert mask.sum() == 0


@pytest.mark.parametrize("glass", GLASSES[:4])
@pytest.mark.parametrize("pen", [(245, 125, 140), (252, 158, 168), (250, 195, 200), (252, 148, 137), (220, 105, 105)])
def test_translucent_red_pen_is_dropped(glass, pen):
    assert_pen_is_dropped(glass, pen)


@pytest.mark.parametrize("glass", GLASSES[:3])
@pytest.mark.parametrize("pen", [(220, 40, 170), (240, 130, 225), (110, 40, 150), (160, 95, 205), (245, 140, 40)])
def test_magenta_purple_and_orange_pen_is_dropped(glass, pen):
    assert_pen_is_dropped(glass, pen)


def test_a_needle_biopsy_and_an_even_blot_in_the_colour_of_magenta_pen_are_kept():
    light = np.ones((500, 600, 3))
    magenta = np.array((205, 85, 185)) / 255
    light[50:110, 40:560] = magenta ** np.random.default_rng(0).uniform(0.9, 1.1, (60, 520, 1))
    light[250:400, 100:300] = magenta
    assert_only_tissue(tissue_mask(under_glass(light, GLASSES[1]), 8), [np.s_[50:110, 40:560], np.s_[250:400, 100:300]])


def test_on_a_scan_out_of_focus_an_even_strip_of_strong_stain_is_kept():
    light = np.ones((500, 600, 3))
    light[50:110, 40:560] = np.array((205, 85, 185)) / 255
    light[250:400, 100:300] = np.array((215, 160, 205)) / 255
    assert_only_tissue(tissue_mask(under_glass(light, GLASSES[1]), 8), [np.s_[50:110, 40:560], np.s_[250:400, 100:300]])


def test_colloid_and_muscle_in_the_colour_of_red_pen_are_kept():
    light, places = tissues()
    red = np.array((245, 125, 140)) / 255
    light[180:270, 120:200] = red
    light[350:450, 100:300] = red ** np.random.default_rng(0).uniform(0.7, 1.3, (100, 200, 1))
    assert_only_tissue(tissue_mask(under_glass(light, GLASSES[1]), 8), [*places, np.s_[350:450, 100:300]])


@pytest.mark.parametrize("width_px", [1, 3, 8, 16])
@pytest.mark.parametrize("shade", [(0.85, 0.85, 0.85), (0.6, 0.6, 0.6), (0.8, 0.78, 0.7)])
def test_coverslip_edges_shadows_and_dust_are_dropped(width_px, shade):
    light, places = tissues()
    cv2.polylines(light, [np.array([(30, 40), (570, 55), (560, 460), (20, 445)])], True, shade, width_px)
    for centre in ((80, 90), (300, 390), (520, 120)):
        cv2.circle(light, centre, 3, (0.5, 0.5, 0.5), -1)
    light *= np.linspace(1, 0.95, 600)[:, None]
    assert_only_tissue(tissue_mask(under_glass(light, GLASSES[2]), 8), places)


@pytest.mark.parametrize("colour", [(70, 110, 190), (190, 50, 55), (120, 75, 45)])
def test_trichrome_blood_and_dab_are_not_taken_for_ink(colour):
    light = np.ones((300, 300, 3))
    light[50:250, 50:250] = (np.array(colour) / 255) ** np.random.default_rng(0).uniform(0.4, 1.6, (200, 200, 1))
    assert_only_tissue(tissue_mask(under_glass(light, GLASSES[1]), 8), [np.s_[50:250, 50:250]])


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (9, 9), (150, 150), (900, 600)])
@pytest.mark.parametrize("mpp", [0.5, 8, 60])
def test_all_tissue_is_all_kept_and_all_glass_is_all_dropped(size, mpp):
    mask = tissue_mask(texture(*size), mpp)
    assert (mask.shape, mask.dtype, mask.all()) == (size[::-1], bool, True)
    for glass in [*GLASSES[:4], (0, 0, 0)]:
        assert not tissue_mask(under_glass(np.ones((*size[::-1], 3)), glass), mpp).any()


def test_pink_tissue_lighter_than_tinted_glass_is_kept():
    image = np.full((200, 200, 3), GLASSES[2], np.uint8)
    image[50:150, 50:150] = 255 - (255 - texture(100, 100)) // 5
    assert_only_tissue(tissue_mask(image, 8), [np.s_[50:150, 50:150]])


def test_a_lumen_is_tissue_but_a_wide_gap_is_not():
    image = texture(300, 300)
    image[50:62, 50:62] = image[150:250, 150:250] = 243
    mask = tissue_mask(image, 8)
    assert mask[50:62, 50:62].all()
    assert not mask[155:245, 155:245].any()


def test_real_biopsy_matches_its_published_mask(real_data):
    with open_slide(real_data / "prostate-biopsy/biopsy.tiff") as slide:
        image, mpp = slide.overview(slide.mpp * 16)
    labels = tifffile.imread(real_data / "prostate-biopsy/biopsy_mask.tiff", key=2)[..., 0]
    mask = tissue_mask(image, mpp)
    assert mask[labels > 1].mean() > 0.99  # glands; the label for stroma takes in a rim of glass
    assert (labels[mask] > 0).mean() > 0.95


def test_real_pale_immunostained_cores_are_kept(real_data):
    with (real_data / "tma-overviews/centres.csv").open() as file:
        cores = list(csv.DictReader(file))
    kept = []
    for path in sorted((real_data / "tma-overviews/images").iterdir()):
        mask = tissue_mask(*open_slide(path, mpp=20).overview(20))
        centres = [(int(float(core["x"])), int(float(core["y"]))) for core in cores if core["slide_id"] == path.stem]
        kept += [mask[max(y - 8, 0) : y + 8, max(x - 8, 0) : x + 8].mean() > 0.1 for x, y in centres]
        assert mask.mean() < 0.5
    assert len(kept) == len(cores)
    assert np.mean(kept) > 0.98


def test_real_fields_of_tissue_are_kept(real_data):
    paths = sorted((real_data / "colorectal-glands/images").iterdir())
    images = [open_slide(path).read(0, 0, 224, 224) for path in paths]
    shares = [tissue_mask(image, 1).mean() for image in images]
    assert min(shares) > 0.7  # some show glass
    assert np.mean(shares) > 0.99
    assert min(map(stained_fraction, images)) > 0.7


def test_optical_density_rule_follows_the_papers_equation():
    image = np.random.default_rng(0).integers(120, (250, 230, 240), (50, 50, 3)).astype(np.uint8)
    density = -np.log10(image / image.max(axis=(0, 1)))
    assert np.array_equal(optical_density_mask(image), ~(density < 0.12).any(axis=2))


@pytest.mark.parametrize("glass", GLASSES[:4])
@pytest.mark.parametrize("columns", [0, 56, 168, 224])
@pytest.mark.parametrize("pale", [False, True])
def test_stained_fraction_is_the_share_of_tissue(glass, columns, pale):
    stain = texture(224, 224, grain_px=3) / 255
    light = np.dstack([stain[..., 1] ** 0.15] * 3) if pale else stain
    light[:, columns:] = 1
    assert stained_fraction(under_glass(light, glass)) == pytest.approx(columns / 224, abs=0.08)


@pytest.mark.parametrize(
    ("around", "within", "is_fluorescence"),
    [
        ((0, 0, 15), (5, 10, 180), True),
        ((8, 8, 8), (120, 120, 120), True),
        ((0, 0, 0), (200, 120, 190), False),  # a stain, and then glass, in an area that was not scanned
        ((0, 0, 0), (240, 240, 240), False),
        ((70, 10, 80), (110, 25, 120), False),  # nothing but dense nuclei
        ((0, 0, 0), (0, 0, 0), False),
    ],
)
def test_fluorescence_is_told_from_dark_brightfield(around, within, is_fluorescence):
    image = np.full((64, 64, 3), around, np.uint8)
    image[20:40, 20:40] = within
    assert is_dark_field(image) == is_fluorescence


def test_of_real_slides_only_fluorescence_is_a_dark_field(real_data):
    with open_slide(real_data / "slides/test3-DAPI-2-387.ndpi") as slide:
        assert is_dark_field(slide.overview(8)[0])
        assert "fluorescence: DAPI" in " ".join(slide.remarks)
    tiles = sorted((real_data / "colorectal-tiles").rglob("*.jpg"))[::8]
    assert len(tiles) > 200
    assert not any(is_dark_field(cv2.imread(str(tile))[..., ::-1].copy()) for tile in tiles)
