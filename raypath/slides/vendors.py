"""Formats that are read through OpenSlide: DICOM, Leica, Philips, Ventana, Zeiss and the rest."""

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import openslide

from raypath.errors import SlideError
from raypath.slides.dicom_header import is_dicom, level_spacing
from raypath.slides.padding import Scale, StoredLevel, crop_padding, level_scales
from raypath.slides.pyramid import Image, Level, Pyramid, check_size, damaged, level_scale, on_white
from raypath.slides.tiled import TileCache, TiledLevel
from raypath.slides.unsupported import is_lacking_support, unsupported_variant

_TILE_PX = 512
_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"


class Handle:
    """An OpenSlide handle that outlives errors. OpenSlide's own fails every read after the first that failed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.slide = openslide.OpenSlide(path)
        self._lock = threading.Lock()

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image:
        slide = self.slide
        try:
            region = slide.read_region((x, y), level, size)
        except openslide.OpenSlideError:
            # The error may have been another thread's, so only a handle of our own can tell.
            with self._lock:
                fresh = openslide.OpenSlide(self.path)
                try:
                    region = fresh.read_region((x, y), level, size)
                except openslide.OpenSlideError:
                    fresh = openslide.OpenSlide(self.path)
                    raise
                finally:
                    self.slide = fresh  # the old one closes when its last reader lets go
        return on_white(np.asarray(region))

    def close(self) -> None:
        self.slide.close()


class VendorLevel(TiledLevel):
    """Read on the stored tile grid where OpenSlide tells it, so that a corrupt tile costs only its own area."""

    def __init__(self, handle: Handle, number: int, scale: Scale, cache: TileCache) -> None:
        slide = handle.slide
        size, downsample = slide.level_dimensions[number], slide.level_downsamples[number]
        width, height = (side if 64 <= side <= 4096 else _TILE_PX for side in _stored_tile(slide, number) or (0, 0))
        super().__init__(handle.path, size, scale, (width, height), cache)
        self._handle, self._number, self._downsample = handle, number, downsample

    def region(self, x: int, y: int, size: tuple[int, int]) -> Image:
        """Pixels straight from OpenSlide, at a position in this level. Raises OpenSlideError if any is corrupt."""
        return self._handle.read(round(x * self._downsample), round(y * self._downsample), self._number, size)

    def decode(self, index: int, shrink: int) -> Image:
        x, y, _, _ = self.areas(index)[0]
        return self.region(x, y, self.tile)


def open_vendor(path: Path) -> Pyramid:
    """Open a file with OpenSlide. Raises SlideError if it is no slide, and OpenSlide's error if it is damaged."""
    try:
        handle = Handle(path)
    except openslide.OpenSlideUnsupportedFormatError as error:
        raise SlideError(
            f"{path}: not a supported slide or image. If its scanner's viewer cannot open it, copy it again. "
            "Otherwise export it from there as a pyramidal TIFF, OME-TIFF or DICOM slide."
        ) from error
    except openslide.OpenSlideError as error:
        if is_lacking_support(error):
            raise unsupported_variant(path, error, openslide.OpenSlide.detect_format(path)) from error
        raise
    levels = vendor_levels(handle, TileCache())
    pyramid = vendor_pyramid(handle, levels)
    if pyramid.format == "dicom" and not all(map(_ends_properly, _dicom_files(path.parent))):
        for level in levels:  # frames are stored in order, so a cut takes the last
            try:
                level.region(level.size[0] - 1, level.size[1] - 1, (1, 1))
            except openslide.OpenSlideError as error:
                raise damaged(path, f"one of the slide's files ends early: {error}") from error
    return pyramid


def vendor_levels(handle: Handle, cache: TileCache) -> list[VendorLevel]:
    check_size(handle.path, handle.slide.dimensions)
    levels = [VendorLevel(handle, number, scale, cache) for number, scale in enumerate(_scales(handle)) if scale]
    if handle.slide.properties["openslide.vendor"] == "dicom":
        for level in levels:
            crop_padding(level, handle.slide.dimensions)
    return levels


def _scales(handle: Handle) -> Sequence[Scale | None]:
    slide = handle.slide
    if slide.properties["openslide.vendor"] != "dicom":
        return [
            (downsample, downsample) if downsample.is_integer() else level_scale(slide.dimensions, size)
            for size, downsample in zip(slide.level_dimensions, slide.level_downsamples, strict=True)
        ]
    # OpenSlide works a DICOM level's scale out from its size, padding and all.
    stated = defaultdict(set)
    for size, spacing in filter(None, map(level_spacing, _dicom_files(handle.path.parent))):
        stated[size].add(spacing)
    sizes = slide.level_dimensions
    spacings = [min(stated[size]) if len(stated[size]) == 1 else None for size in sizes]
    return level_scales([StoredLevel(size, _stored_tile(slide, at), spacings[at]) for at, size in enumerate(sizes)])


def _stored_tile(slide: openslide.OpenSlide, number: int) -> tuple[int, int] | None:
    stated = (slide.properties.get(f"openslide.level[{number}].tile-{side}", 0) for side in ("width", "height"))
    width, height = map(int, stated)
    return (width, height) if width and height else None


def vendor_pyramid(handle: Handle, levels: Sequence[Level]) -> Pyramid:
    properties = handle.slide.properties
    mpp_x, mpp_y = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
    x, y, width, height = (int(properties.get(f"openslide.bounds-{key}", 0)) for key in ("x", "y", "width", "height"))
    bounds = (x, y, width, height) if width and height else None
    mpp_xy = (mpp_x, mpp_y) if mpp_x and mpp_y else None
    return Pyramid(properties["openslide.vendor"], levels, mpp_xy, bounds, handle.close)


def open_dicom_folder(folder: Path) -> Pyramid:
    """Open the DICOM slide whose files lie in `folder`. Raises SlideError if there is none, or more than one."""
    slides: dict[str | None, Path] = {}
    for path in filter(openslide.OpenSlide.detect_format, _dicom_files(folder)):
        with openslide.OpenSlide(path) as slide:
            slides.setdefault(slide.properties.get("dicom.SeriesInstanceUID"), path)
        if len(slides) > 1:
            names = " and ".join(one.name for one in slides.values())
            raise SlideError(f"{folder}: {names} belong to different DICOM slides. Give each slide its own folder.")
    if not slides:
        raise SlideError(f"{folder}: this folder holds no DICOM slide. Give the slide's own file.")
    return open_vendor(*slides.values())


def _dicom_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_file() and os.access(path, os.R_OK) and is_dicom(path)]


def _ends_properly(path: Path) -> bool:
    """Whether a DICOM file ends with the mark that closes compressed frames. Uncompressed files have none."""
    with path.open("rb") as file:
        file.seek(-len(_END_OF_FRAMES), os.SEEK_END)
        return file.read() == _END_OF_FRAMES
