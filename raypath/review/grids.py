"""Corrections to the cores and maps of TMA slides, kept in the file that `--corrections` reads."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import RaypathError, SlideError, UsageError
from raypath.review.cores import Cores
from raypath.review.corrections_file import KIND, Changes, CorrectionsFile, is_applied
from raypath.review.log import CORRECTIONS_FILE
from raypath.review.requests import GridEdit
from raypath.review.results import Results, UnknownError
from raypath.review.resume import resuming
from raypath.store.written import InTheWayError
from raypath.tma.basis import Basis
from raypath.tma.correction_rows import (
    Rows,
    TextRow,
    basis_of,
    decision_in,
    from_line,
    keyed,
    parsed,
    read_rows,
    rows_of_run,
    subject_of,
    to_row,
)
from raypath.tma.corrections import FIRST_USED_ON, MADE_ON
from raypath.tma.edits import corrected_cores
from raypath.tma.orientation import EIGHT
from raypath.words import some

if TYPE_CHECKING:
    from raypath.tma.layout import Layout


class Grids:
    """Corrections name cores as detected, so the view detects them again and shows the corrections on top of that."""

    def __init__(self, results: Results, cores: Cores) -> None:
        self._results, self._log, self._cores = results, results.log, cores
        self.slides = {slide.slide_id: slide for slide in results.ledger.slides() if "rows" in slide.facts}
        self.file = CorrectionsFile(results.log.folder)
        self._applied = keyed(rows_of_run(results.run, results.ledger))
        self._detected, self._basis = lru_cache(64)(self._detect), cache(self._find_basis)

    def listing(self) -> dict[str, Any]:
        with suppress(RaypathError):  # `notes` tells of a file that cannot be read, and an edit of any other failure
            self.synchronise()  # a job may have run since, or a person typed into the file
        counts = Counter(slide_id for slide_id, _ in self._current())
        slides = sorted(self.slides.values(), key=lambda slide: slide.status == "ok")
        return {
            "slides": [
                {"slide_id": one.slide_id, "status": one.status, "corrections": counts[one.slide_id]} for one in slides
            ],
            "orientations": [[one.name, one.meaning] for one in EIGHT],
            "waiting": self._current() != self._run_with(),
            "command": resuming(self._results, CORRECTIONS_FILE)[0],
        }

    def slide(self, slide_id: str) -> dict[str, Any]:
        """The cores as the next run will have them, in level-0 pixels. Raises SlideError."""
        layout, record = self._detected(slide_id), self.slides[slide_id]
        rows, lapsed = self._of_slide(slide_id, self._current())
        corrections = parsed(slide_id, rows)
        names = {(core.x, core.y): core.name for core in corrected_cores(layout, [])}
        names |= {(one.x, one.y): one.core or "" for one in corrections if one.x is not None and one.y is not None}
        made = {(core["x"], core["y"]): core for core in self._cores.slides[slide_id]}
        cores = []
        for core in corrected_cores(layout, corrections):
            # The map, which is not at hand, gave the patients and may have overruled a status.
            known = made.get((core.x, core.y), {}) if core.status != "missing" else {}
            status = known["status"] if known.get("status", "missing") != "missing" else core.status
            shown = {"status": core.status if core.status_stated else status, "patient_id": known.get("patient_id")}
            cores.append({"name": core.name, "detected": names[core.x, core.y], "x": core.x, "y": core.y, **shown})
        return {
            "cores": cores,
            "corrections": rows,
            "lapsed": lapsed,
            "candidates": [one | {"row": from_line(one["correction"])} for one in record.candidates],
            "message": record.message,
            "mapped": "orientation" in record.facts,
            "diameter_mm": layout.diameter_mm,
            "foreign": not self._explained(slide_id, layout),
        }

    def candidate(self, slide_id: str, number: int) -> bytes:
        if slide_id not in self.slides or not 0 <= number < len(self.slides[slide_id].candidates):
            raise UnknownError(f"Slide '{slide_id}' has no such placement.")
        return self._results.file(self.slides[slide_id].candidates[number]["picture"])

    def edit(self, given: GridEdit) -> None:
        """Saves nothing that the job would refuse. Raises RaypathError."""
        slide_id, layout = given.slide_id, self._detected(given.slide_id)
        changes: Changes = {(slide_id, subject_of(row)): None for row in given.drop}
        changes |= {(slide_id, subject_of(row)): row for row in map(to_row, parsed(slide_id, given.put))}
        with self._log.lock:
            self._take_in_typed()
            after = {key: row for key, row in (self._current() | changes).items() if row}
            corrections = parsed(slide_id, self._of_slide(slide_id, after)[0])
            with self._cores.scans.using(slide_id) as slide:
                width, height = slide.dimensions
            if any(not (0 <= (one.x or 0) <= width and 0 <= (one.y or 0) <= height) for one in corrections):
                raise SlideError("That point is outside the slide.")
            corrected_cores(layout, corrections)
            self._save(given.reviewer, changes)
            self.synchronise()

    def carry_over(self, path: Path, reviewer: str) -> None:
        """Take in the rows of an earlier file, but for those that the review has already. Raises UsageError."""
        rows = {(key, subject_of(row)): row for key, own in read_rows(path).items() for row in own}
        with self._log.writing():
            self._take_in_typed()
            known = {(entry["slide_id"], entry["subject"]) for entry in self._log.entries(KIND)}
            self._save(reviewer, {key: row for key, row in rows.items() if key not in known}, old=True)
            self.synchronise()

    def synchronise(self) -> None:
        """Take in what was typed into the file, and write the files that the command names. Raises RaypathError."""
        with self._log.lock:
            self._take_in_typed()
            current = self._current()
            if not current and not self._log.entries(KIND):
                return
            in_file = {key: self._stamped(key[0], row) for key, row in self.file.rows().items()}
            if in_file != current or not self.file.path.is_file():
                by_slide = defaultdict(list)
                for (slide_id, _), row in current.items():
                    by_slide[slide_id].append(row)
                with self._log.writing():
                    self.file.write(by_slide)
            for name, text in resuming(self._results, CORRECTIONS_FILE)[1].items():
                if not (path := self._log.folder / name).is_file() or path.read_bytes() != text.encode():
                    with self._results.exporting() as written, suppress(InTheWayError):  # a person's own edit stays
                        written.write({name: text})

    def notes(self) -> list[str]:
        notes = []
        try:
            self.file.typed()
        except UsageError as error:
            notes.append(f"{error} Until then, no correction can be saved.")
        current = self._current()
        if lapsed := sorted({slide_id for slide_id, _ in current if self._of_slide(slide_id, current)[1]}):
            notes.append(f"Refused the corrections of {some(lapsed)}, made on another scan, grid or map.")
        return notes

    def _take_in_typed(self) -> None:
        if self.file.typed() is None:
            return
        with self._log.writing():  # another server may have been writing it
            typed, current = self.file.typed() or {}, self._current()
            self._save(CORRECTIONS_FILE, {key: row for key, row in typed.items() if _differs(row, current.get(key))})
            self.file.take_as_known()

    def _save(self, reviewer: str, changes: Changes, old: bool = False) -> None:
        items = [
            {"slide_id": slide_id, "subject": subject, "row": row and self._stamped(slide_id, row), "carried_over": old}
            for (slide_id, subject), row in changes.items()
        ]
        if items:
            self._log.append(KIND, reviewer, items)

    def _stamped(self, slide_id: str, row: TextRow) -> TextRow:
        """A row that states no basis is made on the slide as the page shows it."""
        basis = self._basis(slide_id)
        return _with_basis(row, str(basis) if basis else None)

    def _find_basis(self, slide_id: str) -> Basis | None:
        return basis_of(self.slides[slide_id], self._results.ledger) if slide_id in self.slides else None

    def _logged(self) -> list[dict[str, Any]]:
        """Format 1 kept the scan's mark beside the row, as `grid`."""
        entries = list(self._log.entries(KIND))
        for index, entry in enumerate(entries):
            if entry["row"] and "grid" in entry:
                row = to_row(parsed(entry["slide_id"], [entry["row"]])[0])
                entries[index] = entry | {"row": _with_basis(row, entry["grid"] and f"scan={entry['grid'][:6]}")}
        return entries

    def _run_with(self) -> Rows:
        """The job's corrections, each stating all that it is tied to."""
        return {key: _with_basis(decision_in(row), row.get(FIRST_USED_ON)) for key, row in self._applied.items()}

    def _current(self) -> Rows:
        """What the job was run with, and what the review has changed since. Lapsed rows are among them."""
        rows: Changes = dict(self._run_with())
        entries = self._logged()
        # Format 1 let a rerun pass over the review's corrections, so there the older ones are waiting too.
        since = self._results.run["started"] if self._results.run["format_version"] > 1 else ""
        changes = {(entry["slide_id"], entry["subject"]): entry["row"] for entry in entries if entry["time"] >= since}
        rows |= {key: row for key, row in changes.items() if not is_applied(row, self._applied.get(key))}
        return {key: row for key, row in rows.items() if row}

    def _of_slide(self, slide_id: str, rows: Rows) -> tuple[list[TextRow], list[TextRow]]:
        """Its rows that hold, and those that have lapsed, as the job tells them apart."""
        own, basis = [row for (key, _), row in rows.items() if key == slide_id], self._basis(slide_id)
        lapsed = [row for row in own if basis and parsed(slide_id, [row])[0].lapsed_by(basis)]
        return [row for row in own if row not in lapsed], lapsed

    def _explained(self, slide_id: str, layout: "Layout") -> bool:
        """Whether the run's cores follow from corrections that it recorded, or that the review has."""
        made = {
            (core["core_id"].removeprefix(f"{slide_id}_"), core["x"], core["y"])
            for core in self._cores.slides[slide_id]
            if core["status"] != "missing"
        }
        for state in (self._run_with(), self._current()):
            rows = self._of_slide(slide_id, state)[0]
            with suppress(SlideError):
                cores = corrected_cores(layout, parsed(slide_id, rows))
                if made == {(one.name, round(one.x, 1), round(one.y, 1)) for one in cores if one.status != "missing"}:
                    return True
        return False

    def _detect(self, slide_id: str) -> "Layout":
        from raypath.cutting.arrays import detect_array

        if slide_id not in self.slides:
            raise UnknownError(f"The run has no array '{slide_id}'.")
        with self._cores.scans.using(slide_id) as slide:
            corrections = parsed(slide_id, self._of_slide(slide_id, self._run_with())[0])
            layout = detect_array(slide, self._results.run["settings"].get("core_diameter_mm"), corrections).layout
        rounded = (replace(core, x=round(core.x, 1), y=round(core.y, 1)) for core in layout.cores)  # as in cores.csv
        return replace(layout, cores=tuple(rounded))


def _with_basis(row: TextRow, basis: str | None) -> TextRow:
    basis = row.get(MADE_ON) or basis
    return decision_in(row) | ({MADE_ON: basis} if basis else {})


def _differs(row: TextRow | None, known: TextRow | None) -> bool:
    """A row that leaves out the basis of a known one does not renew it."""
    if not row or not known:
        return row != known
    return row != known and row != decision_in(known)
