import json
from contextlib import closing
from dataclasses import replace

import pytest
from click.testing import CliRunner

import raypath
from raypath.cli.run import run
from raypath.review.open_review import OpenReview
from raypath.review.requests import GridEdit
from raypath.review.wording import for_the_page
from raypath.tma.assign import _ASK_THE_BLOCK
from raypath.tma.corrections import read_corrections
from tests.review.outputs import write_output
from tests.support.studies import rows


def test_a_correction_that_the_job_would_refuse_is_not_saved(results):
    review = OpenReview(results)
    for row, words in [
        ({"action": "add", "x": "412", "y": "412"}, "where r01c01 already is"),
        ({"action": "add", "x": "99999", "y": "5"}, "outside the slide"),
        ({"action": "remove", "core": "r02c02"}, "that position is empty"),
        ({"action": "paint", "core": "r01c01"}, "not an action"),
    ]:
        with pytest.raises(raypath.RaypathError, match=words):
            review.grids.edit(GridEdit(reviewer="ann", slide_id="a", put=[row]))
    assert not review.results.log.path.exists()
    review.close()


def test_the_command_resumes_a_job_with_settings_and_keeps_its_corrections(tmp_path, block):
    out, old, recipe = tmp_path / "my cores", tmp_path / "old.csv", tmp_path / "ours.yaml"
    old.write_text("slide_id,action,core\na,remove,r01c01\n")
    recipe.write_text("extends: colorectal-tma\nclasses: [yes, no]\n")
    options = {"recipe": recipe, "mpp": 4, "size": 64, "settings": ["lossless=true"], "images": True}
    raypath.run_cores(block / "a.svs", out, corrections=old, **options)
    before = json.loads((out / "run.json").read_text())["recipe"]
    old.unlink()
    recipe.unlink()
    with closing(OpenReview(out)) as review:
        assert not review.grids.slide("a")["foreign"]
        review.grids.edit(GridEdit(reviewer="ann", slide_id="a", put=[{"action": "remove", "core": "r03c04"}]))
        done = CliRunner().invoke(run, review.grids.prepare_job()[1:], catch_exceptions=False)
    assert (done.exit_code, json.loads((out / "run.json").read_text())["recipe"]) == (0, before)
    missing = [core["core_id"] for core in rows(out / "cores.csv") if core["status"] == "missing"]
    assert (missing, len(list(out.glob("images/*.png")))) == (["a_r01c01", "a_r02c02", "a_r03c04"], 9)


def test_the_advice_on_an_unsettled_map_names_no_option_in_the_page():
    shown = for_the_page(f"It fits in 2 ways. {_ASK_THE_BLOCK}")
    assert shown.startswith("It fits in 2 ways. Choose the placement")
    assert "--" not in shown


def test_the_command_of_a_prediction_holds_in_any_folder(tmp_path, slide, predict):
    given, settings = {"inputs": ["/s"], "working_folder": "/work"}, {"exact": True, "flows": ["a", "b"]}
    out = write_output(tmp_path / "out", [slide], predict, model="model", given=given, settings=settings)
    command = " ".join(OpenReview(out).grids.prepare_job())
    assert all(words in command for words in ("--model /work/model --flow all", "--exact --set stride=157"))


def test_earlier_corrections_are_missed_and_can_be_carried_over(tmp_path, slide):
    source, cores, result = slide
    out = write_output(tmp_path / "out", [(source, [cores[0] | {"status": "missing"}, *cores[1:]], result)])
    (old := tmp_path / "old.csv").write_text(
        "slide_id,action,core,orientation,placement\n*,orientation,,turned-180,\na,remove,a_R1C1,,\n"
        "z,placement,,as-mapped,r1=2 c1=1 scan=abc\n"
    )
    review = OpenReview(out)
    assert review.grids.slide("a")["foreign"]
    review.grids.corrections.carry_over(old, "ann")
    assert not review.grids.slide("a")["foreign"]
    carried = read_corrections(out / "review/corrections.csv")
    assert carried | {"a": (replace(carried["a"][0], made_on=None),)} == read_corrections(old)
    review.close()

    rescanned = [core | {"slide_digest": "rescanned"} for core in cores]
    started = review.results.run["started"]  # a run that started later would have taken the corrections in
    write_output(out, [(source, rescanned, result)], started=started)
    assert "Refused the corrections of a" in raypath.export_review(out).notes[0]
    assert read_corrections(out / "review/corrections.csv") == carried  # the job refuses them too
