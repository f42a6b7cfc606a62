"""From one core's image to its columns and its cells."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raypath.recipes.schema import Recipe
from raypath.store.markers import CELL_COLUMNS, MIN_CELLS, count_levels, scores
from raypath.store.shards import Record
from raypath.tasks.ihc.doubts import score_doubts
from raypath.tasks.ihc.measure import measure_core
from raypath.tasks.ihc.quality import grave_faults, has_ink, quality_beside_dab
from raypath.tasks.ihc.results import Unscored, cell_table, thresholds_of
from raypath.tasks.ihc.stains import Staining, Stains, find_stains
from raypath.tasks.ihc.tumor import Tumor


@dataclass(frozen=True)
class ScoredCore:
    row: Record
    cells: pa.Table


def unmeasured(core: Record, reason: str) -> ScoredCore:
    return ScoredCore(core | {"h_score": None, "unscored": reason}, CELL_COLUMNS.empty_table())


def other_stain(staining: Staining) -> str:
    return f"{Unscored.OTHER_STAIN}: looks like {staining}"


def score_core(
    core: Record, image: np.ndarray, mpp: float, stains: Stains, recipe: Recipe, tumor: Tumor | None
) -> ScoredCore:
    """`tumor` is what --model found. A core that is poor or has too few cells is measured, but gets no score."""
    row = core | quality_beside_dab(core, image, mpp, stains)
    # Where the slide's sampled cores were negative, its chromogen is yet to be seen.
    if stains.staining == Staining.HAEMATOXYLIN and not has_ink(row):
        own = find_stains([image], mpp).staining
        if not own.can_be_scored:
            return unmeasured(row, other_stain(own))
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
    thresholds = thresholds_of(recipe)
    row["unscored"] = _why_unscored(row)
    if not row["unscored"]:
        row |= scores(row["cell_counts"], row["pixel_counts"], thresholds)
        row["score_doubts"] = score_doubts(measured.doubts, stains, row["h_score"])
    return ScoredCore(row, cell_table(row, measured, thresholds))


def _why_unscored(core: Record) -> str | None:
    faults = grave_faults(core)
    if faults:
        return f"{Unscored.POOR}: {', '.join(faults)}"
    if core["cells"] < MIN_CELLS:
        return f"{Unscored.FEW_CELLS}: under {MIN_CELLS}"
    return None
