"""What the page can ask for. Each function gets the desk and the request's query or body."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from starlette.responses import Response

from raypath.errors import UsageError
from raypath.review.blind import Blind
from raypath.review.cores import Box
from raypath.review.desk import Desk
from raypath.review.requests import CoreAnswers, GridEdit, NewFolder, Reading
from raypath.review.results import UnknownError
from raypath.store.review_log import REVIEW
from raypath.words import command

Found = TypeVar("Found")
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


def need(found: Found | None) -> Found:
    if found is None:
        raise UnknownError("This review has no such view or address.")
    return found


def _image(content: bytes, box: Box | None = None) -> Response:
    """Its address holds the run's version, so the browser may keep it."""
    headers = {"cache-control": "private, max-age=3600"} | ({"x-box": json.dumps(box)} if box else {})
    return Response(content, headers=headers, media_type="image/png" if content[:4] == b"\x89PNG" else "image/jpeg")


def _tile(desk: Desk, query: Query) -> Response:
    place = (query.number(name, int) for name in ("level", "column", "row"))
    return _image(need(desk.scans).tile(query["slide"], *place))


def _label(desk: Desk, query: Query) -> Response:
    """It may name the patient, so the browser is not let keep it, as it is other images."""
    label = need(desk.scans).label(query["slide"])
    return Response(label, media_type="image/jpeg") if label else Response(status_code=204)


def _download(desk: Desk, query: Query) -> Response:
    if (name := query["name"]) not in _DOWNLOADS or not desk.cores:
        raise UnknownError("There is no such export.")
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(desk.results.file(f"{REVIEW}/{name}"), headers=headers, media_type="application/octet-stream")


def report(desk: Desk) -> Response:
    if desk.blind:
        raise UnknownError("The report would tell a blind reader the answers.")
    headers = {"content-security-policy": _REPORT_POLICY}
    return Response(desk.results.file("report.html"), headers=headers, media_type="text/html")


def _edit_grid(desk: Desk, body: bytes) -> dict[str, Any]:
    grids, edit = need(desk.grids), GridEdit.model_validate_json(body)
    grids.edit(edit)
    return {"grid": grids.slide(edit.slide_id), "listing": grids.listing()}


def _export(desk: Desk, body: bytes) -> dict[str, Any]:
    done = desk.export()
    return {
        "folder": str(desk.results.log.folder),
        "files": [path.name for path in done.files],
        "summary": done.summary,
        "notes": done.notes,
    }


READS: Mapping[str, Callable[[Desk, Query], Any]] = {
    "cores": lambda desk, query: need(desk.cores).table(),
    "core": lambda desk, query: _image(*need(desk.cores).picture(query["id"], query.number("px", int))),
    "answers": lambda desk, query: need(desk.verdicts).since(query.number("since", int)),
    "pyramid": lambda desk, query: need(desk.scans).pyramid(query["slide"]),
    "tile": _tile,
    "grids": lambda desk, query: need(desk.grids).listing(),
    "grid": lambda desk, query: need(desk.grids).slide(query["slide"]),
    "candidate": lambda desk, query: _image(need(desk.grids).candidate(query["slide"], query.number("number", int))),
    "biopsies": lambda desk, query: need(desk.biopsies).listing(),
    "heat": lambda desk, query: _image(*need(desk.biopsies).heat(query["slide"])),
    "regions": lambda desk, query: need(desk.biopsies).regions(query["slide"], query.number("cutoff", float)),
    "annotations": lambda desk, query: need(desk.biopsies).annotations(query["slide"]),
    "label": _label,
    "download": _download,
}
WRITES: Mapping[str, Callable[[Desk, bytes], Any]] = {
    "answers": lambda desk, body: need(desk.verdicts).save(CoreAnswers.model_validate_json(body)),
    "grid": _edit_grid,
    "folder": lambda desk, body: desk.relocate(NewFolder.model_validate_json(body)),
    "export": _export,
    "command": lambda desk, body: command(*need(desk.grids).prepare_job()),
}

# All that the link of a blind reader reaches. A read gets the name that the link belongs to.
BLIND_READS: Mapping[str, Callable[[Blind, str, Query], Any]] = {
    "crops": lambda blind, reader, query: blind.queue(reader),
    "crop": lambda blind, reader, query: _image(blind.crop(query["id"])),
}
BLIND_WRITES: Mapping[str, Callable[[Blind, bytes], Any]] = {
    "reading": lambda blind, body: blind.save(Reading.model_validate_json(body)),
}
