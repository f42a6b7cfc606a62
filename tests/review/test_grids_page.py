import re
import shlex
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

import raypath
from raypath.store.manifest import Source
from tests.review.driving import corrections_of, drag, in_firefox_too, look, on_screen, saving
from tests.review.outputs import cut, renamed, write_output
from tests.support.studies import rows, write_rows
from tests.tma.test_unusual_arrays import assert_patients, draw, run, staggered

MPP = 1.94
SAVES = re.compile("/grid.version")


@pytest.fixture(scope="session")
def unsettled(block):
    return cut(Source("a", block / "a.svs"), block / "map.csv")


def select(page, row, column):
    look(page)
    page.mouse.click(*on_screen(page, 800 * column, 800 * row))


@in_firefox_too
def test_corrections_made_on_the_overview_are_applied_by_a_button(tmp_path, block, visit):
    out = tmp_path / "cores"
    first = raypath.run_cores(block / "a.svs", out, map=block / "map.csv", detect_only=True)
    raypath.export_review(out)
    page = visit(out)
    expect(page.locator(".progress")).to_have_text("1 of 1 slide needs a person")
    expect(page.locator(".named")).to_contain_text("Map: map.csv")
    expect(page.get_by_alt_text("The slide's label")).to_be_visible()
    look(page)
    page.keyboard.press("a")
    select(page, 2, 2)
    expect(page.locator(".legend")).to_contain_text("12 present")
    for column in (1, 4):
        select(page, 1, column)
        page.keyboard.press("Delete")
    saving(page, "u")
    expect(page.get_by_role("alert")).to_have_text("Undid removing r01c04 (slide a).")
    drag(page, (2400, 2400), (2500, 2400))
    card = page.locator(".cards li", has_text="turned-180")
    with page.expect_response(lambda response: "/candidate" in response.url and response.ok):
        card.get_by_role("button", name="Show").click()
    card.get_by_role("button", name="Choose").click()
    expect(card).to_contain_text("Chosen")
    expect(page.locator(".rows li.pending")).to_have_count(4)
    expect(page.get_by_role("option", name="4 changes to apply")).to_be_visible()

    apply = page.get_by_role("button", name="Apply 4 changes")
    expect(apply).to_be_in_viewport()
    apply.click()
    expect(page.get_by_role("dialog").get_by_role("progressbar")).to_be_visible()
    for _ in range(2):
        page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.reload()  # the job goes on
    expect(page.get_by_role("option", name="settled · turned-180")).to_be_visible(timeout=120_000)
    expect(page.locator(".rows li.applied")).to_have_count(4)
    expect(page.locator(".details")).to_contain_text("There is nothing to apply")
    cores = {core["core_id"]: core for core in rows(out / "cores.csv")}
    assert [core_id for core_id, core in cores.items() if core["status"] == "missing"] == ["a_r01c01"]
    assert [cores[f"a_r0{row}c02"]["patient_id"] for row in (1, 2, 3)] == ["P3", "P2", "P1"]
    assert float(cores["a_r02c02"]["x"]) * MPP == pytest.approx(1600, abs=10)
    assert float(cores["a_r03c03"]["x"]) * MPP == pytest.approx(2500, abs=20)
    assert raypath.read_status(out)["mlflow"]["run_id"] == first.mlflow_run_id

    expect(page.get_by_role("alert")).to_contain_text("Press Export to renew them")
    page.locator(".rows li", has_text="remove r01c01").get_by_role("button", name="Drop").click()
    expect(page.locator(".rows li.dropped")).to_contain_text("remove r01c01")
    expect(page.get_by_role("button", name="Apply 1 change")).to_be_visible()
    page.get_by_role("button", name="Keep").click()
    expect(page.locator(".details")).to_contain_text("There is nothing to apply")


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_apply_follows_a_folder_that_has_moved_and_tells_why_a_job_fails(tmp_path, block, visit, monkeypatch):
    old, new, out = shutil.copytree(block, tmp_path / "old"), tmp_path / "new", tmp_path / "cores"
    (old / "fix.csv").write_text("slide_id,action,core\nfirst,remove,r01c01\n")
    manifest = write_rows(old / "slides.csv", [{"path": "a.svs", "slide_id": "first", "cohort": "=north"}])
    given = {"map": old / "map.csv", "orientation": "turned-180", "corrections": old / "fix.csv", "detect_only": True}
    first = raypath.run_cores(manifest, out, **given)
    old.rename(new)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/another.db")
    page = visit(out)
    page.get_by_label("New folder").fill(str(new))
    page.keyboard.press("Enter")
    look(page)
    page.get_by_role("button", name="Drop").click()
    page.get_by_role("button", name="Command").click()
    words = shlex.split(page.locator("code").inner_text())
    assert words[:4] == ["raypath", "run", "cores", str(out / "review/moved-slides.csv")]
    page.get_by_role("button", name="Close").click()

    (edited := out / "cores.csv").write_text(edited.read_text() + "a remark\n")
    page.get_by_role("button", name="Apply 1 change").click()
    expect(page.get_by_role("dialog")).to_contain_text(str(edited), timeout=120_000)
    edited.write_text(edited.read_text().removesuffix("a remark\n"))
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".details")).to_contain_text("There is nothing to apply", timeout=120_000)
    core = rows(out / "cores.csv")[0]
    assert [core[name] for name in ("core_id", "status", "patient_id", "cohort")] == [
        "first_r01c01",
        "present",
        "P3",
        "'=north",
    ]
    assert rows(out / "slides.csv")[0]["path"] == str(new / "a.svs")
    assert raypath.read_status(out)["mlflow"]["run_id"] == first.mlflow_run_id


def test_the_list_tells_open_slides_from_settled_and_an_orientation_is_set_for_all_sections(
    tmp_path, slide, unsettled, visit
):
    maps = {name: {"map": "/maps/one.csv"} for name in "bcd"} | {"a": {"map": "/maps/other.csv"}}
    slides = [slide, *(renamed(unsettled, name) for name in "bcd")]
    out = write_output(tmp_path / "cores", slides, given={"slides": maps})
    page = visit(out)
    expect(page.locator(".progress")).to_have_text("3 of 4 slides need a person")
    expect(page.locator("[role=option] small")).to_have_text([*["needs a person"] * 3, "settled · turned-180"])
    look(page)
    page.get_by_label("Orientation").focus()
    page.keyboard.type("turned-1")  # U would undo
    saving(page, "Enter")
    page.get_by_role("button", name="Set for all 3 sections").click()
    expect(page.locator("[role=option] small")).to_have_text([*["1 change to apply"] * 3, "settled · turned-180"])
    assert corrections_of(out) == {(name, "orientation", "turned-180") for name in "bcd"}
    saving(page, "u")
    assert corrections_of(out) == {("b", "orientation", "turned-180")}


def test_keys_act_on_the_core_and_the_change_that_the_user_means_while_saves_wait(tmp_path, unsettled, visit):
    out = write_output(tmp_path / "cores", [unsettled])
    page, held = visit(out), []
    select(page, 1, 1)
    saving(page, "c", "c")
    assert corrections_of(out) == set()

    page.route(SAVES, lambda route: held.append(route), times=1)
    drag(page, (2400, 2400), (2500, 2400))
    page.keyboard.press("Delete")
    select(page, 1, 2)
    for key in "cccu":
        page.keyboard.press(key)
    expect(page.get_by_role("alert")).to_have_text("Undid making r01c02 a control (slide a).")
    expect(page.get_by_role("status")).to_have_text("Saving…")
    expect(page.locator(".legend")).to_contain_text("10 present0 control")
    held.pop().continue_()
    saving(page)
    assert corrections_of(out) == {("a", "remove", "r03c03")}

    drag(page, (800, 800), (1500, 800))  # onto its neighbour, which the key must not reach
    page.keyboard.press("Delete")
    expect(page.get_by_role("status")).to_have_text("Not saved")
    expect(page.locator(".legend")).to_contain_text("10 present")
    assert corrections_of(out) == {("a", "remove", "r03c03")}


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_long_ids_are_drawn_whole_and_the_label_is_stored_nowhere(tmp_path, slide, visit):
    patient = "H21-1013-A1-tumour"
    out = write_output(tmp_path / "cores", [renamed(slide, "a", patient_id=patient)])
    page, before = visit(out), set(tmp_path.rglob("*"))
    look(page)
    page.evaluate("""() => {
        const draw = CanvasRenderingContext2D.prototype.fillText;
        window.drawn = [];
        CanvasRenderingContext2D.prototype.fillText = function (...given) {
            drawn.push(given);
            draw.apply(this, given);
        };
    }""")
    with page.expect_response(re.compile("/label")) as label:
        page.get_by_role("button", name="Grids").click()
    select(page, 1, 1)
    expect(page.locator(".hint")).to_have_text(f"r01c01 · {patient}")
    drawn = page.evaluate("drawn")
    assert f"r01c01{patient}r01c02" in "".join(text for text, *_ in drawn)
    assert {len(call) for call in drawn} == {3}  # a fourth argument would squeeze the text
    assert label.value.headers["cache-control"] == "no-store"
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_the_numbering_of_a_staggered_array_is_confirmed_by_a_button(tmp_path, visit):
    centres = staggered(0.87, 0.5)
    Image.fromarray(draw(centres)).save(tmp_path / "s.png")
    run(tmp_path, centres)
    page = visit(tmp_path / "out")
    expect(page.locator(".warning")).to_contain_text("only a proposal. Check the names of the cores, and confirm them.")
    confirm = page.get_by_role("button", name="Confirm the numbering")
    confirm.click()
    expect(confirm).to_have_count(0)
    saving(page, "u")
    confirm.click()
    expect(page.get_by_role("button", name="Apply 48 changes")).to_be_visible()
    assert run(tmp_path, centres).exit_status == 0
    assert_patients(tmp_path, centres)
    page.reload()
    expect(page.locator(".legend")).to_contain_text("48 present")
    expect(page.locator(".warning")).to_have_count(0)
