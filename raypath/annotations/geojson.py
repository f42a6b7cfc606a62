"""QuPath's GeoJSON, from version 0.2 on. Its frame starts at the corner of the slide's bounds."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from raypath.annotations.base import PREDICTED_FILE, Pair
from raypath.annotations.names import Names, is_frame, names_of
from raypath.annotations.outlines import MAX_NESTING, Outlines, Points
from raypath.words import count

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OTHER_BYTES = bytes(set(range(256)) - set(b"[{]}"))
_CHUNK = 1 << 20
_THIN = {"Point": "dots", "MultiPoint": "dots", "LineString": "lines", "MultiLineString": "lines"}
_OLD_KIND = re.compile(r"(Path\w+|TMACore)Object")  # QuPath 0.2 keeps the kind of object in the id
# The kinds of object that QuPath computes, by a word that every version has in its name for them.
_COMPUTED = {"cell": "cells", "detection": "detections", "tile": "tiles", "tma": "TMA cores", "root": "root objects"}
_MAY_BE_REGIONS = ("detections", "tiles")
_NAME_KEYS = ("name", "label", "class", "class_name", "className", "category")  # QuPath's, then those of scripts


def read_geojson(text: str, origin: Pair) -> Outlines:
    """Read a collection, a list of features, a feature or a bare geometry. Raises ValueError on anything else.

    What QuPath computed is left out, or each cell would cut a hole in the outline around it. Only in a file that
    outlines nothing are classified detections and tiles the regions, as a pixel classifier makes them.
    """
    _check_nesting(text)
    content = json.loads(text, object_hook=_pack)
    outlines, detections = Outlines(), []
    outlines.is_predicted = isinstance(content, dict) and PREDICTED_FILE in content
    for feature in _features(content):
        kind = _computed_kind(feature)
        is_classified = bool(_classification(_field(feature, "properties", dict)))
        if kind == "root objects" or (kind and not is_classified):
            outlines.skipped[kind] += 1
        elif not _is_on_first_plane(feature):
            outlines.withhold("on other z or t planes", "In QuPath, copy them to the first plane and export again.")
        elif kind in _MAY_BE_REGIONS:
            detections.append((kind, feature))
        elif kind == "cells":
            outlines.withhold(kind, "In QuPath, outline the regions as annotations and export those.")
        else:  # an annotation, or a TMA core that someone classified
            _add(feature, origin, outlines)
    if not all(map(is_frame, outlines.names)):
        outlines.skipped.update(kind for kind, _ in detections)
    elif detections:
        for _, feature in detections:
            _add(feature, origin, outlines)
        taken = count(len(detections), "classified detection")
        outlines.notes.append(f"No annotation outlines an area, so the regions are the file's {taken}.")
    return outlines


def _add(feature: dict[str, Any], origin: Pair, outlines: Outlines) -> None:
    properties = _field(feature, "properties", dict)
    leaves = list(_leaves(_field(feature, "geometry", dict)))
    polygons = [polygon for leaf in leaves for polygon in leaf.get("polygons", ())]
    thin = [_THIN[leaf["type"]] for leaf in leaves if leaf["type"] in _THIN]
    names = names_of(_classification(properties), _name(properties))
    for kind in thin:
        outlines.skip(kind, names)
    if polygons or not thin:
        area = outlines.area([[ring + origin for ring in rings] for rings in polygons])
        outlines.add(names, area, _measurements(properties))


def _name(properties: dict[str, Any]) -> str:
    stated = (properties.get(key) for key in _NAME_KEYS)
    return next((str(name) for name in stated if name != "" and isinstance(name, str | int | float)), "")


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


def _computed_kind(feature: dict[str, Any]) -> str:
    """`cells`, `tiles` and so on for an object that QuPath computed, and nothing for an annotation."""
    properties = _field(feature, "properties", dict)
    stated = properties.get("objectType") or properties.get("object_type")
    if not stated and _OLD_KIND.fullmatch(str(feature.get("id"))):
        stated = feature["id"]
    return next((kind for word, kind in _COMPUTED.items() if word in str(stated).lower()), "")


def _is_on_first_plane(feature: dict[str, Any]) -> bool:
    """The channel does not matter: all channels show the same tissue."""
    plane = _field(_field(feature, "geometry", dict), "plane", dict)
    return all(plane.get(axis) in (None, 0, "0") for axis in "zt")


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
