"""Tell the slides in a folder from what lies beside them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

PLAIN_SUFFIXES = {".png", ".jpg", ".jpeg"}
SCAN_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".tif", ".tiff", ".btf", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi"}
_DICOM = ".dcm"
_SIDE_WORDS = "mask|thumb|thumbnail|label|macro|preview|overlay|annotation"
_SIDE_FILE = re.compile(rf"(?:^|[ _.-])(?:{_SIDE_WORDS})s?$", re.IGNORECASE)
_SIDE_FOLDER = re.compile(rf"(?:{_SIDE_WORDS})s?|__MACOSX|@eaDir", re.IGNORECASE)


def slide_name(path: Path) -> str:
    """The file name less its extension, which `.ome.tif` is too. A DICOM folder keeps its whole name."""
    return path.resolve().name if path.is_dir() else re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)


def walk(folder: Path) -> Iterator[Path]:
    """The files below `folder`, less hidden ones, raypath's outputs, MRXS data and folders of masks or thumbnails."""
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
            if not (name[0] == "." or name in mirax or _SIDE_FOLDER.fullmatch(name))
            and not (here / name / ".raypath").is_dir()
        )
        yield from (here / name for name in sorted(names))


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
