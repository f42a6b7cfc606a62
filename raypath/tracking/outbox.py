"""What a job has logged and MLflow has not yet taken. A thread sends it, and until then it is kept in the folder."""

import json
import logging
import math
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.files import read_versioned, write_atomic
from raypath.store.output import PRIVATE
from raypath.tracking.delivery import Courier, Entry
from raypath.words import command

_FILE, _VERSION = "mlflow.json", 1
_BATCH_S, _RETRY_S = 1, 20
_ANSWER_S = 10  # how long a job waits for a server that has been answering
_GLANCE_S = 4  # and for one that has not
_SLOWEST_BYTES_PER_S = 500_000


def undelivered(folder: Path, key: str | None) -> list[Entry]:
    """The entries that wait in `folder` for the run `key`. Those of a run that `--overwrite` replaced are void."""
    path = folder / PRIVATE / _FILE
    kept = read_versioned(path, _VERSION) if key and path.exists() else {}
    return kept["entries"] if kept and kept.get("key") == key else []


def keep(folder: Path, key: str, entries: list[Entry]) -> None:
    write_atomic(folder / PRIVATE / _FILE, json.dumps({"format_version": _VERSION, "key": key, "entries": entries}))


class Outbox:
    """Sends `entries`, and all that are added, in order. Raises UsageError if the store refuses the first call.

    `patient` waits for the store however long it takes, as suits a file on this machine.
    """

    def __init__(self, courier: Courier, entries: list[Entry], patient: bool) -> None:
        self.courier, self._entries, self._patient = courier, entries, patient
        self._changed, self._saving = threading.Condition(), threading.Lock()
        self._error: Exception | None = None
        self._failures, self._busy_until, self._save_after = 0, 0.0, 0.0
        self._accepted = self._unsaved = self._awaited = self._closed = self._told = False
        threading.Thread(target=self._work, name="raypath-mlflow", daemon=True).start()
        try:
            self._flush()
            if isinstance(self._error, UsageError):
                raise self._error
        except BaseException:
            self.close()
            raise
        self._accepted = self._unsaved = True  # a call that is refused must not replace an earlier job's entries
        self._tell()

    def add(self, entry: Entry) -> None:
        with self._changed:
            self._entries.append(entry)
            self._unsaved = True
        if entry["kind"] == "metrics":  # a finished trial is not run again, so its scores must outlive a kill
            self._save_if_cheap()
        self._tell()

    def wait(self) -> bool:
        """Whether all was delivered, after waiting as long as the store kept answering. The rest is saved."""
        done = self._flush()
        self._save()
        self._tell()
        return done

    def close(self) -> None:
        with suppress(Exception):  # `wait` has raised it, or another error is on its way
            self._save()
        with self._saving, self._changed:
            self._closed = True
            self._changed.notify_all()

    def _flush(self) -> bool:
        deadline = math.inf if self._patient else time.monotonic() + _GLANCE_S
        with self._changed:
            self._awaited, enough = True, self._failures + 2
            self._changed.notify_all()
            while self._entries and self._failures < enough and not self._closed:
                if time.monotonic() > max(deadline, self._busy_until):
                    self._error = self._error or TimeoutError("It does not answer.")
                    break
                self._changed.wait(0.1)
            self._awaited = False
            return not self._entries

    def _work(self) -> None:
        retry_at = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or (self._awaited and self._entries), _BATCH_S)
                if self._closed:
                    return
                batch = list(self._entries) if self._awaited or time.monotonic() > retry_at else []
            self._save_if_cheap()
            if not batch:
                continue
            error = None
            try:
                self.courier.send(batch, self._expect)
            except Exception as failure:  # whatever the cause, the job is worth more than its log
                if not self._closed:
                    logging.getLogger("raypath").warning("MLflow: %s", self.courier.cause(failure))
                error, retry_at = failure, time.monotonic() + _RETRY_S
            with self._changed:
                self._error, self._busy_until = error, 0
                if error:
                    self._failures += 1
                    self._changed.notify_all()
                    self._changed.wait(0.2)  # lets a waiting job see the failure before the next try
                else:
                    del self._entries[: len(batch)]
                    self._unsaved = True
                    self._changed.notify_all()

    def _expect(self, size_bytes: int) -> None:
        """The store has just answered, and is about to be sent this much."""
        if self._closed:
            raise InterruptedError
        self._busy_until = time.monotonic() + _ANSWER_S + size_bytes / _SLOWEST_BYTES_PER_S

    def _save_if_cheap(self) -> None:
        # The file is written whole, so a long outage makes it dear: saving gets a twentieth of the time at most.
        if (started := time.monotonic()) >= self._save_after:
            with suppress(Exception):  # the job's own writes report a full disk or a lost bucket
                self._save()
            self._save_after = started + 20 * (time.monotonic() - started)

    def _save(self) -> None:
        with self._saving:
            with self._changed:
                if self._closed or not (self._accepted and self._unsaved):
                    return
                entries, self._unsaved = list(self._entries), False
            try:
                keep(self.courier.folder, self.courier.ids["key"], entries)
            except BaseException:
                self._unsaved = True
                raise

    def _tell(self) -> None:
        # Only the job's own thread prints, since standard error is hidden while Ray starts.
        error = self._error
        if (error or self.courier.refused) and not self._told:
            self._told = True
            place = f"MLflow at {self.courier.ids['tracking_uri']}"
            print(
                f"Cannot log to {place}: {self.courier.cause(error)} The job goes on, and its log is kept. If MLflow "
                f"is not back by the end, `{command('ui', self.courier.folder)}` or the same command delivers it."
                if error
                else f"{place} did not take all of the log: {self.courier.refused[0]}",
                file=sys.stderr,
            )
