"""What a job asks to be done with each slide, and what passes between the steps: read, networks, write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from raypath.extract.work import Rows, SlideResult, Work
from raypath.runtime.checks import Sizes
from raypath.store.manifest import Source

# From all rows of one slide, as its networks left them, and how its reading ended: the rows to store, and its result.
Finish = Callable[[Source, Rows, SlideResult], tuple[Rows, SlideResult]]


class Networks(Protocol):
    """A model that is loaded once, and takes rows of any slides in any order. Its errors end the job."""

    @property
    def backend(self) -> str: ...

    @property
    def network_seconds(self) -> float: ...

    def __call__(self, rows: Rows, /) -> Rows: ...


@dataclass(frozen=True)
class Plan:
    """`work` reads a slide, `networks` change its rows, and `finish` joins them. The last two may be left out.

    `work` must give the same rows each time, since a slide whose reader is killed goes on where it had got to.
    Every row has a `slide_id`. `networks` is called once in a process, with the number of threads that it may use.
    """

    work: Work
    schema: pa.Schema
    shard_folder: str
    timeout_s: float
    networks: Callable[[int], Networks] | None = None
    finish: Finish | None = None
    is_light: bool = False  # it reads no pixels, so it is done in this process however large the slides are
    shard_stem: str = ""  # in a bucket: how the driver has promised that the shards' names begin


@dataclass(frozen=True)
class Unit:
    """Slides that are read in turn and share a shard. `sizes` are those of their files, as the driver saw them."""

    number: int
    sources: Sequence[Source]
    sizes: Sizes = field(default_factory=dict)

    @property
    def size_bytes(self) -> int:
        return sum(map(sum, self.sizes.values()))


@dataclass(frozen=True)
class NetworkUse:
    """What ran, for how long, and what the user should know of it."""

    backends: frozenset[str] = frozenset()
    seconds: float = 0
    notes: frozenset[str] = frozenset()

    def __add__(self, other: "NetworkUse") -> "NetworkUse":
        return NetworkUse(self.backends | other.backends, self.seconds + other.seconds, self.notes | other.notes)


class Place(NamedTuple):
    """How far a unit has been read: so many `slides` to their end, and so many `rows` of the next."""

    slides: int = 0
    rows: int = 0


@dataclass(frozen=True)
class Piece:
    """The next rows of a unit. `ended` has the result of each slide that has no rows after these."""

    unit: int
    number: int
    rows: Rows
    ended: dict[str, SlideResult]
    start: Place
    end: Place
    is_last: bool
    use: NetworkUse = NetworkUse()


@dataclass(frozen=True)
class Delivery:
    """A finished unit. Its shard and files wait in `staged` until the driver commits them.

    A bucket can only copy, not move. There the shard is `sent` under its last name, which is given with its checksum,
    and the files are in `results`.
    """

    unit: int
    results: dict[str, SlideResult]
    staged: Path
    use: NetworkUse
    sent: dict[str, str] = field(default_factory=dict)
