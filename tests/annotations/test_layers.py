import re

import numpy as np
import pytest

from raypath.annotations.read import find_annotation_files, read_annotations
from raypath.errors import SlideError
from tests.support.annotation_files import aperio, blank_slide, box, halo, read_text

OUTER, HOLE, APART = box(10, 10, 90, 90), box(30, 30, 70, 70), box(120, 10, 130, 20)


@pytest.mark.parametrize(("name", "expected"), [("Tumor", "tumor"), ("", "unclassified")])
def test_an_algorithms_layer_is_no_region(tmp_path, name, expected):
    layers = {name: [(0, 0, OUTER), (0, 1, HOLE)], "Pixel count": [(0, 0, OUTER)]}
    found = read_text(tmp_path, aperio(layers, results=["Pixel count"]))
    assert found.areas_mm2() == {expected: 4800}
    assert found.notes == ["Skipped 1 shape (in an algorithm's result layer: 1)."]
    with pytest.raises(SlideError, match=r"none of its shapes is a region.*result layer: 3"):
        read_text(tmp_path, aperio(layers, results=layers))


def test_a_negative_region_that_cuts_nothing_is_counted(tmp_path):
    found = read_text(tmp_path, aperio({"a": [(0, 0, OUTER), (0, 1, APART)], "b": [(0, 1, HOLE)]}))
    assert found.areas_mm2() == {"a": 6400}
    assert found.notes == ["Skipped 2 shapes (negative regions outside their layer's regions: 2)."]


def test_a_region_under_two_negative_ones_is_no_island(tmp_path):
    halves = [(0, 1, box(20, 20, 50, 80)), (0, 1, box(45, 20, 80, 80))]
    found = read_text(tmp_path, aperio({"a": [(0, 0, OUTER), (0, 0, HOLE), *halves]}))
    assert found.areas_mm2() == {"a": 6400 - 3600}


def test_cutting_holes_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("raypath.annotations.layers.MAX_CUT_POINTS", 12)
    assert read_text(tmp_path, aperio({"a": [(0, 1, HOLE), *[(0, 0, OUTER)] * 2]})).areas_mm2() == {"a": 4800}
    with pytest.raises(SlideError, match="cut over 12 points"):
        read_text(tmp_path, aperio({"a": [(0, 1, HOLE), *[(0, 0, OUTER)] * 3]}))


def test_halos_shapes(tmp_path):
    layers = {
        "Tumor": [("Rectangle", 1, HOLE[::2]), ("Polygon", 0, OUTER), ("Pin", 0, [(5, 5)]), ("Ruler", 0, HOLE[:2])],
        "Stroma": [("Rectangle", 0, [(130, 20), (120, 10)])],
        "Fat": [("Ellipse", 0, [(140, 10), (200, 50)]), ("Ellipse", 1, [(160, 20), (180, 40)])],
    }
    (tmp_path / "s.annotations").write_text(halo(layers))
    files, _ = find_annotation_files(tmp_path, {"s": tmp_path / "s.svs"})
    found = read_annotations(files["s"], blank_slide())
    assert found.areas_mm2() == {"tumor": 4800, "stroma": 100, "fat": pytest.approx(np.pi * 500, rel=1e-3)}
    assert found.notes == ["Skipped 2 shapes (dots: 1, rulers: 1)."]


def test_halos_open_strokes_are_lines(tmp_path):
    found = read_text(tmp_path, halo({"a": [("Polygon", 0, OUTER), ("Polygon", 0, [*APART, APART[0]])]}, end_caps=1))
    assert found.areas_mm2() == {"a": 100}
    assert found.notes == ["Skipped 1 shape (lines: 1)."]


def test_halo_measures_from_the_scanned_area_and_imagescope_does_not(tmp_path):
    slide = blank_slide(2000, 2000, bounds=(256, 512, 1000, 1000))
    square = box(600, 600, 700, 700)
    (region,) = read_text(tmp_path, halo({"a": [("Polygon", 0, square)]}), slide).regions()
    assert region.geometry.bounds == (856, 1112, 956, 1212)
    (region,) = read_text(tmp_path, aperio({"a": [(0, 0, square)]}), slide).regions()
    assert region.geometry.bounds == (600, 600, 700, 700)


def test_what_is_not_known_of_halo_is_refused_by_name(tmp_path):
    with pytest.raises(SlideError, match=r"it is HALO's.*starts at \(480, 512\)"):
        read_text(tmp_path, halo({"a": [("Polygon", 0, OUTER)]}), blank_slide(2000, 2000, bounds=(480, 512, 900, 900)))
    with pytest.raises(SlideError, match=r"type 'Star'.*HALO"):
        read_text(tmp_path, halo({"a": [("Star", 0, OUTER)]}))


@pytest.mark.parametrize(("stated", "is_remarked"), [("0.2495", True), ("0,499000", False), ("0.000000", False)])
def test_shapes_that_were_drawn_at_another_resolution_are_remarked_on(tmp_path, stated, is_remarked):
    text = re.sub("<Annotations[^>]*>", f'<Annotations MicronsPerPixel="{stated}">', aperio({"a": [(0, 0, OUTER)]}))
    notes = read_text(tmp_path, text, blank_slide(mpp=0.5)).notes
    assert any("drawn on an image of 0.2495 µm/px" in note for note in notes) == is_remarked
    assert len(notes) == is_remarked
