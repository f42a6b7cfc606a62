"""From one core's image to its columns and its cells."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raypath.extract.cores import core_quality
from raypath.recipes.schema import Recipe
from raypath.store.markers import CELL_COLUMNS, MIN_CELLS, count_levels, scores
from raypath.store.schemas import FAULT_SEPARATOR
from raypath.store.shards import Record
from raypath.tasks.ihc.measure import measure_core
from raypath.tasks.ihc.results import Unscored, cell_table, thresholds_of
from raypath.tasks.ihc.stains import Stains
from raypath.tasks.ihc.tumor import Tumor

_LOST_TISSUE = "lost tissue"
# A fold, blur, bubble or ink changes what is measured. Lost tissue only leaves less to measure, and is common.
_MOST_LOST = 0.5


@dataclass(frozen=True)
class ScoredCore:
    row: Record
    cells: pa.Table


def unmeasured(core: Record, reason: str) -> ScoredCore:
    return ScoredCore(core | {"h_score": None, "unscored": reason}, CELL_COLUMNS.empty_table())


def score_core(
    core: Record, image: np.ndarray, mpp: float, stains: Stains, recipe: Recipe, tumor: Tumor | None
) -> ScoredCore:
    """`tumor` is what --model found. A core that is poor or has too few cells is measured, but gets no score."""
    row = core | core_quality(core, image, mpp)
    within = None
    if tumor:
        row["tumor_by"] = str(tumor.decided_by)
        if not tumor.is_present:
            return unmeasured(row | {"cells": 0}, f"{Unscored.NO_TUMOR}: {tumor.tissue or 'none outlined'}")
        within = tumor.mask_for(image)
    tumor_only = recipe.cells == "tumor" or bool(tumor and tumor.by_look)
    measured = measure_core(image, mpp, stains, recipe.compartment, tumor_only, within)
    row |= {
        "counted": "tumor" if tumor_only else "all",
        "cells": len(measured.levels),
        "cell_counts": count_levels(measured.levels).tolist(),
        "pixel_counts": measured.pixel_counts.tolist(),
        "pigment_cells": measured.pigment_cells,
        "pigment_fraction": round(measured.pigment_fraction, 3),
        "edge_cells": measured.edge_cells,
        "edge_fraction": round(measured.edge_fraction, 3),
        "h_score": None,
    }
    thresholds = thresholds_of(recipe, row)
    row["unscored"] = _why_unscored(row)
    if not row["unscored"]:
        row |= scores(row["cell_counts"], row["pixel_counts"], thresholds)
    return ScoredCore(row, cell_table(row, measured, thresholds))


def _why_unscored(core: Record) -> str | None:
    faults = list(filter(None, (core["quality_flags"] or "").split(FAULT_SEPARATOR)))
    if _LOST_TISSUE in faults and core["lost_fraction"] <= _MOST_LOST:
        faults.remove(_LOST_TISSUE)
    if faults:
        return f"{Unscored.POOR}: {', '.join(faults)}"
    if core["cells"] < MIN_CELLS:
        return f"{Unscored.FEW_CELLS}: under {MIN_CELLS}"
    return None
