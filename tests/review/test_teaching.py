import subprocess
import sys

import numpy as np
import pytest

import raypath
from raypath.errors import UsageError
from raypath.review.checks import Checks
from raypath.review.open_review import OpenReview
from raypath.review.questions import Questions
from raypath.review.requests import ClassChange
from raypath.store.columns import pack_columns
from tests.review.driving import answer
from tests.review.outputs import renamed, write_output
from tests.support.studies import rows


@pytest.fixture
def dataset(tmp_path, slide):
    """Of 44 cores. One came with a label."""
    slides = [renamed(slide, name) for name in "abcd"]
    slides[0][1][0] |= pack_columns({"label": "tumor"})
    return write_output(tmp_path / "cores", slides)


def change(review, old, new):
    review.verdicts.change_class(ClassChange(reviewer="ann", old=old, new=new))


def taught(folder):
    """A review as a new server opens it, its questions, and their labeller. A core's features follow its row."""
    review = OpenReview(folder)
    cores = [core for core in review.cores.rows.values() if core["status"] == "present"]
    rng = np.random.default_rng(0)
    features = [rng.normal(5 * np.eye(8)[core["row"]], 0.3, (3, 8)) for core in cores]
    labeller = raypath.Labeller.from_features(cores, features)
    checks = Checks(review.results.log, review.verdicts, "basis")
    return review, Questions(labeller, review.cores, review.verdicts, checks), labeller


def test_a_misspelt_class_takes_everyones_answers_to_its_new_name(dataset):
    review = OpenReview(dataset)
    for name in ("Strma", "Tumr", "spare", "TUMOUR", "strma"):
        change(review, None, name)
    assert review.verdicts.classes() == ["tumor", "normal", "other", "strma", "tumr", "spare"]
    answer(review, "ann", {"b_r01c01": "strma", "b_r01c02": "tumr"})
    answer(review, "bob", {"b_r01c02": "tumor"})
    cursor = review.verdicts.since(0)["cursor"]
    for old, new, cause in [
        ("strma", None, "Some answers"),
        ("tumor", "cancer", "recipe"),
        (None, "Exclude", "called"),
    ]:
        with pytest.raises(UsageError, match=cause):
            change(review, old, new)
    for old, new in [("strma", "stroma"), ("tumr", "tumor"), ("spare", None)] * 2:  # a request may come twice
        change(review, old, new)
    assert {core["core_id"] for core in review.verdicts.since(cursor)["cores"]} == {"b_r01c01", "b_r01c02"}
    change(review, None, "strma")
    answer(review, "ann", {"b_r01c03": "strma"})

    assert OpenReview(dataset).verdicts.classes() == ["tumor", "normal", "other", "stroma", "strma"]
    raypath.export_review(dataset)
    labels = {row["core_id"]: row["label"] for row in rows(dataset / "review/labels.csv")}
    assert labels == {"a_r01c01": "tumor", "b_r01c01": "stroma", "b_r01c02": "tumor", "b_r01c03": "strma"}
    assert sum(int(row["cores_stroma"]) for row in rows(dataset / "review/patients.csv")) == 1


def test_the_labeller_learns_final_classes_and_asks_each_reviewer_another_core(dataset):
    review, questions, labeller = taught(dataset)
    answer(review, "ann", {"b_r02c01": "normal", "b_r03c01": "other"})
    answer(review, "bob", {"b_r03c01": "normal"})
    first = questions.state("ann")["questions"][0]
    assert labeller.labels == {"a_r01c01": "tumor", "b_r02c01": "normal", "b_r03c01": "exclude"}
    assert first == labeller.suggest()[0]
    assert questions.state("bob")["questions"][0] != first

    answer(review, "bob", {"b_r03c01": None, "a_r01c01": "normal"})
    answer(review, "ann", {"b_r02c01": None})
    questions.state("ann")
    assert labeller.labels == {"a_r01c01": "normal", "b_r03c01": "other"}


def test_a_check_tells_the_page_no_guess_and_its_scores_follow_a_new_name(dataset):
    review, questions, _ = taught(dataset)
    with pytest.raises(UsageError, match="two classes"):
        questions.start_check("ann")
    change(review, None, "strma")
    by_row = {1: "tumor", 2: "normal", 3: "strma"}
    answer(review, "ann", {"b_r02c01": "normal", "b_r03c01": "strma"})
    questions.start_check("ann")
    for done in range(30):
        state = questions.state("ann")
        assert state["check"]["done"] == done
        assert not {"guesses", "doubts"} & state.keys()
        core_id = state["questions"][0]
        answer(review, "ann", {core_id: by_row[review.cores.rows[core_id]["row"]]})
    assert questions.state("ann")["check"] is None
    change(review, "strma", "stroma")

    state = taught(dataset)[1].state("ann")
    assert state["estimate"]["right"] == state["estimate"]["count"] == 30
    assert state["estimate"]["low"] == pytest.approx(0.025 ** (1 / 30))
    assert sum(guess >= 0 for guess in state["guesses"]) == 11


def test_a_check_scores_its_cores_while_another_reviewer_teaches_or_checks(dataset, monkeypatch):
    monkeypatch.setattr("raypath.review.questions._QUESTIONS", 44)  # so the teacher's would hold the check's core
    review, questions, _ = taught(dataset)
    answer(review, "ann", {"b_r02c01": "normal", "b_r03c01": "other"})
    for reviewer in ("ann", "eve"):
        questions.start_check(reviewer)
    for done in range(1, 6):
        drawn = questions.state("ann")["questions"][0]
        assert questions.state("eve")["questions"][0] == drawn
        assert drawn not in questions.state("bob")["questions"]
        answer(review, "ann", {drawn: "tumor"})
        assert questions.state("bob")["estimate"]["count"] == done
        assert [questions.state(name)["check"]["done"] for name in ("ann", "eve")] == [done, done]


def test_a_review_that_does_not_teach_loads_no_network_and_starts_no_job(dataset):
    script = """if True:
        import sys, pathlib
        from raypath.review.open_review import OpenReview
        from raypath.review.requests import TeachingStep
        from raypath.review.site import Teaching

        review = OpenReview(pathlib.Path(sys.argv[1]))
        state = Teaching(None, None).take(review, TeachingStep(reviewer="ann", step="ask"))
        print(state["stage"], *review.notes(), *{"torch", "mlflow", "ray", "huggingface_hub"} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", script, dataset], text=True) == "off\n"


def test_a_model_goes_only_with_a_dataset(results):
    with pytest.raises(UsageError, match="Leave out --model"), raypath.serve_review(results, model="any"):
        pass
