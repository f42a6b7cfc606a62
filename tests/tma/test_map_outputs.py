"""A map as the report and the exported workbook show it."""

import io
from html import escape

import openpyxl
from openpyxl.styles import Border, Font, PatternFill, Side

from raypath.io.sheet_looks import open_xlsx
from raypath.io.tables import readings
from raypath.reports.maps import map_sections
from raypath.reports.page import Report, render
from raypath.review.map_files import MapFile
from raypath.review.workbook import map_workbook
from raypath.store.final_classes import MODEL, REVIEWED
from raypath.store.manifest import Source
from raypath.tma.maps import read_map
from tests.review.outputs import RECIPE
from tests.support.tma_maps import write_table


def test_the_report_shows_the_map_and_the_cells_left_out_as_text(tmp_path):
    title, control = "Block 7 <i>new</i>", "<b>Leber</b>"
    lines = [[title], ["", "1", "2", "3"], ["A", "H101 T", "H101 N", control], ["B", "H102 T", "H103 T", "H104 T"]]
    tma_map = read_map(write_table(tmp_path / "map.csv", lines))
    sections = map_sections([Source("a", tmp_path / "a.svs", options={"map": tma_map})])
    assert "5 cores of 4 patients, and 1 control" in sections[0].text
    assert sections[0].rows[0] == {"Row": "1", "1": "H101 (tumor)", "2": "H101 (normal)", "3": f"[{control}]"}
    assert sections[1].rows == [{"Cell": "A1", "Text": title, "Left out as": "a title or legend"}]
    page = render(Report("Cores", "", sections), {"job": "cores", "recipe": RECIPE.model_dump()}, [])
    for text in (title, control):
        assert escape(text) in page
        assert text not in page


def test_the_export_keeps_the_workbook_s_formatting(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    for line in [["Block 7"], [None, 1, 2, 3], ["A", "H101", None, "H102"], ["B", "H103", "H104", "H105"]]:
        sheet.append(line)
    sheet.merge_cells("A1:D1")
    sheet.merge_cells("B3:C3")
    sheet["A1"].font = Font(name="Arial", size=18, bold=True)
    sheet["B3"].fill = PatternFill("solid", fgColor="FFFFCC00")
    sheet["D4"].border = Border(bottom=Side("thick"))
    sheet.column_dimensions["C"].width, sheet.row_dimensions[3].height = 22, 40
    sheet.page_setup.orientation = "landscape"
    book.save(path := tmp_path / "map.xlsx")
    file = MapFile(path, read_map(path), list(next(readings(path)).rows), open_xlsx(path.read_bytes()).active)
    finals = [
        {"slide_id": "a", "status": "present", "map_row": spot.row, "map_column": spot.column}
        | {"final_class": "normal" if spot.column == 2 else "tumor", "source": REVIEWED if spot.row == 1 else MODEL}
        for spot in file.map.spots
    ]

    (out,) = openpyxl.load_workbook(io.BytesIO(map_workbook(finals, ["normal", "tumor"], {"a": file})))
    assert [cell.value for cell in out[2]] == [None, 1, 2, 3]
    assert [cell.value for cell in out[3]] == ["A", "tumor", "normal", "tumor"]
    assert (out["A1"].font.name, out["A1"].font.size, out["B3"].font.bold, out["B4"].font.italic) == (
        "Arial",
        18,
        True,
        True,
    )
    assert [out[cell].fill.fgColor.rgb for cell in ("B3", "C3", "B11")] == ["FFFFCC00"] * 3
    assert out["D4"].border.bottom.style == "thick"
    assert (out.column_dimensions["C"].width, out.row_dimensions[3].height) == (22, 40)
    assert out.page_setup.orientation == "landscape"
    # The ids follow below as they were, while replicates above have a cell each.
    assert out["B11"].value == "H101"
    assert set(map(str, out.merged_cells.ranges)) == {"A1:D1", "A9:D9", "B11:C11"}
