"""What leaves an output folder lets no patient id be read or guessed."""

import hashlib
import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

import raypath
from raypath.cli import main
from raypath.models.exposure import Seen
from raypath.store.pixels import decode
from raypath.tracking.runs import connect
from tests.support.studies import TINY, rows, write_cores

pytestmark = pytest.mark.usefixtures("ray")

IDS = [f"ZQ{number}" for number in range(7101, 7104)]


@pytest.fixture(scope="module")
def lab(ray, tmp_path_factory):
    """A study of single-core images that are named after their patients, logged to a store of its own."""
    folder = tmp_path_factory.mktemp("lab")
    store = {"tracking_uri": f"sqlite:///{folder / 'store/mlflow.db'}"}
    manifest = write_cores(folder / "images", IDS, each=3)
    raypath.run_cores(manifest, folder / "cores", precut=True, mpp=2, size=48, **store)
    raypath.run_train(folder / "cores", folder / "model", settings=TINY | {"folds": 3}, **store)
    truth = shutil.copy(manifest, folder / f"images/{IDS[0]}.csv")
    raypath.run_evaluate(folder / "model/cv", folder / f"scores of {IDS[0]}", truth=truth, **store)
    return folder, store


def exposures(out, cores, model, **options):
    outcome = raypath.run_predict(cores, out, model=model, **options)
    return {core["exposure"] for core in rows(out / "cores.csv")}, " ".join(outcome.notes)


def test_mlflow_the_bundle_and_a_prediction_hold_neither_ids_nor_the_key(lab, tmp_path):
    folder, store = lab
    raypath.run_predict(folder / "cores", tmp_path, model="models:/model@newest", **store)
    logged = [path for path in (folder / "store").rglob("*") if path.is_file()]
    assert {"bundle.json", "confusion.svg", "mlflow.db"} <= {path.name for path in logged}
    assert not any("accuracy_by" in path.name for path in logged)
    assert (folder / "model/plots/accuracy_by_patients.svg").exists()
    key = (folder / "model/.raypath/patients.key").read_bytes()
    for path in [*logged, folder / "model/bundle.json"]:
        assert b"ZQ71" not in path.read_bytes(), path
    for path in [*logged, folder / "model/bundle.json", tmp_path / "run.json"]:
        assert key not in path.read_bytes(), path


def test_the_leak_guard_works_for_a_registered_model_with_the_key_from_either_place(lab, tmp_path, monkeypatch):
    folder, store = lab
    arguments = (folder / "cores", "models:/model@newest")
    away = (folder / "model").rename(folder / "away")
    try:
        assert exposures(tmp_path / "trainer", *arguments, **store)[0] == {"held_out"}
        monkeypatch.setenv("RAYPATH_KEY_DIR", str(tmp_path / "a colleague's keys"))
        found, notes = exposures(tmp_path / "stranger", *arguments, **store)
        assert found == {"unknown"}
        assert "cannot tell whether it has learned from their patients" in notes
    finally:
        away.rename(folder / "model")
    assert exposures(tmp_path / "colleague", *arguments, **store)[0] == {"held_out"}


def test_resuming_a_training_of_format_1_keeps_its_key_and_its_folders_name_out_of_mlflow(lab, tmp_path):
    model = shutil.copytree(lab[0] / "model", tmp_path / f"{IDS[1]} again")
    stored, key = json.loads((model / "bundle.json").read_text()), (model / ".raypath/patients.key").read_text()
    (model / "bundle.json").write_text(
        json.dumps(stored | {"format_version": 1, "seen": stored["seen"] | {"salt": key}})
    )
    (model / ".raypath/files.txt").write_text(re.sub(r"\t.*", "", (model / ".raypath/files.txt").read_text()))
    (model / ".raypath/mlflow.json").write_text(json.dumps({"format_version": 1, "entries": []}))
    store = f"sqlite:///{tmp_path / 'store/mlflow.db'}"
    outcome = raypath.run_train(lab[0] / "cores", model, settings=TINY | {"folds": 3}, tracking_uri=store)
    logged = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert b"key_name" in logged
    assert key.encode() not in logged
    assert b"ZQ71" not in logged
    client = connect(store)
    experiment = client.get_run(outcome.mlflow_run_id).info.experiment_id
    trials = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{outcome.mlflow_run_id}'")
    assert {"validation_loss" in trial.data.metrics for trial in trials} == {True}  # though none was run again


def test_another_spelling_of_a_training_patient_is_never_unseen(lab, tmp_path):
    manifest = write_cores(tmp_path / "images", ["zq 7101", "ZQ-07102", "ZQ7104"], each=1, first_seed=500)
    notes = exposures(tmp_path / "out", manifest, lab[0] / "model", precut=True)[1]
    found = {core["patient_id"]: core["exposure"] for core in rows(tmp_path / "out/cores.csv")}
    assert found == {"zq 7101": "held_out", "ZQ-07102": "held_out", "ZQ7104": "unseen"}
    assert "1 patient id may be a training patient's, in another spelling or cohort" in notes


@pytest.mark.parametrize("typed", ["00417", "417", "417.0", "p_01", "P1"])
def test_a_model_of_format_1_knows_its_patients_in_other_spellings(typed):
    marks = [json.dumps(["patient", name]).encode() for name in ("00417", "p-01")]
    hashes = [hashlib.blake2b(mark, digest_size=10, key=b"salt").hexdigest() for mark in marks]
    seen = Seen.from_json(Seen.from_json({"salt": "salt", "trained": [hashes, []], "validated": [[], []]}).to_json())
    core = {"core_id": "c", "slide_id": "s", "slide_digest": "d"}
    assert seen.folds_for(core | {"patient_id": typed}) == ([1], "held_out")
    assert seen.folds_for(core | {"patient_id": "418"}) == ([0, 1], "unseen")


def test_an_exported_model_predicts_alike_and_tells_nothing_of_its_patients(lab, tmp_path):
    folder, file = lab[0], tmp_path / "shared.zip"
    assert CliRunner().invoke(main, ["export", str(folder / "model"), "--out", str(file)]).exit_code == 0
    with zipfile.ZipFile(file) as archive:
        assert "Balanced accuracy on held-out patients" in archive.read("MODEL_CARD.md").decode()
        assert {name.rpartition(".")[2] for name in archive.namelist()} == {"md", "json", "safetensors"}
    hashes = json.loads((folder / "model/bundle.json").read_text())["seen"]
    for secret in ("ZQ71", str(folder), hashes["key_name"], hashes["trained"][0][0], '"salt"'):
        assert secret.encode() not in file.read_bytes()
    images = [decode(path.read_bytes()) for path in sorted(folder.glob("images/*.png"))]
    np.testing.assert_array_equal(*(raypath.load_model(one).predict(images) for one in (file, folder / "model")))

    assert exposures(tmp_path / "out", folder / "cores", file)[0] == {"unknown"}
    outcome = raypath.run_evaluate(tmp_path / "out", tmp_path / "scores", truth=folder / "cores")
    assert any(note.startswith("9 cores of unknown exposure") for note in outcome.notes)
    with pytest.raises(raypath.UsageError, match="exists already"):
        raypath.export_model(folder / "model", file)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(raypath.UsageError, match="damaged"):
        raypath.load_model(file)

    # A copy that was cut off in a file of full length, as a synchronising tool leaves it.
    encoder = shutil.copytree(folder / "model", tmp_path / "copy") / "encoder.safetensors"
    encoder.write_bytes(encoder.read_bytes()[:-64] + bytes(64))
    with pytest.raises(raypath.RaypathError, match=r"encoder\.safetensors is damaged"):
        raypath.load_model(tmp_path / "copy")


def test_an_export_names_no_path_of_the_lab(lab, tmp_path):
    model = shutil.copytree(lab[0] / "model", tmp_path / "model")
    stored = json.loads((model / "bundle.json").read_text())
    stored["recipe"]["network"] |= {
        "weights": "secret.pth",
        "encoder": "/data/secret",
        "arguments": {"a": "s3://secret"},
    }
    (model / "bundle.json").write_text(json.dumps(stored))
    assert b"secret" not in raypath.export_model(model, tmp_path / "m.zip").read_bytes()
