import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from sklearn.metrics import roc_auc_score

import raypath
from raypath.models.exposure import Seen
from raypath.tasks.segment import rereading
from tests.support.headlines import assert_numbers_agree
from tests.support.segment_results import heat, metrics_of, write_case, write_results
from tests.support.studies import rows, write_rows

TARGET = "Cribriform"
# A slide's outlines in pixels, its heatmap in cells of 8 px, its fold, and its two members' scores.
STUDY = {
    "a": ([(TARGET, 8, 8, 44, 40), (TARGET, 100, 100, 120, 120)], [(1, 1, 5, 5, 0.9)], 1, (0.9, 0.1)),
    "b": ([("G3", 70, 70, 110, 110)], [(10, 10, 12, 12, 0.6), (1, 1, 2, 2, 0.95)], 1, (0.2, 0.3)),
    "c": ([(TARGET, 0, 0, 16, 16)], [(0, 0, 2, 2, 0.4)], 2, (0.5, 0.5)),
    "d": ([("ignore", 0, 0, 80, 80)], [(2, 2, 6, 6, 0.99)], 3, (0.5, 0.5)),
}


def write_study(folder):
    slides = []
    for name, (outlines, boxes, fold, scores) in STUDY.items():
        singles = [{"member": f"{fold}{n}", "score": s, "score_unfiltered": s} for n, s in enumerate(scores)]
        given = {"model_fold": fold, "singles": singles, "cohort": "north" if name < "c" else "south"}
        given |= {"needs_review": True, "reason": "unlike the training data"} if name == "c" else {}
        slides.append((write_case(folder, name, *outlines), heat(*boxes), given))
    return slides


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segments")
    slides = [*write_study(folder), *((write_case(folder, name), heat((0, 0, 9, 9, 1)), {}) for name in "ef")]
    (folder / "truth/e.xml").unlink()
    (folder / "truth/f.xml").write_text("<ASAP_Annotations><Annot")
    results = write_results(folder / "results", slides, failed=["g"])
    return raypath.run_evaluate(results, folder / "out", truth=folder / "truth")


def test_scores_are_those_worked_out_by_hand(scored):
    metrics = metrics_of(scored.out)
    assert metrics["dice"] == pytest.approx(2 * 32 * 32 / (36 * 32 + 400 + 256 + 32 * 32 + 256 + 64))
    assert metrics["auc"] == 3 / 4  # positive slides score 0.9 and 0.4, negative ones 0.6 and 0
    assert metrics["auc_unfiltered"] == 2 / 4  # the 0.6 becomes 0.95
    assert (metrics["sensitivity"], metrics["specificity"]) == (0.5, 0.5)
    for key, expected in {"froc": [(1, 0), (1, 1), (2, 1)], "froc_unfiltered": [(1, 1), (1, 2), (2, 2)]}.items():
        points = {p["cutoff"]: (p["sensitivity"] * 3, p["false_positives_per_slide"] * 4) for p in metrics[key]}
        assert [points[cutoff] for cutoff in (0.7, 0.5, 0.4)] == expected
    assert [fold["auc"] for fold in metrics["folds"].values()] == [1, None, None]
    assert metrics["folds"]["3"]["auc_reason"].startswith("no slide holds the target")
    assert metrics["cohorts"]["north"]["auc_unfiltered"] == 0
    first = rows(scored.out / "table3.csv")[0]
    assert [float(first[key]) for key in ("ensemble", "single_mean", "single_sd")] == pytest.approx([0, 0.5, 0.5**0.5])
    assert scored.summary.startswith("AUC 0.750")
    assert_numbers_agree(scored)
    assert "AUC 0.750" in (scored.out / "plots/roc.svg").read_text()


def test_a_notebook_shows_the_table_and_the_report_with_the_users_text_as_text(scored):
    shown = BeautifulSoup(replace(scored, notes=["<b>007</b>"])._repr_html_(), "html.parser")
    assert shown.strong.text == scored.summary
    assert [item.text[:10] for item in shown.select("li")] == [f"f: {scored.problems[0].message}"[:10], "<b>007</b>"]
    header, *cells = ([cell.text for cell in row.select("th, td")] for row in shown.select("tr"))
    written = rows(scored.out / "slides.csv")
    assert header == list(written[0])
    assert [row[0] for row in cells] == [row["slide_id"] for row in written]
    assert cells[0][header.index("dice")] == f"{float(written[0]['dice']):.4f}"
    assert shown.iframe["srcdoc"] == (scored.out / "report.html").read_text()
    assert "allow-scripts" not in shown.iframe["sandbox"]


def test_diagnoses_alone_give_the_scores_by_slide_and_no_dice(tmp_path, no_charts):
    results = write_results(tmp_path / "results", write_study(tmp_path))
    truth = tmp_path / "diagnoses.csv"
    truth.write_text("Reported in May\nSlide ID;Label\na;Cribriform\nb;NEG\nc;yes\nd;0\n")
    outcome = raypath.run_evaluate(results, tmp_path / "out", truth=truth)
    metrics = metrics_of(outcome.out)
    assert metrics["auc"] == roc_auc_score([1, 0, 1, 0], [0.9, 0.6, 0.4, 0.99])
    assert (metrics["sensitivity"], metrics["specificity"]) == (0.5, 0)
    assert (metrics["dice"], metrics["dice_reason"]) == (None, "no positive slide has outlines")
    assert metrics["false_regions_per_slide"] == 1  # of the negative slides. On the others nobody can tell
    assert [row["false_regions"] for row in rows(outcome.out / "slides.csv")] == ["", "2", "", "1"]
    assert {row["slide_id"] for row in rows(outcome.out / "rereading/key.csv")} == {"b", "d"}

    truth.write_text("slide_id,label\na,4+4\nb,negative\n")
    with pytest.raises(raypath.UsageError, match=r"whether the slide holds g4_cribriform, but there is 4\+4"):
        raypath.run_evaluate(results, tmp_path / "out", truth=truth)


def test_diagnoses_may_be_written_as_a_laboratory_writes_them(tmp_path, no_charts):
    results = write_results(tmp_path / "results", write_study(tmp_path))
    truth = tmp_path / "truth.csv"
    truth.write_text("slide_id,label\nA.tiff,Cribriform\nb.png,Benign\nC,present\n")
    out = raypath.run_evaluate(results, tmp_path / "out", truth=truth).out
    assert [row["truth"] for row in rows(out / "slides.csv")] == ["true", "false", "true", ""]

    glands = {"classes": ["other", "gland"], "target": "gland"}
    truth.write_text("slide_id,label\na,positive\nb,benign\n")
    with pytest.raises(raypath.UsageError, match="whether the slide holds gland, but there is benign"):
        raypath.run_evaluate(results, tmp_path / "glands", truth=truth, settings=glands)


def test_compared_results_each_have_their_scores_and_their_doubts_told(tmp_path, no_charts):
    (slide, heatmap, given), *_ = write_study(tmp_path)
    first = write_results(tmp_path / "first", [(slide, heatmap, given)])
    flagged = given | {"needs_review": True, "reason": "blurred"}
    second = write_results(tmp_path / "second", [(slide, heat((1, 1, 3, 3, 0.9)), flagged)])
    outcome = raypath.run_evaluate([first, second], tmp_path / "out", truth=tmp_path / "truth")
    true_px = 36 * 32 + 400
    assert f"first: Dice {2 * 1024 / (true_px + 1024):.3f}" in outcome.summary
    assert f"second: Dice {2 * 256 / (true_px + 256):.3f}" in outcome.summary
    (note,) = (note for note in outcome.notes if "flagged for review" in note)
    assert note.endswith("(In second.)")


def test_outlines_overrule_diagnoses_and_an_unoutlined_positive_leaves_dice_alone(tmp_path, no_charts):
    results = write_results(tmp_path / "results", write_study(tmp_path))
    table = [("a", "truth/a.xml", "negative"), ("b", "", "negative"), ("c", "", "positive"), ("d", "", "3+3")]
    truth = write_rows(tmp_path / "truth.csv", [{"slide_id": s, "annotation": a, "label": d} for s, a, d in table])
    metrics = metrics_of(raypath.run_evaluate(results, tmp_path / "out", truth=truth).out)
    assert [metrics[key] for key in ("slides", "positive_slides", "annotations", "unannotated")] == [3, 2, 2, 1]
    assert metrics["dice"] == pytest.approx(2 * 32 * 32 / (36 * 32 + 400 + 32 * 32 + 256 + 64))
    assert metrics["froc"][-1]["false_positives_per_slide"] == 1 / 2


def test_what_is_left_out_is_counted_and_loses_nothing_else(scored):
    metrics, slides = metrics_of(scored.out), rows(scored.out / "slides.csv")
    assert [metrics[key] for key in ("slides", "unannotated", "slides_failed", "failed_in_predict")] == [4, 1, 1, 1]
    assert [(row["status"], row["scored"]) for row in slides[3:]] == [
        ("ok", "true"),
        ("ok", "false"),
        *[("failed", "false")] * 2,
    ]
    assert scored.exit_status == 3


def test_a_flagged_slide_is_not_called_negative(scored):
    page = (scored.out / "report.html").read_text()
    said = re.findall(r"<tr><td[^>]*>c</td>.*|<figcaption>c:.*", page)
    assert len(said) == 2
    assert all("needs review" in one and "unlike the training data" in one and "negative" not in one for one in said)
    assert "1 slide needs review" in scored.summary


def test_crops_are_centred_on_the_errors_and_tell_nothing(scored):
    key = rows(scored.out / "rereading/key.csv")
    assert sorted((r["slide_id"], float(r["x"]), r["kind"], r["initial_label"]) for r in key) == [
        ("a", 110, "false_negative", "g4_cribriform"),
        ("b", 12, "false_positive", "other"),
        ("b", 88, "false_positive", "g3"),
        ("c", 8, "false_negative", "g4_cribriform"),
    ]
    crops = sorted((scored.out / "rereading/crops").iterdir(), key=lambda path: (path.stat().st_mtime_ns, path.name))
    assert [path.stem for path in crops] == [row["crop_id"] for row in key] == sorted(row["crop_id"] for row in key)
    for path, row in zip(crops, key, strict=True):
        with Image.open(path) as crop, Image.open(scored.out.parent / f"slides/{row['slide_id']}.png") as slide:
            start = 256 - int(float(row["x"]))
            assert np.abs(np.array(crop, int)[start : start + 160, start : start + 160] - np.array(slide)).mean() < 3


def test_overlays_colour_the_right_places(scored):
    def tint(slide_id, at):
        with Image.open(scored.out / f"overlays/{slide_id}.jpg") as image:
            drawn = np.array(image.crop((0, 0, 448, 448)).resize((160, 160)), float)
        with Image.open(scored.out.parent / f"slides/{slide_id}.png") as image:
            return (2 * drawn - np.array(image).mean(2, keepdims=True))[at - 4 : at + 4, at - 4 : at + 4].mean((0, 1))

    found = [tint("a", 24), tint("b", 88), tint("a", 110)]
    assert np.abs(np.array(found) - [(0, 158, 115), (230, 159, 0), (0, 114, 178)]).max() < 20


def test_moved_slides_masks_and_a_cap_on_crops(tmp_path, no_charts, monkeypatch):
    monkeypatch.setattr(rereading, "MAX_CROPS", 2)
    slides = [(write_case(tmp_path, n), heat((0, 0, 2, 2, 1), (9, 0, 11, 2, 1), (9, 9, 11, 11, 1)), {}) for n in "ab"]
    results = write_results(tmp_path / "results", slides)
    shutil.move(tmp_path / "slides", tmp_path / "moved")
    mask = np.zeros((160, 160), np.uint8)
    mask[:13, :16], mask[13:15, :16], mask[150:, 150:] = 4, 255, 4
    Image.fromarray(mask).save(tmp_path / "mask.png")
    table = [{"slide_id": name, "path": "moved/a.png", "annotation": "mask.png"} for name in "ab"]
    truth = write_rows(tmp_path / "truth.csv", table)
    with pytest.raises(raypath.UsageError, match=r"No slide could be scored.*mask_values"):
        raypath.run_evaluate(results, tmp_path / "out", truth=truth)
    settings = ["mask_values={0: other, 4: g4_fused}", "target=g4_fused"]
    outcome = raypath.run_evaluate(results, tmp_path / "out", truth=truth, settings=settings)
    assert outcome.metrics["dice"] == pytest.approx(2 * 208 / (308 + 3 * 256 - 32))
    assert "the model's g4_cribriform against annotated g4_fused" in outcome.summary
    assert [(one.slide_id, "not the file that was predicted" in one.message) for one in outcome.problems] == [
        ("b", True)
    ]
    assert {row["kind"] for row in rows(tmp_path / "out/rereading/key.csv")} == {"false_positive", "false_negative"}
    assert len(list((tmp_path / "out/rereading/crops").iterdir())) == 2
    write_rows(truth, [{"slide_id": "a", "annotation": r"C:\masks\a.png"}])
    with pytest.raises(raypath.UsageError, match="a path on Windows"):
        raypath.run_evaluate(results, tmp_path / "other", truth=truth, settings=settings)


def test_a_tiled_dataset_is_the_same_truth_as_its_files(tmp_path, no_charts):
    path = write_case(tmp_path, "a", ("G3", 8, 8, 44, 40), (TARGET, 0, 100, 20, 120), ("ignore", 60, 20, 150, 90))
    settings = {"class_map": {"g3": "g4_cribriform", "cribriform": "g3"}, "tissue.method": "none"}
    options = {"recipe": "cribriform", "settings": settings, "mpp": 2, "size": 32, "slide_mpp": 1}
    raypath.run_tile(path, tmp_path / "tiles", annotations=tmp_path / "truth", **options)
    results = write_results(tmp_path / "results", [(path, heat((1, 1, 12, 5, 1)), {})], settings=settings)
    outcome = raypath.run_evaluate(results, tmp_path / "out", truth=tmp_path / "tiles")
    assert outcome.metrics["dice"] == pytest.approx(2 * 36 * 32 / (36 * 32 + 88 * 32 - 36 * 20))


def test_leaks_are_refused(tmp_path):
    slides = write_study(tmp_path)
    table = [{"slide_id": name, "annotation": f"truth/{name}.xml", "patient_id": "P1"} for name in STUDY]
    truth = write_rows(tmp_path / "truth.csv", table)
    seen = Seen.of([[{"core_id": "x", "slide_id": "x", "patient_id": "p1"}]], [[]]).to_json()
    write_rows(tmp_path / "splits.csv", [{"slide_id": name, "fold": fold} for fold, name in enumerate(STUDY)])
    for cause, results in {
        "found 1 slide from": write_results(tmp_path / "x", [(*slides[0][:2], {"exposure": "trained"})]),
        r"found 4 slides from .* trained on \(P1\)": write_results(tmp_path / "y", slides, seen=seen),
        r"patients that it is scored on \(P1\)": write_results(tmp_path / "z", slides, splits="../splits.csv"),
    }.items():
        with pytest.raises(raypath.UsageError, match=cause):
            raypath.run_evaluate(results, tmp_path / "out", truth=truth)


def test_a_model_is_not_scored_against_its_own_outlines_nor_with_no_result(tmp_path):
    results = write_results(tmp_path / "results", write_study(tmp_path))
    shutil.copytree(tmp_path / "truth", results / "asap")
    with pytest.raises(raypath.UsageError, match="scored against itself"):
        raypath.run_evaluate(results, tmp_path / "out", truth=results / "asap")
    with pytest.raises(raypath.UsageError, match=r"All 2 slides failed: It is empty\."):
        raypath.run_evaluate(write_results(tmp_path / "none", [], "ab"), tmp_path / "out", truth=tmp_path / "truth")


def test_results_are_pooled_or_compared(tmp_path, no_charts):
    slides, truth = write_study(tmp_path), tmp_path / "truth"
    halves = [write_results(tmp_path / "x", slides[:2]), write_results(tmp_path / "y", slides[2:])]
    assert raypath.run_evaluate(halves, tmp_path / "pooled", truth=truth).metrics["auc"] == 0.75
    blank = write_results(tmp_path / "blank", [(path, heat(), {}) for path, _, _ in slides[:2]])
    raypath.run_evaluate([halves[0], blank], tmp_path / "both", truth=truth)
    assert {name: one["auc"] for name, one in metrics_of(tmp_path / "both")["results"].items()} == {
        "x": 1,
        "blank": 0.5,
    }


def kappa_by_hand(first, second):
    """Cohen's formula, for two arrays of yes and no."""
    observed = np.mean(first == second)
    by_chance = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    return (observed - by_chance) / (1 - by_chance)


def test_raters_against_each_other_and_the_model(tmp_path):
    rng = np.random.default_rng(0)
    peaks = rng.random(12).round(2)
    calls = {rater: peaks + rng.normal(0, 0.2, 12) > 0.5 for rater in "xyz"}
    slides, table = [], []
    for slide, (first, second) in enumerate(peaks.reshape(6, 2)):
        path = write_case(tmp_path, f"s{slide}", ("yellow", 8, 8, 40, 40), ("yellow", 80, 80, 120, 120))
        slides.append((path, heat((2, 2, 3, 3, first), (11, 11, 12, 12, second), (5, 0, 9, 9, 1)), {}))
        for region in (0, 1):
            labels = {rater: "cribriform" if one[2 * slide + region] else "G3" for rater, one in calls.items()}
            table.append({"slide_id": f"s{slide}", "region": region + 1, **labels})
    results, raters = write_results(tmp_path / "results", slides), write_rows(tmp_path / "raters.csv", table)
    raypath.run_evaluate(results, tmp_path / "out", truth=tmp_path / "truth", raters=raters)
    metrics = metrics_of(tmp_path / "out")
    found = metrics["raters"]
    assert found["kappa"] == pytest.approx(np.mean([kappa_by_hand(calls[a], calls[b]) for a, b in ("xy", "xz", "yz")]))
    for name, cutoff in {"sensitivity_highest": 0.1, "sensitivity_95": 0.3, "stored": 0.5}.items():
        expected = np.mean([kappa_by_hand(peaks >= cutoff, one) for one in calls.values()])
        assert found["model"][name]["kappa"] == pytest.approx(expected)
    votes = sum(calls.values())
    assert found["model"]["stored"]["called"][10] == ((votes == 3) & (peaks >= 0.5)).sum()
    assert found["model"]["stored"]["not_called"][0] == ((votes == 0) & (peaks < 0.5)).sum()
    assert (metrics["only_rated"], metrics["auc"], metrics["dice"]) == (6, None, None)
