"""The scores of an immunostained core, and the counts that they follow from.

A core keeps how many of its cells have each level of DAB. So other thresholds give its exact scores without its pixels.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raypath.store.shards import Record

CELLS = "cells.parquet"  # a folder among results
LEVELS_PER_OD = 100  # DAB is counted in steps of 0.01 optical density, and thresholds lie on those steps
DAB_LEVELS = 256  # the last one holds all that is darker
MIN_CELLS = 20  # with fewer, one cell moves the positive share by over 5 points

Thresholds = Sequence[float]  # the optical densities of DAB at which the grades 1, 2 and 3 begin

MARKER_COLUMNS = pa.schema(
    [
        ("cells", pa.int32()),
        ("positive_percent", pa.float64()),
        ("h_score", pa.float64()),
        ("dab_fraction", pa.float64()),
        ("unscored", pa.string()),  # why the three before it are null
    ]
)
# How many counted cells, and how many pixels of counted tissue, have each level. Null where nothing was measured.
COUNT_COLUMNS = pa.schema([("cell_counts", pa.list_(pa.int32())), ("pixel_counts", pa.list_(pa.int32()))])
CELL_COLUMNS = pa.schema(
    [
        ("core_id", pa.string()),
        ("x", pa.float32()),
        ("y", pa.float32()),
        ("positive", pa.bool_()),
        ("grade", pa.int8()),
        ("dab", pa.float32()),
        ("diameter_um", pa.float32()),
    ],
    metadata={"format_version": "1"},  # the files are often copied without their run.json
)


def dab_levels(densities: np.ndarray | Thresholds) -> np.ndarray:
    levels = np.rint(np.asarray(densities, np.float32) * LEVELS_PER_OD)
    return levels.clip(0, DAB_LEVELS - 1).astype(np.uint8)


def count_levels(levels: np.ndarray) -> np.ndarray:
    return np.bincount(levels.ravel(), minlength=DAB_LEVELS)


def grades(levels: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """From 0 to 3: the number of thresholds that each level reaches."""
    return np.searchsorted(dab_levels(thresholds), levels, side="right").astype(np.int8)


def score_cores(cell_counts: np.ndarray, pixel_counts: np.ndarray, thresholds: Thresholds) -> dict[str, np.ndarray]:
    """Of cores that have cells, with a row of counts each. The H-score is the mean grade times 100, so up to 300."""
    grade_of_level = grades(np.arange(DAB_LEVELS), thresholds)
    is_positive = grade_of_level > 0
    return {
        "positive_percent": np.round(100 * _mean(is_positive, cell_counts), 2),
        "h_score": np.round(100 * _mean(grade_of_level, cell_counts), 2),
        "dab_fraction": np.round(_mean(is_positive, pixel_counts), 4),
    }


def scores(cell_counts: Sequence[int], pixel_counts: Sequence[int], thresholds: Thresholds) -> Record:
    """The same of one core."""
    found = score_cores(np.array([cell_counts]), np.array([pixel_counts]), thresholds)
    return {name: float(values[0]) for name, values in found.items()}


def _mean(value_of_level: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return counts @ value_of_level.astype(np.int64) / counts.sum(axis=1)
