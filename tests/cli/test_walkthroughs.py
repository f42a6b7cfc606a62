"""The commands of the manual's walk-throughs, as they are printed there, on fewer slides and with tiny networks."""

import json
import re
import shlex
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import raypath
from raypath.cli import main
from raypath.jobs import demo
from tests.support.page import Page
from tests.support.studies import TINY_NETWORK, rows

DOCS = Path(__file__).parents[2] / "docs"
TINY_SEGMENTER = {
    "network.widths": [8, 8, 8],
    "training.epochs": 1,
    "training.steps": 4,
    "training.validation_tiles": 4,
}
NEEDS_REVIEW = 3


def run(words):
    """The exit status of a `raypath` command that does not go wrong."""
    assert words[0] == "raypath"
    result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
    assert result.exit_code in (0, NEEDS_REVIEW), result.output
    return result.exit_code


@pytest.fixture
def follow(ray, tmp_path, monkeypatch):
    """Types a walk-through's commands. Where one serves a page, the reader does the next of `visits` and stops it.

    `settings` are added to the jobs that they name. Gives the jobs that left slides in need of review.
    """
    monkeypatch.chdir(tmp_path)
    serve_review = raypath.serve_review

    def follow(name, settings, visits):
        @contextmanager
        def visited(*folder, **options):
            with serve_review(*folder, **options) as review:
                visits.pop(0)(Page(review.link))
                raise KeyboardInterrupt  # the reader's Ctrl-C
                yield  # never reached, but a context manager needs one

        monkeypatch.setattr(raypath, "serve_review", visited)
        text = (DOCS / name).read_text(encoding="utf-8")
        unsettled = []
        for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
            words = shlex.split(line)
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
                continue
            of_job = settings.get(words[2], {}) if words[1] == "run" else {}
            words += [f"--set={key}={json.dumps(value)}" for key, value in of_job.items()]
            if run(words) == NEEDS_REVIEW:
                unsettled.append(words[2])
        assert not visits
        for file in re.findall(r"`([\w-]+/[\w/.-]*)`", text):
            assert Path(file).exists(), f"{name} names {file}"
        return unsettled

    return follow


def test_my_first_tma(follow, monkeypatch):
    monkeypatch.setattr(demo, "_SLIDES", {"training": (1,), "new": (4,)})  # a job of one slide starts no worker

    def settle_and_teach(page):
        for slide in page.get("grids")["slides"]:
            candidates = page.get("grid", slide=slide["slide_id"])["candidates"]
            chosen = next(one["row"] for one in candidates if one["row"]["orientation"] == "as-mapped")
            page.post("grid", slide_id=slide["slide_id"], put=[chosen])
        # Apply would start a Ray of its own for this very command.
        assert run(shlex.split(page.post("command"))) == 0
        page.reload()
        raypath.Labeller("cores")  # encodes in this process, as Start teaching would in another
        true = {core["core_id"]: core["label"] for core in rows(Path("training-labels.csv"))}
        for step in ["start"] + 9 * ["ask"]:
            core_id = page.post("teaching", step=step)["questions"][0]
            page.post("answers", answers=[{"core_id": core_id, "label": true[core_id]}])
        assert raypath.finish_review("cores").metrics["sources"] == {"review": 10, "model": 18}

    def correct_a_core(page):
        page.post("answers", answers=[{"core_id": rows(Path("new-labels.csv"))[0]["core_id"], "label": "tumor"}])
        page.post("export")

    assert follow("first-tma.md", {"cores": TINY_NETWORK}, [settle_and_teach, correct_a_core]) == ["cores"]
    for name, folder in (("training", "cores"), ("new", "predictions")):
        found = {core["core_id"]: core for core in rows(Path(folder, "cores.csv")) if core["status"] == "present"}
        true = {core["core_id"]: core["patient_id"] for core in rows(Path(f"{name}-labels.csv"))}
        assert {core_id: core["patient_id"] for core_id, core in found.items()} == true
    patients = rows(Path("predictions/review/patients.csv"))
    assert [patient["patient_id"] for patient in patients] == ["G4-1", "G4-2", "G4-3", "G4-4", "G4-5"]
    assert patients[0]["any_tumor"] == "true"


def test_my_first_biopsy_study(follow, monkeypatch):
    monkeypatch.setattr(demo, "_BIOPSIES", {"training": (1, 2, 4, 6), "new": (18,)})

    def correct_and_export(page):
        outlines = page.get("annotations", slide="generated-18")
        missed = next(outline for outline in outlines if outline["name"] == "g4_cribriform")
        asked = page.get("question", start=0)
        page.post("region", slide_id=asked["slide_id"], region_id=asked["region_id"], label="other", answer_id="1")
        corners = np.reshape(missed["rings"][0], (-1, 2)).tolist()
        page.post("drawing", slide_id="generated-18", points=corners, label="g4_cribriform", answer_id="2")
        page.post("export")

    settings = {"tile": {"mpp": 7.36, "size": 96, "training.crop": 64}, "train": TINY_SEGMENTER}
    assert follow("first-biopsy-study.md", settings, [correct_and_export]) == []
    assert {"auc", "dice", "froc"} <= json.loads(Path("scores/metrics.json").read_text()).keys()
    assert {row["exposure"] for row in rows(Path("model/cv/scores.csv"))} == {"held_out"}
    (score,) = rows(Path("predictions/scores.csv"))
    assert score["exposure"] == "unseen"
    assert {"positive", "share_of_tumor", "largest_mm", "needs_review", "reason"} <= score.keys()
    (patient,) = rows(Path("predictions/review/patients.csv"))
    assert float(patient["area_mm2_g4_cribriform"]) > 0

    assert [row["slide_id"] for row in rows(Path("second-model/cv/scores.csv"))] == ["generated-18"]
    second = json.loads(Path("second-model/run.json").read_text())
    assert "Against the first model, Dice went from" in second["summary"]
    assert "That cannot show which model is better" in second["summary"]
