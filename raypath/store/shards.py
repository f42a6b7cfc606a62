"""Write rows into Parquet shards and stream them back."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raypath.errors import RaypathError
from raypath.io.cache import scratch
from raypath.io.remote import RemotePath

Record = dict[str, Any]

_GROUP_BYTES = 1_000_000
_GROUP_ROWS = 20_000
_REMOTE_GROUPS = 16  # fetched side by side, since a request is mostly waiting


def write_shard(path: Path, schema: pa.Schema, rows: Iterable[Record]) -> None:
    """Write `rows` in small row groups, so that neither writing nor reading holds much in memory."""
    if isinstance(path, RemotePath):
        with scratch() as folder:
            write_shard(folder / "rows", schema, rows)
            path.upload(folder / "rows")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # Images are compressed already, and statistics or a dictionary of them only cost time.
    text = [field.name for field in schema if field.type == pa.string()]
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=text, write_statistics=text) as writer:
        group: list[Record] = []
        size = 0
        for row in rows:
            group.append(row)
            size += size_bytes(row)
            if size > _GROUP_BYTES or len(group) == _GROUP_ROWS:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group = []
                size = 0
        if group:
            writer.write_table(pa.Table.from_pylist(group, schema))


def size_bytes(row: Record) -> int:
    """Of the pixels or features in a row, whether they are compressed or are anything with `nbytes`, as an array is."""
    return sum(len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0) for value in row.values())


def read_shard(path: Path, slide_ids: Collection[str] | None = None, without: Sequence[str] = ()) -> Iterator[Record]:
    """The rows of a shard in their stored order, of all slides or only some. Raises RaypathError if it is damaged."""
    with _undamaged(path), _open(path) as file:
        columns = [name for name in file.schema_arrow.names if name not in without]
        groups = range(file.num_row_groups)
        step = _REMOTE_GROUPS if isinstance(path, RemotePath) else 1
        for first in groups[::step]:
            with _reading(path):
                rows = file.read_row_groups(groups[first : first + step], columns, use_threads=False).to_pylist()
            yield from (row for row in rows if slide_ids is None or row["slide_id"] in slide_ids)


def read_columns(path: Path, columns: Sequence[str]) -> pa.Table:
    """These columns of a whole shard. Raises RaypathError if it is damaged."""
    with _undamaged(path), _open(path) as file, _reading(path):
        return file.read(list(columns), use_threads=False)


def read_slide_columns(path: Path, slide_id: str, columns: Sequence[str]) -> pa.Table:
    """These columns of one slide. Raises RaypathError."""
    return pa.concat_tables(stream_slide_columns(path, slide_id, columns))


def stream_slide_columns(path: Path, slide_id: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    """The same in parts, of which there is at least one. Only the row groups that hold the slide are read."""
    with _undamaged(path), _open(path) as file:
        groups = [
            group
            for group in range(file.num_row_groups)
            if _may_hold(file.metadata.row_group(group), "slide_id", slide_id)
        ]
        for first in range(0, max(1, len(groups)), _REMOTE_GROUPS):
            with _reading(path):
                table = file.read_row_groups(
                    groups[first : first + _REMOTE_GROUPS], ["slide_id", *columns], use_threads=False
                )
            rows = np.flatnonzero(table["slide_id"].to_numpy() == slide_id)  # a slide's rows follow one another
            yield table.slice(rows[0] if len(rows) else 0, len(rows))


def read_matching(path: Path, name: str, value: str) -> pa.Table:
    """The rows that have this value in the first column, `name`. Raises RaypathError if the file is damaged."""
    with _undamaged(path), _open(path) as file, _reading(path):
        groups = [
            group for group in range(file.num_row_groups) if _may_hold(file.metadata.row_group(group), name, value)
        ]
        table = file.read_row_groups(groups, use_threads=False)
    return table.filter(table[name].to_numpy() == value) if len(table) else table


def _may_hold(group: pq.RowGroupMetaData, name: str, value: str) -> bool:
    column = group.column(0)
    if column.path_in_schema != name or not (column.is_stats_set and column.statistics.has_min_max):
        return True
    return column.statistics.min <= value <= column.statistics.max


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise RaypathError(f"{path} is missing or damaged ({error}). Run the job that made it again.") from error


def read_rows(path: Path, numbers: Sequence[int]) -> list[Record]:
    """The rows with these ascending numbers, reading only the row groups that hold them."""
    metadata, ends = _layout(path)
    rows: list[Record] = []
    with _open(path, metadata) as file, _reading(path):
        for group, held in groupby(numbers, lambda number: bisect_right(ends, number)):
            table = file.read_row_group(group, use_threads=False)
            start = ends[group] - len(table)
            for number in held:
                rows += table.slice(number - start, 1).to_pylist()
    return rows


def _open(path: Path, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    """A remote shard is read by range. `metadata` is given by those who read single rows."""
    if isinstance(path, RemotePath):
        with path.asking(parsing=True) as files:
            return pq.ParquetFile(files.open_input_file(path.key), metadata=metadata, pre_buffer=True)
    if metadata:
        return pq.ParquetFile(path, metadata=metadata, memory_map=True, pre_buffer=False)
    return pq.ParquetFile(path)


def _reading(path: Path) -> AbstractContextManager[Any]:
    return path.asking(parsing=True) if isinstance(path, RemotePath) else nullcontext()


@lru_cache(maxsize=256)
def _layout(path: Path) -> tuple[pq.FileMetaData, list[int]]:
    """A shard's metadata, and the number of rows up to the end of each row group."""
    with _open(path) as file:
        metadata = file.metadata
    return metadata, list(accumulate(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)))


def copy_slides(source: Path, target: Path, slide_ids: Collection[str]) -> None:
    """Write a shard with only the rows of these slides."""
    with _open(source) as file:
        schema = file.schema_arrow
    write_shard(target, schema, read_shard(source, slide_ids))
