"""Formats that are read through OpenSlide: DICOM, Leica, Philips, Ventana, Zeiss and the rest."""

import threading
from pathlib import Path

import numpy as np
import openslide

from raypath.errors import SlideError
from raypath.slides.formats import is_dicom
from raypath.slides.pyramid import Area, Image, Pyramid, check_size, level_scale, on_white
from raypath.slides.tiled import TileCache, TiledLevel

_TILE_PX = 512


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
        rgba = np.asarray(region)
        return on_white(rgba[..., :3], rgba[..., 3:])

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

    def decode(self, index: int, shrink: int) -> Image:
        x, y, _, _ = self.areas(index)[0]
        return self._handle.read(round(x * self._downsample), round(y * self._downsample), self._number, self.tile)


def open_vendor(path: Path) -> Pyramid:
    """Open a file with OpenSlide. Raises SlideError if it is no slide, and OpenSlide's error if it is damaged."""
    try:
        handle = Handle(path)
    except openslide.OpenSlideUnsupportedFormatError as error:
        raise SlideError(
            f"{path}: not a supported slide or image, or its header is damaged. "
            "Export it as a pyramidal TIFF, OME-TIFF or DICOM slide."
        ) from error
    return vendor_pyramid(handle, TileCache())


def vendor_pyramid(handle: Handle, cache: TileCache) -> Pyramid:
    slide = handle.slide
    check_size(handle.path, slide.dimensions)
    properties = slide.properties
    mpp_x, mpp_y = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
    x, y, width, height = (int(properties.get(f"openslide.bounds-{key}", 0)) for key in ("x", "y", "width", "height"))
    bounds: Area | None = (x, y, width, height) if width and height else None
    levels = [VendorLevel(handle, number, cache) for number in range(slide.level_count)]
    mpp_xy = (mpp_x, mpp_y) if mpp_x and mpp_y else None
    return Pyramid(properties["openslide.vendor"], levels, mpp_xy, bounds, handle.close)


def open_dicom_folder(folder: Path) -> Pyramid:
    """Open the one DICOM slide whose files lie in `folder`."""
    for path in sorted(folder.iterdir()):
        if path.is_file() and is_dicom(path) and openslide.OpenSlide.detect_format(path):
            return open_vendor(path)
    raise SlideError(f"{folder}: this folder holds no DICOM slide. Give the slide's own file.")
