import random

import openpyxl
import pytest

from raypath.errors import UsageError
from raypath.io.tables import read_table, to_csv

EXPECTED = [("007", "Jürgen.svs", 0.25), ("7", "b, c.svs", None)]


def read(path):
    return [(row["slide_id"], row["path"], row.number("mpp")) for row in read_table(path, "path")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'slide_id,path,mpp\n007,Jürgen.svs,0.25\n7,"b, c.svs",\n',
        "Slide ID;PATH;Mpp\r\n007;Jürgen.svs;0,25\r\n7;b, c.svs;\r\n;;\r\n",
        "sep=;\nBlock 4, March\n\nslide-id; path ;mpp;;\n\n007; Jürgen.svs ;2.5e-1;;\n7;b, c.svs",
        "slide_id\tpath\tmpp\r007\tJürgen.svs\t.25\rslide_id\tpath\tmpp\r7\tb, c.svs\t\r",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read(tmp_path / "t.csv") == EXPECTED


def test_a_workbook_reads_as_its_csv(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["Title"], [], [None, "slide_id", "path", "mpp"], *([None, *row] for row in EXPECTED)):
        sheet.append(row)
    sheet["B5"] = 7
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"file,mpp\na,1\n", "expected a header row with path, but its first row has file, mpp"),
        ("t.csv", b"path,mpp\na,0,25\n", "row 2: it has 3 cells"),
        ("t.csv", b"path,mpp\na,fine\n", "row 2: mpp is 'fine'"),
        ("t.csv", b"path,Path\na,b\n", "stands twice"),
        ("t.csv", b'path,mpp\n"a,1\nb,2\n', "unclosed quote"),
        ("t.csv", b"", "empty"),
        ("t.csv", bytes(range(256)), "not a text table"),
        ("t.xlsx", b"path\na\n", "cannot be read"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name)


def test_text_is_no_formula_and_reads_back_as_it_was(tmp_path):
    values = ["=1+1", "@x", "+cmd", "-2+3", "'=kept", "-7", 'say "a", b']
    (tmp_path / "t.csv").write_text(text := to_csv([{"path": value, "ok": True} for value in values]))
    assert text.splitlines()[1:5] == ["'=1+1,true", "'@x,true", "'+cmd,true", "'-2+3,true"]
    assert [row["path"] for row in read_table(tmp_path / "t.csv", "path")] == values


def test_a_mangled_table_is_read_or_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        content = bytearray(b'slide_id,path,mpp\n007,a.svs,0.25\n7,"b, c.svs",\n')
        for _ in range(rng.randint(1, 4)):
            content[rng.randrange(len(content))] = rng.choice(b'",;\n\r\t\0\xff\xc3e.-9')
        (tmp_path / "t.csv").write_bytes(content)
        try:
            outcomes.add(type(read(tmp_path / "t.csv")))
        except UsageError:
            outcomes.add(UsageError)
    assert outcomes == {list, UsageError}


def test_a_patient_column_is_known_by_its_usual_names(tmp_path):
    (tmp_path / "t.csv").write_text("path,PatientID\na,007\n")
    assert read_table(tmp_path / "t.csv", "path")[0]["patient_id"] == "007"


def test_a_workbook_with_two_tables_or_a_cell_far_out_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet()):
        sheet["A1"], sheet["A2"] = "path", "a.svs"
    book.save(tmp_path / "two.xlsx")
    book.active["XFD1048576"] = " "
    book.save(tmp_path / "far.xlsx")
    for name, message in (("two.xlsx", "several sheets"), ("far.xlsx", "reaches to cell XFD1048576")):
        with pytest.raises(UsageError, match=message):
            read(tmp_path / name)
