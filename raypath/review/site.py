"""What a link may do, and keeping the review in step with its folder."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from raypath.errors import RaypathError, UsageError
from raypath.review.links import Links, NotYoursError
from raypath.review.open_review import OpenReview
from raypath.review.page_job import PageJob, StartJob, slides_done
from raypath.review.requests import Signature, TeachingStep
from raypath.review.routes import BLIND_READS, BLIND_WRITES, READS, WRITES, Query, need
from raypath.review.teaching import Teaching
from raypath.store.finished import finished_folders


class ChangedError(RaypathError):
    """The page shows results that a job has replaced since, or is replacing."""


class Site:
    """A method that answers the page takes the token of the link that asks."""

    def __init__(
        self, open_review: Callable[[], OpenReview], links: Links, start_job: StartJob, teaching: Teaching
    ) -> None:
        self.review = open_review()
        self.links = links
        self._open_review = open_review
        self._start_job = start_job
        self._teaching = teaching
        self._lock = threading.RLock()
        self._outdated = False  # a reviewer has given a new folder, so the review must be opened again
        self._applying: PageJob | None = None
        self._finished: Site | None = None

    @property
    def is_applying(self) -> bool:
        return bool(self._applying and self._applying.is_running)

    @property
    def has_job(self) -> bool:
        return self.is_applying or self._teaching.has_job

    def finished(self) -> "Site":
        """The review of the results that Finish has made, for the same links. Raises UsageError if there are none."""
        with self._lock:
            if not self._finished:
                _, results = finished_folders(self.review.results.folder)
                teaching = Teaching(self._start_job, None)
                self._finished = Site(partial(OpenReview, results), self.links, self._start_job, teaching)
            return self._finished

    def overview(self, token: str) -> dict[str, Any]:
        """A page that loads gets the folder as it is now, or else the job that has not finished there."""
        with self._lock:
            has_changed = not self.review.results.is_current()
            has_failed = bool(self._applying and self._applying.has_failed)
            is_unfinished = self.is_applying or (has_failed and has_changed)
            if not is_unfinished:
                self._end_applying()
                if has_changed or self._outdated:
                    self._reopen()
        return self.review.overview() | {"reviewer": self.links.owner(token), "applying": is_unfinished}

    def read(self, token: str, name: str, query: Query) -> Any:
        review = self.review
        if name == "apply":
            applying = self._applying  # read once, since another page may set it to None meanwhile
            return applying.state() if applying else {"state": "finished"}
        if name == "notes" and self.is_applying:
            return []  # the folder is changing, and the page's dialog tells of that
        self._require_current(review, query)
        if name == "notes":
            if review.blind:
                return []  # notes name slides and files, which a blind reader must not see
            return review.notes() + review.stale_export_notes()
        if review.blind:
            return need(BLIND_READS.get(name))(review.blind, self._reader(token), query)
        if name == "finish":
            return self._teaching.finishing(review)
        return need(READS.get(name))(review, query)

    def write(self, token: str, name: str, query: Query, body: bytes) -> Any:
        review = self.review
        owner = self.links.owner(token)
        signer = Signature.model_validate_json(body).reviewer
        if owner and signer.lower() != owner.lower():
            raise NotYoursError(f"This link is {owner}'s. Ask for one of your own.")
        if name == "apply":
            return self._apply(query)
        if review.blind:
            self._require_current(review, query)
            return self._write_blind(token, name, signer, body)
        if name == "teaching":  # without the lock, so that answers are saved while the model loads or learns
            self._require_current(review, query)
            return self._teaching.take(review, TeachingStep.model_validate_json(body))
        if name == "finish":
            self._require_current(review, query)
            return self._teaching.finish(review)
        with self._lock:  # so that no correction slips in while Apply starts
            self._require_current(review, query)
            answer = need(WRITES.get(name))(review, body)
            if name == "folder":
                self._outdated = True
        return answer

    def close(self) -> None:
        self.review.close()
        self._end_applying()
        self._teaching.close()
        if self._finished:
            self._finished.close()

    def _write_blind(self, token: str, name: str, signer: str, body: bytes) -> Any:
        blind = need(self.review.blind)
        if name == "join" and not self.links.owner(token):
            return {"token": self.links.claim(signer, blind.readers())}
        self._reader(token)
        if name == "leave":
            return self.links.replace(token)
        return need(BLIND_WRITES.get(name))(blind, body)

    def _reader(self, token: str) -> str:
        """The open link of a blind study only hands out links: it reads and writes no one's answers."""
        owner = self.links.owner(token)
        if not owner:
            raise NotYoursError("Give your name first, to get a link of your own.")
        return owner

    def _apply(self, query: Query) -> dict[str, Any]:
        """Start the job that applies the corrections, unless it is running. If it broke off, repeat its command."""
        with self._lock:
            last = self._applying
            review = self.review
            if last and last.is_running:
                return last.state()
            if self._teaching.is_finishing:
                raise UsageError("Finish is reading these cores. Press Apply when it has ended.")
            if last and last.has_failed and not review.results.is_current():
                words = last.words
            else:
                self._require_current(review, query)
                words = need(review.grids).prepare_job()
            self._teaching.pause()  # the encoding reads the files that Apply replaces
            self._end_applying()
            self._applying = PageJob(self._start_job, words, partial(slides_done, review.results.folder))
            return self._applying.state()

    def _reopen(self) -> None:
        old = self.review
        self.review = self._open_review()
        old.close()
        self._outdated = False

    def _end_applying(self) -> None:
        applying = self._applying
        self._applying = None
        if applying:
            applying.close()

    def _require_current(self, review: OpenReview, query: Query) -> None:
        if self.is_applying:
            raise ChangedError("Corrections are being applied to this folder. Reload the page.")
        if query["version"] != review.results.version or not review.results.is_current():
            raise ChangedError("A job has run in this folder again, and ids may mean other cores. Reload the page.")
