"""Change a setting of this process for the length of a block."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables. Any other that is set inside the block stays."""
    with ExitStack() as undo:
        for name, value in variables.items():
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                undo.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield


@contextmanager
def replaced(owner: object, **attributes: Any) -> Iterator[None]:
    """Replace private names of Ray, for what it has no setting for. pyproject.toml bounds Ray's version because of it.

    Raises AttributeError if Ray no longer has a name, so that a renamed one is never left at work unnoticed.
    """
    with ExitStack() as undo:
        for name, value in attributes.items():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
