"""`raypath review`: a local page on a job's output, and the exports of its answers."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from raypath.errors import UsageError
from raypath.io.files import PathLike, as_path, is_remote
from raypath.review.links import Links
from raypath.review.open_review import Export, OpenReview
from raypath.store.output import read_run
from raypath.tracking.stores import SQLITE, without_password

if TYPE_CHECKING:
    from raypath.runtime.job import Outcome


@dataclass(frozen=True)
class Review:
    """A page that is being served. `answers` is the folder that they go to, or None if it takes none.

    `link` is that of the first reviewer who was named, or else the one that asks for a name.
    """

    link: str
    answers: Path | None
    notes: Sequence[str]
    _links: Callable[[], Mapping[str | None, str]]

    @property
    def links(self) -> dict[str, str]:
        """Each reviewer's own link. A blind reader gets a new one on joining, and on closing the last."""
        return {name: link for name, link in self._links().items() if name}


@contextmanager
def serve_review(
    folder: PathLike,
    *,
    port: int | None = None,
    reviewer: str | Sequence[str] | None = None,
    annotations: PathLike | None = None,
    corrections: PathLike | None = None,
    model: PathLike | None = None,
) -> Iterator[Review]:
    """Serve the page on loopback until the block ends. Teaching starts from `model`. Raises UsageError."""
    from raypath.review.server import serving
    from raypath.review.site import Site
    from raypath.review.teaching import Teaching, starting_model

    reviewers = [reviewer] if isinstance(reviewer, str) else list(reviewer or ())
    open_review = partial(OpenReview, _local(folder), as_path(annotations) if annotations else None)
    start_job = partial(_start_job, _local(folder))
    teaching = Teaching(start_job, starting_model(_local(folder), model) if model else None)
    site = Site(open_review, Links(reviewers), start_job, teaching)
    review = site.review
    if corrections:
        if not review.grids:
            raise UsageError(f"{folder} has no grids to correct. Leave out --corrections.")
        signer = reviewers[0] if reviewers else "earlier corrections"
        review.grids.corrections.carry_over(as_path(corrections), signer)
    notes = review.notes() if review.views() else [review.why_no_view()]
    with serving(site, port) as links:
        answers = review.results.log.folder if review.cores or review.regions or review.blind else None
        try:
            yield Review(next(iter(links().values())), answers, notes, links)
        finally:
            if site.has_job:
                sys.stderr.write("Waiting for the job that the page started. Press Ctrl-C to let it finish alone.\n")


def export_review(folder: PathLike) -> Export:
    """Write the exports of a review beside its answers. It needs no server. Raises UsageError."""
    with closing(OpenReview(_local(folder))) as review:
        return review.export()


def finish_review(
    folder: PathLike, out: PathLike | None = None, *, model: PathLike | None = None, tracking_uri: str | None = None
) -> "Outcome":
    """From the answers on a dataset, make a registered model in `out`/model and results in `out`/results.

    `out` is `finished` in the dataset unless given. `model` is the one that teaching started from. Raises UsageError.
    """
    from raypath.review.finishing import finish

    with closing(OpenReview(_local(folder))) as review:
        return finish(review, out, model, tracking_uri)


def _start_job(reviewed: Path, words: Sequence[str], printed: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start raypath detached from the terminal, so that the Ctrl-C that ends the review does not cut the job short."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "raypath", *words, *_same_store(reviewed)],
        stdin=subprocess.DEVNULL,
        stdout=printed,
        stderr=printed,
        start_new_session=True,
    )


def _same_store(folder: Path) -> list[str]:
    """The --tracking-uri option that makes the job log to the MLflow store of its last run, if it needs one."""
    recorded = read_run(folder, finished=False).get("mlflow", {}).get("tracking_uri")
    # run.json holds no password, so the environment's spelling of the same store is the better one.
    if not recorded or recorded == without_password(os.environ.get("MLFLOW_TRACKING_URI", "")):
        return []
    is_of_another_machine = recorded.startswith(SQLITE) and not Path(recorded.removeprefix(SQLITE)).is_file()
    return [] if is_of_another_machine else ["--tracking-uri", recorded]


def _local(given: PathLike) -> Path:
    path = as_path(given)
    if is_remote(path):
        raise UsageError(f"{given}: a review needs a local folder. Copy it here, with its hidden .raypath folder.")
    return path
