"""Read the table with which a user corrects cores, and says how a map lies on a slide."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.tables import Row, read_table, to_csv
from raypath.tma.basis import Basis, split_basis
from raypath.tma.map_names import MAX_LINES
from raypath.tma.orientation import parse_orientation
from raypath.words import canonical, nearest

EVERY_SLIDE = "*"
MAX_CORRECTIONS = 3000  # for one slide
_COLUMNS = ("slide_id", "action", "core", "x", "y", "position", "status", "orientation", "placement")
CORRECTIONS_HEADER = ",".join(_COLUMNS)
MADE_ON = "made_on"
CASE_ID = "case_id"  # QuPath's word for the patient of a core
FIRST_USED_ON = "first_used_on"  # only in run.json
_FIELDS = {  # what each action needs, and what else it may have
    "add": (("x", "y"), ("position", "status")),
    "remove": (("core",), ()),
    "move": (("core", "x", "y"), ()),
    "rename": (("core",), ("position", "status")),
    "orientation": (("orientation",), ("placement",)),
    "placement": (("orientation", "placement"), ()),
}

Anchors = tuple[tuple[int, int | None], ...]  # a line of the image, and the map's line there or None


@dataclass(frozen=True)
class Correction:
    """One row of the table. `x` and `y` are level-0 pixels, and `position` is a row and column of the image."""

    slide_id: str
    action: str
    core: str | None = None
    x: float | None = None
    y: float | None = None
    position: tuple[int, int] | None = None
    status: str | None = None
    orientation: str | None = None
    placement: tuple[Anchors, Anchors] | None = None  # for the image's rows, and for its columns
    made_on: Basis | None = None
    # Completes `made_on` from the second run on. It is no part of a slide's fingerprint, as it changes no result.
    first_used_on: Basis | None = field(default=None, repr=False, compare=False)
    # Of an added core. It is kept out of the repr, which is a part of the fingerprints in stored folders.
    case_id: str | None = field(default=None, repr=False)

    def lapsed_by(self, now: Basis) -> str | None:
        """What has changed since it was made, if it no longer holds."""
        changes = (basis.change_to(now) for basis in (self.made_on, self.first_used_on) if basis)
        return next(filter(None, changes), None)


def read_corrections(path: Path) -> dict[str, tuple[Correction, ...]]:
    """The corrections by slide id, with those for all slides under `*`. Raises UsageError."""
    return collect_corrections(read_table(path, "slide_id", "action"))


def collect_corrections(rows: Iterable[Row]) -> dict[str, tuple[Correction, ...]]:
    slides: dict[str, dict[object, Correction]] = {}
    for row in rows:
        correction = _parse(row)
        known = slides.setdefault(correction.slide_id, {})
        subject = (correction.core, correction.action) if correction.core else (correction.x, correction.y)
        if known.setdefault(subject, correction) != correction:
            what = correction.core or ("the orientation" if correction.orientation else "this point")
            raise UsageError(f"{row.where}: an earlier row says otherwise for {what} of {row['slide_id']}. Keep one.")
        if len(known) > MAX_CORRECTIONS:
            raise UsageError(f"{row.where}: a slide may have at most {MAX_CORRECTIONS:,} corrections. Check slide_id.")
    return {slide_id: tuple(known.values()) for slide_id, known in slides.items()}


def corrections_for(table: Mapping[str, Sequence[Correction]], slide_id: str) -> tuple[Correction, ...]:
    """A slide's own corrections, and the orientation for all slides unless it has its own."""
    own = tuple(table.get(slide_id, ()))
    return own if any(correction.orientation for correction in own) else (*table.get(EVERY_SLIDE, ()), *own)


def placement_text(placement: tuple[Anchors, Anchors]) -> str:
    return " ".join(
        f"{letter}{line}={'none' if number is None else number}"
        for letter, anchors in zip("rc", placement, strict=True)
        for line, number in anchors
    )


def placement_line(slide_id: str, orientation: str, placement: tuple[Anchors, Anchors], basis: Basis) -> str:
    """The row under CORRECTIONS_HEADER that states this placement."""
    text = f"{placement_text(placement)} {basis}".strip()
    row = {"slide_id": slide_id, "action": "placement", "orientation": orientation, "placement": text}
    return to_csv([row], _COLUMNS).removeprefix(CORRECTIONS_HEADER).strip("\n")


def _parse(row: Row) -> Correction:
    slide_id, action = row["slide_id"], canonical(row["action"])
    if action not in _FIELDS:
        raise UsageError(f"{row.where}: '{row['action']}' is not an action. {nearest(action, _FIELDS)}")
    given = {name: row[name] for name in _COLUMNS[2:]}
    given["core"] = row["core"] or row["core_id"]
    if row["row"] or row["column"]:
        given["position"] = row["position"] or f"r{row['row']}c{row['column']}"
    needed, allowed = _FIELDS[action]
    if lacking := [name for name in ("slide_id", *needed) if not given.get(name, slide_id)]:
        raise UsageError(f"{row.where}: {action} needs {' and '.join(lacking)}. Fill in the row.")
    if spare := [name for name, text in given.items() if text and name not in needed + allowed]:
        raise UsageError(f"{row.where}: {action} takes no {' or '.join(spare)}. Empty it, or choose another action.")
    if action == "rename" and not (given["position"] or given["status"]):
        raise UsageError(f"{row.where}: rename needs a position, such as r03c07, or a status. Fill in the row.")
    if slide_id == EVERY_SLIDE and (given["placement"] or not given["orientation"]):
        raise UsageError(
            f"{row.where}: only an orientation can hold for all slides, as sections differ. Name the slide."
        )
    adds_position = action == "add" and given["position"]
    if canonical(given["status"]) not in ("", "control", "present", "missing" if adds_position else ""):
        raise UsageError(f"{row.where}: status is '{given['status']}'. Write control or present.")
    made_on, rest = split_basis(row[MADE_ON])
    if rest:
        raise UsageError(f"{row.where}: {MADE_ON} is '{row[MADE_ON]}'. Copy it from the slide's message, or empty it.")
    chosen_on, placement = split_basis(given["placement"])  # a line of the report has it there
    for name in "xy":
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", row[name]):
            raise UsageError(
                f"{row.where}: {name} is '{row[name]}', which may be a decimal or have a thousands separator. "
                "Write whole pixels, in digits only."
            )
    return Correction(
        slide_id,
        action,
        _core_name(row, given["core"]) if given["core"] else None,
        row.number("x"),
        row.number("y"),
        _position(row, given["position"]) if given["position"] else None,
        canonical(given["status"]) or None,
        parse_orientation(given["orientation"], row.where) if given["orientation"] else None,
        _placement(Row(row.cells | {"placement": placement}, row.where)) if given["placement"] else None,
        made_on or chosen_on,
        split_basis(row[FIRST_USED_ON])[0],
        row[CASE_ID] if action == "add" and row[CASE_ID] else None,
    )


def grid_name(row: int, column: int) -> str:
    return f"r{row:02}c{column:02}"


def _core_name(row: Row, text: str) -> str:
    name = text.removeprefix(f"{row['slide_id']}_").casefold()
    if found := re.fullmatch(r"x([0-9]{1,4})", name):
        return f"x{int(found[1]):02}"
    return grid_name(*_position(row, name))


def _position(row: Row, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"r([0-9]{1,4})c([0-9]{1,4})", text.casefold())
    if not found or not all(1 <= int(number) <= MAX_LINES for number in found.groups()):
        raise UsageError(f"{row.where}: '{text}' is not a core of this slide. Write it as the overlay does: r03c07.")
    return int(found[1]), int(found[2])


def _placement(row: Row) -> tuple[Anchors, Anchors]:
    words = [re.fullmatch(r"([rc])(-?[0-9]{1,4})=([0-9]{1,6}|none)", word) for word in row["placement"].lower().split()]
    rows, columns = (
        [(int(word[2]), None if word[3] == "none" else int(word[3])) for word in words if word and word[1] == letter]
        for letter in "rc"
    )
    if not all(words) or any(
        len(dict(axis)) < len(axis) or all(n is None for _, n in axis) for axis in (rows, columns)
    ):
        raise UsageError(
            f"{row.where}: placement is '{row['placement']}'. Copy it from the report, or write it like r1=2 c1=1: "
            "the image's row 1 is the map's row 2, and its column 1 is the map's column 1."
        )
    return tuple(sorted(rows)), tuple(sorted(columns))
