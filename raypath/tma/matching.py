"""Score the placements of a map on a slide, and tell whether one beats the rest.

Cores are taken to be lost one by one, at the slide's own rate. Every placement then has the same number of lost cores,
but for one more with each core that it puts on a blank. So those cores, and the gaps, are all that costs anything.
Costs are negative log odds. Axis 0 counts rows and axis 1 counts columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from raypath.tma.alignment import MapLines, SlideLines, pair_lines
from raypath.tma.block_map import TmaMap
from raypath.tma.edits import NamedCore
from raypath.tma.lattice import Lattice
from raypath.tma.orientation import EIGHT, Orientation

BLANK, BESIDE_CONTROL, CONTROL, PATIENT = range(4)
DECISIVE = 6.0  # odds of 400 to 1: one whole core on a blank is enough, and one remnant is not
_WHOLE, _REMNANT = 6.2, 2.0  # against tissue on a blank: 1 blank in 500 has a whole core, and 1 in 8 a speck
_LOST_LINE = 2.0  # twice this at the edge, where it changes the shape of the array
_DISTRUST = 3  # cores that only the rival explains show that the map is not to be trusted, so they count this much
_MOST_MARKERS = 3  # side by side at the edge, that a map may omit
_MARKERS = 2.0  # against such a group: 1 map in 8 omits its markers
_LINE_TORN_OFF = 3.6  # against the loss of a whole line: 1 section in 36. With markers, that is still not decisive
WHOLE_FRACTION = 0.36  # of its disc: a piece with more tissue than this is a core, and no debris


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
        return cv2.connectedComponents((self.kinds[:-1, :-1] < CONTROL).view(np.uint8))[0] - 1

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
                marks[outer, :first] = marks[outer, last + 1 :] = True
        blanks = np.argwhere(self.kinds[:-1, :-1] < CONTROL)
        if self.cues == 1 and len(blanks) <= _MOST_MARKERS:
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
        return self.turned(table)[self.lines[0][cells[:, 0]], self.lines[1][cells[:, 1]]]

    def turned(self, table: np.ndarray) -> np.ndarray:
        return table.T if self.orientation.swapped else table

    def costs(self, block: Block, evidence: Evidence) -> np.ndarray:
        return evidence.costs[np.arange(len(evidence.cells)), self.look_up(block.kinds, evidence.cells)]


def lay_block(tma_map: TmaMap) -> Block:
    axes = (tma_map.rows, tma_map.columns)
    rows, columns = ({line.number: index for index, line in enumerate(lines)} for lines in axes)
    kinds = np.full((len(rows) + 1, len(columns) + 1), BLANK)
    spots, owners = np.full_like(kinds, -1), np.full_like(kinds, -1)
    known: dict[object, int] = {}
    for index, spot in enumerate(tma_map.spots):
        at = rows[spot.row], columns[spot.column]
        kinds[at], spots[at] = CONTROL if spot.control else PATIENT, index
        owners[at] = known.setdefault(() if spot.control else spot.columns, len(known))
    for row, column in np.argwhere(kinds == CONTROL):
        around = kinds[:-1, :-1][max(0, row - 1) : row + 2, max(0, column - 1) : column + 2]
        around[around == BLANK] = BESIDE_CONTROL
    down, across = (np.cumsum([line.blanks_before for line in lines]) for lines in axes)
    return Block(kinds, spots, owners, (np.array(list(rows)), np.array(list(columns))), (down, across))


def weigh(cores: Sequence[NamedCore], lattice: Lattice, block: Block) -> Evidence:
    seen = [index for index, core in enumerate(cores) if core.status != "missing" and lattice.cells[index, 0] >= 0]
    fractions = np.array([cores[index].tissue_fraction for index in seen], float)
    fractions[np.isnan(fractions)] = 1  # the user has seen it
    control = np.array([cores[index].status == "control" for index in seen], bool)
    loss = float(np.clip(1 - len(seen) / np.count_nonzero(block.spots >= 0), 0.05, 0.4))
    stray = np.interp(fractions, [0.15, 0.45], [_REMNANT, _WHOLE])
    blank = stray + np.log((1 - loss) / loss)
    if not (block.kinds == CONTROL).any():
        blank[control] /= 2  # many maps leave their controls out
    costs = np.column_stack([blank, np.where(control, 2, blank), np.zeros(len(seen)), control])
    return Evidence(seen, lattice.cells[seen], costs, fractions >= WHOLE_FRACTION, control, loss)


def search(lattice: Lattice, block: Block, evidence: Evidence) -> list[tuple[float, Placement | None]]:
    """Placements in all orientations with their costs, cheapest first. None stands for those left untried."""
    seen, members = zip(*(np.unique(evidence.cells[:, axis], return_inverse=True) for axis in (0, 1)), strict=True)
    pairings = {}
    for axis in (0, 1):
        costs = [evidence.costs[members[axis] == line] for line in range(len(seen[axis]))]
        slide = SlideLines(
            lattice.at[axis][seen[axis]],
            [cost[:, :CONTROL].min(axis=1) for cost in costs],
            np.array([cost[:, BLANK].sum() for cost in costs]),
        )
        for map_axis in (0, 1):
            kinds = np.moveaxis(block.kinds, map_axis, 0)[:-1]
            for step in (1, -1):
                filled, patients = (kinds[::step] >= CONTROL).sum(axis=1), (kinds[::step] == PATIENT).any(axis=1)
                found = pair_lines(slide, MapLines(filled, step * block.blanks[map_axis][::step], ~patients))
                lines = np.full((len(found.lines), len(lattice.at[axis])), -1)
                lines[:, seen[axis]] = np.r_[np.arange(len(kinds))[::step], -1][found.lines]
                pairings[axis, map_axis, step] = lines, found
    ranked: list[tuple[float, Placement | None]] = []
    for orientation in EIGHT:
        (rows, down), (columns, across) = (
            pairings[axis, axis ^ orientation.swapped, orientation.steps[axis]] for axis in (0, 1)
        )
        kinds = block.kinds.T if orientation.swapped else block.kinds
        spacing = down.spacing_costs[:, None] + across.spacing_costs
        met = kinds[rows[:, None, evidence.cells[:, 0]], columns[:, evidence.cells[:, 1]]]
        totals = spacing + evidence.costs[np.arange(len(evidence.cells)), met].sum(axis=2)
        ranked += [
            (round(float(totals[r, c]), 6), Placement(orientation, (rows[r], columns[c]), float(spacing[r, c])))
            for r, c in np.ndindex(totals.shape)
        ]
        ranked.append((min(down.rest_cost, across.rest_cost), None))
    return sorted(ranked, key=lambda entry: entry[0])


def dearest_rival(cost: float, evidence: Evidence) -> float:
    """The cost above which the best placement, which costs `cost`, has a decisive lead."""
    return _DISTRUST * cost + DECISIVE + _MOST_MARKERS * float(evidence.costs[:, BLANK].max())


def lead(best: Placement, rival: Placement, block: Block, evidence: Evidence, *, with_markers: bool = False) -> float:
    """By how much `best` beats `rival`; infinite if no core would get another patient.

    `with_markers` allows for a few markers that the map omits, and that `best` takes for patients.
    """
    ours, theirs = (placement.look_up(block.owners, evidence.cells) for placement in (best, rival))
    if not ((ours != theirs) & (ours >= 0) & (theirs >= 0)).any():
        return np.inf
    gain = np.r_[rival.costs(block, evidence) - best.costs(block, evidence), rival.spacing_cost - best.spacing_cost]
    if with_markers:
        markers = marker_group(best, rival, block, evidence)
        explanation = _MARKERS
        if _lines_met(rival, evidence) < _lines_met(best, evidence):
            explanation += _LINE_TORN_OFF
        elif block.cues > 1:  # the rival also needs a lost core for each marker. A map's only cue never counts so
            explanation += len(markers) * np.log((1 - evidence.loss) / evidence.loss)
        gain[markers] = np.minimum(gain[markers], explanation / max(1, len(markers)))
    (our_lines, our_losses), (their_lines, their_losses) = (_losses(placement, block) for placement in (best, rival))
    # One lost line that fills a gap is likelier than a lost edge with single losses beside it, but never decisive.
    thrift = np.clip(2 * (their_losses - our_losses), 0, 4) * (our_lines > their_lines)
    return float(np.where(gain > 0, gain, _DISTRUST * gain).sum() + thrift)


def marker_group(best: Placement, rival: Placement, block: Block, evidence: Evidence) -> np.ndarray:
    """The cores that speak most against `rival`, among those that would then lie side by side where markers are put."""
    gain = rival.costs(block, evidence) - best.costs(block, evidence)
    is_taken_for_patient = best.look_up(block.kinds, evidence.cells) == PATIENT
    suspects = np.flatnonzero((gain > 0) & is_taken_for_patient & rival.look_up(block.marker_places, evidence.cells))
    groups = [suspects[:0]]
    for axis in (0, 1):
        across, along = evidence.cells[suspects, axis], evidence.cells[suspects, 1 - axis]
        full_line = len(set(evidence.cells[:, 1 - axis].tolist()))
        for line, start in zip(across, along, strict=True):
            if np.count_nonzero(across == line) < full_line or full_line > _MOST_MARKERS:  # markers fill no whole line
                groups.append(suspects[(across == line) & (along >= start) & (along < start + _MOST_MARKERS)])
    return max(groups, key=lambda group: gain[group].sum())


def _lines_met(placement: Placement, evidence: Evidence) -> int:
    """How many lines of the map have a core on the slide."""
    return sum(len(set(placement.lines[axis][evidence.cells[:, axis]].tolist()) - {-1}) for axis in (0, 1))


def _losses(placement: Placement, block: Block) -> tuple[int, int]:
    """How many lines are lost between others; and the positions on the lines left, which grow with single losses."""
    rows, columns = (lines[lines >= 0] for lines in placement.lines)
    between = sum(int(np.ptp(lines)) + 1 - len(lines) for lines in (rows, columns))
    return between, int((placement.turned(block.spots)[np.ix_(rows, columns)] >= 0).sum())


def fits(placement: Placement, block: Block, evidence: Evidence, *, stated: bool) -> bool:
    """Whether the slide is likelier to be of this block than of another, even where no other placement is better.

    Cores on blanks and long runs of lost cores speak against it, and blanks that are empty on the slide speak for it.
    """
    filled = placement.turned(block.kinds)[:-1, :-1] >= CONTROL
    rows, columns = (placement.lines[axis][evidence.cells[:, axis]] for axis in (0, 1))
    inside = (rows >= 0) & (columns >= 0)
    found = np.zeros_like(filled)
    found[rows[inside], columns[inside]] = True
    lost = filled & ~found
    if lost.sum() > (0.7 if stated else 0.5) * filled.sum():
        return False
    strays = (placement.look_up(block.kinds, evidence.cells) < CONTROL) & evidence.whole & ~evidence.control
    against = _WHOLE * (strays & inside).sum() + _WHOLE / 2 * (strays & ~inside).sum()  # outside, maybe controls
    met = np.ix_(found.any(axis=1), found.any(axis=0))
    for axis in (0, 1):
        seen = np.asarray(found.any(axis=axis))
        between = np.maximum.accumulate(seen) & np.maximum.accumulate(seen[::-1])[::-1]
        against += _LOST_LINE * ((filled.sum(axis=axis) > 3) * ~seen * (2 - between)).sum()
    lost, empty = lost[met], ~(filled | found)[met]
    run = max(_longest_run(lost), _longest_run(lost.T))
    surprise = -np.log(np.clip((lost.sum() - run + 1) / (filled[met].sum() - run + 2), 0.05, 0.5))
    against += max(0, run * surprise - np.log(2 * lost.size) - DECISIVE)
    # Blanks side by side are one feature, which other blocks have too.
    follows = np.pad(empty, ((1, 0), (0, 0)))[:-1] | np.pad(empty, ((0, 0), (1, 0)))[:, :-1]
    support = surprise * ((empty & ~follows).sum() + 0.15 * (empty & follows).sum())
    return bool(against <= (support + 8 if stated else max(_LOST_LINE, support - 3)))


def _longest_run(marks: np.ndarray) -> int:
    edges = np.flatnonzero(np.diff(np.pad(marks, ((0, 0), (1, 1))).ravel()))
    return int((edges[1::2] - edges[::2]).max(initial=0))
