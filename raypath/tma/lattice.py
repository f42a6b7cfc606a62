"""Put a slide's cores on numbered lines for matching, with further lines for those that lie beyond the grid.

Axis 0 counts rows and axis 1 counts columns. Lines before the grid have the numbers 0, -1 and so on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raypath.tma.edits import NamedCore, grid_centres, to_pitches

if TYPE_CHECKING:
    from raypath.tma.layout import Layout

_BEYOND = 0.6  # in pitches: a core this far outside the grid is on another line
_IN_LINE = 0.35
_REACH = 3.5  # a bent line cannot be followed further than this


@dataclass(frozen=True)
class Lattice:
    numbers: tuple[np.ndarray, np.ndarray]  # of the lines, ascending
    at: tuple[np.ndarray, np.ndarray]  # where they lie, in pitches
    cells: np.ndarray  # (cores, 2): indices into the lines, or -1 for a core on none
    exact: np.ndarray  # (cores,): the core is so plainly in its cell that it may get a patient


def lay_lattice(layout: "Layout", cores: Sequence[NamedCore]) -> Lattice:
    centres = grid_centres(layout)
    pitches = centres @ (matrix := to_pitches(centres))
    shape = np.array(centres.shape[:2])
    places = np.array([(core.row or 0, core.column or 0) for core in cores], float)
    off_grid = places[:, 0] == 0
    beyond = np.zeros_like(places)
    for index in np.flatnonzero(off_grid).tolist():
        steps = np.array([cores[index].x, cores[index].y]) @ matrix - pitches
        nearest = np.array(divmod(int(np.linalg.norm(steps, axis=2).argmin()), shape[1]))
        places[index] = nearest + 1 + steps[*nearest]
        beyond[index] = places[index] - places[index].clip(1, shape)
    outside = abs(beyond) > _BEYOND
    numbered = np.rint(places).clip(1, np.where(off_grid[:, None], shape, np.inf)).astype(int)
    exact = ((abs(places - numbered) < _IN_LINE) | outside).all(axis=1) & (abs(beyond).max(axis=1) < _REACH)

    lines = [_grid_lines(layout, pitches, axis) for axis in (0, 1)]
    for axis, at in enumerate(lines):
        last = int(shape[axis])
        for side, edge in ((-1, 1), (1, last)):
            members = np.flatnonzero(side * beyond[:, axis] > _BEYOND)
            members = members[np.argsort(abs(beyond[members, axis]))]
            groups = np.split(members, np.flatnonzero(np.diff(abs(beyond[members, axis])) > 0.5) + 1)
            further = 0
            for group in groups if len(members) else []:
                distance = float(np.median(abs(beyond[group, axis])))
                further = max(further + 1, round(distance))
                numbered[group, axis] = edge + side * further
                at[edge + side * further] = at[edge] + side * distance
                exact[group] &= abs(abs(beyond[group, axis]) - distance) < _IN_LINE
        for number in range(last + 1, numbered[:, axis].max() + 1):  # the user may name lines beyond the grid
            at.setdefault(number, at[number - 1] + 1)
    numbers = [np.array(sorted(at)) for at in lines]
    cells = np.column_stack([np.searchsorted(numbers[axis], numbered[:, axis]) for axis in (0, 1)])
    _, cell, sharing = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    cells[off_grid & (~outside.any(axis=1) | (sharing[cell.ravel()] > 1))] = -1
    rows, columns = (np.array([at[number] for number in sorted(at)]) for at in lines)
    return Lattice((numbers[0], numbers[1]), (rows, columns), cells, exact)


def _grid_lines(layout: "Layout", pitches: np.ndarray, axis: int) -> dict[int, float]:
    """Where each line of the grid lies: one pitch after the last, except at the gaps."""
    measured = np.median(np.diff(np.moveaxis(pitches[..., axis], axis, 0), axis=0), axis=1)
    steps = np.ones(len(measured))
    for gap in layout.gaps:
        if gap.axis == ("row", "column")[axis]:
            span = slice(gap.after - 1, gap.after + gap.empty_lines)
            steps[span] = measured[span] * gap.width / measured[span].sum()
    return dict(enumerate([0.0, *np.cumsum(steps).tolist()], 1))
