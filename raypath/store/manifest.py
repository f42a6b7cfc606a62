"""Turn a command's inputs (slides, folders, globs, manifests) into one list of slides."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import UsageError
from raypath.io.files import PathLike, Stamp, as_path, digest, for_each, real_name, whole_digest
from raypath.io.remote import RemotePath
from raypath.io.tables import TABLE_SUFFIXES, Row
from raypath.slides.files import Found, as_found, slide_name, walk_all
from raypath.slides.scenes import count_scenes, may_have_scenes, scene_id, scene_in
from raypath.slides.search import Unread, dicom_files, pick_slides, unread_notes
from raypath.slides.unsupported import UNSUPPORTED
from raypath.store.columns import tidy_columns
from raypath.store.manifest_headers import read_rows
from raypath.words import count, some

if TYPE_CHECKING:
    from raypath.slides.reader import Slide

Inputs = PathLike | Sequence[PathLike]

MAX_ID_BYTES = 200
_COARSEST_MPP = 100
_OWN_COLUMNS = ("path", "slide_id", "mpp", "annotation", "map")
_ON_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")  # a drive or a share


@dataclass(frozen=True)
class Fingerprint:
    """Changes when a slide, a file that belongs to it, or what was said about it changes."""

    stamped: str  # by the files' names, sizes and times
    annotation: str = ""  # by that file's content, since an edit can keep its size and time

    def __str__(self) -> str:
        return self.stamped + self.annotation

    def matches(self, recorded: str) -> bool:
        """Format 1 recorded no content."""
        return recorded in (str(self), self.stamped)


@dataclass(frozen=True)
class Source:
    """One slide to work on. `columns` holds `patient_id`, `label` and all else that a manifest says of it."""

    slide_id: str
    path: Path
    mpp: float | None = None
    annotation: Path | None = None
    map: Path | None = None
    columns: dict[str, str] = field(default_factory=dict)
    slide_mpp: float | None = None
    options: dict[str, Any] = field(default_factory=dict)  # whatever else decides this slide's result
    shard: Path | None = None  # where a dataset holds it, to be read in place of the slide
    not_found: tuple[str, ...] = ()  # `annotation` or `map`, if a folder of those has none for this slide

    @property
    def file(self) -> Path:
        return self.shard or self.path

    @property
    def scene(self) -> int | None:
        """The scene that its id names. Ids are all that results keep, so they are what says which scene is meant."""
        scene = scene_in(self.slide_id)
        return scene if scene and self.slide_id != slide_name(self.path) else None

    def open(self) -> "Slide":
        from raypath.slides.reader import open_scene

        slide = open_scene(self.path, self.scene, self.mpp, self.slide_mpp)
        if slide.scenes > 1 and slide.scene != self.scene:
            slide.remarks.append(
                f"Only the largest of its {slide.scenes} scenes was read: to make each a slide, end the file's name "
                f"in .ome.tif, or list it in a manifest as {scene_id(self.slide_id, 1)} and so on."
            )
        return slide

    @property
    def files(self) -> list[Path]:
        return [self.file, self.annotation] if self.annotation else [self.file]

    def fingerprint(self, known: Mapping[Path, Stamp]) -> Fingerprint:
        """`known` has the `stamps` of its `files`.

        `slide_mpp` is no part of it, since it matters only to slides that state no resolution.
        """
        files = [(real_name(path), known[path]) if path else None for path in (self.file, self.annotation)]
        stamped = digest([files, self.mpp, self.columns, self.options])
        return Fingerprint(stamped, whole_digest(self.annotation) if self.annotation else "")


def as_paths(inputs: Inputs) -> list[Path]:
    several = [inputs] if isinstance(inputs, str | os.PathLike | RemotePath) else inputs
    paths = [as_path(given) for given in several]
    if not paths:
        raise UsageError("No input was given.")
    return paths


def check_slide_mpp(slide_mpp: float | None) -> None:
    if slide_mpp is not None and not 0 < slide_mpp <= _COARSEST_MPP:
        raise UsageError(f"--slide-mpp is {slide_mpp}. Give µm per pixel, above 0 and at most {_COARSEST_MPP}.")


@dataclass(frozen=True)
class Search:
    """What a command's inputs hold. `notes` are on all but the `unread` files."""

    sources: list[Source]
    unread: list[Unread]
    notes: list[str]


def find_sources(inputs: Inputs) -> tuple[list[Source], list[str]]:
    """The slides that `inputs` name, and notes, such as on files passed over. Raises UsageError if two share an id."""
    search = search_inputs(inputs)
    return search.sources, unread_notes(search.unread) + search.notes


def search_inputs(inputs: Inputs) -> Search:
    """As `find_sources`, but with the files that were passed over kept apart from the notes."""
    sources: list[Source] = []
    loose: list[Path] = []
    unread: list[Unread] = []
    notes: list[str] = []
    for path in as_paths(inputs):
        if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
            listed, header_notes = _read_manifest(path)
            sources += listed
            notes += header_notes
        elif path.is_file() or (path.suffix.lower() in UNSUPPORTED and path.is_dir()):
            loose.append(path)
        else:
            slides, others = pick_slides(_expand(path), _before_wildcards(path))
            if not slides:
                advice = unread_notes(others) or ["Name the slide files, or a manifest of them."]
                raise UsageError(f"{path}: no slides were found there. {' '.join(advice)}")
            sources += _named_by_file(slides)
            unread += others
    # A shell turns *.dcm into the many files of one slide.
    dicom = set(dicom_files(loose))
    if len(dicom) > len({path.parent for path in dicom}):
        loose = [path.parent if path in dicom else path for path in loose]
    sources, scene_notes = _by_scene(_distinct(sources + _named_by_file(loose)))
    if scene_notes:
        sources = _distinct(sources)
    listings = Counter((source.path, source.scene) for source in sources)
    twice = [path for (path, _), times in listings.items() if times > 1]
    if twice:
        notes.append(f"{count(len(twice), 'file')} listed under several slide ids, and read for each: {some(twice)}")
    # One input can name what the search of another passed over.
    read = {source.path for source in sources} | {source.annotation for source in sources}
    unread = [file for file in unread if file.path.absolute() not in read]
    return Search(sources, unread, notes + scene_notes)


def read_manifest(path: Path) -> list[Source]:
    """With a slide for each scene of a file that has several."""
    sources, _ = _read_manifest(path)
    slides, _ = _by_scene(sources)
    return slides


def _read_manifest(path: Path) -> tuple[list[Source], list[str]]:
    rows, notes = read_rows(path)
    if not rows:
        raise UsageError(f"{path}: the manifest lists no slides. Add a row for each.")
    return [_source(row, path.absolute().parent) for row in rows], notes


def _by_scene(sources: list[Source]) -> tuple[list[Source], list[str]]:
    """A slide for each scene of a file that has several, unless its id names one; and notes."""
    files = list(dict.fromkeys(source.path for source in sources if may_have_scenes(source.path)))
    if not files:
        return sources, []
    counts = dict(zip(files, for_each(files[0], count_scenes, files), strict=True))
    several = [path for path in files if counts[path] > 1]
    if not several:
        return sources, []
    slides = []
    for source in sources:
        slides += _scenes_of(source, counts.get(source.path, 1))
    read = defaultdict(set)
    for slide in slides:
        read[slide.path].add(slide.scene)
    listed = some(f"{path.name} has {counts[path]}" for path in several)
    notes = [f"Each scene of a file is a slide of its own, with an id that ends in _scene1 and so on: {listed}."]
    partly = [path.name for path in several if len(read[path]) < counts[path]]
    if partly:
        notes.append(f"Scenes that the manifest has no row for are not read: {some(partly)}.")
    return slides, notes


def _scenes_of(source: Source, scenes: int) -> list[Source]:
    if scenes == 1:
        return [source]
    ids = [scene_id(source.slide_id, scene) for scene in range(1, scenes + 1)]
    if source.scene is None and not source.annotation:
        return [replace(source, slide_id=slide_id) for slide_id in ids]
    if source.scene is None:
        raise UsageError(
            f"{source.path} has {scenes} scenes, and {source.annotation} can belong to only one. "
            f"Give each scene a row of its own, with the slide_id {some(ids, 2)}."
        )
    if source.scene > scenes:
        raise UsageError(f"{source.path} has {scenes} scenes, so '{source.slide_id}' names none. Correct the slide_id.")
    return [source]


def file_in(row: Row, column: str, folder: Path) -> Path | None:
    """The file that a cell names, in a table that lies in `folder`. Raises UsageError."""
    if _ON_WINDOWS.match(row[column]):
        raise UsageError(
            f"{row.where}: {column} is '{row[column]}', a path on Windows. Write it relative to the manifest, "
            "or as this system knows it: under WSL, the drive C: is /mnt/c."
        )
    return folder / as_path(row[column].replace("\\", "/")) if row[column] else None


def _source(row: Row, folder: Path) -> Source:
    path = file_in(row, "path", folder)
    mpp = row.number("mpp")
    if path is None:
        raise UsageError(f"{row.where}: path is empty. Fill it in, or remove the row.")
    if mpp is not None and not 0 < mpp <= _COARSEST_MPP:
        raise UsageError(f"{row.where}: mpp is {row['mpp']}. Give µm per pixel, above 0 and at most {_COARSEST_MPP}.")
    columns = {name: cell for name, cell in row.cells.items() if name not in _OWN_COLUMNS}
    columns = tidy_columns(columns)
    annotation, map_file = file_in(row, "annotation", folder), file_in(row, "map", folder)
    return Source(row["slide_id"] or slide_name(path), path, mpp, annotation, map_file, columns)


def _named_by_file(paths: Iterable[Path]) -> list[Source]:
    return [Source(slide_name(path), path.absolute()) for path in paths]


def _expand(path: Path) -> list[Found]:
    if (path / ".raypath").is_dir():
        raise UsageError(f"{path} is an output of raypath, not a folder of slides. Give the slides themselves.")
    matches = [path] if path.is_dir() else _glob(path)
    if not matches:
        raise UsageError(f"{path}: there is no such file or folder. Check the path.")
    files: list[Found] = []
    for match in matches:
        files += walk_all(match) if _is_searched(match) else as_found(match)
    return files


def _is_searched(path: Path) -> bool:
    return path.is_dir() and path.suffix.lower() not in UNSUPPORTED


def _before_wildcards(pattern: Path) -> Path:
    while re.search(r"[*?[]", str(pattern)) and not pattern.is_dir():
        pattern = pattern.parent
    return pattern


def _glob(pattern: Path) -> list[Path]:
    if isinstance(pattern, RemotePath):
        name, _, below = pattern.key.partition("/")
        return [match.as_path() for match in RemotePath(pattern.scheme, name).glob(below)]
    return [Path(name) for name in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207


def _distinct(sources: list[Source]) -> list[Source]:
    by_id: dict[str, Source] = {}
    for source in sources:
        if len(source.slide_id.encode(errors="replace")) > MAX_ID_BYTES or not source.slide_id.isprintable():
            raise UsageError(f"{source.path}: a slide id must be one line of at most {MAX_ID_BYTES} bytes. Change it.")
        # Ids name files, and some file systems ignore case.
        other = by_id.setdefault(source.slide_id.casefold(), source)
        if other.path != source.path:
            raise UsageError(
                f"{other.path} and {source.path} would both be slide '{source.slide_id}'. "
                "Rename one, or list them in a manifest with a slide_id column."
            )
        if other != source:
            raise UsageError(f"{source.path} is given twice, with different details. Keep one of the two.")
    return list(by_id.values())
