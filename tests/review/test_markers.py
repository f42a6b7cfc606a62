import json
import shutil
import zipfile
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import openpyxl
import pandas as pd
import pytest

import raypath
from raypath.errors import UsageError
from raypath.review.open_review import OpenReview
from raypath.review.requests import GridEdit, ThresholdChoice
from tests.review.driving import HTML_ID, answer
from tests.review.stained import KI67, apply_corrections, by_core, choose, rule
from tests.support.studies import rows

SCORES = ["h_score", "positive_percent", "dab_fraction"]
OTHER_THRESHOLDS = [0.29, 0.57, 0.83]  # each cuts through a grade's cells, and two are not exact as floats × 100


@pytest.fixture
def review(scored):
    with closing(OpenReview(scored)) as opened:
        yield opened


def finals(out):
    raypath.export_review(out)
    return by_core(out / "review/final.csv")


def ki67_of(out, patient_id):
    return pd.read_csv(out / "review/patients.csv", index_col="patient_id").loc[patient_id]


def rescore_ki67(block, out, **settings):
    return raypath.run_ihc(block / "ki67.svs", out, settings=settings, overwrite=True)


def test_with_no_answers_the_export_is_the_job_s_tables(review, scored):
    assert review.views() == ["markers", "cores", "grids"]
    review.export()
    for name in ("patients.csv", "patients_long.csv"):
        assert (scored / "review" / name).read_bytes() == (scored / name).read_bytes()
    ours, jobs = (pd.read_csv(scored / name)[SCORES] for name in ("review/final.csv", "cores.csv"))
    pd.testing.assert_frame_equal(ours, jobs, check_exact=True)


def test_chosen_thresholds_give_what_the_job_gives_with_them_and_only_to_their_marker(
    review, scored, stained_block, tmp_path
):
    before = {path: path.read_bytes() for path in scored.rglob("*") if path.is_file() and "review" not in path.parts}
    choose(review, "ann", KI67, OTHER_THRESHOLDS)
    final = finals(scored)
    rescore_ki67(stained_block.folder, tmp_path / "again", thresholds=OTHER_THRESHOLDS)

    first, again = by_core(scored / "cores.csv"), by_core(tmp_path / "again/cores.csv")
    for core_id, core in (first | again).items():
        assert [final[core_id][name] for name in SCORES] == [core[name] for name in SCORES]
    assert all(again[core_id]["h_score"] != first[core_id]["h_score"] for core_id in again)
    assert [float(final["ki67_r01c01"][f"threshold_{grade}"]) for grade in "123"] == OTHER_THRESHOLDS
    assert final["ki67_r01c01"]["thresholds_by"] == "ann"
    assert final["er_r01c01"]["thresholds_by"] == ""
    assert all(path.read_bytes() == content for path, content in before.items())


def test_the_last_thresholds_count_and_only_their_author_undoes_them(review):
    marker = review.markers.markers.all[KI67]
    choose(review, "ann", KI67, OTHER_THRESHOLDS)
    choose(review, "bob", KI67, [0.1, 0.2, 0.3])
    choose(review, "ann", KI67, OTHER_THRESHOLDS)  # the same request, sent again
    assert review.markers.thresholds.choice(marker).overruled == [{"reviewer": "ann", "thresholds": OTHER_THRESHOLDS}]
    for reviewer, standing in (("cat", "bob"), ("Bob", "ann")):
        review.markers.choose(ThresholdChoice(reviewer=reviewer, marker=KI67, choice_id="1", undone=True))
        assert review.markers.thresholds.choice(marker).reviewer == standing


def test_several_reviewers_scores_reach_the_patient(review, scored):
    for reviewer, h_score in (("ann", 10), ("bob", 20), ("cat", 300)):
        rule(review, reviewer, "ki67_r01c01", h_score=h_score)
    rule(review, "ann", "ki67_r01c03", excluded=True, comment=HTML_ID)
    rule(review, "ann", "ki67_r02c01", excluded=True)
    rule(review, "bob", "ki67_r02c01", positive_percent=5)
    rule(review, "bob", "ki67_r01c02", comment="only a comment")
    final = finals(scored)

    assert [final["ki67_r01c01"][name] for name in SCORES] == ["20.0", "", ""]
    assert final["ki67_r01c01"]["score_answers"] == "ann: h_score 10; bob: h_score 20; cat: h_score 300"
    assert final["ki67_r01c01"]["machine_h_score"] == by_core(scored / "cores.csv")["ki67_r01c01"]["h_score"]
    sources = [final[f"ki67_{name}"]["score_source"] for name in ("r01c01", "r01c02", "r01c03", "r02c01")]
    assert sources == ["review", "machine", "excluded", "disputed"]
    assert final["ki67_r01c03"]["score_comments"] == f"ann: {HTML_ID}"

    first = ki67_of(scored, "P1")
    assert first["ki67_tumor_h_score"] == pytest.approx((20 + float(final["ki67_r01c02"]["h_score"])) / 2, abs=0.01)
    assert first["ki67_tumor_positive_percent"] == float(final["ki67_r01c02"]["positive_percent"])
    assert pd.isna(first["ki67_normal_h_score"])
    assert pd.isna(ki67_of(scored, "P2")["ki67_tumor_h_score"])
    header, row, _ = openpyxl.load_workbook(scored / "review/patients.xlsx").active.values
    assert row[header.index("ki67_tumor_h_score")] == first["ki67_tumor_h_score"]


def test_qupaths_grids_are_the_jobs_with_the_reviewed_scores(review, scored):
    rule(review, "ann", "ki67_r01c01", h_score=7)
    rule(review, "ann", "ki67_r01c02", excluded=True)
    review.export()
    with zipfile.ZipFile(scored / "review/qupath.zip") as archive:
        assert sorted(archive.namelist()) == sorted(f"qupath/{path.name}" for path in (scored / "qupath").iterdir())
        ours = pd.read_table(archive.open("qupath/ki67.qptma"), skiprows=5)
    expected = pd.read_table(scored / "qupath/ki67.qptma", skiprows=5)
    expected.loc[[0, 1], "raypath h_score"] = [7, float("nan")]
    columns = ["Core name", "X", "Y", "Case ID", "raypath tissue_class", "raypath h_score"]
    pd.testing.assert_frame_equal(ours[columns], expected[columns])
    assert ours["raypath score_source"][:3].tolist() == ["review", "excluded", "machine"]


def test_a_class_on_the_he_overrules_the_map_but_not_the_section_s_own(review, scored):
    answer(review, "ann", {"he_r01c02": "normal", "er_r01c02": "exclude", "he_r01c01": "exclude"})
    answer(review, "ann", {"he_r02c02": "tumor", "er_r02c02": "tumor", "he_r02c03": "tumor", "ki67_r02c03": "normal"})
    final = finals(scored)
    found = {core_id: (core["tissue_class"], core["tissue_class_source"]) for core_id, core in final.items()}
    assert found["ki67_r01c01"] == ("tumor", "map")
    assert found["ki67_r01c02"] == ("normal", "other section")
    assert found["ki67_r02c02"] == ("tumor", "other section")
    assert found["ki67_r02c03"] == ("normal", "review")
    assert final["er_r01c02"]["score_source"] == "excluded"
    assert ki67_of(scored, "P1")["ki67_tumor_h_score"] == float(final["ki67_r01c01"]["h_score"])
    assert ki67_of(scored, "P1")["ki67_normal_punches_scored"] == 2


def test_answers_outlast_the_job_but_never_go_to_another_scan_or_compartment(stained_block, tmp_path):
    out = tmp_path / "out"
    shutil.copy(stained_block.folder / "ki67.svs", tmp_path)
    rescore_ki67(tmp_path, out, cells="tumor")  # Apply must keep that
    with closing(OpenReview(out)) as review:
        rule(review, "ann", "ki67_r01c01", h_score=7)
        rule(review, "ann", "ki67_r01c02", excluded=True)
        rule(review, "ann", "ki67_r01c03", h_score=9)
        choose(review, "ann", 0, OTHER_THRESHOLDS)
        review.grids.edit(GridEdit(reviewer="ann", slide_id="ki67", put=[{"action": "remove", "core": "r01c03"}]))
        apply_corrections(review)
    final = finals(out)
    assert [final[f"ki67_r01c0{column}"]["h_score"] for column in "123"] == ["7.0", "", ""]
    assert final["ki67_r02c01"]["thresholds_by"] == "ann"
    assert by_core(out / "cores.csv")["ki67_r01c01"]["counted"] == "tumor"
    assert [row["answer"] for row in rows(out / "review/refused.csv")] == ["h_score 9"]

    rescore_ki67(tmp_path, out, compartment="cytoplasm")
    final = finals(out)
    assert [final[f"ki67_r01c0{column}"]["score_source"] for column in "12"] == ["machine", "excluded"]
    assert final["ki67_r02c01"]["thresholds_by"] == ""

    shutil.copy(stained_block.folder / "er.svs", tmp_path / "ki67.svs")
    rescore_ki67(tmp_path, out)
    notes = " ".join(raypath.export_review(out).notes)
    final = rows(out / "review/final.csv")
    assert {(core["score_source"], core["thresholds_by"]) for core in final} == {("machine", "")}
    assert "a core of another scan" in notes
    assert "they were chosen on other scans" in notes


def test_a_table_of_cores_that_has_lost_a_row_is_refused(scored):
    lines = (scored / "cores.csv").read_bytes().splitlines(keepends=True)
    (scored / "cores.csv").write_bytes(b"".join(lines[:-1]))
    with pytest.raises(UsageError, match="no longer lists the cores"):
        raypath.export_review(scored)


def test_the_routes_are_guarded_and_a_wrong_request_saves_nothing(review, scored):
    saved = (scored / "review/answers.jsonl").read_bytes()
    with raypath.serve_review(scored, reviewer="ann") as served:
        link = urlsplit(served.link)
        ours = link.query.removeprefix("token=")

        def status(name, body=None, token=ours, version=review.results.version, **headers):
            name, _, query = name.partition("?")
            content = body and json.dumps({"reviewer": "ann"} | body)
            with closing(HTTPConnection(link.hostname, link.port)) as connection:
                address = f"/{token}/api/{name}?version={version}&{query}"
                connection.request("POST" if body else "GET", address, content, headers)
                return connection.getresponse().status

        def score(**fields):
            return {"answers": [{"core_id": "er_r01c01", "h_score": 1}, {"core_id": "er_r01c02"} | fields]}

        choice = {"marker": 0, "choice_id": "1", "thresholds": [0.1, 0.2, 0.3]}
        tried = "scores?marker=0&moderate=0.4&strong=0.6&weak="
        reads = ["markers", "cells?id=er_r01c01", "rulings?scores=0&classes=0", f"{tried}0.2"]
        for request in [*((name,) for name in reads), ("scores", score()), ("thresholds", choice)]:
            assert status(*request, token="wrong") == 403
            assert status(*request, Origin="null") == 403
            assert status(*request, version="old") == 409
        assert [status(name) for name in reads] == [200] * 4
        assert [status(tried + weak) for weak in ("nan", "0", "0.4", "x", "1e99")] == [400] * 5
        assert [status(f"cells?id={name}") for name in ("he_r01c01", "../run.json")] == [404] * 2
        for wrong in ({"h_score": 301}, {"h_score": float("nan")}, {"h_score": True}, {"positive_percent": -1}):
            assert status("scores", score(**wrong)) == 400
        assert status("scores", score(core_id="he_r01c01")) == 404
        assert status("scores", score() | {"reviewer": "bob"}) == 403
        assert status("thresholds", choice | {"marker": -1}) == 404
        for wrong in ([0.3, 0.2, 0.1], [0.1, 0.2], [0.1, 0.2, 9]):
            assert status("thresholds", choice | {"thresholds": wrong}) == 400
    assert (scored / "review/answers.jsonl").read_bytes() == saved
