"""What a link may do, and keeping the review in step with its folder."""

import threading
from collections.abc import Callable
from typing import Any

from raypath.errors import RaypathError
from raypath.review.applying import Applying, StartJob
from raypath.review.desk import Desk
from raypath.review.links import Links, NotYoursError
from raypath.review.requests import Signature
from raypath.review.routes import BLIND_READS, BLIND_WRITES, READS, WRITES, Query, need


class ChangedError(RaypathError):
    """The page shows results that a job has replaced since, or is replacing."""


class Site:
    """Every method but `close` takes the token of the link that asks."""

    def __init__(self, open_desk: Callable[[], Desk], links: Links, start_job: StartJob) -> None:
        self._open_desk, self._start_job, self._lock = open_desk, start_job, threading.RLock()
        self.desk, self.links = open_desk(), links
        self._outdated = False
        self._applying: Applying | None = None

    @property
    def is_applying(self) -> bool:
        return bool(self._applying and self._applying.is_running)

    def overview(self, token: str) -> dict[str, Any]:
        """A page that loads gets the folder as it is now, or else the job that has not finished there."""
        with self._lock:
            has_changed = not self.desk.results.is_current()
            is_unfinished = self.is_applying or bool(self._applying and self._applying.has_failed and has_changed)
            if not is_unfinished:
                self._end_applying()
                if has_changed or self._outdated:
                    self._reopen()
        return self.desk.overview() | {"reviewer": self.links.owner(token), "applying": is_unfinished}

    def read(self, token: str, name: str, query: Query) -> Any:
        desk = self.desk
        if name == "apply":
            applying = self._applying  # a page that has loaded the new results ends it
            return applying.state() if applying else {"state": "finished"}
        if name == "notes" and self.is_applying:
            return []  # the folder is changing, and the page's dialog tells of that
        self._require_current(desk, query)
        if name == "notes":
            return [] if desk.blind else desk.notes() + desk.stale_export_notes()  # they name slides and files
        if desk.blind:
            return need(BLIND_READS.get(name))(desk.blind, self._reader(token), query)
        return need(READS.get(name))(desk, query)

    def write(self, token: str, name: str, query: Query, body: bytes) -> Any:
        desk, owner = self.desk, self.links.owner(token)
        signer = Signature.model_validate_json(body).reviewer
        if owner and signer.lower() != owner.lower():
            raise NotYoursError(f"This link is {owner}'s. Ask for one of your own.")
        if name == "apply":
            return self._apply(query)
        if desk.blind:
            self._require_current(desk, query)
            return self._write_blind(token, name, signer, body)
        with self._lock:  # so that no correction slips in while Apply starts
            self._require_current(desk, query)
            answer = need(WRITES.get(name))(desk, body)
            self._outdated |= name == "folder"
        return answer

    def close(self) -> None:
        self.desk.close()
        self._end_applying()

    def _write_blind(self, token: str, name: str, signer: str, body: bytes) -> Any:
        blind = need(self.desk.blind)
        if name == "join" and not self.links.owner(token):
            return {"token": self.links.claim(signer, blind.readers())}
        self._reader(token)
        if name == "leave":
            return self.links.replace(token)
        return need(BLIND_WRITES.get(name))(blind, body)

    def _reader(self, token: str) -> str:
        """The open link of a blind study only hands out links: it reads and writes no one's answers."""
        if not (owner := self.links.owner(token)):
            raise NotYoursError("Give your name first, to get a link of your own.")
        return owner

    def _apply(self, query: Query) -> dict[str, Any]:
        """Start the job, unless it runs. One that broke off is resumed as it was called."""
        with self._lock:
            last, desk = self._applying, self.desk
            if last and last.is_running:
                return last.state()
            if last and last.has_failed and not desk.results.is_current():
                words = last.words
            else:
                self._require_current(desk, query)
                words = need(desk.grids).prepare_job()
            self._end_applying()
            self._applying = Applying(self._start_job, words, desk.results.folder)
            return self._applying.state()

    def _reopen(self) -> None:
        old, self.desk = self.desk, self._open_desk()
        old.close()
        self._outdated = False

    def _end_applying(self) -> None:
        applying, self._applying = self._applying, None
        if applying:
            applying.close()

    def _require_current(self, desk: Desk, query: Query) -> None:
        if self.is_applying:
            raise ChangedError("Corrections are being applied to this folder. Reload the page.")
        if query["version"] != desk.results.version or not desk.results.is_current():
            raise ChangedError("A job has run in this folder again, and ids may mean other cores. Reload the page.")
