"""Write rows into Parquet shards and stream them back."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raypath.errors import RaypathError

Record = dict[str, Any]

_GROUP_BYTES = 1_000_000
_GROUP_ROWS = 20_000


def write_shard(path: Path, schema: pa.Schema, rows: Iterable[Record]) -> None:
    """Write `rows` in small row groups, so that neither writing nor reading holds much in memory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Images are compressed already, and statistics or a dictionary of them only cost time.
    text = [field.name for field in schema if field.type == pa.string()]
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=text, write_statistics=text) as writer:
        group: list[Record] = []
        size = 0
        for row in rows:
            group.append(row)
            size += sum(len(value) for value in row.values() if isinstance(value, bytes))
            if size > _GROUP_BYTES or len(group) == _GROUP_ROWS:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_pylist(group, schema))


def read_shard(path: Path, slide_ids: Collection[str] | None = None, without: Sequence[str] = ()) -> Iterator[Record]:
    """The rows of a shard in their stored order, of all slides or only some. Raises RaypathError if it is damaged."""
    try:
        with pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if name not in without]
            for group in range(file.num_row_groups):
                rows = file.read_row_group(group, columns, use_threads=False).to_pylist()
                yield from (row for row in rows if slide_ids is None or row["slide_id"] in slide_ids)
    except (OSError, pa.ArrowException) as error:
        raise RaypathError(f"{path} is missing or damaged ({error}). Run the job that made it again.") from error


def read_rows(path: Path, numbers: Sequence[int]) -> list[Record]:
    """The rows with these ascending numbers, reading only the row groups that hold them."""
    metadata, ends = _layout(path)
    rows: list[Record] = []
    with pq.ParquetFile(path, metadata=metadata, memory_map=True, pre_buffer=False) as file:
        for group, held in groupby(numbers, lambda number: bisect_right(ends, number)):
            table = file.read_row_group(group, use_threads=False)
            rows += [table.slice(number - ends[group] + len(table), 1).to_pylist()[0] for number in held]
    return rows


@lru_cache(maxsize=256)
def _layout(path: Path) -> tuple[pq.FileMetaData, list[int]]:
    metadata = pq.read_metadata(path)
    return metadata, list(accumulate(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)))


def copy_slides(source: Path, target: Path, slide_ids: Collection[str]) -> None:
    """Write a shard with only the rows of these slides."""
    write_shard(target, pq.read_schema(source), read_shard(source, slide_ids))
