import pytest

from raypath.errors import UsageError
from raypath.store.manifest import find_sources


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def ids(inputs):
    return sorted(source.slide_id for source in find_sources(inputs)[0])


def test_only_slides_are_taken_from_a_folder(tmp_path):
    touch(tmp_path, "a.svs", "sub/b.ome.tif", "c.mrxs", "d.v2/0.dcm", "d.v2/1.dcm", "e.PNG", "damask.jpg")
    touch(
        tmp_path, "._a.svs", "a.png", "a.svs.jpg", "a_mask.tiff", "e.thumbnail.png", "c/x.jpg", "masks/e.png", "a.xml"
    )
    touch(tmp_path, "out/.raypath/lock", "out/some/a.jpg")
    assert ids(tmp_path) == ["a", "b", "c", "d.v2", "damask", "e"]
    assert "4 images" in find_sources(tmp_path)[1][0]
    assert ids(tmp_path / "**/*.tif") == ["b"]
    assert ids(list(tmp_path.glob("d.v2/*"))) == ["d.v2"]
    assert ids([tmp_path / "a_mask.tiff", tmp_path / "a_mask.tiff"]) == ["a_mask"]


def test_two_slides_of_one_name_are_refused_naming_both(tmp_path):
    touch(tmp_path, "s.svs", "s.tiff")
    with pytest.raises(UsageError, match=r"s\.svs and .*s\.tiff"):
        find_sources(tmp_path)


def test_a_manifest_is_relative_to_itself_and_carries_its_columns(tmp_path):
    (tmp_path / "m.csv").write_text("Path;Patient ID;MPP;Label;Stain\nscans\\a.svs;007;0,5;Tumour;H&E\n")
    (source,), _ = find_sources(tmp_path / "m.csv")
    assert (source.slide_id, source.path, source.mpp) == ("a", tmp_path / "scans/a.svs", 0.5)
    assert source.columns == {"patient_id": "007", "label": "tumor", "stain": "H&E"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,patient_id\na.svs,1\na.svs,2\n", "given twice"),
        ("path,mpp\na.svs,353\n", "row 2: mpp is 353"),
        ("path,mpp\n,1\n", "row 2: path is empty"),
        ("path\n", "lists no slides"),
    ],
)
def test_a_wrong_manifest_is_refused(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        find_sources(tmp_path / "m.csv")
