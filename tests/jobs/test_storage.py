import json
import shlex
import shutil
import subprocess
from contextlib import closing

import numpy as np
import pytest

import raypath
from raypath.errors import RaypathError, UsageError
from raypath.extract.describe import describe
from raypath.io.files import as_path, on_disk
from raypath.runtime.isolation import Child
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import Output
from tests.support.annotation_files import box, feature, geojson
from tests.support.s3 import NARROW_FOLDER, NARROW_KEY, SECRET, s3  # noqa: F401
from tests.support.slide_files import texture, write_slide
from tests.support.studies import TINY, TINY_NETWORK, clean_environment, raypath_command, rows, run_cli

# ruff: noqa: F811


def table(path):
    with on_disk(path) as local:
        return rows(local)


def tiles(dataset):
    found = raypath.iter_tiles(str(dataset))
    return [(t.slide_id, t.x, t.y, t.image.tobytes(), t.mask is None or t.mask.tobytes()) for t in found]


def test_a_study_in_a_bucket_gives_the_rows_that_it_gives_on_disk(s3, study):
    images, out = s3.copy(study / "images"), s3.new_folder()
    raypath.run_cores(f"{images}/manifest.csv", f"{out}/cores", precut=True, mpp=2, size=48)
    assert table(out / "cores/cores.csv") == rows(study / "cores/cores.csv")
    assert tiles(out / "cores") == tiles(study / "cores")
    assert np.array_equal(*(raypath.TileDataset(str(folder / "cores"))[7][0] for folder in (out, study)))

    raypath.run_train(f"{out}/cores", f"{out}/model", settings=TINY | {"folds": 3, "seeds": 2})
    raypath.run_predict(f"{out}/cores", f"{out}/predictions", model=f"{out}/model")
    expected = rows(study / "model/cv/cores.csv")
    for found in (table(out / "model/cv/cores.csv"), table(out / "predictions/cores.csv")):
        assert [(row["core_id"], row["predicted"]) for row in found] == [
            (r["core_id"], r["predicted"]) for r in expected
        ]
        assert [float(row["ps_tumor"]) for row in found] == pytest.approx(
            [float(r["ps_tumor"]) for r in expected], abs=0.01
        )

    scores = raypath.run_evaluate(f"{out}/predictions", f"{out}/scores", truth=f"{images}/manifest.csv")
    accuracy = np.mean([row["predicted"] == row["label"] for row in expected])
    assert json.loads((scores.out / "metrics.json").read_bytes())["accuracy"] == pytest.approx(accuracy)

    raypath.run_tune(f"{out}/cores", f"{out}/tuned", trials=1, settings=TINY | {"folds": 3})
    assert [row["state"] for row in table(out / "tuned/trials.csv")] == ["finished"]
    assert raypath.read_status(f"{out}/tuned")["trials_done"] == 1
    assert not [path for path in out.iterdir(True) if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_a_training_asks_nothing_about_the_bucket_or_the_folders_above_its_out(s3, study):
    s3.ready()
    settings = [f"--set={key}={json.dumps(value)}" for key, value in (TINY | {"folds": 1}).items()]
    out = as_path(f"s3://{NARROW_FOLDER}")
    beside = run_cli(
        "run", "train", study / "cores", "--out", out.parent / "other", *settings, AWS_ACCESS_KEY_ID=NARROW_KEY
    )
    assert "access was refused" in beside.stderr
    done = run_cli("run", "train", study / "cores", "--out", out, *settings, AWS_ACCESS_KEY_ID=NARROW_KEY)
    assert done.returncode == 0, done.stderr
    assert raypath.load_model(str(out)).classes == ("tumor", "normal", "other")


def test_an_outage_breaks_the_job_off_and_the_same_command_resumes(s3, ray, tmp_path, monkeypatch):
    (local := tmp_path / "slides").mkdir()
    for number, name in enumerate("abc"):
        write_slide(local / f"{name}.svs", texture(768, 512, seed=number), mpp=0.5)
    (local / "a.geojson").write_text(geojson(feature("tumor", [box(50, 50, 400, 300)])))
    slides, out = s3.copy(local), s3.new_folder()
    commit = Ledger.commit_sent

    def commit_and_stop(*arguments):
        commit(*arguments)
        stop()

    with s3.outage() as stop, monkeypatch.context() as patch, closing(Child(describe, 1, 60)) as reader:
        patch.setattr(Ledger, "commit_sent", commit_and_stop)
        with pytest.raises(RaypathError, match=r"the storage failed.*the same command resumes") as caught:
            raypath.run_tile(str(slides), str(out), annotations=str(slides))
        assert not isinstance(caught.value, UsageError)
        with pytest.raises(RaypathError, match="the storage failed"):  # and no slide that is missing or damaged
            list(reader.run([Source("a", slides / "a.svs")]))
    assert raypath.read_status(str(out))["state"] == "stopped"
    outcome = raypath.run_tile(str(slides), str(out), annotations=str(slides))
    assert (outcome.exit_status, outcome.metrics["slides_resumed"]) == (0, 1)
    assert len(list(out.glob("shards/*"))) == 3
    raypath.run_tile(local, tmp_path / "tiles", annotations=local)
    assert tiles(out) == tiles(tmp_path / "tiles") != []
    exported = s3.new_folder()
    assert raypath.export_tiles(str(out), str(exported)) == len(list(exported.glob("*/*.png"))) == len(tiles(out))

    (out / "shards/notes.txt").write_bytes(b"mine")
    (out / "geojson/a.geojson").write_bytes(b"corrected")
    with pytest.raises(UsageError, match=r"geojson/a\.geojson is in the way, and it was edited"):
        raypath.run_tile(str(slides), str(out), annotations=str(slides), overwrite=True)
    (out / "geojson/a.geojson").unlink()
    (exported / "overlays/a.jpg").write_bytes(b"mine")
    with pytest.raises(UsageError, match=r"overlays/a\.jpg is in the way, and raypath did not write it"):
        raypath.run_tile(str(slides), str(exported))
    Output(out).clear()
    assert [path.name for path in out.glob("**") if path.is_file()] == ["raypath.log", "notes.txt"]
    assert not Ledger(out).units


def test_a_full_disk_is_named_and_the_same_command_resumes(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=64k tmpfs {shlex.quote(str(disk))}"
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "sh", "-c", mount], capture_output=True).returncode
    ):
        pytest.skip("a small disk needs a mount namespace")
    write_slide(tmp_path / "a.svs", texture(1024, 1024), mpp=0.5)
    tile = shlex.join(raypath_command("run", "tile", tmp_path / "a.svs", "--out", disk / "out"))
    there = shlex.quote(str(disk))
    script = (
        f"{mount}; {tile}; echo status $?; mount -o remount,size=20m {there} && {tile} && cp -r {there}/out {there}2"
    )
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, env=clean_environment()
    )
    assert done.returncode == 0, done.stderr
    assert "status 1" in done.stdout
    assert f"Error: The disk is full, writing to {disk}/out" in done.stderr
    assert "Traceback" not in done.stderr
    assert len(tiles(tmp_path / "disk2")) == 16


def test_hdf5_files_go_to_a_bucket_and_are_taken_in_from_there(s3, tmp_path):
    slide, out = write_slide(tmp_path / "a.svs", texture(128, 128), mpp=0.5), s3.new_folder()
    for seed in (1, 2):  # the second replaces the first
        write_slide(slide, texture(128, 128, seed=seed), mpp=0.5)
        raypath.run_embed(slide, f"{out}/features", size=64, settings=TINY_NETWORK, hdf5=True)
    raypath.run_embed(f"{out}/features/h5", tmp_path / "again")
    found, expected = raypath.read_features(tmp_path / "again"), raypath.read_features(f"{out}/features")
    assert len(found.features) == 4
    assert (found.features == expected.features).all()
