"""The XML that ASAP and NDP.view write, and which program a file of XML is from."""

import re
from pathlib import Path

import numpy as np

from raypath.annotations.base import PREDICTED_FILE, PREDICTED_NAME, refused
from raypath.annotations.layers import read_layers
from raypath.annotations.names import names_of
from raypath.annotations.outlines import MAX_NESTING, Outlines, Points, checked, ellipse, rectangle
from raypath.annotations.xml_tree import Node, number, parse_xml
from raypath.slides.files import slide_on_disk
from raypath.slides.reader import Slide

_SPLINE_STEPS = 16
_ASAP_THIN = {"dot": "dots", "pointset": "dots", "measurement": "rulers"}
_NDPA_THIN = {"pin": "dots", "linearmeasure": "rulers", "pointer": "arrows"}


def read_xml(text: str, path: Path, slide: Slide) -> Outlines:
    """Read the XML of ASAP, ImageScope, HALO or NDP.view, by its content. Raises ValueError on other XML."""
    root = parse_xml(text)
    tags = {child.tag for child in root.children}
    if root.tag == "asap_annotations":
        return _read_asap(root)
    if root.tag == "annotations" and "ndpviewstate" in tags:
        return _read_ndpa(root, path, slide)
    if root.tag == "annotations" and (not tags or any(root.find("annotation", "regions"))):
        return read_layers(root, path, slide)
    raise ValueError("it is XML, but not that of ASAP, ImageScope, HALO or NDP.view")


def _read_asap(root: Node) -> Outlines:
    """Coordinates are in OpenSlide's frame. The class is the group, or else a name that someone typed."""
    parents = {group.get("Name"): group.get("PartOfGroup") for group in root.find("annotationgroups", "group")}
    outlines = Outlines()
    outlines.is_predicted = PREDICTED_FILE in root.attributes
    for shape in root.find("annotations", "annotation"):
        kind = shape.get("Type").lower()
        if kind in _ASAP_THIN:
            outlines.skipped[_ASAP_THIN[kind]] += 1
            continue
        names: list[str] = []
        group = shape.get("PartOfGroup")
        while group not in ("", "None", *names) and len(names) < MAX_NESTING:
            names.append(group)
            group = parents.get(group, "")
        points = shape.points("coordinates")
        ring = _spline(points) if kind == "spline" else rectangle(points) if kind == "rectangle" else points
        own = re.sub(rf"^(Annotation|{PREDICTED_NAME}) ?\d*$", "", shape.get("Name"))
        outlines.is_predicted |= not own and shape.get("Name").startswith(PREDICTED_NAME)
        outlines.add(names_of(tuple(names), own), outlines.area([[ring]]))
    return outlines


def _spline(points: Points) -> Points:
    """The closed centripetal Catmull-Rom curve through the points, which is what ASAP shows."""
    points = points[np.hypot(*(points - np.roll(points, 1, axis=0)).T) > 1e-6]
    if len(points) < 3:
        return points
    ahead = np.roll(points, -1, axis=0) - points
    span = np.hypot(*ahead.T)[:, None] ** 0.5
    behind, last_span = np.roll(ahead, 1, axis=0), np.roll(span, 1, axis=0)
    slope = behind / last_span + ahead / span - (behind + ahead) / (last_span + span)
    t = np.linspace(0, 1, _SPLINE_STEPS, endpoint=False)[:, None, None]
    bend = span * t * (1 - t) * ((1 - t) * slope - t * np.roll(slope, -1, axis=0))
    return (points + t * t * (3 - 2 * t) * ahead + bend).swapaxes(0, 1).reshape(-1, 2)


def _read_ndpa(root: Node, path: Path, slide: Slide) -> Outlines:
    """Coordinates are nanometres from the centre of the glass. The class is the title, or else the colour."""
    centre_nm, pixel_nm = _ndpi_frame(path, slide)
    shapes = [(state, shape) for state in root.find("ndpviewstate") for shape in state.find("annotation")]
    outlines, drawn = Outlines(), []
    for state, shape in shapes:
        kind = shape.get("type").lower()
        if (unit := state.text_of("coordformat")) not in ("", "nanometers"):
            raise ValueError(f"its coordinates are in '{unit[:40]}', not in nanometers")
        if kind == "circle":
            x, y, radius = checked(np.array([number(shape.text_of(tag)) for tag in ("x", "y", "radius")]))
            ring = ellipse(np.array([x, y]), np.array([radius, radius]))
        elif kind == "freehand" and shape.text_of("closed") != "0":
            ring = shape.points("pointlist")
        else:
            outlines.skip(_NDPA_THIN.get(kind, "lines"), (state.text_of("title"),))
            continue
        ring = (ring - centre_nm) / pixel_nm + np.divide(slide.dimensions, 2)
        drawn.append((state.text_of("title"), shape.get("color").lower(), outlines.area([[ring]])))
    by_colour = len({colour for title, colour, _ in drawn if not title}) > 1
    for title, colour, area in drawn:
        outlines.add((title or (colour if by_colour else ""),), area)
    return outlines


def _ndpi_frame(path: Path, slide: Slide) -> tuple[Points, Points]:
    """The centre of the scan and its pixel size, in nm. NDP.view knows nothing of a resolution given by the user."""
    import openslide

    try:
        with slide_on_disk(slide.path) as local, openslide.OpenSlide(local) as scan:
            centre = [float(scan.properties[f"hamamatsu.{axis}OffsetFromSlideCentre"]) for axis in "XY"]
            pixel = [float(scan.properties[f"openslide.mpp-{axis}"]) * 1000 for axis in "xy"]
    except (KeyError, openslide.OpenSlideError) as error:
        cause = f"NDP.view measures from the centre of the glass, and {slide.path.name} does not say where that is"
        raise refused(path, cause, "Use the NDPI file that the shapes were drawn on.") from error
    return np.array(centre), np.array(pixel)
