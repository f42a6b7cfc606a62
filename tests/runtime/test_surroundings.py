"""The machine, the system and the stores that a job meets."""

import os
import shlex
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from raypath.errors import UsageError
from raypath.threads import usable_cpus
from raypath.tracking import registry
from raypath.tracking.stores import connect
from tests.support.studies import clean_environment


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=clean_environment())


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux confines a process to some CPUs")
def test_a_private_ray_has_only_the_cpus_that_the_process_may_use():
    done = python(
        "import os, raypath\n"
        "allowed = os.sched_getaffinity(0)\n"
        "os.sched_setaffinity(0, [min(allowed)])\n"
        "with raypath.ray_session():\n"
        "    import ray\n"
        "    print(ray.cluster_resources()['CPU'])"
    )
    assert done.stdout == "1.0\n", done.stderr


def test_a_slurm_allocation_lowers_the_count_and_never_raises_it(monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    usual = usable_cpus()
    for allocated, expected in (("1", 1), ("4096", usual)):
        monkeypatch.setenv("SLURM_CPUS_ON_NODE", allocated)
        assert usable_cpus() == expected


def test_a_ray_that_does_not_start_in_time_is_explained():
    done = python(
        "import raypath, ray\n"
        "def init(*_, **__):\n"
        "    raise Exception('The current node timed out during startup.')\n"
        "ray.init = init\n"
        "with raypath.ray_session(): pass"
    )
    assert "RaypathError: Ray did not start in time" in done.stderr.splitlines()[-1]


def test_windows_is_told_to_use_wsl():
    windows = (
        "import click, signal, sys\ndel signal.SIGHUP\nsys.modules['fcntl'] = None\nsys.platform = 'win32'\n"
        "click.echo = lambda text, err: print(text, file=sys.stderr)\n"  # the real one would load Windows' libraries
    )
    command = python(f"{windows}from raypath.cli import main\nmain(['inspect', 'a.svs'])")
    assert command.returncode == 2
    assert command.stderr.startswith("Error: On Windows, raypath needs WSL.")
    program = python(f"{windows}from raypath import UsageError, run_tile")
    assert "UsageError: On Windows, raypath needs WSL." in program.stderr.splitlines()[-1]


def test_two_jobs_that_first_fetch_one_model_both_get_it_whole(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    client = connect(uri := f"sqlite:///{tmp_path / 'mlflow.db'}")
    run = client.create_run(client.create_experiment("a", (tmp_path / "artifacts").as_uri())).info
    client.log_text(run.run_id, "weights", "model/encoder.safetensors")
    client.create_registered_model("shared")
    client.create_model_version("shared", f"{run.artifact_uri}/model", run.run_id)
    both_have_downloaded, download = threading.Barrier(2, timeout=60), MlflowClient.download_artifacts

    def download_together(*arguments):
        download(*arguments)
        both_have_downloaded.wait()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(MlflowClient, "download_artifacts", download_together)
    monkeypatch.setattr(registry, "read_bundle", lambda folder, **_: folder)
    monkeypatch.setattr(registry, "require_whole", lambda folder: None)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(registry.open_model, ["models:/shared/1"] * 2, [uri] * 2)
    assert first == second
    assert (first / "encoder.safetensors").read_text() == "weights"
    assert list(first.parent.iterdir()) == [first]


def test_a_store_of_an_older_mlflow_works_after_the_advised_command_and_a_newer_one_is_told_apart(
    tmp_path, monkeypatch
):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    connect(uri := f"sqlite:///{tmp_path / 'made.db'}").create_experiment("kept", tmp_path.as_uri())
    for name in ("old one.db", "new.db"):
        with closing(sqlite3.connect(tmp_path / "made.db")) as made:
            made.execute("VACUUM INTO ?", [str(tmp_path / name)])
    with closing(sqlite3.connect(tmp_path / "new.db")) as new, new:
        new.execute("UPDATE alembic_version SET version_num = 'fromthefuture'")
    with pytest.raises(UsageError, match="newer MLflow"):
        connect(f"sqlite:///{tmp_path / 'new.db'}")

    # MLflow upgrades a store by itself if it lacks a table, and refuses it after any other change of the schema.
    monkeypatch.setattr("mlflow.store.db.utils._all_tables_exist", lambda engine: True)
    command.downgrade(_get_alembic_config(uri := f"sqlite:///{tmp_path / 'old one.db'}"), "-1")
    with pytest.raises(UsageError, match="older MLflow") as caught:
        connect(uri)
    advice = str(caught.value).partition("upgrade it: ")[2]
    subprocess.run(advice.replace("&& mlflow", f"&& {shlex.quote(sys.executable)} -m mlflow"), shell=True, check=True)
    assert connect(uri).get_experiment_by_name("kept")
    assert len(list(tmp_path.glob("old one.db.before-*"))) == 1
