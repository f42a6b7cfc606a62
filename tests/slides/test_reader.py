import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.slide_checks import area_means, difference, worst_disagreement
from tests.support.slide_files import texture, write_slide


@pytest.mark.parametrize(
    "name",
    [
        "slides/CMU-1-Small-Region.svs",
        "slides/tcga-cr-7395-01a-01-ts1.svs",
        "slides/test3-DAPI-2-387.ndpi",
        "slides/camelyon-dicom/overview.dcm",
        "prostate-biopsy/biopsy.tiff",
    ],
)
def test_real_slides_agree_with_openslide(real_data, name):
    with open_slide(real_data / name, slide_mpp=0.5) as slide, openslide.OpenSlide(slide.path) as reference:
        assert slide.mpp_xy == pytest.approx([float(reference.properties.get(f"openslide.mpp-{a}", 0.5)) for a in "xy"])
        assert slide.format == reference.properties["openslide.vendor"]
        assert worst_disagreement(slide) < 1.5
        assert slide.damage == []


def test_real_ome_tiff_agrees_with_tifffile(real_data):
    with open_slide(real_data / "slides/OS-1-detail.ome.tif") as slide:
        assert slide.mpp == pytest.approx(0.2271, abs=1e-4)
        assert difference(slide.read(0, 0, 1101, 1101), tifffile.imread(slide.path)) < 0.1


def test_a_missing_resolution_is_never_guessed(tmp_path, scene):
    path = write_slide(tmp_path / "s.svs", scene[:256, :256], mpp=None, magnification=20)
    with open_slide(path) as slide:
        assert slide.mpp is None
        assert slide.read(0, 0, 8, 8).shape == (8, 8, 3)
        for use in (lambda: slide.mpp_xy, lambda: slide.overview(8), lambda: slide.read(0, 0, 8, 8, 1.0)):
            with pytest.raises(SlideError, match=r"s\.svs.*no resolution.*--slide-mpp"):
                use()
    with open_slide(path, slide_mpp=0.4) as slide:
        assert slide.mpp == 0.4


def test_a_screen_resolution_is_not_believed(tmp_path, scene):
    Image.fromarray(scene[:64, :64]).save(tmp_path / "s.png", dpi=(72, 72))
    with pytest.raises(SlideError, match=r"352\.7 µm/px.*--slide-mpp"):
        open_slide(tmp_path / "s.png").check_resolution(1.0)
    assert open_slide(tmp_path / "s.png", slide_mpp=2).mpp == 2


@pytest.mark.parametrize(
    ("given", "expected"), [({}, 0.25), ({"slide_mpp": 2}, 0.25), ({"mpp": 1}, 1), ({"mpp": 1, "slide_mpp": 2}, 1)]
)
def test_mpp_beats_the_file_which_beats_slide_mpp_and_magnification(tmp_path, scene, given, expected):
    with open_slide(write_slide(tmp_path / "s.svs", scene[:256, :256], magnification=10), **given) as slide:
        assert slide.mpp_xy == (expected, expected)


@pytest.mark.parametrize("mpp", [0, -1, float("nan"), float("inf")])
def test_an_impossible_given_resolution_is_refused(tmp_path, mpp):
    with pytest.raises(SlideError, match="above 0"):
        open_slide(tmp_path / "s.svs", mpp=mpp)


def test_over_a_fifth_finer_than_the_scan_is_refused(tmp_path, scene):
    with open_slide(write_slide(tmp_path / "s.svs", scene[:256, :256], mpp=0.5)) as slide:
        assert difference(slide.read(20, 20, 99, 99, 0.4), area_means(scene, 20, 20, 99, 99, 0.8)) < 2
        with pytest.raises(SlideError, match=r"0\.39 µm/px.*0\.5 µm/px.*`embed` --mpp 0\.5"):
            slide.read(0, 0, 8, 8, 0.39)


@pytest.mark.parametrize("step", [1, 1.5, 4])
def test_outside_the_slide_is_white_and_does_not_bleed_in(tmp_path, scene, step):
    with open_slide(write_slide(tmp_path / "s.svs", scene[:300, :300], mpp=1, codec="deflate")) as slide:
        side = int(300 / step)
        image = slide.read(-10 * step, -20 * step, side + 30, side + 30, step)
        inside, expected = image[20 : 20 + side, 10 : 10 + side], area_means(scene, 0, 0, side, side, step)
        assert max(difference(inside[edge], expected[edge]) for edge in np.s_[0, -1, :, 1:-1]) < 1
        inside[:] = 255
        assert image.min() == slide.read(5000, -5000, 9, 9, step).min() == 255


def test_overview_shows_the_slide_and_is_never_finer_than_the_scan(tmp_path, scene):
    with open_slide(write_slide(tmp_path / "s.svs", scene, mpp=0.5, quality=95)) as slide:
        image, mpp = slide.overview(5)
        assert mpp == 5
        assert difference(image, area_means(scene, 0, 0, 128, 102, 10)) < 3
        image, mpp = slide.overview(0.1)
        assert (image.shape, mpp) == (scene.shape, 0.5)


def test_threads_read_what_one_thread_reads(tmp_path, scene):
    places = np.random.default_rng(0).uniform(-50, 1000, (40, 2))
    path = write_slide(tmp_path / "s.svs", scene)
    with open_slide(path) as shared, open_slide(path) as alone, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda xy: shared.read(*xy, 200, 100, 0.4), places))
        assert np.array_equal(found, [alone.read(*xy, 200, 100, 0.4) for xy in places])


def test_a_result_can_be_changed_without_changing_the_next(tmp_path):
    Image.fromarray(texture(64, 64)).save(tmp_path / "s.png")
    slide = open_slide(tmp_path / "s.png")
    slide.read(0, 0, 64, 64)[:] = 0
    assert np.array_equal(slide.read(0, 0, 64, 64), texture(64, 64))


def test_a_closed_slide_does_not_read_as_white(tmp_path, scene):
    with open_slide(write_slide(tmp_path / "s.svs", scene[:256, :256])) as slide:
        pass
    with pytest.raises(ValueError, match="closed"):
        slide.read(0, 0, 8, 8)


def test_importing_loads_no_format_library():
    code = "import sys, raypath.slides.reader; print({'openslide', 'tifffile', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
