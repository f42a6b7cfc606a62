"""Refuse the tables that would pass for a grid: lists whose header is lacking or unknown."""

import re
from collections import Counter

from raypath.tma.block_map import NoMapError
from raypath.tma.map_headers import as_sequence
from raypath.tma.map_names import has_digit, is_blank, line_number, shape
from raypath.tma.map_sheet import Remains, lines_of
from raypath.words import some

_POSITION = re.compile(r"([A-Za-z])[ -]?(\d\d?)")
_SHORTEST_LIST = 4  # rows


def refuse_positions(sheet: Remains) -> None:
    """A list is no grid, though its header is lacking or unknown. One or two of its columns go through a block."""
    rows = list(lines_of(sheet.cells, 0).values())
    body = [row for row in rows if any(map(has_digit, row.values()))]
    if len(body) < _SHORTEST_LIST:
        return
    columns = {column: [row.get(column, "") for row in body] for column in body[0]}
    places = {column: [_place(text) for text in texts] for column, texts in columns.items()}
    for column, texts in columns.items():
        if column + 1 in columns:
            pairs = list(zip(map(line_number, texts), map(line_number, columns[column + 1]), strict=True))
            places[column] = places[column] if places[column][0][0] else pairs
    listing = [column for column, pairs in places.items() if _go_through_a_block(pairs)]
    if len(listing) == 1:
        raise NoMapError(
            f"{sheet.where}: {sheet.name(1, listing[0])} holds positions, so this is a list and no grid. For a list, "
            "expected a header row with patient_id, and position or row and column. Add or rename it."
        )


def _place(text: str) -> tuple[int | None, int | None]:
    found = _POSITION.fullmatch(text)
    return (line_number(found[1]), int(found[2])) if found else (None, None)


def _go_through_a_block(pairs: list[tuple[int | None, int | None]]) -> bool:
    """No pair stands twice, while each number does, and both start at 1."""
    lines = [set(numbers) for numbers in zip(*pairs, strict=True)]
    return len(set(pairs)) == len(pairs) and all(
        1 in one and None not in one and 2 * len(one) <= len(pairs) for one in lines
    )


def refuse_table(sheet: Remains) -> None:
    """A row of words over columns that each hold their own kind of value is a list, and no grid."""
    rows = list(lines_of(sheet.cells, 0).values())
    if len(rows) >= 3 and _has_a_row_for_each_patient(rows):
        raise NoMapError(
            f"{sheet.where}: this is a table of patients and their positions, and no grid. Give a list with a row for "
            "each core, and the columns patient_id and position."
        )
    if len(rows) < 3 or any(map(has_digit, rows[0].values())) or as_sequence(rows[0]):
        return
    kinds = []
    for column in rows[0]:
        below = [row[column] for row in rows[1:] if column in row and not is_blank(row[column])]
        kinds += [Counter(map(shape, below)).most_common(1)[0][0]] if below else []
    most_alike = Counter(kinds[1:] if len(kinds) > 3 else kinds).most_common(1)
    if len(kinds) > 1 and 4 * most_alike[0][1] < 3 * len(kinds[1:] if len(kinds) > 3 else kinds):
        raise NoMapError(
            f"{sheet.where}: this is a table with the columns {some(rows[0].values())}, and no grid. For a list, "
            "expected a header row with patient_id, and position or row and column. Rename the columns."
        )


def _has_a_row_for_each_patient(rows: list[dict[int, str]]) -> bool:
    """`Patient, Core 1, Core 2` over `H101, A1, A2`."""
    (column, name), *_ = rows[0].items()
    others = [text for row in rows[1:] for at, text in row.items() if at != column and not is_blank(text)]
    ids = [row.get(column, "") for row in rows[1:]]
    has_ids = not has_digit(name) and all(len(text) > 2 and has_digit(text) for text in ids)
    return has_ids and _go_through_a_block([_place(text) for text in others] or [(None, None)])
