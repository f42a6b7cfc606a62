"""Work on a slide that a dataset holds already."""

from collections.abc import Mapping
from typing import Any

from raypath.extract.work import SlideResult, Steps
from raypath.store.dataset import stored_rows
from raypath.store.manifest import Source
from raypath.store.punches import PATTERN


def read_stored(source: Source, threads: int) -> Steps:
    for row in stored_rows(source):
        yield [row]
    return stored_result(source)


def stored_result(source: Source) -> SlideResult:
    """How the work on a dataset's slide ended, with the pattern by which its cores find their punches."""
    details = {PATTERN: source.options[PATTERN]} if PATTERN in source.options else {}
    return SlideResult(source.options["status"], source.options["message"], details=details)


def read_labelled(cores: Mapping[str, dict[str, Any]], source: Source, threads: int) -> Steps:
    """Only these cores, each with the labels and patient given here and the image that is stored."""
    for row in stored_rows(source):
        if row["core_id"] in cores:
            yield [row | cores[row["core_id"]]]
    return SlideResult()
