"""Keep what libraries log off the terminal."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from raypath.io.buckets import StorageError
from raypath.io.files import is_remote, write_atomic


class _Log(logging.StreamHandler):
    """A bucket cannot append, so there the log is written at the end. A log that cannot be written stops no job."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.StringIO() if is_remote(path) else path.open("a", encoding="utf-8"))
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


@contextmanager
def capture_logs(path: Path) -> Iterator[None]:
    """Send what Ray, MLflow and other libraries log or warn about to a file, and not to the terminal."""
    handler = _Log(path)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    names = (
        "raypath",
        "ray",
        "ray.data",
        "ray.tune",
        "ray.train",
        "mlflow",
        "alembic",
        "timm",
        "transformers",
        "huggingface_hub",
    )

    # These libraries set up their loggers when imported, so a handler installed now would not last.
    def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        if not logger.name.startswith(names):
            usual(logger, record)
        elif record.levelno >= logging.INFO:
            handler.handle(record)

    def show_warning(message: Any, category: Any, *_: Any, **__: Any) -> None:
        logging.getLogger("raypath").warning("%s: %s", category.__name__, message)

    usual = logging.Logger.callHandlers
    with mock.patch.object(logging.Logger, "callHandlers", call_handlers), warnings.catch_warnings(action="default"):
        warnings.showwarning = show_warning
        try:
            yield
        finally:
            handler.save()
            handler.close()
