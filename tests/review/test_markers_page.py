import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import raypath
from raypath.demo.immunostain import stained_core
from raypath.drawing.colours import GRADE_COLOURS
from tests.review.driving import HTML_ID, logged, look, saving
from tests.review.stained import by_core
from tests.support.studies import rows, write_rows

CURRENT = ".sections [aria-current=true] canvas"
COLOURS = np.array(list(GRADE_COLOURS.values()))  # the page must draw the grades as the report does
# For each place in µm, the colours of a line of pixels from there to the right, on a canvas that is not turned.
RAYS = """async (canvas, [places, lengthUm]) => {
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    const [x, y, scale] = JSON.parse(canvas.dataset.view);
    const context = canvas.getContext("2d");
    const at = ([across, down]) => [canvas.width / 2 + (across - x) * scale, canvas.height / 2 + (down - y) * scale];
    return places.map((place) => [...context.getImageData(...at(place), Math.ceil(lengthUm * scale), 1).data]);
}"""
in_chromium = pytest.mark.parametrize("setting", ["chromium"], indirect=True)


def drawn_grades(page, places_um):
    """The grade of the first mark that is drawn on or around each nucleus, or -1."""
    rays = np.reshape(page.locator(CURRENT).evaluate(RAYS, [places_um.tolist(), 7]), (len(places_um), -1, 4))
    is_of_grade = np.abs(rays[:, :, None, :3] - COLOURS).max(axis=3) < 20
    return np.array([np.argwhere(ray)[0, 1] if ray.any() else -1 for ray in is_of_grade])


def show(page, core_id):
    page.get_by_role("listbox").get_by_role("option", name=core_id).click()
    expect_cells(page, core_id)


def expect_cells(page, core_id):
    expect(page.locator(f"{CURRENT}[data-cells]")).to_have_attribute("data-core", core_id)


def listed(page):
    return page.locator(".list .score")


def type_score(page, key, text):
    look(page)
    page.keyboard.press(key)
    page.keyboard.type(f"{text}\n")


@in_chromium
def test_cells_lie_on_their_nuclei_beside_the_other_sections_and_can_be_hidden(scored, stained_block, visit):
    page = visit(scored)
    show(page, "ki67_r02c03")
    expect(page.locator(".sections figcaption b")).to_have_text(["H&E", "Ki-67", HTML_ID])
    places, grades = stained_block.truth["ki67_r02c03"]
    assert np.mean(drawn_grades(page, places) == grades) > 0.85
    page.keyboard.press("o")
    assert set(drawn_grades(page, places)) == {-1}

    page.get_by_role("button", name="Cores", exact=True).click()
    page.get_by_role("option", name="he_r02c03").click()
    expect(page.locator(".sections canvas[data-core]")).to_have_count(3)
    saving(page, "1")
    page.get_by_role("button", name="Markers").click()
    expect(page.locator(".facts")).to_contain_text("tumor, from another section")


@in_chromium
def test_precut_cores_show_their_cells_or_why_they_have_no_score(tmp_path, ray, visit):
    core = stained_core(0, 0.3, (1, 1, 1, 1), diameter_um=200)
    wide = np.pad(core.image, ((0, 0), (90, 30), (0, 0)), mode="edge")
    Image.fromarray(wide).save(tmp_path / "one.png")
    images = [("one", 0.3, "", "ER"), ("two", 3, "", "PR"), ("unwanted", 0.3, "exclude", "ER")]
    manifest = [
        {"slide_id": name, "path": f"{name}.png", "mpp": mpp, "label": label, "stain": stain}
        for name, mpp, label, stain in images
    ]
    Image.fromarray(core.image).save(tmp_path / "two.png")
    Image.fromarray(core.image[::-1]).save(tmp_path / "unwanted.png")
    write_rows(tmp_path / "manifest.csv", manifest)
    raypath.run_ihc(tmp_path / "manifest.csv", tmp_path / "out", precut=True)
    page = visit(tmp_path / "out")
    expect_cells(page, "one")
    assert np.mean(drawn_grades(page, 0.3 * np.column_stack([90 + core.x, core.y])) == core.grades) > 0.85
    expect(page.get_by_role("listbox").get_by_role("option", name="unwanted")).to_contain_text("excluded")
    show(page, "two")
    expect(page.locator(".verdict")).to_contain_text("No score: scan too coarse")
    type_score(page, "h", "40")
    expect(listed(page).nth(1)).to_have_text("40")


@pytest.mark.parametrize("setting", ["chromium with latency"], indirect=True)
def test_a_slider_rescores_its_marker_for_everyone_and_can_be_undone(scored, stained_block, visit):
    page = visit(scored)
    show(page, "ki67_r01c01")
    before = listed(page).all_inner_texts()
    slider = page.get_by_label("Threshold of 3+")
    box, most = slider.bounding_box(), int(slider.get_attribute("max"))
    thumb = box["x"] + 7 + (box["width"] - 14) * int(slider.input_value()) / most
    page.mouse.move(thumb, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], box["y"] + 10, steps=5)
    expect(listed(page).last).not_to_have_text(before[-1])
    assert not any("thresholds" in item for item in logged(scored))
    page.mouse.up()
    saving(page)
    places, grades = stained_block.truth["ki67_r01c01"]
    assert np.mean(drawn_grades(page, places[grades == 3]) == 2) > 0.85

    raypath.export_review(scored)
    final = [core for core in rows(scored / "review/final.csv") if core["marker"]]
    after = [str(int(float(core["h_score"]) + 0.5)) for core in final]
    expect(listed(page)).to_have_text(after)
    assert after[:6] == before[:6]
    assert float(final[-1]["threshold_3"]) == most / 100

    other = visit(scored, "bob")
    show(other, "ki67_r01c01")
    expect(listed(other)).to_have_text(after)
    expect(other.locator(".thresholds")).to_contain_text("Set by ann")
    saving(page, "u")
    expect(listed(page)).to_have_text(before)
    other.get_by_role("button", name="Markers").click()
    expect(listed(other)).to_have_text(before)


@in_chromium
def test_a_score_is_overruled_or_excluded_and_outlasts_a_restart(scored, visit):
    with raypath.serve_review(scored, reviewer="ann") as served:
        page = visit(served.link)
        show(page, "ki67_r01c01")
        measured = listed(page).nth(6).inner_text()
        type_score(page, "h", "301")
        expect(page.locator(".passing")).to_contain_text("Give a number from 0 to 300")
        page.keyboard.press("Escape")
        type_score(page, "h", "12,5")
        type_score(page, "p", "7 %")
        expect(page.locator(".figures b")).to_have_text(["12.5", "7%"])
        saving(page, "m")
        expect(listed(page).nth(6)).to_have_text(measured)
        saving(page, "u")
        show(page, "ki67_r01c02")
        saving(page, "x")
        type_score(page, "c", HTML_ID)
        saving(page)
        page.goto("about:blank")

    page = visit(scored, "bob")
    show(page, "ki67_r01c02")
    expect(page.locator(".ruled")).to_have_text("1 overruled, 1 excluded")
    expect(page.locator(".answers")).to_have_text(f"annexcluded{HTML_ID}")
    page.get_by_role("button", name="Export").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 overruled and 1 excluded")
    with page.expect_download() as download:
        page.get_by_role("link", name="patients_long.csv").click()
    long = {(row["patient_id"], row["marker"], row["class"]): row for row in rows(download.value.path())}
    assert long["P1", "Ki-67", "tumor"]["h_score"] == "12.5"
    final = by_core(scored / "review/final.csv")
    assert final["ki67_r01c01"]["score_answers"] == "ann: h_score 12.5, positive_percent 7"
