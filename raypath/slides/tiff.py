"""Find the levels and the resolution of an Aperio, Hamamatsu, OME or generic TIFF. Labels and macros are left out."""

import logging
import re
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tifffile import TiffFile, TiffPage

from raypath.errors import SlideError
from raypath.slides.ndpi import NdpiLevel
from raypath.slides.pyramid import Level, Pyramid, SharedFile, check_size, level_scale, truncated
from raypath.slides.tiff_levels import page_level, page_size
from raypath.slides.tiled import TileCache

# tifffile logs what is wrong with a file; here it is raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

Channels = list[Any]  # the page of a level, or its red, green and blue pages

_MAX_PAGES = 4096
_MAX_WHOLE_NDPI_PX = 1 << 26
_NEEDED_TAGS = {270, 282, 283, 330, 347}  # description, resolution, sub-pages and JPEG tables
_MACRO = 8  # a bit of NewSubfileType
_NDPI_LENS, _NDPI_FOCUS = 65421, 65424
_UM_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1000.0, 5: 1.0}
_UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400.0, "inch": 25_400.0},
}


def open_tiff(path: Path) -> Pyramid | None:
    """Open a TIFF, or return None for a vendor's layout that only OpenSlide knows. A damaged header raises."""
    with ExitStack() as cleanup, TiffFile(path) as tiff:
        file = SharedFile(path)
        cleanup.callback(file.close)
        pages = whole_pages(tiff, file)
        kind = _kind(path, pages)
        if kind is None:
            return None
        if kind == "ome-tiff":
            found, mpp_xy = _ome_levels(path, tiff)
        else:
            found = [[page] for page in _level_pages(kind, pages)]
            mpp_xy = _stated_mpp(tiff, found[0][0])
        cache, base = TileCache(), page_size(found[0][0].keyframe)
        levels: list[Level] = []
        for channels in found:
            page = channels[0].keyframe
            check_size(path, page_size(page))
            for channel in channels:
                _check_whole(channel, file)
            scale = level_scale(base, page_size(page))
            if kind == "hamamatsu" and page.jpegheader:
                levels.append(NdpiLevel(file, page, scale, cache))
            elif kind == "hamamatsu" and page.imagewidth * page.imagelength > _MAX_WHOLE_NDPI_PX:
                return None  # no table of restart markers; OpenSlide searches for them
            else:
                levels.append(page_level(file, channels, scale, cache))
        cleanup.pop_all()
    return Pyramid(kind, levels, mpp_xy, close=file.close)


def whole_pages(tiff: TiffFile, file: SharedFile) -> list[TiffPage]:
    """The file's pages. tifffile stops quietly at the first that was cut off, so see that the chain really ends."""
    if not len(tiff.pages) or any(file.read(tiff.pages.next_page_offset or 0, tiff.tiff.offsetsize)):
        raise truncated(file.path)
    pages = [tiff.pages.get(number, aspage=True) for number in range(min(len(tiff.pages), _MAX_PAGES))]
    _check_whole(pages[-1], file)
    _check_tags(tiff, file)
    return [page.aspage() for page in pages]


def _check_tags(tiff: TiffFile, file: SharedFile) -> None:
    """tifffile also drops a tag that was cut off, and OME-TIFF keeps its description at the very end."""
    page, layout = tiff.pages.first, tiff.tiff
    (count,) = struct.unpack(layout.tagnoformat, file.read(page.offset, layout.tagnosize))
    entries = file.read(page.offset + layout.tagnosize, count * layout.tagsize)
    codes = {code for (code,) in struct.iter_unpack(f"{layout.byteorder}H{layout.tagsize - 2}x", entries)}
    if any(code not in page.tags for code in codes & _NEEDED_TAGS) or max(page.subifds or [0]) >= file.size:
        raise truncated(file.path)


def _check_whole(page: Any, file: SharedFile) -> None:
    offsets, counts = page.dataoffsets, page.databytecounts
    if not offsets or len(counts) != len(offsets):
        raise truncated(file.path)
    last = max(offsets)
    if last + counts[offsets.index(last)] > file.size:
        raise truncated(file.path)


def _kind(path: Path, pages: list[TiffPage]) -> str | None:
    first = pages[0]
    if first.is_ndpi:
        return "hamamatsu"
    if first.is_ome:
        return "ome-tiff"
    if not first.is_tiled and len(pages) == 1:
        return "tiff"
    if first.is_tiled and first.description.startswith("Aperio"):
        return "aperio"
    import openslide

    vendor = openslide.OpenSlide.detect_format(path) or "tiff"
    return vendor if vendor in ("tiff", "generic-tiff") else None


def _level_pages(kind: str, pages: list[TiffPage]) -> list[TiffPage]:
    if kind == "hamamatsu":
        pages = [page for page in pages if page.tags.valueof(_NDPI_LENS, 1) > 0]
        pages = [page for page in pages if not page.tags.valueof(_NDPI_FOCUS)] or pages
        base, *others = sorted(pages, key=lambda page: -page.imagewidth)
    else:
        base = max(pages, key=lambda page: page.imagewidth * page.imagelength) if kind == "tiff" else pages[0]
        others = [page.aspage() for page in base.pages or ()] or [page for page in pages if page.is_tiled]
        others = [page for page in others if _is_level(page, base, kind)]
    by_width = {page.imagewidth: page for page in reversed(others) if page.imagewidth < base.imagewidth}
    return [base, *(by_width[width] for width in sorted(by_width, reverse=True))]


def _is_level(page: TiffPage, base: TiffPage, kind: str) -> bool:
    """Whether a page shows the same field as `base`, and is no label, macro, mask or unrelated image."""
    (width, height), (base_width, base_height) = page_size(page), page_size(base)
    same_shape = abs(width * base_height - height * base_width) <= 2 * (base_width + base_height)
    named = re.search(r"^(label|macro)\b|>(label|overview)<", page.description, re.IGNORECASE | re.MULTILINE)
    reduced = page.is_reduced or page.is_subifd or kind == "aperio"
    return same_shape and reduced and not (named or page.is_mask or page.subfiletype & _MACRO)


def _stated_mpp(tiff: TiffFile, page: TiffPage) -> tuple[float, float] | None:
    if page.description.startswith("Aperio") and (
        match := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description)
    ):
        mpp = float(match[1].replace(",", "."))
        return (mpp, mpp) if mpp else None
    unit_um = _UM_PER_TIFF_UNIT.get(page.resolutionunit)
    if unit_um is None and page.is_imagej:
        unit_um = _UM_PER_UNIT.get((tiff.imagej_metadata or {}).get("unit", ""))
    (pixels_x, units_x), (pixels_y, units_y) = (page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "XY")
    if not (unit_um and pixels_x and units_x and pixels_y and units_y):
        return None
    return unit_um * units_x / pixels_x, unit_um * units_y / pixels_y


def _ome_levels(path: Path, tiff: TiffFile) -> tuple[list[Channels], tuple[float, float] | None]:
    """The first plane of the largest image, which is the scan: converters may put the label first."""
    from defusedxml import ElementTree

    stated = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
    series = max(tiff.series, key=lambda one: one.keyframe.imagewidth * one.keyframe.imagelength)
    levels = []
    for level in series.levels:
        count = level.sizes.get("channel", 1) if level.keyframe.samplesperpixel == 1 else 1
        if count not in (1, 3):
            raise SlideError(f"{path}: its {count} channels are not RGB or grey. Export it as 8-bit RGB.")
        stride = 1
        for axis, length in zip(level.axes, level.shape, strict=True):
            stride = 1 if axis == "C" else stride * (1 if axis in "YXS" else length)
        channels = [level.pages[channel * stride] for channel in range(count)]
        if any(page is None or page.parent is not tiff for page in channels):
            raise SlideError(f"{path}: some of its planes are missing or in other files. Export it as one file.")
        levels.append(channels)
    size = page_size(series.keyframe)
    for pixels in stated:
        if (int(pixels.get("SizeX")), int(pixels.get("SizeY"))) == size:
            mpp_x, mpp_y = (
                float(pixels.get(f"PhysicalSize{axis}", 0))
                * _UM_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                for axis in "XY"
            )
            if mpp_x and mpp_y:
                return levels, (mpp_x, mpp_y)
    return levels, _stated_mpp(tiff, series.keyframe)
