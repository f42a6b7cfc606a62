"""Maps as labs keep them. In these tables ` / ` ends a row, and a control is shown in square brackets."""

from itertools import groupby

import openpyxl
import pytest
from openpyxl.styles import PatternFill

from raypath.errors import UsageError
from raypath.tma.maps import read_map
from tests.support.tma_maps import write_table

PLAIN = "H101 H102 H103 / H104 H105 H106"
PAIRS = "H101:tumor H101:normal H102:tumor / H102:normal H103:tumor H103:normal"
BY_COLUMN = "H101:tumor H101:tumor H101:normal / H102:tumor H102:tumor H102:normal"
OWN_WORDS = "H101:rim H101:hub H102:rim H102:hub / H103:rim H103:hub H104:rim H104:hub"


def from_text(tmp_path, text, name="map.csv"):
    (tmp_path / name).write_text(text.replace(" / ", "\n"), encoding="utf-8")
    return read_map(tmp_path / name)


def workbook(tmp_path, merged=(), hidden=(), fills=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for line in text.split(" / "):
            sheet.append([int(cell) if cell.isdigit() else cell or None for cell in line.split(",")])
    first = book.worksheets[0]
    for span in merged:
        first.merge_cells(span)
    for line in hidden:
        (first.row_dimensions if isinstance(line, int) else first.column_dimensions)[line].hidden = True
    for cell, colour in fills:
        first[cell].fill = PatternFill("solid", fgColor=colour)
    book.save(tmp_path / "map.xlsx")
    return tmp_path / "map.xlsx"


def drawn(tma_map):
    def cell(spot):
        said = dict(spot.columns)
        if spot.control:
            return f"[{said.get('control_name', '')}]"
        return ":".join(filter(None, [spot.patient_id, said.get("expected_label")]))

    return " / ".join(" ".join(map(cell, row)) for _, row in groupby(tma_map.spots, lambda spot: spot.row))


@pytest.mark.parametrize(
    "style",
    ["{} {}", "{}\n{}", "{} ({})", "{}{}", "{}-{}", "{}/{}", "{}:{}", "{}_{}-1", "{}\u200b {}", "{1} {0}"],
)
@pytest.mark.parametrize("words", [("T", "N"), ("Tumour", "normal")])
def test_the_class_in_the_cell_of_the_id(tmp_path, style, words):
    cells = [f'"{style.format(f"H{number}", word)}"' for number in (101, 102, 103) for word in words]
    assert drawn(from_text(tmp_path, "\t".join(cells[:3]) + " / " + "\t".join(cells[3:]))) == PAIRS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("H11-TC,H11-IF,H11-N / H12-TC,H12-IF,H12-N", "H11:tc H11:if H11:normal / H12:tc H12:if H12:normal"),
        ("H11_center,H11_front / H12_center,H12_front", "H11:center H11:front / H12:center H12:front"),
        ("H11 3+4,H11 4+4 / H12 3+3,H12 benign", "H11:3+4 H11:4+4 / H12:3+3 H12:benign"),
        ("Tumor H11,Normal H12 / Tumor H13,Tumor H14", "H11:tumor H12:normal / H13:tumor H14:tumor"),
        ('"H11,T","H11,N" / "H12,T","H12,N"', "H11:tumor H11:normal / H12:tumor H12:normal"),
        ("Normal,Normal / H11,H12 / H13,H14 / H15,H16", "[Normal] [Normal] / H11 H12 / H13 H14 / H15 H16"),
        ("H11 #1,H11 #2 / H12 #1,H12 #2", "H11 H11 / H12 H12"),
        ("19-Abel,19-Berg / 20-Cole,20-Dorn", "19-Abel 19-Berg / 20-Cole 20-Dorn"),
        ("11A,11B,11N / 12A,12B,12N", "11A 11B 11N / 12A 12B 12N"),
        ("T-101,T-102 / T-103,T-104", "T-101 T-102 / T-103 T-104"),
    ],
)
def test_a_lab_s_own_classes_are_told_from_parts_of_ids(tmp_path, text, expected):
    assert drawn(from_text(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",1,2,3 / A,H101,H101,H102 / ,T,N,T / B,H102,H103,H103 / ,N,T,N", PAIRS),
        ("T,N,T / H101,H101,H102 / N,T,N / H102,H103,H103", PAIRS),
        (",1,,2,,3, / A,H101,T,H101,N,H102,T / B,H102,N,H103,T,H103,N", PAIRS),
        ("ID,Type,ID,Type,ID,Type / H101,T,H101,N,H102,T / H102,N,H103,T,H103,N", PAIRS),
        ("H101,H102 / G1,G2 / H103,H104 / G2,G1", "H101:g1 H102:g2 / H103:g2 H104:g1"),
        ("Tumor,Tumor,Normal / H101,H101,H101 / H102,H102,H102", BY_COLUMN),
        (",1,2,3 / ,T,T,N / A,H101,H101,H101 / B,H102,H102,H102", BY_COLUMN),
        (",T,T,N / ,1,2,3 / A,H101,H101,H101 / B,H102,H102,H102", BY_COLUMN),
        (",T1,T2,N / A,H101,H101,H101 / B,H102,H102,H102", BY_COLUMN),
        (",1,2,3 / A,H101,H101,H102 / ,T,N,T / ,G1,G1,G2 / B,H102,H103,H103 / ,N,T,N / ,G2,G2,G1", PAIRS),
        ("Colon,Colon,Colon / H101,H101,H102 / T,N,T / Rectum,Colon,Colon / H102,H103,H103 / N,T,N", PAIRS),
        ("H1001,H1002,H1003 / A1,A2,A1 / H1004,H1005,H1006 / B4,A1,A2", PLAIN.replace("H1", "H10")),
        ("Rim,Hub,Rim,Hub / H101,H101,H102,H102 / H103,H103,H104,H104", OWN_WORDS),
        (",1,2,3,4 / ,Rim,Hub,Rim,Hub / A,H101,H101,H102,H102 / B,H103,H103,H104,H104", OWN_WORDS),
        (",Rim,Hub,Rim,Hub / A,H101,H101,H102,H102 / B,H103,H103,H104,H104", OWN_WORDS),
        (",Rim,Hub / A,H101,H101 / B,H102,H102", "H101:rim H101:hub / H102:rim H102:hub"),
        (
            ",Rim,Rim,Hub / A,H101,H102,H103 / B,H104,H105,H106",
            "H101:rim H102:rim H103:hub / H104:rim H105:rim H106:hub",
        ),
        ("Leber,Niere / H101,H101 / H102,H102 / H103,H103", "[Leber] [Niere] / H101 H101 / H102 H102 / H103 H103"),
        (
            ",1,2,3,4 / A,Leber,Milz,Leber,Milz / B,H101,H101,H102,H102 / C,H103,H103,H104,H104",
            "[Leber] [Milz] [Leber] [Milz] / H101 H101 H102 H102 / H103 H103 H104 H104",
        ),
        (
            "Leber,Milz,Milz / Ctrl,Ctrl,N / H101,H101,H102 / T,N,T / H102,H103,H103 / N,T,N",
            f"[Leber] [Milz] [Milz] / {PAIRS}",
        ),
        (
            ",1,2 / A,12007,12007 / B,P5,P5 / C,12063,12063 / D,P6,P6",
            "12007 12007 / P5 P5 / 12063 12063 / P6 P6",
        ),
        ("H101,H101,H102 / T,N,T / H102,H103,H103 / N,T,N / Leber / N", f"{PAIRS} / [Leber]"),
        ("T,H101,H102 / N,H101,H102", "H101:tumor H102:tumor / H101:normal H102:normal"),
    ],
)
def test_the_class_in_a_cell_of_its_own(tmp_path, text, expected):
    assert drawn(from_text(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("top", "left"),
    [
        (",Spalte 1,Spalte 2,Spalte 3", ("Reihe A", "Reihe B")),
        (",1列,2列,3列", ("1行", "2行")),
        (",1st,2nd,3rd", ("1st", "2nd")),
        (",(1),(2),(3)", ("a)", "b)")),
        (",#1,#2,#3", ("A.", "B.")),
        (",I,II,III", ("1", "2")),
        (",,1,2,3 / ,,0,1500,3000", ("A,0", "B,1500")),
    ],
)
def test_headers_of_any_kind(tmp_path, top, left):
    assert drawn(from_text(tmp_path, f"{top} / {left[0]},H101,H102,H103 / {left[1]},H104,H105,H106")) == PLAIN


@pytest.mark.parametrize(
    "text",
    [
        "A,H101,H102,H103 / B,H104,H105,H106 / ,1,2,3",
        "sep=; / H101;H102;H103 / H104;H105;H106",
        "| |1|2|3| / |---|---|---|---| / |A|H101|H102|H103| / |B|H104|H105|H106|",
    ],
)
def test_headers_at_the_foot_and_other_separators(tmp_path, text):
    assert drawn(from_text(tmp_path, text)) == PLAIN


def test_a_legend_at_the_side_is_left_out_and_markers_there_are_not(tmp_path):
    tma_map = from_text(tmp_path, ",1,2,3,,Legend / A,H101,H102,H103,,T,Tumor / B,H104,H105,H106,,N,Normal")
    assert drawn(tma_map) == PLAIN
    assert [one.text for one in tma_map.left_out] == ["Legend", "T", "Tumor", "N", "Normal"]
    tma_map = from_text(tmp_path, "H101,H102,H103,,Leber / H104,H105,H106,,Niere")
    assert drawn(tma_map) == "H101 H102 H103 [Leber] / H104 H105 H106 [Niere]"


def test_controls_in_any_language_keep_their_names(tmp_path):
    tma_map = from_text(tmp_path, "Leber,Rein,肝脏 / H101,Печень,H102 / H103,H104,Hígado 1 / H105,H106,H107")
    assert drawn(tma_map) == "[Leber] [Rein] [肝脏] / H101 [Печень] H102 / H103 H104 [Hígado 1] / H105 H106 H107"


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("H101a,H101b / H102a,H102b", "different patients: H101a and H101b"),
        ("H101-1,H101-2 / H102-1,H102-2", "different patients: H101-1 and H101-2"),
        ("H101,h101,H 101 / H102,H-102,H103", "different patients: H102 and H-102."),
        ("H101,H102,MCF7 / H103,H104,H105", "unlike the other ids: MCF7"),
        ("H101-A1,H101-B2 / H102-A1,H102-A2", "different patients: H101-A1 and H101-B2"),
        (",Eins,Zwei,Drei / A,H101,H102,H103 / B,H104,H105,H106", "not for classes: Eins, Zwei, Drei"),
        (
            ",Tumour,,Normal / ,1,2,3,4 / A,H101,H102,H103,H104 / B,H105,H106,H107,H108",
            "not for classes: Tumour, Normal",
        ),
        ("Leber / H101,H102,H103 / H104,H105,H106", "write `Leber control`"),
    ],
)
def test_a_doubtful_reading_is_remarked_on(tmp_path, text, remark):
    assert remark in " ".join(from_text(tmp_path, text).remarks)


def test_a_plain_map_has_no_remarks_and_the_advice_on_a_lone_control_works(tmp_path):
    assert from_text(tmp_path, "B19-1,B19-2,B19-3 / B19-11,B19-12,B20-1").remarks == ()
    assert drawn(from_text(tmp_path, "Leber control / H101,H102,H103 / H104,H105,H106")) == f"[Leber control] / {PLAIN}"


@pytest.mark.parametrize(
    ("text", "merged", "expected"),
    [
        (",1,2,3 / A,H101,,H102 / B,H103,Leber,", "B2:C2 C3:D3", "H101 H101 H102 / H103 [Leber] [Leber]"),
        ("H101,H102 / , / H103,H104", "A1:A2 B1:B2", "H101 H102 / H101 H102 / H103 H104"),
        (",1,2,3 / A,H101,, / ,T,T,N / B,H102,, / ,T,T,N", "B2:D2 B4:D4 A2:A3 A4:A5", BY_COLUMN),
        ("H101,H101,H101 / T,,N / H102,H102,H102 / T,,N", "A2:B2 A4:B4", BY_COLUMN),
        (",Tumor,,Normal / ,1,2,3 / A,H101,H101,H101 / B,H102,H102,H102", "B1:C1", BY_COLUMN),
        ("CRC-07 / H101,H102,H103 / H104,H105,H106", "A1:C1", PLAIN),
        ("H101 / H102,H103,H104", "A1:C1", "H101 H101 H101 / H102 H103 H104"),
    ],
)
def test_merged_cells(tmp_path, text, merged, expected):
    assert drawn(read_map(workbook(tmp_path, merged.split(), Map=text))) == expected


def test_fills_are_carried(tmp_path):
    path = workbook(tmp_path, ["A1:B1"], fills=[("A1", "FF0000"), ("B2", "FFFFFF")], Map="H101, / H102,H103")
    assert [dict(spot.columns).get("fill_colour") for spot in read_map(path).spots] == [
        "#FF0000",
        "#FF0000",
        None,
        None,
    ]


def test_hidden_lines_are_left_out_unless_the_headers_count_them(tmp_path):
    tma_map = read_map(workbook(tmp_path, hidden=[2, "B"], Map="H101,H9,H102,H103 / H1,,H2,H3 / H104,,H105,H106"))
    assert drawn(tma_map) == PLAIN
    assert [one.cell for one in tma_map.left_out] == ["B1", "A2", "C2", "D2"]
    tma_map = read_map(workbook(tmp_path, hidden=[3], Map=",1,2 / A,H101,H102 / B,H103,H104 / C,H105,H106"))
    assert drawn(tma_map) == "H101 H102 / H103 H104 / H105 H106"
    assert tma_map.remarks == ("Read though hidden, as the headers count them: B3, C3.",)


def test_the_sheet_that_is_plainly_the_map_or_the_one_that_is_named(tmp_path):
    def grid(cell):
        return " / ".join(",".join(cell(4 * row + column) for column in range(4)) for row in range(5))

    sheets = {"Info": "Cut by,AB / Date,May", "Ki67": grid(lambda n: str(n * 37 % 100)), "Map": grid("H1{:02}".format)}
    tma_map = read_map(workbook(tmp_path, **sheets))
    assert (tma_map.sheet, tma_map.remarks) == ("Map", ("Not read: 2 other sheets, Info, Ki67.",))
    path = workbook(tmp_path, **sheets, Second=grid("H2{:02}".format))
    with pytest.raises(UsageError, match=r"Map, Second\. Name one with --map-sheet"):
        read_map(path)
    assert read_map(path, "second").spots[0].patient_id == "H200"
    with pytest.raises(UsageError, match="no sheet 'Third'"):
        read_map(path, "Third")


def test_qupath_s_measurements(tmp_path):
    text = "Image,Name,Missing,Centroid X µm,Case ID / a.svs,A-1,False,9,H1 / a.svs,B-2,True,7,H2 / a.svs,B-1,False,5,"
    spots = from_text(tmp_path, text.replace(",", "\t"), "cores.tsv").spots
    assert [(spot.row, spot.column, dict(spot.columns)) for spot in spots] == [
        (1, 1, {"patient_id": "H1"}),
        (2, 2, {"patient_id": "H2"}),
    ]


def test_a_list_s_tissue_gives_classes_and_controls(tmp_path):
    text = "Position,Patient,Tissue / A1,,Leber / A2,-,Niere / A3,-,Tumor / B1,H101,Tumor / B2,H101,N / B3,empty,"
    assert drawn(from_text(tmp_path, text)) == "[Leber] [Niere] / H101:tumor H101:normal"


@pytest.mark.parametrize(
    "text",
    [
        "A1,H101 / A2,H102 / B1,H103 / B2,H104",
        "1,1,H101 / 1,2,H102 / 2,1,H103 / 2,2,H104",
        "Zeile;Spalte;Fallnummer / 1;1;1001 / 1;2;1002 / 2;1;1003 / 2;2;1004",
    ],
)
def test_a_list_without_a_known_header_is_no_grid(tmp_path, text):
    with pytest.raises(UsageError, match=r"column A holds positions.*header row with patient_id"):
        from_text(tmp_path, text)


@pytest.mark.parametrize("marker", ["liver", "Leber", "Foie", "Hígado"])
@pytest.mark.parametrize("at", [(4, 1), (4, 3), (1, 5), (3, 5)])
def test_a_lone_word_that_follows_the_ids_is_a_marker_in_any_language(tmp_path, marker, at):
    lines = [[f"B19-10{row}{column}" for column in range(4)] + [""] for row in range(3)] + [[""] * 5]
    lines[at[0] - 1][at[1] - 1] = marker
    spots = read_map(write_table(tmp_path / "map.csv", lines)).spots
    assert (len(spots), [(spot.row, spot.column) for spot in spots if spot.control]) == (13, [at])


def test_a_class_is_one_whichever_way_its_accent_is_written(tmp_path):
    lines = [["B19-1001 ad\u00e9nome", "B19-1002 ad\u00e9nome"], ["B19-1003 ade\u0301nome", "B19-1004 ade\u0301nome"]]
    spots = read_map(write_table(tmp_path / "map.csv", lines)).spots
    assert {dict(spot.columns)["expected_label"] for spot in spots} == {"ad\u00e9nome"}


@pytest.mark.parametrize("style", ["{id} {block} {label}", "{id}\n{block}\n{label}", "{id} {label} Block {block}"])
def test_a_donor_s_block_is_neither_part_of_the_id_nor_of_the_class(tmp_path, style):
    cores = [("A1", "T"), ("B12", "N")]
    lines = [[style.format(id=f"B19-100{n}", block=block, label=label) for block, label in cores] for n in (1, 2)]
    tma_map = read_map(write_table(tmp_path / "map.csv", lines))
    assert drawn(tma_map) == "B19-1001:tumor B19-1001:normal / B19-1002:tumor B19-1002:normal"
    assert dict(tma_map.spots[1].columns)["map_note"].endswith("B12")


@pytest.mark.parametrize("style", ["{}\n{}", "{}. {}", "{}: {}"])
def test_a_core_s_running_number_is_no_id(tmp_path, style):
    lines = [[style.format(2 * row + n, f"B19-100{row}") for n in (1, 2)] for row in (0, 1)]
    assert drawn(read_map(write_table(tmp_path / "map.csv", lines))) == "B19-1000 B19-1000 / B19-1001 B19-1001"


def test_a_second_line_under_each_id_is_its_note_and_a_header_serves_all_its_lines(tmp_path):
    text = ",1,2,3 / C,G1,G2,G1 / ,H101,H102,H103 / ,T,N,T / D,G2,G1,G1 / ,H104,H105,H106 / ,T,N,T"
    tma_map = from_text(tmp_path, text)
    assert [spot.row for spot in tma_map.spots] == [3, 3, 3, 4, 4, 4]
    assert [dict(spot.columns)["map_note"] for spot in tma_map.spots] == ["G1", "G2", "G1", "G2", "G1", "G1"]
    assert not tma_map.left_out


def test_a_form_that_is_partly_filled_in(tmp_path):
    assert drawn(from_text(tmp_path, ",1,2,3,4,5,6,7,8 / A,H101,H102,H103 / B,H104,H105,H106 / C / D")) == PLAIN


def with_lines_between(tmp_path, between, step=1):
    lines = [["", 1, 2, 3]]
    for row, letter in enumerate("ABCD"):
        said = [between.format(letter=letter, column=n, number=3 * row + n, size=f"{row}.{n} mm") for n in (1, 2, 3)]
        first, second = [[f"B19-100{row}"] * 3, said][::step]
        lines += [[letter, *first], ["", *second]]
    return read_map(write_table(tmp_path / "map.csv", lines))


@pytest.mark.parametrize("between", ["{letter}{column}", "{number}"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_line_of_positions_or_running_numbers_holds_neither_ids_nor_classes(tmp_path, between, step):
    expected = " / ".join(" ".join([f"B19-100{row}"] * 3) for row in range(4))
    assert drawn(with_lines_between(tmp_path, between, step)) == expected


def test_other_lines_between_the_ids_are_refused_by_name(tmp_path):
    with pytest.raises(UsageError, match=r"row 3 \(0\.1 mm.*\) has no header in column A"):
        with_lines_between(tmp_path, "{size}")


def test_classes_in_place_of_a_repeated_id_are_refused(tmp_path):
    with pytest.raises(UsageError, match="hold classes, not ids"):
        from_text(tmp_path, "H101 T,T,N,H102 T,T,N / H103 T,T,N,H104 T,T,N")


def test_a_table_of_patients_and_their_positions_is_no_grid(tmp_path):
    with pytest.raises(UsageError, match="a row for each core"):
        from_text(tmp_path, "Patient,Core 1,Core 2 / H101,A1,A2 / H102,A3,A4 / H103,B1,B2 / H104,B3,B4")


def test_an_empty_file_is_not_said_to_be_badly_encoded(tmp_path, caplog):
    with pytest.raises(UsageError, match="found no map"):
        from_text(tmp_path, "")
    assert not caplog.records
