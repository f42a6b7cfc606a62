"""Find the levels and the resolution of an Aperio, Hamamatsu, OME or generic TIFF. Labels and macros are left out."""

import logging
import re
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tifffile import TiffFile, TiffPage

from raypath.slides.depth import STORED_BITS, used_bits
from raypath.slides.holes import fill_holes
from raypath.slides.ndpi import NdpiLevel
from raypath.slides.padding import crop_padding, level_scales
from raypath.slides.pyramid import Level, Pyramid, SharedFile, check_size, truncated
from raypath.slides.scenes import UM_PER_UNIT
from raypath.slides.tiff_levels import PageLevel, page_level
from raypath.slides.tiff_pages import Pages, ndpi_pages, ome_pages, plain_pages, stored_level
from raypath.slides.tiff_segments import page_size
from raypath.slides.tiled import TileCache

# tifffile logs what is wrong with a file; here it is raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MAX_PAGES = 4096
_MAX_WHOLE_NDPI_PX = 1 << 26
_NEEDED_TAGS = {270, 282, 283, 330, 347}  # description, resolution, sub-pages and JPEG tables
_UM_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1000.0, 5: 1.0}


def open_tiff(path: Path, scene: int | None) -> Pyramid | None:
    """Open a TIFF, or return None for a vendor's layout that only OpenSlide knows. A damaged header raises."""
    with ExitStack() as cleanup, TiffFile(path) as tiff:
        file = SharedFile(path)
        cleanup.callback(file.close)
        pages = whole_pages(tiff, file)
        kind = _kind(path, pages)
        if kind is None:
            return None
        if kind == "ome-tiff":
            found = ome_pages(path, tiff, scene)
        else:
            found = ndpi_pages(pages) if kind == "hamamatsu" else plain_pages(path, tiff, kind, pages)
        levels = _levels(file, kind, found)
        if levels is None:
            return None
        mpp_xy = found.mpp_xy or _stated_mpp(tiff, found.levels[0][0].keyframe)
        remarks = found.remarks
        if kind != "hamamatsu":
            paged = [level for level in levels if isinstance(level, PageLevel)]
            remarks = remarks + _set_depth(paged, found)
            fill_holes(paged)
        cleanup.pop_all()
    return Pyramid(kind, levels, mpp_xy, close=file.close, remarks=remarks, scene=found.scene, scenes=found.scenes)


def _levels(file: SharedFile, kind: str, found: Pages) -> list[Level] | None:
    """None if only OpenSlide can read them."""
    keyframes = [channels[0].keyframe for channels in found.levels]
    for page, channels in zip(keyframes, found.levels, strict=True):
        check_size(file.path, page_size(page))
        for channel in channels:
            _check_whole(channel, file)
    scales = level_scales([stored_level(page) for page in keyframes])
    cache = TileCache()
    levels: list[Level] = []
    for page, channels, scale in zip(keyframes, found.levels, scales, strict=True):
        if scale is None:
            continue
        if kind == "hamamatsu" and page.jpegheader:
            levels.append(NdpiLevel(file, page, scale, cache))
        elif kind == "hamamatsu" and page.imagewidth * page.imagelength > _MAX_WHOLE_NDPI_PX:
            return None  # no table of restart markers; OpenSlide searches for them
        else:
            levels.append(page_level(file, channels, scale, cache))
        crop_padding(levels[-1], page_size(keyframes[0]))
    return levels


def _set_depth(levels: list[PageLevel], found: Pages) -> list[str]:
    """Tell levels of 16 bits how many are in use. Returns remarks."""
    deep = [level for level in levels if level.bits == STORED_BITS]
    if not deep:
        return []
    white = found.levels[0][0].keyframe.tags.valueof("MaxSampleValue", 0)
    stated = found.significant_bits or (max(white) if isinstance(white, tuple) else white).bit_length()
    bits, remarks = used_bits(deep[-1].brightest(), stated)
    for level in deep:
        level.bits = bits
    return remarks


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


def _stated_mpp(tiff: TiffFile, page: TiffPage) -> tuple[float, float] | None:
    if page.description.startswith("Aperio") and (
        match := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description)
    ):
        mpp = float(match[1].replace(",", "."))
        return (mpp, mpp) if mpp else None
    unit_um = _UM_PER_TIFF_UNIT.get(page.resolutionunit)
    if unit_um is None and page.is_imagej:
        unit_um = UM_PER_UNIT.get((tiff.imagej_metadata or {}).get("unit", ""))
    (pixels_x, units_x), (pixels_y, units_y) = (page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "XY")
    if not (unit_um and pixels_x and units_x and pixels_y and units_y):
        return None
    return unit_um * units_x / pixels_x, unit_um * units_y / pixels_y
