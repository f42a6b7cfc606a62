"""A job's folder, opened for review: the views that suit what it holds, and their exports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.io.files import as_path
from raypath.review.biopsies import Biopsies
from raypath.review.blind import KEY_FILE, Blind
from raypath.review.classes import coloured
from raypath.review.cores import CORE_RESULTS, Cores
from raypath.review.finish_job import outdated_notes
from raypath.review.grids import Grids
from raypath.review.marker_review import MarkerReview
from raypath.review.region_exports import ANNOTATIONS, SCORES, export_corrections
from raypath.review.region_page import RegionPage
from raypath.review.region_review import RegionReview
from raypath.review.requests import NewFolder
from raypath.review.results import Results, open_results
from raypath.review.scans import Scans
from raypath.review.verdicts import Verdicts
from raypath.store.heatmaps import HEATMAPS
from raypath.store.ledger import Ledger
from raypath.store.output import RUN_FILE
from raypath.store.patients import lookalike_notes
from raypath.words import count, some


@dataclass(frozen=True)
class Export:
    """`commands` train on the exported corrections of a segmenter."""

    files: list[Path]
    summary: str
    notes: list[str]
    commands: list[str] = field(default_factory=list)


class OpenReview:
    """Each view is None where the folder holds nothing for it. Raises UsageError if `folder` is no finished job."""

    def __init__(self, folder: Path, annotations: Path | None = None) -> None:
        self.results: Results = open_results(folder)
        self.cores: Cores | None = None
        self.verdicts: Verdicts | None = None
        self.markers: MarkerReview | None = None
        self.grids: Grids | None = None
        self.biopsies: Biopsies | None = None
        self.regions: RegionReview | None = None
        self.region_page: RegionPage | None = None
        self.blind: Blind | None = None
        self.scans: Scans | None = None

        if self._holds("predict", CORE_RESULTS) or self.results.run["job"] in ("cores", "ihc"):
            self.cores = Cores(self.results)
            self.verdicts = Verdicts(self.cores, self.results.log, self.results.run["started"])
            self.grids = _open_grids(self.results, self.cores)
            self.scans = self.cores.scans
            if self.results.run["job"] == "ihc":
                self.markers = MarkerReview(self.results, self.cores, self.verdicts)
        elif self._holds("predict", HEATMAPS) or self.results.run["job"] == "tile":
            self.biopsies = Biopsies(self.results, annotations)
            self.scans = self.biopsies.scans
            if self.biopsies.segments and self.results.recipe.task == "segment":
                self.regions = RegionReview(self.results, self.biopsies.segments, self.scans)
                self.region_page = RegionPage(self.regions)
        elif self._holds("evaluate", KEY_FILE):
            blind = Blind(self.results)
            if len(blind) > 0:
                self.blind = blind
        if annotations and not self.biopsies:
            raise UsageError(f"{folder} shows no whole slides. Leave out --annotations.")

    def _holds(self, job: str, name: str) -> bool:
        """Whether the folder is of this job, and has this file or folder."""
        return self.results.run["job"] == job and (self.results.folder / name).exists()

    def views(self) -> list[str]:
        """The names of the page's views. It opens on the first, which is where work is waiting."""
        of_cores = ["markers", "cores"] if self.markers and self.markers.markers.all else ["cores"]
        if self.grids:
            needs_settling = any(slide.status != "ok" for slide in self.grids.slides.values())
            if needs_settling or self.results.run["settings"].get("detect_only"):
                return ["grids", *of_cores]
            return [*of_cores, "grids"]
        if self.cores:
            return of_cores
        if self.regions:
            return ["correcting", "cutoff"]
        if self.biopsies and not self.biopsies.lacks_scans:
            return ["biopsies"]
        if self.blind:
            return ["blind"]
        return []

    def can_teach(self) -> bool:
        """Whether this is a dataset with the images of some cores."""
        run = self.results.run
        if not self.cores or run["job"] != "cores" or run["settings"].get("detect_only"):
            return False
        return any(core["status"] == "present" for core in self.cores.rows.values())

    def notes(self) -> list[str]:
        """What the reviewer should be told, such as which answers were refused and which slides are not shown."""
        notes = []
        if self.verdicts:
            notes += self.verdicts.notes() + outdated_notes(self.results)
        if self.markers:
            notes += self.markers.notes()
        if self.grids:
            notes += self.grids.corrections.notes()
        if self.blind:
            notes += self.blind.notes()
        failed = [slide.slide_id for slide in self.results.ledger.slides() if slide.status == "failed"]
        if failed:
            notes.append(f"Not shown: {count(len(failed), 'slide')} that failed, {some(failed)}.")
        if self.biopsies:
            notes += self.biopsies.notes
        if self.regions:
            notes += self.regions.answers.notes()
        return notes + self.results.log.notes()

    def stale_export_notes(self) -> list[str]:
        """A note if a job has changed the results since the last export."""
        run = self.results.run
        exported = self.results.log.folder / (SCORES if self.regions else "final.csv")
        if not run.get("metrics", {}).get("slides_done") or not exported.is_file():
            return []
        if exported.stat().st_mtime >= datetime.fromisoformat(run["started"]).timestamp():
            return []
        return [f"The tables in {exported.parent} are older than these results. Press Export to renew them."]

    def why_no_view(self) -> str:
        """For a folder that has no view: why, and where to look instead."""
        run = self.results.run
        report = self.results.folder / "report.html"
        if self.biopsies:
            return f"These results are from HDF5 files, which name no scan to show. See {report}."
        if run["job"] == "predict":
            return (
                f"The page shows classified cores and heatmaps, but these results of the task "
                f"{self.results.recipe.task} have neither {CORE_RESULTS} nor {HEATMAPS}/. If that was deleted, "
                f"restore it. Otherwise, see {report}."
            )
        message = f"This {run['job']} job left nothing to review. Its findings are in {report}."
        evaluated = run["settings"].get("results")
        if evaluated:
            message += f" Its results can be reviewed: {some(evaluated)}."
        return message

    def overview(self) -> dict[str, Any]:
        """What every view needs. A blind reader gets neither the job's summary nor its report."""
        run = self.results.run
        return {
            "version": self.results.version,
            "title": "/".join(self.results.folder.parts[-2:]),
            "summary": None if self.blind else run.get("summary"),
            "views": self.views(),
            "can_teach": self.can_teach(),
            "pointer": None if self.views() else self.why_no_view(),
            "classes": coloured(run.get("classes") or self.results.recipe.classes),
        }

    def relocate(self, given: NewFolder) -> str:
        """Record the folder that the slides, or the dataset, have moved to. Says what was found. Raises UsageError."""
        folder = as_path(given.folder.strip()).absolute()
        log = self.results.log
        if self.cores and (folder / RUN_FILE).is_file():
            if not self.results.run.get("datasets") or not self.cores.are_in(Ledger(folder)):
                raise UsageError(f"{folder} is not the dataset of these cores. Give that, or the folder of the slides.")
            log.append("dataset", given.reviewer, [{"path": str(folder)}])
            return "Found the dataset."
        if not self.scans:
            raise UsageError("This review reads no slides.")
        found = self.scans.find_in(folder)
        log.append("slide", given.reviewer, found)
        slide_ids = {slide["slide_id"] for slide in found}
        return f"Found {count(len(slide_ids), 'slide')}."

    def export(self) -> Export:
        """Write the exports beside the answers, and remove those that no longer apply. Raises RaypathError."""
        from raypath.review.blind_report import export_readings
        from raypath.review.exports import export_cores
        from raypath.review.map_files import find_maps
        from raypath.review.marker_exports import ReviewedScores

        notes = self.notes()
        if self.regions:
            return self._export_corrections(self.regions, notes)
        if not self.cores and not self.blind:
            raise UsageError(f"{self.results.folder} takes no answers, so has none to export. See its report.html.")
        with self.results.log.writing():
            if self.cores and self.verdicts:
                self.verdicts.require_checked()
                maps, map_notes = find_maps(self.results, self.cores)
                scores = None
                if self.markers:
                    scores = ReviewedScores(self.markers)
                    notes += self.markers.scores.removed_notes()
                files, summary = export_cores(self.cores, self.verdicts, self.results.recipe, maps, scores)
                notes += self.verdicts.removed_notes() + map_notes + lookalike_notes(self.cores.rows.values())
            elif self.blind:
                files, summary = export_readings(self.blind, self.results)
            paths = self._replace_exports(files)
            if self.grids:
                self.grids.corrections.synchronise()
                corrections = self.grids.corrections.file.path
                if corrections.is_file():
                    paths.append(corrections)
        return Export(paths, summary, notes)

    def _export_corrections(self, regions: RegionReview, notes: list[str]) -> Export:
        """The folder of outlines stands for its files, of which there may be thousands."""
        with self.results.log.writing():
            corrections = export_corrections(regions)
            written = self._replace_exports(corrections.files)
        outlines = self.results.log.folder / ANNOTATIONS
        paths = dict.fromkeys(outlines if path.parent == outlines else path for path in written)
        return Export(list(paths), corrections.summary, notes + corrections.notes, corrections.commands)

    def _replace_exports(self, files: Mapping[str, bytes | str | None]) -> list[Path]:
        """Write each file, or remove it if its content is None. Gives the paths written."""
        with self.results.exporting() as written:
            unwanted = [name for name, content in files.items() if content is None and written.lists(name)]
            wanted = {name: content for name, content in files.items() if content is not None}
            written.require_unchanged([*wanted, *unwanted])
            written.remove(unwanted)
            written.write(wanted)
        return [self.results.log.folder / name for name in wanted]

    def close(self) -> None:
        if self.scans:
            self.scans.close()


def _open_grids(results: Results, cores: Cores) -> Grids | None:
    """None unless this very job found the cores on their slides, since only then can it apply corrections."""
    if "part_of" in results.run["settings"] or results.run.get("datasets"):
        return None
    grids = Grids(results, cores)
    return grids if grids.slides else None
