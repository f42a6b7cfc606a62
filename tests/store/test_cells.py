import datetime
import zipfile

import openpyxl
import pytest
import xlwt

from raypath.errors import UsageError
from raypath.io.tables import read_table
from raypath.store.manifest import read_manifest
from raypath.tma.maps import read_map
from tests.support.tma_maps import write_table

SHOWN = [
    (9, "0000", "0009"),
    (12345, "000", "12345"),
    (7, '"P-"000', "P-007"),
    (19417, "00\\-0000", "01-9417"),
    (19.1, "0.00", "19.10"),
    (417, "0_);[Red](0)", "417"),
    (1234, "#,##0", "1234"),
    (201900040017, "General", "201900040017"),
    ("01-Mar", "@", "01-Mar"),
    ("MAR-01", "General", "MAR-01"),
]
SPOILT = ["01-Mar", "Dec-19", "01. Mrz", "2019-03-01", "01/03/2019", "3/1/19", "2.01900E+11", "2,019E+11"]


def workbook(path, value, number_format):
    book = openpyxl.Workbook()
    book.active.append(["path", "patient_id", "mpp"])
    book.active.append(["a.svs", value, 0.2527])
    book.active["B2"].number_format, book.active["C2"].number_format = number_format, '0.00" µm"'
    book.save(path)
    return path


@pytest.mark.parametrize(("value", "number_format", "shown"), SHOWN)
def test_an_id_is_what_its_cell_shows_and_a_measure_is_its_value(tmp_path, value, number_format, shown):
    (source,) = read_manifest(workbook(tmp_path / "m.xlsx", value, number_format))
    assert (source.columns["patient_id"], source.mpp) == (shown, 0.2527)


def test_a_map_keeps_its_leading_zeros(tmp_path):
    book = openpyxl.Workbook()
    for row in ([9, 10, 12], [13, 17, 15]):
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row):
        cell.number_format = "0000"
    book.save(tmp_path / "map.xlsx")
    assert dict(read_map(tmp_path / "map.xlsx").spots[0].columns)["patient_id"] == "0009"


def test_xls_and_ods_keep_leading_zeros_too(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("ids")
    sheet.write(0, 0, "patient_id")
    sheet.write(1, 0, 9, xlwt.easyxf(num_format_str="0000"))
    book.save(tmp_path / "old.xls")
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    cells = ['office:value-type="string"><text:p>patient_id', 'office:value-type="float" office:value="9"><text:p>0009']
    lines = "".join(
        f"<table:table-row><table:table-cell {cell}</text:p></table:table-cell></table:table-row>" for cell in cells
    )
    with zipfile.ZipFile(tmp_path / "open.ods", "w") as ods:
        ods.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        ods.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="ids">{lines}</table:table>'
        ods.writestr("content.xml", f"<office:document-content {spaces}>{table}</office:document-content>")
    for name in ("old.xls", "open.ods"):
        assert read_table(tmp_path / name, "patient_id")[0]["patient_id"] == "0009"


@pytest.mark.parametrize("text", SPOILT)
def test_an_id_that_a_spreadsheet_has_spoilt_is_refused_naming_the_cell(tmp_path, text):
    with pytest.raises(UsageError, match=r"map\.csv, cell C2: .* that a spreadsheet made"):
        read_map(write_table(tmp_path / "map.csv", [["P1", "P2", "P3"], ["P4", "P5", text]]))
    with pytest.raises(UsageError, match=r"m\.csv, cell B3: the patient_id"):
        read_manifest(write_table(tmp_path / "m.csv", [["path", "patient_id"], ["a.svs", "P1"], ["b.svs", text]]))


@pytest.mark.parametrize(
    ("value", "number_format"),
    [(datetime.date(4512, 3, 1), "mmm-yy"), (datetime.time(12, 5), "h:mm"), (1.2e6, "0.00E+00"), (2019 * 10**13, "0")],
)
def test_a_cell_that_holds_a_date_a_time_or_a_rounded_number_is_refused(tmp_path, value, number_format):
    with pytest.raises(UsageError, match="cell B2"):
        read_manifest(workbook(tmp_path / "m.xlsx", value, number_format))
