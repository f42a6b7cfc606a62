"""The corrections.csv of a review, which both the page and a person may write."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from raypath.io.files import write_atomic
from raypath.store.correction_rows import BySlide, Rows, TextRow, decision_in, keyed, read_rows, to_table
from raypath.store.review_log import CORRECTIONS_FILE, Log
from raypath.tma.corrections import FIRST_USED_ON, MADE_ON

KIND = "correction"  # of the log's entries

Changes = dict[tuple[str, str], TextRow | None]  # by slide id and subject; None drops a row


class CorrectionsFile:
    """A hidden copy holds the file as the page last knew it, so whatever differs from that was typed."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / CORRECTIONS_FILE
        self._known = folder / f".{CORRECTIONS_FILE}"

    @property
    def is_known(self) -> bool:
        return self._known.is_file()

    def rows(self) -> Rows:
        """Raises UsageError."""
        return keyed(read_rows(self.path)) if self.path.is_file() else {}

    def typed(self) -> Changes | None:
        """The rows that a person has added or changed, and None for each taken out. Raises UsageError.

        None if the file is as the page knows it.
        """
        known = self._known.read_bytes() if self.is_known else None
        if not self.path.is_file() or self.path.read_bytes() == known:
            return None
        before = keyed(read_rows(self._known)) if known else {}
        now = self.rows()
        return {key: now.get(key) for key in before | now if before.get(key) != now.get(key)}

    def take_as_known(self) -> None:
        write_atomic(self._known, self.path.read_bytes())

    def write(self, rows: BySlide) -> None:
        """A file in a person's own layout may hold remarks of theirs, so a copy of it is kept."""
        if self.path.is_file():
            old = self.path.read_bytes()
            as_we_would_write_it = to_table(read_rows(self.path)).encode()
            if old != as_we_would_write_it:
                write_atomic(self.path.with_stem(f"corrections-typed-{datetime.now(UTC):%Y%m%d-%H%M%S}"), old)
        write_atomic(self.path, to_table(rows))
        self.take_as_known()


def waiting_changes(log: Log, started: str, applied: Rows) -> Changes:
    """What was changed in the page or typed into its file since a run `started`, and differs from what it `applied`."""
    changes = logged_since(log.entries(KIND), started)
    file = CorrectionsFile(log.folder)
    if file.is_known:
        changes |= file.typed() or {}
    return not_applied(changes, applied)


def logged_since(entries: Iterable[Mapping[str, Any]], time: str) -> Changes:
    """Of each correction, what the log's newest entry has made of it."""
    return {(entry["slide_id"], entry["subject"]): entry["row"] for entry in entries if entry["time"] >= time}


def not_applied(changes: Changes, applied: Rows) -> Changes:
    return {key: row for key, row in changes.items() if not _is_applied(row, applied.get(key))}


def _is_applied(row: TextRow | None, applied: TextRow | None) -> bool:
    """Whether the row that a run `applied` makes the same decision as `row`, on the same scan, grid and map."""
    if not row or not applied:
        return row == applied
    bases = (None, applied.get(MADE_ON), applied.get(FIRST_USED_ON))
    return decision_in(row) == decision_in(applied) and row.get(MADE_ON) in bases
