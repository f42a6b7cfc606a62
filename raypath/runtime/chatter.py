"""Keep what libraries log off the terminal."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock


@contextmanager
def chatter_to(path: Path) -> Iterator[None]:
    """Send what Ray, MLflow and other libraries log or warn about to a file, and not to the terminal."""
    handler = logging.FileHandler(path, encoding="utf-8")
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
            handler.close()
