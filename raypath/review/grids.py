"""Corrections to the cores and maps of TMA slides, kept in the file that `--corrections` reads."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import SlideError
from raypath.review.cores import Cores
from raypath.review.correction_rows import COLUMNS, from_line, parsed, read_rows, subject_of, to_row
from raypath.review.requests import GridEdit
from raypath.review.results import Results, UnknownError
from raypath.review.resume import resuming
from raypath.store.files import digest, write_atomic
from raypath.store.tables import to_csv
from raypath.tma.edits import corrected_cores
from raypath.tma.orientation import EIGHT
from raypath.words import some

if TYPE_CHECKING:
    from raypath.tma.layout import Layout

FILE = "corrections.csv"
_KIND = "correction"

Rows = dict[str, dict[str, str]]  # of one slide, by what each corrects


class Grids:
    """Corrections name cores as detected, so the view detects them again and shows the corrections on top of that."""

    def __init__(self, results: Results, cores: Cores) -> None:
        self._results, self._log, self._cores = results, results.log, cores
        self.slides = {slide.slide_id: slide for slide in results.ledger.slides() if "rows" in slide.facts}
        self._run_with = [
            {"slide_id": slide_id, "subject": subject_of(row), "row": row, "grid": None}
            for slide_id, rows in results.run.get("given", {}).get("corrections", {}).items()
            for row in rows
        ]
        self._detected = lru_cache(64)(self._detect)

    def listing(self) -> dict[str, Any]:
        self._write_files()  # a job may have run since, with another recipe or scan
        corrections, slides = self._current()[0], sorted(self.slides.values(), key=lambda slide: slide.status == "ok")
        return {
            "slides": [
                {"slide_id": one.slide_id, "status": one.status, "corrections": len(corrections[one.slide_id])}
                for one in slides
            ],
            "orientations": [[one.name, one.meaning] for one in EIGHT],
            "command": resuming(self._results, FILE)[0],
        }

    def slide(self, slide_id: str) -> dict[str, Any]:
        """The cores as the next run will have them, in level-0 pixels. Raises SlideError."""
        layout, record = self._detected(slide_id), self.slides[slide_id]
        rows = list(self._current()[0][slide_id].values())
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
        changes: dict[str, dict[str, str] | None] = {subject_of(row): None for row in given.drop}
        changes |= {subject_of(row): row for row in (to_row(one) for one in parsed(slide_id, given.put))}
        with self._log.writing():
            corrections = parsed(slide_id, filter(None, (self._current()[0][slide_id] | changes).values()))
            with self._cores.scans.using(slide_id) as slide:
                width, height = slide.dimensions
            if any(not (0 <= (one.x or 0) <= width and 0 <= (one.y or 0) <= height) for one in corrections):
                raise SlideError("That point is outside the slide.")
            corrected_cores(layout, corrections)
            self._save(given.reviewer, [(slide_id, subject, row) for subject, row in changes.items()])

    def carry_over(self, path: Path, reviewer: str) -> None:
        """Take in the rows of an earlier file, but for those that the review has already. Raises UsageError."""
        rows = [(key, row) for key, own in read_rows(path).items() for row in own]
        with self._log.writing():
            known = {(entry["slide_id"], entry["subject"]) for entry in self._log.entries(_KIND)}
            if new := [(key, subject_of(row), row) for key, row in rows if (key, subject_of(row)) not in known]:
                self._save(reviewer, new, old=True)

    def table(self) -> str | None:
        """None until something has been corrected."""
        rows = [{"slide_id": key} | row for key, own in sorted(self._current()[0].items()) for row in own.values()]
        return to_csv(rows, COLUMNS) if rows or self._log.entries(_KIND) else None

    def notes(self) -> list[str]:
        lapsed = self._current()[1]
        return [f"Refused the corrections of {some(lapsed)}, made on another scan or grid."] if lapsed else []

    def _save(
        self, reviewer: str, changes: Sequence[tuple[str, str, dict[str, str] | None]], old: bool = False
    ) -> None:
        items = [{"slide_id": key, "subject": what, "row": row, "grid": self._mark(key)} for key, what, row in changes]
        self._log.append(_KIND, reviewer, [item | {"carried_over": old} for item in items])
        self._write_files()

    def _write_files(self) -> None:
        """Those that the command names. Raises RaypathError."""
        with self._log.lock:
            if (table := self.table()) is None:
                return
            for name, text in ({FILE: table} | resuming(self._results, FILE)[1]).items():
                if not (path := self._log.folder / name).is_file() or path.read_bytes() != text.encode():
                    with self._log.writing():
                        write_atomic(path, text)

    def _entries(self) -> list[dict[str, Any]]:
        """The log's, with the rows that the job was run with in their place in time."""
        logged, started = list(self._log.entries(_KIND)), self._results.run["started"]
        before = [entry for entry in logged if entry["time"] < started]
        # A row that came from the log keeps its entry, which knows the scan that it was made on.
        known = {(entry["slide_id"], entry["subject"]): entry["row"] for entry in before}
        given = [one for one in self._run_with if known.get((one["slide_id"], one["subject"])) != one["row"]]
        return [*before, *given, *(entry for entry in logged if entry["time"] >= started)]

    def _mark(self, slide_id: str) -> str | None:
        if slide_id not in self.slides:
            return None
        facts = self.slides[slide_id].facts
        return digest([self._cores.scans.scan(slide_id).digest, facts["rows"], facts["columns"]])

    def _current(self) -> tuple[dict[str, Rows], list[str]]:
        """The rows that hold, and the slides whose rows have lapsed."""
        latest = {(entry["slide_id"], entry["subject"]): entry for entry in self._entries()}
        rows: dict[str, Rows] = defaultdict(dict)
        lapsed = set()
        for (slide_id, subject), entry in latest.items():
            marks = {entry["grid"], self._mark(slide_id)} - {None}
            if entry["row"] and len(marks) > 1:
                lapsed.add(slide_id)
            elif entry["row"]:
                rows[slide_id][subject] = entry["row"]
        return rows, sorted(lapsed)

    def _explained(self, slide_id: str, layout: "Layout") -> bool:
        """Whether the run's cores follow from corrections that the review has, or had when the run began."""
        made = {
            (core["core_id"].removeprefix(f"{slide_id}_"), core["x"], core["y"])
            for core in self._cores.slides[slide_id]
            if core["status"] != "missing"
        }
        entries = [entry for entry in list(self._log.entries(_KIND)) if entry["slide_id"] == slide_id]
        before = [entry for entry in entries if entry["time"] <= self._results.run["started"] or entry["carried_over"]]
        run_with = [entry for entry in self._run_with if entry["slide_id"] == slide_id]
        for state in (run_with, before, entries):
            rows = filter(None, {entry["subject"]: entry["row"] for entry in state}.values())
            with suppress(SlideError):
                cores = corrected_cores(layout, parsed(slide_id, rows))
                if made == {(one.name, round(one.x, 1), round(one.y, 1)) for one in cores if one.status != "missing"}:
                    return True
        return False

    def _detect(self, slide_id: str) -> "Layout":
        from raypath.cutting.arrays import find_array
        from raypath.tma.layout import Core, Layout

        if slide_id not in self.slides:
            raise UnknownError(f"The run has no array '{slide_id}'.")
        scans, stated_mm = self._cores.scans, self._results.run["settings"].get("core_diameter_mm")
        with scans.using(slide_id) as slide:
            rows, found = find_array(slide, scans.source(slide_id), stated_mm)
        cores = tuple(Core(*(row[name] for name in Core.__dataclass_fields__)) for row in rows)
        return Layout(cores, found.facts["diameter_mm"], found.facts["rows"], found.facts["columns"])
