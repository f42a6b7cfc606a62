import json
import os
from collections import defaultdict
from functools import partial

import cv2
import numpy as np
import pytest

import raypath
from raypath.tracking.runs import connect
from tests.support.headlines import assert_numbers_agree
from tests.support.studies import CLASSES, TINY, TINY_NETWORK, core_image, rows, write_rows


def test_each_core_is_scored_once_by_members_that_never_saw_its_patient(study):
    folds = defaultdict(set)
    for row in rows(study / "model/splits.csv"):
        folds[row["patient_id"]].add(row["fold"])
    assert sorted(map(sorted, folds.values())) == [["1"], ["1"], ["2"], ["2"], ["3"], ["3"]]
    results = rows(study / "model/cv/cores.csv")
    assert [row["core_id"] for row in results] == [row["core_id"] for row in rows(study / "cores/cores.csv")]
    assert {(row["exposure"], row["members"]) for row in results} == {("held_out", "2")}
    assert np.mean([row["predicted"] == row["label"] for row in results]) > 0.9


def test_the_bundle_names_no_patient_and_holds_no_pickle(study):
    bundle = (study / "model/bundle.json").read_text()
    assert "P0" not in bundle
    files = {member[part] for member in json.loads(bundle)["members"] for part in ("encoder", "head")}
    assert len(files) == 7
    assert all(file.endswith(".safetensors") for file in files)


def test_mlflow_has_the_trials_as_children_and_the_model_by_uri(study):
    run = json.loads((study / "model/run.json").read_text())
    client = connect(os.environ["MLFLOW_TRACKING_URI"])
    parent = client.get_run(run["mlflow"]["run_id"])
    assert parent.info.status == "FINISHED"
    assert parent.data.params["network.encoder"] == "test_resnet"
    assert parent.data.metrics["cv.balanced_accuracy"] == run["metrics"]["cv"]["balanced_accuracy"]
    assert parent.data.tags["data_fingerprint"] == run["fingerprint"]
    assert "plots/confusion.png" in [file.path for file in client.list_artifacts(parent.info.run_id, "plots")]
    children = client.search_runs([parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'")
    assert sorted((child.data.params["fold"], child.data.params["seed"]) for child in children) == [
        (fold, seed) for fold in "123" for seed in "12"
    ]
    assert all("validation_loss" in child.data.metrics and child.info.status == "FINISHED" for child in children)
    images = [core_image(label, 500, size=70) for label in CLASSES]
    by_folder = raypath.load_model(study / "model").predict(images)
    np.testing.assert_array_equal(raypath.load_model(run["model_uri"]).predict(images), by_folder)
    assert by_folder.argmax(1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(by_folder.sum(1), 1)
    np.testing.assert_allclose(raypath.load_model(study / "model", exact=True).predict(images), by_folder, atol=1e-3)
    with pytest.raises(raypath.UsageError, match="not in MLflow"):
        raypath.load_model("models:/absent@newest")


def test_a_rerun_trains_nothing_and_other_labels_are_refused(study, tmp_path):
    settings = TINY | {"folds": 3, "seeds": 2}
    files = [*(study / "model/members").iterdir(), study / "model/bundle.json"]
    before = [file.stat().st_mtime_ns for file in files], (study / "model/cv/cores.csv").read_text()
    raypath.run_train(study / "cores", study / "model", settings=settings)
    assert ([file.stat().st_mtime_ns for file in files], (study / "model/cv/cores.csv").read_text()) == before
    labels = write_rows(tmp_path / "labels.csv", [{"core_id": "P00-0", "label": "exclude"}])
    with pytest.raises(raypath.UsageError, match="the cores, their labels, or their split by patient have changed"):
        raypath.run_train(study / "cores", study / "model", settings=settings, labels=labels)


def test_a_fine_tuned_network_learns_and_one_split_is_marked_as_used_for_selection(study, tmp_path):
    training = {"training.epochs": 25, "training.batch_size": 16, "training.learning_rate": 0.01}
    settings = TINY_NETWORK | training | {"network.frozen": False, "folds": 1}
    outcome = raypath.run_train(study / "cores", tmp_path / "model", settings=settings)
    assert assert_numbers_agree(outcome)["cv.balanced_accuracy"] > 0.8
    assert "which also chose the model" in outcome.summary
    client = connect(os.environ["MLFLOW_TRACKING_URI"])
    experiment = client.get_run(outcome.mlflow_run_id).info.experiment_id
    (trial,) = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{outcome.mlflow_run_id}'")
    best = min(client.get_metric_history(trial.info.run_id, "validation_loss"), key=lambda point: point.value)
    assert trial.data.metrics["kept.validation_loss"] == best.value
    assert trial.data.metrics["kept.epoch"] == best.step
    assert json.loads((tmp_path / "model/cv/run.json").read_text())["used_for_selection"]
    assert {row["exposure"] for row in rows(tmp_path / "model/cv/cores.csv")} == {"validation"}

    raypath.run_predict(study / "cores", tmp_path / "again", model=tmp_path / "model")
    assert {row["exposure"] for row in rows(tmp_path / "again/cores.csv")} == {"trained", "validation"}
    for results in (tmp_path / "again", tmp_path / "again/cores.csv"):
        with pytest.raises(raypath.UsageError, match="trained on"):
            raypath.run_evaluate(results, tmp_path / "scores", truth=study / "cores")


def test_a_classifier_is_distilled_into_one_network_that_agrees(study, tmp_path):
    student = TINY_NETWORK | {"training.epochs": 25, "training.batch_size": 16, "training.learning_rate": 0.01}
    for wrong, message in (({"seeds": 2}, "one whole network"), ({"size": 32}, "--set 'size=48'")):
        with pytest.raises(raypath.UsageError, match=message):
            raypath.run_distill(study / "cores", tmp_path, model=study / "model", settings=student | wrong)
    metrics = assert_numbers_agree(
        raypath.run_distill(study / "cores", tmp_path, model=study / "model", settings=student)
    )
    assert metrics["members"] == 1
    assert metrics["agreement"] > 0.8


def test_expected_labels_that_are_trained_on_do_not_judge_the_decisions_that_they_shape(study, tmp_path):
    rng = np.random.default_rng(0)
    table = [
        row | {"path": study / "images" / row["path"], "expected_label": rng.choice(CLASSES), "label": ""}
        for row in rows(study / "images/manifest.csv")
    ]
    (tmp_path / "bad.png").touch()
    manifest = write_rows(tmp_path / "in.csv", [*table, table[0] | {"path": "bad.png"}])
    raypath.run_cores(manifest, tmp_path / "cores", precut=True, mpp=2, size=48)
    settings = TINY | {"label_column": "expected_label", "folds": 3, "review.min_confidence": 0}
    trained = raypath.run_train(tmp_path / "cores", tmp_path / "model", settings=settings)
    scores = assert_numbers_agree(trained)
    results = rows(tmp_path / "model/cv/cores.csv")
    untied = [row["predicted"] == row["label"] for row in results if "tie" not in row["reason"]]
    assert scores["cv.decided.accuracy"] == pytest.approx(np.mean(untied))
    assert scores["cv.decided.accuracy"] < 0.7
    assert scores["cv.flagged.right_or_flagged"] < 0.9
    assert scores["slides_not_cut"] == 1
    evaluated = assert_numbers_agree(raypath.run_evaluate(tmp_path / "model/cv", tmp_path / "s", truth=manifest))
    for key in ("balanced_accuracy", "decided.accuracy", "decided.coverage", "flagged.right_or_flagged"):
        assert evaluated[key] == scores[f"cv.{key}"]
    assert evaluated["slides_not_cut"] == 1


def test_a_diverged_training_saves_no_model(study, tmp_path):
    settings = TINY_NETWORK | {"network.frozen": False, "folds": 1, "training.learning_rate": 1e30}
    with pytest.raises(raypath.RaypathError, match="diverged"):
        raypath.run_train(study / "cores", tmp_path, settings=settings)
    assert not (tmp_path / "bundle.json").exists()
    assert raypath.read_status(tmp_path)["state"] == "stopped"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"core_id": "nobody", "label": "tumor"}], "Expected ids such as P00-0.*found nobody"),
        (
            [{"core_id": "P00-0", "label": "polyp"}],
            r"expected the classes tumor, normal, other, found also polyp \(1\)",
        ),
        ([{"core_id": "P00-0", "label": "tumor", "patient_id": "P05"}], "belongs to P05 there, but to P00"),
        (
            [{"core_id": f"P0{p}-{i}", "label": "other"} for p in range(5) for i in (0, 3)],
            "tumor is found in 1 patient",
        ),
    ],
)
def test_labels_that_cannot_be_right_are_refused(study, tmp_path, table, message):
    with pytest.raises(raypath.UsageError, match=message):
        raypath.run_train(study / "cores", tmp_path / "model", labels=write_rows(tmp_path / "labels.csv", table))
    assert not (tmp_path / "model").exists()


@pytest.mark.usefixtures("ray")
def test_the_default_recipe_on_real_tissue(real_data, all_workers, tmp_path):
    manifest = real_data / "colorectal-tiles/manifest.csv"
    raypath.run_cores(manifest, tmp_path / "cores", precut=True, mpp=0.495, size=150)
    raypath.run_train(tmp_path / "cores", tmp_path / "model")
    scores = raypath.run_evaluate(tmp_path / "model/cv", tmp_path / "scores", truth=manifest).metrics
    assert scores["cores"] == 1652
    assert scores["balanced_accuracy"] >= 0.96
    assert scores["flagged"]["share"] <= 0.15

    tumours = [row["path"] for row in rows(manifest) if row["label"] == "tumor"][:10]
    (tmp_path / "soft").mkdir()
    for number, path in enumerate(tumours):
        blurred = cv2.GaussianBlur(cv2.imread(str(manifest.parent / path)), (0, 0), 2 + number / 3)
        cv2.imwrite(str(tmp_path / f"soft/{number}.png"), blurred)
    raypath.run_predict(tmp_path / "soft", tmp_path / "blurred", model=tmp_path / "model", precut=True, slide_mpp=0.495)
    assert ["blurred" in row["reason"] for row in rows(tmp_path / "blurred/cores.csv")] == [True] * 10
    assert not any("blurred" in row["reason"] for row in rows(tmp_path / "model/cv/cores.csv"))

    elsewhere = [
        row | {"mpp": 0.495, "path": real_data / "colorectal-glands" / row["path"]}
        for row in rows(real_data / "colorectal-glands/manifest.csv")[::4]
    ]
    fields = write_rows(tmp_path / "fields.csv", elsewhere)
    outcome = raypath.run_predict(fields, tmp_path / "fields", model=tmp_path / "model", precut=True)
    assert any(note.startswith("WARNING") for note in outcome.notes)
    scores = raypath.run_evaluate(tmp_path / "fields", tmp_path / "field-scores", truth=fields).metrics
    assert scores["flagged"]["right_or_flagged"] >= 0.95


def test_each_job_refuses_a_setting_that_it_would_not_read_before_it_writes(study, tmp_path):
    out, cores = tmp_path / "out", study / "cores"
    for job in (raypath.run_train, partial(raypath.run_train, quick=True), raypath.run_tune):
        with pytest.raises(raypath.UsageError, match=r"training\.epochs \(--set\) would have no effect"):
            job(cores, out, settings=["training.epochs=3"])
    with pytest.raises(raypath.UsageError, match=r"training\.ridge \(--set\)"):
        raypath.run_distill(cores, out, model=study / "model", settings=["training.ridge=1"])
    with pytest.raises(raypath.UsageError, match=r"decision\.rule \(--set\)"):
        raypath.run_evaluate(study / "model/cv", out, truth=cores, settings=["decision.rule=votes"])
    (mine := tmp_path / "mine.yaml").write_text("extends: colorectal-tma\nsize: 32")
    with pytest.raises(raypath.UsageError, match="keeps size at 48"):
        raypath.run_train(cores, out, recipe=mine)
    assert not out.exists()
