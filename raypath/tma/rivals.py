"""Tell whether the best placement of a map beats a rival. Costs are those of `matching`: negative log odds."""

import numpy as np

from raypath.tma.matching import BLANK, DECISIVE, MOST_MARKERS, PATIENT, Block, Evidence, Placement, lost_core_cost

# Cores that only the rival explains show that the map is not to be trusted, so they count this many times.
_DISTRUST = 3
# About 1 map in 8 omits its markers.
_OMITTED_MARKERS_COST = 2.0
# About 1 section in 36 loses a whole line. Even with omitted markers, that stays under DECISIVE.
_TORN_OFF_LINE_COST = 3.6
# One lost line that fills a gap is likelier than a lost edge with single losses beside it, by this much for each loss.
_SINGLE_LOSS_COST = 2
# That preference stays under DECISIVE, so it never gives a core its patient by itself.
_MOST_SINGLE_LOSSES_COST = 4


def rival_cost_limit(cost: float, evidence: Evidence) -> float:
    """The cost above which the best placement, which costs `cost`, has a decisive lead."""
    most_that_markers_excuse = MOST_MARKERS * float(evidence.costs[:, BLANK].max())
    return _DISTRUST * cost + DECISIVE + most_that_markers_excuse


def lead(best: Placement, rival: Placement, block: Block, evidence: Evidence, *, with_markers: bool = False) -> float:
    """By how much `best` beats `rival`; infinite if no core would get another patient.

    `with_markers` allows for a few markers that the map omits, and that `best` takes for patients.
    """
    best_owners = best.look_up(block.owners, evidence.cells)
    rival_owners = rival.look_up(block.owners, evidence.cells)
    is_owned_in_both = (best_owners >= 0) & (rival_owners >= 0)
    if not (is_owned_in_both & (best_owners != rival_owners)).any():
        return np.inf

    core_gains = rival.costs(block, evidence) - best.costs(block, evidence)
    if with_markers:
        markers = marker_group(best, rival, block, evidence)
        if len(markers):
            cost_of_each = _markers_cost(len(markers), best, rival, block, evidence) / len(markers)
            core_gains[markers] = np.minimum(core_gains[markers], cost_of_each)
    gains = np.append(core_gains, rival.spacing_cost - best.spacing_cost)
    weighted_gains = np.where(gains > 0, gains, _DISTRUST * gains)
    return float(weighted_gains.sum() + _gain_by_fewer_losses(best, rival, block))


def marker_group(best: Placement, rival: Placement, block: Block, evidence: Evidence) -> np.ndarray:
    """The cores that speak most against `rival`, among those that would then lie side by side where markers are put."""
    gains = rival.costs(block, evidence) - best.costs(block, evidence)
    is_taken_for_patient = best.look_up(block.kinds, evidence.cells) == PATIENT
    is_at_marker_place = rival.look_up(block.marker_places, evidence.cells)
    suspects = np.flatnonzero((gains > 0) & is_taken_for_patient & is_at_marker_place)
    groups = [suspects[:0]]
    for axis in (0, 1):
        lines, places = evidence.cells[suspects, axis], evidence.cells[suspects, 1 - axis]
        line_length = len(np.unique(evidence.cells[:, 1 - axis]))
        for line, start in zip(lines, places, strict=True):
            is_in_line = lines == line
            if line_length <= MOST_MARKERS and is_in_line.sum() >= line_length:
                continue  # markers fill no whole line
            is_near = (places >= start) & (places < start + MOST_MARKERS)
            groups.append(suspects[is_in_line & is_near])
    return max(groups, key=lambda group: gains[group].sum())


def _markers_cost(markers: int, best: Placement, rival: Placement, block: Block, evidence: Evidence) -> float:
    """What it costs `rival` to take so many cores for markers that the map omits."""
    if _lines_met(rival, evidence) < _lines_met(best, evidence):
        return _OMITTED_MARKERS_COST + _TORN_OFF_LINE_COST
    if block.cues > 1:
        # The rival also needs a lost core for each marker. A map's only cue must not be settled by that.
        return _OMITTED_MARKERS_COST + markers * lost_core_cost(evidence.loss)
    return _OMITTED_MARKERS_COST


def _lines_met(placement: Placement, evidence: Evidence) -> int:
    """How many lines of the map have a core on the slide."""
    rows, columns = (set(placement.lines_at(evidence.cells, axis).tolist()) for axis in (0, 1))
    return len(rows - {-1}) + len(columns - {-1})


def _gain_by_fewer_losses(best: Placement, rival: Placement, block: Block) -> float:
    """What `best` gains where it explains by a lost inner line what `rival` explains by single lost cores."""
    if _lost_inner_lines(best) <= _lost_inner_lines(rival):
        return 0
    # Both have the same cores, so each further position on the lines that are left is one more lost core.
    further_losses = _positions_left(rival, block) - _positions_left(best, block)
    return float(np.clip(_SINGLE_LOSS_COST * further_losses, 0, _MOST_SINGLE_LOSSES_COST))


def _lost_inner_lines(placement: Placement) -> int:
    """How many lines of the map are lost between others."""
    lost = 0
    for lines in placement.lines:
        kept = lines[lines >= 0]
        span = int(np.ptp(kept)) + 1
        lost += span - len(kept)
    return lost


def _positions_left(placement: Placement, block: Block) -> int:
    """How many cores the map has on the lines that the slide has too."""
    rows, columns = (lines[lines >= 0] for lines in placement.lines)
    spots = placement.turned(block.spots)[np.ix_(rows, columns)]
    return int((spots >= 0).sum())
