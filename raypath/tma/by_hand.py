"""Lay a grid under cores that a person has placed, in place of the detected one. Coordinates are level-0 pixels."""

from collections.abc import Sequence

import numpy as np

from raypath.errors import SlideError
from raypath.io.tables import to_csv
from raypath.tma.corrections import Correction, grid_name
from raypath.tma.edits import corrected_cores
from raypath.tma.layout import Layout, empty_grid
from raypath.tma.search import MAX_CORES

HOW = "If it is an array, grid it by hand: give --corrections an add row with x, y and position for each core."
_USUAL_FILL = 0.8  # a core's diameter, as a share of the distance to its neighbour
_CLOSEST_MM = 0.25  # the narrowest punch is 0.3 mm


def hand_layout(
    corrections: Sequence[Correction], detected: Layout | None, mpp: float, diameter_mm: float | None
) -> Layout | None:
    """An empty grid for the `add` rows to fill, or None if they only add to the detected cores. Raises SlideError."""
    placed = [one for one in corrections if one.action == "add" and one.position]
    points = np.reshape([(one.x, one.y) for one in placed], (-1, 2))
    if len(placed) < 2 or (detected and not _replaces(points, detected, corrections)):
        return None
    places = np.array([one.position for one in placed])
    if len(placed) > MAX_CORES or places.max(axis=0).prod() > 10 * MAX_CORES:
        raise SlideError(f"The corrections place a grid of over {MAX_CORES:,} cores. Check their positions.")
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag(np.full(len(points), np.inf))
    pitch_mm = float(np.median(distances.min(axis=1))) * mpp / 1000
    if pitch_mm < _CLOSEST_MM:
        raise SlideError(
            f"The corrections place its cores only {pitch_mm:.2g} mm apart. Give x and y in level-0 pixels, "
            "and not in those of an overlay or a thumbnail; or check the slide's resolution."
        )
    guess_mm = round(_USUAL_FILL * pitch_mm, 3)
    known_mm = diameter_mm or (detected.diameter_mm if detected else None)
    notes = ["Gridded by hand."]
    if not known_mm:
        notes.append(f"From their spacing, cores are taken to be {guess_mm:.2f} mm across: --core-diameter-mm sets it.")
    size_mm = known_mm or guess_mm
    rows, columns = places.max(axis=0).tolist()
    cores = empty_grid(points, places)
    measured = tuple(core for core in detected.cores if core.size != 1) if detected else ()
    size_px = size_mm * 1000 / mpp
    return Layout(cores, size_mm, rows, columns, tuple(notes), diameter_px=size_px, by_hand=True, measured=measured)


def _replaces(points: np.ndarray, detected: Layout, corrections: Sequence[Correction]) -> bool:
    """Whether the points lie on most of the detected cores that no correction moves away or removes."""
    edited = {one.core for one in corrections}
    cores = [core for core in corrected_cores(detected, []) if core.status != "missing"]
    left = np.reshape([(core.x, core.y) for core in cores if core.name not in edited], (-1, 2))
    covered = np.linalg.norm(left[:, None] - points, axis=2).min(axis=1) < detected.diameter_px / 2
    return bool(covered.sum() > len(left) / 2)


def as_corrections(layout: Layout, slide_id: str) -> str:
    """The table that grids the slide by hand as `layout` does."""
    rows = [
        {"slide_id": slide_id, "action": "add", "x": round(core.x, 1), "y": round(core.y, 1)}
        | {"position": grid_name(core.row, core.column) if core.row and core.column else ""}
        for core in layout.cores
        if core.status != "missing"
    ]
    return to_csv(rows, ["slide_id", "action", "x", "y", "position"])
