"""Turn a command's inputs (slides, folders, globs, manifests) into one list of slides."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import UsageError
from raypath.slides.files import pick_slides, slide_name, walk
from raypath.store.columns import tidy_columns
from raypath.store.files import PathLike, Stamp, as_path, digest, real_name, whole_digest
from raypath.store.remote import RemotePath
from raypath.store.tables import TABLE_SUFFIXES, Row, read_table
from raypath.words import count, some

if TYPE_CHECKING:
    from raypath.slides.reader import Slide

Inputs = PathLike | Sequence[PathLike]

MAX_ID_BYTES = 200
_OWN_COLUMNS = ("path", "slide_id", "mpp", "annotation", "map")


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

    def open(self) -> "Slide":
        from raypath.slides.reader import open_slide

        return open_slide(self.path, mpp=self.mpp, slide_mpp=self.slide_mpp)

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
    paths = [as_path(given) for given in ([inputs] if isinstance(inputs, str | os.PathLike | RemotePath) else inputs)]
    if not paths:
        raise UsageError("No input was given.")
    return paths


def find_sources(inputs: Inputs) -> tuple[list[Source], list[str]]:
    """The slides that `inputs` name, and notes on files passed over. Raises UsageError if two share an id."""
    sources: list[Source] = []
    loose: list[Path] = []
    skipped: list[Path] = []
    for path in as_paths(inputs):
        if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
            sources += read_manifest(path)
        elif path.is_file():
            loose.append(path)
        else:
            slides, others = pick_slides(_expand(path))
            if not slides:
                raise UsageError(f"{path}: no slides were found there. Name the slide files, or a manifest of them.")
            sources += _bare(slides)
            skipped += others
    # A shell turns *.dcm into the many files of one slide.
    dicom = {path for path in loose if path.suffix.lower() == ".dcm"}
    if len(dicom) > len({path.parent for path in dicom}):
        loose = [path.parent if path in dicom else path for path in loose]
    sources += _bare(loose)
    sources, notes = _distinct(sources), []
    if skipped:
        notes.append(
            f"Passed over {count(len(skipped), 'image')} as masks or thumbnails: {some(path.name for path in skipped)}"
        )
    if twice := [path for path, times in Counter(source.path for source in sources).items() if times > 1]:
        notes.append(f"{count(len(twice), 'file')} listed under several slide ids, and read for each: {some(twice)}")
    return sources, notes


def read_manifest(path: Path) -> list[Source]:
    rows = read_table(path, "path")
    if not rows:
        raise UsageError(f"{path}: the manifest lists no slides. Add a row for each.")
    return [_source(row, path.absolute().parent) for row in rows]


def _source(row: Row, folder: Path) -> Source:
    def file(column: str) -> Path | None:
        return folder / as_path(row[column].replace("\\", "/")) if row[column] else None

    path, mpp = file("path"), row.number("mpp")
    if path is None:
        raise UsageError(f"{row.where}: path is empty. Fill it in, or remove the row.")
    if mpp is not None and not 0 < mpp <= 100:
        raise UsageError(f"{row.where}: mpp is {row['mpp']}. Give µm per pixel, above 0 and at most 100.")
    columns = {name: cell for name, cell in row.cells.items() if name not in _OWN_COLUMNS}
    columns = tidy_columns(columns)
    return Source(row["slide_id"] or slide_name(path), path, mpp, file("annotation"), file("map"), columns)


def _bare(paths: Iterable[Path]) -> list[Source]:
    return [Source(slide_name(path), path.absolute()) for path in paths]


def _expand(path: Path) -> list[Path]:
    if (path / ".raypath").is_dir():
        raise UsageError(f"{path} is an output of raypath, not a folder of slides. Give the slides themselves.")
    matches = [path] if path.is_dir() else _glob(path)
    if not matches:
        raise UsageError(f"{path}: there is no such file or folder. Check the path.")
    return [file for match in matches for file in (walk(match) if match.is_dir() else [match])]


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
