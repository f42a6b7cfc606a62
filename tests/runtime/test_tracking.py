"""A job's log in a SQLite store: sent beside the job's work, by one helper process."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import raypath
from raypath.io.files import write_atomic, write_json
from raypath.tracking.helper import idle_helpers
from raypath.tracking.runs import Run, connect, deliver, logged_ids
from raypath.tracking.sender import RECORD_FILE, Sender
from tests.support.services import until
from tests.support.slide_files import texture, write_slide
from tests.support.studies import clean_environment


@pytest.fixture
def uri():
    return os.environ["MLFLOW_TRACKING_URI"]


@pytest.fixture
def slide(tmp_path):
    return write_slide(tmp_path / "a.svs", texture(256, 256), mpp=0.5)


def children_of(client, ids):
    return client.search_runs([ids["experiment_id"]], f"tags.`mlflow.parentRunId` = '{ids['run_id']}'")


def test_trials_show_while_the_job_runs_and_it_waits_only_at_its_end(uri, tmp_path, monkeypatch):
    client, waits, await_delivery = connect(uri), [], Sender._await_delivery
    monkeypatch.setattr("raypath.tracking.sender._PAUSE_S", 0)
    monkeypatch.setattr(Sender, "_await_delivery", lambda sender: waits.append(await_delivery(sender)))
    with closing(Run.open(uri, "train", "live", tmp_path, {})) as run:
        write_json(tmp_path / "run.json", {"format_version": 1, "mlflow": run.ids | {"run_id": ""}})
        trial = run.children("a")["a"]
        assert until(lambda: logged_ids(tmp_path)["run_id"])

        def shown():
            return [(child.info.status, child.data.metrics) for child in children_of(client, run.ids)]

        for step, loss in ((1, 3.0), (2, 2.0), (2, 1.0), (2, 2.0)):  # a trial that Ray restarts repeats a step
            trial.log_metrics({"loss": loss}, step)
            assert until(lambda: shown() == [("RUNNING", {"loss": loss})])  # noqa: B023
        assert waits == []
        run.end("KILLED")
    assert shown() == [("KILLED", {"loss": 2.0})]


def test_jobs_share_a_helper_which_follows_the_program_and_is_replaced_if_it_dies(uri, tmp_path, monkeypatch):
    def helper_after_a_job(out):
        write_atomic(out / "plots/a.svg", "<svg/>")
        with closing(Run.open(uri, "tile", "shared", out, {})) as run:
            run.log_results(["plots/a.svg"], {}, "fingerprint")
            run.end("FINISHED")
        assert [file.path for file in connect(uri).list_artifacts(run.id, "plots")] == ["plots/a.svg"]
        return idle_helpers[-1]._process.pid

    first = helper_after_a_job(tmp_path / "first")
    monkeypatch.chdir(tmp_path)
    assert helper_after_a_job(Path("relative")) == first
    psutil.Process(first).kill()
    socket.setdefaulttimeout(60)  # as a program may, for its own downloads
    try:
        assert helper_after_a_job(Path("third")) != first
    finally:
        socket.setdefaulttimeout(None)


def test_the_driver_imports_no_mlflow_and_its_helper_ends_when_it_is_killed(tmp_path):
    code = (
        "import os, pathlib, sys\n"
        "from raypath.tracking.runs import Run\n"
        "Run.open(os.environ['MLFLOW_TRACKING_URI'], 'tile', 'killed', pathlib.Path(sys.argv[1]), {})\n"
        "print('mlflow' in sys.modules, flush=True)\n"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], env=clean_environment(), **pipes) as driver:
        assert driver.stdout.readline() == b"False\n"
        (helper,) = psutil.Process(driver.pid).children()
        driver.kill()

    def has_ended():
        try:
            return helper.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert until(has_ended)


@pytest.mark.parametrize("damage", ["no database", "another schema"])
def test_a_store_that_worked_and_no_longer_does_is_refused_before_anything_is_deleted(damage, uri, slide, tmp_path):
    raypath.run_tile(slide, out := tmp_path / "out")
    database = tmp_path / "copy.db"
    with closing(sqlite3.connect(uri.removeprefix("sqlite:///"))) as usual:
        usual.execute("VACUUM INTO ?", [str(database)])
    connect(f"sqlite:///{database}")
    if damage == "no database":
        database.write_text("a table of patients")
    else:
        with closing(sqlite3.connect(database)) as copy, copy:
            copy.execute("UPDATE alembic_version SET version_num = 'fromthefuture'")

    def files():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.suffix != ".log"}

    before = files()
    with pytest.raises(raypath.UsageError, match="MLflow"):
        raypath.run_tile(slide, out, overwrite=True, tracking_uri=f"sqlite:///{database}")
    assert files() == before


def test_the_queue_of_release_0_1_0_is_not_sent_and_the_same_command_logs_anew(uri, slide, tmp_path, capsys):
    raypath.run_tile(slide, out := tmp_path / "out")
    run = json.loads((out / "run.json").read_bytes())
    run["mlflow"] |= {"experiment_id": "", "run_id": "", "key": "0" * 32, "run_name": "ZQ7101"}
    write_json(out / "run.json", run)
    write_atomic(out / "plots/ZQ7101.png", "names a patient")
    calls = {"tags": {"truth": "ZQ7101.csv"}, "file": ["plots/ZQ7101.png", "plots"], "status": "FINISHED"}
    entries = [{"run": "", "kind": kind, "at": 1, "value": value} for kind, value in calls.items()]
    write_json(out / RECORD_FILE, {"format_version": 1, "key": "0" * 32, "entries": entries})

    assert not deliver(out)
    assert "command again" in capsys.readouterr().err
    client = connect(uri)
    logged = client.get_run(raypath.run_tile(slide, out).mlflow_run_id)
    assert logged.info.status == "FINISHED"
    assert logged.data.metrics["tiles"] == 1
    assert logged.info.run_id in (out / "report.html").read_text()
    assert "ZQ7101" not in f"{logged} {client.list_artifacts(logged.info.run_id, 'plots')}"
