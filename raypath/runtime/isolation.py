"""Read slides in a child process, so that a decoder that crashes or hangs costs one slide and not the job."""

import signal
import socket
import subprocess
import threading
import time
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from raypath.errors import RaypathError
from raypath.extract.work import Rows, SlideResult, Work
from raypath.io.buckets import StorageError, waits
from raypath.processes import start_child
from raypath.runtime import frames
from raypath.store.manifest import Source

_ATTEMPTS = 3  # at a slide whose reader is killed from outside


class Child:
    """One process that serves slide after slide. It starts when it is first needed, and again after it has died."""

    def __init__(self, work: Work, threads: int, timeout_s: float) -> None:
        self._setup = (work, threads)
        self._timeout_s = timeout_s
        self._kills: Counter[str] = Counter()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self._turn = threading.Lock()  # so that no process starts after `close`, from whichever thread that came

    def run(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Rows | SlideResult]]:
        """For each slide in turn: its rows, a few at a time, and then its result.

        A slide whose reader is killed is read again, and the rows that were given before are left out.
        Raises StorageError; or InterruptedError once it has been closed.
        """
        done = 0
        rows_given = rows_received = 0  # of the current slide: in all attempts, and in this one
        is_asked = False
        try:
            while done < len(sources):
                if not is_asked:
                    self._ask(sources[done:])
                    is_asked = True
                    rows_received = 0
                try:
                    message = self._receive()
                except (EOFError, OSError) as error:
                    message = self._after_death(sources[done], hung=isinstance(error, TimeoutError))
                    is_asked = False
                if isinstance(message, StorageError):
                    raise message
                if isinstance(message, SlideResult):
                    done += 1
                    rows_given = rows_received = 0
                    yield sources[done - 1], message
                elif message is not None:
                    new_rows = message[rows_given - rows_received :]
                    rows_received += len(message)
                    rows_given += len(new_rows)
                    yield sources[done], new_rows
        finally:
            if done < len(sources):  # it would answer the next call with the rest of this one
                self._stop()

    def close(self) -> None:
        with self._turn:
            self._is_closed = True
            if self._process:
                self._process.kill()
                self._process.wait()

    def _ask(self, sources: Sequence[Source]) -> None:
        with self._turn:
            if self._is_closed:
                raise InterruptedError
            is_new = self._process is None
            if is_new:
                self._start()
        if is_new:
            self._send(self._setup)
        self._send(sources)

    def _start(self) -> None:
        self._process, ours = start_child(__name__)
        self._pipe = ours
        weakref.finalize(self, ours.close)  # not in `close`, when another thread may still be reading it
        self._ready = False

    def _stop(self) -> int:
        """Gives the exit status, which is minus the signal's number for a process that a signal ended."""
        with self._turn:
            process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        self._pipe.close()
        return process.wait()

    def _send(self, message: Any) -> None:
        with suppress(ConnectionError):  # the next `_receive` finds it dead
            frames.send(self._pipe, message)

    def _receive(self) -> Any:
        if not self._ready:  # start-up does not count against a slide's time
            self._ready = frames.receive(self._pipe)
        if not wait([self._pipe], self._timeout_s):
            raise TimeoutError
        return frames.receive(self._pipe)

    def _after_death(self, source: Source, hung: bool) -> SlideResult | None:
        """The slide's failure, or None if it deserves another attempt."""
        code = self._stop()
        if self._is_closed:
            raise InterruptedError
        killed = not hung and -code in (signal.SIGKILL, signal.SIGTERM)
        self._kills[source.slide_id] += killed
        again = killed and self._kills[source.slide_id] < _ATTEMPTS
        if not (self._ready or again):
            raise RaypathError("A worker could not start its slide reader. Check raypath's installation on every node.")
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
    import cv2

    cv2.setNumThreads(0)
    pipe = socket.socket(fileno=descriptor)
    work, threads = frames.receive(pipe)
    turn = threading.Lock()

    def send(message: Any) -> None:
        with turn:
            frames.send(pipe, message)

    send(True)
    threading.Thread(target=_show_waits, args=(send,), daemon=True).start()
    while True:
        for source in frames.receive(pipe):
            try:
                for message in attempt(work, source, threads):
                    send(message)
            except StorageError as error:
                send(error)


def _show_waits(send: Callable[[Any], None]) -> None:
    """While storage keeps the child waiting, send empty lists of rows, so that it is not taken for hung."""
    while True:
        time.sleep(0.2)
        if waits():
            send([])


def attempt(work: Work, source: Source, threads: int) -> Iterator[Rows | SlideResult]:
    """The slide's rows, and then its result. Any error is the slide's failure, except that StorageError is raised."""
    try:
        result = yield from work(source, threads)
    except StorageError:
        raise
    except Exception as error:
        result = failure_of(source, error)
    yield result


def failure_of(source: Source, error: Exception) -> SlideResult:
    if isinstance(error, RaypathError):
        return SlideResult("failed", str(error))
    message = f"{source.path}: {type(error).__name__}: {error}. raypath.log has the details."
    return SlideResult("failed", message, traceback="".join(traceback.format_exception(error)))
