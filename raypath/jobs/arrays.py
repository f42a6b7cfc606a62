"""What `cores` and `predict` do before they cut TMA slides: maps, corrections, and the comparison of sections."""

from dataclasses import dataclass
from pathlib import Path

from raypath.cutting.cores import CoreOptions
from raypath.jobs.corrections import read_given, with_corrections
from raypath.jobs.maps import MapOptions, with_maps
from raypath.jobs.sections import with_verdicts
from raypath.runtime.job import Job
from raypath.store.files import as_path
from raypath.store.manifest import Source
from raypath.tma.correction_rows import BySlide


@dataclass(frozen=True)
class Arrays:
    """The slides with their maps, and the corrections that the call gives."""

    sources: list[Source]
    options: CoreOptions
    corrections_file: Path | None
    corrections: BySlide
    notes: list[str]

    @classmethod
    def read(cls, sources: list[Source], given: MapOptions, options: CoreOptions) -> "Arrays":
        """Raises UsageError."""
        sources, notes = with_maps(sources, given, options.precut)
        file = as_path(given.corrections) if given.corrections else None
        corrections, strays = read_given(file, sources) if file else ({}, [])
        return cls(sources, options, file, corrections, notes + strays)

    def ready_to_cut(self, job: Job, timeout_s: float) -> list[Source]:
        """The slides, each with all that decides its patients in its options. Raises UsageError."""
        job.require_again("map", any(source.map for source in self.sources))
        job.notes += self.notes
        if self.options.precut:
            return self.sources
        sources = with_corrections(job, self.sources, self.corrections_file, self.corrections)
        return with_verdicts(job, sources, self.options.core_diameter_mm, timeout_s)
