"""Do a small job's slides from this process, since starting Ray would take longer than they do."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue, SimpleQueue
from typing import TypeVar

from raypath.runtime.plan import Delivery, Plan, Unit
from raypath.runtime.sizing import Workers
from raypath.runtime.worker import Reader, through_networks
from raypath.runtime.writing import Gathered, write_gathered, write_unit

Made = TypeVar("Made")

_PIECES_AHEAD = 2  # that each reader may have ready for the networks


def deliveries_here(
    plan: Plan, out: Path, units: Sequence[Unit], readers: Workers, cpus: int
) -> Generator[Delivery, None, None]:
    """Each reader has a thread and a child process. The networks run on this thread, with all of the `cpus`.

    So every CPU works on the networks to the end, however the cores of a TMA are spread over slides.
    """
    if not plan.networks:

        def write(reader: Reader, unit: Unit) -> list[Delivery]:
            return [write_unit(plan, out, unit, reader.pieces(unit))]

        with _on_threads(plan, units, readers, write) as deliveries:
            yield from deliveries
        return

    with ThreadPoolExecutor(readers.count) as writers, _on_threads(plan, units, readers, Reader.pieces) as pieces:
        networks = plan.networks(cpus)  # while the first slides are read

        def begin_writing(whole: Gathered) -> Future[Delivery]:
            return writers.submit(write_unit, plan, out, units[whole.unit], whole)

        answered = (through_networks(networks, piece) for piece in pieces)
        yield from write_gathered(answered, begin_writing, readers.count)


@contextmanager
def _on_threads(
    plan: Plan, units: Sequence[Unit], workers: Workers, work: Callable[[Reader, Unit], Iterable[Made]]
) -> Iterator[Iterator[Made]]:
    """Gives what `work` makes of all units, as it comes. No thread or child process outlasts the block."""
    readers = [Reader(plan, workers.threads) for _ in range(workers.count)]
    todo: SimpleQueue[Unit | None] = SimpleQueue()
    for unit in [*units, *[None] * len(readers)]:
        todo.put(unit)
    # A thread's last word is its error, or None.
    made: Queue[Made | Exception | None] = Queue(_PIECES_AHEAD * len(readers))

    def serve(reader: Reader) -> None:
        try:
            with closing(reader):
                for unit in iter(todo.get, None):
                    assert unit
                    for item in work(reader, unit):
                        made.put(item)
        except Exception as error:
            made.put(error)
        else:
            made.put(None)

    def items() -> Iterator[Made]:
        for _ in readers:
            while (item := made.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item

    with ThreadPoolExecutor(len(readers)) as pool:
        threads = [pool.submit(serve, reader) for reader in readers]
        try:
            yield items()
        finally:
            for reader in readers:
                reader.close()
            while not all(thread.done() for thread in threads):  # one may be waiting for room in the queue
                with suppress(Empty):
                    made.get(timeout=0.01)
