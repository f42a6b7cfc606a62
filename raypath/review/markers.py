"""The cores of `run ihc` by marker, with the counts from which any thresholds give their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from raypath.errors import UsageError
from raypath.recipes.schema import MAX_THRESHOLD
from raypath.review.cores import Cores
from raypath.review.results import Results, UnknownError
from raypath.store.ledger import Ledger
from raypath.store.markers import (
    COUNT_COLUMNS,
    DAB_LEVELS,
    LEVELS_PER_OD,
    Thresholds,
    count_levels,
    dab_levels,
    score_cores,
)
from raypath.store.schemas import PUNCH_COLUMNS
from raypath.store.shards import Record, read_columns
from raypath.tasks.ihc.replicates import by_marker, is_of_marker, marker_key, stain_of
from raypath.tasks.ihc.results import read_cells, thresholds_of

UNNAMED = "DAB"  # the marker of slides that name no stain
_SHOWN = ("core_id", "cells", "unscored", "counted", "pigment_cells", "edge_cells", "score_doubts", "tumor_by")

Counts = tuple[np.ndarray, np.ndarray]  # how many of a core's cells, and of its pixels, have each level of DAB


@dataclass(frozen=True)
class Marker:
    """One stain in one compartment. The counts have a row for each of `cores` that `is_scored`."""

    name: str
    stain: str  # the same for all its spellings
    compartment: str
    job_thresholds: list[float]
    scans: frozenset[str]  # their digests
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


class Markers:
    """`rows` is by core id, and has the job's rows without their counts. `all` has the markers, of which H&E is none.

    Raises RaypathError if the results are damaged.
    """

    def __init__(self, results: Results, cores: Cores) -> None:
        self._results = results
        self._cores = cores
        self.rows = _job_rows(results, cores)
        counts = _scored_counts(results.ledger)
        stained = filter(is_of_marker, self.rows.values())
        self.all = [self._marker(marker.name or UNNAMED, rows, counts) for marker, rows in by_marker(stained).items()]

    def numbered(self, number: int) -> Marker:
        if not 0 <= number < len(self.all):
            raise UnknownError("The run has no such marker.")
        return self.all[number]

    def stained(self, core_id: str) -> Record:
        """Raises UnknownError unless the core is there, and of a marker."""
        self._cores.core(core_id)
        if not is_of_marker(self.rows[core_id]):
            raise UnknownError(f"Core {core_id} is of an H&E section, which has no score.")
        return self.rows[core_id]

    def table(self) -> dict[str, Any]:
        """For the page. A marker's rows are in the order of its scores."""
        markers = [
            {
                "name": marker.name,
                "compartment": marker.compartment,
                "job_thresholds": marker.job_thresholds,
                "cell_counts": marker.cell_counts.sum(axis=0).tolist(),
                "columns": _SHOWN,
                "rows": [[core[name] for name in _SHOWN] for core in marker.cores],
            }
            for marker in self.all
        ]
        return {"markers": markers, "levels_per_od": LEVELS_PER_OD, "most_threshold": MAX_THRESHOLD}

    def cells(self, core_id: str) -> dict[str, Any]:
        """For the page: the core's cells in µm, their levels of DAB, and how many have each."""
        core = self.stained(core_id)
        mpp_x, mpp_y = self._cores.scans.scan(core["slide_id"]).mpp_xy
        table = read_cells(self._results.folder, core)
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

    def _marker(self, name: str, cores: Sequence[Record], counts: Mapping[str, Counts]) -> Marker:
        scored = [counts[core["core_id"]] for core in cores if core["core_id"] in counts]
        return Marker(
            name=name,
            stain=marker_key(stain_of(cores[0])),
            compartment=cores[0]["compartment"],
            job_thresholds=list(thresholds_of(self._results.recipe)),
            scans=frozenset(core["slide_digest"] for core in cores),
            cores=list(cores),
            is_scored=np.array([core["core_id"] in counts for core in cores]),
            cell_counts=np.array([cells for cells, _ in scored], np.int32).reshape(-1, DAB_LEVELS),
            pixel_counts=np.array([pixels for _, pixels in scored], np.int32).reshape(-1, DAB_LEVELS),
        )


def _job_rows(results: Results, cores: Cores) -> dict[str, Record]:
    """Punches are joined after all slides are scored, so only cores.csv has them. Raises RaypathError."""
    stored = {row["core_id"]: row for row in results.ledger.rows(without=COUNT_COLUMNS.names)}
    if stored.keys() != cores.rows.keys():
        raise UsageError(
            f"{results.folder / 'cores.csv'} no longer lists the cores that were scored. "
            "Move it away, and run the job again, which writes it anew."
        )
    joined = ("stain", *PUNCH_COLUMNS.names)
    return {core_id: stored[core_id] | {name: core[name] for name in joined} for core_id, core in cores.rows.items()}


def _scored_counts(ledger: Ledger) -> dict[str, Counts]:
    """By core id. They stay arrays, since a large batch has millions."""
    counts: dict[str, Counts] = {}
    for shard, _ in ledger.shards():
        table = read_columns(shard, ["core_id", "h_score", *COUNT_COLUMNS.names])
        scored = table.filter(table["h_score"].is_valid())
        cells, pixels = (
            pc.list_flatten(scored[name]).to_numpy().reshape(-1, DAB_LEVELS) for name in COUNT_COLUMNS.names
        )
        counts.update(zip(scored["core_id"].to_pylist(), zip(cells, pixels, strict=True), strict=True))
    return counts
