"""The scored cores of `run ihc`, as `evaluate` reads them: the job's own, or those after review."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from raypath.errors import UsageError
from raypath.evaluation.results import Result, Results
from raypath.io.tables import Row, read_table
from raypath.store.columns import SCAN_MARK
from raypath.store.final_classes import REVIEWED
from raypath.store.ledger import Ledger
from raypath.store.markers import DAB_LEVELS, grades
from raypath.store.output import read_run
from raypath.store.review_log import REVIEW
from raypath.store.shards import Record
from raypath.store.stains import is_he
from raypath.tasks.ihc.replicates import SCORES
from raypath.tasks.ihc.results import thresholds_of
from raypath.tasks.lookup import marker_folder
from raypath.words import command

GRADE_SHARES = ("share_1", "share_2", "share_3")  # of a core's cells, those that reach each grade
_TEXTS = (
    *("core_id", "slide_id", "punch_id", "patient_id", "cohort", "status", "x", "y", SCAN_MARK),
    *("stain", "compartment", "label", "expected_label", "tissue_class", "score_source"),
)
_REVIEWED_THRESHOLDS = ("threshold_1", "threshold_2", "threshold_3")


def read_marker_results(path: Path) -> Results:
    """Of a folder of `run ihc`, its cores.csv, or its review's final.csv. Raises UsageError."""
    folder = marker_folder(path)
    if folder is None:
        raise UsageError(f"{path} is no output of `run ihc`, as the other results are. Evaluate it by itself.")
    run = read_run(folder, "ihc")
    own, reviewed = folder / "cores.csv", folder / REVIEW / "final.csv"
    table = {folder: own, own: own, reviewed.parent: reviewed, reviewed: reviewed}.get(path)
    if table is None:
        raise UsageError(f"{path} does not hold the scores of cores. Give {folder}, or {reviewed} after a review.")
    export = command("review", folder, "--export")
    if table == reviewed and not table.is_file():
        raise UsageError(f"{table} does not exist. Write it with `{export}`.")
    rows = _stained_rows(table)
    if table == reviewed and not _is_review_of(rows, _stained_rows(own)):
        raise UsageError(
            f"{table} is of an earlier run of the job, with other cores or scores. Renew it with `{export}`."
        )
    cores = map(_core, rows)
    results = Results.of_run(folder, run, [Result.of(core) for core in cores])
    _add_grade_shares(results)
    return replace(results, path=path)


def _stained_rows(table: Path) -> list[Row]:
    return [row for row in read_table(table, "core_id", "h_score", own=True) if not is_he(row["stain"])]


def _is_review_of(reviewed: Sequence[Row], scored: Sequence[Row]) -> bool:
    """The user may have taken rows out, so only those that remain are compared."""
    by_id = {row["core_id"]: row for row in scored}
    for row in reviewed:
        own = by_id.get(row["core_id"])
        if own is None or any(row[name] != own[name] for name in (SCAN_MARK, "patient_id", "compartment")):
            return False
        if not row["thresholds_by"] and row.number("machine_h_score") != own.number("h_score"):
            return False
    return True


def _core(row: Row) -> Record:
    core: Record = {name: row[name] or None for name in _TEXTS}
    core |= {name: row.number(name) for name in SCORES} | dict.fromkeys(GRADE_SHARES)
    core["unscored"] = row["unscored"] or row["machine_unscored"]
    core["thresholds"] = [row.number(name) for name in _REVIEWED_THRESHOLDS if row[name]]
    return core | {"columns": None}


def _add_grade_shares(results: Results) -> None:
    """Fill in the GRADE_SHARES from the job's counts of cells, except where a reviewer has overruled those."""
    assert results.recipe
    cores = {result.identity.sample_id: result.row for result in results.samples}
    for stored in Ledger(results.path).rows(without=["pixel_counts"]):
        core = cores.get(stored["core_id"])
        if core and core["h_score"] is not None and stored["cells"] and not is_overruled(core):
            grade_of_level = grades(np.arange(DAB_LEVELS), core["thresholds"] or thresholds_of(results.recipe))
            counts = np.array(stored["cell_counts"])
            for grade, name in enumerate(GRADE_SHARES, 1):
                core[name] = float(counts[grade_of_level >= grade].sum() / counts.sum())


def is_overruled(core: Record) -> bool:
    return core["score_source"] == REVIEWED
