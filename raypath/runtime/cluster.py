"""Start a private Ray on this machine, or join a cluster."""

import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from filelock import FileLock, Timeout

from raypath.errors import RaypathError

_PREFIX = "raypath-"
_LONGEST_TEMP = 20  # Ray keeps sockets below it, and a socket's path has at most 107 bytes
_QUIET = {"log_to_driver": False, "configure_logging": False}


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
                _start_private(stack)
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


def _start_private(stack: ExitStack) -> None:
    home = stack.enter_context(_private_folder())
    # With a token of its own, Ray writes none to the home folder. Ray reads it once per process, so it stays set.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Despite its name, this switch is what keeps Ray on loopback on Linux too.
    stack.enter_context(mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_TMPDIR=str(home)))
    import ray
    from ray._private import node, ray_constants

    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    stack.callback(_stop, home)
    # The API server asks cloud metadata addresses who hosts it, and no setting stops that. The two monitors have
    # nothing to do here. The names are private, so pyproject.toml bounds Ray's version.
    unwanted = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    with mock.patch.multiple(node.Node, **unwanted):
        ray.init("local", include_dashboard=False, _temp_dir=str(home), **_QUIET)


def _stop(home: Path) -> None:
    import psutil
    import ray
    from ray._private import node

    started = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(home) in " ".join(child.cmdline()):
                started += [child, *child.children(recursive=True)]

    def kill() -> None:
        for process in started:
            with suppress(psutil.Error):
                process.kill()

    usual = node.Node.kill_all_processes
    # Ray would wait seconds for its processes to tidy a folder that is about to be deleted.
    with _uninterrupted(), mock.patch.object(node.Node, "kill_all_processes", autospec=True) as stop_node:
        stop_node.side_effect = lambda self, **options: (kill(), usual(self, **options))
        ray.shutdown()
        kill()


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


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut the cleaning up short."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


@contextmanager
def _private_folder() -> Iterator[Path]:
    """A folder that only this user can read, as Ray spills pixels there. Those of killed jobs are removed first."""
    parent = Path(tempfile.gettempdir())
    parent = parent if len(str(parent)) <= _LONGEST_TEMP else Path("/tmp")
    for lock in parent.glob(f"{_PREFIX}*/in-use"):
        with suppress(Timeout, OSError), FileLock(lock, blocking=False):
            shutil.rmtree(lock.parent, ignore_errors=True)
    home = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with FileLock(home / "starting"):
            (home / "starting").rename(home / "in-use")  # it is never seen under that name unlocked
            yield home
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _quieten_data() -> None:
    from ray.data import DataContext

    context = DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
