"""How busy the cohort keeps the readers, if the network takes no time. Ray is told of a GPU, and none is needed.

    python benchmarks/stages.py

The time runs from the first of the 54 slides' results to the last but one for each core, when all have work.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
from common import hardware
from inputs import cohort

from raypath.extract.cores import CoreOptions, cut_cores
from raypath.models.bundle import Bundle, Member
from raypath.models.exposure import Seen
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from raypath.runtime.cluster import ray_session
from raypath.runtime.pipeline import deliveries_on_gpus
from raypath.runtime.plan import Plan, Unit
from raypath.runtime.private import private_ray
from raypath.runtime.sizing import Demand, gpu_owners, share_cluster
from raypath.store.manifest import find_sources
from raypath.store.schemas import CORES
from raypath.tasks.classify.preparing import PREPARED, for_model, read_and_prepare


class NoNetwork:
    backend, network_seconds = "none", 0

    def __init__(self, threads: int) -> None:
        pass

    def __call__(self, rows: list[dict]) -> list[dict]:
        return [row | {PREPARED: None} for row in rows]


def reading_seconds() -> float:
    """The CPU time of the processes that find, cut and prepare cores. That of Ray's workers does not count."""
    family = psutil.Process().children(recursive=True)
    readers = [process for process in family if process.status() != "zombie" and "isolation" in str(process.cmdline())]
    return sum(sum(process.cpu_times()[:2]) for process in readers)


def main(scratch: Path) -> None:
    recipe = load_recipe("colorectal-tma")
    units = [Unit(number, [source]) for number, source in enumerate(find_sources(cohort(scratch / "slides", 54))[0])]
    member = Member("none", "main", 0, 0, NetworkSpec(pools_tiles=True), "", "")
    prepare = partial(for_model, Bundle(scratch, recipe, [member], Seen.of([[]] * 10, [[]] * 10), None))
    work = partial(read_and_prepare, partial(cut_cores, recipe, CoreOptions()), prepare)
    with private_ray({"num_gpus": 1, "log_to_driver": False, "configure_logging": False}), ray_session():
        readers, started = share_cluster(Demand(len(units))), time.monotonic()
        plan = Plan(work, CORES, "parts", 600, NoNetwork)
        deliveries = deliveries_on_gpus(plan, scratch / "out", units, readers, gpu_owners(len(units)), None)
        marks = [(time.monotonic(), reading_seconds()) for _ in deliveries]
    (first, read_before), (last, read_after) = marks[0], marks[-1 - readers.count]
    print(f"{len(marks)} slides in {marks[-1][0] - started:.1f} s, the first after {first - started:.1f} s")
    print(f"{readers.count} cores were {(read_after - read_before) / (last - first) / readers.count:.0%} busy reading")


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
