"""Local and remote files alike: naming them, writing them whole or not at all, and telling them apart."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from raypath.errors import UsageError
from raypath.io.cache import copies
from raypath.io.remote import THREADS, RemotePath
from raypath.threads import Done, Item, in_order

PathLike = str | os.PathLike[str]
Stamp = list[tuple[int, int]]

_LISTED_FROM = 20  # files of one remote folder, from which listing it beats asking for each
_SAMPLES = 16  # pieces of a large file that stand for it in a hash
_SAMPLE_BYTES = 1 << 15
_HASHED_WHOLE_BYTES = 32_000_000
_UNFINISHED = ".raypath-tmp"
_URI = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9]+)://(?P<bucket>[^/]*)/*(?P<key>.*)", re.DOTALL)


def as_path(given: PathLike) -> Path:
    """A local path, or for an `s3://` or `gs://` URI a `RemotePath`. `as_path(str(path))` is `path` again."""
    if isinstance(given, RemotePath):
        return given.as_path()
    uri = _URI.fullmatch(str(given))
    if not uri:
        return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises on a name like ~$a.svs)
    # Neither message repeats the URI, which may hold a password.
    scheme = uri["scheme"].lower()
    if scheme not in ("s3", "gs"):
        raise UsageError(f"raypath cannot use {scheme}:// paths. Give a local or mounted path, or s3:// or gs://.")
    if not re.fullmatch(r"\w[\w.-]*", uri["bucket"]):
        raise UsageError(f"Write {scheme}://BUCKET/PATH, and give credentials in the environment, not in the path.")
    return RemotePath(scheme, uri["bucket"]) / uri["key"]


def is_remote(path: Path) -> bool:
    return isinstance(path, RemotePath)


def real_name(path: Path) -> str:
    """The same text for every path to one file."""
    return str(path) if is_remote(path) else os.path.realpath(path)


def on_disk(path: Path) -> AbstractContextManager[Path]:
    """A local path of a file, or of a folder's own files, to read inside the block. A remote one is a cached copy."""
    if not isinstance(path, RemotePath):
        return nullcontext(path)
    if path.is_dir():
        return copies(path, [part for part in path.iterdir() if part.is_file()])
    return copies(path, [path])


def for_each(place: Path, function: Callable[[Item], Done], items: Iterable[Item]) -> list[Done]:
    """`map` for work on files in `place`: on threads if that is remote."""
    return list(in_order(function, items, THREADS if is_remote(place) else 1))


def remove_tree(folder: Path, must: bool = False) -> None:
    """Unless it `must` go, what a local disk will not remove is left."""
    if isinstance(folder, RemotePath):
        folder.remove_tree()
    else:
        shutil.rmtree(folder, ignore_errors=not must)


def write_atomic(path: Path, content: bytes | str) -> None:
    content = content.encode() if isinstance(content, str) else content
    if is_remote(path):
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}{_UNFINISHED}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """Delete what a killed `write_atomic` left in `folder`."""
    if is_remote(folder):  # there, it leaves nothing
        return
    for path in folder.glob(f".*{_UNFINISHED}"):
        path.unlink(missing_ok=True)


def to_json(value: Any) -> str:
    """Raises ValueError for NaN, which other programs could not read."""
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, to_json(value))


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
    if not folder.is_dir():
        return [path]
    return sorted(part for part in folder.iterdir() if part.is_file())


def stamp(path: Path) -> Stamp:
    """The size and modification time of each file of a slide; empty if they cannot be read."""
    try:
        stats = [part.stat() for part in _parts(path)]
        return [(stat.st_size, stat.st_mtime_ns) for stat in stats]
    except OSError:
        return []


def stamps(paths: Iterable[Path]) -> dict[Path, Stamp]:
    """The `stamp` of each, with few requests for those that are remote."""
    unique = set(paths)
    found = {path: stamp(path) for path in unique if not is_remote(path)}
    remote = list(_from_listings(unique - found.keys()))
    if remote:
        found.update(zip(remote, in_order(stamp, remote, THREADS), strict=True))
    return found


def _from_listings(paths: Iterable[Any]) -> Iterator[Path]:
    """The same remote paths. Where many share a folder, they come from its listing, and so know their sizes."""
    unknown = defaultdict(list)
    for path in paths:
        if path.listed:
            yield path
        else:
            unknown[path.parent].append(path)
    for folder, wanted in unknown.items():
        listed = {path: path for path in folder.iterdir()} if len(wanted) >= _LISTED_FROM else {}
        yield from (listed.get(path, path) for path in wanted)


def content_digest(path: Path) -> str:
    """Identifies a slide under any name, by its size and by bytes from all over it."""
    return hashlib.sha256(b"".join(for_each(path, _samples, _parts(path)))).hexdigest()[:24]


def sha256_of(path: Path) -> str:
    """Of every byte."""
    with on_disk(path) as local, local.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _samples(path: Path) -> bytes:
    with path.open("rb") as file:
        return sampled_bytes(file, path.stat().st_size)


def sampled_bytes(file: BinaryIO, size: int) -> bytes:
    """The size, and pieces from all over the file."""
    samples = [str(size).encode()]
    for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
        file.seek(offset)
        samples.append(file.read(_SAMPLE_BYTES))
    return b"".join(samples)


def whole_digest(path: Path) -> str:
    """A hash of all of a small file, and the `content_digest` of a large one. Empty if it cannot be read."""
    try:
        if path.stat().st_size > _HASHED_WHOLE_BYTES:
            return content_digest(path)
        return hashlib.sha256(path.read_bytes()).hexdigest()[:24]
    except OSError:
        return ""
