"""Time raypath beside plain fp32 PyTorch loops over the same models and data.

    python benchmarks/speed.py [jobs] [cohort] [slide] [agreement] [nguyen] [ambrosini] [step]

Without a case it runs all. Slides are generated, and paved with real H&E; `agreement` uses real tiles.
"""

import os
import sys
import tempfile
from functools import cache
from itertools import islice
from pathlib import Path

import networks
import plain
from common import hardware, raypath, real_data, timed
from inputs import annotated_biopsies, cohort, labelled_arrays

import raypath as api
from raypath.models.bundle import read_bundle
from raypath.store.ledger import Ledger
from raypath.store.output import read_run
from raypath.store.pixels import decode
from raypath.threads import usable_cpus


def command(title: str, scratch: Path, job: str, source: Path, out: Path, *options: object) -> dict:
    timing = timed(raypath("run", job, source, "--out", out, *options), scratch)
    metrics = read_run(out)["metrics"]
    busy = metrics.get("network_seconds", 0) / min(usable_cpus(), metrics.get("slides_done") or 1)
    share = f"{busy / timing.seconds:4.0%} in the network" if busy else ""
    print(f"{title:34}{timing.seconds:7.1f} s {timing.all_mb:6.0f} MB in all  {share}", flush=True)
    return metrics | {"wall": timing.seconds}


@cache
def classifier(scratch: Path) -> Path:
    """The default recipe as it is, trained at 1.94 µm/px."""
    command("cores, 240 to train on", scratch, "cores", labelled_arrays(scratch / "train", 4), scratch / "cores")
    command("train, 10 folds", scratch, "train", scratch / "cores", scratch / "model")
    return scratch / "model"


def jobs(scratch: Path) -> None:
    """Every job at a small size and at ten times that: as a command, and then in Python with Ray running."""
    for times in (1, 10):
        folder = scratch / f"times{times}"
        arrays, biopsies = (
            labelled_arrays(folder / "arrays", 2 * times, 2),
            annotated_biopsies(folder / "b", 2 * times, 2),
        )
        calls = [
            ("tile", biopsies, {"mpp": 0.92}),
            ("cores", arrays, {}),
            ("train", folder / "cores", {}),
            ("tune", folder / "cores", {"trials": 3}),
            ("predict", arrays, {"model": folder / "train"}),
            ("evaluate", folder / "train/cv", {"truth": folder / "cores"}),
        ]
        print(f"{2 * times} biopsies; {6 * times} TMAs of 8 cores")
        for job, source, options in calls:
            command(job, scratch, job, source, folder / job, *(f"--{key}={value}" for key, value in options.items()))
        with api.ray_session():
            for job, source, options in calls:
                seconds = plain.clocked(lambda: getattr(api, f"run_{job}")(source, folder / f"py-{job}", **options))[0]  # noqa: B023
                print(f"{'raypath.run_' + job:34}{seconds:7.1f} s", flush=True)


def whole_cohort(scratch: Path) -> None:
    model, slides = classifier(scratch), cohort(scratch / "cohort", 54)
    metrics = command("predict, 54 slides", scratch, "predict", slides, scratch / "all", "--model", model)
    bundle, cores = read_bundle(model), [decode(row["image"]) for row in islice(Ledger(scratch / "cores").rows(), 64)]
    slow = plain.apart(plain.seconds_each, plain.classify, bundle, cores) * metrics["cores"]
    print(
        f"  {metrics['cores']:,} cores; the plain loop, from 64 of them: {slow:.0f} s ({slow / metrics['wall']:.1f}x)"
    )


def against_exact(title: str, scratch: Path, source: Path, *options: object) -> None:
    outs = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2)]
    command(title, scratch, "predict", source, outs[0], *options)
    command("  with --exact", scratch, "predict", source, outs[1], *options, "--exact")
    usual, exact = ({row["core_id"]: row for row in Ledger(out).rows() if row["predicted"]} for out in outs)
    same = sum(usual[key]["predicted"] == row["predicted"] for key, row in exact.items())
    early = sum(usual[key]["draws"] < row["draws"] for key, row in exact.items())
    print(f"  the same class for {same} of {len(exact)} cores; {early} stopped early; {read_run(outs[0])['backend']}")


def slide(scratch: Path) -> None:
    against_exact("predict, 1 slide of 281", scratch, cohort(scratch / "one", 1), "--model", classifier(scratch))


def agreement(scratch: Path) -> None:
    """Each real tile is a core, so no majority hides a changed vote. Only members that held its patient out see it."""
    tiles, cores = real_data() / "colorectal-tiles/manifest.csv", scratch / "real"
    command("cores, 1,652 real tiles", scratch, "cores", tiles, cores, "--precut", "--mpp=0.495", "--size=150")
    resnet = ["--set=network.encoder=resnet18.a1_in1k", "--set=training.views=2", "--set=training.augmentation=nguyen"]
    for name, training, options in (("default", [], []), ("ResNet-18 with RTS", resnet, ["--set=rts=10"])):
        command(f"train, {name}", scratch, "train", cores, scratch / name, *training)
        against_exact(f"predict, {name}", scratch, cores, "--model", scratch / name, *options)


CASES = {"jobs": jobs, "cohort": whole_cohort, "slide": slide, "agreement": agreement}
CASES |= {"nguyen": networks.nguyen, "ambrosini": networks.ambrosini, "step": networks.step}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"There is no case {unknown.pop()}.\n{__doc__}")
    print(hardware())
    with tempfile.TemporaryDirectory() as name:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{name}/mlflow.db"
        for case in sys.argv[1:] or CASES:
            CASES[case](Path(name))
