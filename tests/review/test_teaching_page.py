import json
import re
import shutil
import signal
import subprocess
from functools import partial
from unittest.mock import Mock

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from playwright.sync_api import expect

import raypath
from raypath.models.sources import new_encoder
from raypath.review import questions
from raypath.store.columns import pack_columns
from tests.review.driving import HTML_ID, answers_of, expect_core, look, saving
from tests.review.outputs import RECIPE, write_output
from tests.support.studies import TINY_NETWORK, rows
from tests.support.tma_maps import write_table

JOB_MS = 180_000
pytestmark = pytest.mark.parametrize("setting", ["chromium"], indirect=True)


def shown(page):
    look(page)
    return page.locator(".viewer canvas").get_attribute("data-core")


def give(page, key):
    """Answers the core that shows, waits for another, and gives the first one's id."""
    core_id = shown(page)
    saving(page, key)
    expect(page.locator(".viewer canvas[data-core]")).not_to_have_attribute("data-core", core_id)
    return core_id


def name_class(page, name):
    page.keyboard.press("n")
    page.get_by_label("New class").fill(name)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_model_is_taught_checked_and_finished_over_a_restart(tmp_path, block, visit, monkeypatch):
    monkeypatch.setattr(questions, "CORES_IN_A_CHECK", 3)
    out = tmp_path / "cores"
    write_table(tmp_path / "map.csv", [[f"P{row} N"] * 4 for row in (1, 2, 3)])
    cut = partial(raypath.run_cores, block / "a.svs", out, map=tmp_path / "map.csv", settings=TINY_NETWORK)
    assert cut(orientation="as-mapped").next_command == f"raypath review {out}"

    with raypath.serve_review(out, reviewer="ann") as review:
        page = visit(review.link)
        panel = page.get_by_role("group", name="Teaching")
        expect_core(page, "a_r01c01")
        assert not (out / "features").exists()
        panel.get_by_role("button", name="Start teaching").click()
        expect(panel.get_by_role("progressbar")).to_be_visible()
        expect(page.get_by_role("button", name="Accept normal (from the map)")).to_be_visible()
        labels = {give(page, "Enter"): "normal"}
        expect(panel).to_contain_text("Teaching: 1 labelled", timeout=JOB_MS)

        labeller = raypath.Labeller(out)
        name_class(page, "Strma")
        labels[give(page, "4")] = "strma"
        labeller.add(labels)
        assert shown(page) == labeller.suggest()[0]
        expect(page.locator("dt:text-is('Model') + dd")).to_have_text(labeller.predicted()[shown(page)])
        expect(panel).to_contain_text(f"{len(labeller.in_doubt())} of the other 9 cores in doubt")
        undone = give(page, "1")
        saving(page, "u")
        expect_core(page, undone)
        expect(panel).to_contain_text("Teaching: 2 labelled")

        # The first random core gets the model's own class, and the second another.
        panel.get_by_role("button", name="Check").click()
        expect(panel).to_contain_text("Checking: core 1 of 3")
        (drawn,) = labeller.check()
        expect_core(page, drawn)
        expect(page.locator("dt:text-is('Model')")).to_have_count(0)
        expect(page.get_by_role("option", name=drawn)).to_contain_text("no class")
        labels[drawn] = labeller.predicted()[drawn]
        give(page, {"normal": "2", "strma": "4"}[labels[drawn]])
        labels[give(page, "1")] = "tumor"
        expect(panel).to_contain_text("50% right 95% interval 2–100% 1 of 2 random cores", use_inner_text=True)
        give(page, "1")
        expect(panel).to_contain_text("Teaching: 5 labelled")
        saving(page, "u")
        expect(panel).to_contain_text("Checking: core 3 of 3")
        page.close()

    page = visit(out)
    panel = page.get_by_role("group", name="Teaching")
    expect(panel).to_contain_text("Checking: core 3 of 3")
    page.keyboard.press("n")
    page.get_by_label("Name of strma").fill("stroma")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Name of stroma")).to_be_visible()
    page.keyboard.press("Escape")
    panel.get_by_role("button", name="Stop the check").click()
    expect(panel).to_contain_text("Teaching: 4 labelled")
    expect(panel).to_contain_text("1 of 2 random cores")

    panel.get_by_role("button", name="Finish").click()
    expect(page.get_by_role("dialog").get_by_role("progressbar")).to_be_visible()
    outcome = page.get_by_role("dialog", name=re.compile("finished", re.IGNORECASE))
    expect(outcome).to_contain_text("People classified 4, and the model 7", timeout=JOB_MS)
    expect(outcome).to_contain_text(json.loads((out / "finished/model/run.json").read_text())["model_uri"])
    results = rows(out / "finished/results/cores.csv")
    of_people = {row["core_id"]: row["final_class"] for row in results if row["source"] == "review"}
    assert of_people == {core_id: label.replace("strma", "stroma") for core_id, label in labels.items()}
    outcome.get_by_role("link", name="Look at the results").click()
    expect(page.locator("#title")).to_have_text("Folder: finished/results")
    expect(page.locator(".progress")).to_have_text("4 of 11 cores reviewed by you")
    expect(page.locator("tr.called")).to_be_visible()
    page.get_by_role("link", name="Back to teaching").click()
    expect(panel.get_by_role("link", name="results")).to_be_visible()
    page.close()

    # The map lay the other way. The results then name the wrong patients, until they are finished again.
    model = shutil.copytree(out / "finished/model", tmp_path / "theirs")
    cut(orientation="turned-180")
    for folder in (out / "finished/results", out):
        page = visit(folder)
        expect(page.get_by_role("alert")).to_contain_text("press Finish again")
    expect(page.get_by_role("button", name="Go on teaching")).to_be_visible()
    before = json.loads((out / "finished/model/run.json").read_text())["model_uri"]
    raypath.finish_review(out)
    assert json.loads((out / "finished/model/run.json").read_text())["model_uri"] != before
    expect(page.get_by_role("alert")).to_be_empty()
    assert rows(out / "finished/results/cores.csv")[0]["patient_id"] == "P3"

    # With someone else's model, the cores have classes before the first answer.
    shutil.rmtree(out / "review")
    page = visit(out, model=model)
    page.get_by_role("button", name="Start teaching").click()
    expect(page.get_by_role("group", name="Teaching")).to_contain_text("It builds on the model that you gave.")
    expect(page.get_by_role("button", name="Finish", exact=True)).to_be_disabled()
    labeller = raypath.Labeller(out, model)
    expect_core(page, labeller.suggest()[0])
    expect(page.locator("dt:text-is('Model') + dd")).to_have_text(labeller.predicted()[shown(page)])
    expect(page.get_by_role("button", name="stroma", exact=True)).to_be_visible()


def test_an_encoding_that_fails_or_runs_holds_up_neither_labelling_nor_apply(tmp_path, slide, visit, monkeypatch):
    monkeypatch.setattr("timm.create_model", Mock(side_effect=LocalEntryNotFoundError("There is no connection.")))
    with pytest.raises(raypath.RaypathError) as offline:
        new_encoder(RECIPE)
    commands = [["sh", "-c", 'echo "$0"; exit 2', str(offline.value)], ["sleep", "60"], ["sleep", "60"], ["true"]]
    jobs = []

    def start_job(reviewed, words, printed):
        jobs.append((words[1], subprocess.Popen(commands[len(jobs)], stdout=printed)))
        return jobs[-1][1]

    monkeypatch.setattr("raypath.jobs.review._start_job", start_job)
    monkeypatch.setattr("raypath.review.grids.Grids.prepare_job", lambda grids: ["run", "cores"])
    folder = write_output(tmp_path / "cores", [slide])
    page = visit(folder)
    page.get_by_role("button", name="Start teaching").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("be offline.* repeat your `raypath run cores`"))
    name_class(page, HTML_ID[:16])
    core_id = give(page, "4")
    assert answers_of(folder) == {core_id: ("=1+1<img_src=x_o", "")}
    expect(page.get_by_role("option", name=core_id)).to_contain_text("=1+1<img_src=x_o")

    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    write_output(folder, [slide])  # as the message advises
    page.reload()
    for name in ("Go on teaching", "Pause", "Go on teaching"):
        page.get_by_role("button", name=name).click()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.get_by_role("button", name="Grids").click()
    page.get_by_label("Orientation").select_option("as-mapped")
    with page.expect_navigation():
        page.get_by_role("button", name="Apply 1 change").click()
    stopped = ("embed", -signal.SIGTERM)
    assert [(name, job.wait()) for name, job in jobs] == [("embed", 2), stopped, stopped, ("cores", 0)]


def test_faults_are_filters_and_a_word_of_the_map_becomes_a_class(tmp_path, slide, visit):
    source, cores, result = slide
    clean = dict.fromkeys(("fold_fraction", "blur_fraction", "bubble_fraction", "pen_fraction", "lost_fraction"), 0.0)
    faults = {
        "a_r02c03": {"quality_flags": "fold; lost tissue", "fold_fraction": 0.12, "lost_fraction": 0.4},
        "a_r03c01": {"quality_flags": "fold", "fold_fraction": 0.2},
    }
    cores = [core | clean | {"quality_flags": ""} | faults.get(core["core_id"], {}) for core in cores]
    cores = [core | pack_columns({"expected_label": "liver"}) for core in cores]
    folder = write_output(tmp_path / "cores", [(source, cores, result)])
    page = visit(folder)
    for choice, left in [("no fault", "9 cores"), ("pen", "0 cores"), ("fold", "2 cores"), ("lost tissue", "1 core")]:
        page.get_by_label("Quality").select_option(choice)
        expect(page.locator(".progress")).to_have_text(f"0 of {left} reviewed by you")
    expect_core(page, "a_r02c03")
    expect(page.locator("dd .flags span")).to_have_text(["fold 12%", "lost tissue 40%"])

    expect(page.get_by_role("option", name="a_r02c03")).to_contain_text("no class")
    saving(page, "Enter")
    assert answers_of(folder) == {"a_r02c03": ("liver", "")}
    raypath.export_review(folder)
    assert [(row["core_id"], row["label"]) for row in rows(folder / "review/labels.csv")] == [("a_r02c03", "liver")]
