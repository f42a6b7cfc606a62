"""The cores of `run ihc` by marker, with the counts from which any thresholds give their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.review.cores import Cores
from raypath.review.results import Results, UnknownError
from raypath.store.markers import (
    COUNT_COLUMNS,
    Thresholds,
    count_levels,
    dab_levels,
    score_cores,
)
from raypath.store.shards import Record
from raypath.tasks.ihc.replicates import by_marker
from raypath.tasks.ihc.results import read_cells

UNNAMED = "DAB"  # the marker of slides that name no stain


@dataclass(frozen=True)
class Marker:
    """One stain in one compartment. The counts have a row for each of `cores` that `is_scored`."""

    name: str
    stain: str  # the same for all its spellings
    compartment: str
    job_thresholds: list[float]
    cores: list[Record]
    is_scored: np.ndarray
    cell_counts: np.ndarray
    pixel_counts: np.ndarray

    def scores(self, thresholds: Thresholds) -> dict[str, list[float | None]]:
        """Each kind of score for all of `cores`. No thresholds give one to a core that the job left unscored."""
        columns = {}
        for name, values in score_cores(self.cell_counts, self.pixel_counts, thresholds).items():
            column = np.full(len(self.cores), None)
            column[self.is_scored] = values
            columns[name] = column.tolist()
        return columns


class Markers(Sequence[Marker]):
    """`rows` is by core id. A row is the ledger's, without its counts."""

    def __init__(self, results: Results, cores: Cores) -> None:
        self._results = results
        self._cores = cores
        self.rows = {row["core_id"]: row for row in results.ledger.rows(without=COUNT_COLUMNS.names)}
        counts = _scored_counts(results)
        self._markers = [
            self._marker(marker.name or UNNAMED, rows, counts) for marker, rows in by_marker(self.rows.values()).items()
        ]

    def __len__(self) -> int:
        return len(self._markers)

    def __getitem__(self, number: int) -> Marker:
        if not 0 <= number < len(self):
            raise UnknownError("The run has no such marker.")
        return self._markers[number]

    def cells(self, core_id: str) -> dict[str, Any]:
        """For the page: the core's cells in µm, their levels of DAB, and how many have each."""
        core = self._cores.core(core_id)
        mpp_x, mpp_y = self._cores.scans.scan(core["slide_id"]).mpp_xy
        table = read_cells(self._results.folder, self.rows[core_id])
        x, y, diameters = (table[name].to_numpy().astype(float) for name in ("x", "y", "diameter_um"))
        levels = dab_levels(table["dab"].to_numpy())
        return {
            "x": (x * mpp_x).round(1).tolist(),
            "y": (y * mpp_y).round(1).tolist(),
            "diameter": diameters.round(1).tolist(),
            "typical_diameter": float(np.median(diameters)) if len(table) else 0,
            "levels": levels.tolist(),
            "counts": count_levels(levels).tolist(),
        }
