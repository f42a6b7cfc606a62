"""No file that may be a slide is passed over without a word."""

import pytest
import tifffile
from click.testing import CliRunner

from raypath import inspect_slides
from raypath.cli.tools import inspect
from raypath.errors import UsageError
from raypath.store.manifest import find_sources, search_inputs
from tests.support.slide_checks import difference
from tests.support.slide_files import reduce, write_slide
from tests.support.vendor_files import write_dicom

LARGE = 1_000_001


def make(folder, *names, size=0):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.truncate(size)


def test_what_may_be_a_slide_is_named_with_its_reason(tmp_path):
    make(tmp_path, "a.svs", "b.qptiff", "c.avs", "m.mrxs", "out/.raypath/lock")
    expected = {
        **{"d.vsi": "cellSens", "sub/e.isyntax": "iSyntax", "f.KFB": "KFBIO", "g.ome.zarr": "OME-Zarr"},
        **{"labels/h.svs": "named like masks", ".old/i.ndpi": "hidden", ".j.svs": "hidden"},
        **{"out/k.svs": "output folder", "m/l.svs": "MIRAX"},
    }
    make(tmp_path, *(name for name in expected if "zarr" not in name), "g.ome.zarr/0/0.0")
    make(tmp_path, "big.xyz", "masks/big", size=LARGE)
    expected |= {"big.xyz": "over 1 MB", "masks/big": "named like masks"}
    search = search_inputs(tmp_path)
    assert [source.slide_id for source in search.sources] == ["a", "b", "c", "m"]
    assert sorted(file.name for file in search.unread) == sorted(expected)
    for file in search.unread:
        assert expected[file.name] in file.reason
        assert any(file.name in note and file.reason in note for note in find_sources(tmp_path)[1])


def test_what_belongs_to_slides_or_systems_is_not_named(tmp_path):
    make(tmp_path, "a.svs", "m.mrxs", "v/v.vms", "._a.svs", ".DS_Store", "notes.doc", "out/.raypath/lock")
    belonging = ["a.geojson", "a.xml", "t.xlsx", "m/Data0000.dat", "v/v.opt", "out/shards/a.parquet", "out/o/a.jpg"]
    make(tmp_path, *belonging, ".git/objects/pack", "annotations/a.json", "d/1.dcm", size=LARGE)
    assert find_sources(tmp_path)[1] == []


def test_a_file_that_another_input_names_is_not_passed_over(tmp_path):
    make(tmp_path, "a.svs", "labels/b.svs")
    sources, notes = find_sources([tmp_path, tmp_path / "labels"])
    assert (len(sources), notes) == (2, [])


def test_a_folder_of_only_unread_files_is_refused_naming_them(tmp_path):
    make(tmp_path, "a.isyntax")
    with pytest.raises(UsageError, match=r"no slides.*a\.isyntax.*Philips iSyntax.*Export"):
        find_sources(tmp_path)


@pytest.mark.parametrize("name", ["IM{}", "1.2.840.113619.{}"])
def test_dicom_without_an_extension_is_read(tmp_path, scene, name):
    folder = write_dicom(tmp_path / "case", scene[:256, :512])
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(folder / name.format(number))
    (tmp_path / "DICOMDIR").write_bytes(bytes(128) + b"DICM1.2.840.10008.1.3.10")
    for inputs in (tmp_path, list(folder.iterdir())):
        (source,), notes = find_sources(inputs)
        assert (source.slide_id, notes) == ("case", [])
        with source.open() as slide:
            assert slide.downsamples == (1, 4)


def test_a_qptiff_is_read_without_its_thumbnail_and_label(tmp_path, scene):
    image = scene[:512, :512]
    pages = [("FullResolution", 1), ("Thumbnail", 8), ("ReducedResolution", 2), ("Overview", 4), ("Label", 16)]
    with tifffile.TiffWriter(tmp_path / "s.qptiff") as tiff:
        for kind, factor in pages:
            is_level = kind.endswith("Resolution")
            tiff.write(
                reduce(image, factor) * is_level,
                description=f"<PerkinElmer-QPI-ImageDescription><ImageType>{kind}</ImageType>",
                **{"software": "PerkinElmer-QPI", "metadata": None, "tile": (128, 128) if is_level else None},
                **{"subfiletype": int(factor > 1), "resolution": (20_000 / factor,) * 2, "resolutionunit": 3},
            )
    with find_sources(tmp_path)[0][0].open() as slide:
        assert (slide.mpp, slide.downsamples, slide.remarks) == (0.5, (1, 2), [])
        assert difference(slide.overview(2)[0], reduce(image, 4)) < 1


def test_inspect_names_every_unread_file(tmp_path, scene):
    write_slide(tmp_path / "a.svs", scene[:256, :256])
    names = [f"s{number:02}.kfb" for number in range(25)]
    make(tmp_path, *names)
    assert "`raypath inspect` lists them all" in find_sources(tmp_path)[1][0]
    lines = CliRunner().invoke(inspect, [str(tmp_path)]).output.splitlines()
    assert "KFBIO" in lines[1]
    assert [line.strip() for line in lines[2:-1]] == names
    assert [row["status"] for row in inspect_slides(tmp_path)] == ["ok"] + ["unread"] * 25
