import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

import raypath
from raypath.store.manifest import Source
from tests.review.driving import HTML_ID, answers_of
from tests.review.outputs import cut, write_output
from tests.support.slide_files import write_slide
from tests.support.studies import rows
from tests.support.tma_sections import turned_image
from tests.support.tma_slides import GLASS

MPP = 1.94
DOT_UM = (150, -70)  # from the centre of each core, across and down the map
CANVASES = ".sections canvas[data-core]"
# Where the dark dot shows on each canvas, in µm from the middle of that canvas.
DOTS = """(canvases) => canvases.map((canvas) => {
    const [width, height, scale] = [canvas.width, canvas.height, JSON.parse(canvas.dataset.view)[2]];
    const { data } = canvas.getContext("2d").getImageData(0, 0, width, height - 30);
    const dark = [...Array(data.length / 4).keys()].filter((at) => data[4 * at + 3] && data[4 * at] < 70);
    const mean = (part) => dark.reduce((sum, at) => sum + part(at), 0) / dark.length;
    return [(mean((at) => at % width) - width / 2) / scale, (mean((at) => at / width) - height / 2) / scale, scale];
})"""


def write_section(path, colour, orientation, angle, lost):
    image = np.full((2240, 2240, 3), GLASS, np.uint8)
    for row, column in set(np.ndindex(3, 4)) - lost:
        centre = np.array([950 + 800 * column, 1350 + 800 * row]) / MPP
        cv2.circle(image, centre.astype(int), round(300 / MPP), colour, cv2.FILLED)
        cv2.circle(image, (centre + np.array(DOT_UM) / MPP).astype(int), 15, (30, 20, 60), cv2.FILLED)
    askew = cv2.warpAffine(image, cv2.getRotationMatrix2D((1120, 1120), angle, 1), (2240, 2240), borderValue=GLASS)
    return write_slide(path, turned_image(askew, orientation), mpp=MPP, downsamples=(1, 4), codec="jpeg")


@pytest.fixture(scope="module")
def sections(block):
    lying = {
        "he": ("H & E", (215, 130, 180), "turned-180", -4, set()),
        "ki67": ("Ki-67", (170, 130, 100), "transposed", 9, set()),
        "cd3": (HTML_ID, (150, 160, 210), "turned-left", 0, {(1, 1)}),
    }
    slides = []
    for name, (stain, colour, orientation, angle, lost) in lying.items():
        path = write_section(block / f"{name}.svs", colour, orientation, angle, lost)
        slides.append(cut(Source(name, path, columns={"block": "B", "stain": stain}), block / "map.csv", orientation))
    return slides


def dots(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return np.array(page.locator(CANVASES).evaluate_all(DOTS))


def press(page, key, panes=3):
    expect(page.locator(CANVASES)).to_have_count(panes)
    page.evaluate("window.now += 5000")
    page.keyboard.press(key)


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_a_punch_shows_turned_alike_on_its_sections_and_the_class_of_its_he_is_offered(tmp_path, sections, visit):
    out = write_output(tmp_path / "cores", sections)
    page = visit(out)
    expect(page.locator(CANVASES)).to_have_count(3)
    expect(page.locator(".sections figcaption b")).to_have_text(["H & E", "Ki-67", HTML_ID])
    assert dots(page)[:, :2] == pytest.approx(np.tile(DOT_UM, (3, 1)), abs=12)

    fitted = dots(page)[0, 2]
    box = page.locator(CANVASES).nth(1).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.wheel(0, -250)
    page.mouse.down()
    page.mouse.move(x - 2 * fitted * DOT_UM[0], y - 2 * fitted * DOT_UM[1], steps=2)
    page.mouse.up()
    assert dots(page)[:, 2] == pytest.approx(2 * fitted, rel=0.01)
    assert dots(page)[:, :2] == pytest.approx(0, abs=12)

    press(page, "1")
    expect(page.get_by_role("status")).to_have_text("Saved")
    page.keyboard.press("ArrowLeft")
    page.locator(".sections figcaption").nth(1).click()
    expect(page.get_by_role("button", name="Accept tumor (from the H&E)")).to_be_visible()
    assert answers_of(out) == {"he_r01c01": ("tumor", "")}
    press(page, "p")
    expect(page.get_by_role("status")).to_have_text("Saved")
    # The H&E lies upside down, so its first core is the map's last.
    assert answers_of(out) == dict.fromkeys(["he_r01c01", "ki67_r04c03", "cd3_r01c03"], ("tumor", ""))
    raypath.export_review(out)
    patient = rows(out / "review/patients.csv")[2]
    assert [patient[name] for name in ("patient_id", "cores", "cores_tumor", "sections")] == ["P3", "4", "1", "3"]

    page.keyboard.press("u")
    expect(page.get_by_role("status")).to_have_text("Saved")
    assert list(answers_of(out)) == ["he_r01c01"]
    page.locator(".sections figcaption").first.click()
    for _ in range(6):
        page.keyboard.press("ArrowRight")
    expect(page.locator(".sections .excuse").last).to_have_text("No core on this section")
    expect(page.locator(CANVASES)).to_have_count(2)
    press(page, "s", panes=2)
    expect(page.locator(".viewer canvas")).to_have_attribute("data-core", "he_r02c03")
