"""A sheet's cells while a grid is sought among them. Axis 0 counts rows and axis 1 counts columns."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from raypath.io.cells import cell_name

At = tuple[int, int]
Cells = dict[At, str]  # the cells with text, by row and column
Lines = dict[int, dict[int, str]]  # by the index of each line, its cells by their index along it


def lines_of(cells: Cells, axis: int) -> Lines:
    lines: Lines = {}
    for at in sorted(cells, key=lambda at: (at[axis], at[1 - axis])):
        lines.setdefault(at[axis], {})[at[1 - axis]] = cells[at]
    return lines


def cell_at(axis: int, line: int, along: int) -> At:
    return (line, along) if axis == 0 else (along, line)


@dataclass
class Remains:
    """The cells that may still be cores, at their places in the file. Nothing leaves them without a reason."""

    where: str  # the file, for messages
    cells: Cells
    left_out: dict[At, tuple[str, str]] = field(default_factory=dict)  # each one's text, and why
    closed: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))  # lines that leave no gap
    remarks: list[str] = field(default_factory=list)

    def leave_out(self, places: Iterable[At], reason: str) -> None:
        for at in list(places):
            self.left_out[at] = (self.cells.pop(at), reason)

    def leave_out_lines(self, axis: int, lines: Collection[int], reason: str) -> None:
        self.leave_out((at for at in self.cells if at[axis] in lines), reason)

    def close_up(self, axis: int, lines: Collection[int]) -> None:
        """These lines are no part of the grid, not even as blank ones."""
        self.closed[axis][:] = sorted({*self.closed[axis], *lines})

    def rank(self, axis: int, line: int) -> int:
        """A line's index among those that are not closed up."""
        return line - bisect_left(self.closed[axis], line)

    def name(self, axis: int, line: int) -> str:
        return f"row {line + 1}" if axis == 0 else f"column {cell_name(0, line).removesuffix('1')}"
