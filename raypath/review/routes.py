"""What the page can ask for. Each function gets the review and the request's query or body."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from starlette.responses import Response

from raypath.errors import UsageError
from raypath.review.blind import Blind
from raypath.review.cores import Box
from raypath.review.marker_exports import GRIDS
from raypath.review.open_review import OpenReview
from raypath.review.requests import (
    ClassChange,
    CoreAnswers,
    GridEdit,
    NewFolder,
    Reading,
    ScoreAnswers,
    ThresholdChoice,
)
from raypath.review.results import UnknownError
from raypath.store.review_log import REVIEW
from raypath.tasks.ihc.patient_tables import PATIENT_FILES
from raypath.words import command

Found = TypeVar("Found")
Number = TypeVar("Number", int, float)

_DOWNLOADS = (*PATIENT_FILES, GRIDS, "labels.csv", "map.xlsx", "final.csv", "refused.csv", "corrections.csv")
_REPORT_POLICY = "default-src 'none'; img-src data: 'self'; style-src 'unsafe-inline'; sandbox allow-downloads"


class Query(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise UsageError(f"The request lacks `{name}`.")

    def number(self, name: str, kind: Callable[[str], Number]) -> Number:
        try:
            return kind(self[name])
        except ValueError:
            raise UsageError(f"`{name}` is not a number.") from None


def need(found: Found | None) -> Found:
    """The view or route that a request asks for. Raises UnknownError if this review lacks it."""
    if found is None:
        raise UnknownError("This review has no such view or address.")
    return found


def _image(content: bytes, box: Box | None = None) -> Response:
    """A PNG or JPEG, and where it lies on its slide. Its address holds the run's version, so a browser may keep it."""
    headers = {"cache-control": "private, max-age=3600"}
    if box:
        headers["x-box"] = json.dumps(box)
    media_type = "image/png" if content.startswith(b"\x89PNG") else "image/jpeg"
    return Response(content, headers=headers, media_type=media_type)


def _tile(review: OpenReview, query: Query) -> Response:
    place = (query.number(name, int) for name in ("level", "column", "row"))
    return _image(need(review.scans).tile(query["slide"], *place))


def _label(review: OpenReview, query: Query) -> Response:
    """A slide's label may name the patient. So, unlike other images, the browser may not keep it."""
    label = need(review.scans).label(query["slide"])
    return Response(label, media_type="image/jpeg") if label else Response(status_code=204)


def _download(review: OpenReview, query: Query) -> Response:
    name = query["name"]
    if name not in _DOWNLOADS or not review.cores:
        raise UnknownError("There is no such export.")
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(review.results.file(f"{REVIEW}/{name}"), headers=headers, media_type="application/octet-stream")


def report(review: OpenReview) -> Response:
    if review.blind:
        raise UnknownError("The report would tell a blind reader the answers.")
    headers = {"content-security-policy": _REPORT_POLICY}
    return Response(review.results.file("report.html"), headers=headers, media_type="text/html")


def _rescored(review: OpenReview, query: Query) -> dict[str, Any]:
    thresholds = [query.number(grade, float) for grade in ("weak", "moderate", "strong")]
    return need(review.markers).rescored(query.number("marker", int), thresholds)


def _edit_grid(review: OpenReview, body: bytes) -> dict[str, Any]:
    grids = need(review.grids)
    edit = GridEdit.model_validate_json(body)
    grids.edit(edit)
    return {"grid": grids.slide(edit.slide_id), "listing": grids.listing()}


def _export(review: OpenReview, body: bytes) -> dict[str, Any]:
    done = review.export()
    return {
        "folder": str(review.results.log.folder),
        "files": [path.name for path in done.files],
        "summary": done.summary,
        "notes": done.notes,
    }


READS: Mapping[str, Callable[[OpenReview, Query], Any]] = {
    "cores": lambda review, query: need(review.cores).table(),
    "core": lambda review, query: _image(*need(review.cores).picture(query["id"], query.number("px", int))),
    "answers": lambda review, query: need(review.verdicts).since(query.number("since", int)),
    "markers": lambda review, query: need(review.markers).table(),
    "cells": lambda review, query: need(review.markers).markers.cells(query["id"]),
    "scores": _rescored,
    "rulings": lambda review, query: need(review.markers).since(
        query.number("scores", int), query.number("classes", int)
    ),
    "pyramid": lambda review, query: need(review.scans).pyramid(query["slide"]),
    "tile": _tile,
    "grids": lambda review, query: need(review.grids).listing(),
    "grid": lambda review, query: need(review.grids).slide(query["slide"]),
    "candidate": lambda review, query: _image(
        need(review.grids).candidate(query["slide"], query.number("number", int))
    ),
    "biopsies": lambda review, query: need(review.biopsies).listing(),
    "heat": lambda review, query: _image(*need(review.biopsies).heat(query["slide"])),
    "regions": lambda review, query: need(review.biopsies).regions(query["slide"], query.number("cutoff", float)),
    "annotations": lambda review, query: need(review.biopsies).annotations(query["slide"]),
    "label": _label,
    "download": _download,
}
WRITES: Mapping[str, Callable[[OpenReview, bytes], Any]] = {
    "answers": lambda review, body: need(review.verdicts).save(CoreAnswers.model_validate_json(body)),
    "class": lambda review, body: need(review.verdicts).change_class(ClassChange.model_validate_json(body)),
    "scores": lambda review, body: need(review.markers).scores.save(ScoreAnswers.model_validate_json(body)),
    "thresholds": lambda review, body: need(review.markers).choose(ThresholdChoice.model_validate_json(body)),
    "grid": _edit_grid,
    "folder": lambda review, body: review.relocate(NewFolder.model_validate_json(body)),
    "export": _export,
    "command": lambda review, body: command(*need(review.grids).prepare_job()),
}

# All that the link of a blind reader reaches. A read gets the name that the link belongs to.
BLIND_READS: Mapping[str, Callable[[Blind, str, Query], Any]] = {
    "crops": lambda blind, reader, query: blind.queue(reader),
    "crop": lambda blind, reader, query: _image(blind.crop(query["id"])),
}
BLIND_WRITES: Mapping[str, Callable[[Blind, bytes], Any]] = {
    "reading": lambda blind, body: blind.save(Reading.model_validate_json(body)),
}
