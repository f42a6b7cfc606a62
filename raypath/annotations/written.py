"""Read back the GeoJSON that raypath itself wrote, without opening its slide."""

import json
from pathlib import Path

import shapely

from raypath.annotations.base import Pair, Region


def read_written(path: Path, bounds_origin: Pair) -> list[Region]:
    """The inverse of `to_geojson`: from QuPath's frame, which starts at `bounds_origin`, to OpenSlide's."""
    regions = []
    for feature in json.loads(path.read_bytes())["features"]:
        properties = feature["properties"]
        outline = shapely.transform(shapely.geometry.shape(feature["geometry"]), lambda points: points + bounds_origin)
        regions.append(Region(properties["classification"]["name"], outline, properties.get("measurements", {})))
    return regions
