"""The last step of the work on slides: from a unit's pieces to its staged shard and files."""

import pickle
import secrets
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO

from raypath.extract.work import Rows, SlideResult
from raypath.io.buckets import StorageError
from raypath.io.cache import cache_folder, scratch
from raypath.io.files import is_remote, remove_tree, write_atomic
from raypath.io.remote import RemotePath
from raypath.runtime.isolation import failure_of
from raypath.runtime.plan import Delivery, NetworkUse, Piece, Place, Plan, Unit
from raypath.store.ledger import STAGING, new_shard
from raypath.store.manifest import Source
from raypath.store.shards import Record, copy_slides, size_bytes, write_shard
from raypath.store.written import checksum

_MOST_HELD_BYTES = 32_000_000  # of a unit that is not whole yet


def write_unit(plan: Plan, out: Path, unit: Unit, pieces: Iterable[Piece]) -> Delivery:
    """`pieces` are all of the unit's, in order. They are written as they come."""
    if isinstance(out, RemotePath):
        with scratch() as staged:
            delivery = _stage(plan, out, unit, pieces, staged)
            if not (staged / "rows").exists():
                return delivery
            shard = new_shard(plan.shard_stem)
            (out / shard).upload(staged / "rows")
            return replace(delivery, sent={shard: checksum(shard, staged / "rows")})
    # Ray may run a unit twice, so each attempt has a folder of its own.
    staged = out / STAGING / secrets.token_hex(8)
    try:
        return _stage(plan, out, unit, pieces, staged)
    except OSError:  # on a full disk, the room is needed to record what happened
        remove_tree(staged)
        raise


def _stage(plan: Plan, out: Path, unit: Unit, pieces: Iterable[Piece], staged: Path) -> Delivery:
    results: dict[str, SlideResult] = {}
    slides_with_rows: set[str] = set()
    uses: list[NetworkUse] = []

    def rows() -> Iterator[Record]:
        for piece in _finished(plan, unit.sources, pieces):
            uses.append(piece.use)
            slides_with_rows.update(row["slide_id"] for row in piece.rows)
            for slide_id, result in piece.ended.items():
                results[slide_id] = result if is_remote(out) else _with_files_staged(result, staged)
            yield from piece.rows

    write_shard(staged / "all", plan.schema, rows())
    whole = {slide_id for slide_id, result in results.items() if result.status != "failed"}
    if whole and slides_with_rows - whole:  # a slide that failed midway must leave no rows
        copy_slides(staged / "all", staged / "rows", whole)
    elif whole:
        (staged / "all").rename(staged / "rows")
    return Delivery(unit.number, results, staged, sum(uses, NetworkUse()))


def _with_files_staged(result: SlideResult, staged: Path) -> SlideResult:
    for name, content in result.files.items():
        write_atomic(staged / name, content)
    return replace(result, files=dict.fromkeys(result.files, b""))


def _finished(plan: Plan, sources: Sequence[Source], pieces: Iterable[Piece]) -> Iterator[Piece]:
    """With a `finish` in the plan, a slide's rows are held back until it has ended."""
    if not plan.finish:
        yield from pieces
        return
    by_id = {source.slide_id: source for source in sources}
    held: dict[str, Rows] = defaultdict(list)
    for piece in pieces:
        for row in piece.rows:
            held[row["slide_id"]].append(row)
        rows, ended = [], {}
        for slide_id, result in piece.ended.items():
            own_rows, ended[slide_id] = _finish(plan, by_id[slide_id], held.pop(slide_id, []), result)
            rows += own_rows
        yield replace(piece, rows=rows, ended=ended)


def _finish(plan: Plan, source: Source, rows: Rows, result: SlideResult) -> tuple[Rows, SlideResult]:
    assert plan.finish
    if result.status == "failed":
        return [], result
    try:
        return plan.finish(source, rows, result)
    except StorageError:
        raise
    except Exception as error:
        return [], failure_of(source, error)


class Gathered:
    """The pieces of one unit so far. Beyond a limit their rows wait on disk, so a large slide takes no more memory."""

    def __init__(self, unit: int) -> None:
        self.unit = unit
        self._pieces: dict[int, Piece] = {}
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}  # in the file, of the pieces whose rows are there
        self._last_number: int | None = None

    def add(self, piece: Piece) -> None:
        """It takes the place of an earlier one with its number."""
        self._held_bytes += sum(map(size_bytes, piece.rows))
        if self._held_bytes > _MOST_HELD_BYTES:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._offsets[piece.number] = self._file.tell()
            pickle.dump(piece.rows, self._file)
            piece = replace(piece, rows=[])
        self._pieces[piece.number] = piece
        if piece.is_last:
            self._last_number = piece.number

    def is_whole(self) -> bool:
        """Pieces from two attempts at a unit fit together, unless a slide failed in only one. It then stays undone."""
        if len(self._pieces) - 1 != self._last_number:
            return False
        pieces = [self._pieces[number] for number in sorted(self._pieces)]
        are_adjacent = all(before.end == after.start for before, after in pairwise(pieces))
        return are_adjacent and pieces[0].start == Place() and pieces[-1].is_last

    def __iter__(self) -> Iterator[Piece]:
        for number, piece in sorted(self._pieces.items()):
            if self._file and number in self._offsets:
                self._file.seek(self._offsets[number])
                piece = replace(piece, rows=pickle.load(self._file))
            yield piece


def write_gathered(
    pieces: Iterable[Piece], begin_writing: Callable[[Gathered], "Future[Delivery]"], at_once: int
) -> Iterator[Delivery]:
    """From the pieces of many units, which come in any order and perhaps twice, to each unit's delivery."""
    writing: set[Future[Delivery]] = set()
    gathered: dict[int, Gathered] = {}
    begun: set[int] = set()
    for piece in pieces:
        if piece.unit in begun:
            continue
        gathered.setdefault(piece.unit, Gathered(piece.unit)).add(piece)
        if gathered[piece.unit].is_whole():
            writing.add(begin_writing(gathered.pop(piece.unit)))
            begun.add(piece.unit)
        ended, writing = wait(writing, None if len(writing) > at_once else 0, FIRST_COMPLETED)
        yield from (future.result() for future in ended)
    yield from (future.result() for future in as_completed(writing))
