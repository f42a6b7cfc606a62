"""Name the cores of a slide, and apply the user's corrections to them. Coordinates are those of the layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from raypath.errors import SlideError
from raypath.tma.corrections import Correction, grid_name

if TYPE_CHECKING:
    from raypath.tma.layout import Layout

_CLOSEST = 0.85  # in diameters, between the centres of cores that touch and are a little squeezed


@dataclass(frozen=True)
class NamedCore:
    """One core, or one empty position. `row` and `column` are the image's, from 1, and None off the grid."""

    name: str
    x: float
    y: float
    row: int | None
    column: int | None
    status: str  # present, missing or control
    tissue_fraction: float | None  # None where the user placed the core
    map_row: int | None = None
    map_column: int | None = None
    columns: dict[str, str] = field(default_factory=dict)  # patient_id and the map's other columns
    status_stated: bool = False  # by the user, so that the map does not change it
    darkness: float = 0
    lean: tuple[float, float] = (0, 0)
    size: float = 1  # its diameter, as a multiple of the layout's
    case_id: str | None = None  # the patient, as a correction states it

    @property
    def place(self) -> tuple[int, int] | None:
        """Its row and column in the map."""
        return None if self.map_row is None or self.map_column is None else (self.map_row, self.map_column)


def grid_centres(layout: "Layout") -> np.ndarray:
    """The x and y of every position, as (rows, columns, 2)."""
    return np.reshape([(core.x, core.y) for core in layout.cores if core.row], (layout.rows, layout.columns, 2))


def to_pitches(centres: np.ndarray) -> np.ndarray:
    """The matrix that turns a step in x and y into one in rows and columns."""
    steps = [np.diff(centres, axis=axis).reshape(-1, 2) @ np.array([1, 1j]) for axis in (0, 1)]
    # The short steps are one pitch; the others cross a gap.
    usual = [step[abs(step) <= 1.2 * np.quantile(abs(step), 0.4)].mean() if len(step) else None for step in steps]
    across = usual[1] or (usual[0] or 1j) / 1j
    down = usual[0] or across * 1j
    return np.linalg.inv([[down.real, down.imag], [across.real, across.imag]])


def corrected_cores(layout: "Layout", corrections: Sequence[Correction]) -> list[NamedCore]:
    """The grid row by row, then the cores off it. Corrections name cores as detected, so two can swap places.

    Raises SlideError for a correction that names no core, or that puts two in one place.
    """
    off_grid = count(1)
    detected = {}
    for found in layout.cores:
        name = grid_name(found.row, found.column) if found.row and found.column else f"x{next(off_grid):02}"
        detected[name] = NamedCore(name, **vars(found))
    cores = {name: core for name, core in detected.items() if core.status != "missing"}
    for correction in sorted(corrections, key=lambda correction: correction.action != "move"):
        if correction.core:
            _edit(cores, detected, correction)
    kept = list(cores.values())
    for correction in corrections:
        if correction.action == "add":
            kept.append(_added(layout, correction))
    _require_apart(layout, [core for core in kept if core.status != "missing"])
    named = {name: replace(core, status="missing", tissue_fraction=0.0) for name, core in detected.items() if core.row}
    for core in kept:
        if core.name in named and named[core.name].status != "missing":
            raise SlideError(f"The corrections put two cores at {core.name}. Remove or rename one of them.")
        named[core.name] = core
    return sorted(named.values(), key=lambda core: (core.row is None, core.row or 0, core.column or 0))


def _edit(cores: dict[str, NamedCore], detected: dict[str, NamedCore], correction: Correction) -> None:
    name = correction.core or ""
    if correction.x is not None and correction.y is not None and name in detected:
        core = cores.get(name) or replace(detected[name], status="present")
        cores[name] = replace(core, x=correction.x, y=correction.y, tissue_fraction=None)
    elif name not in cores:
        cause = "that position is empty" if name in detected else "the slide has no core of that name"
        raise SlideError(f"The corrections {correction.action} {name}, but {cause}. Take the name from the overlay.")
    elif correction.action == "remove":
        del cores[name]
    else:
        cores[name] = _renamed(cores[name], correction.position, correction.status)


def _renamed(core: NamedCore, position: tuple[int, int] | None, status: str | None) -> NamedCore:
    if position:
        core = replace(core, name=grid_name(*position), row=position[0], column=position[1], status="present")
    return replace(core, status=status, status_stated=True) if status else core


def _require_apart(layout: "Layout", cores: list[NamedCore]) -> None:
    """One piece of tissue must not get two patients. Raises SlideError if a core was put onto another."""
    centres = np.reshape([(core.x, core.y) for core in cores], (-1, 2))
    for index, core in enumerate(cores):
        if core.tissue_fraction is not None:
            continue
        distances = np.linalg.norm(centres - centres[index], axis=1)
        distances[index] = np.inf
        if distances.min() < _CLOSEST * layout.diameter_px * min(core.size, cores[distances.argmin()].size):
            raise SlideError(
                f"The corrections put a core at ({core.x:.0f}, {core.y:.0f}), where {cores[distances.argmin()].name} "
                "already is. Two cores cannot share tissue: remove one, or rename them to swap them."
            )


def _added(layout: "Layout", correction: Correction) -> NamedCore:
    """A new core takes the position that it lies on. Off the grid it is named after its centre."""
    x, y = correction.x or 0.0, correction.y or 0.0
    centres = grid_centres(layout)
    matrix = to_pitches(centres)
    distance = abs((centres - (x, y)) @ matrix).max(axis=2)
    row, column = divmod(int(distance.argmin()), layout.columns)
    position = correction.position or ((row + 1, column + 1) if distance.min() < 0.4 else None)
    core = NamedCore(f"x{x:.0f}y{y:.0f}", x, y, None, None, "present", None, size=_size_at(layout, x, y))
    if correction.status == "missing":
        core = replace(core, tissue_fraction=0.0)
    return _renamed(replace(core, case_id=correction.case_id), position, correction.status)


def _size_at(layout: "Layout", x: float, y: float) -> float:
    """That of the core that was measured at this point, or else the usual."""
    for core in layout.measured:
        if math.hypot(core.x - x, core.y - y) < core.size * layout.diameter_px / 2:
            return core.size
    return 1
