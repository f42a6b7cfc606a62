import re
import signal
import subprocess
import sys
import urllib.request

import pytest

from tests.support.slide_files import texture, write_slide
from tests.support.studies import clean_environment, raypath_command, run_cli

HEAVY = {"ray", "mlflow", "torch", "matplotlib", "sklearn"}


def imported(stderr):
    return set(re.findall(r"^import time:.*\| +(\w+)$", stderr, re.MULTILINE))


def test_help_imports_nothing_heavy():
    done = run_cli("run", "train", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0
    assert "click" in imported(done.stderr)
    assert not imported(done.stderr) & {*HEAVY, "numpy", "pydantic"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("run tile absent.svs", "no such file"),
        ("run tile {slide} --set sise=3", "Did you mean 'size'"),
        ("run tile {slide} --tracking-uri nonsense", "Tracking URI"),
        ("run cores {slide} --core-diameter-mm 600", "millimetres"),
        ("run ihc {slide} --mpp 2", "too coarse for cells"),
        ("run train {folder}", "has no run.json"),
        ("run predict {slide} --model {folder}", "run train"),
        ("run evaluate absent.csv --truth t.csv", "absent.csv"),
    ],
)
def test_a_wrong_call_exits_2_before_anything_heavy_starts(tmp_path, call, message):
    (tmp_path / "s.svs").touch()
    words = call.format(slide=tmp_path / "s.svs", folder=tmp_path).split()
    done = run_cli(*words, "--out", tmp_path / "out", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not imported(done.stderr) & HEAVY
    assert not (tmp_path / "out").exists()


def test_inspect_names_each_problem(tmp_path):
    write_slide(tmp_path / "good.svs", texture(512, 256), mpp=0.25, downsamples=(1, 4))
    (tmp_path / "bad.svs").write_text("no slide")
    done = run_cli("inspect", tmp_path)
    assert done.returncode == 3
    assert re.search(r"good +aperio +512 × 256 px +0.25 µm/px +2 levels", done.stdout)
    assert "bad.svs" in done.stdout


def test_one_slide_then_status_then_ui(tmp_path):
    slide = write_slide(tmp_path / "s.svs", texture(512, 256), mpp=0.5, downsamples=(1,))
    done = run_cli("run", "tile", slide, "--out", tmp_path / "out")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "2 tiles of 256 px at 0.5 µm/px from 1 slide.")
    assert "1 of 1 slide done" in run_cli("status", tmp_path / "out").stdout
    environment = clean_environment(MLFLOW_TRACKING_URI="", PYTHONUNBUFFERED="1")
    with subprocess.Popen(
        raypath_command("ui", tmp_path / "out"), stdout=subprocess.PIPE, env=environment, text=True
    ) as ui:
        try:
            link = next(line for line in ui.stdout if line.startswith("http://127.0.0.1:")).split("/#")[0]
            with urllib.request.urlopen(f"{link}/api/2.0/mlflow/experiments/search?max_results=99") as answer:
                assert b"raypath-tile" in answer.read()
        finally:
            ui.send_signal(signal.SIGINT)
    assert ui.returncode == 0


def test_models_training_and_inference_need_neither_openslide_nor_ray():
    modules = "raypath.training.loop, raypath.tasks.classify.learners, raypath.tasks.segment.learner"
    code = f"import sys; sys.modules.update(openslide=None, ray=None, mlflow=None); import {modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
