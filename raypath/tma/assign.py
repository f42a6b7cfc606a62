"""Give each core of a slide its patient, or nobody where the map could lie in more than one way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from raypath.tma.anchors import from_anchors, to_anchors, with_empty_lines
from raypath.tma.corrections import EVERY_SLIDE, Correction, placement_line
from raypath.tma.edits import NamedCore, corrected_cores
from raypath.tma.lattice import Lattice, lay_lattice
from raypath.tma.maps import TmaMap, extent
from raypath.tma.matching import (
    CONTROL,
    DECISIVE,
    Block,
    Evidence,
    Placement,
    dearest_rival,
    fits,
    lay_block,
    lead,
    search,
    weigh,
)
from raypath.tma.orientation import Orientation, orientation_named
from raypath.words import count, some

if TYPE_CHECKING:
    from raypath.tma.layout import Layout

MAX_CANDIDATES = 8
_CHOOSE = "No patient is assigned. Copy the line of the right candidate into the --corrections file."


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


@dataclass(frozen=True)
class _Slide:
    cores: list[NamedCore]
    lattice: Lattice
    tma_map: TmaMap
    block: Block
    evidence: Evidence


def assign_cores(
    layout: "Layout",
    tma_map: TmaMap | None,
    corrections: Sequence[Correction],
    orientation: str | None,
    slide_id: str = "SLIDE_ID",
    scan: str = "",
) -> Assignment:
    """Correct the cores and match them to the map. The layout and the corrections are both in level-0 pixels.

    An orientation in the corrections wins over `orientation`. A map that does not fit leaves the slide unsettled.
    `scan` marks this scan and its grid. It goes into the candidates' lines, and a line with another mark is not obeyed.
    Raises SlideError for a correction that cannot be applied, and for a list of other slides than `slide_id`.
    """
    cores = corrected_cores(layout, corrections)
    if tma_map is None:
        return Assignment(tuple(cores), True)
    tma_map = tma_map.for_slide(slide_id)
    lattice, block = lay_lattice(layout, cores), lay_block(tma_map)
    slide = _Slide(cores, lattice, tma_map, block, weigh(cores, lattice, block))
    said = min((c for c in corrections if c.orientation), key=lambda c: c.slide_id == EVERY_SLIDE, default=None)
    name = said.orientation if said else orientation
    stated = orientation_named(name) if name else None
    stale = bool(said and said.scan and said.scan != scan)
    if said and said.placement and stated and not stale:
        return _settle(slide, from_anchors(said.placement, stated, lattice, block))
    if not len(slide.evidence.cells):
        return Assignment(tuple(cores), False, ("The corrections leave no core to match with the map.",))

    placements, problem = _judge(slide, None if stale else stated)
    if stale:
        problem = "The placement in the corrections was chosen on another scan or grid of this slide."
    if not problem:
        return _settle(slide, with_empty_lines(placements[0], lattice, block))
    shapes = (
        f"The slide has {count(sum(core.status != 'missing' for core in cores), 'core')} in {layout.rows} × "
        f"{layout.columns} positions, and the map has {len(tma_map.spots):,} in {extent(tma_map.rows)} × "
        f"{extent(tma_map.columns)}."
    )
    candidates = tuple(_candidate(slide, placement, slide_id, scan) for placement in placements)
    return Assignment(tuple(cores), False, (problem, shapes, _CHOOSE), candidates)


def _judge(slide: _Slide, stated: Orientation | None) -> tuple[list[Placement], str]:
    """The best placement with its rivals, and why it cannot be accepted, if so."""
    block, evidence = slide.block, slide.evidence
    ranked = search(slide.lattice, block, evidence)
    tried = [(cost, placement) for cost, placement in ranked if placement]
    allowed = [(cost, placement) for cost, placement in tried if stated in (None, placement.orientation)]
    least, best = allowed[0]
    chosen, limit = [best], dearest_rival(best, least, block, evidence)

    def strays(placement: Placement) -> int:
        return int(((placement.look_up(block.kinds, evidence.cells) < CONTROL) & evidence.whole).sum())

    for cost, rival in allowed[1:]:
        if cost > limit or len(chosen) == MAX_CANDIDATES:
            break
        if stated and not strays(best) and strays(rival) > 1:
            continue  # a shift would need both a lost line and unlisted cores, exactly on the grid
        if lead(best, rival, block, evidence) < DECISIVE and all(
            lead(other, rival, block, evidence) < np.inf for other in chosen
        ):
            chosen.append(rival)
    free = tried[0][1]
    if stated and DECISIVE <= lead(free, best, block, evidence) < np.inf and fits(free, block, evidence, stated=True):
        problem = f"The orientation is given as {stated.name}, but the cores fit {free.orientation.name} better."
        return [free, *chosen][:MAX_CANDIDATES], problem
    if not fits(best, block, evidence, stated=stated is not None):
        return chosen, "The map does not fit the slide. Check that it is this block's map, and correct the cores."
    if len(chosen) > 1 or any(cost < least + DECISIVE for cost, placement in ranked if placement is None):
        doubt = ", shifted by a row or column" if stated else ""
        return chosen, f"The map fits the slide in more than one way{doubt}."
    return chosen, ""


def _placed(slide: _Slide, placement: Placement) -> list[NamedCore]:
    cells = slide.lattice.cells
    indices = np.where(cells[:, 0] >= 0, placement.look_up(slide.block.spots, cells), -1).tolist()
    cores = []
    for core, index, exact in zip(slide.cores, indices, slide.lattice.exact, strict=True):
        spot = slide.tma_map.spots[index]
        if index >= 0 and (exact or spot.control):
            follows_map = core.status != "missing" and not core.status_stated
            status = ("control" if spot.control else "present") if follows_map else core.status
            columns = {} if status == "control" else dict(spot.columns)
            core = replace(core, status=status, map_row=spot.row, map_column=spot.column, columns=columns)
        cores.append(core)
    return cores


def _settle(slide: _Slide, placement: Placement) -> Assignment:
    cores = _placed(slide, placement)
    notes = [f"The map lies {placement.orientation.name}."]
    if nameless := [core.name for core in cores if core.status == "present" and not core.columns]:
        notes.append(f"The map has no patient for {count(len(nameless), 'core')}: {some(nameless)}.")
    met = {(core.map_row, core.map_column) for core in cores}
    unmet = [spot for spot in slide.tma_map.spots if not spot.control and (spot.row, spot.column) not in met]
    if unmet:
        ids = some(dict.fromkeys(dict(spot.columns)["patient_id"] for spot in unmet))
        notes.append(f"The slide's grid has no place for {count(len(unmet), 'position')} of the map: {ids}.")
    return Assignment(tuple(cores), True, tuple(notes), (), placement.orientation.name)


def _candidate(slide: _Slide, placement: Placement, slide_id: str, scan: str) -> Candidate:
    placement = with_empty_lines(placement, slide.lattice, slide.block)
    cores = [core for core in _placed(slide, placement) if core.status != "missing"]
    patients = {core.name: core.columns["patient_id"] for core in cores if core.columns}
    matched = int((placement.look_up(slide.block.kinds, slide.evidence.cells) >= CONTROL).sum())
    turn = placement.orientation
    example = "".join(f"; {name} is {patient}" for name, patient in list(patients.items())[:1])
    return Candidate(
        f"{turn.name}: {turn.meaning}{example}",
        turn.name,
        len(slide.evidence.cells) - matched,
        len(slide.tma_map.spots) - matched,
        patients,
        placement_line(slide_id, turn.name, to_anchors(placement, slide.lattice, slide.block), scan),
    )
