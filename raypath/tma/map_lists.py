"""Read a map that is a list of positions, as labs and QuPath write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from raypath.errors import UsageError
from raypath.io.tables import Row, header_names, rows_under
from raypath.io.workbooks import Sheet
from raypath.tma.block_map import Line, NoMapError, Spot, TmaMap, checked_map
from raypath.tma.map_classes import class_name, is_class_word, read_entries
from raypath.tma.map_names import MAX_LINES, control_names, is_blank, line_number, names_control
from raypath.words import canonical

_PATIENT = "patient_id"
# The first that a list has is taken.
_PATIENTS = [_PATIENT, "patient_no", "patient_nr", "patient_number", "case_id", "caseid", "case_no", "case_number"]
_PATIENTS += ["case", "unique_id", "donor_id", "donor", "accession", "specimen_id", "sample_id", "sample", "id"]
_PLACES = [("row", "column"), ("row", "col"), ("position",), ("pos",)]
# These count only if they hold positions.
_NAMES_OF_CORES = ("core", "core_name", "core_id", "coordinate", "well", "spot", "location", "name")
_WEAK_PLACES = [*((name,) for name in _NAMES_OF_CORES), ("y", "x")]
_CONTROL = ("control", "is_control")
_CLASSES = ("label", "expected_label", "class", "tissue", "type", "core_type", "tissue_type", "organ")
# QuPath's own findings on one scan say nothing about the block.
_OF_QUPATH = re.compile(r"x|y|width|height|present|missing(_core)?|image|object_id|object_type|centroid_.*")
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")
_POSITION = re.compile(r"r(\d+)[ _-]?c(\d+)|([a-z]{1,2})[ _.:,-]?(\d+)|(\d+)[ _.:,-]?([a-z]{1,2})", re.IGNORECASE)


@dataclass(frozen=True)
class ListHeader:
    """`patient` and `place` name the columns with the id and with the position. Either may be lacking."""

    row: int
    names: list[str]
    patient: str | None
    place: tuple[str, ...] | None


def as_list_header(row: int, cells: list[str]) -> ListHeader | None:
    names = [name.rstrip(".") for name in header_names(cells)]
    found = set(names) - {""}
    patient = next((name for name in _PATIENTS if name in found), None)
    place = next((place for place in [*_PLACES, *_WEAK_PLACES] if found.issuperset(place)), None)
    all_words = not any(line_number(name) or re.search(r"\d", name) for name in found)
    # Reading half a header as that of a list will say what is lacking.
    is_half = len(found) > 1 and all_words and (patient == _PATIENT or place in _PLACES[:-1])
    return ListHeader(row, names, patient, place) if (patient and place) or is_half else None


def read_list(where: str, header: ListHeader, sheet: Sheet, lines: Sequence[list[str]]) -> TmaMap:
    """`lines` are all rows of the sheet. Raises UsageError."""
    if not header.patient or not header.place:
        lacking = "position, or row and column" if header.patient else _PATIENT
        raise NoMapError(f"{where}: expected a header row with {lacking}, in row {header.row + 1}. Add or rename it.")
    names = [_PATIENT if name == header.patient else name for name in header.names]
    rows = rows_under(where, names, header.row, replace(sheet, rows=lines))
    if header.place in _WEAK_PLACES and not any(_position(row, header.place) for row in rows):
        fix = "Give QuPath's grid to --corrections" if "core_name" in header.place else "Add a column position, like A1"
        raise NoMapError(f"{where}: {' and '.join(header.place)} holds no positions. {fix}.")
    slides: dict[str, list[Row]] = {}
    for row in _punched(rows):
        slides.setdefault(row["slide_id"], []).append(row)
    if "" in slides and len(slides) > 1:
        raise UsageError(f"{slides[''][0].where}: slide_id is empty, while other rows have one. Fill it in.")
    maps = {slide_id: _block(where, rows, header) for slide_id, rows in slides.items() or [("", [])]}
    return maps[""] if "" in maps else TmaMap(slides=maps)


def _punched(rows: list[Row]) -> list[Row]:
    """Raises UsageError for a row that seems to take its id from the row above."""
    patients = (row for row in rows if not is_blank(row[_PATIENT]) and not names_control(row[_PATIENT]))
    of_patients = {text for row in patients for text in row.cells.values() if text}
    for row in (row for row in rows if not row[_PATIENT]):
        words = [text for name, text in row.cells.items() if names_control(text) or name in _CLASSES]
        if shared := [text for text in words if text in of_patients and not is_blank(text)]:
            raise UsageError(
                f"{row.where}: patient_id is empty, but rows with '{shared[0]}' have one elsewhere. Write the id in "
                "every row of a replicate, `control` for a control, or `empty` where no core was punched."
            )
    # A dash beside the tissue that patients have marks a position that was planned and not punched.
    rows = [row for row in rows if _said_outright(row) or _tissue_of_nobody(row) not in of_patients]
    return [row for row in rows if not is_blank(row[_PATIENT]) or _said_control(row)]


def _said_control(row: Row) -> bool | None:
    """What the columns other than the id say; None if nothing."""
    said = _said_outright(row)
    return True if said is None and _tissue_of_nobody(row) else said


def _said_outright(row: Row) -> bool | None:
    said = canonical(row[_CONTROL[0]] or row[_CONTROL[1]])
    if said in _NO:
        return False
    if said in _YES or names_control(said) or any(canonical(row[name]) == "control" for name in ("type", "core_type")):
        return True
    if not is_blank(said):
        raise UsageError(f"{row.where}: control is '{said}'. Write yes or no, or rename the column.")
    return None


def _tissue_of_nobody(row: Row) -> str:
    """What a row without an id says was punched there: a control."""
    if row[_PATIENT].strip("-–— "):
        return ""
    named = [text for text in row.cells.values() if names_control(text)]
    return next(iter([row[name] for name in _CLASSES if not is_blank(row[name])] + named), "")


def _block(where: str, rows: list[Row], header: ListHeader) -> TmaMap:
    assert header.place
    entries = read_entries(row[_PATIENT] for row in rows)
    controls = control_names([entries[row[_PATIENT]].id for row in rows])
    used = {_PATIENT, "slide_id", *header.place, *(name for place in _PLACES for name in place), *_CONTROL}
    if header.place in (("core_name",), ("name",)):
        used |= set(filter(_OF_QUPATH.fullmatch, header.names))
    classes = _column_of_classes(rows, header)
    spots: dict[tuple[int, int], Spot] = {}
    for row in rows:
        entry, said, at = entries[row[_PATIENT]], _said_control(row), _position(row, header.place)
        if at is None:
            raise UsageError(f"{row.where}: {_position_problem(row, header.place)}")
        if said and is_blank(entry.id):
            entry = replace(entry, id=_tissue_of_nobody(row))
        elif classes and not entry.label and not is_blank(row[classes]):
            entry = replace(entry, label=class_name(row[classes]))
        more = {name: text for name, text in row.cells.items() if text and name not in used}
        more |= {name: class_name(more[name]) for name in ("label", "expected_label") if name in more}
        spot = Spot.of(at, entry, entry.id in controls if said is None else said, more, (row.index, 0))
        if spots.setdefault(at, spot) != spot:
            raise UsageError(
                f"{row.where}: row {at[0]}, column {at[1]} stands twice, with other values. Number the positions "
                "through all sectors, and add a slide_id column if the list covers several blocks."
            )
    lines = []
    for axis in (0, 1):
        numbers = sorted({at[axis] for at in spots})
        lines.append(tuple(Line(b, max(0, b - a - 1)) for a, b in pairwise(numbers[:1] + numbers)))
    found = checked_map(where, list(spots.values()), lines[0], lines[1])
    if classes:
        found = replace(found, remarks=(f"The expected labels are those of the column {classes}.", *found.remarks))
    if header.patient != _PATIENT:
        found = replace(found, remarks=(f"The patients are those of the column {header.patient}.", *found.remarks))
    return found


def _column_of_classes(rows: list[Row], header: ListHeader) -> str | None:
    """In a list with no labels, a column such as `Tissue` that says `T` or `Normal`, and not only `Colon`."""
    if {"label", "expected_label"} & set(header.names):
        return None
    return next((name for name in _CLASSES if any(is_class_word(row[name]) for row in rows)), None)


def _position(row: Row, place: tuple[str, ...]) -> tuple[int, int] | None:
    """The letter is the row's, whether it comes first or last."""
    if len(place) == 2:
        parts = [row[name] for name in place]
    elif found := _POSITION.fullmatch(row[place[0]]):
        parts = [part for part in found.groups() if part][:: -1 if found[5] else 1]
    else:
        return None
    first, second = map(line_number, parts)
    if first is None or second is None or (place in _WEAK_PLACES and max(first, second) > MAX_LINES):
        return None
    return first, second


def _position_problem(row: Row, place: tuple[str, ...]) -> str:
    if len(place) == 2:
        values = " and ".join(f"'{row[name]}'" for name in place)
        return f"{' and '.join(place)} are {values}. Write each as the line's whole number or letter."
    return f"{place[0]} is '{row[place[0]]}'. Write the row's letter and the column's number, like A1."
