import json
import os

import cv2
import numpy as np
import openslide
import pyarrow.parquet as pq
import pytest
from PIL import Image

import raypath
from tests.support.headlines import assert_numbers_agree
from tests.support.slide_files import corrupt_tile, texture, write_slide
from tests.support.studies import rows, write_rows

pytestmark = pytest.mark.usefixtures("ray")


def places(folder):
    return [(tile.slide_id, tile.x, tile.y) for tile in raypath.iter_tiles(folder)]


def test_real_slides_give_the_pixels_that_openslide_gives(real_data, tmp_path):
    slides = [real_data / "prostate-biopsy/biopsy.tiff", real_data / "slides/CMU-1-Small-Region.svs"]
    outcome = raypath.run_tile(slides, tmp_path, mpp=0.998, size=128, stride=96)
    assert outcome.exit_status == 0
    tiles = list(raypath.iter_tiles(tmp_path))
    assert len(tiles) == outcome.metrics["tiles"] == sum(int(row["tiles"]) for row in rows(tmp_path / "slides.csv"))
    small = [tile for tile in tiles if tile.slide_id == "CMU-1-Small-Region" and tile.x < 1900 and tile.y < 2700]
    assert len(small) > 30
    with openslide.OpenSlide(slides[1]) as reference:
        for tile in small:
            pixels = np.array(reference.read_region((tile.x, tile.y), 0, (256, 256)).convert("RGB"))
            assert cv2.PSNR(cv2.resize(pixels, (128, 128), interpolation=cv2.INTER_AREA), tile.image) > 36


def test_an_unreadable_slide_fails_alone_and_a_rerun_does_only_what_changed(tmp_path):
    slides, out = tmp_path / "slides", tmp_path / "out"
    slides.mkdir()
    names = ["a.1.svs", "a.2.svs", "b c.svs", "007.svs", "Ü.SVS"]
    for seed, name in enumerate(names):
        write_slide(slides / name, texture(1024, 768, seed), mpp=0.5, downsamples=(1, 4))
    corrupt_tile(slides / "a.2.svs", 5)
    (slides / "empty.svs").touch()
    Image.fromarray(texture(300, 300)).save(slides / "screen.png", dpi=(72, 72))

    first = raypath.run_tile(slides, out)
    table = {row["slide_id"]: row for row in rows(out / "slides.csv")}
    assert first.exit_status == 3
    assert assert_numbers_agree(first)["slides_failed"] == 2
    page = (out / "report.html").read_text()
    assert page.index(">Slides that failed</h2>") < page.index("--slide-mpp") < page.index(">Each slide</h2>")
    assert {key for key, row in table.items() if row["status"] == "ok"} == {"a.1", "a.2", "b c", "007", "Ü"}
    assert "empty" in table["empty"]["message"]
    assert "--slide-mpp" in table["screen"]["message"]
    assert "1 corrupt area" in table["a.2"]["message"]
    before, shards = places(out), {path: path.stat().st_mtime_ns for path in (out / "shards").iterdir()}

    write_slide(slides / "empty.svs", texture(512, 512), mpp=0.5, downsamples=(1,))
    write_slide(slides / "007.svs", texture(512, 256), mpp=0.5, downsamples=(1,))
    second = raypath.run_tile(slides, out, slide_mpp=0.5)
    assert (second.exit_status, second.metrics["slides_done"]) == (0, 3)
    assert sum(path.exists() and path.stat().st_mtime_ns == time for path, time in shards.items()) == 4
    after = places(out)
    assert len(after) == len(set(after)) == len(before) - 12 + 2 + 4 + 4
    assert sum(map(len, pq.read_table(out / "shards")["tiles"].to_pylist())) == len(after)
    assert second.mlflow_run_id == first.mlflow_run_id


def test_a_changed_image_is_replaced_in_a_shard_that_it_shares(tmp_path):
    table = [{"path": f"{number}.png", "mpp": 0.5, "patient_id": f"{number:03}"} for number in range(40)]
    for seed, row in enumerate(table):
        Image.fromarray(texture(64, 64, seed)).save(tmp_path / row["path"])
    manifest, out = write_rows(tmp_path / "manifest.csv", table), tmp_path / "out"
    raypath.run_tile(manifest, out, size=64, settings=["lossless=true"])
    assert len(list((out / "shards").iterdir())) < 20
    Image.fromarray(texture(64, 64, 99)).save(tmp_path / "7.png")
    assert raypath.run_tile(manifest, out, size=64, settings=["lossless=true"]).metrics["slides_done"] == 1
    tiles = list(raypath.iter_tiles(out))
    assert pq.read_table(out / "shards").num_rows == len(tiles) == 40
    for tile in tiles:
        assert tile.patient_id == tile.slide_id.zfill(3)
        np.testing.assert_array_equal(tile.image, np.array(Image.open(tmp_path / f"{tile.slide_id}.png")))

    dataset = raypath.read_tiles(out, slides=["7", "31"]).take_all()
    assert sorted(row["slide_id"] for row in dataset) == ["31", "7"]
    np.testing.assert_array_equal(next(row["image"] for row in dataset if row["slide_id"] == "7"), texture(64, 64, 99))


def test_other_settings_are_refused_and_overwrite_spares_the_users_files(tmp_path):
    slide, out = write_slide(tmp_path / "s.svs", texture(512, 512), mpp=0.5, downsamples=(1,)), tmp_path / "out"
    raypath.run_tile(slide, out)
    (out / "notes.txt").write_text("mine")
    (out / "shards" / "mine.txt").write_text("mine")
    with pytest.raises(raypath.UsageError, match="size was 256 and is now 128"):
        raypath.run_tile(slide, out, size=128)
    (tmp_path / "other").mkdir()
    namesake = write_slide(tmp_path / "other/s.svs", texture(512, 512, 1), mpp=0.5, downsamples=(1,))
    with pytest.raises(raypath.UsageError, match="another slide_id"):
        raypath.run_tile(namesake, out)
    assert len(places(out)) == 4
    raypath.run_tile(slide, out, size=128, overwrite=True)
    assert len(places(out)) == 16
    assert len(list(out.glob("shards/*.parquet"))) == 1
    assert (out / "notes.txt").exists()
    assert (out / "shards" / "mine.txt").exists()
    assert json.loads((out / "run.json").read_text())["recipe"]["stride"] == 128

    next(out.glob("shards/*.parquet")).unlink()
    with pytest.raises(raypath.UsageError, match="incomplete"):
        raypath.iter_tiles(out)
    raypath.run_tile(slide, out, size=128)
    assert len(places(out)) == 16


def test_a_users_own_table_in_the_output_folder_is_not_replaced(tmp_path):
    manifest = write_rows(tmp_path / "slides.csv", [{"path": "s.svs"}])
    with pytest.raises(raypath.UsageError, match="did not write"):
        raypath.run_tile(manifest, tmp_path, overwrite=True)
    assert rows(manifest) == [{"path": "s.svs"}]


def test_a_mended_manifest_replaces_rows_and_a_slip_destroys_none(tmp_path):
    for seed, name in enumerate("ab"):
        Image.fromarray(texture(64, 64, seed)).save(tmp_path / f"{name}.tif")
        os.utime(tmp_path / f"{name}.tif", (1, 1))

    def tiles_after(path, slide_id, **options):
        manifest = write_rows(tmp_path / "m.csv", [{"path": path, "slide_id": slide_id, "mpp": 0.5}])
        raypath.run_tile(manifest, tmp_path / "out", size=64, settings=["lossless=true"], **options)
        return [(tile.slide_id, tile.image.tobytes()) for tile in raypath.iter_tiles(tmp_path / "out")]

    tiles_after("a.tif", "s1")
    assert tiles_after("b.tif", "s1") == [("s1", texture(64, 64, 1).tobytes())]
    renamed = tiles_after("b.tif", "s01")
    assert renamed == [("s01", texture(64, 64, 1).tobytes())]
    with pytest.raises(raypath.UsageError, match="Cannot use MLflow"):
        tiles_after("b.tif", "s01", overwrite=True, tracking_uri=f"sqlite:///{tmp_path}/m.csv/x.db")
    (tmp_path / "b.tif").unlink()
    assert tiles_after("b.tif", "s01") == renamed
