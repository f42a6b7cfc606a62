"""The page says "Saved" only over what is on disk, and its notices last as long as their causes."""

import re
import signal

import pytest
from playwright.sync_api import expect

import raypath
from tests.review.driving import answers_of, command_line, expect_core, logged, look, on_screen, saving, view
from tests.review.outputs import write_output
from tests.support.studies import rows

SAVES = re.compile("/answers.version")


def test_a_comment_is_kept_without_a_class_and_through_an_undo(results, visit):
    page = visit(results)
    comment = page.get_by_label("Comment")
    look(page)
    comment.fill("folded")
    expect(page.get_by_role("status")).to_have_text("Enter saves the comment")
    saving(page, "Enter")
    page.reload()
    expect(comment).to_have_value("folded")
    expect(page.locator(".progress")).to_contain_text("0 of 11")

    comment.fill("torn")
    saving(page, "Enter", "1", "u")
    expect(page.get_by_role("alert")).to_have_text("Undid giving tumor to a_r03c04.")
    expect(comment).to_have_value("torn")
    assert answers_of(results) == {"a_r03c04": (None, "torn")}
    saving(page, "u")
    expect(page.get_by_role("alert")).to_have_text("Undid commenting on a_r03c04.")
    expect(comment).to_have_value("folded")
    raypath.export_review(results)
    final = rows(results / "review/final.csv")[-1]
    assert (final["source"], final["comments"]) == ("model", "ann: folded")


def test_two_tabs_of_one_reviewer_keep_what_the_other_did(results, visit):
    first, second = visit(results), visit(results)
    look(second)
    first.get_by_label("Comment").fill("folded")
    saving(first, "Enter")
    saving(second, "1")
    assert answers_of(results) == {"a_r03c04": ("tumor", "folded")}
    for page in (first, second):
        page.get_by_role("button", name="Grids").click()
        page.wait_for_selector("canvas[data-slide]")
    second.mouse.click(*on_screen(second, 800, 800))
    saving(second, "Delete")
    expect(first.locator(".legend")).to_contain_text("10 present")
    expect(first.get_by_role("button", name="Apply 1 change")).to_be_visible()


def test_a_slow_click_after_editing_a_comment_is_not_lost(results, visit):
    page = visit(results)
    saving(page, "1", "ArrowLeft")
    look(page)
    page.get_by_label("Comment").fill("on second thoughts")
    page.get_by_role("button", name="normal").hover()
    page.mouse.down()
    saving(page)  # of the comment, which redraws the page
    page.mouse.up()
    expect_core(page, "a_r03c03")
    saving(page)
    assert answers_of(results) == {"a_r03c04": ("normal", "on second thoughts")}


def test_saves_that_fail_wait_in_order_and_their_notice_goes_when_they_get_through(results, visit):
    page = visit(results)
    page.route(SAVES, lambda route: route.abort())
    for key in "12u3":
        look(page)
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_have_text("Not saved")
    expect(page.get_by_role("alert")).to_contain_text("Not saved yet: giving tumor to a_r03c04; giving normal to")
    page.unroute(SAVES)
    saving(page)
    expect(page.get_by_role("alert")).to_be_empty()
    assert [one["label"] for one in logged(results)] == ["tumor", "normal", None, "other"]


def test_a_refused_answer_is_named_until_its_core_is_saved(results, visit):
    page = visit(results)
    page.route(SAVES, lambda route: route.fulfill(status=422, json={"error": "No."}), times=1)
    for key in "12":
        look(page)
        page.keyboard.press(key)
    expect(page.locator(".progress")).to_contain_text("1 of 11")
    expect(page.get_by_role("alert")).to_contain_text("Not saved: giving tumor to a_r03c04. No.")
    expect(page.get_by_role("status")).to_have_text("Not saved")
    page.get_by_role("option", name="a_r03c04").click()
    saving(page, "3")
    expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.parametrize("fail", ["abort", "refuse"])
def test_a_tile_that_was_lost_is_asked_for_again(results, visit, fail):
    page, lost = visit(results), []

    def lose(route):
        lost.append(route.request.url)
        return route.abort() if fail == "abort" else route.fulfill(status=422, json={"error": "Unreadable."})

    page.route(re.compile("/tile"), lose, times=1)
    look(page)
    page.mouse.move(*on_screen(page, *view(page)[:2]))
    with page.expect_response(lambda response: response.ok and response.url in lost):
        page.mouse.wheel(0, 400)
    expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_a_note_goes_with_its_cause(results, slide, predict, visit):
    saving(page := visit(results), "1")
    source, cores, result = slide
    write_output(results, [(source, [core | {"slide_digest": "rescanned"} for core in cores], result)], predict)
    alert = page.get_by_role("alert")
    alert.get_by_role("button", name="Reload").click()
    expect(alert).to_contain_text("Refused 1 earlier answer")
    write_output(results, [slide], predict)
    page.reload()
    expect(page.locator(".progress")).to_contain_text("1 of 11")
    (typed := results / "review/corrections.csv").write_text("slide_id,action\na,paint\n")
    expect(alert).to_contain_text("'paint' is not an action")
    typed.unlink()
    expect(alert).to_be_empty()


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_what_showed_as_saved_outlasts_kill_9_and_what_did_not_says_so(results, visit):
    with command_line(results, "--reviewer", "ann") as (server, link):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=\w{32}", link)
        page = visit(link)
        saving(page, "2", "1")
        expect_core(page, "a_r01c01")
        server.send_signal(signal.SIGKILL)
        server.wait()
    look(page)
    page.keyboard.press("3")
    expect(page.get_by_role("status")).to_have_text("Not saved")
    expect(page.get_by_role("alert")).to_contain_text("Not saved yet: giving other to a_r01c01")
    page.close()
    with (results / "review/answers.jsonl").open("a") as log:
        log.write('{"format_version": 1, "kind": "core", "revi')

    page = visit(results)
    expect(page.locator(".progress")).to_contain_text("2 of 11 cores")
    expect_core(page, "a_r01c01")
    saving(page, "3")
    raypath.export_review(results)
    labels = {row["core_id"]: row["label"] for row in rows(results / "review/labels.csv")}
    assert labels == {"a_r03c04": "normal", "a_r03c03": "tumor", "a_r01c01": "other"}
