"""Kill a reader, a worker, a node or the driver at seeded random moments, on two nodes with S3 between them.

    python benchmarks/kills.py [--kills 50] [--seed 0] [JOB...]

Each job first runs undisturbed. Every disturbed run must then give the same rows, and leave each slide and trial
that was finished before a kill untouched. It needs `weed` on PATH, and namespaces. The slides are generated.
"""

import argparse
from collections import Counter

import common  # noqa: F401
import numpy as np

from tests.support import drills, nodes
from tests.support.slide_files import texture, write_slide
from tests.support.studies import TINY_NETWORK, write_cores
from tests.support.tma_slides import write_paved_tma

JOBS = ("tile", "cores", "train", "tune", "predict")
# A whole network, so that trials have checkpoints. Three trials are too few for a search to stop one early.
NETWORK = TINY_NETWORK | {"network.frozen": False, "folds": 3, "training.epochs": 6, "training.steps": 6}


def commands(cluster: nodes.Cluster) -> tuple[dict[str, list], object]:
    """The words of each job, and the folder for their outputs."""
    inputs = cluster.folder / "inputs"
    write_cores(inputs / "images", [f"P{number}" for number in range(6)])
    for kind in ("slides", "arrays"):
        (inputs / kind).mkdir()
    for number in range(12):
        write_slide(inputs / f"slides/{number}.svs", texture(1024, 1024, seed=number), mpp=0.5, size=(6144, 4096))
        write_paved_tma(inputs / f"arrays/{number}.svs", texture(512, 512, seed=number), 3, 4)
    remote, out = cluster.s3.copy(inputs), cluster.s3.new_folder()
    settings = [f"--set={key}={value}" for key, value in NETWORK.items()]
    return {
        "tile": ["tile", remote / "slides", "--mpp=0.7"],
        "cores": ["cores", remote / "arrays"],
        "dataset": ["cores", remote / "images/manifest.csv", "--precut", "--mpp=2", "--size=48"],
        "train": ["train", out / "dataset", *settings],
        "tune": ["tune", out / "dataset", "--trials=3", *settings],
        "predict": ["predict", remote / "arrays", "--model", out / "train"],
    }, out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    nodes.isolate()
    with nodes.cluster() as cluster:
        cluster.add("head")
        cluster.add("worker")
        words, out = commands(cluster)
        for job in options.jobs:
            for name in [
                *{"train": ["dataset"], "tune": ["dataset"], "predict": ["dataset", "train"]}.get(job, []),
                job,
            ]:
                if not (out / name).exists():
                    nodes.succeed(cluster.run(*words[name], "--out", out / name))
            rng = np.random.default_rng([options.seed, JOBS.index(job)])
            kinds = drills.VICTIMS[job in ("train", "tune") :]  # a trial has no reader
            left = rng.permutation(np.resize(np.roll(kinds, 1), options.kills // len(options.jobs))).tolist()
            kills, runs, reruns = Counter(left), 0, 0
            while left:
                runs += 1
                killed, again = drills.survive(cluster, words[job], out / f"{job}{runs}", left, rng, most_delay_s=2)
                drills.assert_same_rows(out / f"{job}{runs}", out / job)
                left, reruns = left[len(killed) :], reruns + again
            print(f"{job}: same rows after {dict(kills)} in {runs} runs, of which {reruns} broke off", flush=True)


if __name__ == "__main__":
    main()
