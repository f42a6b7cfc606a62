"""Where Ray Tune and Ray Train keep their own records, which raypath never reads: its trials save themselves.

In a bucket, Ray would ask about the whole bucket and write a marker for each folder above `--out`, and a job may lack
the rights for both. So there each process keeps Ray's records in its memory.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from fsspec.implementations.memory import MemoryFileSystem
from pyarrow.fs import FileInfo, FileType, FSSpecHandler, PyFileSystem

from raypath.io.files import digest, is_remote

# By this file Ray checks that all nodes see one storage. raypath checks that of `--out` itself.
_MARKER = ".validate_storage_marker"


class _InMemory(FSSpecHandler):
    def get_file_info(self, paths: list[str]) -> list[FileInfo]:
        found = super().get_file_info(paths)
        return [FileInfo(one.path, FileType.File) if one.base_name == _MARKER else one for one in found]


def ray_storage(folder: Path) -> dict[str, Any]:
    """The options of a RunConfig for `folder`."""
    if not is_remote(folder):
        return {"storage_path": str(folder)}
    return {"storage_path": _in_memory(folder), "storage_filesystem": PyFileSystem(_InMemory(MemoryFileSystem()))}


def forget_records(folder: Path) -> None:
    """Free what this process holds for `folder`."""
    with suppress(FileNotFoundError):
        MemoryFileSystem().rm(_in_memory(folder), recursive=True)


def _in_memory(folder: Path) -> str:
    return f"/raypath-{digest(str(folder))}"
