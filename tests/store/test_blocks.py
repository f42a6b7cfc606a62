"""What follows from punches: manifests, precut cores, patients' rows, splits and the report on depth."""

import numpy as np
import pytest

from raypath.recipes.load import load_recipe
from raypath.reports.depth import depth_sections
from raypath.store.columns import block_key, pack_columns
from raypath.store.final_classes import patients, with_final_class
from raypath.store.ledger import SlideRecord
from raypath.store.manifest_headers import read_rows
from raypath.store.punches import SectionOrder, with_punches
from raypath.store.stains import is_he
from raypath.tasks.ihc.tissue_classes import with_tissue_classes
from raypath.training.splits import group_patients

RECIPE = load_recipe("colorectal-tma")


def core(punch, section, predicted=None, **more):
    """A predicted core of patient P in block B, whose first section is an H&E."""
    return {
        "core_id": f"s{section}_{punch}",
        "slide_id": f"s{section}",
        "slide_digest": f"scan {section}",
        "punch_id": f"B-{punch}",
        "recipient_block": "B",
        "section_number": section,
        "stain": "H&E" if section == 1 else "Ki-67",
        **{"row": 1, "column": punch, "map_row": 1, "map_column": punch, "x": punch, "y": 0},
        **{"status": "present", "tissue_fraction": 1.0, "predicted": predicted, "needs_review": False},
        **pack_columns({"patient_id": "P"}),
    } | more


def patient_row(cores):
    (row,) = patients(list(map(with_final_class, cores)), RECIPE.classes, RECIPE)
    return row


def precut(*manifest):
    slides = [SlideRecord(f"i{number}", "", "", "ok", columns=columns) for number, columns in enumerate(manifest)]
    cores = [
        {"core_id": slide.slide_id, "slide_id": slide.slide_id, "slide_digest": slide.slide_id, "x": 0, "y": 0}
        | pack_columns(slide.columns)
        for slide in slides
    ]
    return with_punches(cores, slides, SectionOrder())


@pytest.mark.parametrize(
    "header",
    ["block;stain", "Block;Stain ", "TMA block;Antibody", "Block No.;Färbung", "TMA;Marker", "Bloc;Coloration"],
)
def test_a_manifests_block_and_stain_are_read_as_people_head_them(tmp_path, header):
    (tmp_path / "m.csv").write_text(f"path;{header}\na.svs;007;H&E\n", encoding="utf-8")
    (row,), _ = read_rows(tmp_path / "m.csv")
    assert row["block"] == "007"
    assert row["stain"] == "H&E"


def test_blocks_are_one_only_if_they_differ_in_spelling():
    alike = [["TMA 7", "tma7", "TMA-07", "TMA_7", "T M A 7"], ["1 11", "1-11"], ["11 1"], ["111"], ["7a"], ["7", "7.0"]]
    keys = [{block_key({"block": name}) for name in names} for names in alike]
    assert all(len(group) == 1 for group in keys)
    assert len(set.union(*keys)) == len(alike)
    assert block_key({"block": " N/A"}) is None


@pytest.mark.parametrize("stain", ["H&E", "HE", "h & e", "H+E", "H/E 2", "Hämatoxylin-Eosin", "HES", "H and E"])
def test_the_routine_stain_is_known_in_its_spellings(stain):
    assert is_he(stain)


@pytest.mark.parametrize("stain", ["HER2", "HE4", "Hes1", "Ki-67", "Hematoxylin", "ER", "", None])
def test_a_marker_is_not_taken_for_the_routine_stain(stain):
    assert not is_he(stain)


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ({"punch_id": "A1"}, {"punch_id": "a-01"}, {"punch_id": "A2"}),
        ({"block": "7", "punch": "1"}, {"block": "07", "punch": "1"}, {"block": "8", "punch": "1"}),
        ({"block": "7", "position": "A1"}, {"block": "7", "position": "A-1"}, {"position": "A1"}),
        (*[{"block": "7", "row": "1", "column": "11"}] * 2, {"block": "7", "row": "11", "column": "1"}),
        (*[{"block": "1", "punch": "2-3"}] * 2, {"block": "1-2", "punch": "3"}),
        (*[{"punch_id": "i2"}] * 2, {}),
    ],
)
def test_precut_images_are_one_punch_only_as_the_manifest_says(one, same, other):
    cores, notes = precut(one, same, other)
    assert cores[0]["punch_id"] == cores[1]["punch_id"]
    assert cores[2]["punch_id"] not in (None, cores[0]["punch_id"])
    assert notes == []
    assert group_patients(cores).tolist() == [0, 0, 1]


def test_positions_that_give_one_punch_two_patients_join_nothing_in_their_block():
    manifest = [("A1", "P"), ("A1", "Q"), ("A2", "P"), ("A2", "P")]
    cores, (note,) = precut(*({"block": "7", "position": at, "patient_id": patient} for at, patient in manifest))
    assert {core["punch_id"] for core in cores} == {None}
    assert "7-A1" in note


def test_a_patients_images_in_several_stains_are_not_guessed_to_be_one_punch():
    cores, (note,) = precut(*({"block": "7", "patient_id": "P", "stain": stain} for stain in ("HE", "Ki-67")))
    assert [core["punch_id"] for core in cores] == ["i0", "i1"]
    assert "punch_id column" in note


def test_three_sections_of_three_punches_are_three_replicates():
    classes = {1: "tumor", 2: "tumor", 3: "normal"}
    row = patient_row([core(punch, section, name) for punch, name in classes.items() for section in (1, 2, 3)])
    expected = {"cores": 3, "cores_tumor": 2, "cores_normal": 1, "sections": 3, "final_class": "tumor"}
    assert {name: row[name] for name in expected} == expected


def test_one_punch_is_no_replicate_of_itself_and_is_missing_only_if_it_always_is():
    lost = [core(1, 3, status="missing"), *(core(2, section, status="missing") for section in (1, 2, 3))]
    row = patient_row([core(1, 1, "tumor"), core(1, 2, "tumor"), *lost])
    assert row["replicates_agree"] is None
    assert row["missing"] == 1


@pytest.mark.parametrize(
    ("sections", "final_class", "any_tumor"),
    [
        ([core(1, 1, "normal"), core(1, 2, "tumor"), core(1, 3, "tumor")], "normal", None),
        ([core(1, 1, "normal"), core(1, 2, label="tumor")], "tumor", True),
        ([core(1, 1, label="normal"), core(1, 2, label="tumor")], "uncertain", True),
        ([core(1, 1, label="exclude"), core(1, 2, "normal")], "normal", False),
    ],
)
def test_a_person_decides_a_punch_and_else_the_model_on_its_he(sections, final_class, any_tumor):
    row = patient_row(sections)
    assert row["final_class"] == final_class
    assert row["any_tumor"] is any_tumor


def test_a_sections_own_label_holds_against_its_punch():
    cores = [core(1, 1, label="tumor"), core(1, 2, label="normal"), core(2, 1, label="tumor"), core(2, 2)]
    classed = with_tissue_classes([core | {"final_class": None, "tumor_by": None} for core in cores])
    assert [core["tissue_class"] for core in classed] == ["tumor", "normal", "tumor", "tumor"]


def test_no_split_parts_the_sections_of_a_punch():
    rng = np.random.default_rng(0)
    for _ in range(30):
        cores = []
        for block, section, punch in np.ndindex(3, 2, 2):
            patient = rng.choice(["", f"P{block}{punch}", f"typo {block}{section}{punch}"])
            ids = {"slide_digest": f"{block}{section}", "punch_id": f"{block}-{punch}"}
            cores.append(core(punch, section) | ids | pack_columns({"patient_id": str(patient)}))
        groups = group_patients(cores).reshape(3, 2, 2)
        assert (groups[:, 0] == groups[:, 1]).all()
        assert len(set(groups[:, 0, 0])) == 3


def test_sections_with_no_patients_stay_together_by_their_block_even_if_they_are_not_joined():
    blocks = ["TMA 1", "tma-1", "TMA 2"]
    cores = [core(1, at, punch_id=None) | pack_columns({"block": block}) for at, block in enumerate(blocks)]
    assert group_patients(cores).tolist() == [0, 0, 1]


def test_the_report_tells_a_punch_that_runs_out_from_one_that_fell_off_a_section():
    gone, sliver = {"status": "missing"}, {"tissue_fraction": 0.1}
    cores = [
        *[core(1, 1, "tumor"), core(1, 2, "tumor"), core(1, 3, "normal")],
        *[core(2, 1, "tumor"), core(2, 2, "tumor", **sliver), core(2, 3, **gone)],
        *[core(3, 1, "tumor"), core(3, 2, **gone), core(3, 3, "tumor")],
        *[core(4, 1, "tumor"), core(4, 2, "normal", needs_review=True)],  # the last section has lost its column
        core(5, 1, "tumor", row=None, map_row=None),
    ]
    by_depth, changing = depth_sections(cores)
    assert [row["punches with tissue"] for row in by_depth.rows] == [4, 2, 2]
    assert [row["run out here"] for row in by_depth.rows] == [0, 1, 1]
    assert [row["change class here"] for row in by_depth.rows] == [0, 0, 1]
    assert {row["Punch"]: row["by section"] for row in changing.rows} == {
        "B-1": "1–2: tumor → 3: normal",
        "B-2": "1: tumor → 2–3: no tissue",
        "B-4": "1: tumor → 2: uncertain → 3: no tissue",
    }
    assert "3 of its 4 punches" in by_depth.pictures[0].caption


def test_the_report_says_nothing_of_depth_with_one_section():
    assert not any(section.rows or section.pictures for section in depth_sections([core(1, 1), core(2, 1)]))
