import shutil
from dataclasses import replace

import numpy as np
import pytest

from raypath.errors import SlideError
from raypath.slides.mrxs_index import Index
from raypath.slides.reader import open_slide
from raypath.slides.tissue import tissue_mask
from raypath.slides.vendors import VendorLevel
from tests.support.slide_checks import difference, worst_disagreement
from tests.support.slide_files import overwrite, reduce
from tests.support.vendor_files import write_mrxs


@pytest.fixture
def path(tmp_path, scene):
    return write_mrxs(tmp_path / "s.mrxs", scene, size=(900, 900))


@pytest.mark.parametrize("positions", ["plain", "zlib", None])
def test_pixels_decoded_here_agree_with_openslide(tmp_path, scene, positions, monkeypatch):
    monkeypatch.delattr(VendorLevel, "decode")  # so that OpenSlide cannot stand in
    path = write_mrxs(tmp_path / "s.mrxs", scene, positions=positions, levels=4, unscanned=[(1, 1)])
    with open_slide(path) as slide:
        assert (slide.format, slide.mpp, slide.downsamples) == ("mirax", 0.25, (1, 2, 4, 8))
        assert worst_disagreement(slide) < 0.5


def test_bounds_and_unscanned_areas(tmp_path, scene):
    with open_slide(write_mrxs(tmp_path / "s.mrxs", scene, mpp=1, unscanned=[(1, 1)])) as slide:
        assert slide.bounds[:2] == (5000, 9000)
        assert difference(slide.read(5000, 9000, 1200, 500), scene[:500, :1200]) < 2
        assert slide.read(4900, 8900, 100, 900).min() == slide.read(5530, 9530, 420, 420).min() == 255
        image, mpp = slide.overview(8)
        assert slide.damage == []
    assert difference(reduce(image[:60, :150], 5), reduce(scene[:480, :1200], 40)) < 1.5
    mask = tissue_mask(image, mpp)
    assert mask[2:60, 2:150].all()
    assert not mask[70:115, 70:115].any()


def test_adjacent_reads_join_across_photos(path):
    with open_slide(path) as slide:
        halves = [slide.read(5003 + 240 * 1.9 * half, 9001, 240, 480, 0.475) for half in (0, 1)]
        assert difference(np.hstack(halves), slide.read(5003, 9001, 480, 480, 0.475)) < 0.01


def test_openslide_takes_over_where_the_two_disagree(path, monkeypatch):
    photos = Index.photos
    monkeypatch.setattr(Index, "photos", lambda *args: replace(photos(*args), corners=photos(*args).corners + 24))
    with open_slide(path) as slide:
        assert worst_disagreement(slide) < 0.5


def test_a_corrupt_image_costs_only_its_own_area(path, scene):
    overwrite(path.with_suffix("") / "Data0000.dat", 0, 500)
    with open_slide(path) as slide:
        image = slide.read(5000, 9000, 900, 900)
        assert slide.damage == [(5000, 9000, 256, 256)]
    assert image[:256, :256].min() == 255
    assert difference(image[256:], scene[256:900, :900]) < 2


def test_missing_and_truncated_parts_are_named(tmp_path, scene):
    path = write_mrxs(tmp_path / "s.mrxs", scene, size=(400, 400), positions=None)
    data = tmp_path / "s" / "Data0000.dat"
    data.write_bytes(data.read_bytes()[:9000])
    with pytest.raises(SlideError, match="truncated"):
        open_slide(path)
    data.unlink()
    with pytest.raises(SlideError, match=r"Data0000\.dat"):
        open_slide(path)
    shutil.rmtree(tmp_path / "s")
    with pytest.raises(SlideError, match=r"s\.mrxs: its folder s.*missing"):
        open_slide(path)
