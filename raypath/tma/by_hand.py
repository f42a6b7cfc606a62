"""Lay a grid under cores that a person has placed, in place of the detected one. Coordinates are level-0 pixels."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from raypath.errors import SlideError
from raypath.io.tables import to_csv
from raypath.tma.corrections import Correction, grid_name
from raypath.tma.edits import corrected_cores, grid_centres, to_pitches
from raypath.tma.layout import Layout, empty_grid
from raypath.tma.search import MAX_CORES

HOW = "If it is an array, grid it by hand: give --corrections an add row with x, y and position for each core."
_USUAL_FILL = 0.8  # a core's diameter, as a share of the distance to its neighbour
_CLOSEST_MM = 0.25  # the narrowest punch is 0.3 mm
_SLIPPED = 2  # more circles on cores, after a shift by one position, show that a grid has slipped. One may be chance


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
    if detected:
        _require_in_place(points[[one.status != "missing" for one in placed]], detected, corrections)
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
    left = _unedited_centres(detected, corrections)
    return _count_covered(left, points, detected) > len(left) / 2


def _require_in_place(points: np.ndarray, detected: Layout, corrections: Sequence[Correction]) -> None:
    """Raises SlideError for a grid that lies one position off, as another section's may: it hits the neighbours."""
    left = _unedited_centres(detected, corrections)
    as_given = _count_covered(left, points, detected)
    if len(points) - as_given < _SLIPPED:
        return
    to_pixels = np.linalg.inv(to_pitches(grid_centres(detected)))
    shifts = np.array(list(product((-1, 0, 1), repeat=2))) @ to_pixels
    gain = max(_count_covered(left, points + shift, detected) for shift in shifts) - as_given
    if gain >= _SLIPPED:
        raise SlideError(
            f"The corrections' grid seems to lie one row or column off: shifted, it covers {gain} more cores. "
            "Move each circle onto its own core, and mark those without tissue as missing."
        )


def _unedited_centres(detected: Layout, corrections: Sequence[Correction]) -> np.ndarray:
    edited = {one.core for one in corrections}
    cores = [core for core in corrected_cores(detected, []) if core.status != "missing"]
    return np.reshape([(core.x, core.y) for core in cores if core.name not in edited], (-1, 2))


def _count_covered(centres: np.ndarray, points: np.ndarray, detected: Layout) -> int:
    distances = np.linalg.norm(centres[:, None] - points, axis=2).min(axis=1, initial=np.inf)
    return int((distances < detected.diameter_px / 2).sum())


def as_corrections(layout: Layout, slide_id: str) -> str:
    """The table that grids the slide by hand as `layout` does."""
    rows = [
        {"slide_id": slide_id, "action": "add", "x": round(core.x, 1), "y": round(core.y, 1)}
        | {"position": grid_name(core.row, core.column) if core.row and core.column else ""}
        for core in layout.cores
        if core.status != "missing"
    ]
    return to_csv(rows, ["slide_id", "action", "x", "y", "position"])
