"""The ways to pair the lines of a slide with those of its map along one axis. Costs are negative log odds."""

import heapq
from dataclasses import dataclass
from functools import cache

import numpy as np

_MOST = 48
_SLACK = 40.0  # a pairing this much dearer than the best is no rival
_FEW_CORES = 3  # a line inside the array with no more than these may be debris
_UNMARKED_GAP = 2.5  # the slide has a gap that the map does not show, as in most lists
_UNSEEN_BLANK = 5.0  # the map has a blank line, and the slide no room for one
_GAP_ERROR = 0.13  # in pitches


@dataclass(frozen=True)
class SlideLines:
    """The lines of one axis that hold cores."""

    at: np.ndarray  # in pitches
    least: list[np.ndarray]  # for each line, the least that each of its cores costs on a blank
    dropped: np.ndarray  # what each line costs if the map has none for it


@dataclass(frozen=True)
class MapLines:
    """The lines of one axis that hold cores, in the order in which they are to meet the slide's."""

    filled: np.ndarray  # how many positions each has
    blanks: np.ndarray  # the number of blank lines from the first one to each
    controls_only: np.ndarray


@dataclass(frozen=True)
class Pairings:
    lines: np.ndarray  # (pairings, slide lines): the map's line for each, or -1
    spacing_costs: np.ndarray
    rest_cost: float  # any pairing left out costs at least this


def pair_lines(slide: SlideLines, block: MapLines) -> Pairings:
    """The cheapest pairings that keep the order of lines, by gaps and by the count of cores in each line."""
    count, size = len(slide.at), len(block.filled)
    before = np.r_[0, np.cumsum(slide.dropped)]
    spacing = cache(lambda width: _spacing_costs(width, block))

    def steps_from(line: int) -> list[tuple[int, np.ndarray]]:
        steps = []
        for later in range(line + 1, min(line + 4, count)):
            steps.append((later, spacing(round(float(slide.at[later] - slide.at[line]), 2))))
            if len(slide.least[later]) > _FEW_CORES:
                break
        return steps

    # Backwards: the least cost of all lines from each pair on, and of those after it.
    onward, after = np.empty((count, size)), np.empty((count, size))
    for line in range(count - 1, -1, -1):
        after[line] = before[-1] - before[line + 1]
        for later, costs in steps_from(line):
            best = (costs + onward[later]).min(axis=1) + (before[later] - before[line + 1])
            after[line] = np.minimum(after[line], best)
        surplus = (len(slide.least[line]) - block.filled).clip(min=0)
        onward[line] = after[line] + np.r_[0, np.cumsum(np.sort(slide.least[line]))][surplus]

    @cache
    def choices(line: int, partner: int) -> list[tuple[float, float, tuple[int, int]]]:
        """What each next pair costs beyond the best one, and its spacing alone. Line `count` ends the pairing."""
        found = [(before[-1] - before[line + 1] - after[line, partner], 0.0, (count, 0))]
        for later, costs in steps_from(line):
            extra = (costs[partner] + onward[later]) + (before[later] - before[line + 1]) - after[line, partner]
            found += [(extra[k], costs[partner, k], (later, k)) for k in np.flatnonzero(extra < _SLACK).tolist()]
        return found

    starts = onward + before[:-1, None]
    limit = float(starts.min()) + _SLACK
    heap: list[tuple[float, int, float, tuple[tuple[int, int], ...]]] = [
        (starts[line, partner], -line, 0.0, ((line, partner),))
        for line, partner in np.argwhere(starts < limit).tolist()
    ]
    heapq.heapify(heap)
    pairings: list[np.ndarray] = []
    spacing_costs = []
    while heap and len(pairings) < _MOST:
        bound, _, spent, pairs = heapq.heappop(heap)
        if pairs[-1][0] == count:
            lines, partners = np.transpose(pairs[:-1])
            pairings.append(np.full(count, -1))
            pairings[-1][lines] = partners
            spacing_costs.append(spent)
            continue
        for extra, cost, pair in choices(*pairs[-1]):
            if bound + extra < limit:
                heapq.heappush(heap, (bound + extra, -pair[0], spent + cost, (*pairs, pair)))
    return Pairings(np.array(pairings), np.array(spacing_costs), heap[0][0] if heap else np.inf)


def _spacing_costs(width: float, block: MapLines) -> np.ndarray:
    """What it costs that two lines of the slide, `width` pitches apart, are these two of the map."""
    index = np.arange(len(block.filled))
    ahead = index - index[:, None]
    spare = width - ahead  # the room left when the lines between, whose cores are all lost, have theirs
    has_gap, has_blank = spare > np.where(ahead > 1, 0.33, 0.2), block.blanks > block.blanks[:, None]
    costs = _UNMARKED_GAP * (has_gap & ~has_blank) + _UNSEEN_BLANK * (has_blank & ~has_gap)
    costs *= np.where(block.controls_only | block.controls_only[:, None], 0.2, 1)  # controls are drawn roughly
    costs += (ahead > 1) * (spare.clip(max=0) / _GAP_ERROR) ** 2 / 2
    return np.where((ahead == 1) | ((ahead > 1) & (spare > -0.6)), costs, np.inf)
