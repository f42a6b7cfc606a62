import pickle
import subprocess
import sys

import numpy as np
import pytest

from raypath.errors import SlideError, UsageError
from raypath.tma.map_names import control_names
from raypath.tma.maps import read_map
from tests.support.tma_maps import FORMS, full_block, write_map, write_table


def read(tmp_path, text):
    (tmp_path / "map.csv").write_text(text.replace("/", "\n"), encoding="utf-8")
    return read_map(tmp_path / "map.csv")


def patients(tma_map):
    return {(spot.row, spot.column): dict(spot.columns).get("patient_id", "control") for spot in tma_map.spots}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("suffix", "separator", "blank"), [(".csv", ";", "-"), (".tsv", "\t", "X"), (".xlsx", "", "")])
def test_every_form_of_one_block_reads_the_same(tmp_path, form, suffix, separator, blank):
    ids = full_block(5, 6, replicates=2)
    ids[0, 0], ids[2], ids[4, 3:], ids[1, 1], ids[3, 3] = "", "", "", "Tonsil", "007"
    tma_map = read_map(write_map(tmp_path / f"map{suffix}", ids, form, blank=blank, separator=separator))
    expected = {(r + 1, c + 1): ids[r, c] for r, c in np.argwhere(ids != "").tolist()} | {(2, 2): "control"}
    assert patients(tma_map) == expected
    assert [line.blanks_before for line in tma_map.rows] == [0, 0, 1, 0]
    assert pickle.loads(pickle.dumps(tma_map)) == tma_map


@pytest.mark.parametrize(
    "text",
    [
        "P1,P2,P3/P4,P5,P6/P7,P8,",
        "Block:,B12/Date,2020-01-02//P1,P2,P3/P4,P5,P6/P7,P8,empty//x = no core",
        "Liver study, 2020/P1;P2;P3/P4;P5;P6/P7;P8;blank",
        "TMA7,A,B,C/1,P1,P2,P3/2,P4,P5,P6/3,P7,P8",
        "1,2,3/P1,P2,P3/P4,P5,P6/P7,P8",
        "A,P1,P2,P3/B,P4,P5,P6/C,P7,P8",
        ",Col 1,Col 2,Col 3/Row 1,P1,P2,P3/Row 2,P4,P5,P6/Row 3,P7,P8",
        ",C1,C2,C3/R1,P1,P2,P3/R2,P4,P5,P6/R3,P7,P8",
        ",1,2,3,/A,P1,P2,P3,A/B,P4,P5,P6,B/C,P7,P8,,C/,1,2,3,",
        "P1,P2,P3,,Made by the core facility/P4,P5,P6/P7,P8",
        ",1.0,2.0,3.0,Remarks/A,P1,P2,P3,checked/B,P4,P5,P6,checked/C,P7,P8/Total,3,3,2",
        ",1,2,3/A,P1,P2,P3/B,P4,P5,P6/Extra,P7,P8",
        "P1,P2,P3//P4,P5,P6//P7,P8/",
    ],
)
def test_titles_headers_and_legends_are_no_ids(tmp_path, text):
    assert patients(read(tmp_path, text)) == {(n // 3 + 1, n % 3 + 1): f"P{n + 1}" for n in range(8)}


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("1,2,3/4,5,6/7,8,9", "1 2 3 4 5 6 7 8 9"),
        (",1,2,3/4,5,6,7/8,9,10,11", "1 2 3 4 5 6 7 8 9 10 11"),
        ("1,4,7/2,5,8/3,6,9", "1 4 7 2 5 8 3 6 9"),
        (",1,2,3/1,1,2,3/2,4,5,6", "1 2 3 4 5 6"),
        ("1,2,3/1004,1005,1006/1007,1008,1009", "1004 1005 1006 1007 1008 1009"),
        ("A1,A2/B1,B2/C1,C2", "A1 A2 B1 B2 C1 C2"),
        ("C1,C2,C3/T1,T2,T3/T4,T5,T6", "C1 C2 C3 T1 T2 T3 T4 T5 T6"),
        ("TMA1-01,TMA1-02,TMA1-03/TMA1-04", "TMA1-01 TMA1-02 TMA1-03 TMA1-04"),
        ("liver/P1,P2,P3/P4,P5,P6/P7", "control P1 P2 P3 P4 P5 P6 P7"),
        ("Sector 1/,1,2/A,P1,P2/B,P3,P4/Sector 2/,1,2/A,P5,P6/B,P7,P8", "P1 P2 P3 P4 P5 P6 P7 P8"),
    ],
)
def test_ids_are_no_headers(tmp_path, text, ids):
    assert " ".join(patients(read(tmp_path, text)).values()) == ids


def test_controls_are_told_from_ids():
    controls = ["Liver", "ctrl 2", "Pos. control", "colon control", "normal tonsil", "Orientation core", "MARKER"]
    assert control_names([*controls, "Oliver", "Liver-0412", "CTRL-2019-4", "P12 ctrl", "liver P7"]) == set(controls)
    assert control_names([*(f"Liver {number}" for number in range(9)), "Tonsil"]) == {"Tonsil"}


def test_a_list_says_which_column_it_took_for_the_patients(tmp_path):
    tma_map = read(tmp_path, "case,position/P1,A1/P2,B3")
    assert patients(tma_map) == {(1, 1): "P1", (2, 3): "P2"}
    assert tma_map.remarks == ("The patients are those of the column case.",)


def test_a_list_carries_columns_and_may_cover_several_slides(tmp_path):
    tma_map = read(
        tmp_path,
        "Slide ID,Row,Col,Patient ID,Label,Control/a,A,1,007,Tumour,/a,A,2,P2,,yes/a,B,1,liver,,no/a,B,2,,,/b,1,1,P9,,",
    )
    assert patients(tma_map.for_slide("a")) == {(1, 1): "007", (1, 2): "control", (2, 1): "liver"}
    assert dict(tma_map.for_slide("a").spots[0].columns) == {"patient_id": "007", "label": "tumor"}
    assert patients(tma_map.for_slide("b")) == {(1, 1): "P9"}
    with pytest.raises(SlideError, match="no row has the slide_id 'c'"):
        tma_map.for_slide("c")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found no map"),
        ("P1/P2/P3", "found no map"),
        ("liver,tonsil/-,x", "names no patient"),
        ("1,2,3/9,2,14/7,21,5", "headers or patient ids"),
        (",1,2,2,4/A,P1,P2,P3,P4/B,P5,P6,P7,P8", "looks like headers"),
        ("a,b;c,d/e,f;g,h", "more than one kind of separator"),
        ("patient_id,label/P1,tumor", "expected a header row with .*position"),
        ("person,position/P1,A1", "expected a header row with patient_id"),
        ("patient_id,position/P1,A1/P2,A1", "row 3: row 1, column 1 stands twice"),
        ("patient_id,position/P1,17", "row 2: position is '17'"),
        ("patient_id,row,column/P1,1,", "row 2: row and column"),
        ("patient_id,row,column/P1,1,1/P2,5000,1", "limit is 200"),
        ("patient_id,position,slide_id/P1,A1,a/P2,A2,", "slide_id is empty"),
        pytest.param("P1,P2/" * 10_001, "at most 20,000 cells", id="large"),
    ],
)
def test_a_file_that_is_no_clear_map_is_refused(tmp_path, text, cause):
    with pytest.raises(UsageError, match=rf"map\.csv.*{cause}"):
        read(tmp_path, text)


def test_a_sheet_of_notes_is_passed_over_and_two_maps_are_refused(tmp_path):
    import openpyxl

    path = write_table(tmp_path / "map.xlsx", [["Cut in May"]])
    book = openpyxl.load_workbook(path)
    book.create_sheet().append([11, 12, 14])
    book.save(path)
    assert list(patients(read_map(path)).values()) == ["11", "12", "14"]
    book.create_sheet().append(["P1", "P2"])
    book.save(path)
    with pytest.raises(UsageError, match="2 sheets"):
        read_map(path)


def test_the_readers_import_without_opencv():
    code = "import sys, raypath.tma.maps, raypath.tma.corrections; sys.exit('cv2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('P1,"""",P2/P3,P4,P5', "no letter or digit"),
        ("P1,0,P2/P3,P4,P5", "empty position"),
        ("P1,2021-12-01,P2/P3,P4,P5", "looks like a date"),
        ("position,patient_id,organ/A1,P1,Liver/A2,,Liver/B1,P2,Liver", "every row of a replicate"),
    ],
)
def test_text_that_is_likely_no_patient_is_refused(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)
