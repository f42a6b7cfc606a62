"""Tell whether two slides are sections of one block, and how one is turned against the other.

A punch keeps its quirks from section to section, whatever the stain: it sits a little off its place, part of it is
missing, it is paler than its neighbours, or its tissue lies to one side. What a whole row or column has in common is
taken out first, since blocks from one template share that. Axis 0 counts rows and axis 1 counts columns.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from raypath.tma.orientation import EIGHT, Orientation

# The columns of `Section.measures`. Vectors are down and across, so that they turn with the section.
PLACE, LEAN, TISSUE, DARKNESS = (0, 1), (2, 3), (4,), (5,)
_CUES = (PLACE, LEAN, TISSUE, DARKNESS)
_RESOLUTION = np.array([0.002, 0.002, 0.004, 0.004, 0.01, 0.01])  # of each measure: smaller differences are ties

# Evidence is a log likelihood ratio. By chance, 1 pair of blocks in 1,000 reaches 14 at its best alignment.
SAME_BLOCK = 18.0
_CLEAR_TURN = 5.0  # by which the right turn must beat every other
_MOST_CORRELATION = 0.95  # so that a handful of cores cannot be decisive
_FEWEST_SHARED = 10
_TELLING_CORES = 40  # with fewer, two sections of one block often fail to match
_LEAST_OFFSET = 0.008  # in pitches: cores that sit closer to their places show only the error of finding them
# Where the manifest calls two slides one block, mostly the alignment is in question.
_CLEAR_ALIGNMENT = 6.0  # by which the right one must beat every other
# The evidence that they must show in that alignment, as the manifest may be wrong: telling slides, and smaller ones.
_FAINT_LIKENESS, _FAINT_LIKENESS_OF_FEW = 10.0, 4.0
_LOST_LINE_COST = 1.5  # about one edge in five loses its outer line
_LOST_LINES = 3  # at an edge of either section
SAME_LINE = 0.35  # in pitches
_PARTIAL, _PALE = 0.8, 0.5  # of the slide's usual tissue fraction and darkness


class Standing(IntEnum):
    """How far a slide is settled without the others."""

    CONTRADICTS_MAP = 0  # a whole core lies on a blank
    OPEN = 1
    FITS = 2
    ORIENTED = 3  # it fits in the orientation that a person gave for this very slide
    CONFIRMED = 4  # a person chose its placement


Place = tuple[int, int] | None  # a row and column of the map, or none


@dataclass(frozen=True, eq=False)
class Section:
    """The cores that lie plainly in a cell of a slide's lattice. Their `places` are known if the slide is settled."""

    names: list[str]
    cells: np.ndarray  # (cores, 2): indices into the lines
    lines: tuple[np.ndarray, np.ndarray]  # where the rows and the columns lie, in pitches
    measures: np.ndarray  # (cores, 6); NaN for a core off the grid, or placed by hand
    standing: Standing = Standing.OPEN
    orientation: str | None = None
    places: list[Place] | None = None

    def to_json(self) -> dict[str, Any]:
        measures = np.where(np.isnan(self.measures), None, self.measures.round(4))  # type: ignore[call-overload]
        arrays = {"cells": self.cells.tolist(), "lines": [at.round(2).tolist() for at in self.lines]}
        said = {"standing": int(self.standing), "orientation": self.orientation}
        return {"names": self.names, **arrays, "measures": measures.tolist(), **said, "places": self.places}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Section":
        rows, columns = map(np.array, value["lines"])
        cells, measures = (
            np.array(value["cells"], int).reshape(-1, 2),
            np.array(value["measures"], float).reshape(-1, 6),
        )
        places = value["places"] and [place and (place[0], place[1]) for place in value["places"]]
        said = (Standing(value["standing"]), value["orientation"], places)
        return cls(value["names"], cells, (rows, columns), measures, *said)

    @property
    def is_telling(self) -> bool:
        """Whether it has so many cores, so irregularly set, that it should look like its block's other sections."""
        return len(self.names) >= _TELLING_CORES and self.is_irregular

    @cached_property
    def is_irregular(self) -> bool:
        distances = np.linalg.norm(self._offsets, axis=2)
        known = distances[np.isfinite(distances)]
        return bool(known.size and np.median(known) >= _LEAST_OFFSET)

    def on_grid(self, values: np.ndarray, empty: float) -> np.ndarray:
        """A value for each core as (rows, columns, …), with one more line of `empty` for the index -1."""
        grid = np.full((len(self.lines[0]) + 1, len(self.lines[1]) + 1, *values.shape[1:]), empty)
        grid[*self.cells.T] = values
        return grid

    @cached_property
    def _offsets(self) -> np.ndarray:
        """(rows, columns, 2): how far each core sits from its place."""
        offsets = _without_line_effects(self.on_grid(self.measures[:, PLACE], np.nan))
        return offsets - _neighbours_mean(offsets)  # each section is stretched in its own way

    @cached_property
    def blanks(self) -> np.ndarray:
        """(rows, columns, 1): 1 where there is no core and 0 where there is. NaN on a line that has none at all."""
        filled = self.on_grid(np.ones(len(self.names)), 0) > 0
        is_on_used_lines = filled.any(axis=1, keepdims=True) & filled.any(axis=0, keepdims=True)
        return np.where(is_on_used_lines, ~filled, np.nan)[..., None]

    @cached_property
    def quirks(self) -> np.ndarray:
        """(rows, columns, 6): each core's rank in each measure, as a normal score. NaN where there is none."""
        grid = self.on_grid(self.measures, np.nan)
        grid[..., PLACE] = self._offsets
        scores = [_normal_scores(grid[..., index], step) for index, step in enumerate(_RESOLUTION)]
        tissue, darkness = (scores[cue[0]] for cue in (TISSUE, DARKNESS))
        # A faint core also seems partial. One coincidence must not count twice.
        darkness -= tissue * np.nansum(tissue * darkness) / max(np.nansum(tissue**2), 1e-9)
        return _without_line_effects(np.dstack(scores))

    @cached_property
    def flaws(self) -> np.ndarray:
        """(rows, columns, 2): whether each core is plainly partial, or else plainly pale."""
        tissue, darkness = self.measures[:, TISSUE[0]], np.exp(self.measures[:, DARKNESS[0]])
        partial, pale = tissue < _PARTIAL * np.nanmedian(tissue), darkness < _PALE * np.nanmedian(darkness)
        return self.on_grid(np.column_stack([partial & ~pale, pale]), 0.0)


@dataclass(frozen=True)
class Match:
    """`turn` is what was done to the first section to get the second. `pairs` indexes their cores."""

    turn: Orientation
    pairs: list[tuple[int, int]]
    evidence: float


def match_sections(first: Section, second: Section) -> Match | None:
    """None unless they look like sections of one block, turned in one clear way."""
    ranked = rank_turns(first, second)
    if not ranked or ranked[0].evidence < max(SAME_BLOCK, ranked[1].evidence + _CLEAR_TURN):
        return None
    return ranked[0]


def match_declared(first: Section, second: Section) -> Match | None:
    """For slides that the manifest calls one block. None unless one alignment is clearly the best.

    Here the empty positions count too. They show how a section lies, though not which block of a template it is from.
    """
    turns = _alignments(first, second)
    if not turns:
        return None
    scores = [turn.likeness + turn.outline for turn in turns]
    winner = int(np.argmax([score.max() for score in scores]))
    best = turns[winner].best(scores[winner])
    rivals = [score.max() for number, score in enumerate(scores) if number != winner]
    rivals += scores[winner][turns[winner].contradicting(best)].tolist()
    if scores[winner][best] < max(rivals) + _CLEAR_ALIGNMENT:
        return None
    match = turns[winner].match(best)
    return match if match.evidence >= min(map(_least_likeness, (first, second))) else None


def _least_likeness(section: Section) -> float:
    if section.is_telling:
        return _FAINT_LIKENESS
    return _FAINT_LIKENESS_OF_FEW if section.is_irregular else 0


def rank_turns(first: Section, second: Section) -> list[Match]:
    """The best alignment in each turn, the best first. Empty if a slide has too few cores to tell."""
    matches = [turn.match(turn.best(turn.likeness)) for turn in _alignments(first, second)]
    return sorted(matches, key=lambda match: -match.evidence)


def _alignments(first: Section, second: Section) -> list["_Alignments"]:
    measured = min(int(np.isfinite(section.measures[:, 0]).sum()) for section in (first, second))
    if measured < _FEWEST_SHARED:
        return []
    return [_Alignments(first, second, turn, max(_FEWEST_SHARED, measured // 2)) for turn in EIGHT]


_Shift = tuple[int, int]  # a pairing of the rows and one of the columns


class _Alignments:
    """The ways to lay one section on another in one turn. Scores are arrays of (row pairings, column pairings)."""

    def __init__(self, first: Section, second: Section, turn: Orientation, fewest_shared: int) -> None:
        self._first, self._second, self._turn = first, second, turn
        self._fewest_shared = fewest_shared
        self._rows, self._columns = (
            _line_pairings(first.lines[axis ^ turn.swapped] * turn.steps[axis], second.lines[axis]) for axis in (0, 1)
        )

    @cached_property
    def likeness(self) -> np.ndarray:
        """The evidence from the quirks of the cores that lie on each other."""
        first, second, turn = self._first, self._second, self._turn
        ours, theirs = self._under_second(_turned_vectors(first.quirks, turn)), second.quirks[:-1, :-1]
        shared = np.isfinite(ours[..., 0]) & np.isfinite(theirs[..., 0])
        ours, theirs = (np.where(shared[..., None], np.nan_to_num(one), 0) for one in (ours, theirs))
        cores, lines = shared.sum(axis=(2, 3)), shared.any(axis=2).sum(axis=2) + shared.any(axis=3).sum(axis=2)
        products = [(one * other).sum(axis=(2, 3)) for one, other in ((ours, theirs), (ours, ours), (theirs, theirs))]
        kinship = _kinship(first, second, turn)
        evidence = {}
        for cue in _CUES:
            both, first_squares, second_squares = (product[..., cue].sum(axis=-1) for product in products)
            correlation = both / np.sqrt(np.maximum(first_squares * second_squares, 1e-9))
            independent = len(cue) * np.maximum(cores - lines, 0) / kinship[list(cue)].mean()
            evidence[cue] = -independent / 2 * np.log1p(-(np.clip(correlation, 0, _MOST_CORRELATION) ** 2))
        flaws = _flaw_evidence(self._under_second(first.flaws), second.flaws[:-1, :-1], shared)
        for index, cue in enumerate((TISSUE, DARKNESS)):  # two views of one thing, so the better one counts
            evidence[cue] = np.maximum(evidence[cue], flaws[..., index] / kinship[cue[0]])
        return np.where(cores >= self._fewest_shared, sum(evidence.values()), 0)

    @property
    def outline(self) -> np.ndarray:
        """The evidence from empty positions that coincide, less a cost for each line that only one section has."""
        ours, theirs = self._under_second(self._first.blanks), self._second.blanks[:-1, :-1]
        shared = np.isfinite(ours[..., 0]) & np.isfinite(theirs[..., 0])
        evidence = _flaw_evidence(np.nan_to_num(ours), np.nan_to_num(theirs), shared)[..., 0]
        paired_lines = np.add.outer((self._rows >= 0).sum(axis=1), (self._columns >= 0).sum(axis=1))
        all_lines = sum(map(len, (*self._first.lines, *self._second.lines)))
        return evidence - _LOST_LINE_COST * (all_lines - 2 * paired_lines)

    @staticmethod
    def best(scores: np.ndarray) -> _Shift:
        return divmod(int(scores.argmax()), scores.shape[1])

    def contradicting(self, shift: _Shift) -> np.ndarray:
        """Which alignments give some line another partner than this one does."""
        rows, columns = (
            ((pairings != pairings[at]) & (pairings >= 0) & (pairings[at] >= 0)).any(axis=1)
            for pairings, at in zip((self._rows, self._columns), shift, strict=True)
        )
        return np.logical_or.outer(rows, columns)

    def match(self, shift: _Shift) -> Match:
        numbers = self._first.on_grid(np.arange(len(self._first.names)), -1)
        partners = self._under_second(numbers)[shift][*self._second.cells.T]
        pairs = [(partner, index) for index, partner in enumerate(partners.tolist()) if partner >= 0]
        return Match(self._turn, pairs, float(self.likeness[shift]))

    def _under_second(self, grid: np.ndarray) -> np.ndarray:
        """A grid of the first section as (row pairings, column pairings, the second's rows, its columns, …)."""
        turned = grid.swapaxes(0, 1) if self._turn.swapped else grid
        return turned[self._rows[:, None, :, None], self._columns[None, :, None, :]]


def _line_pairings(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """(pairings, their lines): our line that lies on each, or -1. By position, as a gap may be numbered either way."""
    ends = [np.sort(at)[: _LOST_LINES + 1] for at in (ours, theirs)]
    shifts = np.unique(np.subtract.outer(ends[1], ends[0]).round(1))
    distances = abs(theirs[None, :, None] - ours[None, None, :] - shifts[:, None, None])
    return np.unique(np.where(distances.min(axis=2) < SAME_LINE, distances.argmin(axis=2), -1), axis=0)


def _turned_vectors(quirks: np.ndarray, turn: Orientation) -> np.ndarray:
    turned = quirks.copy()
    for cue in (PLACE, LEAN):
        turned[..., cue] = quirks[..., cue[::-1] if turn.swapped else cue] * turn.steps
    return turned


def _kinship(first: Section, second: Section, turn: Orientation) -> np.ndarray:
    """For each measure, how many cores count as one, since replicates and patterns make neighbours alike.

    This is Bartlett's formula for the variance of a correlation, over lags of up to three.
    """
    ours = _autocorrelations(first)
    ours = (ours.swapaxes(0, 1) if turn.swapped else ours)[:: turn.steps[0], :: turn.steps[1]]
    return np.maximum(1, (ours * _autocorrelations(second)).sum(axis=(0, 1)))


def _autocorrelations(section: Section) -> np.ndarray:
    quirks, reach = np.nan_to_num(section.quirks), 3
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad(quirks, ((reach, reach), (reach, reach), (0, 0))), quirks.shape[:2], axis=(0, 1)
    )
    sums = np.einsum("abmrc,rcm->abm", around, quirks)
    return sums / np.maximum(sums[reach, reach], 1e-9)


def _flaw_evidence(ours: np.ndarray, theirs: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Half the G statistic of the 2 × 2 table of flawed cores, where more of them coincide than by chance."""
    cores = np.maximum(shared.sum(axis=(2, 3)), 1)[..., None]
    both, first, second = ((one * shared[..., None]).sum(axis=(2, 3)) for one in (ours * theirs, ours, theirs))
    found = np.array([both, first - both, second - both, cores - first - second + both])
    margins = [first * second, first * (cores - second), (cores - first) * second, (cores - first) * (cores - second)]
    ratios = np.maximum(found, 1e-9) / np.maximum(np.array(margins) / cores, 1e-9)
    return np.where(both * cores > first * second, (found * np.log(ratios)).sum(axis=0), 0)


def _without_line_effects(grid: np.ndarray) -> np.ndarray:
    for _ in range(8):
        for axis in (0, 1):
            known = np.isfinite(grid).sum(axis=axis, keepdims=True)
            grid = grid - np.nansum(grid, axis=axis, keepdims=True) / np.maximum(known, 1)
    return grid


def _neighbours_mean(grid: np.ndarray) -> np.ndarray:
    """Over the 5 × 5 cells around each."""
    padded = np.pad(grid, ((2, 2), (2, 2), (0, 0)), constant_values=np.nan)
    around = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), axis=(0, 1))
    return np.nansum(around, axis=(-2, -1)) / np.maximum(np.isfinite(around).sum(axis=(-2, -1)), 1)


def _normal_scores(values: np.ndarray, resolution: float) -> np.ndarray:
    """By rank, so that neither the stain's strength nor one wild core matters."""
    from scipy.special import ndtri

    known = np.isfinite(values)
    _, ranks, ties = np.unique(np.rint(values[known] / resolution), return_inverse=True, return_counts=True)
    scores = np.full(values.shape, np.nan)
    scores[known] = ndtri((np.cumsum(ties) - ties / 2)[ranks] / known.sum())
    return scores
