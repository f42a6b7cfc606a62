"""Export regions for QuPath and ASAP."""

import colorsys
import json
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from xml.sax.saxutils import quoteattr

import numpy as np
import shapely

from raypath.annotations.base import PREDICTED_FILE, PREDICTED_NAME, Pair, Region

Colours = Mapping[str, Sequence[int] | str]  # red, green and blue from 0 to 255, or `#rrggbb`, by class

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DECIMALS = 6


def to_geojson(
    regions: Iterable[Region],
    bounds_origin: Pair = (0, 0),
    colours: Colours | None = None,
    *,
    is_predicted: bool = False,
) -> str:
    """A FeatureCollection in QuPath's frame, which starts at `bounds_origin`. A NaN measurement is left out."""
    features = []
    for region in regions:
        if region.geometry.is_empty:
            continue
        moved = shapely.transform(region.geometry, lambda points: points - bounds_origin)
        short = shapely.transform(moved, lambda points: points.round(_DECIMALS))
        properties = {
            "objectType": "annotation",
            "classification": {"name": region.name, "color": _colour(region.name, colours)},
            "measurements": {name: float(value) for name, value in region.measurements.items() if math.isfinite(value)},
        }
        geometry = shapely.to_geojson(short if short.is_valid else moved)
        features.append(f'\n{{"type":"Feature","geometry":{geometry},"properties":{json.dumps(properties)}}}')
    mark = f'"{PREDICTED_FILE}":true,' if is_predicted else ""
    return f'{{"type":"FeatureCollection",{mark}"features":[{",".join(features)}\n]}}\n'


def to_asap(regions: Iterable[Region], colours: Colours | None = None, *, is_predicted: bool = False) -> str:
    """ASAP XML in OpenSlide's frame, in ASCII: a group for each class, and an annotation for each polygon."""
    mark = f' {PREDICTED_FILE}="true"' if is_predicted else ""
    lines = ['<?xml version="1.0"?>', f"<ASAP_Annotations{mark}>", "\t<Annotations>"]
    groups: dict[str, str] = {}
    polygons = [(region, part) for region in regions for part in shapely.get_parts(region.geometry) if part]
    for number, (region, polygon) in enumerate(polygons):
        name = region.name
        title = PREDICTED_NAME if region.is_predicted else "Annotation"
        group = quoteattr(_NOT_XML.sub(" ", name))
        colour = groups.setdefault(group, "#" + bytes(_colour(name, colours)).hex().upper())
        lines.append(f'\t\t<Annotation Name="{title} {number}" Type="Polygon" PartOfGroup={group} Color="{colour}">')
        lines.append("\t\t\t<Coordinates>")
        points = enumerate(_one_ring(polygon).tolist())
        lines += [f'\t\t\t\t<Coordinate Order="{order}" X="{x}" Y="{y}" />' for order, (x, y) in points]
        lines += ["\t\t\t</Coordinates>", "\t\t</Annotation>"]
    lines += ["\t</Annotations>", "\t<AnnotationGroups>"]
    for group, colour in groups.items():
        lines.append(f'\t\t<Group Name={group} PartOfGroup="None" Color="{colour}"><Attributes /></Group>')
    lines += ["\t</AnnotationGroups>", "</ASAP_Annotations>", ""]
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace").decode()


def _one_ring(polygon: shapely.Polygon) -> np.ndarray:
    """ASAP has no holes, so the outline goes to each by a slit of no width, round it the other way, and back."""
    outer, *holes = (shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.orient_polygons(polygon)))
    if not holes:
        return outer[:-1]
    tree = shapely.STRtree(shapely.points(outer[:-1]))
    anchors = tree.nearest(shapely.points([hole[0] for hole in holes]))
    stretches, done = [], 0
    for index in np.argsort(anchors, kind="stable"):
        stretches += [outer[done : anchors[index] + 1], holes[index]]
        done = anchors[index]
    return np.concatenate([*stretches, outer[done:-1]])


def _colour(name: str, colours: Colours | None) -> list[int]:
    """The colour given, or else one that follows from the name, so that a class looks the same on every slide."""
    given = (colours or {}).get(name)
    if given is None:
        hue = zlib.crc32(name.encode(errors="replace")) / 2**32
        return [round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.85, 0.85)]
    return list(bytes.fromhex(given.lstrip("#"))) if isinstance(given, str) else [int(part) for part in given[:3]]
