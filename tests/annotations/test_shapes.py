import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely

from raypath.annotations.read import read_annotations
from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.annotation_files import aperio, asap, blank_slide, box, feature, geojson, ndpa, read_text, whole

OUTER, HOLE, ISLAND = box(10, 10, 90, 90), box(30, 30, 70, 70), box(40, 40, 50, 50)
CLASSES = ("other", "g4_fused", "g4_complex_fused", "g4_cribriform")


@pytest.mark.parametrize(
    "text",
    [
        geojson(feature("a", [[OUTER, HOLE], [ISLAND]], "MultiPolygon")),
        aperio({"a": [(0, 1, HOLE), (0, 0, OUTER), (1, 0, ISLAND[::2])]}),
    ],
    ids=["qupath", "aperio"],
)
def test_holes_stay_unlabelled(tmp_path, text):
    expected = np.zeros((100, 200), np.uint8)
    expected[10:90, 10:90], expected[30:70, 30:70], expected[40:50, 40:50] = 1, 0, 1
    found = read_text(tmp_path, text)
    assert np.array_equal(whole(found), expected)
    assert found.areas_mm2() == {"a": expected.sum()}


def test_both_lobes_are_kept_and_thin_shapes_counted(tmp_path):
    bow, line = [(0, 0), (40, 40), (40, 0), (0, 40)], [(1, 1), (9, 9)]
    shapes = [("a", "Polygon", bow), ("x", "Dot", line[:1]), ("x", "Measurement", line), ("x", "Polygon", line)]
    found = read_text(tmp_path, asap(*shapes))
    assert (found.areas_mm2(), found.repaired, found.skipped) == ({"a": 800}, 1, 3)
    assert found.notes == ["Skipped 3 shapes (dots: 1, rulers: 1, without area: 1).", "Repaired 1 self-crossing shape."]
    cell = feature(None, [HOLE], objectType="cell")
    found = read_text(tmp_path, geojson(feature("x", [1, 1], "Point"), feature("x", line, "LineString"), cell))
    assert (found.skipped, found.regions(), whole(found).any()) == (3, [], False)


def test_rectangles_splines_ellipses_groups_and_commas(tmp_path):
    circle = [(150 + 40 * np.cos(t), 50 + 40 * np.sin(t)) for t in np.arange(8) * np.pi / 4]
    shapes = [("Fused", "Rectangle", [("0,5", 0), ("10,0", 10)]), ("reader 1", "Spline", circle)]
    found = read_text(tmp_path, asap(*shapes, groups=[("Fused", "G4"), ("reader 1", "Cribriform")]), classes=CLASSES)
    disc = pytest.approx(np.pi * 1600, rel=0.02)  # the octagon is 10% less
    assert found.areas_mm2() == {"g4_fused": 95, "g4_complex_fused": 0, "g4_cribriform": disc}
    assert read_text(tmp_path, aperio({"": [(2, 0, OUTER[::2])]})).areas_mm2() == {"unclassified": disc}


def test_names(tmp_path):
    for name in ("Cribriform", "G4 cribriform", "g4_cribriform"):
        assert whole(read_text(tmp_path, geojson(feature(name, [OUTER])), classes=CLASSES)).max() == 3
    text = geojson(feature("Fused", [OUTER]), feature("Blur", [HOLE]), feature("Note", [box(0, 0, 5, 5)]))
    with pytest.raises(SlideError, match=r"Blur, Fused, Note.*--set 'class_map="):
        read_text(tmp_path, text, classes=CLASSES)
    found = read_text(
        tmp_path, text, classes=CLASSES, class_map={"fused": "G4 fused", "blur": "ignore", "note": "skip"}
    )
    assert (whole(found).diagonal()[[0, 20, 50]].tolist(), found.skipped) == ([0, 1, 255], 1)
    with pytest.raises(SlideError, match="which is no class"):
        read_text(tmp_path, text, classes=CLASSES, class_map={"fused": "g9"})


def test_the_smaller_shape_wins_in_any_order_but_ignore_beats_all(tmp_path):
    shapes = [feature("b", [OUTER]), feature("a", [HOLE]), feature("b", [ISLAND])]
    for order in (shapes, shapes[::-1]):
        found = read_text(tmp_path, geojson(*order))
        assert whole(found).diagonal()[[20, 35, 45]].tolist() == [2, 1, 2]
        assert found.areas_mm2() == {"a": 1500, "b": 4900}
        assert sorted(region.geometry.area for region in found.regions()) == [100, 1500, 4800]
    assert whole(read_text(tmp_path, geojson(*shapes, feature("Ignore*", [OUTER]))))[45, 45] == 255


@pytest.mark.parametrize("seed", range(4))
def test_pixels_follow_their_centres_and_reads_join(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shapes = []
    for number in range(30):
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 200)))
        ring = rng.uniform(10, 40, (len(angles), 1)) * np.c_[np.cos(angles), np.sin(angles)] + rng.uniform(0, 150, 2)
        shapes.append(feature("abc"[number % 3], [ring.round(seed).tolist()]))
    found, scale = read_text(tmp_path, geojson(*shapes)), (0.7, 1.3)
    x, y = -3.0123, -2.0456
    xs, ys = np.meshgrid(x + (np.arange(300) + 0.5) * scale[0], y + (np.arange(90) + 0.5) * scale[1])
    expected = np.zeros(xs.shape, np.uint8)
    for region in found.regions():
        expected[shapely.contains_xy(region.geometry, xs, ys)] = found.classes.index(region.name)
    assert np.array_equal(found.rasterize(x, y, 300, 90, scale), expected)
    with ThreadPoolExecutor(3) as pool:  # here many centres lie exactly on edges
        parts = pool.map(lambda i: found.rasterize(0.1 + i * 6, 0.1, 30, 400, (0.2, 0.2)), range(20))
        assert np.array_equal(np.hstack(list(parts)), found.rasterize(0.1, 0.1, 600, 400, (0.2, 0.2)))


def test_another_slides_file_is_noticed(tmp_path):
    tissue = np.zeros((10, 20), bool)
    tissue[:, :10] = True
    cases = [(OUTER, None), (box(1, 1, 2, 2), None), (box(151, 1, 152, 2), "glass"), (box(120, 0, 190, 90), "glass")]
    for ring, word in [*cases, (box(900, 900, 990, 990), "outside")]:
        found = read_text(tmp_path, geojson(feature("a", [ring])))
        note = found.glass_note(tissue, (0, 0), (10, 10))
        assert word in note if word else note is None
    assert found.notes == ["Left out 1 shape outside the slide."]


def test_ndpa_is_measured_from_the_centre_of_the_glass(tmp_path, real_data):
    with open_slide(next(real_data.glob("slides/*.ndpi")), mpp=1.0) as slide:
        x, y, pixel_nm = 12_538_720, -96_063, 228.17506
        text = ndpa("a", box(x, y, x + 100 * pixel_nm, y + 50 * pixel_nm))
        assert read_text(tmp_path, text, slide).regions()[0].geometry.bounds == pytest.approx((1984, 2432, 2084, 2482))
        assert read_text(tmp_path, ndpa("a", OUTER, closed=0), slide).skipped == 1
        real = read_annotations(next(real_data.glob("annotations/ndpa/*")), slide)
        assert (len(real.classes), real.skipped) == (11, 3)
    with pytest.raises(SlideError, match="centre of the glass"):
        read_text(tmp_path, text)


def test_real_files(real_data):
    slide, folder = blank_slide(200_000, 200_000), real_data / "annotations"
    found = {path.name: read_annotations(path, slide) for path in folder.glob("[aq]*/*")}
    assert found["CMU-1_classification.xml"].classes == ("background", "benign", "malignant")
    assert (len(found["asap1.xml"].regions()), found["asap1.xml"].skipped) == (3, 2)
    assert found["qupath-polyline.json"].skipped == 1
    assert found["qupath05.geojson"].classes == ("background", "i", "ut")
    assert found["TCGA-EJ-5519-01Z-00-DX1.json"].classes == ("background", "negative", "other", "tumor")
    name = "TCGA-EJ-5519-01Z-00-DX1.xml"
    stated = [float(area) for area in re.findall(r' Area="([\d.]+)"', (folder / "aperio" / name).read_text())]
    areas = [region.geometry.area for region in found[name].regions()[1:]]
    assert areas == pytest.approx(stated[1:], rel=0.01)
