"""Formats that are read through OpenSlide: Leica, Philips, Ventana, Zeiss and the rest."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import openslide

from raypath.errors import SlideError
from raypath.slides.padding import Scale
from raypath.slides.pyramid import Image, Level, Pyramid, check_size, level_scale, on_white
from raypath.slides.tiled import TileCache, TiledLevel
from raypath.slides.unsupported import is_lacking_support, unsupported_variant

_TILE_PX = 512


class Handle:
    """An OpenSlide handle that outlives errors. OpenSlide's own fails every read after the first that failed.

    A `link` is opened in place of `path`, which messages name.
    """

    def __init__(self, path: Path, link: Path | None = None) -> None:
        self.path, self._file = path, link or path
        self.slide = openslide.OpenSlide(self._file)
        self._lock = threading.Lock()

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image:
        slide = self.slide
        try:
            region = slide.read_region((x, y), level, size)
        except openslide.OpenSlideError:
            # The error may have been another thread's, so only a handle of our own can tell.
            with self._lock:
                fresh = openslide.OpenSlide(self._file)
                try:
                    region = fresh.read_region((x, y), level, size)
                except openslide.OpenSlideError:
                    fresh = openslide.OpenSlide(self._file)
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
        width, height = (side if 64 <= side <= 4096 else _TILE_PX for side in stored_tile(slide, number) or (0, 0))
        super().__init__(handle.path, size, scale, (width, height), cache)
        self._handle, self._number, self._downsample = handle, number, downsample

    def region(self, x: int, y: int, size: tuple[int, int]) -> Image:
        """Pixels straight from OpenSlide, at a position in this level. Raises OpenSlideError if any is corrupt."""
        return self._handle.read(round(x * self._downsample), round(y * self._downsample), self._number, size)

    def decode(self, index: int, shrink: int) -> Image:
        x, y, _, _ = self.areas(index)[0]
        return self.region(x, y, self.tile)


def open_handle(path: Path, link: Path | None = None) -> Handle:
    """Raises SlideError if the file is no slide that OpenSlide reads, and OpenSlide's error if it is damaged."""
    try:
        return Handle(path, link)
    except openslide.OpenSlideUnsupportedFormatError as error:
        raise SlideError(
            f"{path}: not a supported slide or image. If its scanner's viewer cannot open it, copy it again. "
            "Otherwise export it from there as a pyramidal TIFF, OME-TIFF or DICOM slide."
        ) from error
    except openslide.OpenSlideError as error:
        if is_lacking_support(error):
            raise unsupported_variant(path, error, openslide.OpenSlide.detect_format(path)) from error
        raise


def open_vendor(path: Path) -> Pyramid:
    """Open a file with OpenSlide. Raises as `open_handle` does."""
    handle = open_handle(path)
    return vendor_pyramid(handle, vendor_levels(handle, TileCache()))


def vendor_levels(handle: Handle, cache: TileCache) -> list[VendorLevel]:
    slide = handle.slide
    check_size(handle.path, slide.dimensions)
    levels = []
    for number, (size, downsample) in enumerate(zip(slide.level_dimensions, slide.level_downsamples, strict=True)):
        scale = (downsample, downsample) if downsample.is_integer() else level_scale(slide.dimensions, size)
        levels.append(VendorLevel(handle, number, scale, cache))
    return levels


def stored_tile(slide: openslide.OpenSlide, number: int) -> tuple[int, int] | None:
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
