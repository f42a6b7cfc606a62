import io

import cv2
import numpy as np
import pytest
from PIL import Image

from raypath.extract.tiles import cut_tiles
from raypath.recipes.load import load_recipe
from raypath.store.manifest import Source
from raypath.store.pixels import decode
from raypath.store.schemas import BLOCKS
from raypath.store.shards import write_shard
from raypath.store.tiles import ShardReader
from tests.support.slide_files import corrupt_tile, texture, write_slide
from tests.support.vendor_files import write_mrxs


def cut(tmp_path, source, threads=1, **settings):
    recipe = load_recipe("tiles", settings)
    blocks = [row for rows in cut_tiles(recipe, source, threads) for row in rows]
    write_shard(tmp_path / "shard", BLOCKS, blocks)
    return blocks, list(ShardReader(tmp_path / "shard", frozenset({source.slide_id}), "tile", recipe))


@pytest.mark.parametrize("seed", range(12))
def test_tiles_are_the_images_own_pixels_for_any_size_and_stride(tmp_path, seed):
    rng = np.random.default_rng(seed)
    width, height, size = (int(rng.integers(low, high)) for low, high in ((100, 1300), (100, 1300), (60, 700)))
    stride = int(size * rng.choice([0.3, 0.5, 0.7, 1, 1.4]))
    image = texture(width, height, seed)
    Image.fromarray(image).save(tmp_path / "s.png", compress_level=1)
    source = Source("s", tmp_path / "s.png", mpp=0.5)
    _, tiles = cut(tmp_path, source, 1 + seed % 3, size=size, stride=stride, lossless=True, tissue={"method": "none"})
    padded = np.pad(image, ((0, size), (0, size), (0, 0)), constant_values=255)
    covered = np.zeros((height, width), bool)
    for tile in tiles:
        np.testing.assert_array_equal(tile.image, padded[tile.y : tile.y + size, tile.x : tile.x + size])
        covered[tile.y : tile.y + size, tile.x : tile.x + size] = True
    assert len({(tile.x, tile.y) for tile in tiles}) == len(tiles)
    assert covered.all() or stride > size
    np.testing.assert_array_equal(Image.open(io.BytesIO(tiles[0]._repr_png_())), tiles[0].image)


@pytest.mark.parametrize("mpp", [0.5, 0.92, 1.0])
def test_a_tile_is_what_the_slide_shows_at_its_position_and_no_pixel_is_stored_twice(tmp_path, mpp):
    path = write_mrxs(tmp_path / "s.mrxs", texture(2048, 1536), mpp=0.25, origin=(5000, 9000))
    blocks, tiles = cut(tmp_path, source := Source("s", path), mpp=mpp, size=128, stride=32)
    assert sum(decode(block["image"]).size for block in blocks) < sum(tile.image.size for tile in tiles) / 4
    with source.open() as slide:
        assert min(tile.x for tile in tiles) == pytest.approx(slide.bounds[0], abs=4)
        for tile in tiles[::23]:
            assert cv2.PSNR(slide.read(tile.x, tile.y, 128, 128, mpp), tile.image) >= 38


def test_only_tissue_is_stored_and_none_of_it_is_lost(tmp_path):
    islands = [(2048, 1024, 1024, 768), (14336, 9216, 768, 1024)]
    path = write_slide(tmp_path / "s.svs", texture(1024, 1024), mpp=0.5, size=(16384, 12288), islands=islands)
    blocks, tiles = cut(tmp_path, Source("s", path))
    wanted = {(x + dx, y + dy) for x, y, w, h in islands for dx in range(0, w, 256) for dy in range(0, h, 256)}
    assert wanted <= {(tile.x, tile.y) for tile in tiles}
    assert len(blocks) <= 2 * 5 * 6


@pytest.mark.parametrize(("codec", "size", "stride"), [("jpeg", 224, 157), ("jpeg-rgb", 256, 256), ("jpeg", 100, 100)])
def test_a_scanners_own_tiles_are_copied_and_give_its_exact_pixels(tmp_path, codec, size, stride):
    path = write_slide(tmp_path / "s.svs", texture(1100, 800), mpp=0.5, codec=codec, tile_px=240, quality=60)
    corrupt_tile(path, 6)
    blocks, tiles = cut(tmp_path, source := Source("s", path), size=size, stride=stride, lossless=True)
    assert sum(block["image"].startswith(b"\xff\xd8") for block in blocks) == 4 * 3 - 1
    for block in blocks:
        np.testing.assert_array_equal(np.array(Image.open(io.BytesIO(block["image"]))), decode(block["image"]))
    with source.open() as slide:
        for tile in tiles:
            np.testing.assert_array_equal(tile.image, slide.read(tile.x, tile.y, size, size))
        assert slide.damage == [(240, 240, 240, 240)]
