"""The TMA slides of a review, each as the next run will have it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import RaypathError, SlideError
from raypath.review.cores import Cores
from raypath.review.grid_corrections import GridCorrections, State
from raypath.review.map_files import read_map_of, recorded_maps
from raypath.review.requests import GridEdit, SlideEdit
from raypath.review.results import Results, UnknownError
from raypath.review.resume import rerun
from raypath.review.scans import MovedError
from raypath.store.correction_rows import Rows, from_line, parsed, subject_of, to_row
from raypath.store.corrections_file import Changes
from raypath.store.ledger import SlideRecord
from raypath.store.shards import Record
from raypath.store.written import InTheWayError
from raypath.tma.corrections import Correction
from raypath.tma.edits import NamedCore, corrected_cores
from raypath.tma.orientation import EIGHT

if TYPE_CHECKING:
    from raypath.tma.layout import Layout

_WAITING = (State.PENDING, State.DROPPED)
_OTHER_STATUS = {"control": "present", "present": "control"}


class Grids:
    """Corrections name cores as detected, so the view detects them again and shows the corrections on top of that."""

    def __init__(self, results: Results, cores: Cores) -> None:
        self._results, self._cores = results, cores
        self.slides = {slide.slide_id: slide for slide in results.ledger.slides() if "rows" in slide.facts}
        self.corrections = GridCorrections(results, self.slides)
        self._detected = lru_cache(64)(self._detect)

    def listing(self) -> dict[str, Any]:
        """Each slide with its corrections. Those that need a person come first."""
        with suppress(RaypathError):  # `notes` tells of a file that cannot be read, and an edit of any other failure
            self.corrections.synchronise()  # a job may have run since, or a person typed into the file
        states = self.corrections.states()
        slides = [
            self._listed(slide) | {"rows": [{"row": row, "state": state} for row, state in states[slide.slide_id]]}
            for slide in sorted(self.slides.values(), key=lambda slide: slide.status == "ok")
        ]
        return {
            "slides": slides,
            "orientations": [[one.name, one.meaning] for one in EIGHT],
            "waiting": sum(state in _WAITING for rows in states.values() for _, state in rows),
        }

    def slide(self, slide_id: str) -> dict[str, Any]:
        """Its cores in level-0 pixels, and its map. Raises SlideError."""
        layout, record = self._detected(slide_id), self.slides[slide_id]
        return {
            "cores": self._shown_cores(slide_id, layout),
            "candidates": [one | {"row": from_line(one["correction"])} for one in record.candidates],
            "message": record.message,
            "map": self._map_name(slide_id),
            "diameter_mm": layout.diameter_mm,
            "foreign": not self._explained(slide_id, layout),
        }

    def candidate(self, slide_id: str, number: int) -> bytes:
        if slide_id not in self.slides or not 0 <= number < len(self.slides[slide_id].candidates):
            raise UnknownError(f"Slide '{slide_id}' has no such placement.")
        return self._results.file(self.slides[slide_id].candidates[number]["picture"])

    def edit(self, given: GridEdit) -> None:
        """All of it or none. Saves nothing that the job would refuse. Raises RaypathError."""
        with self._results.log.lock:
            self.corrections.take_in_typed()
            current = self.corrections.current()
            changes: Changes = {}
            for edit in (given, *given.sections):
                changes |= self._checked(edit, current)
            self.corrections.save(given.reviewer, changes)
            self.corrections.synchronise()

    def prepare_job(self) -> list[str]:
        """Write the files that the job needs to apply the corrections, and give its words. Raises RaypathError."""
        self.corrections.synchronise()
        job = rerun(self._results, self._moved())
        with self._results.exporting() as written:
            for name, text in job.files.items():
                with suppress(InTheWayError):  # a person's own edit stays
                    written.write({name: text})
        return job.words

    def _listed(self, slide: SlideRecord) -> Record:
        """Slides with one `block` have the same map, so they are meant to be sections of one block."""
        basis, orientation = self.corrections.basis(slide.slide_id), slide.facts.get("orientation")
        block = None
        if orientation:  # format 1 recorded no mark of the map
            block = (basis and basis.map) or str(self._maps.get(slide.slide_id, slide.slide_id))
        return {"slide_id": slide.slide_id, "status": slide.status, "orientation": orientation, "block": block}

    @cached_property
    def _maps(self) -> dict[str, tuple[Path, str | None]]:
        return recorded_maps(self._results)

    def _map_name(self, slide_id: str) -> str | None:
        if slide_id not in self._maps:
            return None
        path, sheet = self._maps[slide_id]
        found = read_map_of(slide_id, path, sheet)
        sheet = found.sheet if found else sheet
        return f"{path.name}, sheet {sheet}" if sheet else path.name

    def _moved(self) -> dict[str, Path]:
        """Raises MovedError if a slide with changes cannot be found: a job would keep it as it was."""
        states, moved = self.corrections.states(), {}
        for slide_id, slide in self.slides.items():
            try:
                path = self._cores.scans.source(slide_id).path
            except MovedError:
                if any(state in _WAITING for _, state in states[slide_id]):
                    raise
                continue
            if str(path) != slide.path:
                moved[slide_id] = path
        return moved

    def _checked(self, edit: SlideEdit, current: Rows) -> Changes:
        slide_id = edit.slide_id
        if slide_id not in self.slides:
            raise UnknownError(f"The run has no array '{slide_id}'.")
        changes: Changes = {(slide_id, subject_of(row)): None for row in edit.drop}
        changes |= {(slide_id, subject_of(row)): row for row in map(to_row, parsed(slide_id, edit.put))}
        if all(subject == "orientation" for _, subject in changes):
            return changes
        corrections = self._holding(slide_id, {key: row for key, row in (current | changes).items() if row})
        with self._cores.scans.using(slide_id) as slide:
            width, height = slide.dimensions
        if any(not (0 <= (one.x or 0) <= width and 0 <= (one.y or 0) <= height) for one in corrections):
            raise SlideError("That point is outside the slide.")
        corrected_cores(self._detected(slide_id), corrections)
        return changes

    def _holding(self, slide_id: str, rows: Rows) -> Sequence[Correction]:
        return parsed(slide_id, self.corrections.holding(slide_id, rows))

    def _shown_cores(self, slide_id: str, layout: "Layout") -> list[Record]:
        """A core is `pending` if the last run did not have it so. Its `detected` name is empty if it was added."""
        corrections = self._holding(slide_id, self.corrections.current())
        detected = {(core.x, core.y): core.name for core in corrected_cores(layout, [])}
        detected |= {(one.x, one.y): one.core or "" for one in corrections if one.x is not None and one.y is not None}
        applied, before = self._holding(slide_id, self.corrections.applied()), {}
        with suppress(SlideError):  # another version of raypath may have found other cores
            before = {core.name: core for core in corrected_cores(layout, applied)}
        made = {(row["x"], row["y"]): row for row in self._cores.slides[slide_id] if row["status"] != "missing"}
        shown = []
        for core in corrected_cores(layout, corrections):
            was = before.get(core.name)
            # The map, which is not at hand, gave the patients and may have overruled a status.
            known = made.get((was.x, was.y), {}) if was and core.status != "missing" else {}
            status = _status(core, was, known.get("status"))
            place = {"name": core.name, "detected": detected[core.x, core.y], "x": core.x, "y": core.y}
            shown.append(place | {"status": status, "patient_id": known.get("patient_id"), "pending": core != was})
        return shown

    def _explained(self, slide_id: str, layout: "Layout") -> bool:
        """Whether the run's cores follow from corrections that it recorded, or that the review has."""
        made = {
            (core["core_id"].removeprefix(f"{slide_id}_"), core["x"], core["y"])
            for core in self._cores.slides[slide_id]
            if core["status"] != "missing"
        }
        for rows in (self.corrections.applied(), self.corrections.current()):
            with suppress(SlideError):
                cores = corrected_cores(layout, self._holding(slide_id, rows))
                if made == {(one.name, round(one.x, 1), round(one.y, 1)) for one in cores if one.status != "missing"}:
                    return True
        return False

    def _detect(self, slide_id: str) -> "Layout":
        from raypath.extract.arrays import detect_array

        if slide_id not in self.slides:
            raise UnknownError(f"The run has no array '{slide_id}'.")
        with self._cores.scans.using(slide_id) as slide:
            corrections = self._holding(slide_id, self.corrections.applied())
            layout = detect_array(slide, self._results.run["settings"].get("core_diameter_mm"), corrections).layout
        rounded = (replace(core, x=round(core.x, 1), y=round(core.y, 1)) for core in layout.cores)  # as in cores.csv
        return replace(layout, cores=tuple(rounded))


def _status(core: NamedCore, was: NamedCore | None, in_results: str | None) -> str:
    if core.status_stated or not was or not in_results:
        return core.status
    # A person states a status to overrule the map, so without their word it is the other one.
    return _OTHER_STATUS[in_results] if was.status_stated else in_results
