import numpy as np
import pytest
import tifffile

from raypath.slides.reader import open_slide
from tests.support.slide_checks import difference, worst_disagreement
from tests.support.slide_files import overwrite, reduce
from tests.support.vendor_files import write_ndpi


@pytest.mark.parametrize("run_px", [64, 1024])
def test_agrees_with_openslide_on_stored_and_scaled_levels(tmp_path, scene, run_px):
    with open_slide(write_ndpi(tmp_path / "s.ndpi", scene[:992], downsamples=(1, 4), run_px=run_px)) as slide:
        assert (slide.format, slide.mpp, slide.downsamples) == ("hamamatsu", 0.25, (1, 4))
        assert worst_disagreement(slide) < 0.1
        assert difference(slide.read(0, 0, 640, 496, 0.5), reduce(scene[:992], 2)) < 1.5


def test_a_level_wider_than_a_jpeg_header_can_state(tmp_path, scene):
    path = write_ndpi(tmp_path / "s.NDPI", scene[:64, :1024], size=(71680, 64), downsamples=(1,))
    with open_slide(path) as slide:
        assert difference(slide.read(70656, 0, 1024, 64), scene[:64, :1024]) < 1.5


def test_a_corrupt_run_costs_one_block(tmp_path, scene):
    path = write_ndpi(tmp_path / "s.ndpi", scene)
    with open_slide(path) as slide:
        expected = slide.read(0, 0, 1280, 1024)
    with tifffile.TiffFile(path) as tiff:
        overwrite(path, tiff.pages[0].dataoffsets[5 * 20 + 4], tiff.pages[0].databytecounts[5 * 20 + 4])
    expected[128:256, 1024:] = 255
    with open_slide(path) as slide:
        assert np.array_equal(slide.read(0, 0, 1280, 1024), expected)
        assert slide.damage == [(1024, 128, 256, 128)]
