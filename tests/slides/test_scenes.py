import numpy as np
import pytest
import tifffile

from raypath.errors import SlideError, UsageError
from raypath.extract.work import slide_notes
from raypath.slides.reader import open_slide
from raypath.store.manifest import Source, find_sources
from tests.support.slide_files import LABEL_COLOUR, reduce, texture, write_scenes

FIRST, SECOND, THIRD = texture(128, 96, 1), texture(256, 192, 2), texture(128, 96, 3)
LABEL = np.full((300, 300, 3), LABEL_COLOUR, np.uint8)
THREE = [("label image", LABEL, 0.5), ("a", FIRST, 0.5), ("b", SECOND, 0.25), ("c", THIRD, 0.25)]


def read(source):
    with source.open() as slide:
        return slide.read(0, 0, *slide.dimensions), slide.mpp, " ".join(slide_notes(slide))


def test_each_scene_is_a_slide_that_opens_again_from_its_id_and_path(tmp_path):
    write_scenes(tmp_path / "s.ome.tif", THREE)
    sources, notes = find_sources(tmp_path)
    assert [source.slide_id for source in sources] == ["s_scene1", "s_scene2", "s_scene3"]
    assert len(notes) == 1
    assert "s.ome.tif has 3" in notes[0]
    for source, (_, pixels, mpp) in zip(sources, THREE[1:], strict=True):
        found, found_mpp, remarks = read(Source(source.slide_id, source.path))
        assert np.array_equal(found, pixels)
        assert (found_mpp, remarks) == (mpp, "")


@pytest.mark.parametrize("name", ["s", "s_scene2"])
@pytest.mark.parametrize("mpp", [None, 0.5])
def test_labels_and_reduced_copies_are_no_scenes(tmp_path, name, mpp):
    images = [("#1", SECOND, mpp), ("#2", reduce(SECOND, 2), mpp and 2 * mpp), ("#3", reduce(SECOND, 4), None)]
    write_scenes(tmp_path / f"{name}.ome.tif", [*images, ("macro image", LABEL, None)])
    (source,), notes = find_sources(tmp_path)
    assert (source.slide_id, notes) == (name, [])
    found, _, remarks = read(source)
    assert np.array_equal(found, SECOND)
    assert remarks == ""


def test_an_image_that_may_be_a_scene_is_named(tmp_path):
    write_scenes(tmp_path / "a.ome.tif", [("#1", SECOND, 0.5), ("#2", FIRST[:50], None)])
    with tifffile.TiffWriter(tmp_path / "b.tif") as tiff:
        tiff.write(SECOND)
        tiff.write(FIRST[:50])
    for source in find_sources(tmp_path)[0]:
        assert "1 image that went unread: 128 × 50 px" in read(source)[2]


def test_a_slide_that_names_no_scene_is_the_largest_and_says_so(tmp_path):
    write_scenes(tmp_path / "s.tif", THREE)
    found, _, remarks = read(*find_sources(tmp_path)[0])
    assert np.array_equal(found, SECOND)
    assert "largest of its 3 scenes" in remarks
    assert np.array_equal(read(Source("s_scene1", tmp_path / "s.tif"))[0], FIRST)


def test_open_slide_takes_a_scene(tmp_path):
    path = write_scenes(tmp_path / "s.ome.tif", THREE)
    with open_slide(path, scene=3) as slide:
        assert np.array_equal(slide.read(0, 0, 128, 96), THIRD)
    with pytest.warns(UserWarning, match="3 scenes"), open_slide(path) as slide:
        assert (slide.scene, slide.scenes) == (2, 3)
    with pytest.raises(SlideError, match="no scene 4"):
        open_slide(path, scene=4)


def test_a_scene_may_not_take_the_id_of_another_file(tmp_path):
    write_scenes(tmp_path / "s.ome.tif", THREE)
    (tmp_path / "s_scene1.svs").touch()
    with pytest.raises(UsageError, match="would both be slide 's_scene1'"):
        find_sources(tmp_path)


def manifest(folder, text):
    write_scenes(folder / "s.ome.tif", THREE)
    (folder / "m.csv").write_text(text)
    return find_sources(folder / "m.csv")


def test_a_manifests_row_serves_every_scene_or_the_one_that_it_names(tmp_path):
    sources, _ = manifest(tmp_path, "path,slide_id,patient_id\ns.ome.tif,x,P1\n")
    assert [(one.slide_id, one.columns["patient_id"]) for one in sources] == [(f"x_scene{n}", "P1") for n in "123"]
    (source,), notes = manifest(tmp_path, "path,slide_id,annotation\ns.ome.tif,x_scene3,x.xml\n")
    assert np.array_equal(read(source)[0], THIRD)
    assert "no row for are not read: s.ome.tif" in notes[-1]


@pytest.mark.parametrize(("row", "cause"), [("x,x.xml", "can belong to only one"), ("x_scene4,", "names none")])
def test_a_row_that_fits_no_one_scene_is_refused(tmp_path, row, cause):
    with pytest.raises(UsageError, match=cause):
        manifest(tmp_path, f"path,slide_id,annotation\ns.ome.tif,{row}\n")
