"""Get a Ray to run on."""

import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError, UsageError
from raypath.runtime.private import private_ray

_QUIET: dict[str, Any] = {"log_to_driver": False, "configure_logging": False}
_private_ray_runs = threading.Event()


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
                _private_ray_runs.set()
                stack.callback(_private_ray_runs.clear)
        _quieten_data()
        yield


def has_cluster(address: str | None) -> bool:
    """Whether the user has said where work is to run: by naming a cluster, or by starting a Ray of their own."""
    if address or os.environ.get("RAY_ADDRESS"):
        return True
    return _is_running() and not _private_ray_runs.is_set()


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_joined(address: str | None = None) -> bool:
    """Whether jobs run on a cluster that this process has not started, and which may thus have other machines."""
    if not _is_running():
        return (address or os.environ.get("RAY_ADDRESS") or "local") != "local"
    node = sys.modules["ray"]._private.worker._global_node
    return not (node and node.is_head())


def number_from(variable: str, default: float) -> float:
    """Raises UsageError unless the environment variable is unset or above 0."""
    given = os.environ.get(variable) or default
    with suppress(ValueError):
        if 0 < float(given) < math.inf:
            return float(given)
    raise UsageError(f"{variable} is '{given}'. Give a number above 0, such as {default:g}.")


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
