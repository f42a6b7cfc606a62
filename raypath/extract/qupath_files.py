"""A slide's cores for QuPath, as outlines in GeoJSON and as a TMA grid. Its frame starts at the slide's bounds."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from raypath.drawing.colours import STATUS_COLOURS, Colour, class_colours
from raypath.io.files import file_name
from raypath.store.columns import is_precut
from raypath.store.markers import MARKER_COLUMNS
from raypath.store.output import Output
from raypath.store.shards import Record
from raypath.tma.qupath_grid import GRID_SUFFIX, Grid, GridCore, to_qptma

_SCRIPT = Path(__file__).with_name("import_grid.groovy")
_FILES_AT_ONCE = 256
_MARKER_SCORES = tuple(name for name in MARKER_COLUMNS.names if name != "unscored")
_OF_MARKERS = ("stain", "tissue_class", "score_source", "unscored")
_METADATA = ("patient_id", "decision", "reason", "final_class", "source", "punch_id", *_OF_MARKERS)
_GRID_TEXTS = ("expected_label", "predicted", *_METADATA[1:], "quality_flags")
# 32 points on the unit circle, and the first again to close the ring.
_CIRCLE = [(math.cos(step * math.pi / 16), math.sin(step * math.pi / 16)) for step in [*range(32), 0]]


def write_qupath_files(output: Output, cores: Sequence[Record], classes: Sequence[str], folder: str) -> None:
    """Write geojson/ and qupath/ in `folder`, which is empty or ends with a slash."""
    colours = STATUS_COLOURS | class_colours(classes)
    files = {}
    for slide_id, on_slide in _by_slide(cores):
        if is_precut(on_slide[0]) and not classes:
            continue  # the image is one core, so there is nothing to outline
        features = [_feature(core, colours, classes) for core in on_slide]
        content = json.dumps({"type": "FeatureCollection", "features": features})
        files[f"{folder}geojson/{file_name(slide_id)}.geojson"] = content
        if len(files) >= _FILES_AT_ONCE:
            output.write_all(files)
            files = {}
    output.write_all(files | {folder + name: content for name, content in grid_files(cores, classes).items()})


def grid_files(cores: Sequence[Record], classes: Sequence[str] = ()) -> dict[str, str]:
    """The content of the folder qupath/, by name. Precut cores have none."""
    files = {
        f"qupath/{file_name(slide_id)}{GRID_SUFFIX}": to_qptma(_grid(on_slide, classes))
        for slide_id, on_slide in _by_slide(cores)
        if not is_precut(on_slide[0])
    }
    if files:
        files[f"qupath/{_SCRIPT.name}"] = _SCRIPT.read_text(encoding="utf-8")
    return files


def _by_slide(cores: Sequence[Record]) -> Iterator[tuple[str, list[Record]]]:
    return ((slide_id, list(on_slide)) for slide_id, on_slide in groupby(cores, lambda core: core["slide_id"]))


def _ellipse(core: Record) -> tuple[float, float, float, float]:
    """The centre and the two radii."""
    # The resolution of the core's image. A scale is level-0 pixels for each of that image's pixels.
    mpp = core["slide_mpp"] * 2 / (1 / core["scale_x"] + 1 / core["scale_y"])
    radius_um = core["diameter_mm"] * 500
    radius_x = radius_um / mpp * core["scale_x"]
    radius_y = radius_um / mpp * core["scale_y"]
    return core["x"] - core["bounds_x"], core["y"] - core["bounds_y"], radius_x, radius_y


def _measurements(core: Record, classes: Sequence[str]) -> dict[str, float]:
    numbers = ["tissue_fraction", *(f"ps_{label}" for label in classes), *_MARKER_SCORES]
    return {key: core[key] for key in numbers if core.get(key) is not None}


def _feature(core: Record, colours: dict[str, Colour], classes: Sequence[str]) -> Any:
    x, y, radius_x, radius_y = _ellipse(core)
    ring = [[round(x + radius_x * across, 1), round(y + radius_y * down, 1)] for across, down in _CIRCLE]
    name = core.get("predicted") or core["status"]
    if core.get("final_class") in classes:  # a finished teaching, where a person's class overrules the model's
        name = core["final_class"]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {
            "objectType": "annotation",
            "name": core["core_id"],
            "classification": {"name": name, "color": colours[name]},
            "measurements": _measurements(core, classes),
            "metadata": {key: core[key] for key in _METADATA if core.get(key)},
        },
    }


def _grid(cores: Sequence[Record], classes: Sequence[str]) -> Grid:
    """QuPath knows only whole rectangles. So the cores off the grid follow in further rows."""
    placed = {(core["row"], core["column"]): core for core in cores if core["row"]}
    rows = max((row for row, _ in placed), default=0)
    columns = max((column for _, column in placed), default=1)
    in_order = [placed.get((row + 1, column + 1)) for row in range(rows) for column in range(columns)]
    in_order += [core for core in cores if not core["row"]]
    in_order += [None] * (-len(in_order) % columns)

    awaits_map = cores[0]["mapped"] and all(core["map_row"] is None for core in cores)
    positions = []
    last = _grid_core(cores[0], classes, awaits_map)
    for core in in_order:
        if core:
            last = _grid_core(core, classes, awaits_map)
            positions.append(last)
        else:
            positions.append(last.filler())
    return Grid(cores[0]["slide_id"], columns, positions)


def _grid_core(core: Record, classes: Sequence[str], awaits_map: bool) -> GridCore:
    x, y, radius_x, radius_y = _ellipse(core)
    case_id = core["patient_id"] or ""
    # Until the map is placed, a core on the grid that only looks like a control may yet get a patient.
    if core["status"] == "control" and not (awaits_map and core["row"]):
        case_id = "control"
    details = _measurements(core, classes) | {key: core[key] for key in _GRID_TEXTS if core.get(key)}
    return GridCore(core["core_id"], x, y, 2 * radius_x, 2 * radius_y, core["status"] == "missing", case_id, details)
