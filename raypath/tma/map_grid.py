"""Find the ids in a map that is drawn as a grid, among its titles, headers and legends."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from raypath.errors import UsageError
from raypath.tma.map_names import is_blank, line_number, names_control, shape
from raypath.words import some

Cells = dict[tuple[int, int], str]  # the cells with text, by row and column of the sheet
Places = dict[tuple[int, int], tuple[int, int]]  # the cell of the sheet, by row and column of the map

_HEADER = re.compile(r"(?:(row|column|col)[ ._]*|([rcxy])(?=\d))?(\w+)(?:[.,]0*|:)?", re.IGNORECASE)
_ASIDE = re.compile(r"(remark|comment|note|total)s?:?", re.IGNORECASE)
_CAPTION = re.compile(r"(tma|block|map|sector|sektor|quadrant|array|slide|legend|notes?|date)(?![a-z])|.*[:=#]", re.I)


@dataclass(frozen=True)
class Line:
    """A row or column of a map that holds cores."""

    number: int  # from its header, or else counted from 1
    blanks_before: int  # the blank lines since the last one with cores


@dataclass(frozen=True)
class Grid:
    places: Places  # of the cells with ids
    rows: tuple[Line, ...]
    columns: tuple[Line, ...]
    unplaced: Cells  # left out, though they may stand for cores


@dataclass(frozen=True)
class _Header:
    line: int
    numbers: dict[int, int]
    family: tuple[str, bool]


def read_grid(path: Path, cells: Cells) -> Grid:
    """Raises UsageError if in doubt."""
    everything = _without_asides(cells)
    cells = _without_captions(everything, 0)
    top = _find_header(cells, 0)
    left = _find_header({at: text for at, text in cells.items() if not top or at[0] > top.line}, 1)
    headers: list[_Header | None]
    if top and left and min(top.numbers) > left.line:
        headers = [top, left]  # two sequences around a free corner are no ids
    else:
        top = top if top and _is_no_ids(path, cells, top, 0) else None
        left = left if top else _find_header(cells, 1)
        headers = [top, left if left and _is_no_ids(path, cells, left, 1) else None]
    for axis, header in enumerate(headers):
        if not header and (other := headers[1 - axis]):
            _check_no_broken_header(path, cells, other, axis)
    for axis, header in enumerate(headers):
        if header:
            cells = _without_header(cells, header, axis)
    cells = _without_captions(_without_captions(cells, 0), 1)
    ids = {at: text for at, text in cells.items() if not is_blank(text)}
    if not ids:
        return Grid({}, (), (), {})
    rows, columns = (_number_lines(ids, cells, headers[1 - axis], axis) for axis in (0, 1))
    numbered = {(rows[row].number, columns[column].number): (row, column) for row, column in ids}
    left_out = {at: text for at, text in everything.items() if at not in cells and not is_blank(text)}
    return Grid(numbered, tuple(rows.values()), tuple(columns.values()), _may_be_cores(left_out, ids))


def _may_be_cores(left_out: Cells, ids: Cells) -> Cells:
    """Of the cells that were taken for captions or headers: those like an id or a control."""
    shapes = {shape(text) for text in ids.values()} - {"9", "a"}
    found: Cells = {}
    for row, line in _lines(left_out, 0).items():
        if not any(_CAPTION.match(text) for text in line.values()):
            like = (
                at for at, text in line.items() if names_control(text) or (shape(text) in shapes and not _label(text))
            )
            found |= {(row, column): line[column] for column in like}
    return found


def _lines(cells: Cells, axis: int) -> dict[int, dict[int, str]]:
    lines: dict[int, dict[int, str]] = {}
    for at in sorted(cells, key=lambda at: (at[axis], at[1 - axis])):
        lines.setdefault(at[axis], {})[at[1 - axis]] = cells[at]
    return lines


def _without_asides(cells: Cells) -> Cells:
    """Drop a last row or column that is headed `Remarks`, `Total` or the like."""
    for axis in (0, 1):
        last = max((at[axis] for at in cells), default=0)
        if _ASIDE.fullmatch(next((text for at, text in cells.items() if at[axis] == last), "")):
            cells = {at: text for at, text in cells.items() if at[axis] != last}
    return cells


def _without_captions(cells: Cells, axis: int) -> Cells:
    """Drop titles, names of sectors and legends: lines of words that are unlike the ids."""
    lines = _lines(cells, axis)
    longest = max(map(len, lines.values()), default=0)
    body = [text for line in lines.values() if 2 * len(line) > longest for text in line.values() if not is_blank(text)]
    shapes = {one for one, times in Counter(map(shape, body)).items() if times > 0.15 * len(body)}
    ids_like_captions = sum(bool(_CAPTION.match(text)) for text in body) > 0.3 * len(body)

    def is_caption(line: dict[int, str], *, outer: bool) -> bool:
        texts = [text for text in line.values() if not is_blank(text) and not names_control(text)]
        named = [not ids_like_captions and bool(_CAPTION.match(text)) for text in texts]
        foreign = [shape(text) not in shapes for text in texts]
        if not texts or not outer or _sequence(line):
            return bool(texts) and all(named)
        words = any(" " in text or (len(text) > 3 and text.isalpha()) for text in texts)
        short = 2 * len(line) <= longest or len(line) == 1
        return (named[0] and (short or all(foreign) or len(line) == 2)) or (len(line) == 1 and words and all(foreign))

    dropped = {index for index, line in lines.items() if is_caption(line, outer=False)}
    for order in (list(lines), list(lines)[::-1]):
        for index in order:
            if not is_caption(lines[index], outer=True):
                break
            dropped.add(index)
    return {at: text for at, text in cells.items() if at[axis] not in dropped}


def _label(text: str) -> tuple[tuple[str, bool], int] | None:
    """The family of a header cell (its prefix, and whether it is a letter) and its number."""
    found = _HEADER.fullmatch(text)
    if not found or (number := line_number(found[3])) is None:
        return None
    return ((found[1] or found[2] or "").casefold(), found[3].isalpha()), number


def _sequence(line: dict[int, str], index: int = 0) -> _Header | None:
    """The line as a header, if it counts up from 1 or A, or down to it. It may start again in each sector."""
    labels = {at: _label(text) for at, text in line.items()}
    last = next((label for label in reversed(labels.values()) if label), None)
    if last is None:
        return None
    numbers = {at: label[1] for at, label in labels.items() if label and label[0] == last[0]}
    if len(numbers) < 2 or labels.keys() - numbers.keys() - {min(labels), max(labels)}:  # such as `Controls`
        return None
    for order in (list(numbers), list(numbers)[::-1]):
        first = numbers[order[0]]
        steps = [
            numbers[b] - numbers[a] in (1, abs(b - a))
            or (numbers[b] == first and numbers[a] > first)
            or (last[0][1] and (numbers[a], numbers[b]) in ((8, 10), (14, 16)))  # I and O look like digits
            for a, b in pairwise(order)
        ]
        if first <= 1 and all(steps):
            return _Header(index, numbers, last[0])
    return None


def _find_header(cells: Cells, axis: int) -> _Header | None:
    """The first long line, or else the last, if it is a sequence."""
    lines = _lines(cells, axis)
    longest = max(map(len, lines.values()), default=0)
    long = [index for index, line in lines.items() if 2 * len(line) > longest]
    for index in long[:1] + long[-1:] if len(long) > 1 else []:
        if header := _sequence(lines[index], index):
            return header
    return None


def _is_no_ids(path: Path, cells: Cells, header: _Header, axis: int) -> bool:
    """Whether a sequence is a header, and not the ids of patients who are numbered from 1."""
    if len(header.family[0]) == 1:  # C1, C2, ... are ids unless the other axis has headers too
        return False
    texts = _lines(cells, axis)[header.line]
    if all(len(texts[at]) > 2 and texts[at].isdigit() for at in header.numbers):  # 001, 002, ...
        return False
    rest = [
        _label(text)
        for line in _lines(cells, axis).values()
        if not ((other := _sequence(line)) and other.numbers == header.numbers)
        for text in line.values()
        if not is_blank(text)
    ]
    alike = {label[1] for label in rest if label and label[0] == header.family}
    if 2 * sum(label is not None and label[0] == header.family for label in rest) < len(rest):
        return True
    highest = max(header.numbers.values())
    if not alike or min(alike) == highest + 1:
        return False
    if min(alike) > highest + 50:
        return True
    what, other_lines = ("row", "column") if axis == 0 else ("column", "row")
    raise UsageError(
        f"{path}: {what} {header.line + 1} ({some(_lines(cells, axis)[header.line].values(), 3)}) could be "
        f"{other_lines} headers or patient ids. Give the grid both row and column headers, or save it as a list."
    )


def _check_no_broken_header(path: Path, cells: Cells, other: _Header, axis: int) -> None:
    """A line of small numbers or letters before the other header begins is a header with a slip in it."""
    index, line = next(iter(_lines(cells, axis).items()))
    labels = [label for text in line.values() if not is_blank(text) and (label := _label(text))]
    if index < min(other.numbers) and 2 * sum(number <= 2 * len(line) for _, number in labels) > max(2, len(line)):
        raise UsageError(
            f"{path}: {('row', 'column')[axis]} {index + 1} ({some(line.values())}) looks like headers, but does not "
            "count 1, 2, 3 or A, B, C. Correct the headers."
        )


def _without_header(cells: Cells, header: _Header, axis: int) -> Cells:
    """Drop a header, what lies beyond it, and its repeats before later sectors."""
    lines = _lines(cells, axis)
    before, after = (sum(len(lines[index]) for index in lines if side * (index - header.line) > 0) for side in (-1, 1))
    kept = {index for index in lines if (index > header.line if after >= before else index < header.line)}
    for index in sorted(kept):
        repeat = _sequence(lines[index])
        if not repeat or repeat.family != header.family or not repeat.numbers.items() <= header.numbers.items():
            continue
        others = [_label(text) for at, text in cells.items() if at[axis] in kept - {index}]
        if 2 * sum(label is not None and label[0] == header.family for label in others) < len(others):
            kept.remove(index)
    return {at: text for at, text in cells.items() if at[axis] in kept}


def _number_lines(ids: Cells, cells: Cells, header: _Header | None, axis: int) -> dict[int, Line]:
    filled = sorted({at[axis] for at in ids})
    # A sheet may have a blank line after every line, for looks.
    stride = min((b - a for a, b in pairwise(filled)), default=1) if len(filled) > 2 else 1
    blanks = [0, *(-(-(b - a) // stride) - 1 for a, b in pairwise(filled))]
    numbers = [(filled[0] - min(at[axis] for at in cells)) // stride + 1]
    for blank in blanks[1:]:
        numbers.append(numbers[-1] + blank + 1)
    if header:
        known = list(header.numbers.values())
        sign = 1 if known[-1] > known[0] else -1
        nearest = [min(header.numbers, key=lambda at: abs(at - index)) for index in filled]
        given = [header.numbers[at] + sign * (index - at) for index, at in zip(filled, nearest, strict=True)]
        if min(given) >= 0 and all(sign * (b - a) > 0 for a, b in pairwise(given)):
            numbers = given
    return {index: Line(number, blank) for index, number, blank in zip(filled, numbers, blanks, strict=True)}
