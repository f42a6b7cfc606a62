import base64
import json
import re
from functools import partial

import numpy as np
import pytest
from PIL import Image

import raypath
from raypath.demo.tma import write_tma_slide
from tests.support.headlines import assert_numbers_agree
from tests.support.slide_files import texture
from tests.support.studies import rows, write_rows

pytestmark = pytest.mark.usefixtures("ray")


def test_cores_are_named_by_their_place_and_tiles_show_that_place(tmp_path):
    truth = write_tma_slide(tmp_path / "tma.tiff", seed=3, rows=4, columns=5)
    assert_numbers_agree(raypath.run_cores(tmp_path / "tma.tiff", tmp_path / "out", settings={"lossless": True}))
    overlay = tmp_path / "out/overlays/tma.jpg"
    with Image.open(overlay) as image:
        assert max(image.size) == pytest.approx(1200, rel=0.1)
        assert image.info["dpi"] == (300, 300)
    offered = re.search(r'<a download="tma.jpg" href="data:.+?,(.+?)"', (tmp_path / "out/report.html").read_text())
    assert base64.b64decode(offered[1]) == overlay.read_bytes()
    found = rows(tmp_path / "out/cores.csv")
    assert [row["core_id"] for row in found] == [f"tma_r{core.row:02}c{core.column:02}" for core in truth]
    for row, core in zip(found, truth, strict=True):
        assert row["status"] == ("present" if core.label else "missing")
        assert np.hypot(float(row["x"]) - core.x, float(row["y"]) - core.y) * 0.97 < (40 if core.label else 120)
        assert float(row["diameter_mm"]) == pytest.approx(0.6, rel=0.07)
        assert (row["quality_flags"], row["lost_fraction"]) == ("", "0.0" if core.label else "")
    tiles = list(raypath.iter_tiles(tmp_path / "out"))
    assert {tile.core_id for tile in tiles} == {row["core_id"] for row in found if row["status"] == "present"}
    with raypath.open_slide(tmp_path / "tma.tiff") as slide:
        for tile in tiles[::7]:
            inner = np.s_[60:164, 60:164]
            assert np.abs(slide.read(tile.x, tile.y, 224, 224, 1.94)[inner].astype(int) - tile.image[inner]).max() <= 1
    features = json.loads((tmp_path / "out/geojson/tma.geojson").read_text())["features"]
    ring = np.array(features[0]["geometry"]["coordinates"][0])
    np.testing.assert_allclose(ring[:-1].mean(0), [float(found[0]["x"]), float(found[0]["y"])], atol=0.5)
    assert np.ptp(ring[:, 0]) * 0.97 == pytest.approx(1000 * float(found[0]["diameter_mm"]), abs=1)


def test_detect_only_works_on_real_overviews_and_stores_no_images(real_data, tmp_path):
    outcome = raypath.run_cores(real_data / "tma-overviews/images", tmp_path, slide_mpp=20, detect_only=True)
    assert outcome.exit_status == 0
    assert outcome.metrics["cores"] == pytest.approx(1550, rel=0.03)
    assert len(list((tmp_path / "overlays").iterdir())) == 11
    assert not (tmp_path / "shards").exists()
    with pytest.raises(raypath.UsageError, match="--detect-only"):
        raypath.run_train(tmp_path, tmp_path / "model")


def test_precut_keeps_glass_and_the_users_text_stays_text(tmp_path):
    Image.new("RGB", (80, 60), "white").save(tmp_path / "glass.png")
    Image.fromarray(texture(80, 60)).save(tmp_path / "tissue.png")
    table = [
        {"path": "glass.png", "slide_id": "../<script>alert(1)</script>", "Label": "Tumour", "status": "=1+1"},
        {"path": "tissue.png", "slide_id": "007", "Label": "", "status": "fine"},
    ]
    out = tmp_path / "out"
    cut = partial(raypath.run_cores, write_rows(tmp_path / "m.csv", table), out, precut=True, slide_mpp=1.94)
    too_fine = cut(mpp=0.5)
    assert [slide.status for slide in too_fine.problems] == ["failed"] * 2
    assert cut().mlflow_run_id != too_fine.mlflow_run_id  # whose parameters cannot be changed
    with pytest.raises(raypath.UsageError, match=r"other inputs or settings: mpp was 1\.94 and is now 4"):
        cut(mpp=4)
    odd, plain = rows(out / "cores.csv")
    assert (odd["core_id"], odd["status"], odd["label"]) == (table[0]["slide_id"], "present", "tumor")
    assert (odd["input_status"], plain["core_id"], plain["x"], plain["row"]) == ("'=1+1", "007", "40.0", "")
    assert "<script>" not in (out / "report.html").read_text()
