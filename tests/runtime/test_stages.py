"""The three ways to do slides give the same rows: from this process, on Ray's CPUs, and with Ray told of a GPU."""

import os
import random
import re
import subprocess
import sys
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypath
from raypath.errors import RaypathError, SlideError
from raypath.extract.work import SlideResult
from raypath.runtime import writing
from raypath.runtime.local import deliveries_here
from raypath.runtime.per_slide import _units
from raypath.runtime.pipeline import deliveries_on_cpus, deliveries_on_gpus
from raypath.runtime.plan import Piece, Place, Plan, Unit
from raypath.runtime.sizing import Workers
from raypath.runtime.writing import write_gathered
from raypath.store import dataset
from raypath.store.manifest import Source
from raypath.threads import usable_cpus
from tests.support import mishaps
from tests.support.studies import TINY, write_cores
from tests.support.studies import rows as rows_of

ROWS = 600  # of a long slide, which makes three pieces
SCHEMA = pa.schema([("slide_id", pa.string()), ("total", pa.int64()), ("processes", pa.list_(pa.int64()))])


def count(source, threads):
    if source.slide_id in ("crash", "unlucky", "refuse"):
        return (yield from mishaps.work(source, threads))
    for number in range(ROWS):
        yield [{"slide_id": source.slide_id, "number": number}]
    return SlideResult()


class Doubling:
    backend = "doubling"

    def __init__(self, threads):
        self.network_seconds = 0

    def __call__(self, rows):
        self.network_seconds += 1
        return [row | {"number": 2 * row.get("number", 1), "process": os.getpid()} for row in rows]


def add_up(source, rows, result):
    if source.slide_id == "unfinishable":
        raise SlideError("it has too many regions")
    numbers = [row["number"] for row in rows]
    assert numbers == sorted(numbers)
    processes = sorted({row["process"] for row in rows})
    return [{"slide_id": source.slide_id, "total": sum(numbers), "processes": processes}], result


def refuse_to_load(threads):
    raise RaypathError("the model is damaged")


def check(deliver, folder):
    """Gives the processes that ran the networks."""
    groups = [["long"], ["crash", "other", "unlucky"], ["refuse", "unfinishable"]]
    units = [Unit(number, [Source(name, folder / name) for name in names]) for number, names in enumerate(groups)]
    plan = Plan(count, SCHEMA, "parts", 60, Doubling, add_up)
    deliveries = sorted(deliver(plan, folder, units), key=lambda delivery: delivery.unit)
    rows = [row for delivery in deliveries[:2] for row in pq.read_table(delivery.staged / "rows").to_pylist()]
    whole = ROWS * (ROWS - 1)
    assert {row["slide_id"]: row["total"] for row in rows} == {"long": whole, "other": whole, "unlucky": 4}
    assert not (deliveries[2].staged / "rows").exists()
    assert "crashed the decoder" in deliveries[1].results["crash"].message
    assert deliveries[2].results["unfinishable"].message == "it has too many regions"
    assert deliveries[0].use.seconds == 3
    with pytest.raises(RaypathError, match=r"^the model is damaged$"):
        list(deliver(Plan(count, SCHEMA, "parts", 60, refuse_to_load), folder, units[:1]))
    return {process for row in rows for process in row["processes"]}


def test_a_small_job_runs_its_networks_in_this_process(tmp_path):
    assert check(lambda *job: deliveries_here(*job, Workers(2, 1), 2), tmp_path) == {os.getpid()}


@pytest.mark.usefixtures("ray")
def test_on_cpus_a_worker_reads_and_runs_the_networks(tmp_path):
    assert os.getpid() not in check(lambda *job: deliveries_on_cpus(*job, Workers(1, 1, most=1), None), tmp_path)


def test_with_a_gpu_one_actor_runs_the_networks_for_all_readers(tmp_path):
    command = [sys.executable, "-m", "tests.runtime.test_stages", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_pieces_may_come_in_any_order_and_twice_but_not_from_attempts_that_differ():
    def pieces(unit, *ends):
        places = [Place(), *(Place(*end) for end in ends)]
        return [Piece(unit, at, [], {}, *places[at : at + 2], at == len(ends) - 1) for at in range(len(ends))]

    def begin_writing(whole):
        future = Future()
        future.set_result([(piece.unit, piece.number) for piece in whole])
        return future

    # Slides of 100 rows, of which the first failed in one attempt. Both first pieces have 256 rows.
    mixed = [pieces(2, (2, 56), (5, 0))[0], pieces(2, (3, 56), (5, 0))[1]]
    for seed in range(50):
        arriving = 2 * pieces(0, (0, 4), (0, 8), (1, 0)) + pieces(1, (1, 0)) + mixed
        random.Random(seed).shuffle(arriving)
        assert sorted(write_gathered(arriving, begin_writing, 2)) == [[(0, 0), (0, 1), (0, 2)], [(1, 0)]]


def test_a_large_slides_rows_wait_on_disk_and_come_back_in_order(monkeypatch):
    monkeypatch.setattr(writing, "_MOST_HELD_BYTES", 2500)
    gathered, alive = writing.Gathered(0), []
    for number in (3, 0, 4, 1, 4, 2):
        assert not gathered.is_whole()
        row = {"features": np.full(1000, number, np.uint8)}
        alive.append(weakref.ref(row["features"]))
        gathered.add(Piece(0, number, [row], {}, Place(0, number), Place(0, number + 1), number == 4))
    del row
    assert gathered.is_whole()
    assert sum(reference() is not None for reference in alive) == 2
    assert [piece.rows[0]["features"][0] for piece in gathered] == [0, 1, 2, 3, 4]


def test_slides_that_share_a_shard_are_split_into_units_whose_rows_fit_in_memory(tmp_path):
    shard = tmp_path / "shard"
    sources = [Source(f"s{number}", tmp_path / f"s{number}", shard=shard) for number in range(70)]
    for size_bytes in (100, 10**8):
        units = _units(sources, {shard: [(size_bytes, 0)]}, {shard: size_bytes}, cpus=1, most_slides=16)
        assert [len(unit.sources) for unit in units] == [16, 16, 16, 16, 6]
        assert [source for unit in units for source in unit.sources] == sources


def test_threads_that_take_turns_each_read_their_shard_once(tmp_path, monkeypatch):
    reads = []

    def read_shard(path):
        reads.append(path.name)
        return [{"slide_id": "s", "shard": path.name}]

    monkeypatch.setattr(dataset, "read_shard", read_shard)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread, name in 3 * [(first, "a"), (second, "b")]:
            (tmp_path / name).touch()
            (row,) = thread.submit(dataset.stored_rows, Source("s", Path("s"), shard=tmp_path / name)).result()
            assert row["shard"] == name
    assert reads == ["a", "b"]


def with_a_logical_gpu(folder):
    from raypath.runtime.private import private_ray
    from raypath.runtime.sizing import gpu_owners

    with private_ray({"num_gpus": 1}):
        owners = gpu_owners(3)
        assert (owners.most, owners.gpus) == (1, 1)
        (process,) = check(lambda *job: deliveries_on_gpus(*job, Workers(2, 1, most=2), owners, None), folder)
        assert process != os.getpid()
        train_and_predict(folder)


def train_and_predict(folder):
    """Real jobs. A `train` needs a process for each CPU and one for the GPU, whatever its stages and trials."""
    manifest = write_cores(folder / "images", ["A", "B", "C"], each=3)
    cores = raypath.run_cores(manifest, folder / "cores", precut=True, mpp=2, size=48).out
    before = working_processes()
    model = raypath.run_train(cores, folder / "model", settings=TINY | {"folds": 3}).out
    assert len(working_processes() - before) <= 1 + usable_cpus()
    results = raypath.run_predict(manifest, folder / "results", model=model, precut=True).out
    for found, held_out in zip(rows_of(results / "cores.csv"), rows_of(model / "cv/cores.csv"), strict=True):
        assert found["predicted"] == held_out["predicted"]
        assert float(found["confidence"]) == pytest.approx(float(held_out["confidence"]), abs=1e-3)


def working_processes():
    """Those that have read slides, run networks or run trials, by the logs that Ray keeps of them."""
    logs = Path(os.environ["RAY_TMPDIR"]).glob("session_latest/logs/worker-*.out")
    return {log.name for log in logs if re.search("in_kept_process|NetworksStage|ImplicitFunc", log.read_text())}


if __name__ == "__main__":
    from tests.runtime import test_stages  # by its own name, which workers can import

    test_stages.with_a_logical_gpu(Path(sys.argv[1]))
