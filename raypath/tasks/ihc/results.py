"""What `run ihc` stores of each core and of its cells."""

import io
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raypath.io.files import file_name
from raypath.recipes.schema import Recipe
from raypath.store.markers import CELL_COLUMNS, CELLS, COUNT_COLUMNS, LEVELS_PER_OD, MARKER_COLUMNS, Thresholds, grades
from raypath.store.schemas import CORES
from raypath.store.shards import Record, read_matching
from raypath.tasks.ihc.measure import DEFAULT_THRESHOLDS, Measured

# How a core was measured, and what was left out of it.
METHOD_COLUMNS = pa.schema(
    [
        ("compartment", pa.string()),
        ("counted", pa.string()),  # `all` or `tumor`: which cells
        ("pigment_cells", pa.int32()),
        ("pigment_fraction", pa.float64()),
        ("edge_cells", pa.int32()),
        ("edge_fraction", pa.float64()),
        ("score_doubts", pa.string()),  # why a score that was given may be wrong
    ]
)
# With --model: the class of the core's tissue, and what decided where its tumour is.
MODEL_COLUMNS = pa.schema([("final_class", pa.string()), ("tumor_by", pa.string())])
# The class under which a core's score counts. It depends on other sections, so only the tables have it.
TISSUE_COLUMNS = pa.schema([("tissue_class", pa.string()), ("tissue_class_source", pa.string())])
_DETAILS = [field for field in CORES if field.name != "image"]
SCORED_CORES = pa.schema([*_DETAILS, *MARKER_COLUMNS, *METHOD_COLUMNS, *MODEL_COLUMNS, *COUNT_COLUMNS])


class Unscored(StrEnum):
    """How a core's `unscored` begins. Details may follow a colon."""

    MISSING = "missing"
    POOR = "poor quality"
    FEW_CELLS = "too few cells"
    NO_TUMOR = "no tumor"
    H_AND_E_SECTION = "H&E section"
    OTHER_STAIN = "not DAB"
    TOO_COARSE = "scan too coarse"


def kind_of_reason(unscored: str) -> str:
    return unscored.partition(":")[0]


def thresholds_of(recipe: Recipe) -> Thresholds:
    return recipe.thresholds or DEFAULT_THRESHOLDS


def cells_file(slide_id: str) -> str:
    """The prefix is needed: readers of a folder of Parquet pass over a file whose name starts with `_`."""
    return f"{CELLS}/slide-{file_name(slide_id)}.parquet"


def read_cells(folder: Path, core: Record) -> pa.Table:
    """Those of one core, of the results in `folder`. Raises RaypathError if their file is missing or damaged."""
    return read_matching(folder / cells_file(core["slide_id"]), "core_id", core["core_id"])


def cell_table(core: Record, measured: Measured, thresholds: Thresholds) -> pa.Table:
    """With places at level 0."""
    grade = grades(measured.levels, thresholds)
    columns = {
        "core_id": pa.repeat(core["core_id"], len(grade)),
        "x": (core["image_x"] + measured.x * core["scale_x"]).astype(np.float32),
        "y": (core["image_y"] + measured.y * core["scale_y"]).astype(np.float32),
        "positive": grade > 0,
        "grade": grade,
        "dab": measured.levels.astype(np.float32) / LEVELS_PER_OD,
        "diameter_um": measured.diameter_um.astype(np.float32),
    }
    return pa.table(columns, CELL_COLUMNS)


def cells_to_parquet(of_cores: Sequence[pa.Table]) -> bytes:
    """Each core is a row group, so that it can be read alone."""
    stored = io.BytesIO()
    with pq.ParquetWriter(
        stored, CELL_COLUMNS, compression="zstd", use_dictionary=["core_id", "dab"], write_statistics=["core_id"]
    ) as writer:
        for cells in of_cores:
            if len(cells):
                writer.write_table(cells)
    return stored.getvalue()
