"""Tell the slides in a folder from what lies beside them, and account for every file that may be a slide."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from raypath.io.files import for_each
from raypath.io.tables import TABLE_SUFFIXES
from raypath.slides.dicom_header import is_dicom_slide
from raypath.slides.files import (
    DICOM_SUFFIXES,
    PLAIN_SUFFIXES,
    SCAN_SUFFIXES,
    SIDE_WORDS,
    Found,
    Skip,
    slide_name,
)
from raypath.slides.unsupported import UNSUPPORTED, describe_unsupported
from raypath.words import count, some

LARGE_BYTES = 1_000_000
_MOST_NAMED = 20  # for each reason
_SIDE_FILE = re.compile(rf"(?:^|[ _.-])(?:{SIDE_WORDS})s?$", re.IGNORECASE)
_UID_END = re.compile(r"\.\d+")  # DICOM files are often named by their UID, as 1.2.840.113619.7
_NO_SLIDE_SUFFIXES = {*TABLE_SUFFIXES, ".xml", ".geojson", ".json", ".ndpa", ".annotations", ".qpdata", ".qptma"}
_VMS_PART_SUFFIXES = {".opt", ".ngr"}

_AS_SIDE_IMAGE = "taken for masks or thumbnails. To have one read, give its own path."
_UNKNOWN = "over 1 MB, and of no format that raypath knows. If one is a slide, export it as a pyramidal TIFF."
_IN_FOLDER = {
    Skip.SIDE: "in a folder named like masks or thumbnails. To have them read, give that folder itself.",
    Skip.HIDDEN: "hidden, or in a hidden folder. To have one read, give its own path.",
    Skip.OUTPUT: "in an output folder of raypath. To have one read, give its own path.",
    Skip.MIRAX: "in the data folder of a MIRAX slide. To have one read, give its own path.",
    Skip.UNLISTED: "a folder that could not be listed. Check its access rights.",
}


@dataclass(frozen=True, order=True)
class Unread:
    """A file that may be a slide, and is not read. `name` is its path below the folder that was searched."""

    name: str
    path: Path
    reason: str


def pick_slides(found: Sequence[Found], below: Path) -> tuple[list[Path], list[Unread]]:
    """The slides among the files `found` in the folder `below`, and those of the others that may be slides.

    The DICOM files of one folder are one slide, which the folder stands for.
    """
    searched = [path for path, skip in found if skip is None]
    dicom = set(dicom_files(searched))
    scans = [path for path in searched if path.suffix.lower() in SCAN_SUFFIXES]
    # A picture named after a scan is its thumbnail, and the pictures beside a VMS or VMU file are its parts.
    scan_names = {path.parent / name for path in scans for name in (slide_name(path), path.name)}
    dicom_folders = {path.parent for path in dicom}
    vms_folders = {path.parent for path in scans if path.suffix.lower() in (".vms", ".vmu")}
    owners = dicom_folders | vms_folders
    slides, reasons = list(dicom_folders), {}
    for path, skip in found:
        suffix = path.suffix.lower()
        if skip:
            reasons[path] = _reason_in_folder(path, skip)
        elif path in dicom or (suffix in _VMS_PART_SUFFIXES and path.parent in vms_folders):
            continue
        elif suffix in SCAN_SUFFIXES or suffix in PLAIN_SUFFIXES:
            is_owned = path.with_suffix("") in scan_names or path.parent in owners
            if (suffix in PLAIN_SUFFIXES and is_owned) or _SIDE_FILE.search(slide_name(path)):
                reasons[path] = _AS_SIDE_IMAGE
            else:
                slides.append(path)
        elif suffix in UNSUPPORTED:
            reasons[path] = describe_unsupported(suffix)
        elif _is_large_unknown(path):
            reasons[path] = _UNKNOWN
    unread = [Unread(str(path).removeprefix(f"{below}/"), path, reason) for path, reason in reasons.items() if reason]
    return sorted(slides), sorted(unread)


def dicom_files(files: Sequence[Path]) -> list[Path]:
    """By their extension, or by their header if they have none."""
    named = [path for path in files if path.suffix.lower() in DICOM_SUFFIXES]
    bare = [path for path in files if not path.suffix or _UID_END.fullmatch(path.suffix)]
    answers = for_each(bare[0], _holds_dicom_slide, bare) if bare else []
    return named + [path for path, is_slide in zip(bare, answers, strict=True) if is_slide]


def unread_notes(unread: Iterable[Unread]) -> list[str]:
    """One note for each reason."""
    by_reason = defaultdict(list)
    for file in unread:
        by_reason[file.reason].append(file.name)
    notes = []
    for reason, names in by_reason.items():
        more = " `raypath inspect` lists them all." if len(names) > _MOST_NAMED else ""
        notes.append(f"Passed over {count(len(names), 'file')} ({some(names, _MOST_NAMED)}): {reason}{more}")
    return notes


def _reason_in_folder(path: Path, skip: Skip) -> str | None:
    """None for what belongs there."""
    suffix = path.suffix.lower()
    if skip is Skip.UNLISTED or suffix in SCAN_SUFFIXES or suffix in DICOM_SUFFIXES or suffix in UNSUPPORTED:
        return _IN_FOLDER[skip]
    if skip in (Skip.OUTPUT, Skip.MIRAX):
        return None
    return _IN_FOLDER[skip] if suffix in PLAIN_SUFFIXES or _is_large_unknown(path) else None


def _holds_dicom_slide(path: Path) -> bool:
    try:
        return path.is_file() and is_dicom_slide(path)
    except OSError:  # if it is large, it is named as unknown
        return False


def _is_large_unknown(path: Path) -> bool:
    return path.suffix.lower() not in _NO_SLIDE_SUFFIXES and path.is_file() and path.stat().st_size > LARGE_BYTES
