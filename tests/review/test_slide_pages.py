import pytest
from playwright.sync_api import expect
from sklearn.metrics import cohen_kappa_score

import raypath
from raypath.review.desk import Desk
from raypath.review.requests import Reading
from tests.review.driving import colour_at, logged, saving, view
from tests.review.outputs import write_evaluation
from tests.support.segment_results import heat, write_case, write_results
from tests.support.studies import rows

TARGET = "g4_cribriform"
ERRORS = [("false_positive", "g3"), ("false_positive", "other"), ("false_negative", TARGET), ("false_positive", "g3")]


def test_a_biopsy_shows_its_heatmap_regions_and_annotations(tmp_path, visit):
    slides = [
        (write_case(tmp_path, "a", (TARGET, 10, 100, 50, 140)), heat((2, 2, 8, 6, 0.9), (14, 14, 16, 16, 0.3)), {}),
        (write_case(tmp_path, "b"), heat((10, 4, 14, 8, 0.7)), {}),
    ]
    page = visit(write_results(tmp_path / "results", slides), annotations=tmp_path / "truth")
    expect(page.locator(".stops li")).to_have_text(["peak 0.900.0015 mm²", f"annotated {TARGET}0.0016 mm²"])
    page.wait_for_load_state("networkidle")
    tinted = [colour_at(page, *place) for place in [(40, 32), (120, 120)]]
    page.keyboard.press("h")
    plain = [colour_at(page, *place) for place in [(40, 32), (120, 120)]]
    assert (tinted[0] != plain[0], tinted[1], plain[1][3]) == (True, plain[1], 255)

    page.get_by_label("Cut-off").fill("0.25")
    expect(page.locator(".facts dl")).to_contain_text("2 regions, 0.002 mm²")
    for centre in [(40, 32), (120, 120), (30, 120)]:
        page.keyboard.press("n")
        assert view(page)[:2] == pytest.approx(centre)
    page.keyboard.press("n")
    expect(page.locator(".stops [aria-current=true]")).to_contain_text("peak 0.70")
    assert view(page)[:2] == pytest.approx((96, 48))


def test_a_tiled_slide_shows_its_annotations(tmp_path, visit):
    slide = write_case(tmp_path, "a", ("g3", 10, 100, 50, 140))
    raypath.run_tile(slide, tmp_path / "tiles", annotations=tmp_path / "truth", slide_mpp=2, mpp=2, size=64)
    page = visit(tmp_path / "tiles")
    expect(page.locator(".stops li")).to_have_text(["g30.0064 mm²"])
    view(page)
    page.keyboard.press("n")
    assert view(page)[:2] == pytest.approx((60, 240))


def test_blind_reading_tells_the_browser_nothing(tmp_path, visit):
    crops = write_evaluation(tmp_path, ERRORS)
    page, answers = visit(tmp_path), []
    expect(page.get_by_role("heading", level=2)).to_have_text("Crop 1")
    page.on("response", lambda response: answers.append(response))
    page.reload()
    expect(page.get_by_role("heading", level=2)).to_have_text("Crop 1")
    saving(page, "7", "3", "4", "2", "Space", "0", "1", "u", "5", "0", "2", "u")
    expect(page.locator(".progress")).to_have_text("2 of 4 crops read")
    given = [(one["first"], one["second"], one["confidence"]) for one in logged(tmp_path)]
    assert given == [(TARGET, "g4_fused", 4), ("g3", None, 0), ("g4_complex_fused", None, 2), (None, None, None)]
    assert len({one["crop_id"] for one in logged(tmp_path)} & set(crops)) == 3

    page.get_by_role("button", name="Export").click()
    expect(page.get_by_role("dialog")).to_contain_text("2 of 4 crops read, by 1 reader")
    texts = [one.text() for one in answers if "json" in one.headers.get("content-type", "")]
    assert len(texts) > 4
    assert not [word for word in ("false_", "secret", "initial", "kind") if word in "".join(texts)]
    api = next(one.url for one in answers if "/api/crops" in one.url)
    for url in (api.split("api/")[0] + "report.html", api.replace("crops?", "download?name=readings.csv&")):
        assert page.request.get(url).status == 404


def test_the_blind_report_has_the_confusion_table_and_kappa(tmp_path):
    crops, desk = write_evaluation(tmp_path, ERRORS), Desk(tmp_path)
    firsts = {"ann": [TARGET, "other", TARGET, "g3"], "bob": ["g3", "other", "g4_fused", "g3"]}
    for reviewer, labels in firsts.items():
        for crop_id, first in zip(crops, labels, strict=True):
            desk.blind.save(Reading(reviewer=reviewer, crop_id=crop_id, first=first, confidence=3))
    orders = [[crop["crop_id"] for crop in desk.blind.queue(name)["crops"]] for name in firsts]
    assert orders[0] != orders[1]
    assert not any(crop["first"] for crop in desk.blind.queue("cy")["crops"])

    raypath.export_review(tmp_path)
    table = {row.pop("initial annotation"): row for row in rows(tmp_path / "review/confusion.csv")}
    counts = {(was, now): int(n) for was, row in table.items() for now, n in row.items() if n != "0"}
    assert counts == {
        ("g3", "g3"): 3,
        ("g3", TARGET): 1,
        ("other", "other"): 2,
        (TARGET, TARGET): 1,
        (TARGET, "g4_fused"): 1,
    }
    kappa = cohen_kappa_score(*firsts.values())
    assert float(rows(tmp_path / "review/kappa.csv")[0]["κ"]) == pytest.approx(kappa)
    report = (tmp_path / "review/report.html").read_text()
    assert all(words in report for words in ("1 of 6 (17%)", "1 of 2 (50%)", f"between readers is {kappa:.2f}"))
    assert "a confidence from 0 to 4. 4 of 4 crops read, by 2 readers." in report


def test_a_job_with_nothing_to_review_leads_to_its_report(tmp_path, visit):
    write_evaluation(tmp_path, [])
    page = visit(tmp_path)
    link = page.get_by_role("link", name="Open the report").get_attribute("href")
    page.goto(link)
    assert page.title() == "The report"
    with pytest.raises(raypath.UsageError, match="takes no answers"):
        raypath.export_review(tmp_path)
