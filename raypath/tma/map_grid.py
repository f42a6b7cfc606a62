"""Find the cores in a map that is drawn as a grid, among its titles, headers, classes and legends.

Axis 0 counts rows and axis 1 counts columns.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import chain, pairwise, product

from raypath.errors import UsageError
from raypath.io.cells import cell_name, shown, spoilt_id
from raypath.io.workbooks import Sheet
from raypath.tma.block_map import LeftOut, Line, NoMapError, Spot, TmaMap, checked_map
from raypath.tma.map_class_lines import HOW_TO_CLASS, Merged, classes_in_headers, take_classes_ahead, take_lines_beside
from raypath.tma.map_classes import is_class_word, read_entries
from raypath.tma.map_headers import (
    HEADER,
    Header,
    as_sequence,
    find_headers,
    label_of,
    remove_header,
    remove_second_header,
)
from raypath.tma.map_lookalikes import refuse_positions, refuse_table
from raypath.tma.map_names import control_names, has_digit, is_blank, names_control, shape
from raypath.tma.map_sheet import At, Cells, Remains, lines_of
from raypath.words import count, some

_ASIDE = re.compile(r"(remark|comment|note|total|sum|bemerkung)(s|en)?:?", re.IGNORECASE)
_CAPTION = re.compile(
    r"(tma|block|map|sector|sektor|quadrant|array|slide|legend|legende|key|notes?|date)(?![a-z])|.*[:=#]", re.IGNORECASE
)
_HIDDEN, _IS_CAPTION, _IS_ASIDE = "hidden", "a title or legend", "a remark or total"
_COMMON = 0.15  # of the cells, for a style to be that of the ids
_COLUMN_NAME = re.compile(
    r"((patient|case|core|sample)[ _-]?)?(id|no|nr|type?)\.?|patient|case|class|tissue", re.IGNORECASE
)


def read_grid(where: str, written: Cells, source: Sheet) -> TmaMap:
    """`written` are the sheet's cells with text. Raises UsageError, also if in doubt."""
    sheet, looks = Remains(where, {at: shown(text) for at, text in written.items()}), source.looks()
    for axis in (0, 1):
        _leave_out_hidden(sheet, axis, looks.hidden[axis])
        _leave_out_aside(sheet, axis)
    _leave_out_side_legend(sheet)
    refuse_positions(sheet)
    _leave_out_banner(sheet, source.merged)
    classes = take_classes_ahead(sheet, source.merged, 0) or take_classes_ahead(sheet, source.merged, 1)
    _leave_out_column_names(sheet)
    _leave_out_captions(sheet, 0)
    classes_beside, notes = take_lines_beside(sheet, source.merged)
    classes |= classes_beside
    refuse_table(sheet)
    headers = find_headers(sheet)
    classes |= classes_in_headers(sheet, headers)
    for axis, header in enumerate(headers):
        if header:
            remove_header(sheet, header, axis)
    for axis, header in enumerate(reversed(headers)):
        if header and all(headers):
            remove_second_header(sheet, header, axis)
    for axis in (0, 1):
        _leave_out_captions(sheet, axis, headers[1 - axis])
    origins = {at: at for at, text in sheet.cells.items() if not is_blank(text)}
    origins |= _replicates(sheet, source, origins, headers)
    if len({column for _, column in origins}) < 2:
        raise NoMapError(
            f"{where}: found no map. Give a grid of patient ids, one to a cell, or a list with the columns "
            "patient_id and position."
        )
    for at in origins.values():
        if cause := spoilt_id(written[at]):
            raise UsageError(f"{where}, cell {cell_name(*at)}: {cause}.")

    rows, columns = (_number_lines(sheet, origins, headers[1 - axis], axis) for axis in (0, 1))
    entries = read_entries(sheet.cells[at] for at in origins.values())
    controls = control_names([entries[sheet.cells[at]].id for at in origins.values()])
    spots = []
    for at, origin in origins.items():
        entry = entries[sheet.cells[origin]]
        entry = replace(entry, label=entry.label or classes.get(at) or classes.get(origin, ""))
        entry = entry.noting(notes.get(at, ""))
        place = (rows[at[0]].number, columns[at[1]].number)
        spots.append(Spot.of(place, entry, entry.id in controls, {"fill_colour": looks.fills.get(origin, "")}, at))
    found = checked_map(where, spots, tuple(rows.values()), tuple(columns.values()))
    if unseen := [cell_name(*at) for at in origins if at[0] in looks.hidden[0] or at[1] in looks.hidden[1]]:
        found = replace(
            found, remarks=(*found.remarks, f"Read though hidden, as the headers count them: {some(unseen)}.")
        )
    return _with_left_out(found, sheet)


def _leave_out_hidden(sheet: Remains, axis: int, hidden: Collection[int]) -> None:
    """A hidden line is no part of the map as it is shown, unless it has a number that the others skip."""
    lines, gone = lines_of(sheet.cells, axis), set(hidden)
    for index in gone & lines.keys():
        along, text = next(iter(lines[index].items()))
        shown_labels = {at: line[along] for at, line in lines.items() if along in line and at not in hidden}
        if label_of(text) and as_sequence(
            dict(enumerate(v for _, v in sorted((shown_labels | {index: text}).items())))
        ):
            gone.remove(index)
    sheet.leave_out_lines(axis, gone, _HIDDEN)
    sheet.close_up(axis, gone)


def _leave_out_aside(sheet: Remains, axis: int) -> None:
    """A last row or column that is headed `Remarks`, `Total` or the like."""
    lines = lines_of(sheet.cells, axis)
    if lines and _ASIDE.fullmatch(next(iter(lines[max(lines)].values()))):
        sheet.leave_out_lines(axis, [max(lines)], _IS_ASIDE)


def _leave_out_side_legend(sheet: Remains) -> None:
    """Words beyond the last blank column, if they explain classes or have a caption. Others may be markers."""
    columns = sorted({column for _, column in sheet.cells})
    if not (starts := [b for a, b in pairwise(columns) if b > a + 1]):
        return
    aside = {at: text for at, text in sheet.cells.items() if at[1] >= starts[-1]}
    explains = len(set(filter(is_class_word, aside.values()))) > 1 or any(map(_CAPTION.match, aside.values()))
    if explains and not any(map(has_digit, aside.values())):
        sheet.leave_out(aside, _IS_CAPTION)


def _leave_out_banner(sheet: Remains, merged: Merged) -> None:
    """A title such as `CRC-07`, merged across the top, would pass for the replicates of a patient."""
    rows = lines_of(sheet.cells, 0)
    last = max((column for _, column in sheet.cells), default=0)
    wide = [(down[0], across[0]) for down, across in merged if across[-1] >= last and 2 * len(across) > last + 1]
    if len(wide) == 1 and wide[0] in sheet.cells and wide[0][0] == min(rows) and len(rows[min(rows)]) == 1:
        title = sheet.cells[wide[0]]
        if has_digit(title) and sum(shape(text) == shape(title) for text in sheet.cells.values()) == 1:
            sheet.leave_out(wide, _IS_CAPTION)


def _leave_out_column_names(sheet: Remains) -> None:
    """`ID, Type, ID, Type` over ids with their classes would pass for a row of controls."""
    for index, line in lines_of(sheet.cells, 0).items():
        if 2 * len(set(line.values())) <= len(line) and all(map(_COLUMN_NAME.fullmatch, line.values())):
            sheet.leave_out_lines(0, [index], HEADER)
            sheet.close_up(0, [index])


def _leave_out_captions(sheet: Remains, axis: int, header: Header | None = None) -> None:
    """Titles, names of sectors and legends: lines of words that are unlike the ids. `header` numbers these lines."""
    lines = lines_of(sheet.cells, axis)
    longest = max(map(len, lines.values()), default=0)
    body = [text for line in lines.values() if 2 * len(line) > longest for text in line.values() if not is_blank(text)]
    shapes = {one for one, times in Counter(map(shape, body)).items() if times > _COMMON * len(body)}
    ids_like_captions = sum(bool(_CAPTION.match(text)) for text in body) > 2 * _COMMON * len(body)
    full_lines = {sheet.rank(axis, index) for index, line in lines.items() if 2 * len(line) > longest}

    def is_caption(index: int, *, outer: bool) -> bool:
        line = lines[index]
        texts = [text for text in line.values() if not is_blank(text) and not names_control(text)]
        if not texts or (header and index in header.numbers):
            return False
        named = [not ids_like_captions and bool(_CAPTION.match(text)) for text in texts]
        if not outer or as_sequence(line):
            return all(named)
        foreign = all(shape(text) not in shapes for text in texts)
        short = 2 * len(line) <= longest or len(line) == 1
        if named[0] and (short or foreign or len(line) == 2):
            return True
        is_one_word = len(line) == 1 and texts[0].isalpha() and not is_class_word(texts[0])
        if is_one_word and sheet.rank(axis, index) - 1 in full_lines:
            return False  # titles stand above, so a word that follows the ids is a marker
        if len(line) > 1 and not header and not all(_is_prose(text) or is_class_word(text) for text in texts):
            return False  # a few words side by side are markers
        return short and foreign and any(" " in text or (len(text) > 3 and text.isalpha()) for text in texts)

    captions = {index for index in lines if is_caption(index, outer=False)}
    for order in (list(lines), list(lines)[::-1]):
        for index in order:
            if not is_caption(index, outer=True):
                break
            captions.add(index)
    sheet.leave_out_lines(axis, captions, _IS_CAPTION)


def _is_prose(text: str) -> bool:
    """More than the name of a tissue or the id of a patient."""
    return len(text.split()) > 2 or bool(spoilt_id(text)) or bool(_CAPTION.match(text))


def _replicates(sheet: Remains, source: Sheet, ids: Collection[At], headers: list[Header | None]) -> dict[At, At]:
    """The cells that a merged id covers, each with the cell that holds the id.

    Where the headers give a line no number, cells are merged into it only to be large enough.
    """
    covered: dict[At, At] = {}
    for span in (span for span in source.merged if (span[0][0], span[1][0]) in ids):
        lines = []
        for axis, indices in enumerate(span):
            header = headers[1 - axis]
            numbered = [index for index in indices[1:] if not header or index in header.numbers]
            sheet.close_up(axis, set(indices[1:]) - set(numbered))
            lines.append([indices[0], *(index for index in numbered if index not in sheet.closed[axis])])
        covered |= dict.fromkeys(product(lines[0], lines[1]), (span[0][0], span[1][0]))
    return covered


def _number_lines(sheet: Remains, cores: Collection[At], header: Header | None, axis: int) -> dict[int, Line]:
    indices = sorted({at[axis] for at in cores})
    filled = [sheet.rank(axis, index) for index in indices]
    # A sheet may have a blank line after every line, for looks.
    stride = min((b - a for a, b in pairwise(filled)), default=1) if len(filled) > 2 else 1
    blanks = [0, *(-(-(b - a) // stride) - 1 for a, b in pairwise(filled))]
    numbers = [(filled[0] - sheet.rank(axis, min(at[axis] for at in sheet.cells))) // stride + 1]
    for blank in blanks[1:]:
        numbers.append(numbers[-1] + blank + 1)
    if header:
        known = {sheet.rank(axis, index): number for index, number in header.numbers.items()}
        sign = 1 if known[max(known)] > known[min(known)] else -1
        nearest = [min(known, key=lambda at: abs(at - index)) for index in filled]
        given = [known[at] + sign * (index - at) for index, at in zip(filled, nearest, strict=True)]
        if min(given) >= 0 and all(sign * (b - a) > 0 for a, b in pairwise(given)):
            numbers = given
    return {index: Line(number, blank) for index, number, blank in zip(indices, numbers, blanks, strict=True)}


def _with_left_out(found: TmaMap, sheet: Remains) -> TmaMap:
    """A cell like an id or a control, that no caption in its row explains, may stand for a core."""
    styles = {shape(spot.patient_id) for spot in found.spots if spot.patient_id} - {"9", "a"}
    captioned = {row for (row, _), (text, _) in sheet.left_out.items() if _CAPTION.match(text)}
    left_out, unplaced = [], []
    for at, (text, reason) in sorted(sheet.left_out.items()):
        if reason != HEADER and not is_blank(text):
            left_out.append(LeftOut(cell_name(*at), text, reason))
        is_like_a_core = names_control(text) or (shape(text) in styles and not label_of(text))
        if is_like_a_core and reason not in (HEADER, _HIDDEN, _IS_ASIDE) and at[0] not in captioned:
            unplaced.append(f"{cell_name(*at)} ({text})")
    remarks = (*found.remarks, *sheet.remarks)
    if hidden := [one.text for one in left_out if one.reason == _HIDDEN]:
        remarks += (f"Left out, as they are hidden: {count(len(hidden), 'cell')}, {some(hidden)}.",)
    words = [one.text for one in left_out if one.reason == _IS_CAPTION and one.text.isalpha()]
    has_classes = any("expected_label" in dict(spot.columns) for spot in found.spots)
    if not has_classes and (heads := _may_be_classes(sheet)):
        remarks += (f"Taken for titles or a legend, and not for classes: {some(heads)}. {HOW_TO_CLASS}",)
        words = [text for text in words if text not in heads]
    if words := [text for text in words if not _CAPTION.match(text) and not is_class_word(text)]:
        remarks += (f"Taken for titles or notes: {some(words)}. For a control, write `{words[0]} control`.",)
    return replace(found, unplaced=tuple(unplaced), left_out=tuple(left_out), remarks=remarks)


def _may_be_classes(sheet: Remains) -> list[str]:
    """The words that were left out, if they name classes or stand side by side as the heads of columns do."""
    left_out = {at: text for at, (text, reason) in sheet.left_out.items() if reason not in (HEADER, _HIDDEN, _IS_ASIDE)}
    words = {at: text for at, text in left_out.items() if len(text) > 1 and text.isalpha()}
    known = list(filter(is_class_word, words.values()))
    rows = [list(row.values()) for row in lines_of(left_out, 0).values() if len(row) > 1]
    heads = [row for row in rows if set(row) <= set(words.values()) and not any(map(_CAPTION.match, row))]
    return list(dict.fromkeys(known or chain(*heads)))
