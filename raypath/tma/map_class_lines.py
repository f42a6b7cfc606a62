"""Classes that a grid gives in cells of their own: beside or under each id, or at the head of a line.

Axis 0 counts rows and axis 1 counts columns.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from raypath.tma.map_classes import MOST_CLASSES, class_name, is_class_word
from raypath.tma.map_headers import HEADER, Header, as_sequence
from raypath.tma.map_names import has_digit, is_blank, shape
from raypath.tma.map_sheet import At, Cells, Remains, cell_at, lines_of

Merged = Sequence[tuple[range, range]]

_LONGEST_CLASS = 30  # characters
_GRADE = re.compile(r"[GTN][0-4]")


def _ids(cells: Cells) -> set[At]:
    """The cells in the style that has the most distinct texts."""
    distinct = defaultdict(set)
    for text in filter(has_digit, cells.values()):
        distinct[shape(text)].add(text)
    if not distinct:
        return set()
    # Numbers may be headers or grades, so they are the ids only where nothing else is.
    style = max(distinct, key=lambda one: len(distinct[one]) * (0.3 if one == "9" else 1))
    # `G2` is a grade among `H1001`, and an id among `G11`.
    others = [text for text in distinct[style] if not _GRADE.fullmatch(text)]
    long_ids = 2 * sum(len(text) > 3 for text in others) > len(others)
    return {at for at, text in cells.items() if shape(text) == style and not (long_ids and _GRADE.fullmatch(text))}


def _spread(cells: Cells, merged: Merged, axis: int) -> Cells:
    """With the text of each merged cell repeated along its line."""
    spread = dict(cells)
    for span in merged:
        if text := cells.get((span[0][0], span[1][0])):
            spread |= {cell_at(axis, span[axis][0], along): text for along in span[1 - axis]}
    return spread


def take_classes_ahead(sheet: Remains, merged: Merged, axis: int) -> Cells:
    """The class of each cell, where one line before the ids has a class for all that follow: `T, T, N`."""
    cells = _spread(sheet.cells, merged, axis)
    ids = _ids(cells)
    for one in (0, 1):
        sequences = (as_sequence(line, index) for index, line in lines_of(cells, one).items())
        headers = {found.line for found in sequences if found and found.counts_from_one}
        ids = {at for at in ids if at[one] not in headers}
    indices, places = {at[axis] for at in ids}, {at[1 - axis] for at in ids}
    if len(places) < 2:
        return {}
    among_ids = range(min(indices), max(indices) + 1)
    if any(is_class_word(text) for at, text in cells.items() if at[axis] in among_ids and at[1 - axis] in places):
        return {}
    for index, line in lines_of(cells, axis).items():
        if index >= among_ids.start:
            break
        # A line of one word, such as `Normal`, may as well be controls.
        names = {class_name(line.get(along, "")) for along in places}
        if len(names) > 1 and all(map(is_class_word, names)):
            sheet.leave_out_lines(axis, [index], HEADER)
            sheet.close_up(axis, [index])
            return {at: class_name(line[at[1 - axis]]) for at in cells if at[1 - axis] in places}
    return {}


def take_classes_beside(sheet: Remains, merged: Merged) -> Cells:
    """The class of each id, where every other line holds those. Such lines are then no part of the grid."""
    spread = [_spread(sheet.cells, merged, axis) for axis in (0, 1)]
    found = (_classes_on_one_side(spread[axis], axis, side) for side, axis in product((1, -1), (1, 0)))
    axis, side, lines = max(found, key=lambda one: len(one[2]))
    classes = {}
    for index, line in lines_of(spread[axis], axis).items():
        for along, text in line.items() if index in lines else ():
            if (beside := cell_at(axis, index - side, along)) in spread[axis] and not is_blank(text):
                classes[beside] = class_name(text)
                sheet.cells.pop(cell_at(axis, index, along), None)
    sheet.leave_out_lines(axis, lines, "a class without an id")
    if lines:  # a line of controls has its line of classes too, though that is empty
        filled = {at[axis] for at in sheet.cells}
        sheet.close_up(axis, lines | {index + side for index in filled} - filled)
    return classes


def _classes_on_one_side(cells: Cells, axis: int, side: int) -> tuple[int, int, set[int]]:
    """The lines whose cells are the classes of the ids in the line before (`side` 1) or after (-1), if any."""
    ids, lines, words = _ids(cells), set(), []
    for index, line in lines_of(cells, axis).items():
        filled = {along: text for along, text in line.items() if not is_blank(text)}
        beside = [
            text
            for along, text in filled.items()
            if cell_at(axis, index - side, along) in ids and cell_at(axis, index, along) not in ids
        ]
        is_header = bool((sequence := as_sequence(filled)) and sequence.counts_from_one and len(filled) > 2)
        if 3 * len(beside) > 2 * len(filled) and max(map(len, beside)) <= _LONGEST_CLASS and not is_header:
            lines.add(index)
            words += beside
    names = set(map(class_name, words))
    is_the_style = len(lines) > 1 and 2 * len(words) >= len(ids) and len(names) <= min(MOST_CLASSES, len(words) / 2)
    return axis, side, lines if is_the_style else set()


def classes_in_headers(sheet: Remains, headers: list[Header | None]) -> Cells:
    """Where lines are headed `Tumour` and `Normal`, or `T1`, `T2` and `N`."""
    classes: Cells = {}
    for axis, header in enumerate(headers):
        if header and not header.family:
            names = {along: class_name(sheet.cells[cell_at(axis, header.line, along)]) for along in header.numbers}
            if any(map(is_class_word, names.values())):
                classes |= {at: names[at[1 - axis]] for at in sheet.cells if at[1 - axis] in names}
    return classes
