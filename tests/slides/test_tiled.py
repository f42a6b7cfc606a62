from collections import Counter

import numpy as np
import pytest

from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from raypath.slides.tiff_levels import JpegLevel
from raypath.slides.tiled import TileCache
from raypath.slides.tissue import tissue_mask
from tests.support.slide_checks import area_means, difference
from tests.support.slide_files import corrupt_tile, write_slide


@pytest.fixture
def decodes(monkeypatch):
    counts, decode = Counter(), JpegLevel.decode

    def counted(level, index, shrink):
        counts[level.size, index] += 1
        return decode(level, index, shrink)

    monkeypatch.setattr(JpegLevel, "decode", counted)
    return counts


@pytest.mark.parametrize("step", [1, 1.002, 1.979, 3.89])
def test_runs_in_row_major_order_decode_each_tile_about_once(tmp_path, scene, decodes, step):
    with open_slide(write_slide(tmp_path / "s.svs", scene[:256, :256], size=(6000, 2600), mpp=1)) as slide:
        for y in np.arange(0, 2600, 300 * step):
            for x in np.arange(0, 6000, 1500 * step):
                slide.read(x, y, 1500, 300, step)
    assert len(decodes) == 24 * 11
    assert decodes.total() < 1.05 * len(decodes)


def test_overlapping_patches_decode_each_tile_once(tmp_path, scene, decodes):
    with open_slide(write_slide(tmp_path / "s.svs", scene)) as slide:
        for y, x in np.ndindex(3, 4):
            slide.read(256 * x, 256 * y, 512, 512)
    assert set(decodes.values()) == {1}


def test_the_cache_drops_the_least_recently_used():
    cache, tile = TileCache(limit_bytes=250), np.zeros(100, np.uint8)
    cache.put("a", tile)
    cache.put("b", tile)
    cache.get("a", keep=True)
    cache.put("c", tile)
    assert [cache.get(key, keep=False) is not None for key in "abca"] == [True, False, True, False]


def test_the_work_on_a_huge_canvas_follows_its_tissue(tmp_path, scene):
    islands = [(4096, 4096, 2048, 2048), (143360, 94208, 2048, 2048)]
    path = write_slide(tmp_path / "s.svs", scene[:512, :512], size=(150_000, 100_000), tile_px=512, islands=islands)
    with open_slide(path) as slide:
        image, mpp = slide.overview(16)
        assert difference(slide.read(143360, 94208, 512, 512), scene[:512, :512]) < 1.5
    expected = np.zeros((1562, 2344), bool)
    for x, y, _, _ in islands:
        expected[y // 64 : y // 64 + 32, x // 64 : x // 64 + 32] = True
    mask = tissue_mask(image, mpp)
    assert mask[expected].all()
    assert mask.sum() < 1.2 * expected.sum()


@pytest.mark.parametrize("codec", ["jpeg-rgb", "jpeg2000", "deflate"])
def test_a_corrupt_tile_costs_only_its_own_area(tmp_path, scene, codec):
    path = write_slide(tmp_path / "s.svs", scene[:500, :600], codec=codec)
    with open_slide(path) as slide:
        expected = slide.read(0, 0, 600, 500)
    corrupt_tile(path, 0)
    corrupt_tile(path, 5)
    expected[:256, :256] = expected[256:, 512:] = 255
    with open_slide(path) as slide:
        for _ in range(2):
            assert np.array_equal(slide.read(0, 0, 600, 500), expected)
        assert slide.damage == [(0, 0, 256, 256), (512, 256, 88, 244)]


def test_damage_on_a_coarse_level_is_given_at_level_0_and_spares_the_overview(tmp_path, scene):
    path = write_slide(tmp_path / "s.svs", scene, downsamples=(1, 4))
    corrupt_tile(path, 0, page=2)
    with open_slide(path) as slide:
        assert difference(slide.overview(2)[0], area_means(scene, 0, 0, 160, 128, 8)) < 1.5
        assert slide.damage == []
        assert slide.read(0, 0, 256, 256, 1.0).min() == 255
        assert slide.damage == [(0, 0, 1024, 1024)]


def test_a_slide_of_which_nothing_decodes_fails(tmp_path, scene):
    path = write_slide(tmp_path / "s.svs", scene[:512, :512], downsamples=(1,))
    for index in range(4):
        corrupt_tile(path, index)
    with open_slide(path) as slide, pytest.raises(SlideError, match=r"s\.svs.*none of its tiles decodes"):
        slide.overview(8)


def test_a_file_cut_short_while_open_fails(tmp_path, scene):
    with open_slide(write_slide(tmp_path / "s.svs", scene)) as slide:
        slide.path.write_bytes(b"II")
        with pytest.raises(SlideError, match="truncated"):
            slide.read(0, 0, 8, 8)
