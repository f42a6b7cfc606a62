"""The answers of all reviewers: a file of JSON lines that only ever grows."""

import io
import json
import math
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from raypath.errors import RaypathError, UsageError
from raypath.store.columns import scan_mark
from raypath.store.shards import Record
from raypath.words import count

FORMAT_VERSION = 1
REVIEW = "review"
CORE_ANSWER = "core"  # the kind of a reviewer's answer on a core
CORRECTIONS_FILE = "corrections.csv"
ANNOTATIONS = "annotations"  # the folder of a segmenter's corrected outlines
_WAIT_S = 20


class UnwritableError(RaypathError):
    """The review's folder cannot be written now. A later try may succeed."""


def results_corrected_by(annotation: Path) -> Path | None:
    """The folder of the results whose review exported this annotation file, if one did."""
    folder = annotation.resolve().parent
    return folder.parent.parent if (folder.parent.name, folder.name) == (REVIEW, ANNOTATIONS) else None


class Log:
    """A line is one action, so it counts whole or not at all. Any number of threads and processes may share the log."""

    def __init__(self, results: Path) -> None:
        self.folder = results / REVIEW
        self.path = self.folder / "answers.jsonl"
        self.record = self.folder / ".written.txt"  # of the exports
        self.lock = threading.RLock()  # also guards whatever is worked out from the entries
        self._entries: dict[str, list[Record]] = defaultdict(list)
        self._spellings: dict[str, str] = {}
        self._read_bytes = 0
        self._torn = 0  # lines that could not be read

    @cached_property
    def _file_lock(self) -> FileLock:
        return FileLock(self.folder / ".lock", timeout=_WAIT_S)

    def entries(self, kind: str) -> list[Record]:
        """The items of this kind, oldest first, each with its `reviewer` and `time`. Raises UsageError if too new."""
        with self.lock:
            if self.path.exists() and self.path.stat().st_size > self._read_bytes:
                with self.path.open("rb") as file:
                    file.seek(self._read_bytes)
                    for line in io.BytesIO(file.read()):
                        if line.endswith(b"\n"):  # else it is being written, or was torn by a crash
                            self._take(line)
                            self._read_bytes += len(line)
            return self._entries[kind]

    def notes(self) -> list[str]:
        cause = "A crash while saving leaves one, which the page never showed as saved."
        return [f"Passed over {count(self._torn, 'unreadable line')} of {self.path}. {cause}"] if self._torn else []

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep all other writers out. Raises UnwritableError."""
        try:
            with self.lock, self._file_lock:
                yield
        except OSError as error:
            cause = error.strerror or "another server holds its lock"
            raise UnwritableError(f"{self.folder} cannot be written: {cause}. Mend that, and try again.") from None

    def append(self, kind: str, reviewer: str, items: Sequence[Record], time: str | None = None) -> None:
        """Returns once the line is on disk. `time` is for an action of another log. Raises RaypathError."""
        time = time or datetime.now(UTC).isoformat(timespec="seconds")
        line = {"format_version": FORMAT_VERSION, "kind": kind, "reviewer": reviewer, "time": time, "items": items}
        with self.writing(), self.path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 1))
            ends_in_torn_line = file.read(1) not in (b"", b"\n")
            line_break = b"\n" if ends_in_torn_line else b""
            file.write(line_break + json.dumps(line, ensure_ascii=False, allow_nan=False).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            if not size:
                self.record.touch()  # tells this review from one of format 1, which kept no record
                _sync_folders(self.folder, self.folder.parent)

    def _take(self, text: bytes) -> None:
        try:
            line = json.loads(text)
            found = int(line["format_version"])
            if found > FORMAT_VERSION:
                raise UsageError(
                    f"{self.path} has format {found}, but this raypath reads up to {FORMAT_VERSION}. Upgrade raypath."
                )
            # `ann` and `Ann` are one reviewer, or she could outvote another.
            reviewer = self._spellings.setdefault(line["reviewer"].lower(), line["reviewer"])
            signed = {"reviewer": reviewer, "time": line["time"]}
            self._entries[line["kind"]] += [item | signed for item in line["items"]]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            if text.strip():
                self._torn += 1


def why_another_core(answer: Record, core: Record, mark: str | None) -> str | None:
    """Why `core` is not the one that was answered under its id. `mark` is its scan's, if that is known."""
    if math.dist((core["x"], core["y"]), (answer["x"], answer["y"])) > answer["radius_px"] / 2:
        return "that id now means a core in another place"
    if mark and mark != scan_mark(answer["slide_digest"]):
        return "that id now means a core of another scan"
    return None


def _sync_folders(*folders: Path) -> None:
    """A new file outlasts a power cut only once its name is on disk too."""
    if os.name != "posix":
        return
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
