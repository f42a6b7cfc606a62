from types import SimpleNamespace

from raypath.models.bundle import Member
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from raypath.reports.failures import all_failed
from raypath.reports.trials import Trial, trials_section
from raypath.store.ledger import SlideRecord
from raypath.tasks.segment.prediction_report import segments_report


def test_when_all_slides_fail_the_commonest_cause_is_given():
    causes = ["it is empty.", "no resolution.", "no resolution."]
    slides = [SlideRecord(str(n), f"/{n}.svs", "", "failed", f"/{n}.svs: {cause}") for n, cause in enumerate(causes)]
    assert all_failed(slides) == "All 3 slides failed, 2 with this cause: no resolution."
    assert all_failed(slides[1:]) == "All 2 slides failed: no resolution."


def test_a_lone_biopsy_without_tissue_has_no_result_and_no_score(tmp_path):
    slide = {"slide_id": "b", "patient_id": None, "score": 0.0, "cutoff": 0.5, "area_mm2": 0.0, "regions": 0}
    slide |= {"positive": False, "needs_review": True, "reason": "no tissue"}
    ledger = SimpleNamespace(folder=tmp_path, slides=lambda: [SlideRecord("b", "b.svs", "", "ok")])
    report = segments_report([slide], [], ledger, load_recipe("cribriform"))
    assert report.finding == "No result for g4_cribriform on 1 slide. 1 slide needs review: no tissue (1)."
    (row,) = report.sections[0].rows
    assert (row["result"], row["reason"], row["score"]) == ("needs review", "no tissue", None)


def test_the_trials_table_has_the_kept_epochs_and_not_the_last():
    history = [{"train_loss": 1.0, "validation_loss": loss, "v_alpha0.2": -loss} for loss in (0.5, 0.2, 0.9)]
    members = [Member("m", "main", 0, 0, NetworkSpec(), "", "", alpha, epoch) for alpha, epoch in ((None, 2), (0.2, 1))]
    rows = trials_section([Trial("fold1-seed1", history, members)]).rows
    assert [(row["kept epoch"], row["validation_loss"]) for row in rows] == [("2 of 3", 0.2), ("1 of 3", 0.5)]
    assert rows[1]["V"] == -0.5
