"""Two real nodes with no disk in common. benchmarks/cluster.py and benchmarks/kills.py do the same at length."""

import subprocess
import sys

import numpy as np
import pytest

import raypath
from raypath.store.ledger import Ledger
from tests.support import drills, nodes
from tests.support.economy import ECONOMY
from tests.support.slide_files import texture, write_slide

SLIDES, BLOCKS_EACH = 8, 16 * 12


def test_a_job_waits_for_a_node_checks_it_and_survives_kills():
    if reason := nodes.obstacle():
        pytest.skip(reason)
    done = subprocess.run([sys.executable, "-m", "tests.runtime.test_nodes"], cwd=nodes.ROOT, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def main(cluster):
    cluster.environment |= ECONOMY
    head = cluster.add("head", 0)
    (head.disk / "slides").mkdir()
    for number in range(SLIDES):
        write_slide(head.disk / f"slides/{number}.svs", texture(512, 512, seed=number), mpp=0.5, size=(4096, 3072))
    out = cluster.s3.new_folder()
    tile = ["tile", cluster.disk / "slides", "--out", out / "unseen"]

    status, printed = cluster.run(*tile, RAYPATH_WAIT_MINUTES="0.01")
    assert (status, "Gave up after 0.01 min without a node with a CPU" in printed) == (1, True), printed
    with (cluster.folder / "log").open("a+") as log:
        job = head.start(*cluster.command(*tile), output=log)
        nodes.wait_for(lambda: "Waiting up to 20 min for a node with a CPU" in (cluster.folder / "log").read_text())
        cluster.add("worker")
        assert job.wait() == 1
    assert f"{cluster.nodes['worker'].address} does not see {cluster.disk}" in (cluster.folder / "log").read_text()
    assert Ledger(out / "unseen").slides() == []
    status, printed = cluster.run("tile", cluster.disk / "slides", "--out", cluster.disk / "out")
    assert (status, "does not see the driver's --out" in printed) == (2, True), printed

    tile = ["tile", cluster.s3.copy(head.disk / "slides"), "--set=lossless=true"]
    victims = ["node", "driver"]
    assert drills.survive(cluster, tile, out / "tiles", victims, np.random.default_rng(1), 0.1) == (victims, 0)
    blocks = [(row["slide_id"], row["left"], row["top"]) for row in Ledger(out / "tiles").rows(without=["image"])]
    assert len(blocks) == len(set(blocks)) == SLIDES * BLOCKS_EACH
    assert len(list(out.glob("tiles/shards/*"))) == SLIDES
    assert raypath.read_status(out / "tiles")["metrics"]["slides_resumed"] > 0


if __name__ == "__main__":
    nodes.isolate()
    with nodes.cluster() as started:
        main(started)
