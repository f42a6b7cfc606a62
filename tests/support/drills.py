"""Kill parts of a cluster under a job, and check that the job still gives each row once and redoes nothing."""

import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from raypath.io.files import on_disk
from raypath.store.ledger import Ledger
from tests.support.nodes import wait_for
from tests.support.studies import rows

VICTIMS = ("reader", "worker", "node", "driver")
_TITLES = {"reader": ["raypath.runtime.isolation"], "worker": ["ray::MapWorker", "ray::ImplicitFunc"]}
_TABLES = ("slides.csv", "cores.csv", "scores.csv", "regions.csv", "trials.csv", "cv/cores.csv", "cv/scores.csv")


def finished(out):
    """The record of each finished slide and trial, and when it was written."""
    trials = list(out.glob(".raypath/trials/*.json"))
    members = [path for path in out.glob(".raypath/trials/*.members") if path.with_suffix(".json") in trials]
    return {(path.key, path.stat()) for path in (*out.glob(".raypath/units/*.json"), *trials, *members)}


def table(path):
    def number(text):
        with suppress(ValueError):
            return float(text)
        return text

    with on_disk(path) as local:
        return [{key: number(text) for key, text in row.items()} for row in rows(local)]


def assert_same_rows(out, expected, tolerance=1e-3):
    """Stored pixels are equal. Two back ends may differ in a network's last digits, so numbers have a tolerance."""
    names = [name for name in _TABLES if (expected / name).exists()]
    assert names
    for name in names:
        found, wanted = table(out / name), table(expected / name)
        assert len(found) == len(wanted), name
        for ours, theirs in zip(found, wanted, strict=True):
            assert ours | {"path": ""} == pytest.approx(theirs | {"path": ""}, abs=tolerance), (name, ours, theirs)
    if shards := list(out.glob("shards/*")):
        assert sorted(shards) == sorted(path for path, _ in Ledger(out).shards())
        assert list(Ledger(out).rows()) == list(Ledger(expected).rows())


def survive(cluster, words, out, victims, rng, most_delay_s):
    """Run a job, and kill each of `victims` in turn while it lasts. The node is the one named `worker`.

    A kill comes a random time after the one before it, or after the job's next record or checkpoint. Returns the
    victims that were killed, and how often the command had to be run again although its driver was spared.
    """
    head, kept, killed, reruns = cluster.nodes["head"], set(), [], 0

    def state():
        return finished(out) | {(path.key, path.stat()) for path in out.glob(".raypath/start/*.checkpoint")}

    def targets(victim):
        if victim in _TITLES:
            return [one for node in cluster.nodes.values() for one in node.processes(*_TITLES[victim])]
        with suppress(psutil.NoSuchProcess):
            return driver.children()
        return []

    def until(condition):
        wait_for(lambda: time.sleep(0.2) or driver.poll() is not None or condition(), 900)

    with tempfile.TemporaryFile("a+") as log:
        driver = head.start(*cluster.command(*words, "--out", out), output=log)
        for victim in victims:
            before, after_progress, delay_s, choice = state(), rng.random() < 0.7, *rng.random(2)
            until(lambda: not after_progress or state() - before)  # noqa: B023
            time.sleep(delay_s * most_delay_s)
            until(lambda: targets("worker" if victim == "node" else victim))  # noqa: B023
            kept |= finished(out)
            if driver.poll() is not None or not (found := targets(victim)):
                break
            if victim == "node":
                cluster.remove("worker")
                cluster.add("worker")
            else:
                with suppress(psutil.NoSuchProcess):
                    found[int(choice * len(found))].kill()
            if victim == "driver":
                driver.wait()
                driver = head.start(*cluster.command(*words, "--out", out), output=log)
            killed.append(victim)
        if driver.wait(900):
            log.seek(0)
            print(log.read())
            reruns += 1
            assert head.start(*cluster.command(*words, "--out", out)).wait(900) == 0
    assert kept <= finished(out), "finished work was done again"
    return killed, reruns
