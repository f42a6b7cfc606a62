"""The corrections.csv of a review, which both the page and a person may write."""

from datetime import UTC, datetime
from pathlib import Path

from raypath.review.log import CORRECTIONS_FILE
from raypath.store.files import write_atomic
from raypath.tma.correction_rows import BySlide, TextRow, read_rows, subject_of, to_table

Rows = dict[tuple[str, str], TextRow]  # by slide id and subject


class CorrectionsFile:
    """A hidden copy holds the file as the page last knew it, so whatever differs from that was typed."""

    def __init__(self, folder: Path) -> None:
        self.path, self._known = folder / CORRECTIONS_FILE, folder / f".{CORRECTIONS_FILE}"

    def rows(self) -> Rows:
        """Raises UsageError."""
        return _keyed(read_rows(self.path)) if self.path.is_file() else {}

    def typed(self) -> dict[tuple[str, str], TextRow | None] | None:
        """The rows that a person has added or changed, and None for each taken out. Raises UsageError.

        None if the file is as the page knows it.
        """
        known = self._known.read_bytes() if self._known.is_file() else None
        if not self.path.is_file() or self.path.read_bytes() == known:
            return None
        before, now = _keyed(read_rows(self._known)) if known else {}, self.rows()
        return {key: now.get(key) for key in before | now if before.get(key) != now.get(key)}

    def take_as_known(self) -> None:
        write_atomic(self._known, self.path.read_bytes())

    def write(self, rows: BySlide) -> None:
        """A file in a person's own layout may hold remarks of theirs, so a copy of it is kept."""
        if self.path.is_file() and (old := self.path.read_bytes()) != to_table(read_rows(self.path)).encode():
            write_atomic(self.path.with_stem(f"corrections-typed-{datetime.now(UTC):%Y%m%d-%H%M%S}"), old)
        write_atomic(self.path, to_table(rows))
        self.take_as_known()


def _keyed(rows: BySlide) -> Rows:
    return {(slide_id, subject_of(row)): row for slide_id, own in rows.items() for row in own}
