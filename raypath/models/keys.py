"""The secret with which a model's patients are hashed. Whoever has it can test a guessed id, so it stays in the lab.

It is in no file that is passed on: only in the hidden folder of the training, and in the key folder of each user who
has trained or used that model.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path

from raypath.errors import RaypathError
from raypath.io.files import as_path, is_remote, write_atomic
from raypath.store.output import PRIVATE

KEY_FILE = f"{PRIVATE}/patients.key"
_BETWEEN_PARTS = "-"


def new_key() -> str:
    return secrets.token_hex(16)


def extended_key(key: str) -> str:
    """For a model that is adapted from the one with this key. Whoever has only the old key can test no id with it."""
    return f"{key}{_BETWEEN_PARTS}{new_key()}"


def key_parts(key: str) -> list[str]:
    """The secret of the first training, and then that of each adaptation."""
    return key.split(_BETWEEN_PARTS)


def key_name(key: str) -> str:
    """Finds the key again, and tells nothing about it."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def key_folder() -> Path:
    return as_path(os.environ.get("RAYPATH_KEY_DIR") or user_config_path("raypath") / "keys")


def keep_key(key: str) -> None:
    """Where the folder cannot be written, the key is still found in the training's."""
    with suppress(OSError, RaypathError):
        path = key_folder() / f"{key_name(key)}.key"
        if not path.exists():
            if not is_remote(path):
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomic(path, key)


def find_key(name: str, trainings: Iterable[Path]) -> str | None:
    """From one of these `train` folders, or else from the key folder."""
    if not re.fullmatch(r"[0-9a-f]+", name):
        return None
    for path in [*(folder / KEY_FILE for folder in trainings), key_folder() / f"{name}.key"]:
        with suppress(OSError, RaypathError, ValueError):  # another lab's folder is out of reach
            key = path.read_text().strip()
            if key_name(key) == name:
                return key
    return None
