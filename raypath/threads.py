"""Work on threads, and how many of them there is room for."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")


def usable_cpus() -> int:
    """The CPUs that this process may use: within its affinity, its container's limit and its Slurm allocation."""
    from joblib import cpu_count

    allowed = cpu_count()
    allocated = os.environ.get("SLURM_CPUS_ON_NODE", "")  # not every Slurm enforces it
    return max(1, min(allowed, int(allocated))) if allocated.isdecimal() else allowed


def in_order(function: Callable[[Item], Done], items: Iterable[Item], threads: int) -> Iterator[Done]:
    """`map` on several threads, which run only a little ahead of the consumer."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Done]] = deque()
        try:
            for item in items:
                running.append(pool.submit(function, item))
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            yield from (future.result() for future in running)
        finally:  # after an error or Ctrl-C, only what has begun is waited for
            pool.shutdown(cancel_futures=True)
