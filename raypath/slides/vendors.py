"""Formats that are read through OpenSlide: DICOM, Leica, Philips, Ventana, Zeiss and the rest."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import openslide

from raypath.errors import SlideError
from raypath.slides.formats import is_dicom
from raypath.slides.pyramid import Image, Level, Pyramid, check_size, damaged, level_scale, on_white
from raypath.slides.tiled import TileCache, TiledLevel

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

    def __init__(self, handle: Handle, number: int, cache: TileCache) -> None:
        slide = handle.slide
        size, downsample = slide.level_dimensions[number], slide.level_downsamples[number]
        scale = (downsample, downsample) if downsample.is_integer() else level_scale(slide.dimensions, size)
        stated = (slide.properties.get(f"openslide.level[{number}].tile-{side}", 0) for side in ("width", "height"))
        width, height = (int(side) if 64 <= int(side) <= 4096 else _TILE_PX for side in stated)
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
            f"{path}: not a supported slide or image, or its header is damaged. "
            "Export it as a pyramidal TIFF, OME-TIFF or DICOM slide."
        ) from error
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
    return [VendorLevel(handle, number, cache) for number in range(handle.slide.level_count)]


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
