"""The images of an OME-TIFF: which are scenes, that is, scanned regions, and which are labels or reduced copies.

Each scene of a file with several is a slide of its own, whose id ends in `_scene1`, `_scene2` and so on.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError

UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400.0, "inch": 25_400.0},
}
_OME_NAME = re.compile(r"\.ome\.(tiff?|btf|tf2|tf8)$", re.IGNORECASE)
_SCENE_ID = re.compile(r"_scene([1-9]\d{0,3})$")
_SIDE_IMAGE = re.compile(r"(^|[ _-])(label|macro|overview|thumbnail|preview)([ _-]?image)?$", re.IGNORECASE)
_DYE = re.compile(r"dapi|hoechst|fitc|tritc|gfp|alexa|opal|texas|\b(cy|af) ?\d", re.IGNORECASE)
_MAX_COARSER = 4.5  # a scene at 10× may lie beside one at 40×; a photo of the whole glass is far coarser
_MIN_AREA_SHARE = 1 / 16  # of the largest image, for a scene in a file that states no resolution
_SAME_MPP = 0.01


@dataclass(frozen=True)
class OmeImage:
    """`colours` has each channel's (red, green, blue), or None where none is stated."""

    number: int
    name: str
    size: tuple[int, int]
    mpp_xy: tuple[float, float] | None
    significant_bits: int | None
    colours: tuple[tuple[int, ...] | None, ...]
    dyes: tuple[str, ...] = ()  # the channels that are named after a fluorescent dye

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]


def scene_id(slide_id: str, scene: int) -> str:
    return f"{slide_id}_scene{scene}"


def scene_in(slide_id: str) -> int | None:
    """The scene that an id names, counted from 1."""
    match = _SCENE_ID.search(slide_id)
    return int(match[1]) if match else None


def may_have_scenes(path: Path) -> bool:
    """By its name, since opening each of many thousand plain TIFFs would hold up the start of a job."""
    return bool(_OME_NAME.search(path.name))


def count_scenes(path: Path) -> int:
    """Reads only the header, in a bucket too. A file that cannot be read counts as one: its own work says why."""
    from tifffile import TiffFile

    try:
        with path.open("rb") as file, TiffFile(file, name=path.name, offset=0, size=path.stat().st_size) as tiff:
            return len(sort_images(ome_images(tiff.pages.first.description))[0])
    except RaypathError:  # the storage failed
        raise
    except Exception:  # parsers raise all kinds on a broken header
        return 1


def ome_images(xml: str) -> list[OmeImage]:
    """The images that have a plane in this file. Each file of a set describes those of the others too."""
    from defusedxml import ElementTree

    root = ElementTree.fromstring(xml)
    images = []
    for number, image in enumerate(root.findall("{*}Image")):
        pixels = image.find("{*}Pixels")
        files = {(uuid.text or "").strip() for uuid in pixels.findall("{*}TiffData/{*}UUID")}
        if files and root.get("UUID") and root.get("UUID") not in files:
            continue
        size = (int(pixels.get("SizeX")), int(pixels.get("SizeY")))
        mpp_x, mpp_y = (_physical_size(pixels, axis) for axis in "XY")
        mpp_xy = (mpp_x, mpp_y) if mpp_x and mpp_y else None
        bits = int(pixels.get("SignificantBits", 0)) or None
        colours = tuple(map(_colour, pixels.findall("{*}Channel")))
        dyes = dyes_among(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
        images.append(OmeImage(number, image.get("Name", "").strip(), size, mpp_xy, bits, colours, dyes))
    return images


def dyes_among(channel_names: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(_DYE.search, channel_names))


def sort_images(images: Sequence[OmeImage]) -> tuple[list[OmeImage], list[OmeImage]]:
    """The scenes, in the file's order; and the images that are neither scenes, nor labels, nor reduced copies."""
    scans = [image for image in images if not _SIDE_IMAGE.search(image.name)] or list(images)
    largest = max(scans, key=lambda image: image.area)
    distinct = [image for image in scans if not _is_reduced_copy(image, scans)]
    scenes = [image for image in distinct if _is_scene(image, largest)]
    return scenes, [image for image in distinct if not _is_scene(image, largest)]


def _is_reduced_copy(image: OmeImage, images: Sequence[OmeImage]) -> bool:
    """Converters can write the levels of a pyramid as images of their own, each after the finer one."""
    finer = next((other for other in images if other.number == image.number - 1), None)
    if finer is None:
        return False
    factor = round(finer.size[0] / image.size[0])
    is_reduced = all(abs(full - side * factor) < 2 * factor for full, side in zip(finer.size, image.size, strict=True))
    if factor < 2 or not is_reduced:
        return False
    return not (image.mpp_xy and finer.mpp_xy and math.isclose(image.mpp_xy[0], finer.mpp_xy[0], rel_tol=_SAME_MPP))


def _is_scene(image: OmeImage, largest: OmeImage) -> bool:
    if largest.mpp_xy:
        return image.mpp_xy is not None and image.mpp_xy[0] <= _MAX_COARSER * largest.mpp_xy[0]
    return image.area >= _MIN_AREA_SHARE * largest.area


def _physical_size(pixels: Any, axis: str) -> float:
    um_per_unit = UM_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
    return float(pixels.get(f"PhysicalSize{axis}", 0)) * um_per_unit


def _colour(channel: Any) -> tuple[int, ...] | None:
    """By the channel's name, or else by the colour that it is shown in, which is RGBA as one signed number."""
    name = channel.get("Name", "").strip().lower()
    for position, names in enumerate((("red", "r"), ("green", "g"), ("blue", "b"))):
        if name in names:
            return tuple(int(other == position) for other in range(3))
    if (rgba := channel.get("Color")) is None:
        return None
    return tuple((int(rgba) % 2**32).to_bytes(4, "big")[:3])
