"""Score the placements of a map on a slide. `rivals` tells whether one beats the rest, and `fit` whether it is good.

Cores are taken to be lost one by one, at the slide's own rate. Every placement then has the same number of lost cores,
but for one more with each core that it puts on a blank. So those cores, and the gaps, are all that costs anything.
Costs are negative log odds: 2 is about 1 in 8, and 6 is 1 in 400. The rates behind them are estimates, whose outcome
`benchmarks/maps.py` measures. Axis 0 counts rows and axis 1 counts columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from raypath.tma.alignment import MapLines, Pairings, SlideLines, pair_lines
from raypath.tma.block_map import TmaMap
from raypath.tma.edits import NamedCore
from raypath.tma.lattice import Lattice
from raypath.tma.orientation import EIGHT, Orientation

# The kinds of position in a map. Those from CONTROL on hold a core.
BLANK, BESIDE_CONTROL, CONTROL, PATIENT = range(4)

# Odds of 400 to 1 settle a question: one whole core on a blank is enough, and one remnant is not.
DECISIVE = 6.0
# About 1 blank in 500 has a whole core on it.
WHOLE_ON_BLANK_COST = 6.2
# About 1 blank in 8 has a speck of tissue on it.
_REMNANT_ON_BLANK_COST = 2.0
# Up to the first share of its disc a piece costs as a remnant, from the second as a whole core, and between by degrees.
_REMNANT_TO_WHOLE_FRACTIONS = (0.15, 0.45)
# Where a yes or no is needed, a piece that fills this share of its disc is a core, and no debris.
WHOLE_FRACTION = 0.36

# The share of cores that a section is taken to lose. Without the floor, a complete section would make any loss
# impossible. The ceiling keeps a lost core rarer than a kept one, however little of the map the slide has.
_LOSS_RANGE = (0.05, 0.4)

# A map without controls may just omit them, so a core that looks like one counts half as much on its blanks.
_UNLISTED_CONTROL_WEIGHT = 0.5
# Maps draw their controls roughly: about 1 in 8 is a position off.
_MISPLACED_CONTROL_COST = 2.0
# Detection knows controls only by where they lie, so its guess weighs little against a map that has a patient there.
_CONTROL_ON_PATIENT_COST = 1.0
# Labs put up to this many markers side by side at the edge, and a map may omit them.
MOST_MARKERS = 3

# Costs are rounded so that the order of summing does not choose among equal placements.
_COST_DECIMALS = 6


@dataclass(frozen=True)
class Block:
    """A map as arrays over its lines that hold cores. Index -1 is one more line, all blank."""

    kinds: np.ndarray
    spots: np.ndarray  # indices into the map's spots, or -1
    owners: np.ndarray  # one number for each set of columns, or -1
    numbers: tuple[np.ndarray, np.ndarray]
    blanks: tuple[np.ndarray, np.ndarray]  # blank lines up to each line

    @cached_property
    def cues(self) -> int:
        """The separate patches of blanks."""
        is_blank = self.kinds[:-1, :-1] < CONTROL
        components, _ = cv2.connectedComponents(is_blank.view(np.uint8))
        return components - 1  # the cores are counted as one, too

    @cached_property
    def marker_places(self) -> np.ndarray:
        """Where labs put markers: outside the patients' lines, and in the blanks at the ends of the outer ones.

        A map's only few blanks count too, wherever they are side by side: lost cores would look the same.
        """
        patients = self.kinds == PATIENT
        places = ~np.outer(patients.any(axis=1), patients.any(axis=0))
        for axis in (0, 1):
            lines, marks = np.moveaxis(patients, axis, 0), np.moveaxis(places, axis, 0)
            for outer in np.flatnonzero(lines.any(axis=1))[[0, -1]]:
                first, last = np.flatnonzero(lines[outer])[[0, -1]]
                marks[outer, :first] = True
                marks[outer, last + 1 :] = True
        blanks = np.argwhere(self.kinds[:-1, :-1] < CONTROL)
        if self.cues == 1 and len(blanks) <= MOST_MARKERS:
            places[*blanks.T] = True
        return places


@dataclass(frozen=True)
class Evidence:
    """The cores that are on the slide and on its lattice."""

    cores: list[int]  # their indices among the slide's
    cells: np.ndarray  # (n, 2)
    costs: np.ndarray  # (n, 4): on each kind of position
    whole: np.ndarray
    control: np.ndarray
    loss: float  # the share of the map's cores that the section has lost


@dataclass(frozen=True)
class Placement:
    orientation: Orientation
    lines: tuple[np.ndarray, np.ndarray]  # for each row and each column of the lattice, the block's line or -1
    spacing_cost: float = 0.0

    def look_up(self, table: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """What one of the block's arrays holds at these cells of the lattice."""
        return self.turned(table)[self.lines_at(cells, 0), self.lines_at(cells, 1)]

    def lines_at(self, cells: np.ndarray, axis: int) -> np.ndarray:
        """The block's line, or -1, under the row or the column of each of these cells."""
        return self.lines[axis][cells[:, axis]]

    def turned(self, table: np.ndarray) -> np.ndarray:
        return table.T if self.orientation.swapped else table

    def costs(self, block: Block, evidence: Evidence) -> np.ndarray:
        """What each core costs where this placement puts it."""
        kinds = self.look_up(block.kinds, evidence.cells)
        return evidence.costs[np.arange(len(kinds)), kinds]


def lay_block(tma_map: TmaMap) -> Block:
    axes = (tma_map.rows, tma_map.columns)
    rows, columns = ({line.number: index for index, line in enumerate(lines)} for lines in axes)
    kinds = np.full((len(rows) + 1, len(columns) + 1), BLANK)
    spots, owners = np.full_like(kinds, -1), np.full_like(kinds, -1)
    known: dict[object, int] = {}
    for index, spot in enumerate(tma_map.spots):
        at = rows[spot.row], columns[spot.column]
        kinds[at] = CONTROL if spot.control else PATIENT
        spots[at] = index
        owner = () if spot.control else spot.columns  # to take one control for another harms no patient
        owners[at] = known.setdefault(owner, len(known))
    for row, column in np.argwhere(kinds == CONTROL):
        around = kinds[:-1, :-1][max(0, row - 1) : row + 2, max(0, column - 1) : column + 2]
        around[around == BLANK] = BESIDE_CONTROL
    down, across = (np.cumsum([line.blanks_before for line in lines]) for lines in axes)
    return Block(kinds, spots, owners, (np.array(list(rows)), np.array(list(columns))), (down, across))


def weigh(cores: Sequence[NamedCore], lattice: Lattice, block: Block) -> Evidence:
    """What each core of the slide would cost on each kind of position."""
    seen = [index for index, core in enumerate(cores) if core.status != "missing" and lattice.cells[index, 0] >= 0]
    fractions = np.array([cores[index].tissue_fraction for index in seen], float)
    fractions[np.isnan(fractions)] = 1  # a core that a person placed is not measured, and counts as whole
    is_control = np.array([cores[index].status == "control" for index in seen], bool)
    punched = np.count_nonzero(block.spots >= 0)
    loss = float(np.clip(1 - len(seen) / punched, *_LOSS_RANGE))

    stray_cost = np.interp(fractions, _REMNANT_TO_WHOLE_FRACTIONS, [_REMNANT_ON_BLANK_COST, WHOLE_ON_BLANK_COST])
    on_blank = stray_cost + lost_core_cost(loss)
    if not (block.kinds == CONTROL).any():
        on_blank[is_control] *= _UNLISTED_CONTROL_WEIGHT
    beside_control = np.where(is_control, _MISPLACED_CONTROL_COST, on_blank)
    on_control = np.zeros(len(seen))
    on_patient = _CONTROL_ON_PATIENT_COST * is_control
    costs = np.column_stack([on_blank, beside_control, on_control, on_patient])
    return Evidence(seen, lattice.cells[seen], costs, fractions >= WHOLE_FRACTION, is_control, loss)


def lost_core_cost(loss: float) -> float:
    """The cost of one more lost core, on a section that has lost the share `loss`."""
    return float(np.log((1 - loss) / loss))


def search(lattice: Lattice, block: Block, evidence: Evidence) -> list[tuple[float, Placement | None]]:
    """Placements in all orientations with their costs, cheapest first. None stands for those left untried."""
    row_pairings, column_pairings = (_pair_axis(lattice, block, evidence, axis) for axis in (0, 1))
    core_rows, core_columns = evidence.cells.T
    ranked: list[tuple[float, Placement | None]] = []
    for orientation in EIGHT:
        map_axes = (1, 0) if orientation.swapped else (0, 1)
        down = row_pairings[map_axes[0], orientation.steps[0]]
        across = column_pairings[map_axes[1], orientation.steps[1]]
        # Each pairing of rows goes with each pairing of columns: those are the first two axes from here on.
        kinds = block.kinds.transpose(map_axes)
        kinds_met = kinds[down.lines[:, None, core_rows], across.lines[:, core_columns]]
        core_costs = evidence.costs[np.arange(len(evidence.cells)), kinds_met]
        spacing_costs = down.spacing_costs[:, None] + across.spacing_costs
        totals = spacing_costs + core_costs.sum(axis=2)
        for row_choice, column_choice in np.ndindex(totals.shape):
            lines = (down.lines[row_choice], across.lines[column_choice])
            placement = Placement(orientation, lines, float(spacing_costs[row_choice, column_choice]))
            cost = round(float(totals[row_choice, column_choice]), _COST_DECIMALS)
            ranked.append((cost, placement))
        ranked.append((min(down.rest_cost, across.rest_cost), None))
    return sorted(ranked, key=lambda entry: entry[0])


def _pair_axis(lattice: Lattice, block: Block, evidence: Evidence, axis: int) -> dict[tuple[int, int], Pairings]:
    """The best pairings of all the lattice's rows, or columns, by the map's axis and the step along it: 1 or -1."""
    occupied = np.unique(evidence.cells[:, axis])
    costs_by_line = [evidence.costs[evidence.cells[:, axis] == line] for line in occupied]
    slide_lines = SlideLines(
        at=lattice.at[axis][occupied],
        least=[costs[:, :CONTROL].min(axis=1) for costs in costs_by_line],
        dropped=np.array([costs[:, BLANK].sum() for costs in costs_by_line]),
    )
    pairings = {}
    for map_axis, step in product((0, 1), (1, -1)):
        kinds = np.moveaxis(block.kinds, map_axis, 0)[:-1][::step]
        map_lines = MapLines(
            filled=(kinds >= CONTROL).sum(axis=1),
            blanks=step * block.blanks[map_axis][::step],
            controls_only=~(kinds == PATIENT).any(axis=1),
        )
        found = pair_lines(slide_lines, map_lines)
        # Back from the order of pairing to the block's own. The last entry keeps -1, for no line, as it is.
        block_lines = np.r_[np.arange(len(kinds))[::step], -1]
        lines = np.full((len(found.lines), len(lattice.at[axis])), -1)
        lines[:, occupied] = block_lines[found.lines]
        pairings[map_axis, step] = replace(found, lines=lines)
    return pairings
