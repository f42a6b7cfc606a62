from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.slide_checks import difference, worst_disagreement
from tests.support.slide_files import overwrite
from tests.support.vendor_files import write_dicom


@pytest.fixture
def folder(tmp_path, scene):
    return write_dicom(tmp_path / "slide", scene[:512, :768])


@pytest.mark.parametrize("name", ["", "1-1.dcm", "1-4.dcm"])
def test_dicom_opens_by_its_folder_or_any_file(folder, scene, name):
    (folder / "._1-1.dcm").write_bytes(bytes(4096))
    with open_slide(folder / name) as slide:
        assert (slide.format, slide.mpp, slide.downsamples) == ("dicom", 0.25, (1, 4))
        assert difference(slide.read(0, 0, 768, 512), scene[:512, :768]) < 1.5


def test_a_folder_with_two_dicom_slides_or_none_is_refused(folder, scene):
    write_dicom(folder, scene[:256, :256], series=2)
    with pytest.raises(SlideError, match=r"1-1\.dcm and 2-1\.dcm belong to different"):
        open_slide(folder)
    with pytest.raises(SlideError, match="no DICOM slide"):
        open_slide(folder.parent)


def test_a_truncated_dicom_file_fails_the_slide(folder):
    (folder / "1-1.dcm").write_bytes((folder / "1-1.dcm").read_bytes()[:-20000])
    with pytest.raises(SlideError, match="truncated"):
        open_slide(folder)


def test_reads_go_on_after_a_corrupt_frame_in_every_thread(folder):
    with open_slide(folder) as slide:
        expected = slide.read(0, 0, 768, 512)
    expected[:256, :256] = 255
    overwrite(folder / "1-1.dcm", (folder / "1-1.dcm").read_bytes().index(b"\xff\xd8"), 300)
    with open_slide(folder) as slide, ThreadPoolExecutor(3) as pool:
        columns = list(pool.map(lambda x: slide.read(x, 0, 256, 512), (0, 256, 512)))
        assert np.array_equal(np.hstack(columns), expected)
        assert slide.damage == [(0, 0, 256, 256)]


def test_a_vendors_tiff_with_overlapping_tiles_is_left_to_openslide(tmp_path, scene):
    text = "OverlapsXY=16 16;Objective Power=20;Background Color=FFFFFF"
    options = {"software": "MedScan", "description": text, "metadata": None, "resolution": (0.5, 0.5)}
    tifffile.imwrite(tmp_path / "s.tif", scene[:512, :512], tile=(256, 256), **options)
    with open_slide(tmp_path / "s.tif") as slide:
        assert (slide.format, slide.dimensions, slide.mpp) == ("trestle", (496, 496), 0.5)
        assert worst_disagreement(slide) == 0
