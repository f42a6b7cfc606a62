import numpy as np
import openslide
import pytest

from raypath.io.files import content_digest
from raypath.review.scans import TILE_PX, Scan, Scans
from raypath.store.pixels import decode
from raypath.store.review_log import Log


@pytest.mark.parametrize(("level", "column", "row"), [(0, 2, 3), (1, 1, 1)])
def test_a_tile_is_what_openslide_reads_there(real_data, tmp_path, level, column, row):
    path = real_data / "slides/CMU-1-Small-Region.svs"
    scans = Scans(["a"], lambda slide_id: Scan(str(path), content_digest(path), (0.499, 0.499)), Log(tmp_path))
    tile, side = decode(scans.tile("a", level, column, row)), TILE_PX * 2**level
    assert scans.pyramid("a")["box"] == pytest.approx([0, 0, 2220 * 0.499, 2967 * 0.499])
    scans.close()
    with openslide.OpenSlide(path) as slide:
        expected = np.asarray(
            slide.read_region((column * side, row * side), 0, (side, side)).convert("RGB").reduce(2**level)
        )
    errors = [np.abs(tile - np.roll(expected, shift, 1).astype(int)).mean() for shift in (0, 1)]
    assert errors[0] < min(6, errors[1] / 2)
