"""Tables and GeoJSON of cores, as `cores` and `predict` write them."""

import io
from collections.abc import Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from raypath.extract.core_outlines import write_geojson
from raypath.io.tables import to_csv
from raypath.recipes.schema import Recipe
from raypath.store.columns import SCAN_MARK, scan_mark, unpack_columns, with_columns
from raypath.store.output import Output
from raypath.store.schemas import CORE_COLUMNS, MAP_COLUMNS, prediction_columns, quality_columns
from raypath.store.shards import Record


def write_cores(output: Output, cores: Sequence[Record], recipe: Recipe | None = None, folder: str = "") -> None:
    """Write cores.csv and a GeoJSON for each slide; and cores.parquet too, for the predictions of a `recipe`."""
    classes = recipe.classes if recipe else ()
    fields = [*CORE_COLUMNS]
    if any(core["mapped"] for core in cores):
        fields += [*MAP_COLUMNS, ("patient_id", pa.string())]
    if recipe:
        fields += prediction_columns(recipe)
    quality = quality_columns(recipe)
    schema = pa.schema([*fields, *quality, (SCAN_MARK, pa.string())])
    names = schema.names
    not_measured = dict.fromkeys(quality.names)  # for the rows of older shards

    rows = []
    for core in cores:
        marked = not_measured | core | {SCAN_MARK: scan_mark(core["slide_digest"])}
        rows.append(with_columns({name: marked[name] for name in names}, unpack_columns(marked)))
    output.write(f"{folder}cores.csv", to_csv(rows, names))
    if classes:
        output.write(f"{folder}cores.parquet", _to_parquet(rows, schema))
    write_geojson(output, cores, classes, folder)


def _to_parquet(rows: list[Record], schema: pa.Schema) -> bytes:
    """The user's own columns follow those of `schema`, as text."""
    known = set(schema.names)
    all_names = dict.fromkeys(chain.from_iterable(rows))
    users_fields = [(name, pa.string()) for name in all_names if name not in known]
    table = pa.Table.from_pylist(rows, pa.schema([*schema, *users_fields]))
    stored = io.BytesIO()
    pq.write_table(table, stored)
    return stored.getvalue()
