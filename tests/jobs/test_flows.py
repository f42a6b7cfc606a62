import json
import os

import numpy as np
import pytest
import yaml
from PIL import Image

import raypath
from raypath.tracking.runs import connect
from tests.support.headlines import assert_numbers_agree
from tests.support.slide_files import texture
from tests.support.studies import TINY, rows, write_rows

FLOWS = ["SVEVC", "SVEVC-without-RTS", "IV", "IC", "SEV", "SEC"]
SMALL = {
    "network": {"encoder": "test_resnet", "pretrained": False, "capsules": {"filters": 8, "primary_types": 2}},
    "training": {"epochs": 1, "steps": 2, "batch_size": 8},
    "rts": 2,
}


@pytest.fixture(scope="module")
def paper(study, tmp_path_factory):
    """The paper's recipe, with networks too small to learn much."""
    folder = tmp_path_factory.mktemp("paper")
    raypath.run_train(study / "cores", folder, recipe="nguyen2021", settings=SMALL)
    return folder


def scores(folder, column="ps"):
    return np.array(
        [
            [float(row[f"{column}_{name}"]) for name in ("tumor", "normal", "other")]
            for row in rows(folder / "cores.csv")
        ]
    )


def test_four_trainings_give_five_flows(paper):
    members = [member["name"] for member in json.loads((paper / "bundle.json").read_text())["members"]]
    assert [name.replace("-fold1-seed1", "") for name in members] == [
        "vgg",
        "capsnet",
        *(f"{network}_snapshots-snapshot{number}" for network in ("vgg", "capsnet") for number in (4, 5)),
    ]
    flows = paper / "cv/flows"
    assert sorted(path.name for path in flows.iterdir()) == sorted(FLOWS)
    np.testing.assert_allclose(scores(paper / "cv"), (scores(flows / "IV") + scores(flows / "IC")) / 2, atol=2e-6)
    assert scores(paper / "cv", "us").max() > 0
    assert {row["us_tumor"] for row in rows(flows / "SVEVC-without-RTS/cores.csv")} == {""}


def test_a_flow_gives_the_same_draws_for_a_core_whatever_runs_beside_it(study, paper, tmp_path):
    last = rows(paper / "cv/flows/SEC/cores.csv")[-1]
    raypath.run_predict(
        study / f"images/{last['core_id']}.png", tmp_path, model=paper, precut=True, slide_mpp=2, flow="sec"
    )
    np.testing.assert_allclose(scores(tmp_path), scores(paper / "cv/flows/SEC")[-1:], atol=1e-4)
    with pytest.raises(raypath.UsageError, match="no flow 'VGG'"):
        raypath.run_predict(study / "cores", tmp_path / "out", model=paper, flow="VGG")


def test_evaluating_the_flows_gives_the_papers_tables_and_figures(study, paper, tmp_path):
    truth = [row | {"cohort": f"c{index % 2}"} for index, row in enumerate(rows(study / "cores/cores.csv"))]
    outcome = raypath.run_evaluate(paper / "cv", tmp_path / "out", truth=write_rows(tmp_path / "truth.csv", truth))
    assert_numbers_agree(outcome)
    assert "also chose the model" in outcome.summary
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert list(metrics["results"]) == FLOWS
    assert metrics["accuracy"] == metrics["results"]["SVEVC"]["accuracy"]
    assert sum(cohort["cores"] for cohort in metrics["cohorts"].values()) == metrics["cores"]
    assert len([row for row in rows(tmp_path / "out/table1.csv") if not row["cohort"]]) == 4 * len(FLOWS)
    assert [row["second"] for row in rows(tmp_path / "out/table2.csv")][8:] == ["SVEVC-without-RTS"]
    plots = {path.stem for path in (tmp_path / "out/plots").iterdir()}
    assert plots >= {"confusion", "accuracy_by_result", "uncertain_by_result", "coverage"}
    assert "data:image/jpeg" in (tmp_path / "out/report.html").read_text()


def test_tuning_never_reads_the_test_fold_and_writes_a_recipe_that_train_takes(study, tmp_path):
    settings = TINY | {"folds": 6}
    first = raypath.run_tune(study / "cores", tmp_path / "tuned", trials=3, settings=settings)
    before = rows(tmp_path / "tuned/trials.csv")
    losses = [float(trial["validation_loss"]) for trial in before]
    assert assert_numbers_agree(first)["best.validation_loss"] == pytest.approx(min(losses))
    raypath.run_tune(study / "cores", tmp_path / "tuned", trials=10, settings=settings)
    trials = rows(tmp_path / "tuned/trials.csv")
    assert trials[:3] == before
    assert {trial["state"] for trial in trials} == {"finished", "stopped early"}
    client = connect(os.environ["MLFLOW_TRACKING_URI"])
    experiment = client.get_run(first.mlflow_run_id).info.experiment_id
    assert len(client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{first.mlflow_run_id}'")) == 10
    best = min(
        (trial for trial in trials if trial["state"] == "finished"), key=lambda one: float(one["validation_loss"])
    )
    recipe = yaml.safe_load((tmp_path / "tuned/recipe.yaml").read_text())
    assert recipe["training"]["ridge"] == float(best["training.ridge"] or 0.1)

    trained = raypath.run_train(study / "cores", tmp_path / "model", recipe=tmp_path / "tuned/recipe.yaml")
    assert any("never saw fold 1" in note for note in trained.notes)
    assert "Tuning chose the settings" in trained.summary
    # With the test fold's labels swapped, and the folds as they were, the search finds the same.
    swap = {"tumor": "normal", "normal": "other", "other": "tumor"}
    table = [
        row | ({"label": swap[row["label"]]} if row["fold"] == "1" else {})
        for row in rows(tmp_path / "model/splits.csv")
    ]
    labels = write_rows(tmp_path / "swapped.csv", table)
    raypath.run_tune(study / "cores", tmp_path / "again", trials=2, settings=settings, labels=labels)
    assert rows(tmp_path / "again/trials.csv") == before[:2]


def test_strange_and_empty_cores_are_flagged(study, tmp_path):
    images = {f"strange{seed}": 255 - texture(64, 64, seed) for seed in range(5)}
    images["empty"] = np.full((64, 64, 3), 244, np.uint8)
    (tmp_path / "in").mkdir()
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / f"in/{name}.png")
    outcome = raypath.run_predict(tmp_path / "in", tmp_path / "out", model=study / "model", precut=True, slide_mpp=2)
    assert assert_numbers_agree(outcome)["needs_review"] == 6
    assert outcome.next_command == f"raypath review {tmp_path / 'out'}"
    reasons = {row["core_id"]: row["reason"] for row in rows(tmp_path / "out/cores.csv")}
    assert all("unlike" in reasons[f"strange{seed}"] for seed in range(5))
    assert "nearly empty" in reasons["empty"]
    assert outcome.exit_status == 0
    assert any(note.startswith("WARNING") for note in outcome.notes)
