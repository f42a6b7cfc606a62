"""Keep what libraries log off the terminal."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from raypath.io.buckets import StorageError
from raypath.io.files import is_remote, write_atomic

_LOGGERS = (
    "raypath",
    "ray",
    "ray._private",  # has what Ray says while it starts, since `ray.init` first removes the handlers of "ray"
    "ray.data",
    "mlflow",
    "alembic",
    "timm",
    "transformers",
    "huggingface_hub",
)


class _LogFile(logging.StreamHandler):
    """A bucket cannot append, so there the log is written at the end. A log that cannot be written stops no job."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.StringIO() if is_remote(path) else path.open("a", encoding="utf-8"))
        self.setLevel(logging.INFO)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        self._path = path

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def save(self) -> None:
        with suppress(OSError, StorageError), self.stream:
            if is_remote(self._path):
                earlier = self._path.read_bytes() if self._path.exists() else b""
                write_atomic(self._path, earlier + self.stream.getvalue().encode(errors="replace"))

    def flush(self) -> None:
        if not self.stream.closed:
            super().flush()


_open_files: list[_LogFile] = []  # the last gets the logs: a job of the demo has a file of its own
_usual_setup: dict[str, tuple[list[logging.Handler], bool]] = {}  # each logger's own handlers, and its `propagate`


@contextmanager
def capture_logs(path: Path) -> Iterator[None]:
    """Send what Ray, MLflow and other libraries log or warn about to a file, and not to the terminal."""
    import_module("huggingface_hub.utils.logging")  # adds its handler now, and not in the middle of a download
    file = _LogFile(path)
    _open_files.append(file)
    try:
        redirect_loggers()
        with warnings.catch_warnings(action="default"):
            warnings.showwarning = _log_warning
            yield
    finally:
        redirect_loggers()  # so that the handlers of a library that came late are restored too
        _open_files.remove(file)
        if _open_files:
            redirect_loggers()
        else:
            _restore_loggers()
        file.save()
        file.close()


def redirect_loggers() -> None:
    """Call after importing MLflow or starting Ray inside `capture_logs`: each then sets up its loggers anew."""
    if not _open_files:
        return
    for name in _LOGGERS:
        logger = logging.getLogger(name)
        new_handlers = [handler for handler in logger.handlers if not isinstance(handler, _LogFile)]
        if name not in _usual_setup:
            _usual_setup[name] = new_handlers, logger.propagate
        elif new_handlers:  # the library has been imported since
            known_handlers, _ = _usual_setup[name]
            _usual_setup[name] = known_handlers + new_handlers, logger.propagate
        logger.handlers = [_open_files[-1]]
        logger.propagate = False


def _restore_loggers() -> None:
    for name, (handlers, propagate) in _usual_setup.items():
        logger = logging.getLogger(name)
        logger.handlers = handlers
        logger.propagate = propagate
    _usual_setup.clear()


def _log_warning(message: Any, category: Any, *_: Any, **__: Any) -> None:
    logging.getLogger("raypath").warning("%s: %s", category.__name__, message)
