import threading

import pytest

import raypath
from raypath.recipes.load import load_recipe
from raypath.runtime.job import Destination, open_job
from raypath.runtime.trials import Trials, run_trials
from tests.support.mishaps import train
from tests.support.slide_files import texture, write_slide

GAVE_UP = r"Gave up after 0.001 min without room for a worker of .* CPU.*RAYPATH_WAIT_MINUTES"


@pytest.fixture(autouse=True)
def _full_cluster(ray, monkeypatch):
    """Something else holds every CPU."""
    from ray import cluster_resources, util

    monkeypatch.setattr("raypath.runtime.waiting.is_joined", lambda: True)
    monkeypatch.setattr("raypath.runtime.waiting._POLL_S", 0.2)
    monkeypatch.setenv("RAYPATH_WAIT_MINUTES", "0.001")
    held = util.placement_group([{"CPU": cluster_resources()["CPU"]}])
    assert held.wait(60)
    yield
    util.remove_placement_group(held)


def test_slides_do_not_wait_for_ever(tmp_path):
    slide = write_slide(tmp_path / "a.svs", texture(256, 256), mpp=0.5)
    with pytest.raises(raypath.RaypathError, match=GAVE_UP):
        raypath.run_tile(slide, tmp_path / "out", address="local")
    assert raypath.read_status(tmp_path / "out")["slides_done"] == []


def test_one_slide_needs_no_worker_of_a_private_ray_but_keeps_to_the_users_own(tmp_path, monkeypatch):
    slide = write_slide(tmp_path / "a.svs", texture(256, 256), mpp=0.5)
    assert raypath.run_tile(slide, tmp_path / "private").metrics["tiles"] == 1
    monkeypatch.setattr("raypath.runtime.cluster._private_ray_runs", threading.Event())  # as after `ray.init`
    with pytest.raises(raypath.RaypathError, match=GAVE_UP):
        raypath.run_tile(slide, tmp_path / "own")


def test_trials_do_not_wait_for_ever(tmp_path):
    with open_job("train", load_recipe("tiles"), {}, Destination(tmp_path / "out", False, None, None)) as job:
        job.begin()
        with pytest.raises(raypath.RaypathError, match=GAVE_UP):
            run_trials(job, Trials(train, {"a": {}}, {"a": 3}, 0), lambda: tmp_path)
