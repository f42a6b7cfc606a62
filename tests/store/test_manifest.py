import re

import pytest

from raypath.errors import UsageError
from raypath.extract.work import slide_notes
from raypath.store.manifest import Source, find_sources
from tests.support.slide_files import texture, write_slide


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
    as_masks, in_masks = find_sources(tmp_path)[1]
    assert "4 files (a.png, a.svs.jpg, a_mask.tiff, e.thumbnail.png): taken for masks" in as_masks
    assert "1 file (masks/e.png): in a folder named like masks" in in_masks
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


def manifest(folder, *rows):
    (folder / "m.csv").write_text("\n".join(rows), encoding="utf-8-sig")
    return find_sources(folder / "m.csv")


def told(source):
    files = {"annotation": source.annotation, "map": source.map}
    own = {"mpp": source.mpp, "slide_id": source.slide_id} | {key: file and file.name for key, file in files.items()}
    return {name: str(value) for name, value in (own | source.columns).items()}


SPELLINGS = {
    "mpp": ["mpp (µm)", "MPP [μm/px]", "um_per_px", "Microns per pixel", "Pixel size (µm)", "slide_mpp", "M.P.P."],
    "annotation": ["annotations", "Annotation file", "annotation_path", "Annotation:"],
    "patient_id": ["Patient No", "Patient-Nr.", "Patient #", "PatID", "case_id", "Subject", "Patienten-ID", "MRN"],
    "label": ["labels"],
    "expected_label": ["ExpectedLabel"],
    "cohort": ["Cohort name"],
    "map": ["TMA map", "maps"],
    "slide_id": ["Slide IDs"],
}


@pytest.mark.parametrize(("column", "header"), [(key, one) for key, many in SPELLINGS.items() for one in many])
def test_another_spelling_of_a_header_is_understood_and_noted(tmp_path, column, header):
    (source,), notes = manifest(tmp_path, f"path,{header}", "a.svs,0.5")
    assert told(source)[column] == "0.5"
    assert set(source.columns) <= {column}
    assert notes == [f"m.csv: read the header '{header}' as {column}."]


@pytest.mark.parametrize("header", ["file", "File name", "slide_path", "Image"])
def test_another_spelling_of_path_under_a_title_and_repeated(tmp_path, header):
    rows = ["File:;list of 2024", f"{header};Patient No", "a.svs;007", f"{header};Patient No", "b.svs;008"]
    sources, _ = manifest(tmp_path, *rows)
    assert [(one.slide_id, one.columns) for one in sources] == [
        ("a", {"patient_id": "007"}),
        ("b", {"patient_id": "008"}),
    ]


@pytest.mark.parametrize(
    "header",
    [
        *("mpp (nm)", "mpp_x", "scanner mpp", "mmp", "resolution", "Pixel size", "anotation", "annotaiton", "mask"),
        *("pateint_id", "patinet", "Patient name", "anon_patient_id", "Patient ID (old)", "lable", "label (final)"),
        *("cohrot", "slide", "Slide No", "slid_id", "expected", "expcted_label"),
    ],
)
def test_a_header_that_may_mean_a_column_is_refused_with_a_way_to_keep_it(tmp_path, header):
    with pytest.raises(UsageError, match=f"the header '{re.escape(header)}' looks like") as caught:
        manifest(tmp_path, f"path,{header}", "a.svs,0.5")
    free = re.search(r"or to (\S+) to have", str(caught.value))[1]
    (source,), notes = manifest(tmp_path, f"path,{free}", "a.svs,0.5")
    assert (source.columns, notes) == ({free: "0.5"}, [])


def test_ordinary_columns_are_carried_without_a_word(tmp_path):
    free = [
        *("stain", "age", "patient_age", "patient_sex", "pathologist", "path_report", "annotator", "annotated", "lab"),
        *("level", "label_source", "slide_type", "block", "site", "diagnosis", "mmp9", "map2", "magnification"),
        *("resolution", "scanner", "case_type", "sample_id", "pt_stage", "file_size", "cohort_size", "pt", "pn"),
    ]
    (source,), notes = manifest(tmp_path, ",".join(["path", *free]), ",".join(["a.svs"] + ["40x"] * len(free)))
    assert (list(source.columns), notes) == (free, [])


@pytest.mark.parametrize("patient", ["patient_id", "Patient No"])
def test_a_case_beside_a_patient_is_only_carried(tmp_path, patient):
    (source,), notes = manifest(tmp_path, f"path,case_id,{patient}", "a.svs,C1,P1")
    assert source.columns == {"case_id": "C1", "patient_id": "P1"}
    assert "not used: 'case_id' beside patient_id" in notes[-1]


def test_two_spellings_of_one_column_are_refused(tmp_path):
    with pytest.raises(UsageError, match="'Patient No' and 'Subject' may each mean patient_id"):
        manifest(tmp_path, "path,Patient No,Subject", "a.svs,1,2")


def test_a_patient_column_of_another_spelling_gets_the_checks_of_ids(tmp_path):
    with pytest.raises(UsageError, match=r"cell B2: the patient_id '01-Mar' looks like a date"):
        manifest(tmp_path, "path,Patient No", "a.svs,01-Mar")


@pytest.mark.parametrize(
    ("stated", "given", "remarked"),
    [(0.5, 0.25, True), (0.25, 0.5, True), (0.2427, 0.25, False), (None, 0.5, False), (25_400 / 300, 0.5, False)],
)
def test_an_mpp_that_contradicts_the_file_is_used_and_remarked_on(tmp_path, stated, given, remarked):
    write_slide(tmp_path / "a.tif", texture(256, 256), mpp=stated, flavour="generic", downsamples=(1,))
    (source,), _ = manifest(tmp_path, "path,mpp", f"a.tif,{given}")
    with source.open() as slide:
        assert slide.mpp == given
        remark = f"The mpp given contradicts the file: {given} µm/px was used, but it states {stated}."
        assert slide_notes(slide) == ([remark] if remarked else [])


def test_a_column_of_annotation_files_under_any_name_is_not_passed_over(tmp_path):
    with pytest.raises(UsageError, match="'outlines' looks like annotation"):
        manifest(tmp_path, "path,outlines", "a.svs,", "b.svs,drawn/b.GeoJSON")


@pytest.mark.parametrize("path", [r"D:\scans\a.svs", "C:/a.svs", r"\\server\scans\a.svs"])
def test_a_path_on_windows_is_called_that(tmp_path, path):
    with pytest.raises(UsageError, match=r"row 2: path is .*, a path on Windows"):
        manifest(tmp_path, "path,patient_id", f"{path},P1")


@pytest.mark.parametrize(("given", "is_remarked"), [(0.25, True), (0.49, False)])
def test_a_slide_mpp_that_the_file_overrules_is_remarked_on(tmp_path, given, is_remarked):
    path = write_slide(tmp_path / "a.tif", texture(256, 256), mpp=0.5, flavour="generic", downsamples=(1,))
    with Source("a", path, slide_mpp=given).open() as slide:
        assert slide.mpp == pytest.approx(0.5)
        assert ("--slide-mpp was not used" in " ".join(slide.remarks)) == is_remarked
