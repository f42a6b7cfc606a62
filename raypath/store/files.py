"""Writing files so that a crash leaves the old one or the new one, and telling files apart."""

import hashlib
import json
import os
import re
import secrets
from pathlib import Path
from typing import Any

from raypath.errors import UsageError

PathLike = str | os.PathLike[str]

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 15
_UNFINISHED = ".raypath-tmp"


def local_path(given: PathLike) -> Path:
    if re.match(r"[a-z][a-z0-9]+://", str(given)):
        raise UsageError(f"{given}: raypath reads and writes local and mounted folders only. Copy or mount it first.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises on a name like ~$a.svs)


def write_atomic(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}{_UNFINISHED}")
    try:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """Delete what a killed `write_atomic` left in `folder`."""
    for path in folder.glob(f".*{_UNFINISHED}"):
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """A JSON file that raypath wrote. Raises UsageError if it is damaged, or newer than `version`."""
    try:
        value = json.loads(path.read_bytes())
        found = int(value["format_version"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(
            f"{path} is damaged, or raypath did not write it. Restore it, or use another folder."
        ) from None
    if found > version:
        raise UsageError(f"{path} has format {found}, but this raypath reads up to {version}. Upgrade raypath.")
    return value


def file_name(slide_id: str) -> str:
    """An id as a file name: only characters that some file system forbids are percent-encoded."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|%]|^\.', lambda match: f"%{ord(match[0]):02X}", slide_id)


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def _parts(path: Path) -> list[Path]:
    """The files of a slide: a DICOM slide is a folder, and an MRXS slide has one beside it."""
    folder = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    return sorted(part for part in folder.iterdir() if part.is_file()) if folder.is_dir() else [path]


def stamp(path: Path) -> list[tuple[int, int]]:
    """The size and modification time of each file of a slide; empty if they cannot be read."""
    try:
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, _parts(path))]
    except OSError:
        return []


def content_digest(path: Path) -> str:
    """Identifies a slide under any name, by its size and by bytes from all over it."""
    hashed = hashlib.sha256()
    for part in _parts(path):
        size = part.stat().st_size
        hashed.update(str(size).encode())
        with part.open("rb") as file:
            for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(offset)
                hashed.update(file.read(_SAMPLE_BYTES))
    return hashed.hexdigest()[:24]
