"""Levels that are padded, have holes, or have tiles that end early."""

import numpy as np
import openslide
import pytest
import tifffile

from raypath.slides.padding import StoredLevel, level_scales
from raypath.slides.reader import open_slide
from raypath.slides.tiff_levels import JpegLevel
from tests.support.slide_checks import difference
from tests.support.slide_files import corrupt_tile, pad_to_tiles, reduce, set_tile_bytes, texture, write_slide
from tests.support.vendor_files import write_dicom

FACTORS = (1, 2, 4, 8)


def write_padded_tiff(path, image, states_resolution):
    with tifffile.TiffWriter(path) as tiff:
        for factor in FACTORS:
            per_cm = 40_000 / (factor if states_resolution else 1)
            options = {"resolution": (per_cm, per_cm), "resolutionunit": "CENTIMETER", "subfiletype": int(factor > 1)}
            tiff.write(pad_to_tiles(reduce(image, factor), 64), tile=(64, 64), metadata=None, **options)
    return path


@pytest.mark.parametrize("size", [(1088, 576), (1088, 1088), (768, 768)])
@pytest.mark.parametrize("kind", ["dicom", "tiff", "tiff of one resolution"])
def test_padded_levels_show_the_same_place_as_level_0(tmp_path, kind, size):
    image = texture(*size, grain_px=12)
    if kind == "dicom":
        path = write_dicom(tmp_path / "s", image, downsamples=FACTORS, tile_px=64, padded=True)
    else:
        path = write_padded_tiff(tmp_path / "s.tif", image, states_resolution=kind == "tiff")
    with open_slide(path) as slide:
        assert set(slide.downsamples) <= set(FACTORS)
        assert slide.downsamples == FACTORS or kind == "tiff of one resolution"
        for factor in FACTORS:
            assert difference(slide.overview(0.25 * factor)[0], reduce(image, factor)) < 4
        assert slide.overview(0.25 * 11)[0].min() > 30  # no black from the padding


@pytest.mark.parametrize("name", ["", "1-1.dcm", "1-16.dcm"])
def test_dicom_whose_coarsest_levels_are_padded_to_one_size(tmp_path, scene, name):
    folder = write_dicom(tmp_path / "s", scene, downsamples=(1, 4, 8, 16), padded=True)
    with open_slide(folder / name) as slide:
        assert slide.downsamples == (1, 4, 8)
        assert difference(slide.overview(4)[0], reduce(scene, 16)) < 4


def scales(base, *levels):
    stored = [StoredLevel(size, (256, 256), spacing) for size, spacing in (base, *levels)]
    return [scale and round(scale[0], 3) for scale in level_scales(stored)]


def test_a_resolution_rounded_to_three_digits_gives_the_exact_factor():
    assert scales(((4352, 2304), 0.000243), ((2304, 1280), 0.000485), ((256, 256), 0.0155)) == [1, 2, 64]


def test_a_padded_level_that_several_factors_fit_is_not_used():
    assert scales(((4352, 2304), None), ((1280, 768), None), ((256, 256), None)) == [1, 4, None]


def test_levels_that_fill_their_tiles_keep_the_scale_of_their_size():
    assert scales(((1536, 1536), 1), ((512, 512), 3), ((256, 256), 6)) == [1, 3, 6]
    assert scales(((4096, 4096), None), ((1024, 1024), None), ((256, 256), None)) == [1, 4, 16]
    assert scales(((900, 900), 1), ((512, 512), 900 / 512)) == [1, 1.758]


@pytest.mark.parametrize("codec", ["jpeg-rgb", "jpeg2000"])
def test_an_empty_tile_of_a_coarser_level_is_drawn_from_the_finer_one(tmp_path, scene, codec):
    image = scene[:500, :620]
    path = write_slide(tmp_path / "s.svs", image, downsamples=(1, 2, 4), tile_px=128, codec=codec)
    for index in (1, 5):  # the second is at the corner
        set_tile_bytes(path, index, 0, page=2)
    corrupt_tile(path, 0, page=3)  # the tile over a hole
    with open_slide(path) as slide, openslide.OpenSlide(path) as reference:
        found = slide.read(0, 0, 310, 250, 0.5)
        assert difference(found, reduce(image, 2)) < 4
        assert difference(found[:128, 128:256], np.asarray(reference.read_region((256, 0), 1, (128, 128)))[..., :3]) < 2
        assert difference(slide.read(0, 0, 155, 125, 1), reduce(image, 4)) < 5
        assert difference(slide.overview(2)[0][:62, :77], reduce(image, 8)) < 5
        assert slide.damage == []
        if codec == "jpeg-rgb":
            assert slide.stored_level(1).copy(0, 0) is None


def test_unscanned_areas_of_a_coarser_level_read_no_finer_tile(tmp_path, scene, monkeypatch):
    path = write_slide(tmp_path / "s.svs", scene, size=(4096, 4096), downsamples=(1, 4), islands=[(0, 0, 1024, 1024)])
    scales_read, decode = set(), JpegLevel.decode
    monkeypatch.setattr(JpegLevel, "decode", lambda level, *args: scales_read.add(level.scale) or decode(level, *args))
    with open_slide(path) as slide:
        assert slide.overview(1)[0][256:].min() == 255
    assert scales_read == {(4, 4)}


@pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {"rowsperstrip": 64}])
@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"compression": "lzw", "predictor": True}, {"compression": "packbits"}]
)
def test_a_tile_that_ends_early_is_white_and_listed(tmp_path, scene, layout, depth, options):
    image = scene[:192, :64].copy()
    image[128:] = 0  # sound, though it looks like filling
    tifffile.imwrite(tmp_path / "s.tif", image * depth, **layout, **options)
    set_tile_bytes(tmp_path / "s.tif", 1, 0.5)
    image[64:128] = 255
    with open_slide(tmp_path / "s.tif") as slide:
        assert np.array_equal(slide.read(0, 0, 64, 192), image)
        assert slide.damage == [(0, 64, 64, 64)]
