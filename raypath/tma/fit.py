"""Tell whether a slide is of its map's block at all. Costs are those of `matching`: negative log odds.

The best placement of another block's map is still the best, so beating its rivals is not enough.
"""

import numpy as np

from raypath.tma.matching import CONTROL, DECISIVE, WHOLE_ON_BLANK_COST, Block, Evidence, Placement

# A slide that lacks over this share of the map's cores would fit into almost any larger block's map.
_MOST_LOST_SHARE = 0.5
# Where a person has stated the orientation, fewer placements can fit by chance, so more may be lost.
_MOST_LOST_SHARE_IF_STATED = 0.7

# A whole core beyond the map's edge may be a control that the map omits, so it counts half.
_WHOLE_OFF_MAP_COST = WHOLE_ON_BLANK_COST / 2
# About 1 section in 8 loses a line between others.
_LOST_INNER_LINE_COST = 2.0
# A lost outer line counts twice, since it changes the shape of the array.
_LOST_OUTER_LINE_COST = 2 * _LOST_INNER_LINE_COST
# A line of up to this many cores is often lost by chance, and costs nothing.
_MOST_CORES_OF_SHORT_LINE = 3

# The share of cores taken to be lost, apart from the longest run. The floor keeps one empty position from deciding
# anything, and at the ceiling an empty position is no surprise.
_LOSS_RANGE = (0.05, 0.5)
# Blanks side by side are one feature, which other blocks have too. So each after the first counts only this much.
_FURTHER_BLANK_WEIGHT = 0.15

# Unaided, the evidence for the block must exceed that against it by odds of 20 to 1.
_REQUIRED_MARGIN = 3
# But one lost inner line is always forgiven, or a map without blanks could not survive it.
_ALWAYS_FORGIVEN = _LOST_INNER_LINE_COST
# A person who states the orientation vouches for the map. That outweighs one whole core on a blank, and not two.
_CREDIT_IF_STATED = 8


def fits(placement: Placement, block: Block, evidence: Evidence, *, stated: bool) -> bool:
    """Whether the slide is likelier to be of this block than of another. `stated`: a person gave the orientation.

    Cores on blanks and long runs of lost cores speak against it, and blanks that are empty on the slide speak for it.
    """
    punched = placement.turned(block.kinds)[:-1, :-1] >= CONTROL
    rows, columns = (placement.lines_at(evidence.cells, axis) for axis in (0, 1))
    is_on_map = (rows >= 0) & (columns >= 0)
    found = np.zeros_like(punched)
    found[rows[is_on_map], columns[is_on_map]] = True
    most_lost_share = _MOST_LOST_SHARE_IF_STATED if stated else _MOST_LOST_SHARE
    if (punched & ~found).sum() > most_lost_share * punched.sum():
        return False

    is_on_blank = placement.look_up(block.kinds, evidence.cells) < CONTROL
    is_stray = is_on_blank & evidence.whole & ~evidence.control
    against = WHOLE_ON_BLANK_COST * (is_stray & is_on_map).sum()
    against += _WHOLE_OFF_MAP_COST * (is_stray & ~is_on_map).sum()
    against += _lost_lines_cost(punched, found)
    against += _lost_lines_cost(punched.T, found.T)

    # Lost lines are paid for, so the rest looks only at the lines that the slide has.
    lines_left = np.ix_(found.any(axis=1), found.any(axis=0))
    punched, found = punched[lines_left], found[lines_left]
    lost = punched & ~found
    run = max(_longest_run(lost), _longest_run(lost.T))
    loss_cost = _single_loss_cost(lost.sum() - run, punched.sum() - run)
    places_for_a_run = 2 * lost.size  # it could start anywhere, and go across or down
    run_cost = run * loss_cost - np.log(places_for_a_run)
    against += max(0, run_cost - DECISIVE)  # folds and tears take cores in runs, so only a decisive one counts

    # In another block, each blank that is empty here would be a lost core.
    support = loss_cost * _count_features(~punched & ~found)
    if stated:
        return bool(against <= support + _CREDIT_IF_STATED)
    return bool(against <= max(_ALWAYS_FORGIVEN, support - _REQUIRED_MARGIN))


def _lost_lines_cost(punched: np.ndarray, found: np.ndarray) -> float:
    """The cost of the map's columns of which the slide has no core."""
    is_seen = found.sum(axis=0) > 0
    is_lost = ~is_seen & (punched.sum(axis=0) > _MOST_CORES_OF_SHORT_LINE)
    follows_a_seen_one = np.maximum.accumulate(is_seen)
    precedes_a_seen_one = np.maximum.accumulate(is_seen[::-1])[::-1]
    costs = np.where(follows_a_seen_one & precedes_a_seen_one, _LOST_INNER_LINE_COST, _LOST_OUTER_LINE_COST)
    return float(costs[is_lost].sum())


def _single_loss_cost(lost: int, punched: int) -> float:
    """The negative log of the chance that a core is lost."""
    loss = (lost + 1) / (punched + 2)  # Laplace's rule of succession
    return float(-np.log(np.clip(loss, *_LOSS_RANGE)))


def _count_features(blanks: np.ndarray) -> float:
    """The number of blanks, in which one below or to the right of another counts little."""
    is_below_one = np.pad(blanks, ((1, 0), (0, 0)))[:-1]
    is_right_of_one = np.pad(blanks, ((0, 0), (1, 0)))[:, :-1]
    is_further = is_below_one | is_right_of_one
    return float((blanks & ~is_further).sum() + _FURTHER_BLANK_WEIGHT * (blanks & is_further).sum())


def _longest_run(marks: np.ndarray) -> int:
    """The most marks side by side in one row."""
    in_one_line = np.pad(marks, ((0, 0), (1, 1))).ravel()  # the padding keeps the rows apart
    edges = np.flatnonzero(np.diff(in_one_line))
    starts, ends = edges[::2], edges[1::2]
    return int((ends - starts).max(initial=0))
