import shlex

import numpy as np
import pytest
from PIL import Image

from raypath.annotations.read import find_annotation_files, read_annotations
from raypath.errors import SlideError, UsageError
from tests.support.annotation_files import asap, blank_slide, box, feature, geojson, on_plane, read_text, whole

OUTLINE, INNER, APART = box(10, 10, 90, 90), box(30, 30, 70, 70), box(120, 10, 130, 20)
TUMOR = feature("Tumor", [OUTLINE], objectType="annotation")
CLASSES = ("other", "stroma", "tumor")


@pytest.mark.parametrize(
    ("computed", "kind"),
    [
        (feature("Stroma", [INNER], objectType="cell"), "cells"),
        (feature("Stroma", [INNER], objectType="detection"), "detections"),
        (feature("Stroma", [INNER], object_type="tile"), "tiles"),
        (feature("Stroma", [INNER]) | {"id": "PathCellObject"}, "cells"),
        (feature(None, [INNER]) | {"id": "TMACoreObject"}, "TMA cores"),
    ],
)
def test_computed_objects_take_nothing_from_an_outline(tmp_path, computed, kind):
    nested = feature("Tumor", [OUTLINE], childObjects=[computed])
    for text in (geojson(computed, TUMOR), geojson(nested)):
        found = read_text(tmp_path, text)
        assert found.areas_mm2() == {"tumor": 6400}
        assert found.notes == [f"Skipped 1 shape ({kind}: 1)."]


def test_a_classified_tma_core_is_a_region(tmp_path):
    found = read_text(tmp_path, geojson(feature("Stroma", [APART], objectType="tmaCore"), TUMOR))
    assert found.areas_mm2() == {"stroma": 100, "tumor": 6400}


def test_classified_tiles_alone_are_regions_but_cells_are_not(tmp_path):
    cell = feature("Stroma", [INNER], objectType="cell")
    found = read_text(tmp_path, geojson(feature("Tumor", [OUTLINE], objectType="tile"), cell))
    assert found.areas_mm2() == {"tumor": 6400}
    assert "the file's 1 classified detection" in found.notes[0]
    with pytest.raises(SlideError, match=r"none of its shapes is a region \(cells: 2\)"):
        read_text(tmp_path, geojson(cell, cell))


@pytest.mark.parametrize("axis", "zt")
def test_other_planes_are_not_merged_in(tmp_path, axis):
    elsewhere = on_plane(feature("Stroma", [INNER]), **{axis: 2})
    found = read_text(tmp_path, geojson(on_plane(TUMOR, c=1), elsewhere))
    assert found.areas_mm2() == {"tumor": 6400}
    assert found.notes == ["Skipped 1 shape (on other z or t planes: 1)."]
    with pytest.raises(SlideError, match=r"other z or t planes.*first plane"):
        read_text(tmp_path, geojson(elsewhere))


@pytest.mark.parametrize("classes", [(), ("other", "tumor")])
def test_region_bounds_what_is_labelled_and_ignore_is_ignored(tmp_path, classes):
    frames = [feature("Region*", [box(0, 0, 50, 50)]), feature("Region*", [box(40, 0, 150, 30)])]
    outside = feature("Tumor", [box(160, 60, 170, 70)])
    found = read_text(tmp_path, geojson(TUMOR, *frames, outside, feature("Ignore*: Fold", [APART])), classes=classes)
    expected = np.zeros((100, 200), np.uint8)
    expected[10:90, 10:90], expected[10:20, 120:130] = 1, 255
    expected[50:], expected[30:, 50:], expected[:, 150:] = 255, 255, 255
    assert np.array_equal(whole(found), expected)
    assert found.areas_mm2() == {"tumor": np.count_nonzero(expected == 1)}
    assert sum(region.geometry.area for region in found.regions()) == np.count_nonzero(expected == 1)
    assert "Ignored 1 shape outside Region*." in found.notes


def test_a_frame_alone_labels_its_inside_as_background(tmp_path):
    found = read_text(tmp_path, geojson(feature("ROI", [APART])), class_map={"ROI": "Region*"})
    assert np.count_nonzero(whole(found) == 0) == 100
    assert found.classes == ("background",)


def test_a_frame_that_was_left_open_does_not_make_the_rest_background(tmp_path):
    line = feature("Region*", [APART]) | {
        "geometry": {"type": "LineString", "coordinates": [[0, 0], [50, 0], [50, 50]]}
    }
    with pytest.raises(SlideError, match="encloses no area"):
        read_text(tmp_path, geojson(TUMOR, line))
    assert read_text(tmp_path, geojson(TUMOR, line), class_map={"Region*": "skip"}).areas_mm2() == {"tumor": 6400}


@pytest.mark.parametrize(
    "text",
    [
        geojson(feature("Tumor", [APART]) | {"properties": {"classification": "Tumor", "name": "Region*"}}),
        asap(("Tumor", "Rectangle", APART[:4])).replace("Annotation 0", "Region*"),
    ],
)
def test_a_box_named_as_a_frame_is_one_whatever_its_class(tmp_path, text):
    assert np.unique(whole(read_text(tmp_path, text))).tolist() == [0, 255]


def test_a_frame_that_is_skipped_bounds_nothing(tmp_path):
    found = read_text(tmp_path, geojson(TUMOR, feature("Region*", [APART])), class_map={"Region*": "skip"})
    assert np.unique(whole(found)).tolist() == [0, 1]


def test_region_can_be_given_a_class(tmp_path):
    text = geojson(feature("Region*", [APART]))
    assert read_text(tmp_path, text, class_map={"Region*": "stroma"}).areas_mm2() == {"stroma": 100}
    assert read_text(tmp_path, text, classes=["other", "region*"]).areas_mm2() == {"region*": 100}


def suggested(error):
    return shlex.split(str(error.value).rpartition("--set")[2])[0]


def test_a_suggested_mapping_guesses_no_class(tmp_path):
    text = geojson(*(feature(name, [INNER]) for name in ("Fat", "Nerve", "Note")))
    with pytest.raises(SlideError) as error:
        read_text(tmp_path, text, classes=CLASSES, class_map={"Note": "skip"})
    assert suggested(error) == 'class_map={"Note": "skip", "Fat": "<class>", "Nerve": "<class>"}'
    with pytest.raises(SlideError, match="'<class>', which is no class"):
        read_text(tmp_path, text, classes=CLASSES, class_map={"Fat": "<class>"})
    Image.fromarray(np.eye(100, 200, dtype=np.uint8) * 7).save(tmp_path / "m.png")
    with pytest.raises(SlideError) as error:
        read_annotations(tmp_path / "m.png", blank_slide(), classes=CLASSES, mask_values={0: "other"})
    assert suggested(error) == "mask_values={0: other, 7: <class>}"


def test_a_name_is_not_short_for_its_denial(tmp_path):
    with pytest.raises(SlideError, match="no class fits 'Tumor'"):
        read_text(tmp_path, geojson(TUMOR), classes=["non_tumor", "carcinoma"])


def test_classified_tiles_in_a_frame_are_regions(tmp_path):
    found = read_text(tmp_path, geojson(feature("Region*", [OUTLINE]), feature("Tumor", [INNER], objectType="tile")))
    assert found.areas_mm2() == {"tumor": 1600}


@pytest.mark.parametrize("key", ["label", "class", "className"])
def test_a_scripts_key_for_the_class_is_read(tmp_path, key):
    assert read_text(tmp_path, geojson(feature(None, [OUTLINE], **{key: "Tumor"}))).areas_mm2() == {"tumor": 6400}


def test_a_first_class_that_is_outlined_is_said_to_be_the_background(tmp_path):
    text = geojson(TUMOR, feature("Other", [APART]))
    assert "no shape covers is tumor too" in read_text(tmp_path, text, classes=("tumor", "other")).notes[0]
    assert read_text(tmp_path, text, classes=("other", "tumor")).notes == []


def test_a_misspelt_name_in_class_map_is_remarked_on(tmp_path):
    text = geojson(feature("Necrosis", [APART]), feature("Gleason 3", [OUTLINE]))
    found = read_text(tmp_path, text, class_map={"Necrossis": "skip", "Gleason 4": "high", "Blur": "ignore"})
    assert found.notes == ["class_map has 'Necrossis', which did nothing, as the file's name is 'necrosis'."]


def test_qupath_s_own_file_gets_the_way_to_export_it(tmp_path):
    (tmp_path / "s.qpdata").write_bytes(b"saved")
    for given in (tmp_path, tmp_path / "s.qpdata"):
        with pytest.raises(UsageError, match=r"QuPath's own files \(s\.qpdata\).*GeoJSON"):
            find_annotation_files(given, {"s": tmp_path / "s.svs"})
