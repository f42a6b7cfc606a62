import subprocess
import sys
from itertools import islice

import pytest

from raypath.annotations.read import find_annotation_files, read_annotations
from raypath.errors import SlideError, UsageError
from tests.support.annotation_files import asap, blank_slide, box, feature, fuzz, geojson, read_text


def touch(folder, *names):
    for name in names:
        (folder / name).touch()
    return {name.rsplit(".", 1)[0]: folder / name for name in names}


def test_each_slide_gets_its_own_file(tmp_path):
    slides = touch(tmp_path, "a.1.svs", "a.10.svs", "a.svs", "n.ndpi", "m.tiff", "Ü.SVS", "p.png")
    touch(tmp_path, "a.1.xml", "A.10.GeoJSON", "n.ndpi.ndpa", "m_mask.tiff", "u\u0308.png", "a.100.xml", "._a.xml")
    found, notes = find_annotation_files(tmp_path, slides)
    expected = {"a.1": "a.1.xml", "a.10": "A.10.GeoJSON", "n": "n.ndpi.ndpa", "m": "m_mask.tiff", "Ü": "u\u0308.png"}
    assert {name: path.name for name, path in found.items()} == expected
    assert notes == ["1 annotation file matched no slide: a.100.xml."]


def test_one_file_or_an_unclear_match(tmp_path):
    slides = touch(tmp_path, "s.svs")
    touch(tmp_path, "other.xml")
    assert find_annotation_files(tmp_path / "other.xml", slides) == ({"s": tmp_path / "other.xml"}, [])
    with pytest.raises(UsageError, match="no annotation file is named after"):
        find_annotation_files(tmp_path, slides)
    touch(tmp_path, "s.xml", "s.geojson")
    with pytest.raises(UsageError, match=r"s\.geojson and s\.xml"):
        find_annotation_files(tmp_path, slides)
    with pytest.raises(UsageError, match="fits the slides one, two"):
        find_annotation_files(tmp_path, {"one": tmp_path / "1/s.svs", "two": tmp_path / "2/s.svs"})


def test_import_is_light():
    code = "import sys, raypath.annotations.read; assert not {'shapely', 'cv2', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings(tmp_path, encoding):
    for text in (asap(("Nécrose", "Polygon", box(0, 0, 5, 5))), geojson(feature("Nécrose", [box(0, 0, 5, 5)]))):
        assert read_text(tmp_path, text.replace("\n", "\r\n"), encoding=encoding).areas_mm2() == {"nécrose": 25}


@pytest.mark.parametrize("name", ["≥5%", "贾宽咙肪", "µ"])
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path, name):
    found = read_text(tmp_path, geojson(feature(name, [box(0, 0, 5, 5)])), classes=["other", name])
    assert found.areas_mm2() == {name: 25}


def test_decomposed_accents(tmp_path):
    found = read_text(tmp_path, geojson(feature("Ne\u0301crose", [box(0, 0, 5, 5)])), classes=["other", "nécrose"])
    assert found.areas_mm2() == {"nécrose": 25}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY e "x">]><Annotations>&e;</Annotations>', "entities"),
        ("<a>" * 1000, "nested deeper"),
        ("[" * 1000, "nested deeper"),
        ("<html/>", "not that of ASAP"),
        ('{"format": 1}', "no GeoJSON"),
        ("", "empty"),
        (asap(("a", "Polygon", box(0, 0, 5, 5)))[:-9], "well-formed"),
        (asap(("a", "Polygon", box(0, 0, "nan", 5))), "not a number"),
        (asap(("a", "Polygon", [(i * i % 997, i**3 % 991) for i in range(5000)])), "too often"),
    ],
    ids=range(9),
)
def test_refusals(tmp_path, text, cause):
    with pytest.raises(SlideError, match=rf"s\.(xml|geojson): .*{cause}"):
        read_text(tmp_path, text)


def test_huge_and_missing_files(tmp_path):
    with (tmp_path / "s.xml").open("wb") as file:
        file.truncate(300 << 20)
    for name, cause in (("s.xml", "limit of 256 MB"), ("t.xml", "cannot be read"), ("s.qpdata", "as GeoJSON")):
        with pytest.raises(SlideError, match=cause):
            read_annotations(tmp_path / name, blank_slide())


def test_fuzz(tmp_path):
    assert set(islice(fuzz(tmp_path, seed=0), 400)) == {True, False}
