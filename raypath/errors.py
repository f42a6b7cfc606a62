"""The failures that raypath explains to its user. Each message names the file, the cause and the fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class RaypathError(Exception):
    """A job broke off. The command exits with status 1."""


class UsageError(RaypathError):
    """The call or one of its tables is wrong, so nothing ran. The command exits with status 2."""


class SlideError(RaypathError):
    """One slide, or a file that belongs to it, cannot be used. The other slides go on."""


@contextmanager
def enough_memory(settings: str) -> Iterator[None]:
    """Turn any library's lack of memory into an error that names the settings to lower."""
    try:
        yield
    except Exception as error:  # PyTorch, ONNX Runtime and OpenCV each have their own
        if isinstance(error, MemoryError) or re.search(r"out of memory|(can't|to) allocate|bad_alloc", str(error)):
            raise RaypathError(f"A batch does not fit in memory. Lower {settings}, with --set.") from error
        raise
