import html
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import raypath
from raypath.store.dataset import open_dataset, stored_rows
from tests.support.headlines import assert_numbers_agree
from tests.support.studies import rows, write_cores, write_rows


def scores(table):
    return np.array([[float(row[f"ps_{name}"]) for name in ("tumor", "normal", "other")] for row in table])


def test_a_training_patient_gets_only_the_members_that_held_it_out(study, tmp_path):
    raypath.run_predict(study / "cores", tmp_path, model=study / "model")
    again, held_out = rows(tmp_path / "cores.csv"), rows(study / "model/cv/cores.csv")
    assert {(row["exposure"], row["members"]) for row in again} == {("held_out", "2")}
    np.testing.assert_allclose(scores(again), scores(held_out), atol=1e-3)


def test_a_training_image_is_known_under_another_name_and_without_its_patient(study, tmp_path):
    shutil.copy(study / "images/P03-1.png", tmp_path / "renamed.png")
    raypath.run_predict(tmp_path / "renamed.png", tmp_path / "out", model=study / "model", precut=True, slide_mpp=2)
    assert rows(tmp_path / "out/cores.csv")[0]["exposure"] == "held_out"


def test_slides_and_their_dataset_give_the_same_results_whatever_the_labels(study, tmp_path):
    manifest = write_cores(tmp_path / "images", ["N1", "N2"], first_seed=1000)
    raypath.run_cores(manifest, tmp_path / "cores", precut=True, mpp=2)
    raypath.run_predict(tmp_path / "cores", tmp_path / "stored", model=study / "model")
    wrong = [row | {"label": "other", "expected_label": "Tumour"} for row in rows(manifest)]
    (tmp_path / "images/bad.png").touch()
    write_rows(manifest, [*wrong, wrong[0] | {"path": "bad.png"}])
    outcome = raypath.run_predict(manifest, tmp_path / "direct", model=study / "model", precut=True)
    assert assert_numbers_agree(outcome)["slides_failed"] == 1
    stored, direct = rows(tmp_path / "stored/cores.csv"), rows(tmp_path / "direct/cores.csv")
    np.testing.assert_allclose(scores(stored), scores(direct), atol=1e-5)
    assert [row["predicted"] for row in direct] == [row["label"] for row in stored]
    assert {(row["exposure"], row["members"], row["needs_review"]) for row in stored} >= {("unseen", "6", "false")}
    for row in direct:
        assert (row["decision"] == "uncertain") == ("expected tumor" in row["reason"]) == (row["predicted"] != "tumor")
    table = pq.read_table(tmp_path / "direct/cores.parquet")
    assert table.column_names == list(direct[0])
    assert table["blur_fraction"].null_count == len(direct)  # only `run cores` spends time on quality
    measured = [float(row["blur_fraction"]) for row in rows(tmp_path / "cores/cores.csv")]
    assert pq.read_table(tmp_path / "stored/cores.parquet")["blur_fraction"].to_pylist() == measured
    assert table["ward"].to_pylist() == [row["ward"] for row in direct]
    (feature,) = json.loads((tmp_path / "direct/geojson/N1-1.geojson").read_text())["features"]
    assert feature["properties"]["classification"]["name"] == "normal"

    assert raypath.run_evaluate(tmp_path / "stored", tmp_path / "a", truth=tmp_path / "cores").metrics["accuracy"] == 1
    # Against labels of another source, the expected label is a fair part of a decision.
    scored = assert_numbers_agree(raypath.run_evaluate(tmp_path / "direct", tmp_path / "c", truth=tmp_path / "cores"))
    assert scored["decided.coverage"] == pytest.approx(1 / 3)
    assert scored["failed_in_predict"] == 1
    revealing = write_rows(tmp_path / "truth.csv", [{"core_id": "N1-0", "label": "tumor", "patient_id": "p02"}])
    with pytest.raises(raypath.UsageError, match=r"trained on \(p02\)"):
        raypath.run_evaluate(tmp_path / "stored", tmp_path / "b", truth=revealing)


def test_the_headline_gives_the_cause_when_no_slide_can_be_read(study, tmp_path):
    outcome = raypath.run_predict(study / "images/P00-0.png", tmp_path, model=study / "model", precut=True)
    assert outcome.summary.startswith("The slide failed: the file states no resolution.")
    assert outcome.summary in html.unescape((tmp_path / "report.html").read_text())


def test_a_dataset_that_changes_under_a_job_is_named_as_the_cause(study, tmp_path):
    source = open_dataset(shutil.copytree(study / "cores", tmp_path / "cores"), "cores").sources()[0]
    source.file.unlink()
    with pytest.raises(raypath.RaypathError, match=r"part-\w+\.parquet is gone.*run this command again"):
        stored_rows(source)


def test_another_resolution_is_refused(study, tmp_path):
    raypath.run_cores(study / "images/P00-0.png", tmp_path / "cores", precut=True, slide_mpp=2, mpp=4)
    with pytest.raises(raypath.UsageError, match=r"is at 4\.0 µm/px, but the model is at 2\.0"):
        raypath.run_predict(tmp_path / "cores", tmp_path / "out", model=study / "model")
    with pytest.raises(raypath.UsageError, match=r"trained with mpp 2\.0, not 4"):
        raypath.run_predict(study / "cores", tmp_path / "out", model=study / "model", settings=["mpp=4"])


def test_cutting_and_prediction_refuse_a_setting_that_nothing_would_read(study, tmp_path):
    manifest, out = study / "images/manifest.csv", tmp_path / "out"
    with pytest.raises(raypath.UsageError, match=r"tissue\.method \(--set\) would have no effect"):
        raypath.run_cores(manifest, out, precut=True, settings=["tissue.method=none"])
    with pytest.raises(raypath.UsageError, match=r"gamma_correction \(--set\) would have no effect"):
        raypath.run_tile(manifest, out, settings=["gamma_correction=true"])
    with pytest.raises(raypath.UsageError, match=r"regions\.cutoff \(--set\) would have no effect"):
        raypath.run_predict(study / "cores", out, model=study / "model", settings=["regions.cutoff=0.3"])
    assert not out.exists()


def test_a_model_that_sees_cores_whole_refuses_tiles_with_gaps(study, tmp_path):
    assert json.loads((study / "model/bundle.json").read_text())["members"][0]["spec"]["pools_tiles"]
    with pytest.raises(raypath.UsageError, match="would leave gaps between the tiles of 48 px"):
        raypath.run_predict(study / "cores", tmp_path, model=study / "model", settings=["stride=200"])
