"""The sections of a block, through `run cores` and `predict` to one row for each patient."""

from collections import Counter

import numpy as np
import pytest

import raypath
from tests.support.slide_files import texture
from tests.support.studies import rows, write_rows
from tests.support.tma_maps import TURNS, full_block, write_table
from tests.support.tma_slides import write_paved_tma

pytestmark = pytest.mark.usefixtures("ray")

IDS = np.where([[1, 1, 1, 1, 1], [1, 1, 1, 1, 1], [1, 1, 1, 1, 0], [1, 1, 0, 0, 0]], full_block(4, 5, 3), "")
PLACES = np.array([[f"R{row}C{column}" for column in range(1, 6)] for row in range(1, 5)])
# In the order of cutting, which is not that of their names.
SECTIONS = {"he": ("H&E", "as-mapped"), "ki67": ("Ki-67", "turned-left"), "cd3": ("CD3", "transposed")}


def test_three_sections_give_the_same_punches_and_count_once_for_each_patient(study, tmp_path):
    expected = {}
    for name, (_, turn) in SECTIONS.items():
        ids = TURNS[turn](np.where((PLACES == "R2C2") & (name == "cd3"), "", IDS))
        empty = {(row + 1, column + 1) for row, column in np.argwhere(ids == "")}
        write_paved_tma(tmp_path / f"{name}.svs", texture(512, 512), *ids.shape, empty=empty)
        for row, column in np.argwhere(ids != ""):
            expected[f"{name}_r{row + 1:02}c{column + 1:02}"] = f"TMA 7-{TURNS[turn](PLACES)[row, column]}"
    table = [{"File": f"{name}.svs", "TMA": "TMA 7", "Marker": stain} for name, (stain, _) in SECTIONS.items()]
    manifest, block_map = write_rows(tmp_path / "m.csv", table), write_table(tmp_path / "map.csv", IDS.tolist())
    assert raypath.run_cores(manifest, tmp_path / "cores", map=block_map, mpp=2, size=48).exit_status == 0
    raypath.run_predict(tmp_path / "cores", tmp_path / "out", model=study / "model")

    for out in (tmp_path / "cores", tmp_path / "out"):
        present = [core for core in rows(out / "cores.csv") if core["status"] == "present"]
        assert {core["core_id"]: core["punch_id"] for core in present} == expected
        assert {core["slide_id"]: core["section_number"] for core in present} == {"he": "1", "ki67": "2", "cd3": "3"}
        assert "3: no tissue" in (out / "report.html").read_text()
    punches = Counter(IDS[IDS != ""])
    assert {row["patient_id"]: int(row["cores"]) for row in rows(tmp_path / "out/patients.csv")} == punches
    raypath.export_review(tmp_path / "out")
    assert rows(tmp_path / "out/review/patients.csv") == rows(tmp_path / "out/patients.csv")
