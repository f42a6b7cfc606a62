"""Check that a finished job tells one story: in its report, on the terminal, in its files and in MLflow."""

import html
import json
import re

from mlflow import MlflowClient

from raypath.recipes.load import flatten

# By job and task: the metrics that its headline must state, where they are defined.
_STATED = {
    ("tile", None): ["tiles", "slides"],
    ("cores", None): ["cores", "slides"],
    ("train", "classify"): ["cv.balanced_accuracy", "cv.accuracy", "cv.cores", "networks"],
    ("train", "segment"): ["cv.dice", "cv.slides", "networks"],
    ("distill", None): ["agreement", "teacher_members"],
    ("tune", None): ["trials", "best.validation_loss"],
    ("predict", "classify"): ["cores", "needs_review"],
    ("predict", "segment"): ["positive"],
    ("evaluate", "classify"): ["balanced_accuracy", "accuracy", "cores"],
    ("evaluate", "segment"): ["dice", "slides"],
}
_FAILURES = ("slides_failed", "failed_in_predict", "slides_not_cut")
_SETTINGS = re.compile(r"95% interval|[\d.]+ (px|µm/px)")
_NUMBER = re.compile(r"(?<![\w.-])\d(?:[\d,]*\d)?(?:\.\d+)?%?(?!\w)")


def _reads_as(text, value):
    digits = len(text.rstrip("%").partition(".")[2])
    return text == (f"{value:.{digits}%}" if text.endswith("%") else f"{value:,.{digits}f}")


def assert_numbers_agree(outcome):
    """Returns the metrics as MLflow has them."""
    run = json.loads((outcome.out / "run.json").read_text())
    page = (outcome.out / "report.html").read_text()
    headline = html.unescape(re.search(r'<p class="finding">(.*?)</p>', page, re.DOTALL)[1])
    assert headline == outcome.summary == run["summary"]

    logged = MlflowClient(run["mlflow"]["tracking_uri"]).get_run(outcome.mlflow_run_id).data.metrics
    stored = {key: value for key, value in flatten(run["metrics"]).items() if value is not None}
    assert {key: logged.get(key) for key in stored} == stored
    if run["job"] == "evaluate":
        _assert_file_agrees(flatten(json.loads((outcome.out / "metrics.json").read_text())), logged)

    numbers = _NUMBER.findall(_SETTINGS.sub("", headline))
    job = "distill" if "agreement" in logged else run["job"]
    task = "segment" if run["recipe"]["task"] == "segment" else "classify"
    for key in _STATED.get((job, None)) or _STATED[job, task]:
        assert any(_reads_as(number, logged[key]) for number in numbers), f"{key} is not in: {headline}"
    for key in (key for key in _FAILURES if logged.get(key)):
        assert re.search(rf"\b{logged[key]:g} slides? failed", headline), f"{key} is not in: {headline}"
    known = [*logged.values(), logged.get("slides", 0) - logged.get("slides_failed", 0)]
    assert [number for number in numbers if not any(_reads_as(number, value) for value in known)] == []
    return logged


def _assert_file_agrees(in_file, logged):
    for key, bounds in list(in_file.items()):
        if key.startswith("intervals.") and bounds and isinstance(bounds, list):
            in_file |= {f"{key}.low": bounds[0], f"{key}.high": bounds[1]}
    elsewhere = re.compile(r"seconds|\w+_per_second|(results|kappa|rated)\..*")  # timings, and what is nested otherwise
    scores = {key: value for key, value in logged.items() if not elsewhere.fullmatch(key)}
    assert {key: in_file.get(key) for key in scores} == scores
