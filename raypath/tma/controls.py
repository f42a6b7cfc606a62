"""Recognise control and orientation cores by their position and the count in their row, after Nguyen et al. 2021.

A control is not classified, so a doubtful core stays a patient's. Axis 0 counts columns and axis 1 counts rows.
"""

import numpy as np

from raypath.tma.numbering import Spacing


def find_controls(places: np.ndarray, spacings: list[Spacing]) -> np.ndarray:
    """The outer lines that hold one group of controls, as a boolean (columns, rows) grid, all false if there is none.

    `places` has each core's (column, row) index, or (-1, -1) off the grid. Call again without the group for the next.
    """
    placed = places[:, 0] >= 0
    occupied = np.zeros([len(spacing.steps) + 1 for spacing in spacings], bool)
    occupied[tuple(places[placed].T)] = True
    group = np.zeros_like(occupied)
    sector_widths = np.concatenate([spacing.steps[spacing.uneven] for spacing in spacings])
    for axis in (1, 0):
        lines = np.moveaxis(occupied, axis, 0)
        spacing = spacings[axis]
        deliberate = np.any([spacing.uneven, *(spacing.as_wide_as(width) for width in sector_widths)], axis=0)
        for order in (1, -1):
            inward = lines[::order]
            # A partly filled last row starts at the left. It may follow an empty row or a sector's gap.
            may_be_last_row = (axis, order) == (1, -1) and bool(inward[0, : inward.shape[1] // 4 + 1].any())
            if may_be_last_row and sum(spacing.as_wide_as(width)[-1:].any() for width in sector_widths) > 1:
                continue  # the gap is like the block's others, so it sets nothing apart
            depth = _set_apart(inward, spacing.wide[::order], deliberate[::order], may_be_last_row) or _tail(inward)
            if not depth and axis == 1:
                depth = _row_of_three(inward, above=order == 1)
            if depth:
                np.moveaxis(group, axis, 0)[::order][:depth] = True
                return group
    return group


def _set_apart(lines: np.ndarray, wide: np.ndarray, deliberate: np.ndarray, may_be_last_row: bool) -> int:
    """How many of the first lines form a small group beyond a gap."""
    if not wide.any():
        return 0
    depth = int(wide.argmax()) + 1
    counts = lines.sum(axis=1)
    longest, usual = counts[:depth].max(), np.quantile(counts[depth:], 0.75)
    if depth > 3 or usual < 4 or counts[:depth].sum() > 0.35 * counts[depth:].sum():
        return 0
    if longest <= min(usual / 2, 3 if may_be_last_row else max(3, usual / 3)):
        return depth
    # A longer line may be patients' cores behind an empty row, or a sector's line with losses.
    unbroken = np.ptp(np.flatnonzero(lines[0])) < counts[0]
    return int(depth == 1 and deliberate[0] and unbroken and longest <= 0.7 * usual and not may_be_last_row)


def _tail(lines: np.ndarray) -> int:
    """How many of the first lines are a single file of two or more cores that sticks out of the array."""
    counts = lines.sum(axis=1)
    depth = int(np.argmax(counts != 1))
    single_file = lines[:depth].any(axis=0).sum() == 1
    return depth if 2 <= depth <= 4 and single_file and len(lines) >= depth + 2 and counts[depth] >= 4 else 0


def _row_of_three(lines: np.ndarray, *, above: bool) -> int:
    """1 if the first line is three cores side by side on a wide array, and cannot be a partly filled last row."""
    where = np.flatnonzero(lines[0])
    if len(lines) < 4 or len(where) != 3 or where[-1] - where[0] != 2 or lines[1].sum() < 7:
        return 0
    columns = np.flatnonzero(lines[1:].any(axis=0))
    at_left, at_right = where[0] == columns[0], where[-1] == columns[-1]
    # A short last row starts at one side. On a section turned by 180° it is at the top right.
    return int(not (at_right or (at_left and not above)))
