import numpy as np
import pytest
from PIL import Image

import raypath
from raypath.tma.corrections import CORRECTIONS_HEADER
from tests.support.headlines import assert_numbers_agree
from tests.support.slide_files import texture
from tests.support.studies import TINY, rows, write_rows
from tests.support.tma_maps import write_table
from tests.support.tma_slides import write_paved_tma

pytestmark = pytest.mark.usefixtures("ray")

# Zero-padded numbers: ids, though their first row counts up as headers do.
IDS = np.array([[f"{row}{column:02}" for column in range(5)] for row in range(4)])
NOTCHED = np.where(np.isin(IDS, ["302", "303", "304", "204"]), "", IDS)


def write_section(path, ids, seed=0):
    empty = {(row + 1, column + 1) for row, column in np.argwhere(ids == "")}
    return write_paved_tma(path, texture(512, 512, seed), *ids.shape, empty=empty)


def patients(out, slide_id, shape):
    found = np.full(shape, "", object)
    for core in rows(out / "cores.csv"):
        if core["slide_id"] == slide_id and core["status"] == "present":
            found[int(core["row"]) - 1, int(core["column"]) - 1] = core["patient_id"]
    return found.tolist()


def test_the_map_is_found_however_the_slide_lies_and_each_core_can_be_written_as_a_file(tmp_path):
    section = np.rot90(np.where(NOTCHED == "101", "", NOTCHED))
    write_table(tmp_path / "map.xlsx", [["Block 7"], [], *np.rot90(section, -1).tolist()])
    slide = write_section(tmp_path / "s.svs", section)
    outcome = raypath.run_cores(slide, tmp_path / "out", map=tmp_path / "map.xlsx", images=True)
    assert (outcome.exit_status, outcome.notes) == (0, [])
    assert patients(tmp_path / "out", "s", section.shape) == section.tolist()
    assert len(list((tmp_path / "out/images").iterdir())) == 15
    with Image.open(tmp_path / "out/images/s_r01c01.jpg") as image:
        assert image.size[0] == pytest.approx(340, abs=15)


def test_a_full_rectangle_gets_no_patients_until_a_line_of_the_report_settles_it(tmp_path):
    write_section(tmp_path / "a.svs", IDS[::-1, ::-1])
    write_section(tmp_path / "b.svs", IDS, seed=1)
    write_table(tmp_path / "map.csv", IDS.tolist())
    write_table(tmp_path / "b.csv", np.char.add("b", IDS).tolist())
    maps = {"a": "map.csv", "b": "b.csv"}
    table = [{"path": f"{name}.svs", "map": maps[name], "patient_id": "block 7", "label": "tumor"} for name in "ab"]
    manifest, out = write_rows(tmp_path / "slides-in.csv", table), tmp_path / "out"
    first = raypath.run_cores(manifest, out)
    assert (first.exit_status, [slide.status for slide in first.problems]) == (3, ["needs_review"] * 2)
    assert {(core["patient_id"], core["map_row"]) for core in rows(out / "cores.csv")} == {("", "")}
    with pytest.raises(raypath.UsageError, match="Settle the maps"):
        raypath.run_train(out, tmp_path / "model", settings=TINY)

    (line,) = (one["correction"] for one in first.problems[0].candidates if "turned-180" in one["placement"])
    assert line in (out / "report.html").read_text()
    assert f'<p class="note">To settle a, b, run: raypath review {out}</p>' in (out / "report.html").read_text()
    assert first.next_command == f"raypath review {out}"
    assert assert_numbers_agree(first)["slides_unsettled"] == 2
    (tmp_path / "fix.csv").write_text(f"{CORRECTIONS_HEADER}\n{line}\n")
    second = raypath.run_cores(manifest, out, corrections=tmp_path / "fix.csv")
    assert (second.metrics["slides_done"], [slide.slide_id for slide in second.problems]) == (1, ["b"])
    assert patients(out, "a", IDS.shape) == IDS[::-1, ::-1].tolist()
    assert not list(out.glob("candidates/a-*"))

    (tmp_path / "stale.csv").write_text(f"{CORRECTIONS_HEADER}\n{line.replace('a,', 'b,', 1)}\n")
    (stale,) = raypath.run_cores(
        tmp_path / "b.svs", tmp_path / "b", map=tmp_path / "map.csv", corrections=tmp_path / "stale.csv"
    ).problems
    assert "another scan" in stale.message
    with pytest.raises(raypath.UsageError, match="made with --map"):
        raypath.run_cores([tmp_path / "a.svs", tmp_path / "b.svs"], out)

    third = raypath.run_cores(manifest, out, corrections=tmp_path / "fix.csv", orientation="as-mapped")
    assert third.exit_status == 0
    assert patients(out, "a", IDS.shape) == IDS[::-1, ::-1].tolist()
    assert patients(out, "b", IDS.shape) == np.char.add("b", IDS).tolist()


def test_predict_takes_the_map_and_leaves_controls_and_empty_positions_unclassified(study, tmp_path):
    ids = NOTCHED.astype(object)
    ids[0, 0] = "liver"
    section = np.where(NOTCHED == "102", "", NOTCHED)
    write_table(tmp_path / "map.csv", ids.tolist())
    slide = write_section(tmp_path / "s.svs", section)
    raypath.run_predict(
        slide, tmp_path / "out", model=study / "model", map=tmp_path / "map.csv", orientation="as-mapped"
    )
    cores = {
        core["core_id"]: (core["status"], core["patient_id"], bool(core["predicted"]))
        for core in rows(tmp_path / "out/cores.csv")
    }
    assert cores["s_r01c01"] == ("control", "", False)
    assert cores["s_r02c03"] == ("missing", "102", False)
    assert cores["s_r01c02"] == ("present", "001", True)


def test_a_core_at_the_slides_edge_is_padded_and_a_map_of_another_block_gives_both_shapes(tmp_path):
    with raypath.open_slide(write_section(tmp_path / "s.svs", IDS)) as slide:
        Image.fromarray(slide.read(330, 0, slide.dimensions[0] - 330, slide.dimensions[1])).save(tmp_path / "cut.png")
    write_table(tmp_path / "map.csv", IDS[:2, :3].tolist())
    options = {"slide_mpp": 1.94, "images": True, "settings": ["lossless=true"], "map": tmp_path / "map.csv"}
    (slide,) = raypath.run_cores(tmp_path / "cut.png", tmp_path / "out", **options).problems
    assert "4 × 5" in slide.message
    assert "2 × 3" in slide.message
    with (
        Image.open(tmp_path / "out/images/cut_r02c01.png") as edge,
        Image.open(tmp_path / "out/images/cut_r02c02.png") as whole,
    ):
        assert edge.size == whole.size
        assert (np.array(edge)[:, :50] == 255).all()
