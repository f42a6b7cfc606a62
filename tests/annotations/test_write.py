import json

import numpy as np
import pytest
import shapely
from scipy import ndimage

from raypath.annotations.read import Region
from raypath.annotations.trace import trace_regions
from raypath.annotations.write import to_asap, to_geojson
from tests.support.annotation_files import asap, blank_slide, box, feature, geojson, read_text


@pytest.mark.parametrize("density", [0, 0.3, 0.5, 0.7, 0.9, 1])
def test_traced_noise_is_valid_and_survives_both_formats(tmp_path, density):
    mask = np.random.default_rng(0).random((30, 40)) < density
    origin, scale, slide = (5000, 9000), (1.84, 2.3), blank_slide(6000, 9500, (5000, 9000, 400, 200))
    traced = trace_regions(mask, origin, scale)
    assert len(traced) == ndimage.label(mask, np.ones((3, 3)))[1]
    assert all(shapely.is_valid(traced))
    regions = [Region('<é & "b">', geometry) for geometry in traced]
    for text in (to_geojson(regions, origin), to_asap(regions)):
        found = read_text(tmp_path, text, slide, classes=["other", '<é & "b">'])
        assert np.array_equal(found.rasterize(*origin, 40, 30, scale), mask)
        assert (found.repaired, found.skipped) == (0, 0)


def test_formats_agree_on_a_slide_with_bounds(tmp_path):
    slide = blank_slide(6000, 9500, (5000, 9000, 400, 200))
    drawn = geojson(feature("a", [box(10, 20, 30, 40)], measurements=[{"name": "score", "value": 0.5}]))
    regions = read_text(tmp_path, drawn, slide).regions()
    (other,) = read_text(tmp_path, asap(("a", "Polygon", box(5010, 9020, 5030, 9040))), slide).regions()
    assert other.geometry.equals(regions[0].geometry)
    text = to_geojson(regions, (5000, 9000), {"a": "#ff0010"})
    assert read_text(tmp_path, text, slide).regions() == regions
    (written,) = json.loads(text)["features"]
    assert written["geometry"]["coordinates"][0][0] == [10, 20]
    assert written["properties"]["classification"] == {"name": "a", "color": [255, 0, 16]}
    assert written["properties"]["measurements"] == {"score": 0.5}
