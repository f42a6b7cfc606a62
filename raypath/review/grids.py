"""The TMA slides of a review, each as the next run will have it."""

import csv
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
from raypath.review.wording import for_the_page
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
_LAYOUTS_KEPT = 64
_OTHER_STATUS = {"control": "present", "present": "control"}


class Grids:
    """Corrections name cores as detected, so the view detects them again and shows the corrections on top of that."""

    def __init__(self, results: Results, cores: Cores) -> None:
        self._results = results
        self._cores = cores
        self.slides = {slide.slide_id: slide for slide in results.ledger.slides() if "rows" in slide.facts}
        self.corrections = GridCorrections(results, self.slides)
        self._detected = lru_cache(_LAYOUTS_KEPT)(self._detect)

    def listing(self) -> dict[str, Any]:
        """Each slide with its corrections. Those that need a person come first."""
        with suppress(RaypathError):  # `notes` tells of a file that cannot be read, and an edit of any other failure
            self.corrections.synchronise()  # a job may have run since, or a person typed into the file
        states = self.corrections.states()
        slides = []
        waiting = 0
        for slide in sorted(self.slides.values(), key=lambda slide: slide.status == "ok"):
            rows = [{"row": row, "state": state} for row, state in states[slide.slide_id]]
            slides.append(self._listed(slide) | {"rows": rows})
        for corrections in states.values():
            waiting += sum(state in _WAITING for _, state in corrections)
        return {
            "slides": slides,
            "orientations": [[orientation.name, orientation.meaning] for orientation in EIGHT],
            "waiting": waiting,
        }

    def slide(self, slide_id: str) -> dict[str, Any]:
        """Its cores in level-0 pixels, and its map. Raises SlideError."""
        layout = self._detected(slide_id)
        record = self.slides[slide_id]
        return {
            "cores": self._shown_cores(slide_id, layout),
            "candidates": [candidate | {"row": from_line(candidate["correction"])} for candidate in record.candidates],
            "proposal": self._proposal(slide_id),
            "message": for_the_page(record.message),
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
        basis = self.corrections.basis(slide.slide_id)
        orientation = slide.facts.get("orientation")
        if not orientation:  # the slide has no map
            block = None
        elif basis and basis.map:
            block = basis.map
        else:  # format 1 recorded no mark of the map
            block = str(self._maps.get(slide.slide_id, slide.slide_id))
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
        """The new path of each slide that has moved.

        Raises MovedError if a slide with changes cannot be found, since a job would keep it as it was.
        """
        states = self.corrections.states()
        moved = {}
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
        corrections = self._in_force(slide_id, {key: row for key, row in (current | changes).items() if row})
        with self._cores.scans.using(slide_id) as slide:
            width, height = slide.dimensions
        for correction in corrections:
            is_inside = 0 <= (correction.x or 0) <= width and 0 <= (correction.y or 0) <= height
            if not is_inside:
                raise SlideError("That point is outside the slide.")
        corrected_cores(self._layout(slide_id, corrections), corrections)  # raises what the job would
        return changes

    def _layout(self, slide_id: str, corrections: Sequence[Correction]) -> "Layout":
        """That of the last run, unless the corrections confirm its proposal, and so lay a grid by hand."""
        from raypath.tma.by_hand import hand_layout

        layout = self._detected(slide_id)
        if not layout.is_proposal:
            return layout
        mpp = max(self._cores.scans.scan(slide_id).mpp_xy)
        return hand_layout(corrections, layout, mpp, layout.diameter_mm) or layout

    def _proposal(self, slide_id: str) -> list[dict[str, str]]:
        """The rows that confirm a numbering that is only proposed."""
        from raypath.tma.by_hand import as_corrections

        layout = self._layout(slide_id, self._in_force(slide_id, self.corrections.current()))
        if not layout.is_proposal:
            return []
        rows = csv.DictReader(as_corrections(layout, "").splitlines())
        return [to_row(correction) for correction in parsed(slide_id, rows)]

    def _in_force(self, slide_id: str, rows: Rows) -> Sequence[Correction]:
        return parsed(slide_id, self.corrections.in_force(slide_id, rows))

    def _shown_cores(self, slide_id: str, layout: "Layout") -> list[Record]:
        """A core is `pending` if it has changed since the last run. Its `detected` name is empty if it was added."""
        corrections = self._in_force(slide_id, self.corrections.current())
        next_layout = self._layout(slide_id, corrections)
        detected_names = {(core.x, core.y): core.name for core in corrected_cores(next_layout, [])}
        for correction in corrections:
            if correction.x is not None and correction.y is not None:
                detected_names[correction.x, correction.y] = correction.core or ""

        applied = self._in_force(slide_id, self.corrections.applied())
        last_run = {}
        with suppress(SlideError):  # another version of raypath may have found other cores
            last_run = {core.name: core for core in corrected_cores(layout, applied)}
        results = {(row["x"], row["y"]): row for row in self._cores.slides[slide_id] if row["status"] != "missing"}

        shown = []
        for core in corrected_cores(next_layout, corrections):
            before = last_run.get(core.name)
            # Only the results tell what the map gave a core: its patient, and perhaps another status.
            result: Record = {}
            if before and core.status != "missing":
                result = results.get((before.x, before.y), {})
            shown.append(
                {
                    "name": core.name,
                    "detected": detected_names[core.x, core.y],
                    "x": core.x,
                    "y": core.y,
                    "status": _status(core, before, result.get("status")),
                    "patient_id": result.get("patient_id"),
                    "pending": core != before,
                }
            )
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
                cores = corrected_cores(layout, self._in_force(slide_id, rows))
                found = [core for core in cores if core.status != "missing"]
                if made == {(core.name, round(core.x, 1), round(core.y, 1)) for core in found}:
                    return True
        return False

    def _detect(self, slide_id: str) -> "Layout":
        from raypath.extract.arrays import detect_array

        if slide_id not in self.slides:
            raise UnknownError(f"The run has no array '{slide_id}'.")
        with self._cores.scans.using(slide_id) as slide:
            corrections = self._in_force(slide_id, self.corrections.applied())
            layout = detect_array(slide, self._results.run["settings"].get("core_diameter_mm"), corrections).layout
        rounded = (replace(core, x=round(core.x, 1), y=round(core.y, 1)) for core in layout.cores)  # as in cores.csv
        return replace(layout, cores=tuple(rounded))


def _status(core: NamedCore, was: NamedCore | None, in_results: str | None) -> str:
    if core.status_stated or not was or not in_results:
        return core.status
    # A person states a status to overrule the map, so without their word it is the other one.
    return _OTHER_STATUS[in_results] if was.status_stated else in_results
