import json
import shlex
from contextlib import closing
from dataclasses import replace

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

import raypath
from raypath.cli.run import run
from raypath.review.desk import Desk
from raypath.review.requests import GridEdit
from raypath.store.manifest import Source
from raypath.tma.corrections import read_corrections
from tests.review.driving import on_screen, saving
from tests.review.outputs import cut, write_output
from tests.support.studies import rows

MPP = 1.94


def test_corrections_made_on_the_overview_come_back_through_the_job(tmp_path, block, visit):
    out = write_output(tmp_path / "cores", [cut(Source("a", block / "a.svs"), block / "map.csv")], has_map=True)
    page = visit(out)
    expect(page.locator(".legend")).to_contain_text("11 present")
    page.keyboard.press("a")
    page.mouse.click(*on_screen(page, 1600, 1600))
    expect(page.locator(".legend")).to_contain_text("12 present")
    for place in [(800, 800), (3200, 800)]:
        page.mouse.click(*on_screen(page, *place))
        page.keyboard.press("Delete")
        expect(page.locator(".rows li").last).to_contain_text(f"remove r01c0{place[0] // 800}")
    saving(page, "u")
    page.mouse.move(*on_screen(page, 2400, 2400))
    page.mouse.down()
    page.mouse.move(*on_screen(page, 2500, 2400), steps=2)
    page.mouse.up()
    expect(page.locator(".rows li").last).to_contain_text("move r03c03")
    card = page.locator(".cards li", has_text="turned-180")
    with page.expect_response(lambda response: "/candidate" in response.url and response.ok):
        card.get_by_role("button", name="Show").click()
    card.get_by_role("button", name="Choose").click()
    expect(card).to_contain_text("Chosen")
    words = shlex.split(page.locator("code").inner_text())
    assert " ".join(words).startswith(f"raypath run cores SLIDES --out {out} --recipe colorectal-tma --map MAP --corr")

    file, answers = words[words.index("--corrections") + 1], (out / "review/answers.jsonl").read_bytes()
    outcome = raypath.run_cores(block / "a.svs", out, map=block / "map.csv", corrections=file, overwrite=True)
    cores = {core["core_id"]: core for core in rows(out / "cores.csv")}
    assert outcome.exit_status == 0
    assert [core_id for core_id, core in cores.items() if core["status"] == "missing"] == ["a_r01c01"]
    assert [cores[f"a_r0{row}c02"]["patient_id"] for row in (1, 2, 3)] == ["P3", "P2", "P1"]
    assert float(cores["a_r02c02"]["x"]) * MPP == pytest.approx(1600, abs=10)
    assert float(cores["a_r03c03"]["x"]) * MPP == pytest.approx(2500, abs=20)
    assert (out / "review/answers.jsonl").read_bytes() == answers  # --overwrite spares a review

    page.get_by_role("button", name="Drop").first.click()
    expect(page.get_by_role("alert")).to_contain_text("A job has run in this folder again")
    page.reload()
    expect(page.locator(".rows li")).to_have_count(4)
    expect(page.locator(".warning")).to_have_count(0)


def test_a_correction_that_the_job_would_refuse_is_not_saved(results):
    desk = Desk(results)
    for row, words in [
        ({"action": "add", "x": "412", "y": "412"}, "where r01c01 already is"),
        ({"action": "add", "x": "99999", "y": "5"}, "outside the slide"),
        ({"action": "remove", "core": "r02c02"}, "that position is empty"),
        ({"action": "paint", "core": "r01c01"}, "not an action"),
    ]:
        with pytest.raises(raypath.RaypathError, match=words):
            desk.grids.edit(GridEdit(reviewer="ann", slide_id="a", put=[row]))
    assert not desk.results.log.path.exists()
    desk.close()


def test_the_command_resumes_a_job_with_settings_and_keeps_its_corrections(tmp_path, block):
    out, old, recipe = tmp_path / "my cores", tmp_path / "old.csv", tmp_path / "ours.yaml"
    old.write_text("slide_id,action,core\na,remove,r01c01\n")
    recipe.write_text("extends: colorectal-tma\nclasses: [yes, no]\n")
    options = {"recipe": recipe, "mpp": 4, "size": 64, "settings": ["lossless=true"], "images": True}
    raypath.run_cores(block / "a.svs", out, corrections=old, **options)
    before = json.loads((out / "run.json").read_text())["recipe"]
    old.unlink()
    recipe.unlink()
    with closing(Desk(out)) as desk:
        assert not desk.grids.slide("a")["foreign"]
        desk.grids.edit(GridEdit(reviewer="ann", slide_id="a", put=[{"action": "remove", "core": "r03c04"}]))
        done = CliRunner().invoke(run, shlex.split(desk.grids.listing()["command"])[2:], catch_exceptions=False)
    assert (done.exit_code, json.loads((out / "run.json").read_text())["recipe"]) == (0, before)
    missing = [core["core_id"] for core in rows(out / "cores.csv") if core["status"] == "missing"]
    assert (missing, len(list(out.glob("images/*.png")))) == (["a_r01c01", "a_r02c02", "a_r03c04"], 9)


def test_the_command_of_a_prediction_holds_in_any_folder(tmp_path, slide, predict):
    given, settings = {"inputs": ["/s"], "working_folder": "/work"}, {"exact": True, "flows": ["a", "b"]}
    out = write_output(tmp_path / "out", [slide], predict, model="model", given=given, settings=settings)
    command = Desk(out).grids.listing()["command"]
    assert all(words in command for words in ("--model /work/model --flow all", "--exact --set stride=157"))


def test_earlier_corrections_are_missed_and_can_be_carried_over(tmp_path, slide):
    source, cores, result = slide
    out = write_output(tmp_path / "out", [(source, [cores[0] | {"status": "missing"}, *cores[1:]], result)])
    (old := tmp_path / "old.csv").write_text(
        "slide_id,action,core,orientation,placement\n*,orientation,,turned-180,\na,remove,a_R1C1,,\n"
        "z,placement,,as-mapped,r1=2 c1=1 scan=abc\n"
    )
    desk = Desk(out)
    assert desk.grids.slide("a")["foreign"]
    desk.grids.carry_over(old, "ann")
    assert not desk.grids.slide("a")["foreign"]
    carried = read_corrections(out / "review/corrections.csv")
    assert carried | {"a": (replace(carried["a"][0], made_on=None),)} == read_corrections(old)
    desk.close()

    write_output(out, [(source, [core | {"slide_digest": "rescanned"} for core in cores], result)])
    assert "Refused the corrections of a" in raypath.export_review(out).notes[0]
    assert read_corrections(out / "review/corrections.csv") == carried  # the job refuses them too
