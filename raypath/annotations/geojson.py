"""QuPath's GeoJSON, from version 0.2 on. Its frame starts at the corner of the slide's bounds."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from raypath.annotations.base import Pair
from raypath.annotations.names import Names
from raypath.annotations.outlines import MAX_NESTING, Outlines, Points

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OTHER_BYTES = bytes(set(range(256)) - set(b"[{]}"))
_CHUNK = 1 << 20
_THIN = {"Point": "dots", "MultiPoint": "dots", "LineString": "lines", "MultiLineString": "lines"}
_NOT_DRAWN = re.compile("detection|cell|tile|tma|root", re.IGNORECASE)


def read_geojson(text: str, origin: Pair) -> Outlines:
    """Read a collection, a list of features, a feature or a bare geometry. Raises ValueError on anything else."""
    _check_nesting(text)
    outlines = Outlines()
    for feature in _features(json.loads(text, object_hook=_pack)):
        properties = _field(feature, "properties", dict)
        classified = _classification(properties)
        kind = properties.get("objectType") or properties.get("object_type") or _old_kind(feature)
        if not classified and _NOT_DRAWN.search(str(kind)):  # or each cell would cut a hole in its region
            outlines.skipped["unclassified detections"] += 1
            continue
        leaves = list(_leaves(_field(feature, "geometry", dict)))
        polygons = [polygon for leaf in leaves for polygon in leaf.get("polygons", ())]
        outlines.skipped.update(_THIN[leaf["type"]] for leaf in leaves if leaf["type"] in _THIN)
        if polygons or not any(leaf["type"] in _THIN for leaf in leaves):
            area = outlines.area([[ring + origin for ring in rings] for rings in polygons])
            outlines.add(classified or (str(properties.get("name") or ""),), area, _measurements(properties))
    return outlines


def _check_nesting(text: str) -> None:
    steps = np.frombuffer(_STRING.sub("", text).encode().translate(_STEPS, _OTHER_BYTES), np.int8)
    depth = 0
    for first in range(0, len(steps), _CHUNK):
        depths = depth + steps[first : first + _CHUNK].cumsum()
        if depths.max() > MAX_NESTING:
            raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")
        depth = depths[-1]


def _pack(item: dict[str, Any]) -> dict[str, Any]:
    """Turn coordinates into arrays while parsing, as lists of them take ten times the memory."""
    item.pop("polygons", None)
    if item.get("type") in ("Polygon", "MultiPolygon") and "coordinates" in item:
        coordinates = item.pop("coordinates")
        try:
            polygons = [coordinates] if item["type"] == "Polygon" else coordinates
            item["polygons"] = [[_ring(ring) for ring in rings] for rings in polygons]
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            raise ValueError(f"the coordinates of a {item['type']} are not rings of [x, y]") from error
    return item


def _ring(ring: list) -> Points:
    return np.array(ring, float)[:, [0, 1]].reshape(len(ring), 2) if ring else np.empty((0, 2))


def _field(item: dict[str, Any], key: str, kind: type) -> Any:
    value = item.get(key) or kind()
    if not isinstance(value, kind):
        raise ValueError(f"'{key}' is not {'a list' if kind is list else 'an object'}")
    return value


def _features(item: Any) -> Iterator[dict[str, Any]]:
    if isinstance(item, list):
        for member in item:
            yield from _features(member)
    elif not isinstance(item, dict):
        raise ValueError("it is JSON, but not GeoJSON")
    elif "features" in item or item.get("type") == "FeatureCollection":
        yield from _features(item.get("features"))
    elif "geometry" in item or item.get("type") == "Feature":
        yield item
        yield from _features(_field(_field(item, "properties", dict), "childObjects", list))
    else:
        yield {"geometry": {"type": None, **item}}


def _leaves(geometry: Any) -> Iterator[dict[str, Any]]:
    if not geometry:
        return
    kind = geometry.get("type") if isinstance(geometry, dict) else None
    if kind == "GeometryCollection":
        for member in _field(geometry, "geometries", list):
            yield from _leaves(member)
    elif isinstance(kind, str) and (kind in _THIN or "polygons" in geometry):
        yield geometry
    else:
        raise ValueError("it holds an object that is no GeoJSON geometry")


def _old_kind(feature: dict[str, Any]) -> str:
    """QuPath 0.2 and 0.3 keep the kind of object in the id, as in `PathCellObject`."""
    name = str(feature.get("id"))
    return name if name.startswith("Path") else ""


def _classification(properties: dict[str, Any]) -> Names:
    """The class and, for a derived one such as `Tumor: Positive`, the classes that it derives from."""
    stated = properties.get("classification")
    if isinstance(stated, dict):
        stated = stated.get("names") or stated.get("name")
    if stated is None or stated == "":
        return ()
    parts = [str(part).strip() for part in (stated if isinstance(stated, list) else str(stated).split(":"))]
    return tuple(" ".join(parts[:length]) for length in range(min(len(parts), MAX_NESTING), 0, -1))


def _measurements(properties: dict[str, Any]) -> dict[str, float]:
    stated = properties.get("measurements")
    if isinstance(stated, list):  # before QuPath 0.4
        stated = {str(one.get("name")): one.get("value") for one in stated if isinstance(one, dict)}
    pairs = stated.items() if isinstance(stated, dict) else ()
    limit = sys.float_info.max
    return {name: float(value) for name, value in pairs if isinstance(value, int | float) and abs(value) <= limit}
