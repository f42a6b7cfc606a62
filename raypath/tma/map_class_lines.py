"""Classes that a grid gives in cells of their own: beside or under each id, or at the head of a line.

Axis 0 counts rows and axis 1 counts columns.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import product

from raypath.tma.map_classes import MOST_CLASSES, are_blocks, class_name, is_class_word
from raypath.tma.map_headers import HEADER, Header, as_sequence, label_of
from raypath.tma.map_names import has_digit, is_blank, names_control, shape
from raypath.tma.map_sheet import At, Cells, Remains, cell_at, lines_of
from raypath.words import canonical, some

Merged = Sequence[tuple[range, range]]

HOW_TO_CLASS = "For classes, write each beside its id."
_LONGEST_CLASS = 30  # characters
_MOST_LAYERS = 4  # lines that describe one line of ids
_COUNTER = re.compile(r"[A-Za-z]?\d{1,3}")  # a core's position or running number
_ACCESSION = re.compile(r"(?=.{5}).*\d{3}")  # an id as long as an archive's, such as H1001
_GRADE_OR_BLOCK = re.compile(r"[GTN][0-4]|[A-F]\d")
_SAY_CONTROL = ("control", "ctrl", "marker")


def _ids(cells: Cells) -> set[At]:
    """The cells in the style that has the most distinct texts."""
    texts = list(filter(has_digit, cells.values()))
    # Where each core has a line for its position, number or size, those differ more often than the ids do.
    accessions = list(filter(_ACCESSION.match, texts))
    others_by_style = Counter(shape(text) for text in texts if not _ACCESSION.match(text))
    has_accessions = 3 * len(accessions) > 2 * max(others_by_style.values(), default=0)
    distinct = defaultdict(set)
    for text in accessions if has_accessions else texts:
        distinct[shape(text)].add(text)
    if not distinct:
        return set()
    # Numbers may be headers or grades, so they are the ids only where nothing else is.
    style = max(distinct, key=lambda one: len(distinct[one]) * (0.3 if one == "9" else 1))
    # `G2` is a grade among `H1001`, and an id among `G11`.
    others = [text for text in distinct[style] if not _GRADE_OR_BLOCK.fullmatch(text)]
    long_ids = 2 * sum(len(text) > 3 for text in others) > len(others)
    in_style = {at for at, text in cells.items() if shape(text) == style}
    return {at for at in in_style if not (long_ids and _GRADE_OR_BLOCK.fullmatch(cells[at]))}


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
        words = {along: line.get(along, "") for along in places}
        names = set(map(class_name, words.values()))
        is_known = len(names) > 1 and all(map(is_class_word, names))
        # Other words may name controls, unless they recur or lack the number that the lines of cores have.
        is_set_apart = len(names) < len(places) or _is_numbered(cells, axis, among_ids.start, min(places))
        is_set_apart &= not _is_numbered(cells, axis, index, min(places))
        if is_known or (is_set_apart and _follow_replicates(words, cells, ids, axis)):
            if not is_known:
                sheet.remarks.append(f"Taken for classes, and not for cores: {some(dict.fromkeys(line.values()))}.")
            sheet.leave_out_lines(axis, [index], HEADER)
            sheet.close_up(axis, [index])
            return {at: class_name(line[at[1 - axis]]) for at in cells if at[1 - axis] in places}
    return {}


def _is_numbered(cells: Cells, axis: int, line: int, first_place: int) -> bool:
    """Whether a line has a header, such as `A`, before its first position."""
    return any(label_of(cells.get(cell_at(axis, line, along), "")) for along in range(first_place))


def _follow_replicates(words: dict[int, str], cells: Cells, ids: set[At], axis: int) -> bool:
    """Whether most patients have their cores under the same different words, as under `Center, Front, Mucosa`."""
    if any(is_blank(word) or has_digit(word) or len(word) == 1 or names_control(word) for word in words.values()):
        return False
    under = defaultdict(set)
    for at in ids:
        under[cells[at]].add(class_name(words.get(at[1 - axis], "")))
    names = set(map(class_name, words.values()))
    return len(names) > 1 and 2 * sum(own == names for own in under.values()) > len(under)


def take_lines_beside(sheet: Remains, merged: Merged) -> tuple[Cells, Cells]:
    """The class of each id and a note on it, where the lines between the ids hold those. They leave the grid."""
    spread = [_spread(sheet.cells, merged, axis) for axis in (0, 1)]
    sides = product((1, -1), (1, 0))
    axis = max(sides, key=lambda one: len(_lines_beside(spread[one[1]], one[1], one[0])))[1]
    cells, ids = spread[axis], _ids(spread[axis])
    first_place = min((at[1 - axis] for at in ids), default=0)
    layers = _layers(cells, axis)
    said: list[Cells] = []
    for offset, lines in layers.items():
        said.append({})
        for at in (at for at, text in cells.items() if at[axis] in lines and not is_blank(text)):
            beside = cell_at(axis, at[axis] - offset, at[1 - axis])
            if beside in cells:
                said[-1][beside] = cells[at]
                sheet.cells.pop(at, None)
            elif at[1 - axis] < first_place and at in sheet.cells and label_of(cells[at]):
                sheet.cells[beside] = sheet.cells.pop(at)  # the header of both lines
        sheet.leave_out_lines(axis, lines, "a class without an id")
    filled = {at[axis] for at in sheet.cells}
    for offset, lines in layers.items():  # a line of controls has its line of classes too, though that is empty
        sheet.close_up(axis, lines | {index + offset for index in filled} - filled)
    return _classes_and_notes(said)


def _layers(cells: Cells, axis: int) -> dict[int, set[int]]:
    """The lines that describe the ids, by how many lines after them they stand."""
    layers: dict[int, set[int]] = {}
    while len(layers) < _MOST_LAYERS:
        taken = set().union(*layers.values())
        offsets = (max([0, *layers]) + 1, min([0, *layers]) - 1)
        found = {offset: _lines_beside(cells, axis, offset, taken) for offset in offsets}
        if any(_say_tumor_or_normal(cells, axis, lines) for lines in layers.values()):
            # A core is not both, so a second such line stands for cores whose id was not written again.
            found |= {offset: set() for offset, lines in found.items() if _say_tumor_or_normal(cells, axis, lines)}
        offset = max(found, key=lambda one: len(found[one]))
        if not found[offset]:
            break
        layers[offset] = found[offset]
    return layers


def _say_tumor_or_normal(cells: Cells, axis: int, lines: set[int]) -> bool:
    names = [class_name(text) for at, text in cells.items() if at[axis] in lines]
    return 2 * sum(name in ("tumor", "normal") for name in names) > len(names)


def _classes_and_notes(layers: list[Cells]) -> tuple[Cells, Cells]:
    """The classes are those of the first layer with a word such as `T`, or else of the first that names no blocks."""
    candidates = [layer for layer in layers if not are_blocks(layer.values()) and not _count_cores(layer.values())]
    classes = max(candidates, key=lambda layer: any(map(is_class_word, layer.values())), default={})
    notes: Cells = {}
    for layer in (layer for layer in layers if layer is not classes):
        notes |= {at: f"{notes.get(at, '')} {text}".strip() for at, text in layer.items()}
    return {at: class_name(text) for at, text in classes.items()}, notes


def _lines_beside(cells: Cells, axis: int, offset: int, taken: Collection[int] = ()) -> set[int]:
    """The lines, other than those `taken`, that describe the ids which stand `offset` lines before them."""
    ids = _ids(cells)
    id_lines = {at[axis] for at in ids}
    lines = _lines_of_counters(cells, ids, axis, offset) - id_lines
    if len(lines) < 2 or not lines.isdisjoint(taken):
        lines = _lines_of_classes(cells, ids, axis, offset, taken)
    # Rows of ids in two styles may alternate, and then the headers count them all.
    first_line = next(iter(lines_of(cells, 1 - axis).values()), {})
    header = as_sequence(first_line)
    are_counted = header and header.counts_from_one and lines | id_lines <= header.numbers.keys()
    return set() if are_counted and not _say_tumor_or_normal(cells, axis, lines) else lines


def _lines_of_counters(cells: Cells, ids: set[At], axis: int, offset: int) -> set[int]:
    """Each id has its core's position or running number."""
    counters = [cells.get(cell_at(axis, at[axis] + offset, at[1 - axis]), "") for at in ids]
    is_the_style = _count_cores(counters) and all(_ACCESSION.match(cells[at]) for at in ids)
    return {at[axis] + offset for at in ids} if is_the_style else set()


def _lines_of_classes(cells: Cells, ids: set[At], axis: int, offset: int, taken: Collection[int]) -> set[int]:
    """Most ids have one of a few recurring words."""
    lines, words, others = set(), [], {}
    for index, line in lines_of(cells, axis).items():
        filled = {along: text for along, text in line.items() if not is_blank(text)}
        is_header = bool((sequence := as_sequence(filled)) and sequence.counts_from_one and len(filled) > 2)
        if index in taken or is_header:
            continue
        beside = [
            text
            for along, text in filled.items()
            if cell_at(axis, index - offset, along) in ids and cell_at(axis, index, along) not in ids
        ]
        if 3 * len(beside) > 2 * len(filled) and max(map(len, beside)) <= _LONGEST_CLASS:
            lines.add(index)
            words += beside
        else:
            others[index] = filled
    names = set(map(class_name, words))
    is_the_style = len(lines) > 1 and 2 * len(words) >= len(ids) and len(names) <= min(MOST_CLASSES, len(words) / 2)
    if not is_the_style or 2 * sum(bool(_ACCESSION.match(word)) for word in words) > len(words):
        return set()
    # A line of controls, or of ids in another style, has its classes too.
    for index, filled in others.items():
        described = [text for along, text in filled.items() if cell_at(axis, index - offset, along) in cells]
        known = sum(class_name(text) in names or canonical(text) in _SAY_CONTROL for text in described)
        if 3 * known > 2 * len(filled) and index - offset in others.keys() - lines:
            lines.add(index)
    return lines


def _count_cores(texts: Collection[str]) -> bool:
    return len(set(texts)) == len(texts) and all(map(_COUNTER.fullmatch, texts))


def classes_in_headers(sheet: Remains, headers: list[Header | None]) -> Cells:
    """Where lines are headed `Tumour` and `Normal`, or `T1`, `T2` and `N`, or by words that recur."""
    classes: Cells = {}
    for axis, header in enumerate(headers):
        if not header or header.family:
            continue
        words = {along: sheet.cells[cell_at(axis, header.line, along)] for along in header.numbers}
        names = {along: class_name(word) for along, word in words.items()}
        is_known = any(map(is_class_word, names.values()))
        if not is_known and any(map(has_digit, names.values())):
            continue
        if is_known or len(set(names.values())) < len(names):
            classes |= {at: names[at[1 - axis]] for at in sheet.cells if at[1 - axis] in names}
        else:
            sheet.remarks.append(f"Taken for headers, and not for classes: {some(words.values())}. {HOW_TO_CLASS}")
    return classes
