"""The map of a TMA block, as raypath has understood it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from raypath.errors import SlideError, UsageError
from raypath.io.files import digest
from raypath.tma.map_classes import Entry, is_class_word
from raypath.tma.map_names import MAX_LINES, is_ditto, shape
from raypath.words import count, plain, some

CONTROL_NAME = "control_name"
_RARE_STYLE = 0.15  # of a map's ids
_COMMON_STYLE = 0.7
# A letter or digit that may count the replicates of one patient: `1001a`, `1001-2`; or their blocks: `1001-A2`.
_REPLICATE = re.compile(r"(.*\d)[ _./-]?[a-f]|(.*\d{3}.*)(?:[ _./-][1-6]|[_./-][a-f]\d\d?)", re.IGNORECASE)


class NoMapError(UsageError):
    """A sheet holds something else. Another sheet of its workbook may hold the map."""


@dataclass(frozen=True)
class Line:
    """A row or column of a map that holds cores."""

    number: int  # from its header, or else counted from 1
    blanks_before: int  # the blank lines since the last one with cores


@dataclass(frozen=True)
class Spot:
    """One punched position, by the numbers of its row and column in the map."""

    row: int
    column: int
    control: bool
    columns: tuple[tuple[str, str], ...]  # patient_id, or a control's name, and whatever else the map says of it
    cell: tuple[int, int] = field(default=(0, 0), compare=False, repr=False)  # in the file, from 0; in a list, (row, 0)

    @classmethod
    def of(
        cls, at: tuple[int, int], entry: Entry, control: bool, more: Mapping[str, str], cell: tuple[int, int]
    ) -> "Spot":
        """`more` are further columns, which a control does not get."""
        if control:
            return cls(*at, True, ((CONTROL_NAME, entry.id),) if entry.id else (), cell)
        said = {"expected_label": entry.label, "map_note": entry.note} | dict(more)
        return cls(*at, False, (("patient_id", entry.id), *sorted(item for item in said.items() if item[1])), cell)

    @property
    def patient_id(self) -> str | None:
        return dict(self.columns).get("patient_id")


@dataclass(frozen=True)
class LeftOut:
    """A cell with text that stands for no core."""

    cell: str  # such as B3
    text: str
    reason: str


@dataclass(frozen=True)
class TmaMap:
    """The positions of one block, and its lines that hold any, in the order drawn; or one such map for each slide."""

    spots: tuple[Spot, ...] = ()
    rows: tuple[Line, ...] = ()
    columns: tuple[Line, ...] = ()
    slides: dict[str, "TmaMap"] = field(default_factory=dict)
    unplaced: tuple[str, ...] = ()  # cells that may stand for a core, but lie outside the grid as it was read
    # These say how the map was read, and change no result.
    left_out: tuple[LeftOut, ...] = field(default=(), compare=False, repr=False)
    remarks: tuple[str, ...] = field(default=(), compare=False, repr=False)
    path: str = field(default="", compare=False, repr=False)
    sheet: str = field(default="", compare=False, repr=False)
    reading: int = field(default=0, compare=False, repr=False)  # which of the file's `readings` holds it
    header_row: int | None = field(default=None, compare=False, repr=False)  # of a list, from 0

    @property
    def mark(self) -> str:
        """Changes with who is where, and not with the file's name, form or other columns."""
        return digest([[(spot.row, spot.column, spot.patient_id) for spot in self.spots], self.rows, self.columns])[:6]

    @property
    def title(self) -> str:
        return f"{self.path}, sheet {self.sheet}" if self.sheet else self.path

    def for_slide(self, slide_id: str) -> "TmaMap":
        """The map of this slide. Raises SlideError if the list names slides and not this one."""
        if self.slides and slide_id not in self.slides:
            raise SlideError(
                f"{self.path}: no row has the slide_id '{slide_id}'; it has {some(self.slides)}. Add the slide's "
                "rows, or remove the slide_id column if the map holds for every slide."
            )
        return self.slides.get(slide_id, self)


def checked_map(where: str, spots: Sequence[Spot], rows: tuple[Line, ...], columns: tuple[Line, ...]) -> TmaMap:
    """With remarks on what was decided by the look of a cell. Raises UsageError."""
    ids = Counter(spot.patient_id for spot in spots if spot.patient_id)
    controls = Counter(name for spot in spots if spot.control for _, name in spot.columns)
    if 4 * sum(times for name, times in (ids + controls).items() if is_class_word(name)) > len(spots):
        raise NoMapError(f"{where}: its cells hold classes, not ids. Write each core's patient in its cell: `P17 T`.")
    if not ids:
        raise NoMapError(f"{where}: the map names no patient. Fill in the patient ids.")
    for text in sorted(ids):
        if is_ditto(text):
            raise UsageError(
                f"{where}: the patient id {text} has no letter or digit, or is a word for ditto. "
                "If it means the same as its neighbour, write that id out."
            )
        if text == "0" and "1" not in ids:
            raise UsageError(f"{where}: the patient id 0 may stand for an empty position. Leave such cells empty.")
    height, width = extent(rows), extent(columns)
    if max(height, width) > MAX_LINES:
        raise UsageError(
            f"{where}: the map has {height:,} rows and {width:,} columns, and the limit is {MAX_LINES} of each. "
            "Give one block, numbered by line; a list needs the columns patient_id and position."
        )
    unusual = _unlike_the_rest(ids)
    remarks = [f"Taken for controls: {some(controls, 8)}."] if controls else []
    remarks += [f"Taken for patients, though unlike the other ids: {some(unusual)}."] if unusual else []
    if twins := _nearly_the_same(ids):
        remarks.append(f"Taken for different patients: {some(twins)}. If they are one, give them the same id.")
    if noted := [spot for spot in spots if "map_note" in dict(spot.columns)]:
        example = f"'{dict(noted[0].columns)['map_note']}' after {noted[0].patient_id}"
        remarks.append(f"Text after {count(len(noted), 'id')} is kept apart in map_note, such as {example}.")
    in_order = tuple(sorted(spots, key=lambda spot: (spot.row, spot.column)))
    return TmaMap(in_order, rows, columns, remarks=tuple(remarks))


def _unlike_the_rest(ids: Collection[str]) -> list[str]:
    """Ids of a rare style; or with other letters than most have, as the cell line `MCF7` among `H1001`."""
    letters = {text: "".join(filter(str.isalpha, text)).casefold() for text in ids}
    styles = Counter(map(shape, ids))
    usual, times = Counter(letters.values()).most_common(1)[0]
    has_usual = times > _COMMON_STYLE * len(ids)
    return [
        text for text in ids if styles[shape(text)] < _RARE_STYLE * len(ids) or (has_usual and letters[text] != usual)
    ]


def _nearly_the_same(ids: Collection[str]) -> list[str]:
    """Pairs of patients whose ids differ only in punctuation, or in what may be the number of a replicate."""
    groups: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for text in ids:
        stem = found[1] or found[2] if (found := _REPLICATE.fullmatch(text)) else text
        parts = tuple(re.findall(r"\d+|[^\W\d_]+", stem.casefold()))
        groups[parts].setdefault(plain(text), text)
    return [" and ".join(list(group.values())[:2]) for group in groups.values() if len(group) > 1]


def extent(lines: tuple[Line, ...]) -> int:
    """How many lines there are from the first with a core to the last."""
    return abs(lines[-1].number - lines[0].number) + 1
