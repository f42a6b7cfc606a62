"""A review's corrections: those that the job was run with, and what has changed since, in the page or in its file."""

from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.review.results import Results
from raypath.store.correction_rows import (
    BySlide,
    Rows,
    TextRow,
    basis_of,
    decision_in,
    keyed,
    parsed,
    read_rows,
    rows_of_run,
    to_row,
)
from raypath.store.corrections_file import KIND, Changes, CorrectionsFile, logged_since, not_applied
from raypath.store.ledger import SlideRecord
from raypath.store.review_log import CORRECTIONS_FILE
from raypath.tma.basis import Basis
from raypath.tma.corrections import FIRST_USED_ON, MADE_ON
from raypath.words import some


class State(StrEnum):
    APPLIED = "applied"
    PENDING = "pending"  # the next run will obey it
    DROPPED = "dropped"  # the last run obeyed it, and the next will not
    LAPSED = "lapsed"  # it was made on another scan, grid or map


class GridCorrections:
    """The log is the record. The file that `--corrections` reads follows it, and what is typed there goes into it."""

    def __init__(self, results: Results, slides: Mapping[str, SlideRecord]) -> None:
        self._results = results
        self._log = results.log
        self._slides = slides
        self.file = CorrectionsFile(results.log.folder)
        self._of_run = keyed(rows_of_run(results.run, results.ledger))
        self.basis = cache(self._find_basis)

    def applied(self) -> Rows:
        """The job's corrections, each stating all that it is tied to."""
        return {key: _with_basis(decision_in(row), row.get(FIRST_USED_ON)) for key, row in self._of_run.items()}

    def current(self) -> Rows:
        """What the job was run with, and what the review has changed since. Lapsed rows are among them."""
        rows: Changes = dict(self.applied())
        # Format 1 let a rerun pass over the review's corrections, so there the older ones are waiting too.
        since = self._results.run["started"] if self._results.run["format_version"] > 1 else ""
        rows |= not_applied(logged_since(self._logged(), since), self._of_run)
        return {key: row for key, row in rows.items() if row}

    def in_force(self, slide_id: str, rows: Rows) -> list[TextRow]:
        """The slide's rows that a job would obey."""
        return [row for (key, _), row in rows.items() if key == slide_id and not self._has_lapsed(slide_id, row)]

    def states(self) -> dict[str, list[tuple[TextRow, State]]]:
        """By slide id, every row that is current or was applied."""
        applied = self.applied()
        current = self.current()
        found = defaultdict(list)
        for key, row in (applied | current).items():
            if key not in current:
                state = State.DROPPED
            elif self._has_lapsed(key[0], row):
                state = State.LAPSED
            else:
                state = State.APPLIED if applied.get(key) == row else State.PENDING
            found[key[0]].append((row, state))
        return found

    def save(self, reviewer: str, changes: Changes, carried_over: bool = False) -> None:
        """Log all the changes as one action. Raises UnwritableError."""
        items = [
            {"slide_id": slide_id, "subject": subject, "row": row and self._stamped(slide_id, row)}
            | {"carried_over": carried_over}
            for (slide_id, subject), row in changes.items()
        ]
        if items:
            self._log.append(KIND, reviewer, items)

    def carry_over(self, path: Path, reviewer: str) -> None:
        """Take in the rows of an earlier file, but for those that the review has already. Raises UsageError."""
        rows = keyed(read_rows(path))
        with self._log.writing():
            self.take_in_typed()
            known = {(entry["slide_id"], entry["subject"]) for entry in self._log.entries(KIND)}
            self.save(reviewer, {key: row for key, row in rows.items() if key not in known}, carried_over=True)
            self.synchronise()

    def take_in_typed(self) -> None:
        """Raises UsageError if the file cannot be read."""
        if self.file.typed() is None:
            return
        with self._log.writing():  # another server may have been writing it
            typed = self.file.typed() or {}
            current = self.current()
            self.save(CORRECTIONS_FILE, {key: row for key, row in typed.items() if _differs(row, current.get(key))})
            self.file.take_as_known()

    def synchronise(self) -> None:
        """Take in what was typed into the file, and bring the file up to date. Raises RaypathError."""
        with self._log.lock:
            self.take_in_typed()
            current = self.current()
            if not current and not self._log.entries(KIND):
                return
            in_file = {key: self._stamped(key[0], row) for key, row in self.file.rows().items()}
            if in_file != current or not self.file.path.is_file():
                by_slide: BySlide = defaultdict(list)
                for (slide_id, _), row in current.items():
                    by_slide[slide_id].append(row)
                with self._log.writing():
                    self.file.write(by_slide)

    def notes(self) -> list[str]:
        notes = []
        try:
            self.file.typed()
        except UsageError as error:
            notes.append(f"{error} Until then, no correction can be saved.")
        lapsed = {slide_id for (slide_id, _), row in self.current().items() if self._has_lapsed(slide_id, row)}
        if lapsed:
            notes.append(f"Refused the corrections of {some(sorted(lapsed))}, made on another scan, grid or map.")
        return notes

    def _has_lapsed(self, slide_id: str, row: TextRow) -> bool:
        basis = self.basis(slide_id)
        return bool(basis and parsed(slide_id, [row])[0].lapsed_by(basis))

    def _stamped(self, slide_id: str, row: TextRow) -> TextRow:
        """The row with the scan, grid and map that it was made on: by default, those that the page shows."""
        basis = self.basis(slide_id)
        return _with_basis(row, str(basis) if basis else None)

    def _find_basis(self, slide_id: str) -> Basis | None:
        return basis_of(self._slides[slide_id], self._results.ledger) if slide_id in self._slides else None

    def _logged(self) -> list[dict[str, Any]]:
        """Format 1 kept the scan's mark beside the row, as `grid`."""
        entries = list(self._log.entries(KIND))
        for index, entry in enumerate(entries):
            if entry["row"] and "grid" in entry:
                row = to_row(parsed(entry["slide_id"], [entry["row"]])[0])
                entries[index] = entry | {"row": _with_basis(row, entry["grid"] and f"scan={entry['grid'][:6]}")}
        return entries


def _with_basis(row: TextRow, basis: str | None) -> TextRow:
    basis = row.get(MADE_ON) or basis
    return decision_in(row) | ({MADE_ON: basis} if basis else {})


def _differs(row: TextRow | None, known: TextRow | None) -> bool:
    """Whether a typed row changes the known one. Leaving out what it was made on is no change."""
    if not row or not known:
        return row != known
    return row != known and row != decision_in(known)
