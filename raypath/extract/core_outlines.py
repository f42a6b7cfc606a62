"""The outlines of cores for QuPath and other viewers."""

import json
import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from raypath.drawing.colours import STATUS_COLOURS, Colour, class_colours
from raypath.io.files import file_name
from raypath.store.output import Output
from raypath.store.shards import Record

_FILES_AT_ONCE = 256
_METADATA = ("patient_id", "decision", "reason", "final_class", "source")
# 32 points on the unit circle, and the first again to close the ring.
_CIRCLE = [(math.cos(step * math.pi / 16), math.sin(step * math.pi / 16)) for step in [*range(32), 0]]


def write_geojson(output: Output, cores: Sequence[Record], classes: Sequence[str], folder: str) -> None:
    colours = STATUS_COLOURS | class_colours(classes)
    files = {}
    for slide_id, group in groupby(cores, lambda core: core["slide_id"]):
        on_slide = list(group)
        is_precut = on_slide[0]["core_id"] == slide_id
        if is_precut and not classes:
            continue  # the image is one core, so there is nothing to outline
        features = [_feature(core, colours, classes) for core in on_slide]
        content = json.dumps({"type": "FeatureCollection", "features": features})
        files[f"{folder}geojson/{file_name(slide_id)}.geojson"] = content
        if len(files) == _FILES_AT_ONCE:
            output.write_all(files)
            files = {}
    output.write_all(files)


def _feature(core: Record, colours: dict[str, Colour], classes: Sequence[str]) -> dict[str, Any]:
    """A ring in QuPath's frame, which starts at the slide's bounds."""
    x = core["x"] - core["bounds_x"]
    y = core["y"] - core["bounds_y"]
    # The resolution of the core's image. A scale is level-0 pixels for each of that image's pixels.
    mpp = core["slide_mpp"] * 2 / (1 / core["scale_x"] + 1 / core["scale_y"])
    radius_um = core["diameter_mm"] * 500
    radius_x = radius_um / mpp * core["scale_x"]
    radius_y = radius_um / mpp * core["scale_y"]
    ring = [[round(x + radius_x * across, 1), round(y + radius_y * down, 1)] for across, down in _CIRCLE]
    name = core.get("predicted") or core["status"]
    if core.get("final_class") in classes:  # a finished teaching, where a person's class overrules the model's
        name = core["final_class"]
    numbers = ["tissue_fraction", *(f"ps_{label}" for label in classes)]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {
            "objectType": "annotation",
            "name": core["core_id"],
            "classification": {"name": name, "color": colours[name]},
            "measurements": {key: core[key] for key in numbers if core[key] is not None},
            "metadata": {key: core[key] for key in _METADATA if core.get(key)},
        },
    }
