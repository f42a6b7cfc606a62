"""Find the headers of a map's grid. That of axis 0 is a row, which numbers the columns; that of axis 1 a column."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from raypath.errors import UsageError
from raypath.tma.map_names import has_digit, is_blank, line_number, shape
from raypath.tma.map_sheet import Cells, Remains, lines_of
from raypath.words import some

Family = tuple[str, bool]  # a header cell's prefix, and whether it has letters in place of a number

HEADER = "a header"  # why such a cell is left out
_LABEL = re.compile(
    r"(?:([^\W\d_]{3,})[ ._]*(?=\d)|([^\W\d_]{3,})[ ._]+|([rcxy])(?=\d))?(\w+)(?:[.,]0*|:)?", re.IGNORECASE
)
_DECORATED = re.compile(r"[(\[#第]? ?(\d+|[A-Za-z])(?:[)\]]|st|nd|rd|th|[º°列行排])?")  # `(1)`, `a)`, `2nd`
_LINE_WORDS = frozenset({"", "r", "c", "x", "y", "row", "col", "column"})
_MEASURE = re.compile(r"([-+]?\d+(?:[.,]\d+)?) ?(?:[µμu]m|mm)?")
_ROMAN = re.compile(r"(X{0,3})(IX|IV|V?I{0,3})\.?", re.IGNORECASE)
_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_FAR = 50  # numbers this far apart are not of one series


@dataclass(frozen=True)
class Header:
    """`numbers` is by the index of each line that it heads. One that `counts_from_one` needs less proof."""

    line: int
    numbers: dict[int, int]
    family: Family | None = None
    counts_from_one: bool = False


def label_of(text: str) -> tuple[Family, int] | None:
    """The family and the number of a cell such as `3`, `C`, `R3` or `Row C`."""
    bare = _DECORATED.fullmatch(text) if not text.isalpha() else None
    found = _LABEL.fullmatch(bare[1] if bare else text)
    if not found or (number := line_number(found[4])) is None:
        return None
    return ((found[1] or found[2] or found[3] or "").casefold(), found[4].isalpha()), number


def as_sequence(line: dict[int, str], index: int = 0) -> Header | None:
    """The line as a header, if it counts up or down. It may start again in each sector."""
    labels = {at: label_of(text) for at, text in line.items()}
    romans = {at: (("roman", True), number) if (number := _roman(text)) else None for at, text in line.items()}
    return _counting(labels, index) or _counting(romans, index) or _measuring(line, index)


def _counting(labels: dict[int, tuple[Family, int] | None], index: int) -> Header | None:
    families = Counter(label[0] for label in reversed(labels.values()) if label)
    if not families:
        return None
    family = families.most_common(1)[0][0]
    numbers = {at: label[1] for at, label in labels.items() if label and label[0] == family}
    if len(numbers) < 2 or labels.keys() - numbers.keys() - {min(labels), max(labels)}:  # such as `Controls`
        return None
    for order in (list(numbers), list(numbers)[::-1]):
        first = numbers[order[0]]
        steps = [
            numbers[b] - numbers[a] in (1, abs(b - a))
            or (numbers[b] == first and numbers[a] > first)
            or (family[1] and (numbers[a], numbers[b]) in ((8, 10), (14, 16)))  # I and O look like digits
            for a, b in pairwise(order)
        ]
        if all(steps):
            return Header(index, numbers, family, first <= 1 and family[0] in (*_LINE_WORDS, "roman"))
    return None


def _measuring(line: dict[int, str], index: int) -> Header | None:
    """An arrayer's coordinates, such as 0, 1500, 3000."""
    found = {at: _MEASURE.fullmatch(text) for at, text in line.items()}
    values = {at: float(match[1].replace(",", ".")) for at, match in found.items() if match}
    if len(values) < 2 or found.keys() - values.keys() - {min(found)}:
        return None
    steps = [b - a for a, b in pairwise(values.values())]
    if min(steps) * max(steps) <= 0:
        return None
    return Header(index, {at: number for number, at in enumerate(values, 1)})


def _roman(text: str) -> int:
    found = _ROMAN.fullmatch(text)
    return 10 * len(found[1]) + _UNITS.index(found[2].upper()) if found else 0


def find_headers(sheet: Remains) -> list[Header | None]:
    """The header row and the header column. Raises UsageError where a line could as well be ids."""
    cells = sheet.cells
    top = _find(cells, 0)
    below = {at: text for at, text in cells.items() if not top or at[0] > top.line}
    is_at_the_foot = top and 2 * len(below) < sum(at[0] < top.line for at in cells)
    left = _find({at: cells[at] for at in cells if at[0] < top.line} if top and is_at_the_foot else below, 1)
    if top and left and _frame_the_ids(cells, top, left):
        return [Header(top.line, _beyond(top, left), top.family), left]
    top = top if top and _is_no_ids(sheet, top, 0) else None
    left = left if top else _find(cells, 1)
    headers = [top, left if left and _is_no_ids(sheet, left, 1) else None]
    for axis, other in ((0, headers[1]), (1, top)):
        if other and not headers[axis]:
            headers[axis] = _of_words(sheet, other, axis)
    return headers


def _beyond(header: Header, other: Header) -> dict[int, int]:
    """Less a number in the corner, where the other header begins."""
    return {at: number for at, number in header.numbers.items() if at != other.line}


def _find(cells: Cells, axis: int) -> Header | None:
    """The first long line, or else the last, if it is a sequence."""
    lines = lines_of(cells, axis)
    longest = max(map(len, lines.values()), default=0)
    long = [index for index, line in lines.items() if 2 * len(line) > longest]
    if len(long) < 2:  # a form that is only partly filled in has no long line but its header
        only = as_sequence(lines[long[0]], long[0]) if len(lines) > 2 else None
        return only if only and only.counts_from_one else None
    first, last = (as_sequence(lines[index], index) for index in (long[0], long[-1]))
    last = last if last and last.counts_from_one else None
    return first if first and (first.counts_from_one or not last) else last


def _frame_the_ids(cells: Cells, top: Header, left: Header) -> bool:
    """Two sequences around a free corner are headers, unless the ids between them go on with their numbers."""
    if top.counts_from_one and left.counts_from_one:
        return min(top.numbers) > left.line
    body = [text for at, text in cells.items() if at[0] > top.line and at[1] > left.line and not is_blank(text)]
    edges = [[cells[top.line, at] for at in _beyond(top, left)], [cells[at, left.line] for at in left.numbers]]
    return min(top.numbers) >= left.line and all(edge and _stands_out(edge, body) for edge in edges)


def _stands_out(header: list[str], body: list[str]) -> bool:
    """Whether a sequence is plainly no part of the ids' series."""
    alike = [text for text in body if shape(text) in set(map(shape, header))]
    if 2 * len(alike) < len(body):
        return True
    if not all(text.isdigit() for text in header):
        return False
    ours, theirs = ([int(text) for text in texts if text.isdigit()] for texts in (header, alike))
    is_round = all(number % _FAR == 0 for number in ours) and not all(number % 10 == 0 for number in theirs)
    return is_round or (set(map(len, header)).isdisjoint(map(len, alike)) and min(theirs) > max(ours) + _FAR)


def _is_no_ids(sheet: Remains, header: Header, axis: int) -> bool:
    """Whether a sequence that has no partner is a header, and not the ids of patients who are numbered in order."""
    lines = lines_of(sheet.cells, axis)
    texts = [lines[header.line][at] for at in header.numbers]
    others = [line for line in lines.values() if not _repeats(line, header)]
    rest = [text for line in others for text in line.values() if not is_blank(text)]
    if not header.counts_from_one:
        if not rest or not _stands_out(texts, rest):
            return False
        if not any(map(has_digit, texts)) or max(map(len, texts)) <= 2:
            return True
        if not header.family or header.family[0]:  # such as a row of ids in another style
            return False
    elif all(re.fullmatch(r"[A-Za-z]\d+|\d{3,}", text) for text in texts):
        return False  # C1, C2 and 001, 002 are ids unless the other axis has headers too
    else:
        alike = [label[1] for label in map(label_of, rest) if label and label[0] == header.family]
        highest = max(header.numbers.values())
        if 2 * len(alike) < len(rest) or (alike and min(alike) > highest + _FAR):
            return True
        if not alike or min(alike) == highest + 1:
            return False
    raise UsageError(
        f"{sheet.where}: {sheet.name(axis, header.line)} ({some(texts, 3)}) could be {('column', 'row')[axis]} "
        "headers or patient ids. Give the grid both row and column headers, or save it as a list."
    )


def _repeats(line: dict[int, str], header: Header) -> bool:
    other = as_sequence(line)
    return bool(other and other.family == header.family and other.numbers.items() <= header.numbers.items())


def _of_words(sheet: Remains, other: Header, axis: int) -> Header | None:
    """A full line before the other header begins, such as `Tumour, Tumour, Normal`. Raises UsageError for a slip."""
    lines = lines_of(sheet.cells, axis)
    index, line = next(iter(lines.items()))
    if index >= min(other.numbers):
        return None
    line = {at: text for at, text in line.items() if at != other.line}
    labels = [label for text in line.values() if not is_blank(text) and (label := label_of(text))]
    small = sum(number <= 2 * len(line) for family, number in labels if family[0] in _LINE_WORDS)
    if (counted := as_sequence(line)) and counted.counts_from_one:
        unnumbered = {at[1 - axis] for at in sheet.cells} - line.keys() - {other.line}
        if between := sorted(at for at in unnumbered if at > min(line)):
            texts = lines_of(sheet.cells, 1 - axis)[between[0]].values()
            raise UsageError(
                f"{sheet.where}: {sheet.name(1 - axis, between[0])} ({some(texts, 3)}) has no header in "
                f"{sheet.name(axis, index)}, so it may hold cores or notes. Give every line of cores a header. "
                "To record more than a core's id and class, give the map as a list."
            )
    if 2 * small > max(2, len(line)):
        raise UsageError(
            f"{sheet.where}: {sheet.name(axis, index)} ({some(line.values())}) looks like headers, but does not "
            "count 1, 2, 3 or A, B, C. Correct the headers."
        )
    body = {at: text for at, text in sheet.cells.items() if at[axis] != index and at[1 - axis] != other.line}
    is_full = line.keys() >= {at[1 - axis] for at in body}
    if is_full and _stands_out(list(line.values()), list(body.values())):
        return Header(index, {at: number for number, at in enumerate(line, 1)})
    return None


def remove_second_header(sheet: Remains, other: Header, axis: int) -> None:
    """A sequence, such as an arrayer's coordinates, between a header and the first line that `other` numbers."""
    for index, line in lines_of(sheet.cells, axis).items():
        if index >= min(other.numbers):
            return
        body = [text for at, text in sheet.cells.items() if at[axis] in other.numbers and not is_blank(text)]
        if body and as_sequence(line) and _stands_out(list(line.values()), body):
            sheet.leave_out_lines(axis, [index], HEADER)


def remove_header(sheet: Remains, header: Header, axis: int) -> None:
    """Take out a header and its repeats before later sectors, and leave out what lies beyond it."""
    lines = lines_of(sheet.cells, axis)
    before, after = (sum(len(lines[index]) for index in lines if side * (index - header.line) > 0) for side in (-1, 1))
    inside = {index for index in lines if (index > header.line if after >= before else index < header.line)}
    headers = {header.line}
    for index in (index for index in sorted(inside) if header.family and _repeats(lines[index], header)):
        others = [label_of(text) for at, text in sheet.cells.items() if at[axis] in inside - headers - {index}]
        if 2 * sum(label is not None and label[0] == header.family for label in others) < len(others):
            headers.add(index)
    sheet.leave_out_lines(axis, headers, HEADER)
    sheet.leave_out_lines(axis, lines.keys() - inside, "outside the headers")
