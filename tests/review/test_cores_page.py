import re
import shutil
from dataclasses import replace

import openpyxl
from playwright.sync_api import Locator, expect

import raypath
from tests.review.driving import HTML_ID, expect_core, in_firefox_too, logged, look, on_screen, saving, view
from tests.review.outputs import renamed, write_output
from tests.support.studies import rows


@in_firefox_too
def test_keys_answer_the_most_doubtful_first_and_undo_and_export(results, visit):
    before = (results / "cores.csv").read_bytes()
    page = visit(results, reviewer=None)
    page.get_by_label("Your name").fill("Ann Lee")
    page.keyboard.press("Enter")
    expect_core(page, "a_r03c04")
    expect(page.locator(".flags")).to_contain_text("low confidence")
    expect(page.locator("tr.called td")).to_have_text(["other", "4", "0.45", "0.0000"])
    x, y, scale = view(page)
    assert abs(complex(x - 3200, y - 2400)) < 20  # µm from where the core was drawn
    with page.expect_response(re.compile("/tile")):
        page.mouse.move(*on_screen(page, x, y))
        page.mouse.wheel(0, 400)
    assert view(page)[2] < scale / 2

    page.keyboard.press("c")
    page.keyboard.type("folded 1x")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Comment")).not_to_be_focused()
    saving(page, "1", "x", "Enter", "2", "u")
    expect_core(page, "a_r01c02")
    given = [(one["core_id"], one["label"], one["comment"]) for one in logged(results)]
    assert given == [
        ("a_r03c04", None, "folded 1x"),
        ("a_r03c04", "tumor", "folded 1x"),
        ("a_r03c03", "exclude", ""),
        ("a_r01c01", "tumor", ""),
        ("a_r01c02", "normal", ""),
        ("a_r01c02", None, ""),
    ]
    assert {one["reviewer"] for one in logged(results)} == {"Ann Lee"}
    expect(page.locator(".progress")).to_have_text("3 of 11 cores reviewed by you")

    page.get_by_role("button", name="Export").click()
    download = page.request.get(page.get_by_role("link", name="labels.csv").get_attribute("href"))
    assert download.body() == (results / "review/labels.csv").read_bytes()
    labels = {row["core_id"]: row["label"] for row in rows(results / "review/labels.csv")}
    assert labels == {"a_r03c04": "tumor", "a_r03c03": "exclude", "a_r01c01": "tumor"}
    assert (results / "cores.csv").read_bytes() == before


def test_filters_the_map_and_accepting_a_page(two_slides, visit):
    page = visit(two_slides)
    progress = page.locator(".progress")
    expect(progress).to_contain_text("0 of 22 cores")
    for name, choice, left in [("Reason", "low confidence", 4), ("Slide", "b", 2), ("Cohort", "north", 0)]:
        page.get_by_label(name, exact=True).select_option(choice)
        expect(progress).to_contain_text(f"0 of {left} cores")
    for name, choice in [("Reason", ""), ("Cohort", ""), ("Class", "normal")]:
        page.get_by_label(name, exact=True).select_option(choice)
    expect_core(page, "b_r02c01")
    box = page.locator(".map canvas").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2 + 30, box["y"] + box["height"] / 2 - 60)
    expect_core(page, "b_r01c03")

    page.keyboard.press("g")
    expect(page.locator("figure[aria-busy=false]")).to_have_count(3)
    saving(page, "3", "a")
    given = [(one["core_id"], one["label"], one["how"]) for one in logged(two_slides)]
    assert given == [("b_r02c01", "other", "single"), ("b_r02c03", "normal", "page"), ("b_r02c04", "normal", "page")]
    saving(page, "u")
    expect(page.get_by_role("alert")).to_have_text("Undid accepting 2 cores.")
    expect(progress).to_contain_text("1 of 3 cores")


def test_keys_typed_into_a_filter_or_after_a_comment_are_no_shortcuts(results, visit):
    page = visit(results)
    saving(page, "1", "g")
    # The words hold U, for undo, and A, for accepting the page.
    for word, reach in [("tumor", Locator.focus), ("normal", Locator.click)]:
        look(page)
        classes = page.get_by_label("Class", exact=True)
        reach(classes)
        expect(classes).to_be_focused()
        page.keyboard.type(word)
        page.keyboard.press("Enter")
        expect(classes).to_have_value(word)
        expect(classes).not_to_be_focused()
    look(page)
    page.keyboard.press("c")
    page.keyboard.type("a 1u")
    for key in ("Enter", "Enter", "Backspace"):
        page.keyboard.press(key)
    saving(page)
    assert [(one["label"], one["comment"]) for one in logged(results)] == [("tumor", ""), (None, "a 1u")]


def test_a_key_that_comes_twice_takes_only_what_was_on_screen(two_slides, visit):
    page = visit(two_slides)
    look(page)
    page.keyboard.press("1")
    expect_core(page, "b_r03c04")
    for key in "12":
        page.keyboard.press(key)
        expect(page.get_by_role("alert")).to_contain_text("the core had only just appeared")
    page.keyboard.press("g")
    look(page)
    page.keyboard.press("a")
    expect(page.locator(".gallery[aria-busy=false] figure")).to_have_count(2)
    page.keyboard.press("a")
    expect(page.get_by_role("alert")).to_contain_text("the page had only just appeared")
    saving(page)
    assert len(logged(two_slides)) == 20
    saving(page, "a")
    assert len(logged(two_slides)) == 22


def test_no_answer_goes_to_a_core_whose_picture_has_not_come(results, visit):
    page = visit(results)
    held = []
    page.route(re.compile("id=a_r01c01"), lambda route: held.append(route))  # it never does
    page.reload()
    look(page)
    page.get_by_role("button", name="normal").dblclick()
    expect_core(page, "a_r03c03")
    saving(page, "1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("the core does not show yet")
    assert [one["core_id"] for one in logged(results)] == ["a_r03c04", "a_r03c03"]
    for route in held:  # one that is left waiting fails whichever test runs when it is collected
        route.abort()
    page.unroute_all(behavior="wait")


def test_ids_and_comments_that_hold_html_stay_text(tmp_path, slide, predict, visit):
    folder = write_output(tmp_path / "results", [renamed(slide, HTML_ID, patient_id="=SUM(A1)")], predict)
    page = visit(folder, "@<b>ann</b>")
    expect_core(page, f"{HTML_ID}_r03c04")
    look(page)
    page.get_by_label("Comment").fill("<script>alert(1)</script>")
    page.get_by_role("button", name="normal").click()
    saving(page, "ArrowLeft")
    expect(page.locator("q")).to_have_text("<script>alert(1)</script>")
    page.get_by_role("button", name="Grids").click()
    expect(page.locator(".legend")).to_contain_text("11 present")
    assert page.locator("body img:not(.label img), body script").count() == 0

    raypath.export_review(folder)
    (sheet,) = openpyxl.load_workbook(folder / "review/map.xlsx")
    cells = [cell for line in sheet.iter_rows() for cell in line]
    assert HTML_ID in sheet["A1"].value
    assert {cell.data_type for cell in cells if cell.value == "=SUM(A1)"} == {"s"}
    (reviewed,) = (row for row in rows(folder / "review/final.csv") if row["source"] == "review")
    assert [reviewed[name][:2] for name in ("core_id", "patient_id", "comments")] == ["'=", "'=", "'@"]


def test_slides_that_have_moved_are_asked_for_and_checked(tmp_path, block, slide, predict, visit):
    source, cores, result = slide
    folder = write_output(tmp_path / "out", [(replace(source, path=tmp_path / "gone/a.svs"), cores, result)], predict)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/a.svs").write_bytes(b"another scan")
    shutil.copytree(block, tmp_path / "new/below")
    page = visit(folder)
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text("Slide a has moved")
    alert.get_by_role("button", name="Close").click()
    expect(alert).to_be_empty()
    expect(page.locator(".viewer")).to_contain_text("Slide a has moved")
    page.keyboard.press("ArrowRight")
    expect(alert).to_contain_text("Slide a has moved")

    page.get_by_label("New folder").fill(str(tmp_path / "other"))
    page.keyboard.press("Enter")
    expect(alert).to_contain_text("is another scan")
    page.get_by_label("New folder").fill(str(tmp_path / "new"))
    page.keyboard.press("Enter")
    expect_core(page, "a_r03c04")
    expect(alert).to_be_empty()


def test_a_dataset_is_labelled_from_its_own_images(tmp_path, slide, visit):
    source, cores, result = slide
    folder = write_output(tmp_path / "cores", [(replace(source, path=tmp_path / "gone.svs"), cores, result)])
    page = visit(folder)
    expect_core(page, "a_r01c01")
    look(page)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("There is no class to accept. Give one.")
    saving(page, "2")
    assert [(one["core_id"], one["label"]) for one in logged(folder)] == [("a_r01c01", "normal")]
