"""Give each core of a slide its patient: where the glass agrees with the map in one way only, or a person says how."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from raypath.tma.agreement import find_disagreement
from raypath.tma.anchors import anchors_in_words, from_anchors, from_places, to_anchors, with_empty_lines
from raypath.tma.basis import Basis
from raypath.tma.block_map import TmaMap, extent
from raypath.tma.blocks import Lead, Objection, Verdict
from raypath.tma.corrections import EVERY_SLIDE, Correction, placement_line
from raypath.tma.edits import NamedCore, corrected_cores, grid_centres, to_pitches
from raypath.tma.fit import fits
from raypath.tma.lattice import Lattice, lay_lattice
from raypath.tma.matching import CONTROL, DECISIVE, Block, Evidence, Placement, lay_block, search, weigh
from raypath.tma.orientation import Orientation, orientation_named
from raypath.tma.rivals import lead, marker_group, rival_cost_limit
from raypath.tma.sections import Section, Standing
from raypath.words import count, some

if TYPE_CHECKING:
    from raypath.tma.layout import Layout

MAX_CANDIDATES = 16  # each orientation with two shifts
NO_PATIENTS = "No patient is assigned."
_NO_FIT = "The map does not fit the slide. Check that it is this block's map, and correct the cores."
_ASK_THE_BLOCK = "Take the --orientation from the block or its drawing: the placement that fits best may be wrong."


@dataclass(frozen=True)
class Candidate:
    """One way in which the map may lie on the slide."""

    description: str
    orientation: str
    disagreements: int  # cores for which the map has no position
    lost: int  # positions of the map that have no core
    patients: dict[str, str]  # by the name of the core
    correction: str  # the line under CORRECTIONS_HEADER that chooses it


@dataclass(frozen=True)
class Assignment:
    cores: tuple[NamedCore, ...]
    settled: bool  # true without a map, too
    notes: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    orientation: str | None = None
    section: Section | None = None  # the slide as it stands without the others of its block


@dataclass(frozen=True)
class _Slide:
    cores: list[NamedCore]
    lattice: Lattice
    tma_map: TmaMap
    block: Block
    evidence: Evidence


@dataclass(frozen=True)
class _Judgement:
    """The best placement with its rivals, and why it cannot be accepted, if so."""

    placements: list[Placement]
    problems: list[str]
    standing: Standing


def assign_cores(
    layout: "Layout",
    tma_map: TmaMap | None,
    corrections: Sequence[Correction],
    orientation: str | None,
    slide_id: str = "SLIDE_ID",
    basis: Basis | None = None,
    verdict: Verdict | None = None,
) -> Assignment:
    """Correct the cores and match them to the map. The layout and the corrections are both in level-0 pixels.

    An orientation in the corrections wins over `orientation`. A correction that was made on another `basis` is not
    obeyed, and leaves the slide unsettled. `verdict` is what the other slides with this map say about this one.
    Raises SlideError for a correction that cannot be applied, and for a list of other slides than `slide_id`.
    """
    basis = basis or Basis()
    lapsed = _lapsed_note(corrections, basis)
    corrections = [correction for correction in corrections if not correction.lapsed_by(basis)]
    cores = corrected_cores(layout, corrections)
    if layout.is_proposal:
        return Assignment(tuple(cores), False, (*lapsed, *([NO_PATIENTS] if tma_map else [])))
    if tma_map is None:
        section = _measured(cores, lay_lattice(layout, cores), layout)
        cores = [replace(core, columns={"patient_id": core.case_id}) if core.case_id else core for core in cores]
        return Assignment(tuple(cores), not lapsed, tuple(lapsed), section=section)
    tma_map = tma_map.for_slide(slide_id)
    lattice, block = lay_lattice(layout, cores), lay_block(tma_map)
    slide = _Slide(cores, lattice, tma_map, block, weigh(cores, lattice, block))
    if not len(slide.evidence.cells):
        return Assignment(tuple(cores), False, (*lapsed, "The corrections leave no core to match with the map."))

    said = min((c for c in corrections if c.orientation), key=lambda c: c.slide_id == EVERY_SLIDE, default=None)
    own = said if said and said.slide_id != EVERY_SLIDE else None
    name = said.orientation if said else orientation
    stated = orientation_named(name) if name else None
    if own and own.placement and stated:
        judged = _Judgement([from_anchors(own.placement, stated, lattice, block)], [], Standing.CONFIRMED)
    else:
        judged = _judge(slide, stated, lapsed)
        if not lapsed:
            judged = _confirmed_by_case_ids(slide, judged)
    if own and judged.standing == Standing.FITS:
        judged = replace(judged, standing=Standing.ORIENTED)
    section = _section(slide, layout, judged)
    if isinstance(verdict, Objection):
        judged = replace(judged, problems=[verdict.reason, *judged.problems])
    elif isinstance(verdict, Lead):
        judged = _follow(slide, verdict, judged, own.orientation if own else None, lapsed)

    in_question = judged.placements if judged.problems else judged.placements[:1]
    judged = replace(judged, problems=[*_case_id_note(slide, in_question), *judged.problems])
    if not judged.problems:
        return replace(_settle(slide, judged.placements[0], lapsed), section=section)
    shapes = (
        f"The slide has {count(sum(core.status != 'missing' for core in cores), 'core')} in {layout.rows} × "
        f"{layout.columns} positions, and the map has {len(tma_map.spots):,} in {extent(tma_map.rows)} × "
        f"{extent(tma_map.columns)}."
    )
    candidates = tuple(_candidate(slide, placement, slide_id, basis) for placement in judged.placements)
    return Assignment(tuple(cores), False, (*judged.problems, shapes, NO_PATIENTS), candidates, section=section)


def _lapsed_note(corrections: Sequence[Correction], basis: Basis) -> list[str]:
    if not (changes := [change for correction in corrections if (change := correction.lapsed_by(basis))]):
        return []
    return [f"Not obeyed: {count(len(changes), 'correction')} made on {changes[0]}."]


def _judge(slide: _Slide, stated: Orientation | None, lapsed: list[str]) -> _Judgement:
    placements, doubt = _rivals(slide, stated)
    placements = [with_empty_lines(placement, slide.lattice, slide.block) for placement in placements]
    best = next(placement for placement in placements if stated in (None, placement.orientation))
    disagreement = find_disagreement(slide.cores, slide.lattice, slide.block, best)
    if doubt == _NO_FIT and disagreement.empty_lines and not disagreement.on_blanks + disagreement.off_the_map:
        doubt = None  # the lost line is all that is amiss
    problems = [*lapsed, *_unplaced_note(slide.tma_map), *disagreement.sentences(), *filter(None, [doubt])]
    if disagreement.on_blanks:
        return _Judgement(placements, problems, Standing.CONTRADICTS_MAP)
    return _Judgement(placements, problems, Standing.OPEN if problems else Standing.FITS)


def _confirmed_by_case_ids(slide: _Slide, judged: _Judgement) -> _Judgement:
    """Case IDs settle a doubt if a placement gives each core the very patient that they state, and no other."""
    if not judged.problems or not any(core.case_id for core in slide.cores):
        return judged
    agreeing = []
    for placement in judged.placements:
        cores = [core for core in _placed(slide, placement) if core.status == "present"]
        if cores and all(map(_has_its_case_id, cores)):
            agreeing.append(placement)
    # Two that agree may still swap a patient's tumour and normal cores.
    return _Judgement(agreeing, [], Standing.CONFIRMED) if len(agreeing) == 1 else judged


def _has_its_case_id(core: NamedCore) -> bool:
    return (core.case_id or "").casefold().split() == core.columns.get("patient_id", "").casefold().split()


def _case_id_note(slide: _Slide, placements: Sequence[Placement]) -> list[str]:
    """Where the map and a core's Case ID name two patients, nothing says which is right."""
    if not any(core.case_id for core in slide.cores):
        return []

    def differing(placement: Placement) -> list[NamedCore]:
        stated = (core for core in _placed(slide, placement) if core.case_id and core.status == "present")
        return [core for core in stated if not _has_its_case_id(core)]

    fewest = min(map(differing, placements), key=len)
    if not fewest:
        return []
    differences = (f"{core.name} is {core.case_id} or {core.columns.get('patient_id', 'nobody')}" for core in fewest)
    return [f"The Case IDs and the map name different patients: {some(differences)}. Correct the one that is wrong."]


def _unplaced_note(tma_map: TmaMap) -> list[str]:
    if not tma_map.unplaced:
        return []
    return [f"These cells of the map may stand for cores, but lie outside its grid: {some(tma_map.unplaced)}."]


def _rivals(slide: _Slide, stated: Orientation | None) -> tuple[list[Placement], str | None]:
    """The best placement with those that it does not clearly beat, and the doubt that this leaves."""
    block, evidence = slide.block, slide.evidence
    ranked = search(slide.lattice, block, evidence)
    tried = [(cost, placement) for cost, placement in ranked if placement]
    allowed = [(cost, placement) for cost, placement in tried if stated in (None, placement.orientation)]
    least, best = allowed[0]
    chosen, limit = [best], rival_cost_limit(least, evidence)

    for cost, rival in allowed[1:]:
        if cost > limit or len(chosen) == MAX_CANDIDATES:
            break
        if lead(best, rival, block, evidence, with_markers=True) < DECISIVE and all(
            lead(other, rival, block, evidence) < np.inf for other in chosen
        ):
            chosen.append(rival)
    free = tried[0][1]
    if stated and DECISIVE <= lead(free, best, block, evidence) < np.inf and fits(free, block, evidence, stated=True):
        doubt = f"The orientation is given as {stated.name}, but the cores fit {free.orientation.name} better."
        return [free, *chosen][:MAX_CANDIDATES], doubt
    if not fits(best, block, evidence, stated=stated is not None):
        return chosen, _NO_FIT
    if len(chosen) > 1 and all(lead(best, rival, block, evidence) >= DECISIVE for rival in chosen[1:]):
        seen = {index for rival in chosen[1:] for index in marker_group(best, rival, block, evidence).tolist()}
        names = some(slide.cores[evidence.cores[index]].name for index in sorted(seen))
        doubt = f"The map would fit in another way too if it omits a marker, which could be one of: {names}."
        return chosen, doubt if stated else f"{doubt} {_ASK_THE_BLOCK}"
    if len(chosen) > 1 or any(cost < least + DECISIVE for cost, placement in ranked if placement is None):
        advice = ", shifted by a row or column." if stated else f". {_ASK_THE_BLOCK}"
        return chosen, f"The map fits the slide in more than one way{advice}"
    return chosen, None


def _follow(slide: _Slide, given: Lead, alone: _Judgement, own: str | None, lapsed: list[str]) -> _Judgement:
    """Lay the map as on the leading section. That leaves no doubt of the shift, so a lost outer line is no matter."""
    if own not in (None, given.orientation):
        problem = (
            f"Its orientation is given as {own}, but compared with {given.leader}, a section of the same block, "
            f"it is {given.orientation}."
        )
        return replace(alone, problems=[problem])
    places = dict(given.places)
    wanted = [places.get(core.name) for core in slide.cores]
    placement = from_places(wanted, orientation_named(given.orientation), slide.lattice, slide.block)
    if placement is None:
        problem = f"Its cores lie in another order than on {given.leader}, a section of the same block."
        return replace(alone, problems=[problem])
    excused = {name for name, place in given.places if place is None and given.confirmed}
    disagreement = replace(
        find_disagreement(slide.cores, slide.lattice, slide.block, placement, excused), empty_lines=[]
    )
    others = [one for one in alone.placements if lead(placement, one, slide.block, slide.evidence) < np.inf]
    return _Judgement([placement, *others][:MAX_CANDIDATES], [*lapsed, *disagreement.sentences()], alone.standing)


def _section(slide: _Slide, layout: "Layout", judged: _Judgement) -> Section:
    section = replace(_measured(slide.cores, slide.lattice, layout), standing=judged.standing)
    if judged.problems:
        return section
    places = {core.name: core.place for core in _placed(slide, judged.placements[0])}
    orientation = judged.placements[0].orientation.name
    return replace(section, orientation=orientation, places=[places[name] for name in section.names])


def _measured(cores: Sequence[NamedCore], lattice: Lattice, layout: "Layout") -> Section:
    matrix = to_pitches(grid_centres(layout))
    directions = matrix / np.linalg.norm(matrix, axis=0)
    kept = [at for at, core in enumerate(cores) if core.status != "missing" and lattice.cells[at, 0] >= 0]
    kept = [at for at in kept if lattice.exact[at]]
    measures = np.full((len(kept), 6), np.nan)
    for row, core in enumerate(cores[at] for at in kept):
        if core.row is not None and core.tissue_fraction is not None:
            place, lean = np.array([core.x, core.y]) @ matrix, np.array(core.lean) @ directions
            measures[row] = [*place, *lean, core.tissue_fraction, np.log(max(core.darkness, 1))]
    return Section([cores[at].name for at in kept], lattice.cells[kept], lattice.at, measures)


def _placed(slide: _Slide, placement: Placement) -> list[NamedCore]:
    cells = slide.lattice.cells
    indices = np.where(cells[:, 0] >= 0, placement.look_up(slide.block.spots, cells), -1).tolist()
    cores = []
    for core, index, exact in zip(slide.cores, indices, slide.lattice.exact, strict=True):
        spot = slide.tma_map.spots[index]
        if index >= 0 and (exact or spot.control):
            follows_map = core.status != "missing" and not core.status_stated
            status = ("control" if spot.control else "present") if follows_map else core.status
            columns = dict(spot.columns) if (status == "control") == spot.control else {}
            core = replace(core, status=status, map_row=spot.row, map_column=spot.column, columns=columns)
        cores.append(core)
    return cores


def _settle(slide: _Slide, placement: Placement, notes: list[str]) -> Assignment:
    cores, notes = _placed(slide, placement), list(notes)
    if nameless := [core.name for core in cores if core.status == "present" and not core.columns]:
        notes.append(f"The map has no patient for {count(len(nameless), 'core')}: {some(nameless)}.")
    met = {(core.map_row, core.map_column) for core in cores}
    unmet = [spot for spot in slide.tma_map.spots if not spot.control and (spot.row, spot.column) not in met]
    if unmet:
        ids = some(dict.fromkeys(spot.patient_id for spot in unmet))
        notes.append(f"The slide's grid has no place for {count(len(unmet), 'position')} of the map: {ids}.")
    return Assignment(tuple(cores), True, tuple(notes), (), placement.orientation.name)


def _candidate(slide: _Slide, placement: Placement, slide_id: str, basis: Basis) -> Candidate:
    cores = [core for core in _placed(slide, placement) if core.status != "missing"]
    patients = {core.name: core.columns["patient_id"] for core in cores if "patient_id" in core.columns}
    matched = int((placement.look_up(slide.block.kinds, slide.evidence.cells) >= CONTROL).sum())
    turn = placement.orientation
    anchors = to_anchors(placement, slide.lattice, slide.block)
    clauses = [turn.meaning]
    clauses += [f"{name} is {patient}" for name, patient in list(patients.items())[:1]]
    # Where the lines just run on from the first row and column, that one core says it all.
    if any(line != 1 for axis in anchors for line, _ in axis):
        clauses += anchors_in_words(anchors, turn)
    torn = find_disagreement(slide.cores, slide.lattice, slide.block, placement).empty_lines
    clauses += [f"the map's {line}" for line in torn]
    return Candidate(
        f"{turn.name}: {'; '.join(clauses)}",
        turn.name,
        len(slide.evidence.cells) - matched,
        len(slide.tma_map.spots) - matched,
        patients,
        placement_line(slide_id, turn.name, anchors, basis),
    )
