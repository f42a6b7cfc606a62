"""Work on a slide, or a trial, that goes wrong in the way that its name says."""

import ctypes
import os
import signal
import time

from raypath.cutting.work import SlideResult
from raypath.errors import SlideError
from tests.support.services import until


def work(source, threads):
    yield [{"slide_id": source.slide_id}]
    if source.slide_id == "crash":
        ctypes.string_at(0)
    if source.slide_id == "hang":
        time.sleep(60)
    if source.slide_id == "too-big" or (source.slide_id == "unlucky" and not source.path.exists()):
        source.path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if source.slide_id == "unmount":
        source.path.unlink()
        raise SlideError("it is gone")
    if source.slide_id == "refuse":
        raise SlideError("it is upside down")
    if source.slide_id == "bug":
        raise KeyError("oops")
    yield [{"slide_id": source.slide_id}]
    return SlideResult(files={f"overlays/{source.slide_id}.jpg": b"picture"})


def train(trial, folder, report, threads):
    """Is killed after each step but the last. The steps that it has computed are in a file, its checkpoint.

    It first waits for a file `heard-STEP`, which says that its report has arrived.
    """
    (checkpoint := folder / trial["name"]).touch()
    for step in (1, 2, 3):
        if is_new := str(step) not in checkpoint.read_text():
            checkpoint.write_text(f"{checkpoint.read_text()}{step}")
        if trial["name"] != "doomed":
            report({"validation_loss": step})
        if is_new and step < 3:
            until(lambda: trial["name"] == "doomed" or (folder / f"heard-{step}").exists())  # noqa: B023
            os.kill(os.getpid(), signal.SIGKILL)
