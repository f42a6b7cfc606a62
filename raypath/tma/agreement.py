"""Where the glass contradicts a placement of the map. Any of it leaves the slide to a person.

Losing a core explains an empty position, and nothing explains a core where none was punched. Axis 0 counts rows and
axis 1 counts columns.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from raypath.tma.edits import NamedCore
from raypath.tma.lattice import Lattice
from raypath.tma.matching import CONTROL, PATIENT, WHOLE_FRACTION, Block, Placement
from raypath.words import count, some

# On a blank inside the array, even a sliver shows that a core was punched there. Less than this may be dust.
_TRACE_FRACTION = 0.1


@dataclass(frozen=True)
class Disagreement:
    on_blanks: list[str]  # the names of cores
    off_the_map: list[str]
    empty_lines: list[str]  # each in words

    def sentences(self) -> list[str]:
        said = []
        if self.on_blanks:
            said.append(f"The map has a blank where the slide has {_cores(self.on_blanks)}.")
        if self.off_the_map:
            said.append(f"The map has no position for {_cores(self.off_the_map)}.")
        return [*said, *(f"The map's {line}." for line in self.empty_lines)]


def _cores(names: list[str]) -> str:
    return f"{count(len(names), 'core')} ({some(names)})"


def find_disagreement(
    cores: Sequence[NamedCore], lattice: Lattice, block: Block, placement: Placement, excused: Collection[str] = ()
) -> Disagreement:
    """`excused` names the cores that a person has seen to have no position."""
    kinds = placement.turned(block.kinds)
    has_patients = [(kinds == PATIENT).any(axis=1 - axis) for axis in (0, 1)]
    found = np.zeros(kinds.shape, bool)
    on_blanks, off_the_map = [], []
    for core, cell in zip(cores, lattice.cells.tolist(), strict=True):
        if core.status == "missing":
            continue
        row, column = (placement.lines[axis][cell[axis]] if cell[0] >= 0 else -1 for axis in (0, 1))
        found[row, column] = True
        is_confirmed_control = core.status == "control" and core.status_stated
        if kinds[row, column] >= CONTROL or is_confirmed_control or core.name in excused:
            continue
        fraction = 1 if core.tissue_fraction is None else core.tissue_fraction
        if has_patients[0][row] and has_patients[1][column]:
            on_blanks += [core.name] if fraction >= _TRACE_FRACTION else []
        elif core.status != "control" and fraction >= WHOLE_FRACTION:
            off_the_map.append(core.name)
    return Disagreement(on_blanks, off_the_map, _empty_outer_lines(block, placement.turned(found)))


def _empty_outer_lines(block: Block, found: np.ndarray) -> list[str]:
    """A few markers beside the array pass for the remains of such a line, and all patients are then one line off."""
    patients, lines = block.kinds == PATIENT, []
    for axis, what in enumerate(("row", "column")):
        punched, seen = (marks.sum(axis=1 - axis) for marks in (patients, patients & found))
        for index in dict.fromkeys(np.flatnonzero(punched)[[0, -1]].tolist()):
            if 2 * seen[index] < punched[index]:
                number = block.numbers[axis][index]
                lines.append(
                    f"{what} {number} has {count(punched[index], 'core')}, and the slide has {seen[index]} there"
                )
    return lines
