"""Which pages of a TIFF are the slide: its levels, and for each its one page or its pages of red, green and blue."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from raypath.errors import SlideError
from raypath.slides.padding import StoredLevel, stated_factor
from raypath.slides.scenes import OmeImage, dyes_among, ome_images, sort_images
from raypath.slides.tiff_segments import page_size
from raypath.words import count, some

Channels = list[Any]  # the page of a level, or its red, green and blue pages

_RGB = [0, 1, 2]
_MACRO = 8  # a bit of NewSubfileType
_NDPI_LENS, _NDPI_FOCUS, _NDPI_FILTER = 65421, 65424, 65434
_SIDE_PAGE = re.compile(r"^(label|macro|thumbnail)\b|>(label|overview|thumbnail)<", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Pages:
    """`levels` go from fine to coarse. `remarks` name what else the file holds. Scenes count from 1."""

    levels: list[Channels]
    remarks: list[str] = field(default_factory=list)
    mpp_xy: tuple[float, float] | None = None
    significant_bits: int | None = None
    scene: int = 1
    scenes: int = 1


def stored_level(page: TiffPage) -> StoredLevel:
    pixels, units = page.tags.valueof("XResolution", (0, 0))[:2]
    tile = (page.tilewidth, page.tilelength) if page.is_tiled else None
    return StoredLevel(page_size(page), tile, units / pixels if pixels else None)


def ndpi_pages(pages: list[TiffPage]) -> Pages:
    pages = [page for page in pages if page.tags.valueof(_NDPI_LENS, 1) > 0]
    in_focus = [page for page in pages if not page.tags.valueof(_NDPI_FOCUS)] or pages
    planes = len({page.tags.valueof(_NDPI_FOCUS) for page in pages})
    dyes = dyes_among(dict.fromkeys(str(page.tags.valueof(_NDPI_FILTER, "")) for page in pages))
    return Pages([same[:1] for same in _by_size(in_focus)], _plane_remarks(planes) + _dye_remarks(dyes))


def plain_pages(path: Path, tiff: TiffFile, kind: str, pages: list[TiffPage]) -> Pages:
    """Of an Aperio, ImageJ, Akoya or generic TIFF."""
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength) if kind == "tiff" else pages[0]
    full = [page for page in pages if page is base or (page.shape == base.shape and not _is_side_page(page))]
    order, remarks = _colour_order(path, tiff, full)
    below = [sub.aspage() for page in full[: len(order)] for sub in page.pages or ()]
    reduced = [page for page in below or pages if (below or page.is_tiled) and _is_level(page, base, kind)]
    levels = [[same[at] for at in order] for same in [full, *_by_size(reduced)] if len(same) >= len(order)]
    if kind != "aperio":
        others = [page for page in pages if not (page.is_reduced or _is_side_page(page) or _same_shape(page, base))]
        remarks += _other_image_remarks([page_size(page) for page in others])
    return Pages(levels, remarks)


def ome_pages(path: Path, tiff: TiffFile, scene: int | None) -> Pages:
    """Of `scene`, if the file has it, and else of the largest."""
    images = ome_images(tiff.ome_metadata or "")
    if not images:
        raise _planes_missing(path)
    scenes, others = sort_images(images)
    if scene is None or not 1 <= scene <= len(scenes):
        scene = 1 + scenes.index(max(scenes, key=lambda image: image.area))
    image = scenes[scene - 1]
    series = _series_of(path, tiff, image, images)
    levels = [_ome_channels(path, tiff, level, image) for level in series.levels]
    planes = math.prod(length for axis, length in zip(series.axes, series.shape, strict=True) if axis not in "YXS")
    planes //= len(levels[0])
    remarks = _plane_remarks(planes) + _other_image_remarks([other.size for other in others])
    remarks += _dye_remarks(image.dyes)
    return Pages(levels, remarks, image.mpp_xy, image.significant_bits, scene, len(scenes))


def _series_of(path: Path, tiff: TiffFile, image: OmeImage, images: Sequence[OmeImage]) -> Any:
    """tifffile keeps the images' order, but leaves out those that have no pixels."""
    same_size = [other for other in images if other.size == image.size]
    here = [series for series in tiff.series if any(page is not None and page.parent is tiff for page in series)]
    candidates = [series for series in here if page_size(series.keyframe) == image.size]
    if len(candidates) < len(same_size):
        raise _planes_missing(path)
    return candidates[same_size.index(image)]


def _ome_channels(path: Path, tiff: TiffFile, level: Any, image: OmeImage) -> Channels:
    """The pages of the first focal plane and time point."""
    lengths = dict(zip(level.axes, level.shape, strict=True))
    channels = lengths.get("C", 1) if level.keyframe.samplesperpixel == 1 else 1
    stride = 1
    for axis, length in lengths.items():
        stride = 1 if axis == "C" else stride * (1 if axis in "YXS" else length)
    pages = [level[channel * stride] for channel in _channel_order(path, channels, image.colours)]
    if any(page is None or page.parent is not tiff for page in pages):
        raise _planes_missing(path)
    return pages


def _colour_order(path: Path, tiff: TiffFile, full: Sequence[TiffPage]) -> tuple[list[int], list[str]]:
    """Which of the pages of full size are read, as grey or as red, green and blue; and remarks on the rest."""
    base = full[0]
    is_grey = base.samplesperpixel == 1 and base.photometric != PHOTOMETRIC.PALETTE
    channels, planes, colours, remarks = 1, len(full), [], []
    if imagej := tiff.imagej_metadata:
        planes = max(planes, int(imagej.get("images", 1)))
        if base.samplesperpixel == 1:
            channels = int(imagej.get("channels", 1))
        if channels > 1:
            colours = [tuple(table[:, -1].tolist()) for table in imagej.get("LUTs", ())]
    elif is_grey and base.is_qpi:
        channels = len(full)
    elif is_grey and len(full) == len(_RGB):  # three focal planes would still come out grey
        channels, remarks = len(_RGB), ["Its three grey pages were read as red, green and blue."]
    order = _channel_order(path, channels, colours)
    if len(full) < channels:
        raise _planes_missing(path)
    return order, remarks + _plane_remarks(planes // channels)


def _channel_order(path: Path, channels: int, colours: Sequence[tuple[int, ...] | None]) -> list[int]:
    """Red, green and blue are taken to come in that order, unless the file gives each of the three to a channel."""
    if channels == 1:
        return [0]
    if channels != len(_RGB):
        raise SlideError(f"{path}: its {channels} channels are not RGB or grey. Export it as 8-bit RGB.")
    shown = [colour.index(max(colour)) for colour in colours if colour]
    return [shown.index(primary) for primary in _RGB] if sorted(shown) == _RGB else _RGB


def _by_size(pages: Sequence[TiffPage]) -> list[list[TiffPage]]:
    groups = defaultdict(list)
    for page in pages:
        groups[page_size(page)].append(page)
    return [groups[size] for size in sorted(groups, reverse=True)]


def _is_level(page: TiffPage, base: TiffPage, kind: str) -> bool:
    """Whether a page shows the same field as `base`, and is no label, macro, mask or unrelated image."""
    reduced = page.is_reduced or page.is_subifd or kind == "aperio"
    if not reduced or page.imagewidth >= base.imagewidth or _is_side_page(page):
        return False
    return _same_shape(page, base) or stated_factor(stored_level(base), stored_level(page)) is not None


def _same_shape(page: TiffPage, base: TiffPage) -> bool:
    (width, height), (base_width, base_height) = page_size(page), page_size(base)
    return abs(width * base_height - height * base_width) <= 2 * (base_width + base_height)


def _is_side_page(page: TiffPage) -> bool:
    return bool(_SIDE_PAGE.search(page.description) or page.is_mask or page.subfiletype & _MACRO)


def _dye_remarks(dyes: Sequence[str]) -> list[str]:
    return [f"Its channels are fluorescence: {some(dyes)}. It was read as if it were brightfield."] if dyes else []


def _plane_remarks(planes: int) -> list[str]:
    return [f"Only one of its {planes:,} planes was read: save any other as a file of its own."] if planes > 1 else []


def _other_image_remarks(sizes: Sequence[tuple[int, int]]) -> list[str]:
    listed = some((f"{width:,} × {height:,} px" for width, height in sizes), most=3)
    fix = "save any that shows tissue as a file of its own"
    return [f"The file also holds {count(len(sizes), 'image')} that went unread: {listed}; {fix}."] if sizes else []


def _planes_missing(path: Path) -> SlideError:
    return SlideError(f"{path}: some of its planes are missing or in other files. Export it as one file.")
