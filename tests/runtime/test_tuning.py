import pytest

from raypath import RaypathError
from raypath.recipes.load import load_recipe
from raypath.runtime.job import Destination, open_job
from raypath.runtime.tracking import Run
from raypath.runtime.trials import Trials, run_trials
from tests.support.mishaps import train


def test_a_killed_trial_goes_on_unless_it_gets_no_further(ray, tmp_path, monkeypatch):
    monkeypatch.setattr("raypath.runtime.tuning._ATTEMPTS", 2)
    log_metrics = Run.log_metrics

    def log_and_tell_the_trial(self, metrics, step=0):
        log_metrics(self, metrics, step)
        (tmp_path / f"heard-{step}").touch()

    monkeypatch.setattr(Run, "log_metrics", log_and_tell_the_trial)

    def run(name):
        with open_job("train", load_recipe("tiles"), {}, Destination(tmp_path / "out", False, None, None)) as job:
            job.begin()
            return run_trials(job, Trials(train, {name: {}}, {name: 3}, 0), lambda: tmp_path)

    (result,) = run("unlucky")
    assert (result["state"], result["history"]) == ("finished", [{"validation_loss": step} for step in (1, 2, 3)])
    assert (tmp_path / "unlucky").read_text() == "123"
    with pytest.raises(RaypathError, match="doomed broke off 2 times in a row: its process or node died"):
        run("doomed")
    assert not (tmp_path / "out/.raypath/trials/doomed.json").exists()
