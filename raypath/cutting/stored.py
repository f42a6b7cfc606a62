"""Work on a slide that a dataset holds already."""

from raypath.cutting.work import SlideResult, Steps
from raypath.store.dataset import stored_rows
from raypath.store.manifest import Source


def read_stored(source: Source, threads: int) -> Steps:
    for row in stored_rows(source):
        yield [row]
    return SlideResult(source.options["status"], source.options["message"])
