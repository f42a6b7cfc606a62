"""The XML of Aperio's ImageScope and of HALO. Both hold layers of regions, under the same tags."""

import math
import re
from pathlib import Path

import numpy as np
import shapely

from raypath.annotations.base import Pair, refused
from raypath.annotations.names import Names
from raypath.annotations.outlines import Outlines, Points, ellipse, rectangle
from raypath.annotations.xml_tree import Node
from raypath.slides.reader import Slide

MAX_CUT_POINTS = 10_000_000  # of negative regions, counted once for each region that they lie on

# ImageScope numbers the kinds of region, and HALO names them.
_KINDS = {
    **{"0": "polygon", "1": "rectangle", "2": "ellipse", "3": "arrows", "4": "rulers", "5": "dots"},
    **{"polygon": "polygon", "rectangle": "rectangle", "ellipse": "ellipse", "ruler": "rulers", "pin": "dots"},
}
_AREAS = ("polygon", "rectangle", "ellipse")
_RESULT_LAYER = "3"  # an algorithm's copy of the regions that it analysed, with its numbers as their attributes
_HALO_TILE_PX = 256
_SAME_MPP = 0.05  # scanners of one magnification differ by about as much


def read_layers(root: Node, path: Path, slide: Slide) -> Outlines:
    """Coordinates are level-0 pixels. The class is the region's text, or else its layer's name."""
    is_halo = any(map(_is_halo_region, root.find("annotation", "regions", "region")))
    origin = _halo_origin(path, slide) if is_halo else (0, 0)
    outlines, layers = Outlines(), []
    for layer in root.find("annotation"):
        if layer.get("Type") != _RESULT_LAYER:
            layers.append(layer)
            continue
        for _ in layer.find("regions", "region"):
            outlines.withhold("in an algorithm's result layer", "Draw the regions in a layer of their own.")
    outlines.notes += _other_resolution(root, slide)
    for position, layer in enumerate(layers, 1):
        # Unnamed layers are told apart by colour on screen, so they must not merge into one class.
        unnamed = f"layer {layer.get('Id') or position}" if len(layers) > 1 else ""
        _read_layer(layer, layer.get("Name") or _attribute(layer) or unnamed, origin, outlines)
    return outlines


def _other_resolution(root: Node, slide: Slide) -> list[str]:
    """ImageScope records the resolution of the image that was drawn on, or 0 if it knows none."""
    stated = root.get("MicronsPerPixel").replace(",", ".")
    drawn_mpp = float(stated) if re.fullmatch(r"\d+(\.\d*)?", stated) else 0
    if not drawn_mpp or not slide.mpp or math.isclose(drawn_mpp, slide.mpp, rel_tol=_SAME_MPP):
        return []
    return [
        f"Its shapes were drawn on an image of {drawn_mpp:.4g} µm/px, and the slide has {slide.mpp:.4g}: if that was "
        "another scan, they lie in the wrong place."
    ]


def _is_halo_region(region: Node) -> bool:
    return "HasEndcaps" in region.attributes or region.get("Type").isalpha()


def _halo_origin(path: Path, slide: Slide) -> Pair:
    """Where HALO's (0, 0) lies. Raises SlideError if that is not certain.

    HALO measures from the scanned area. Of the public readers, dlup has taken that to start first at the corner of
    the bounds, and later at that corner rounded down to a whole tile. Only where the two agree is it known.
    """
    x, y = slide.bounds[:2]
    if x % _HALO_TILE_PX or y % _HALO_TILE_PX:
        cause = (
            f"it is HALO's, and the scanned area of {slide.path.name} starts at ({x:,}, {y:,}), not at the corner. "
            f"HALO's origin on such a slide is unknown, so the shapes could be up to {_HALO_TILE_PX} px off"
        )
        raise refused(path, cause, "Import the shapes into QuPath, align them with the tissue, and export GeoJSON.")
    return x, y


def _read_layer(layer: Node, layer_name: str, origin: Pair, outlines: Outlines) -> None:
    names: list[Names] = []
    areas, negatives = [], []
    for region in layer.find("regions", "region"):
        points = region.points("vertices") + origin
        kind = _kind(region, points)
        own_names = tuple(filter(None, (region.get("Text"), _attribute(region), layer_name)))
        if kind not in _AREAS:
            outlines.skip(kind, own_names)
            continue
        area = outlines.area([[_ring(kind, points)]])
        if not area:
            outlines.skip("without area", own_names)
        elif _is_set(region, "NegativeROA"):
            negatives.append(area)
        else:
            names.append(own_names)
            areas.append(area)
    if negatives:
        outlines.skipped["negative regions outside their layer's regions"] += _count_apart(negatives, areas)
        areas = _cut_holes(areas, negatives)
    for own_names, area in zip(names, areas, strict=True):
        outlines.add(own_names, area)


def _kind(region: Node, points: Points) -> str:
    stated = region.get("Type") or "0"
    if stated.lower() not in _KINDS:
        raise ValueError(
            f"it has a region of the type '{stated[:40]}', which raypath knows of neither HALO nor ImageScope"
        )
    kind = _KINDS[stated.lower()]
    # HALO puts caps on the ends of a pen stroke that was left open.
    if kind == "polygon" and _is_set(region, "HasEndcaps") and not np.array_equal(points[:1], points[-1:]):
        return "lines"
    return kind


def _is_set(region: Node, flag: str) -> bool:
    return region.get(flag).lower() in ("1", "true")


def _ring(kind: str, points: Points) -> Points:
    """A rectangle or an ellipse may be given as two opposite corners of its box."""
    if kind == "ellipse" and len(points) == 2:
        return ellipse(points.mean(axis=0), np.ptp(points, axis=0) / 2)
    return rectangle(points) if kind == "rectangle" else points


def _attribute(node: Node) -> str:
    """Text typed into an attribute's value or, for a layer, over its default name."""
    for attribute in node.find("attributes", "attribute"):
        name = attribute.get("Name") if node.tag == "annotation" else ""
        if text := attribute.get("Value") or ("" if name == "Description" else name):
            return text
    return ""


def _count_apart(negatives: list[shapely.Geometry], areas: list[shapely.Geometry]) -> int:
    drawn = shapely.union_all(areas)
    shapely.prepare(drawn)
    return int(np.count_nonzero(~shapely.intersects(drawn, negatives)))


def _cut_holes(areas: list[shapely.Geometry], negatives: list[shapely.Geometry]) -> list[shapely.Geometry]:
    """Each area less the negative regions, except those that it lies within: it is an island in them, and stays."""
    # Merged once, so that a pile of negative regions costs each area no more than a single one.
    holes = shapely.STRtree(shapely.get_parts(shapely.union_all(negatives)))
    unmerged = shapely.STRtree(negatives)
    shapely.prepare(holes.geometries)
    shapely.prepare(unmerged.geometries)
    remains, points = [], 0
    for area in areas:
        cuts = holes.geometries[holes.query(area)]
        points += shapely.get_num_coordinates(cuts).sum()
        if shapely.covers(cuts, area).any():
            near = unmerged.geometries[unmerged.query(area)]
            points += shapely.get_num_coordinates(near).sum()
            cuts = near[~shapely.covers(near, area)]
        if points > MAX_CUT_POINTS:
            raise ValueError(f"its negative regions lie on so many others that they cut over {MAX_CUT_POINTS:,} points")
        remains.append(shapely.difference(area, shapely.union_all(cuts)) if len(cuts) else area)
    return remains
