"""What the page can ask for. Each function gets the desk and the request's query or body."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from starlette.responses import Response

from raypath.errors import UsageError
from raypath.review.cores import Box
from raypath.review.desk import Desk
from raypath.review.log import REVIEW
from raypath.review.requests import CoreAnswers, GridEdit, NewFolder, Reading
from raypath.review.results import UnknownError

View = TypeVar("View")
Number = TypeVar("Number", int, float)

_DOWNLOADS = ("labels.csv", "map.xlsx", "patients.csv", "final.csv", "refused.csv", "corrections.csv")
_REPORT_POLICY = "default-src 'none'; img-src data: 'self'; style-src 'unsafe-inline'; sandbox allow-downloads"


class Query(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise UsageError(f"The request lacks `{name}`.")

    def number(self, name: str, kind: Callable[[str], Number]) -> Number:
        try:
            return kind(self[name])
        except ValueError:
            raise UsageError(f"`{name}` is not a number.") from None


def _need(view: View | None) -> View:
    if view is None:
        raise UnknownError("This run has no such view.")
    return view


def _image(content: bytes, box: Box | None = None) -> Response:
    """Its address holds the run's version, so the browser may keep it."""
    headers = {"cache-control": "private, max-age=3600"} | ({"x-box": json.dumps(box)} if box else {})
    return Response(content, headers=headers, media_type="image/png" if content[:4] == b"\x89PNG" else "image/jpeg")


def _tile(desk: Desk, query: Query) -> Response:
    place = (query.number(name, int) for name in ("level", "column", "row"))
    return _image(_need(desk.scans).tile(query["slide"], *place))


def _download(desk: Desk, query: Query) -> Response:
    """Only the exports of cores: those of a blind study hold its key."""
    if (name := query["name"]) not in _DOWNLOADS or not desk.cores:
        raise UnknownError("There is no such export.")
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(desk.results.file(f"{REVIEW}/{name}"), headers=headers, media_type="application/octet-stream")


def report(desk: Desk, query: Query) -> Response:
    if desk.blind:
        raise UnknownError("The report would tell a blind reader the answers.")
    headers = {"content-security-policy": _REPORT_POLICY}
    return Response(desk.results.file("report.html"), headers=headers, media_type="text/html")


def _edit_grid(desk: Desk, body: bytes) -> dict[str, Any]:
    _need(desk.grids).edit(edit := GridEdit.model_validate_json(body))
    return _need(desk.grids).slide(edit.slide_id)


def _export(desk: Desk, body: bytes) -> dict[str, Any]:
    done = desk.export()
    return {
        "folder": str(desk.results.log.folder),
        "files": [path.name for path in done.files],
        "summary": done.summary,
        "notes": done.notes,
    }


READS: Mapping[str, Callable[[Desk, Query], Any]] = {
    "cores": lambda desk, query: _need(desk.cores).table(),
    "core": lambda desk, query: _image(*_need(desk.cores).picture(query["id"], query.number("px", int))),
    "answers": lambda desk, query: _need(desk.verdicts).since(query.number("since", int)),
    "pyramid": lambda desk, query: _need(desk.scans).pyramid(query["slide"]),
    "tile": _tile,
    "grids": lambda desk, query: _need(desk.grids).listing(),
    "grid": lambda desk, query: _need(desk.grids).slide(query["slide"]),
    "candidate": lambda desk, query: _image(_need(desk.grids).candidate(query["slide"], query.number("number", int))),
    "biopsies": lambda desk, query: _need(desk.biopsies).listing(),
    "heat": lambda desk, query: _image(*_need(desk.biopsies).heat(query["slide"])),
    "regions": lambda desk, query: _need(desk.biopsies).regions(query["slide"], query.number("cutoff", float)),
    "annotations": lambda desk, query: _need(desk.biopsies).annotations(query["slide"]),
    "crops": lambda desk, query: _need(desk.blind).queue(query["reviewer"]),
    "crop": lambda desk, query: _image(_need(desk.blind).crop(query["id"])),
    "download": _download,
}
WRITES: Mapping[str, Callable[[Desk, bytes], Any]] = {
    "answers": lambda desk, body: _need(desk.verdicts).save(CoreAnswers.model_validate_json(body)),
    "grid": _edit_grid,
    "reading": lambda desk, body: _need(desk.blind).save(Reading.model_validate_json(body)),
    "folder": lambda desk, body: desk.relocate(NewFolder.model_validate_json(body)),
    "export": _export,
}
