"""Find each slide's annotation file, and open it. Readers are imported on demand, to keep start-up short."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from raypath.annotations.base import IGNORE, Annotations, Region, refused
from raypath.errors import UsageError
from raypath.io.files import is_remote, on_disk
from raypath.slides.files import slide_name
from raypath.words import count, some

if TYPE_CHECKING:
    from raypath.slides.reader import Slide

__all__ = ["ANNOTATION_SUFFIXES", "IGNORE", "Annotations", "Region", "find_annotation_files", "read_annotations"]

_MASK_SUFFIXES = (".png", ".tif", ".tiff")
ANNOTATION_SUFFIXES = (".xml", ".geojson", ".json", ".ndpa", ".annotations", *_MASK_SUFFIXES)
_QUPATH_SUFFIXES = (".qpdata", ".qpproj")
_SIDE_WORD = re.compile(r"[ _.-](?:mask|label|annotation)s?$", re.IGNORECASE)


def find_annotation_files(path: Path, slides: Mapping[str, Path]) -> tuple[dict[str, Path], list[str]]:
    """The annotation file of each slide id that has one, and notes on the files that belong to no slide.

    `path` is a folder of files named after the slides, or one file, which may have any name if there is one slide.
    Raises UsageError if a slide has two files, a file fits two slides, or nothing matches.
    """
    try:
        listed = sorted(path.iterdir()) if path.is_dir() else [path]
        path.stat()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Check the path of --annotations.") from error
    own = {_identity(slide) for slide in slides.values()} - {None}
    files = [file for file in listed if file.suffix.lower() in ANNOTATION_SUFFIXES and not file.name.startswith(".")]
    files = [file for file in files if not file.is_dir() and _identity(file) not in own]
    if files == [path] and len(slides) == 1:
        return dict.fromkeys(slides, path), []

    index = _name_index(slides)
    found: dict[str, Path] = {}
    strays = []
    for file in files:
        slide_id = _owner(file, index)
        if slide_id is None:
            strays.append(file.name)
        elif found.setdefault(slide_id, file) != file:
            raise UsageError(
                f"{path}: both {found[slide_id].name} and {file.name} are named after the slide '{slide_id}'. "
                "Remove one, or name the right one in a manifest's annotation column."
            )
    if not found and (saved := [file.name for file in listed if file.suffix.lower() in _QUPATH_SUFFIXES]):
        raise UsageError(
            f"{path}: raypath does not read QuPath's own files ({some(saved)}). In QuPath, choose File > Export "
            "objects as GeoJSON, and name each file after its slide."
        )
    if not found:
        seen = f"found {some(strays)}" if strays else f"found no {', '.join(ANNOTATION_SUFFIXES)} file but the slides"
        raise UsageError(
            f"{path}: no annotation file is named after a slide ({seen}; the slides are {some(slides)}). "
            "Rename the files, or list them in a manifest's annotation column."
        )
    return found, [f"{count(len(strays), 'annotation file')} matched no slide: {some(strays)}."] if strays else []


def _identity(path: Path) -> tuple[int, int] | str | None:
    if is_remote(path):
        return str(path)
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _spellings(name: str) -> tuple[str, str]:
    composed = unicodedata.normalize("NFC", name)  # macOS stores Ü as two characters
    return composed, "/" + composed.casefold()


def _name_index(slides: Mapping[str, Path]) -> dict[str, set[str]]:
    """The slide ids that go by each name, exact and in any case."""
    index = defaultdict(set)
    for slide_id, slide in slides.items():
        for name in {slide_id, slide_name(slide), slide.name}:
            for key in _spellings(name):
                index[key].add(slide_id)
    return index


def _owner(file: Path, index: Mapping[str, set[str]]) -> str | None:
    stem = slide_name(file)
    for name in (stem, _SIDE_WORD.sub("", stem)):
        for key in _spellings(name):
            owners = index.get(key, set())
            if len(owners) > 1:
                raise UsageError(
                    f"{file}: its name fits the slides {some(sorted(owners))}. "
                    "List each slide's file in a manifest's annotation column."
                )
            if owners:
                return next(iter(owners))
    return None


def read_annotations(
    path: Path,
    slide: "Slide",
    *,
    classes: Sequence[str] = (),
    class_map: Mapping[str, str] = MappingProxyType({}),
    mask_values: Mapping[int, str] = MappingProxyType({}),
) -> Annotations:
    """Read a file of shapes or a label mask into the frame of `slide`, which may be closed afterwards.

    `classes[0]` is the background. Without `classes` they are `background`, then those found, sorted.
    Raises SlideError if the file is unreadable, past a limit, or holds a name or value that is no class.
    """
    from raypath.annotations.names import Naming

    suffix, naming = path.suffix.lower(), Naming(path, classes, class_map)
    if suffix not in ANNOTATION_SUFFIXES:
        fix = f"Give one of {', '.join(ANNOTATION_SUFFIXES)}; from QuPath, export the objects as GeoJSON."
        raise refused(path, "this is no annotation file that raypath reads", fix)
    try:
        if not path.stat().st_size:
            raise refused(path, "the file is empty")
        if suffix in _MASK_SUFFIXES:
            from raypath.annotations.masks import read_mask

            # The mask keeps its file open, so it can be read even if the cache removes that.
            with on_disk(path) as local:
                return read_mask(local, slide, naming, mask_values)
        from raypath.annotations.shapes import read_shapes

        return read_shapes(path, slide, naming)
    except OSError as error:
        raise refused(path, f"cannot be read ({error.strerror})", "Check the path and its access rights.") from error
