"""The process that talks to MLflow, so that its import and its calls run beside a job's work.

It serves one job after another, and ends with the process that started it.
"""

import atexit
import gc
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from raypath.errors import RaypathError
from raypath.processes import start_child
from raypath.tracking.delivery import synchronize
from raypath.tracking.record import Receipt, Record

_UNUSED = ("numpy", "pandas", "pyarrow", "scipy")  # MLflow imports them if it can, but its client works without


class Helper:
    def __init__(self) -> None:
        self._start()
        atexit.register(self.stop)

    def synchronize(
        self, uri: str, record: Record, files: Mapping[str, Path], on_call: Callable[[int | None], None]
    ) -> Receipt:
        """As `delivery.synchronize`."""
        if self._process.poll() is not None:
            self._start()
        request = (Path.cwd(), dict(os.environ), uri, record, files)  # a program may move, or change its login
        try:
            self._pipe.send(request)
            while not isinstance(answer := self._pipe.recv(), Receipt | RaypathError):
                on_call(answer)
        except (EOFError, OSError):
            self.stop()
            status = self._process.returncode
            raise RaypathError(f"The process that logs to MLflow ended with status {status}.") from None
        if isinstance(answer, RaypathError):
            raise answer
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        # In a session of its own: Ctrl-C must not reach it, since it has yet to tell MLflow of that.
        self._process, ours = start_child(
            __name__, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )
        self._pipe = Connection(ours.detach())


idle_helpers: list[Helper] = []  # a job takes one out, and puts it back for the next
os.register_at_fork(after_in_child=idle_helpers.clear)


def serve(descriptor: int) -> None:
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]
    gc.disable()  # the imports would set off one collection after another, and none finds anything
    import_module("mlflow.store.tracking.sqlalchemy_store")
    gc.freeze()
    gc.enable()
    pipe = Connection(descriptor)
    while True:
        working_folder, environment, uri, record, files = pipe.recv()
        os.chdir(working_folder)
        os.environ.clear()
        os.environ.update(environment)
        try:
            pipe.send(synchronize(uri, record, files, pipe.send))
        except RaypathError as error:
            pipe.send(error)
