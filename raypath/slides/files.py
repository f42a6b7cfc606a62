"""The files of slides: their names, listing a folder of them, and fetching one from a bucket."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from pathlib import Path

from raypath.io.cache import copies
from raypath.io.remote import RemotePath

PLAIN_SUFFIXES = {".png", ".jpg", ".jpeg"}
SCAN_SUFFIXES = {
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".ndpi", ".qptiff", ".mrxs"),
    *(".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs"),
}
DICOM_SUFFIXES = {".dcm", ".dicom"}
SIDE_WORDS = "mask|thumb|thumbnail|label|macro|preview|overlay|annotation"
_IMAGE_SUFFIXES = PLAIN_SUFFIXES | SCAN_SUFFIXES
_SIDE_FOLDER = re.compile(rf"(?:{SIDE_WORDS})s?", re.IGNORECASE)
# What systems and tools keep for themselves. Snapshots hold the whole tree many times over.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", ".git", ".raypath", ".snapshot", ".snapshots", ".venv", ".zfs"}
_ZARR = ".zarr"


class Skip(Enum):
    """Why slides are not looked for in a place."""

    SIDE = auto()  # a folder of masks or thumbnails
    HIDDEN = auto()
    OUTPUT = auto()  # of raypath
    MIRAX = auto()  # the data beside an .mrxs file
    UNLISTED = auto()  # the folder itself, which could not be read


Found = tuple[Path, Skip | None]


def slide_name(path: Path) -> str:
    """The file name less its extension, which `.ome.tif` is too. A DICOM folder keeps its whole name."""
    # Asking a bucket about each row of a manifest would take minutes.
    is_file = isinstance(path, RemotePath) and path.suffix.lower() in _IMAGE_SUFFIXES
    return (
        path.resolve().name if not is_file and path.is_dir() else re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)
    )


def walk(folder: Path) -> Iterator[Path]:
    """The files below `folder`, less hidden ones, raypath's outputs, MRXS data and folders of masks or thumbnails."""
    return (path for path, skip in walk_all(folder) if skip is None)


def walk_all(folder: Path) -> Iterator[Found]:
    """Each file below `folder`, and why it is not searched, if it is not. A Zarr folder counts as one file."""
    if isinstance(folder, RemotePath):
        yield from _walk_bucket(folder)
        return
    visited: set[tuple[Path, bool]] = set()
    skips: dict[Path, Skip | None] = {folder: None}
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        here = Path(parent)
        skip = skips.pop(here)
        # Links can form a loop. A folder that was seen as skipped is still searched when a link leads to it.
        real = here.resolve()
        if (real, True) in visited or (real, skip is None) in visited:
            folders.clear()
            continue
        visited.add((real, skip is None))
        stores = [name for name in folders if name.lower().endswith(_ZARR)]
        folders[:] = sorted(set(folders) - _SYSTEM_FOLDERS - set(stores))
        mirax = {name[:-5] for name in names if name.lower().endswith(".mrxs")}
        for name in folders:
            is_output = os.path.isdir(here / name / ".raypath")  # noqa: PTH112 (pathlib raises without access)
            skips[here / name] = _skip_folder(skip, name, name in mirax, is_output)
        for name in sorted([*names, *stores]):
            yield from as_found(here / name, skip)
    yield from ((Path(error.filename), Skip.UNLISTED) for error in errors)


def as_found(file: Path, skip: Skip | None = None) -> list[Found]:
    """Nothing for the `._` file in which macOS keeps another's attributes."""
    if file.name.startswith("._"):
        return []
    return [(file, skip or (Skip.HIDDEN if file.name.startswith(".") else None))]


def _skip_folder(above: Skip | None, name: str, is_mirax: bool, is_output: bool) -> Skip | None:
    if is_output:
        return Skip.OUTPUT
    if is_mirax:
        return Skip.MIRAX
    if above:
        return above
    if name.startswith("."):
        return Skip.HIDDEN
    return Skip.SIDE if _SIDE_FOLDER.fullmatch(name) else None


def _walk_bucket(folder: RemotePath) -> Iterator[Found]:
    """From one listing."""
    files = {path.key[len(folder.key) + 1 :]: path for path in folder.iterdir(recursive=True) if path.is_file()}
    mirax = {name[:-5] for name in files if name.lower().endswith(".mrxs")}
    outputs = {name.partition("/.raypath/")[0] for name in files if "/.raypath/" in name}
    stores = set()
    for name, path in files.items():
        above, skip = name.split("/")[:-1], None
        for end, part in enumerate(above, 1):
            place = "/".join(above[:end])
            if part in _SYSTEM_FOLDERS or place in stores:
                break
            if part.lower().endswith(_ZARR):
                stores.add(place)
                yield from as_found(folder / place, skip)
                break
            skip = _skip_folder(skip, part, place in mirax, place in outputs)
        else:
            yield from as_found(path.as_path(), skip)


def slide_on_disk(path: Path) -> AbstractContextManager[Path]:
    """A local path of the slide, to read inside the block. For a remote one, all of its files are in the cache."""
    if not isinstance(path, RemotePath):
        return nullcontext(path)
    suffix, parts = path.suffix.lower(), [path]
    if path.stat().is_folder:
        parts = [one for one in path.iterdir() if one.is_file() and one.suffix.lower() not in _IMAGE_SUFFIXES]
    elif suffix == ".mrxs":
        parts += [one for one in path.with_suffix("").iterdir() if one.is_file()]
    elif suffix in DICOM_SUFFIXES:
        parts = [one for one in path.parent.iterdir() if one.suffix.lower() in DICOM_SUFFIXES]
    elif suffix in (".vms", ".vmu"):
        named = {line.partition(b"=")[2].strip() for line in path.read_bytes().splitlines()}
        parts += [one for one in path.parent.iterdir() if one.name.encode() in named and one != path]
    return copies(path, parts)
