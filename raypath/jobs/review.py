"""`raypath review`: a local page on a job's output, and the exports of its answers."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from raypath.errors import UsageError
from raypath.review.desk import Desk, Export
from raypath.store.files import PathLike, as_path, is_remote


@dataclass(frozen=True)
class Review:
    """A page that is being served. `answers` is the folder that they go to, or None if it takes none."""

    link: str
    answers: Path | None
    notes: Sequence[str]


@contextmanager
def serve_review(
    folder: PathLike,
    *,
    port: int | None = None,
    reviewer: str | None = None,
    annotations: PathLike | None = None,
    corrections: PathLike | None = None,
) -> Iterator[Review]:
    """Serve the page on loopback until the block ends. Raises UsageError."""
    from raypath.review.server import Site, serving

    site = Site(partial(Desk, _local(folder), as_path(annotations) if annotations else None), reviewer)
    desk = site.desk
    if corrections:
        if not desk.grids:
            raise UsageError(f"{folder} has no grids to correct. Leave out --corrections.")
        desk.grids.carry_over(as_path(corrections), reviewer or "earlier corrections")
    notes = desk.notes() if desk.views() else [desk.pointer()]
    with serving(site, port) as link:
        yield Review(link, desk.results.log.folder if desk.cores or desk.blind else None, notes)


def export_review(folder: PathLike) -> Export:
    """Write the exports of a review beside its answers. It needs no server. Raises UsageError."""
    with closing(Desk(_local(folder))) as desk:
        return desk.export()


def _local(given: PathLike) -> Path:
    if is_remote(path := as_path(given)):
        raise UsageError(f"{given}: a review needs a local folder. Copy it here, with its hidden .raypath folder.")
    return path
