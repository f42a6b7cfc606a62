"""Tables and GeoJSON of cores, as `cores` and `predict` write them."""

import io
from collections.abc import Iterable, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from raypath.extract.qupath_files import write_qupath_files
from raypath.io.tables import to_csv
from raypath.recipes.schema import Recipe
from raypath.store.columns import SCAN_MARK, scan_mark, unpack_columns, with_columns
from raypath.store.output import Output
from raypath.store.schemas import CORE_COLUMNS, MAP_COLUMNS, PUNCH_COLUMNS, prediction_columns, quality_columns
from raypath.store.shards import Record


def write_cores(
    output: Output,
    cores: Sequence[Record],
    recipe: Recipe | None = None,
    folder: str = "",
    more: Iterable[pa.Field] = (),
) -> None:
    """Write cores.csv and a GeoJSON for each slide; and cores.parquet too, for the predictions of a `recipe`.

    `more` are a job's own columns.
    """
    classes = recipe.classes if recipe else ()
    fields = [*CORE_COLUMNS]
    if any(core["mapped"] for core in cores):
        fields += [*MAP_COLUMNS, ("patient_id", pa.string())]
    if recipe:
        fields += prediction_columns(recipe)
    quality = quality_columns(recipe)
    schema = pa.schema([*fields, *more, *quality, (SCAN_MARK, pa.string()), *PUNCH_COLUMNS])
    names = schema.names
    unknown = dict.fromkeys([*quality.names, *PUNCH_COLUMNS.names])  # the rows of older shards have no quality

    rows = []
    for core in cores:
        marked = unknown | core | {SCAN_MARK: scan_mark(core["slide_digest"])}
        rows.append(with_columns({name: marked[name] for name in names}, unpack_columns(marked)))
    output.write(f"{folder}cores.csv", to_csv(rows, names))
    if classes:
        output.write(f"{folder}cores.parquet", _to_parquet(rows, schema))
    write_qupath_files(output, cores, classes, folder)


def _to_parquet(rows: list[Record], schema: pa.Schema) -> bytes:
    """The user's own columns follow those of `schema`, as text."""
    known = set(schema.names)
    all_names = dict.fromkeys(chain.from_iterable(rows))
    users_fields = [(name, pa.string()) for name in all_names if name not in known]
    table = pa.Table.from_pylist(rows, pa.schema([*schema, *users_fields]))
    stored = io.BytesIO()
    pq.write_table(table, stored)
    return stored.getvalue()
