import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from raypath.io.r_names import r_name
from raypath.tasks.ihc.patient_tables import LONG, WIDE, WORKBOOK, marker_tables
from raypath.tasks.ihc.tissue_classes import with_tissue_classes


def core(core_id, patient_id, h_score=None, own=None, **more):
    share = None if h_score is None else h_score / 3
    return {
        **dict.fromkeys(("cohort", "label", "expected_label", "final_class", "tumor_by", "punch_id", "stain")),
        **{"core_id": core_id, "patient_id": patient_id, "status": "present", "compartment": "nucleus", "cells": 100},
        **{"h_score": h_score, "positive_percent": share, "dab_fraction": share and share / 100},
        "columns": own and json.dumps(own),
        **more,
    }


def random_cores(seed, patients):
    """Three punches each, on an H&E, two sections of Ki-67 and one of ER."""
    rng = np.random.default_rng(seed)
    cores = []
    for punch in range(3 * patients):
        tissue = str(rng.choice(["tumor", "tumor", "normal"]))
        status = "control" if rng.random() < 0.05 else "present"
        for section, stain in enumerate(["H&E", "Ki-67", "ki67", "ER"]):
            score = None if stain == "H&E" or rng.random() < 0.3 else round(rng.uniform(0, 300), 2)
            details = {"stain": stain, "punch_id": f"B-{punch}", "expected_label": tissue, "status": status}
            label = "exclude" if rng.random() < 0.05 else None
            cores.append(core(f"s{section}_{punch}", f"{punch // 3:03}", score, {"age": "61"}, label=label, **details))
    return cores


def files(cores):
    return marker_tables(with_tissue_classes(cores))


def table(cores, name=WIDE):
    return pd.read_csv(io.StringIO(files(cores)[name]), dtype={"patient_id": str})


@pytest.mark.parametrize("seed", range(3))
def test_both_forms_agree_with_a_group_by_over_punches(seed):
    cores = random_cores(seed, 40)
    frame = pd.DataFrame(cores).query("status != 'control'")
    frame["marker"] = frame["stain"].str.lower().str.replace("-", "")
    scored = frame[frame["h_score"].notna() & (frame["label"] != "exclude")]
    keys = ["patient_id", "marker", "expected_label"]
    punches = scored.groupby([*keys, "punch_id"])["h_score"].mean()
    expected = punches.groupby(keys).agg(h_score="mean", h_score_max="max", h_score_sd="std", punches_scored="count")

    long = table(cores, LONG)
    long["marker"] = long["marker"].str.lower().str.replace("-", "")
    found = long.query("punches_scored > 0").set_index(["patient_id", "marker", "class"]).sort_index()
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found[expected.columns], expected, atol=0.0051)

    wide = table(cores).set_index("patient_id")
    assert wide["punches"].to_dict() == frame.groupby("patient_id")["punch_id"].nunique().to_dict()
    for (marker, tissue), rows in long.groupby(["marker", "class"]):
        np.testing.assert_array_equal(wide[f"{marker}_{tissue}_h_score"], rows["h_score"])
    assert set(long["marker"]) == {"ki67", "er"}


def test_a_patient_without_a_score_has_a_row_and_no_zero():
    wide = table([core("a", "P1", 0.0), core("b", "P2"), core("c", "P3", status="missing"), core("d", None, 9.0)])
    assert wide["patient_id"].tolist() == ["P1", "P2", "P3"]
    assert wide["h_score"].isna().tolist() == [False, True, True]
    assert wide["punches_unscored"].tolist() == [0, 1, 1]


def test_one_id_in_two_cohorts_is_two_patients_and_two_spellings_are_one():
    cores = [core("a", "P1", 10, cohort="x"), core("b", "p 1", 30, cohort="x"), core("c", "P1", 90, cohort="y")]
    assert table(cores)["h_score"].tolist() == [20, 90]


def test_the_usual_names_of_a_marker_fill_one_column_and_a_clone_has_its_own():
    stains = {"HER2": 10.0, "Her2/neu": 20.0, "c-erbB-2": 30.0, "HER2 4B5": 40.0}
    wide = table([core(f"c{score}", f"P{score}", score, stain=stain) for stain, score in stains.items()])
    assert wide["her2_h_score"].dropna().tolist() == [10, 20, 30]
    assert wide["her24b5_h_score"].dropna().tolist() == [40]


def test_the_maps_columns_are_kept_and_a_conflict_is_shown():
    first, second = {"sex": "f", "stage": "II", "h_score": "7"}, {"sex": "", "stage": "III"}
    (row,) = table([core("a", "P1", 10, first), core("b", "P1", 30, second)]).to_dict("records")
    wanted = {"h_score": 20, "input_h_score": 7, "sex": "f", "stage": "II | III", "differing_columns": "stage"}
    assert {name: row[name] for name in wanted} == wanted


def test_the_long_form_has_each_markers_own_columns_and_no_copy_of_a_stain_or_block():
    def section(stain, block, stained):
        own = {"stain": stain, "antibody": stain, "block": block, "tma": block, "grade": block, "stained": stained}
        return core(stain, "P1", 10, own, stain=stain)

    long = table([section("ER", "1", "May"), section("PR", "1", "June")], LONG)
    assert long["stained"].tolist() == ["May", "June"]
    assert list(long)[-4:] == ["cells", "grade", "stained", "differing_columns"]


def test_rare_classes_have_rows_in_the_long_form_only():
    cores = [core(f"c{number}", f"P{number}", 5, expected_label=f"organ_{number}") for number in range(50)]
    assert len([name for name in table(cores) if name.endswith("h_score")]) == 8
    assert table(cores, LONG)["punches_scored"].sum() == 50


def test_the_workbook_keeps_text_as_text():
    ids = ["007", "1-2", "1E5", "=1+1"]
    cores = [core(name, name, 12.5, {"age": "61", "lab_no": "012", "note": "=A1"}) for name in ids]
    content = files(cores)[WORKBOOK]
    header, *rows = openpyxl.load_workbook(io.BytesIO(content)).active.rows
    columns = {name.value: [row[index] for row in rows] for index, name in enumerate(header)}
    assert [cell.value for cell in columns["patient_id"]] == ids
    assert {cell.data_type for name in ("patient_id", "lab_no", "note") for cell in columns[name]} == {"s"}
    assert {cell.value for name in ("h_score", "age") for cell in columns[name]} == {12.5, 61}
    assert files(cores)[WORKBOOK] == content


@pytest.mark.parametrize(
    ("text", "name"), [("β-catenin (%)", "beta_catenin_percent"), ("34βE12", "x34betae12"), ("in", "xin"), ("A", "a_2")]
)
def test_names_are_valid_in_r(text, name):
    assert r_name(text, {"a"}) == name


def test_a_score_in_doubt_counts_and_is_marked():
    patients = table([core("a", "P1", 100, score_doubts="pigment"), core("b", "P1", 50), core("c", "P2", 10)])
    assert patients["h_score"].tolist() == [75, 10]
    assert patients["punches_in_doubt"].tolist() == [1, 0]
