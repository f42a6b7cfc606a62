"""Tell the slides in a folder from what lies beside them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from raypath.store.cache import copies
from raypath.store.remote import RemotePath

PLAIN_SUFFIXES = {".png", ".jpg", ".jpeg"}
SCAN_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".tif", ".tiff", ".btf", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi"}
_DICOM = ".dcm"
_IMAGE_SUFFIXES = PLAIN_SUFFIXES | SCAN_SUFFIXES
_SIDE_WORDS = "mask|thumb|thumbnail|label|macro|preview|overlay|annotation"
_SIDE_FILE = re.compile(rf"(?:^|[ _.-])(?:{_SIDE_WORDS})s?$", re.IGNORECASE)
_SIDE_FOLDER = re.compile(rf"(?:{_SIDE_WORDS})s?|__MACOSX|@eaDir", re.IGNORECASE)


def slide_name(path: Path) -> str:
    """The file name less its extension, which `.ome.tif` is too. A DICOM folder keeps its whole name."""
    # Asking a bucket about each row of a manifest would take minutes.
    is_file = isinstance(path, RemotePath) and path.suffix.lower() in _IMAGE_SUFFIXES
    return (
        path.resolve().name if not is_file and path.is_dir() else re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)
    )


def walk(folder: Path) -> Iterator[Path]:
    """The files below `folder`, less hidden ones, raypath's outputs, MRXS data and folders of masks or thumbnails."""
    if isinstance(folder, RemotePath):
        yield from _walk_bucket(folder)
        return
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in visited:  # links can form a loop
            folders.clear()
            continue
        visited.add(real)
        mirax = {name[:-5] for name in names if name.lower().endswith(".mrxs")}
        folders[:] = sorted(
            name
            for name in folders
            if not (name in mirax or _is_side_folder(name)) and not (here / name / ".raypath").is_dir()
        )
        yield from (here / name for name in sorted(names))


def _is_side_folder(name: str) -> bool:
    return name.startswith(".") or bool(_SIDE_FOLDER.fullmatch(name))


def _walk_bucket(folder: RemotePath) -> Iterator[Path]:
    """From one listing."""
    files = {path.key[len(folder.key) + 1 :]: path for path in folder.iterdir(recursive=True) if path.is_file()}
    barred = {name[:-5] for name in files if name.lower().endswith(".mrxs")}
    barred |= {name.partition("/.raypath/")[0] for name in files if "/.raypath/" in name}
    for name, path in files.items():
        above = name.split("/")[:-1]
        if not any(_is_side_folder(one) or "/".join(above[:end]) in barred for end, one in enumerate(above, 1)):
            yield path.as_path()


def slide_on_disk(path: Path) -> AbstractContextManager[Path]:
    """A local path of the slide, to read inside the block. For a remote one, all of its files are in the cache."""
    if not isinstance(path, RemotePath):
        return nullcontext(path)
    suffix, parts = path.suffix.lower(), [path]
    if path.stat().is_folder:
        parts = [one for one in path.iterdir() if one.is_file() and one.suffix.lower() not in _IMAGE_SUFFIXES]
    elif suffix == ".mrxs":
        parts += [one for one in path.with_suffix("").iterdir() if one.is_file()]
    elif suffix == _DICOM:
        parts = [one for one in path.parent.iterdir() if one.suffix.lower() == _DICOM]
    elif suffix in (".vms", ".vmu"):
        named = {line.partition(b"=")[2].strip() for line in path.read_bytes().splitlines()}
        parts += [one for one in path.parent.iterdir() if one.name.encode() in named and one != path]
    return copies(path, parts)


def pick_slides(files: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The slides among `files`, and the images that were taken for masks or thumbnails.

    The DICOM files of one folder are one slide, which the folder stands for.
    """
    by_suffix = defaultdict(list)
    for path in files:
        if not path.name.startswith("."):
            by_suffix[path.suffix.lower()].append(path)
    scans = [path for suffix in SCAN_SUFFIXES for path in by_suffix[suffix]]
    dicom = {path.parent for path in by_suffix[_DICOM]}
    # A picture named after a scan is its thumbnail, and the pictures beside a VMS file are its parts.
    names = {path.parent / name for path in scans for name in (slide_name(path), path.name)}
    owned = dicom | {path.parent for path in by_suffix[".vms"]}
    slides = list(dicom)
    skipped: list[Path] = []
    for path in [*scans, *(path for suffix in PLAIN_SUFFIXES for path in by_suffix[suffix])]:
        belongs = path.suffix.lower() in PLAIN_SUFFIXES and (path.with_suffix("") in names or path.parent in owned)
        (skipped if belongs or _SIDE_FILE.search(slide_name(path)) else slides).append(path)
    return sorted(slides), sorted(skipped)
