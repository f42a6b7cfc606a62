"""Do slides on Ray Data: in one stage on CPUs; or, with GPUs, in a stage that reads and one that runs networks."""

import secrets
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import RaypathError
from raypath.runtime.checks import Needs
from raypath.runtime.cluster import is_joined
from raypath.runtime.frames import to_frame
from raypath.runtime.plan import Delivery, Plan, Unit
from raypath.runtime.sizing import Workers
from raypath.runtime.stages import NetworksStage, ReadingStage, WholeStage, in_kept_process, unpacked
from raypath.runtime.waiting import watch_workers
from raypath.runtime.writing import Gathered, write_gathered, write_unit

if TYPE_CHECKING:
    import ray.data

_RETRIES = 20  # of a unit whose actor dies. Ray also counts each call that finds it unreachable
_PIECES_IN_FLIGHT = 4  # to each GPU's actor, so that it never waits for the driver


def deliveries_on_cpus(
    plan: Plan, out: Path, units: Sequence[Unit], workers: Workers, needs: Needs | None
) -> Generator[Delivery, None, None]:
    import ray.data

    arguments = (plan, out, workers.threads, needs)
    if is_joined():  # actors that wait for room are what makes an autoscaler add nodes
        in_flight = 2 if len(units) > 4 * workers.most else 1
        answers = _of_units(units).map_batches(
            WholeStage,
            fn_constructor_args=arguments,
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=workers.most, max_tasks_in_flight_per_actor=in_flight),
            num_cpus=workers.cpus,
            max_task_retries=_RETRIES,
        )
    else:
        answers = _as_tasks(units, partial(WholeStage, *arguments), workers)
    return _collect(answers, str(workers))


def deliveries_on_gpus(
    plan: Plan, out: Path, units: Sequence[Unit], readers: Workers, owners: Workers, needs: Needs | None
) -> Generator[Delivery, None, None]:
    """Every CPU reads, on nodes without a GPU too. `owners` are the actors, of which each has a GPU to itself."""
    import ray
    import ray.data

    read = _as_tasks(units, partial(ReadingStage, plan, readers.threads, needs), readers)
    answers = read.map_batches(
        NetworksStage,
        fn_constructor_args=(plan, owners.threads, needs),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=owners.most, max_tasks_in_flight_per_actor=_PIECES_IN_FLIGHT),
        num_cpus=0,  # it mostly waits for its GPU, and the readers would otherwise leave it no room
        num_gpus=1,
        max_task_retries=_RETRIES,
    )
    # Readers that wait for a GPU hold every CPU, so this asks for none.
    write_on_a_node = ray.remote(num_cpus=0, scheduling_strategy="SPREAD", max_retries=_RETRIES)(write_unit)

    def write(whole: Gathered) -> Delivery:
        unit = units[whole.unit]
        if not plan.finish:  # all that is left is to store a few numbers for each row
            return write_unit(plan, out, unit, whole)
        try:
            return ray.get(write_on_a_node.remote(plan, out, unit, list(whole)))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    with ThreadPoolExecutor(readers.count) as writers, closing(_collect(answers, "1 GPU")) as pieces:
        yield from write_gathered(pieces, lambda whole: writers.submit(write, whole), readers.count)


def _of_units(units: Sequence[Unit]) -> "ray.data.Dataset":
    import ray.data

    items = [{"item": to_frame(unit).to_pybytes()} for unit in units]
    blocks = ray.data.from_items(items, override_num_blocks=len(units))
    # A slide has its own time limit, and Ray's would end a job that is merely long.
    blocks.context.execution_no_progress_timeout_s = -1
    # Each answer goes on as a block of its own. Ray would hold answers back until they filled 128 MB.
    blocks.context.target_max_block_size = 1
    return blocks


def _as_tasks(units: Sequence[Unit], make_stage: Callable[[], Any], workers: Workers) -> "ray.data.Dataset":
    """An actor's process ends with its stage. That of a task goes on to the job's next stage, or to a trial."""
    import ray.data
    from ray import cloudpickle

    return _of_units(units).map_batches(
        in_kept_process,  # type: ignore[arg-type]
        fn_args=(secrets.token_hex(8), cloudpickle.dumps(make_stage)),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=workers.most),
        num_cpus=workers.cpus,
    )


def _collect(answers: "ray.data.Dataset", size: str) -> Generator[Any, None, None]:
    """Raises what a worker has answered instead, or RaypathError if there is no worker for too long."""
    import ray

    problems: list[RaypathError] = []
    block: Any
    executor = answers._create_executor()  # the public iterators give no way to stop one that is waiting

    def give_up(problem: RaypathError) -> None:
        problems.append(problem)
        executor.shutdown(force=True)

    try:
        with watch_workers("MapWorker", size, give_up):
            for bundle in answers._build_bundle_iterator(executor):
                for block in bundle.block_refs:
                    while not problems and not ray.wait([block], timeout=1)[0]:  # its node may have gone
                        pass
                    if problems:
                        raise problems[0]
                    for answer in unpacked(ray.get(block), copied=True):
                        if isinstance(answer, Exception):
                            raise answer
                        yield answer
    except Exception:
        if not problems:
            raise
    finally:
        executor.shutdown(force=True)
    if problems:
        raise problems[0]
