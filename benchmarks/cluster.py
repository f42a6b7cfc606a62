"""raypath on real Ray nodes with no disk in common, and with very many inputs. All slides are generated.

    python benchmarks/cluster.py studies      both studies by `ray job submit`, against a local run of the same models
    python benchmarks/cluster.py autoscaler   Ray's own autoscaler grows from no worker under a job, and shrinks
    python benchmarks/cluster.py scaling      one node of one core against two; needs an idle machine
    python benchmarks/cluster.py inputs       the driver's memory with 100,000 images

All but the last need `weed` on PATH, and namespaces.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from common import hardware, paving, raypath
from PIL import Image

from raypath.store.output import read_run
from tests.support import drills, nodes
from tests.support.slide_files import texture, write_slide
from tests.support.studies import TINY, TINY_NETWORK, core_image, run_cli, write_cores, write_rows
from tests.support.tma_slides import write_paved_tma


def options(settings: dict) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def studies(cluster: nodes.Cluster) -> None:
    from tests.jobs.test_segment import SMALL, write_slides

    head = cluster.add("head", 1, "--include-dashboard=true")
    cluster.add("worker")
    local = cluster.folder / "inputs"
    write_cores(local / "images", [f"P{number}" for number in range(6)])
    (local / "arrays").mkdir()
    for number in range(4):
        write_paved_tma(local / f"arrays/{number}.svs", texture(512, 512, seed=number, grain_px=2 + 3 * number), 2, 3)
    for name, numbers in (("glands", range(12)), ("new", range(16, 22))):
        write_rows(local / name / "all.csv", write_slides(local / name, numbers))
    given, out = cluster.s3.copy(local), cluster.s3.new_folder()
    classifier, segmenter = options(TINY | {"folds": 3}), ["--recipe=ambrosini2020", *options(SMALL)]
    jobs = {
        "cores": ["cores", given / "images/manifest.csv", "--precut", "--mpp=2", "--size=48"],
        "tuned": ["tune", out / "cores", "--trials=2", *classifier],
        "classifier": ["train", out / "cores", "--recipe", out / "tuned/recipe.yaml"],
        "classes": ["predict", given / "arrays", "--model=models:/classifier@newest"],
        "class-scores": ["evaluate", out / "classifier/cv", "--truth", given / "images/manifest.csv"],
        "tiles": ["tile", given / "glands/all.csv", "--mpp=2", "--size=96", *segmenter],
        "segmenter": ["train", out / "tiles"],
        "regions": ["predict", given / "new/all.csv", "--model", out / "segmenter"],
        "region-scores": ["evaluate", out / "regions", "--truth", given / "new/all.csv"],
    }
    for name, words in jobs.items():
        printed = nodes.succeed(cluster.submit(*words, "--out", out / name))
        assert "the log ends with that node" in " ".join(printed.split())
        print(f"{words[0]}: {read_run(out / name)['summary']}", flush=True)
    assert list((cluster.nodes["worker"].disk / ".cache/raypath/backends").iterdir()), "the worker ran no network"

    for name, slides, model in (("classes", "arrays", "classifier"), ("regions", "new/all.csv", "segmenter")):
        words = ["predict", local / slides, "--model", out / model, "--out", cluster.folder / name]
        home = {"XDG_CACHE_HOME": str(cluster.folder), "MLFLOW_TRACKING_URI": f"sqlite:///{cluster.folder}/mlflow.db"}
        done = run_cli("run", *words, **home)
        assert done.returncode == 0, done.stderr
        drills.assert_same_rows(out / name, cluster.folder / name)
        print(f"The {model}'s predictions match a local run's.", flush=True)

    (head.disk / "work").mkdir()
    (head.disk / "work/note.txt").write_text("Ray uploads this folder.")
    status, printed = cluster.submit(*jobs["cores"], "--out=here", options=[f"--working-dir={cluster.disk}/work"])
    assert (status, "temporary folder" in printed) == (1, True), printed
    print("An --out in the job's temporary folder is refused.")


def autoscaler(cluster: nodes.Cluster) -> None:
    """Its nodes are Ray's stand-ins: real raylets, on the head's machine, whose GPUs are only numbers."""
    kinds = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 2, "GPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 2},
    }
    config = {"cluster_name": "test", "max_workers": 2, "idle_timeout_minutes": 0.3, "auth": {}}
    config |= {"available_node_types": kinds, "head_node_type": "ray.head.default"}
    steps = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config |= {f"{step}_commands": [] for step in steps} | {"file_mounts": {}, "cluster_synced_files": []}
    first, provider = "f" * 51 + "0" * 5, "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    config["provider"] = {"type": "external", "module": provider, "disable_node_updaters": True}
    config["provider"] |= {"disable_launch_config_check": True, "launch_multiple": True, "head_node_id": first}
    (path := cluster.folder / "autoscaling.json").write_text(json.dumps(config))
    switches = dict.fromkeys(("RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"), "1")
    switches |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), first)
    head = cluster.add("head", 0, f"--autoscaling-config={path}", **switches)
    write_cores(cluster.folder / "images", [f"P{number}" for number in range(6)])
    given, out = cluster.s3.copy(cluster.folder / "images"), cluster.s3.new_folder()
    seen = [0]

    def workers() -> int:
        if (now := len(head.processes("/raylet/raylet ")) - 1) != seen[-1]:
            seen.append(now)
        time.sleep(0.5)
        return now

    settings = options(TINY_NETWORK | {"folds": 3, "network.frozen": False, "training.epochs": 2})
    for words in (
        ["cores", given / "manifest.csv", "--precut", "--mpp=2", "--size=48"],
        ["train", out / "cores", *settings],
    ):
        job = head.start(*cluster.command(*words, "--out", out / words[0]))
        while job.poll() is None:
            workers()
        assert job.wait() == 0
        nodes.wait_for(lambda: workers() == 0)
        print(f"{words[0]}: the number of worker nodes went {seen}", flush=True)
        assert max(seen) == 2
        del seen[:-1]


def scaling(cluster: nodes.Cluster, slides: int) -> None:
    """The driver runs on the first node's core. All files are on a shared folder: an S3 server would need a core."""
    (folder := cluster.folder / "slides").mkdir()
    first = write_slide(folder / "0.svs", paving(4096, 0.23), mpp=0.23, size=(40960, 24576), codec="jpeg")
    for number in range(1, slides):
        (folder / f"{number}.svs").hardlink_to(first)
    cluster.s3.stop()
    out, seconds = cluster.folder / "out", []
    out.mkdir()
    cluster.shared.append(out)
    for name, core in zip(("head", "worker"), sorted(os.sched_getaffinity(0)), strict=False):
        cluster.add(name, core=core)
        if name == "head":  # MLflow's database is made once
            nodes.succeed(cluster.run("tile", first, "--mpp=8", "--out", out / "first"))
        time.sleep(5)
        started = time.perf_counter()
        nodes.succeed(cluster.run("tile", folder, "--mpp=1.2", "--size=1024", "--stride=512", "--out", out / name))
        seconds.append(time.perf_counter() - started)
        print(f"{slides} slides on {len(seconds)} of {hardware()}: {seconds[-1]:.1f} s", flush=True)
    print(f"Two nodes are {seconds[0] / seconds[1]:.2f} times as fast as one.")


def inputs(folder: Path, count: int, verb: str) -> None:
    for number in range(count):
        path = folder / f"images/{number // 1000}/{number}.png"
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
            Image.fromarray(core_image("tumor", number, 32)).save(first := path)
        else:
            path.hardlink_to(first)
    words = ["run", verb, folder / "images", "--slide-mpp=2", "--mpp=2", "--size=32", "--out", folder / "out"]
    words += ["--tracking-uri", f"sqlite:///{folder}/mlflow.db", *["--precut"] * (verb == "cores")]
    peak_kb = 0
    with subprocess.Popen(list(map(str, raypath(*words)))) as driver:
        while driver.poll() is None:
            with suppress(OSError, TypeError):  # it has just ended
                peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{driver.pid}/status").read_text())[1])
            time.sleep(0.1)
    assert driver.returncode == 0
    print(f"{verb} on {count:,} images: the driver's peak was {peak_kb * 1024 / 1e6:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["studies", "autoscaler", "scaling", "inputs"])
    parser.add_argument("--count", type=int, help="of slides for scaling (150), or of images for inputs (100,000)")
    parser.add_argument("--job", choices=["cores", "tile"], default="cores", help="for inputs")
    given = parser.parse_args()
    if given.part == "inputs":
        with tempfile.TemporaryDirectory() as folder:
            inputs(Path(folder), given.count or 100_000, given.job)
        return
    nodes.isolate()
    with nodes.cluster() as cluster:
        if given.part == "scaling":
            scaling(cluster, given.count or 150)
        else:
            (studies if given.part == "studies" else autoscaler)(cluster)


if __name__ == "__main__":
    main()
