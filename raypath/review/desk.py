"""All that is open for one review: the views that its folder allows, and their exports."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from raypath.drawing.colours import class_colours
from raypath.errors import UsageError
from raypath.io.files import as_path
from raypath.review.biopsies import Biopsies
from raypath.review.blind import KEY_FILE, Blind
from raypath.review.cores import Cores
from raypath.review.grids import Grids
from raypath.review.requests import NewFolder
from raypath.review.results import Results, open_results
from raypath.review.scans import Scans
from raypath.review.verdicts import Verdicts
from raypath.store.ledger import Ledger
from raypath.store.output import RUN_FILE
from raypath.store.patients import lookalike_notes
from raypath.words import count, some


@dataclass(frozen=True)
class Export:
    files: list[Path]
    summary: str
    notes: list[str]


class Desk:
    """Raises UsageError if `folder` is no finished job."""

    def __init__(self, folder: Path, annotations: Path | None = None) -> None:
        self.results: Results = open_results(folder)
        results, job = self.results, self.results.run["job"]
        segmented = job == "predict" and results.recipe.task == "segment"
        self.biopsies = Biopsies(results, annotations) if job == "tile" or segmented else None
        self.cores = Cores(results) if job in ("cores", "predict") and not segmented else None
        self.verdicts = Verdicts(self.cores, results.log, results.run["started"]) if self.cores else None
        read_slides = "part_of" not in results.run["settings"] and not results.run.get("datasets")
        grids = Grids(results, self.cores) if self.cores and read_slides else None
        self.grids = grids if grids and grids.slides else None
        self.blind = (Blind(results) or None) if job == "evaluate" and (results.folder / KEY_FILE).is_file() else None
        self.scans: Scans | None = next((view.scans for view in (self.cores, self.biopsies) if view), None)
        if annotations and not self.biopsies:
            raise UsageError(f"{folder} shows no whole slides. Leave out --annotations.")

    def views(self) -> list[str]:
        """The one with work waiting comes first."""
        names = [name for name in ("cores", "grids", "biopsies", "blind") if getattr(self, name)]
        unsettled = self.grids and any(slide.status != "ok" for slide in self.grids.slides.values())
        return names[::-1] if self.grids and (unsettled or self.results.run["settings"].get("detect_only")) else names

    def notes(self) -> list[str]:
        sources = (self.verdicts, self.grids.corrections if self.grids else None, self.blind)
        notes = [note for source in sources if source for note in source.notes()]
        failed = [slide.slide_id for slide in self.results.ledger.slides() if slide.status == "failed"]
        notes += [f"Not shown: {count(len(failed), 'slide')} that failed, {some(failed)}."] if failed else []
        return notes + (self.biopsies.notes if self.biopsies else []) + self.results.log.notes()

    def stale_export_notes(self) -> list[str]:
        run, exported = self.results.run, self.results.log.folder / "final.csv"
        if not run.get("metrics", {}).get("slides_done") or not exported.is_file():
            return []
        if exported.stat().st_mtime >= datetime.fromisoformat(run["started"]).timestamp():
            return []
        return [f"The tables in {exported.parent} are of the results before. Press Export to renew them."]

    def pointer(self) -> str:
        """What to do with a folder that has no view."""
        run, folder = self.results.run, self.results.folder
        given = run["settings"].get("results") or []
        there = f" Its results can be reviewed: {some(given)}." if given else ""
        return f"This {run['job']} job left nothing to review. Its findings are in {folder / 'report.html'}.{there}"

    def overview(self) -> dict[str, Any]:
        """What every view needs. A blind reader gets neither the job's summary nor its report."""
        run, recipe = self.results.run, self.results.recipe
        classes = self.cores.classes if self.cores else run.get("classes") or recipe.classes
        colours = class_colours(classes)
        return {
            "version": self.results.version,
            "title": "/".join(self.results.folder.parts[-2:]),
            "summary": None if self.blind else run.get("summary"),
            "views": self.views(),
            "pointer": None if self.views() else self.pointer(),
            "classes": [[name, "#" + bytes(colours[name]).hex()] for name in classes],
        }

    def relocate(self, given: NewFolder) -> str:
        """Take the new folder of the slides, or of the dataset. Raises UsageError."""
        folder, log = as_path(given.folder.strip()).absolute(), self.results.log
        if self.cores and (folder / RUN_FILE).is_file():
            if not self.results.run.get("datasets") or not self.cores.are_in(Ledger(folder)):
                raise UsageError(f"{folder} is not the dataset of these cores. Give that, or the folder of the slides.")
            log.append("dataset", given.reviewer, [{"path": str(folder)}])
            return "Found the dataset."
        if not self.scans:
            raise UsageError("This review reads no slides.")
        log.append("slide", given.reviewer, found := self.scans.find_in(folder))
        return f"Found {count(len({one['slide_id'] for one in found}), 'slide')}."

    def export(self) -> Export:
        """Write the exports beside the answers, and remove those that no longer apply. Raises RaypathError."""
        from raypath.review.blind_report import export_readings
        from raypath.review.exports import export_cores
        from raypath.review.map_files import find_maps

        log, notes = self.results.log, self.notes()
        if not self.cores and not self.blind:
            raise UsageError(f"{self.results.folder} takes no answers, so has none to export. See its report.html.")
        with log.writing():
            if self.cores and self.verdicts:
                self.verdicts.require_checked()
                maps, unmapped = find_maps(self.results, self.cores)
                files, summary = export_cores(self.cores, self.verdicts, self.results.recipe, maps)
                notes += self.verdicts.removed_notes() + unmapped + lookalike_notes(self.cores.rows.values())
            elif self.blind:
                files, summary = export_readings(self.blind, self.results)
            with self.results.exporting() as written:
                unwanted = [name for name, content in files.items() if content is None and written.lists(name)]
                wanted = {name: content for name, content in files.items() if content is not None}
                written.require_unchanged([*wanted, *unwanted])
                written.remove(unwanted)
                written.write(wanted)
            paths = [log.folder / name for name in wanted]
            if self.grids:
                self.grids.corrections.synchronise()
                file = self.grids.corrections.file.path
                paths += [file] if file.is_file() else []
        return Export(paths, summary, notes)

    def close(self) -> None:
        if self.scans:
            self.scans.close()
