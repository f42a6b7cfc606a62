"""QuPath's table of TMA measurements, as rows that name raypath's cores.

A row belongs to the core on which its circle lies, since cores can be dragged and renamed in QuPath.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.io.tables import HEADER_WITHIN, Row, header_names, read_table, readings
from raypath.store.patients import may_be_one
from raypath.tma.qupath_grid import slide_of_image
from raypath.words import canonical, count, some

Core = Mapping[str, Any]

_IN_MICRONS = (canonical("Centroid X µm"), canonical("Centroid Y µm"))
_IN_PIXELS = ("centroid_x_px", "centroid_y_px")
_CENTROID_X = (_IN_MICRONS[0], _IN_PIXELS[0])
_ON_A_CORE = 0.4  # of the distance between cores: a centre further off than this may be a neighbour's
_MOST_STRAYS = 0.1  # of a slide's circles. With more on no core, the others may lie on theirs by chance
_FIX = "If you changed the grid in QuPath, export it and run the job again with that file as --corrections."


def is_qupath_table(path: Path) -> bool:
    for sheet in readings(path):
        for cells in islice(sheet.rows, HEADER_WITHIN):
            header = header_names(cells)
            if "name" in header and "core_id" not in header and not set(_CENTROID_X).isdisjoint(header):
                return True
    return False


def read_qupath_table(path: Path, cores: Sequence[Core], known_ids: Container[str] = ()) -> list[Row]:
    """The cores that are not marked as missing, each with its `core_id`, and its Classification as `label`.

    A circle on no core gets an id that matches none. Raises UsageError if a row may be of another core than it says.
    """
    by_slide = defaultdict(list)
    for core in cores:
        by_slide[core["slide_id"]].append(core)
    on_image = defaultdict(list)
    for row in read_table(path, "name", _CENTROID_X, ("image", "slide_id"), known_ids=known_ids):
        if "true" not in (row["missing"].lower(), row["missing_core"].lower()):
            on_image[row["slide_id"] or row["image"]].append(row)
    if not on_image:
        raise UsageError(f"{path} lists no core that is present. Export the measurements of the TMA cores again.")
    slide_ids = {image: slide_of_image(image, by_slide) for image in on_image}
    if not any(slide_ids.values()):
        raise UsageError(
            f"{path}: its images are {some(on_image)}, but the slides are {some(by_slide)}. Name each image in QuPath "
            "after its slide_id, or add a column slide_id."
        )

    found = []
    for image, rows in on_image.items():
        slide_id = slide_ids[image]
        under = _cores_under(rows, by_slide[slide_id], path) if slide_id else [None] * len(rows)
        for row, on in zip(rows, under, strict=True):
            case_id = row["case_id"] or row["unique_id"]
            if on and case_id and on.get("patient_id") and not may_be_one(case_id, on["patient_id"]):
                raise UsageError(
                    f"{row.where}: its Case ID is {case_id}, but {on['core_id']} is of {on['patient_id']}. {_FIX}"
                )
            cells = {"label": row["classification"] or row["class"]} | row.cells
            cells["core_id"] = on["core_id"] if on else f"{row['name']} on {image}"
            found.append(replace(row, cells=cells))
    return found


def _cores_under(rows: Sequence[Row], cores: Sequence[Core], path: Path) -> list[Core | None]:
    """Of one slide. `cores` may be only some of its cores, such as those with a prediction."""
    from scipy.spatial import KDTree

    if not all(core.get("x") for core in cores):
        raise UsageError(f"{path} gives places, but the results do not. Give their folder, or a table with core_id.")
    centres = np.array([(float(core["x"]), float(core["y"])) for core in cores])
    numbers = {core["core_id"]: number for number, core in enumerate(cores)}
    named = [numbers.get(row["name"]) for row in rows]
    tree = KDTree(centres)
    spacing = np.median(tree.query(centres, k=2)[0][:, 1])  # infinite for a lone core
    distances, nearest = tree.query(_at_level_0(rows, cores[0], centres, named, path))

    under: list[Core | None] = []
    strays = []
    for row, name, distance, number in zip(rows, named, distances, nearest.tolist(), strict=True):
        is_on_core = distance <= _ON_A_CORE * spacing
        has_our_name = row["name"].startswith(f"{cores[0]['slide_id']}_")
        if has_our_name and name != (number if is_on_core else None):
            raise UsageError(f"{row.where}: the circle named {row['name']} does not lie on that core. {_FIX}")
        if not has_our_name and not is_on_core:
            strays.append(row["name"])
        under.append(cores[number] if is_on_core else None)
    if len(strays) > _MOST_STRAYS * len(rows):
        raise UsageError(
            f"{path}: no core of {cores[0]['slide_id']} lies under {count(len(strays), 'circle')}: {some(strays)}. "
            f"Check that QuPath has the same scan and pixel size. {_FIX}"
        )
    return under


def _at_level_0(
    rows: Sequence[Row], core: Core, centres: np.ndarray, named: Sequence[int | None], path: Path
) -> np.ndarray:
    """The rows' centroids. `named` is, for each, the number among `centres` of the core whose name it has."""
    columns = _IN_MICRONS if _IN_MICRONS[0] in rows[0].cells else _IN_PIXELS
    points = np.array([[row.number(column) for column in columns] for row in rows], float)
    if np.isnan(points).any():
        raise UsageError(f"{path}: a core lacks its centroid. Export the measurements again, with all columns.")
    if "bounds_x" in core:
        scale = 1 / core["slide_mpp"] if columns == _IN_MICRONS else 1
        return points * scale + (core["bounds_x"], core["bounds_y"])
    # A table of results has no scale or origin. Most circles stay where raypath put them, so they tell both.
    theirs = points[[number is not None for number in named]]
    ours = centres[[number for number in named if number is not None]]
    our_steps, their_steps = (np.linalg.norm(np.diff(side, axis=0), axis=1) for side in (ours, theirs))
    if not their_steps.any():
        raise UsageError(f"{path}: the cores of {core['slide_id']} lack raypath's names. Import its grid from qupath/.")
    scale = np.median(our_steps[their_steps > 0] / their_steps[their_steps > 0])
    return points * scale + np.median(ours - theirs * scale, axis=0)
