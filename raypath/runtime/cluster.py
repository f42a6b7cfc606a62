"""Get a Ray to run on, and share it out among workers."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError
from raypath.runtime.private import private_ray

_QUIET: dict[str, Any] = {"log_to_driver": False, "configure_logging": False}


@dataclass(frozen=True)
class Workers:
    """How to share the cluster: `count` workers with `cpus` and `gpus` each."""

    count: int
    cpus: int
    gpus: float = 0


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Keep Ray running for all jobs inside the block.

    It is the Ray that is running already; else the cluster at `address` or RAY_ADDRESS; else a private one, which
    listens on loopback only and leaves nothing behind.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    if _is_running():
        _quieten_data()
        yield
        return
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # Ray takes it over
        # Ray's C++ would print to the terminal. Whatever matters also reaches Python as an exception.
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        with warnings.catch_warnings(action="ignore"), _muted():
            if address and address != "local":
                _join(address, stack)
            else:
                stack.enter_context(private_ray(_QUIET))
        _quieten_data()
        yield


def has_cluster(address: str | None) -> bool:
    """Whether Ray is running, or the user has named a cluster."""
    return _is_running() or bool(address or os.environ.get("RAY_ADDRESS"))


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def share_cluster(jobs: int, use_gpus: bool = False) -> Workers:
    """A worker per CPU or GPU. With fewer `jobs` than that, each worker gets the spare CPUs as threads."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes)) if use_gpus else 0
    cpus = [int(node["CPU"]) for node in nodes if node.get("CPU") and (not gpus or node.get("GPU"))] or [1]
    count = max(1, min(jobs, gpus or sum(cpus), sum(cpus)))
    each = max(n for n in range(1, max(cpus) + 1) if sum(node // n for node in cpus) >= count)
    return Workers(count, 1 if gpus and len(cpus) > 1 else each, 1 if gpus else 0)


def _join(address: str, stack: ExitStack) -> None:
    import ray

    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise RaypathError(f"Could not join the Ray cluster at {address}: {error} Check --address.") from error
    stack.callback(ray.shutdown)


@contextmanager
def _muted() -> Iterator[None]:
    """Hide what C++ prints on standard error."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _quieten_data() -> None:
    from ray.data import DataContext

    with warnings.catch_warnings(action="ignore"):  # it warns of its own defaults
        context = DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
