from itertools import product

from playwright.sync_api import expect

import raypath
from raypath.review.open_review import OpenReview
from raypath.store.final_classes import majority
from tests.review.driving import answer, expect_core, saving
from tests.review.outputs import write_output


def test_a_second_reviewer_has_a_queue_and_a_count_of_their_own(results, visit):
    answer(OpenReview(results), "ann", {"a_r03c04": "other", "a_r03c03": "other", "a_r01c02": "tumor"})
    page = visit(results, "bob")
    page.get_by_label("State").select_option("not reviewed by me")
    expect_core(page, "a_r03c04")
    saving(page, "3")
    expect_core(page, "a_r03c03")
    expect(page.locator(".progress span")).to_have_text(["1 of 11 cores reviewed by you", "By all: 3 reviewed"])

    page.get_by_label("State").select_option("not reviewed")
    expect_core(page, "a_r01c01")
    saving(page, "1")
    expect_core(page, "a_r01c03")


def test_disputes_stand_out_and_the_page_counts_as_the_export_does(tmp_path, slide, predict, visit):
    source, cores, result = slide
    cores = [cores[0] | {"status": "control"}, *cores[1:]]
    results = write_output(tmp_path / "results", [(source, cores, result)], predict)
    ann, bob = visit(results), visit(results, "bob")
    answer(OpenReview(results), "cy", {"a_r01c01": "normal"})
    ann.get_by_label("Comment").fill("a gland at the edge")
    saving(ann, "Enter", "1", "1", "1")
    saving(bob, "2", "2", "1", "ArrowLeft", "ArrowLeft", "ArrowLeft")
    expect(bob.locator(".flags")).to_contain_text("reviewers are split")
    expect(bob.locator(".answers")).to_contain_text("anntumora gland at the edgebobnormal")
    expect(bob.locator(".progress .all")).to_have_text("By all: 1 reviewed, 2 disputed")
    expect(bob.locator("[role=option].alarming:not(.done) small")).to_have_text(["disputed: tumor, normal"] * 2)
    summary = raypath.export_review(results).summary
    assert summary.startswith("1 of 10 cores reviewed. Reviewers are split on 2 more")
    assert "Also answered: 1 control." in summary
    bob.get_by_label("State").select_option("disputed")
    expect(bob.get_by_role("listbox").get_by_role("option")).to_have_count(2)

    polls = [list(votes) for voters in range(1, 6) for votes in product("abc", repeat=voters)]
    in_page = """async (polls) => {
        const { majority } = await import(new URL("core-book.js", document.querySelector("script[type=module]").src));
        return polls.map((votes) => majority(votes));
    }"""
    assert bob.evaluate(in_page, polls) == [majority(votes) for votes in polls]
