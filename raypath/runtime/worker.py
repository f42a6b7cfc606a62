"""Read one unit of slides at a time, and run networks on its pieces."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from raypath.extract.work import Rows, SlideResult
from raypath.io.files import is_remote
from raypath.models.devices import device_notes
from raypath.runtime.checks import Needs, require_seen
from raypath.runtime.isolation import Child, attempt
from raypath.runtime.plan import Delivery, Networks, NetworkUse, Piece, Place, Plan, Unit
from raypath.runtime.writing import write_unit
from raypath.store.manifest import Source
from raypath.store.shards import size_bytes

# A piece ends at either limit. It fills a GPU's batch, and many can wait in memory.
_PIECE_ROWS = 256
_PIECE_BYTES = 24_000_000
_PIECE_BYTES_TO_WRITE = 1_000_000  # without networks, nothing is gained by holding rows back


class Reader:
    """`needs` are given on a cluster, where a node may have joined late or lost a mount."""

    def __init__(self, plan: Plan, threads: int, needs: Needs | None = None) -> None:
        self._plan = plan
        self._threads = threads
        self._needs = needs
        self._has_checked = False
        self._child = Child(plan.work, threads, plan.timeout_s)
        self._is_closed = False

    def pieces(self, unit: Unit) -> Iterator[Piece]:
        """The same each time, unless a slide fails. Raises StorageError."""
        most_bytes = _PIECE_BYTES if self._plan.networks else _PIECE_BYTES_TO_WRITE
        rows: Rows = []
        ended: dict[str, SlideResult] = {}
        number = held_bytes = 0
        start = place = Place()
        for source, message in self._checked_messages(unit):
            if isinstance(message, SlideResult):
                ended[source.slide_id] = message
                place = Place(place.slides + 1)
            else:
                rows += message
                held_bytes += sum(map(size_bytes, message))
                place = Place(place.slides, place.rows + len(message))
            is_last = place.slides == len(unit.sources)
            if is_last or len(rows) >= _PIECE_ROWS or held_bytes >= most_bytes:
                yield Piece(unit.number, number, rows, ended, start, place, is_last)
                number += 1
                start = place
                rows, ended, held_bytes = [], {}, 0

    def close(self) -> None:
        """May be called from another thread, whose `pieces` then raises InterruptedError."""
        self._is_closed = True
        self._child.close()

    def _checked_messages(self, unit: Unit) -> Iterator[tuple[Source, Rows | SlideResult]]:
        """A fault of the node must not pass for a damaged slide."""
        if self._needs:
            if not (self._has_checked and is_remote(self._needs.out)):
                self._needs.check()
                self._has_checked = True
            require_seen({path: size for path, size in unit.sizes.items() if not is_remote(path)})
        for source, message in self._messages(unit):
            if self._is_closed:
                raise InterruptedError
            if self._needs and isinstance(message, SlideResult) and message.status == "failed":
                self._needs.check()
                require_seen({file: unit.sizes[file] for file in source.files})
            yield source, message

    def _messages(self, unit: Unit) -> Iterator[tuple[Source, Rows | SlideResult]]:
        if not all(source.shard for source in unit.sources):
            yield from self._child.run(unit.sources)
            return
        # A dataset's shards are raypath's own, and meet no scanner's decoder. They need no child process.
        for source in unit.sources:
            for message in attempt(self._plan.work, source, self._threads):
                yield source, message


def through_networks(networks: Networks, piece: Piece) -> Piece:
    seconds_before = networks.network_seconds
    rows = networks(piece.rows) if piece.rows else []
    seconds = networks.network_seconds - seconds_before
    backends = frozenset(networks.backend.split(", ") if seconds else ())
    return replace(piece, rows=rows, use=NetworkUse(backends, seconds, frozenset(device_notes())))


class Worker:
    """Does every step of a unit. Where networks run on the CPUs that read, to hand pixels on would only cost time."""

    def __init__(self, plan: Plan, out: Path, threads: int, needs: Needs | None = None) -> None:
        self._plan = plan
        self._out = out
        self._threads = threads
        self._reader = Reader(plan, threads, needs)
        self._networks: Networks | None = None

    def do(self, unit: Unit) -> Delivery:
        return write_unit(self._plan, self._out, unit, map(self._through_networks, self._reader.pieces(unit)))

    def close(self) -> None:
        self._reader.close()

    def _through_networks(self, piece: Piece) -> Piece:
        if not self._plan.networks:
            return piece
        self._networks = self._networks or self._plan.networks(self._threads)
        return through_networks(self._networks, piece)
