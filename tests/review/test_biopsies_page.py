import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import raypath
from tests.review.driving import colour_at, in_firefox_too, look, view
from tests.support.diagnoses import diagnosed_study
from tests.support.segment_results import SIDE_PX, heat, write_case, write_results

TARGET = "g4_cribriform"


def expect_stop(page, stop):
    """`b 2` is the second region of slide b, and `b 0` the whole slide."""
    expect(page.locator(".viewer canvas")).to_have_attribute("data-stop", stop)


def at_cut_off(page):
    """A segmenter's results open on their corrections."""
    page.get_by_role("button", name="Cut-off").click()
    return page


def go_on(page, stop):
    look(page)
    page.keyboard.press("n")
    expect_stop(page, stop)


@in_firefox_too
def test_a_biopsy_shows_its_heatmap_regions_and_annotations_and_keeps_the_cut_off(tmp_path, visit):
    slides = [
        (write_case(tmp_path, "a", (TARGET, 10, 100, 50, 140)), heat((2, 2, 8, 6, 0.9), (14, 14, 16, 16, 0.3)), {}),
        (write_case(tmp_path, "b"), heat((10, 4, 14, 8, 0.7), (2, 14, 4, 16, 0.3)), {}),
    ]
    page = at_cut_off(visit(write_results(tmp_path / "results", slides), annotations=tmp_path / "truth"))
    expect_stop(page, "a 0")
    expect(page.locator(".stops li")).to_have_text(["peak 0.900.0015 mm²", f"annotated {TARGET}0.0016 mm²"])
    tinted = [colour_at(page, *place) for place in [(40, 32), (120, 120)]]
    page.keyboard.press("h")
    plain = [colour_at(page, *place) for place in [(40, 32), (120, 120)]]
    assert tinted[0] != plain[0]
    assert tinted[1] == plain[1]
    assert plain[1][3] == 255

    page.get_by_label("Cut-off").fill("0.25")
    expect(page.locator(".facts dl")).to_contain_text("2 regions, 0.002 mm²")
    stops = {"a 1": (40, 32), "a 2": (120, 120), "a 3": (30, 120), "b 1": (96, 48), "b 2": (24, 120)}
    for stop, centre in stops.items():
        go_on(page, stop)
        assert view(page)[:2] == pytest.approx(centre)
    page.reload()
    expect_stop(page, "b 2")
    expect(page.locator("output")).to_have_text("0.25")
    page.get_by_role("button", name="Reset").click()
    expect(page.locator(".facts dl")).to_contain_text("1 region")


def test_n_passes_only_plainly_negative_slides_however_fast_it_comes(tmp_path, visit):
    scores = {"a": 0.9, "b": 0.8, "c": 0.7, "d": 0.1}
    slides = [(write_case(tmp_path, name), heat((2, 2, 8, 6, score)), {}) for name, score in scores.items()]
    flags = {"e": "no tissue", "f": "unlike the training data"}
    slides += [(write_case(tmp_path, key), heat(), {"needs_review": True, "reason": why}) for key, why in flags.items()]
    page = at_cut_off(visit(write_results(tmp_path / "results", slides)))
    calls = [*(f"needs review · {why}" for why in flags.values()), *(f"positive · 0.{tenth}0" for tenth in "987")]
    expect(page.locator("[role=option] small")).to_have_text([*calls, "negative · 0.10"])
    expect(page.locator(".facts")).to_contain_text("needs review")
    expect(page.locator(".facts")).not_to_contain_text("negative")
    go_on(page, "f 0")
    go_on(page, "a 1")
    look(page)
    for _ in range(3):
        page.keyboard.press("n")
    expect_stop(page, "b 1")
    page.keyboard.press("n")
    expect(page.get_by_role("alert")).to_contain_text("the region had only just appeared")
    page.get_by_label("Cut-off").fill("0.75")
    expect_stop(page, "b 0")
    go_on(page, "b 1")
    go_on(page, "c 0")  # the model calls it positive, though it has no region at this cut-off
    go_on(page, "d 0")
    expect(page.get_by_role("alert")).to_contain_text("no region is left")
    for stop in ("c 0", "b 1"):
        page.keyboard.press("p")
        expect_stop(page, stop)


def test_annotations_that_are_no_classes_show_as_their_files_name_them(tmp_path, visit):
    named = write_case(tmp_path, "a", (TARGET, 10, 10, 50, 50), ("Nerve", 100, 100, 120, 120))
    masked, mask = write_case(tmp_path, "b"), np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    mask[40:80, 40:100] = 200
    (tmp_path / "truth/b.xml").unlink()
    Image.fromarray(mask).save(tmp_path / "truth/b.png")
    results = write_results(tmp_path / "results", [(named, heat(), {}), (masked, heat(), {})])
    page = at_cut_off(visit(results, annotations=tmp_path / "truth"))
    expect(page.locator(".stops li")).to_have_text([f"annotated {TARGET}0.0016 mm²", "annotated nerve0.0004 mm²"])
    page.keyboard.press("ArrowRight")
    expect(page.locator(".stops li")).to_have_text(["annotated value_2000.0024 mm²"])
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_tiled_slide_shows_its_annotations(tmp_path, visit):
    slide = write_case(tmp_path, "a", ("g3", 10, 100, 50, 140))
    raypath.run_tile(slide, tmp_path / "tiles", annotations=tmp_path / "truth", slide_mpp=2, mpp=2, size=64)
    page = visit(tmp_path / "tiles")
    expect(page.locator(".stops li")).to_have_text(["g30.0064 mm²"])
    go_on(page, "a 1")
    assert view(page)[:2] == pytest.approx((60, 240))


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_a_diagnosed_slide_shows_its_probabilities_and_leads_to_the_tiles_with_attention(tmp_path, visit):
    page = visit(diagnosed_study(tmp_path).model)
    expect(page.locator(".facts dl")).to_contain_text(
        re.compile(r"Calltumornormal0\.\d+tumor0\.\d+.*for tumor1 region")
    )
    go_on(page, f"{page.locator('.facts h2').inner_text()} 1")
    assert view(page)[:2] == pytest.approx([160, 96])
