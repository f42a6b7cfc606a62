"""Read slides in a child process, so that a decoder that crashes or hangs costs one slide and not the job."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from raypath.errors import RaypathError
from raypath.extract.work import Rows, SlideResult, Work
from raypath.io.buckets import StorageError, waits
from raypath.store.manifest import Source

_ATTEMPTS = 3  # at a slide whose reader is killed from outside


class CutShortError(Exception):
    """The reader was killed halfway through a slide. Drop the rows so far, and ask again."""


class Child:
    """One process that serves slide after slide, and is replaced when it dies."""

    def __init__(self, work: Work, threads: int, timeout_s: float) -> None:
        self._setup, self._timeout_s = (work, threads), timeout_s
        self._kills: Counter[str] = Counter()
        self._start()

    def run(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Rows | SlideResult]]:
        """For each slide in turn: its rows, a few at a time, and then its result.

        Raises StorageError or CutShortError.
        """
        done, has_rows = 0, False
        while done < len(sources):
            self._send(sources[done:])
            alive = True
            while alive and done < len(sources):
                try:
                    message = self._receive(self._timeout_s)
                except (EOFError, OSError) as error:
                    message, alive = self._replace(sources[done], isinstance(error, TimeoutError)), False
                if isinstance(message, StorageError):
                    raise message
                if message is None and has_rows:
                    raise CutShortError
                if message is not None:
                    yield sources[done], message
                    ended = isinstance(message, SlideResult)
                    done, has_rows = done + ended, not ended and (has_rows or bool(message))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve({theirs.fileno()})"
            self._process = subprocess.Popen([sys.executable, "-c", code, *sys.path], pass_fds=[theirs.fileno()])
        self._pipe = Connection(ours.detach())
        self._send(self._setup)
        self._ready = False

    def _send(self, message: Any) -> None:
        with suppress(ConnectionError):  # the next `_receive` finds it dead
            self._pipe.send(message)

    def _receive(self, timeout_s: float) -> Any:
        if not self._ready:  # start-up does not count against a slide's time
            self._ready = self._pipe.recv()
        if not self._pipe.poll(timeout_s):
            raise TimeoutError
        return self._pipe.recv()

    def _replace(self, source: Source, hung: bool) -> SlideResult | None:
        """The slide's failure, or None if it deserves another attempt."""
        self.close()
        code, started = self._process.returncode, self._ready
        killed = not hung and -code in (signal.SIGKILL, signal.SIGTERM)
        self._kills[source.slide_id] += killed
        again = killed and self._kills[source.slide_id] < _ATTEMPTS
        if not (started or again):
            raise RaypathError("A worker could not start its slide reader. Check raypath's installation on every node.")
        self._start()
        if again:
            return None
        if hung:
            cause = f"reading it made no progress for {self._timeout_s:g} s. If it is only slow, raise slide_timeout_s"
        elif killed:
            cause = f"its reader was killed {_ATTEMPTS} times, probably for lack of memory. Run the command again"
        else:
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            cause = f"it crashed the decoder ({how}). Copy or export the slide again"
        return SlideResult("failed", f"{source.path}: {cause}.")


def serve(descriptor: int) -> None:
    """The child's life: it ends when its parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    import cv2

    cv2.setNumThreads(0)
    pipe = Connection(descriptor)
    work, threads = pipe.recv()
    turn = threading.Lock()

    def send(message: Any) -> None:
        with turn:
            pipe.send(message)

    send(True)
    threading.Thread(target=_show_waits, args=(send,), daemon=True).start()
    while True:
        for source in pipe.recv():
            send(_attempt(work, source, threads, send))


def _show_waits(send: Callable[[Any], None]) -> None:
    """A long download is no hung decoder. No rows are a sign of life."""
    while True:
        time.sleep(0.2)
        if waits():
            send([])


def _attempt(work: Work, source: Source, threads: int, send: Callable[[Any], None]) -> SlideResult | StorageError:
    try:
        steps = work(source, threads)
        while True:
            send(next(steps))
    except StopIteration as end:
        return end.value
    except StorageError as error:
        return error
    except RaypathError as error:
        return SlideResult("failed", str(error))
    except Exception as error:
        message = f"{source.path}: {type(error).__name__}: {error}. raypath.log has the details."
        return SlideResult("failed", message, traceback=traceback.format_exc())


def _follow_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
