import json

import pytest
import shapely
from playwright.sync_api import expect

import raypath
from tests.review.driving import HTML_ID, colour_at, drag, logged, look, on_screen, saving, view
from tests.review.segmented import FUSED, G3, OTHER, TARGET, Predicted, write_segmented, write_two_biopsies
from tests.support.segment_results import write_case
from tests.support.services import until
from tests.support.studies import rows

in_chromium = pytest.mark.parametrize("setting", ["chromium"], indirect=True)


@pytest.fixture
def folder(tmp_path):
    return write_two_biopsies(tmp_path)


def expect_region(page, region_id):
    """A slide's id stands for none of its regions."""
    expect(page.locator(".viewer canvas")).to_have_attribute("data-stop", region_id)


def answer(page, key, then):
    saving(page, key)
    expect_region(page, then)


def exported(folder, slide_id):
    """The area of each name in the slide's file."""
    shapes = {}
    for feature in json.loads((folder / f"review/annotations/{slide_id}.geojson").read_text())["features"]:
        name = feature["properties"]["classification"]["name"]
        shapes[name] = shapes.get(name, shapely.Polygon()) | shapely.geometry.shape(feature["geometry"])
    return shapes


@pytest.mark.parametrize("setting", ["chromium with latency", "firefox"], indirect=True)
def test_one_key_answers_each_region_and_answers_outlast_a_restart(folder, visit):
    with raypath.serve_review(folder, reviewer="ann") as served:
        page = visit(served.link)
        expect_region(page, "b_1")
        assert view(page)[:2] == pytest.approx((50, 60))
        look(page)
        page.keyboard.press("x")
        page.keyboard.press("x")  # a double tap
        expect_region(page, "a_2")
        answer(page, "Enter", "a_3")
        answer(page, "u", "a_2")
        answer(page, "2", "a_3")
        expect(page.locator(".prompt")).to_have_text(f"Did the model miss {TARGET} here?")
        answer(page, "n", "a_1")
        answer(page, "Enter", "b_2")
        page.close()

    page = visit(folder)
    expect_region(page, "a_3")
    expect(page.locator(".regions .said")).to_have_text([f"ann: {FUSED}", "ann: accepted"])
    page.get_by_role("button", name="Export").click()
    expect(page.locator("dialog code")).to_contain_text(["raypath run tile", "raypath run train"])
    with page.expect_download() as download:
        page.get_by_role("link", name="scores.csv").click()
    assert [row["positive"] for row in rows(download.value.path())] == ["true", "false"]
    assert {name: shape.area for name, shape in exported(folder, "a").items()} == {
        "Region*": 2800,
        TARGET: 1200,
        FUSED: 1600,
    }
    assert {name: shape.area for name, shape in exported(folder, "b").items()} == {"Region*": 4800, OTHER: 4800}


@in_chromium
def test_a_brush_and_a_polygon_add_and_trim_and_a_key_declares_an_area_checked(folder, visit):
    page = visit(folder)
    look(page)
    for key in "bx":
        page.keyboard.press(key)
    radius_um = 12 / view(page)[2]
    drag(page, (10, 90), (90, 90))
    for key in "g1":
        page.keyboard.press(key)
    for corner in [(100, 10), (150, 10), (150, 60), (120, 80)]:
        page.mouse.click(*on_screen(page, *corner))
    for key in ("Backspace", "Enter", "Enter"):  # the second Enter is one too many
        page.keyboard.press(key)
    expect(page.locator(".areas li > span")).to_have_text([f"{G3}, drawn", f"{OTHER}, drawn"])
    expect_region(page, "b_1")
    answer(page, "Enter", "a_2")
    raypath.export_review(folder)
    shapes = exported(folder, "b")
    stroke = shapely.LineString([(10, 90), (90, 90)]).buffer(radius_um)
    assert shapes[OTHER].hausdorff_distance(stroke) < 1
    assert shapes[G3].hausdorff_distance(shapely.Polygon([(100, 10), (150, 10), (150, 60)])) < 1
    assert shapes[TARGET].area == pytest.approx(shapely.box(20, 20, 80, 100).difference(stroke).area, rel=0.01)

    for _ in range(5):
        page.keyboard.press("+")
    x, y, scale = view(page)
    canvas = page.locator(".viewer canvas").bounding_box()
    half = (canvas["width"] / scale / 2, canvas["height"] / scale / 2)
    saving(page, "v")
    expect(page.get_by_role("alert")).to_contain_text("unanswered regions of the model will count as accepted")
    raypath.export_review(folder)
    in_view = shapely.box(x - half[0], y - half[1], x + half[0], y + half[1]) & shapely.box(0, 0, 160, 160)
    assert exported(folder, "a")["Region*"].hausdorff_distance(in_view) < 1

    page.get_by_role("button", name="Remove").click()
    expect(page.locator(".areas")).to_have_count(0)
    look(page)
    page.keyboard.press("s")
    expect(page.locator("dialog")).to_contain_text("2 unanswered regions")
    page.keyboard.press("Enter")
    expect(page.locator("[role=option][aria-selected=true]")).to_contain_text("checked")
    answer(page, "n", "b_2")


@in_chromium
def test_any_region_can_be_picked_and_the_queue_narrowed(folder, visit):
    page = visit(folder)
    answer(page, "Enter", "a_2")
    answer(page, "p", "b_1")
    page.mouse.click(*on_screen(page, 120, 120))
    expect_region(page, "b_2")
    answer(page, "1", "b_2")
    expect(page.locator(".regions .said")).to_have_text(["ann: accepted", f"ann: {G3}"])
    page.get_by_label("Class").select_option(TARGET)
    expect_region(page, "a_3")
    plain = colour_at(page, 60, 44)
    with page.expect_response("**/heat?*"):
        page.keyboard.press("h")
    until(lambda: colour_at(page, 60, 44) != plain)

    for _ in range(2):
        drag(page, view(page)[:2], (view(page)[0] + 150, view(page)[1]))
    look(page)
    page.keyboard.press("x")
    expect(page.get_by_role("alert")).to_contain_text("the region was out of view")
    assert len(logged(folder)) == 2


@in_chromium
def test_reviewers_see_each_other_s_answers_and_their_disagreement(tmp_path, visit):
    slide = (write_case(tmp_path, "a"), [Predicted(TARGET, (20, 20, 80, 100), 0.9)], {"slide_id": HTML_ID})
    folder = write_segmented(tmp_path / "results", [slide])
    first, second = visit(folder), visit(folder, reviewer="<b>bo</b>")
    saving(first, "Enter")
    expect(first.get_by_role("alert")).to_contain_text("No region is left")
    saving(second, "x")
    for page in (second, first):
        expect(page.locator(".disputes li")).to_have_text(f"ann: {TARGET}; <b>bo</b>: {OTHER}")
        expect(page.get_by_role("option", name=HTML_ID)).to_contain_text("reviewers disagree")
    saving(first, "Delete")
    expect(first.locator(".disputes")).to_have_count(0)
    assert [item.get("withdrawn") for item in logged(folder)] == [None, None, True]
