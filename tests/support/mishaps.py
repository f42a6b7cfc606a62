"""Work on a slide that goes wrong in the way that the slide's id says."""

import ctypes
import time

from raypath.cutting.work import SlideResult
from raypath.errors import SlideError


def work(source, threads):
    yield [{"slide_id": source.slide_id}]
    if source.slide_id == "crash":
        ctypes.string_at(0)
    if source.slide_id == "hang":
        time.sleep(60)
    if source.slide_id == "refuse":
        raise SlideError("it is upside down")
    if source.slide_id == "bug":
        raise KeyError("oops")
    yield [{"slide_id": source.slide_id}]
    return SlideResult(files={f"overlays/{source.slide_id}.jpg": b"picture"})
