import json
import shutil
import zipfile
from contextlib import closing

import pytest
from click.testing import CliRunner

import raypath
from raypath.cli import main
from raypath.models.archive import CARD_FILE
from raypath.review.open_review import OpenReview
from raypath.review.requests import ClassChange, CoreAnswers, TeachingStep
from raypath.review.teaching import Teaching
from raypath.store.carried_answers import carry_answers, own_answers
from raypath.store.labels import read_labels
from raypath.store.review_log import CORE_ANSWER, Log
from raypath.tasks.study import open_study
from tests.support.studies import CLASSES, TINY_NETWORK, core_image, rows, write_cores, write_rows

PATIENTS = ["A1", "B2", "C3", "D4"]
TRUTH = {f"{patient}-{index}": CLASSES[index % 3] for patient in PATIENTS for index in range(6)}


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    """A dataset with features and no labels. The user has a column `source` of their own."""
    folder = tmp_path_factory.mktemp("unlabelled")
    manifest = write_cores(folder / "images", PATIENTS)
    write_rows(manifest, [row | {"label": "", "source": "biobank"} for row in rows(manifest)])
    raypath.run_cores(manifest, folder / "cores", precut=True, mpp=2, size=48, settings=TINY_NETWORK)
    raypath.run_embed(folder / "cores")
    return folder / "cores"


@pytest.fixture
def dataset(unlabelled, tmp_path):
    return shutil.copytree(unlabelled, tmp_path / "cores")


def answer(folder, reviewer, labels, **more):
    with closing(OpenReview(folder)) as review:
        given = [{"core_id": core_id, "label": label, **more} for core_id, label in labels.items()]
        review.verdicts.save(CoreAnswers(reviewer=reviewer, answers=given))


def by_id(path):
    return {row["core_id"]: row for row in rows(path)}


def test_a_labeller_finishes_as_the_ordinary_model_whose_classes_it_showed(dataset, tmp_path):
    labeller = raypath.Labeller(dataset)
    labels = {core_id: label for core_id, label in TRUTH.items() if core_id.startswith("A1")} | {"B2-0": "exclude"}
    labeller.add(labels)
    outcome = labeller.finish(tmp_path / "out")
    results, model = by_id(tmp_path / "out/results/cores.csv"), tmp_path / "out/model"

    shown = dict(zip(labeller.core_ids, labeller.probabilities(), strict=True))
    for core_id, row in results.items():
        assert row["predicted"] == labeller.classes[shown[core_id].argmax()]
        assert float(row["confidence"]) == pytest.approx(shown[core_id].max(), abs=1e-3)
        assert row["source"] == ("input" if core_id in labels else "model")
        of_model = "uncertain" if row["needs_review"] == "true" else row["predicted"]
        assert row["final_class"] == labels.get(core_id, of_model)
        assert ("low confidence" in row["reason"]) == (core_id in labeller.in_doubt())
        assert row["label"] == labels.get(core_id, "")
        assert row["input_source"] == "biobank"
        assert row["exposure"] == ("trained" if core_id.startswith("A1") else "unseen")
    assert [row["patient_id"] for row in rows(tmp_path / "out/results/patients.csv")] == PATIENTS
    assert "accuracy is unknown" in outcome.summary
    assert "%" not in outcome.summary

    # A model's classes pass for no truth, and without labels it cannot be finished with its flags lifted.
    renamed = [dict(row) for row in results.values()]
    for row in renamed:
        row["label"] = row.pop("final_class")
    with pytest.raises(raypath.UsageError, match="the source of 17 labels is `model`"):
        raypath.run_train(dataset, tmp_path / "circular", labels=write_rows(tmp_path / "renamed.csv", renamed))
    assert len(read_labels(tmp_path / "out/results/cores.csv")) == len(labels)
    assert {row["final_class"] for row in results.values() if row["source"] == "model"} == {"uncertain"}
    copied = [row | dict.fromkeys(("final_class", "label"), row["predicted"]) for row in results.values()]
    guesses = [row for row in copied if row["source"] == "model"]
    guesses[0]["final_class"] = "uncertain"  # which the user has filled in
    with pytest.raises(raypath.UsageError, match="the source of 16 labels is `model`"):
        read_labels(write_rows(tmp_path / "copied.csv", copied))
    guesses[1]["label"] = "exclude"
    assert len(read_labels(write_rows(tmp_path / "corrected.csv", copied))) == len(results)
    with pytest.raises(raypath.UsageError, match="run predict"):
        raypath.Labeller(dataset, model).finish(tmp_path / "untaught")

    uri = json.loads((model / "run.json").read_text())["model_uri"]
    loaded = raypath.load_model(uri)
    images = [core_image(label, seed) for seed, label in enumerate(CLASSES, 500)]
    assert [loaded.classes[index] for index in loaded.predict(images).argmax(1)] == list(CLASSES)
    with zipfile.ZipFile(raypath.export_model(model, tmp_path / "model.zip")) as archive:
        assert b"A1" not in archive.read("bundle.json")
    truth = write_rows(tmp_path / "truth.csv", [{"core_id": "A1-0", "label": "tumor"}])
    with pytest.raises(raypath.UsageError, match=r"trained on \(A1\)"):
        raypath.run_evaluate(outcome.out, tmp_path / "scores", truth=truth)


def test_a_model_that_learned_without_patients_calls_nobody_unseen(unlabelled, tmp_path):
    images = sorted((unlabelled.parent / "images").glob("A1-*.png"))
    raypath.run_cores(images, tmp_path / "cores", precut=True, slide_mpp=2, mpp=2, size=48, settings=TINY_NETWORK)
    labeller = raypath.Labeller(tmp_path / "cores")
    labeller.add({"A1-0": "tumor", "A1-1": "normal"})
    exposures = [row["exposure"] for row in rows(labeller.finish().out / "cores.csv")]
    assert exposures == ["trained"] * 2 + ["unknown"] * 4

    labels = [{"core_id": f"A1-{number}", "label": CLASSES[number % 3]} for number in range(6)]
    study = open_study("train", tmp_path / "cores", write_rows(tmp_path / "labels.csv", labels), None, {"folds": 1})
    rescanned = study.rows[0] | {"slide_digest": "another file", "patient_id": "A1"}
    assert study.seen().folds_for(rescanned)[1] == "unknown"


def test_a_review_finishes_twice_and_loses_no_answer(dataset):
    results = dataset / "finished/results"
    with closing(OpenReview(dataset)) as review:
        review.verdicts.change_class(ClassChange(reviewer="Ann", new="stroma"))
    answer(dataset, "Ann", {"A1-0": "tumor", "A1-1": "normal", "A1-2": "stroma", "A1-3": "tumor"}, comment="clear")
    answer(dataset, "Bob", {"A1-3": "other"})
    with closing(OpenReview(dataset)) as review:
        teaching = Teaching(lambda words, printed: pytest.fail("a job was started"), None)
        teaching.take(review, TeachingStep(reviewer="Ann", step="start"))
        asked = teaching.take(review, TeachingStep(reviewer="Ann", step="check"))["questions"][0]
        answer(dataset, "Ann", {asked: TRUTH[asked].replace("other", "stroma")})
        page = teaching.take(review, TeachingStep(reviewer="Ann", step="stop"))

    done = CliRunner().invoke(main, ["review", str(dataset), "--finish"])
    assert done.exit_code == 0, done.output
    assert f"{page['estimate']['right']} of 1 were right" in done.output
    first = by_id(results / "cores.csv")
    for row, guess in zip(first.values(), page["guesses"], strict=True):
        assert (row["source"] == "model") == (guess >= 0)
        assert guess < 0 or row["predicted"] == page["classes"][guess]
    assert (first["A1-2"]["final_class"], first["A1-2"]["source"]) == ("stroma", "review")
    assert (first["A1-3"]["final_class"], first["A1-3"]["source"]) == ("uncertain", "disputed")

    (outline,) = json.loads((results / "geojson/A1-2.geojson").read_text())["features"]
    assert outline["properties"]["metadata"]["source"] == "review"
    with pytest.raises(raypath.UsageError, match=r"holds one\. Give .*finished/model"):
        raypath.load_model(dataset / "finished")
    with zipfile.ZipFile(raypath.export_model(dataset / "finished/model", dataset.parent / "model.zip")) as archive:
        assert "random cores" in archive.read(CARD_FILE).decode()

    late, later = sorted(TRUTH.keys() - {asked})[-2:]
    answer(results, "Cat", {late: "normal"})
    (results / "notes.txt").write_text("mine")
    answer(dataset, "Ann", {later: "tumor"})
    answer(dataset, "Bob", {"A1-3": None})
    raypath.finish_review(dataset)
    assert json.loads((dataset / "finished/model/run.json").read_text())["metrics"]["cores"] == 6
    assert (results / "notes.txt").read_text() == "mine"
    second = by_id(results / "cores.csv")
    assert (second[late]["final_class"], second[late]["source"]) == ("normal", "review")
    raypath.export_review(results)
    labels = {core_id: row["label"] for core_id, row in by_id(results / "review/labels.csv").items()}
    assert labels.pop(asked)
    assert labels == {
        "A1-0": "tumor",
        "A1-1": "normal",
        "A1-2": "stroma",
        "A1-3": "tumor",
        late: "normal",
        later: "tumor",
    }
    assert by_id(results / "review/final.csv")["A1-0"]["comments"] == "Ann: clear"

    final = by_id(results / "review/final.csv")
    assert all(row[key] == final[name][key] for name, row in second.items() for key in ("final_class", "source"))

    model = (dataset / "finished/model/bundle.json").read_bytes()
    (results / "cores.csv").write_text("edited")
    with pytest.raises(raypath.UsageError, match=r"cores\.csv is in the way"):
        raypath.finish_review(dataset)
    assert (dataset / "finished/model/bundle.json").read_bytes() == model


def test_finishing_is_refused_where_it_would_replace_or_mean_something_else(study, unlabelled, dataset, tmp_path):
    with pytest.raises(raypath.UsageError, match="two classes or more, but there is none"):
        raypath.finish_review(dataset)
    with pytest.raises(raypath.UsageError, match="nothing to finish"):
        raypath.finish_review(study / "model")
    Log(dataset).append("teaching", "Ann", [{"model": "another"}])
    with pytest.raises(raypath.UsageError, match="Give that one in --model"):
        raypath.finish_review(dataset)

    labeller = raypath.Labeller(dataset)
    labeller.add({"A1-0": "tumor", "A1-1": "normal"})
    shutil.copytree(study / "model", tmp_path / "out/model")
    with pytest.raises(raypath.UsageError, match="holds the output of `run train`"):
        labeller.finish(tmp_path / "out")
    image = unlabelled.parent / "images/A1-0.png"
    raypath.run_cores(image, dataset, precut=True, slide_mpp=2, mpp=2, size=48, overwrite=True)
    with pytest.raises(raypath.UsageError, match="was cut again"):
        labeller.finish()
    assert not (dataset / "finished").exists()


def test_the_later_of_a_carried_answer_and_ones_own_holds(tmp_path):
    def said(label, time):
        return {"core_id": "a", "label": label, "comment": "", "reviewer": "Ann", "time": time}

    log = Log(tmp_path)
    for _ in range(2):
        carry_answers([said("tumor", "2020")], log)
    assert len(log.entries(CORE_ANSWER)) == 1
    log.append(CORE_ANSWER, "ann", [{"core_id": "a", "label": "normal", "comment": ""}], "2022")
    carry_answers([said("other", "2021")], log)
    carry_answers([], log)
    assert [entry["label"] for entry in own_answers(log)] == ["normal"]
    carry_answers([said("other", "2023")], log)
    assert log.entries(CORE_ANSWER)[-1]["label"] == "other"
    carry_answers([], log)
    assert log.entries(CORE_ANSWER)[-1]["label"] is None
