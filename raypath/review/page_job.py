"""A job that a button of the page has started, as the page follows it."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import Popen
from typing import IO, Any

from raypath.errors import RaypathError
from raypath.store.ledger import Ledger
from raypath.store.output import read_run
from raypath.words import command

# Starts `raypath` with these words, printing into this file. It is a process of its own, since Ray needs a main thread.
StartJob = Callable[[Sequence[str], IO[bytes]], Popen[bytes]]

_FINISHED = (0, 3)  # 3: some slides still need review, which the list then shows
_LAST_LINES = 8


class PageJob:
    """One run of the job that `words` name. `progress` reads how far it has come from the files that it writes."""

    def __init__(self, start: StartJob, words: Sequence[str], progress: Callable[[], dict[str, Any]]) -> None:
        self.words = words
        self._progress = progress
        self._last_progress: dict[str, Any] = {}
        self._printed = tempfile.TemporaryFile("a+b")  # noqa: SIM115  # `close` closes it
        self._process = start(words, self._printed)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def has_failed(self) -> bool:
        return not self.is_running and self._process.returncode not in _FINISHED

    def state(self) -> dict[str, Any]:
        if self.is_running:
            return {"state": "running"} | self.progress()
        if self.has_failed:
            return {"state": "failed"} | self.failure()
        return {"state": "finished"}

    def progress(self) -> dict[str, Any]:
        """The last that could be read, so that it does not go back while the job ends."""
        with suppress(RaypathError, OSError):  # the job is replacing these files
            self._last_progress = self._progress() or self._last_progress
        return self._last_progress

    def failure(self) -> dict[str, Any]:
        """The last lines that it printed, and its command."""
        self._printed.seek(0)
        printed = self._printed.read().decode(errors="replace")
        return {"lines": printed.strip().splitlines()[-_LAST_LINES:], "command": command(*self.words)}

    def stop(self) -> None:
        """As Ctrl-C would: the job keeps the slides that it has done."""
        self._process.terminate()
        self.close()

    def close(self) -> None:
        """Waits for the job, since a folder whose job was cut short cannot be reviewed."""
        with self._printed:
            self._process.wait()


def slides_done(folder: Path) -> dict[str, Any]:
    """Empty until the job in `folder` has decided which slides to do. Raises RaypathError or OSError."""
    run = read_run(folder, finished=False)
    if run["state"] != "running" or "slides" not in run:
        return {}
    return {"done": len(Ledger(folder).slides()), "slides": run["slides"]}
