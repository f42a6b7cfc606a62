"""The photograph of a slide's label. It may name the patient, so it is only ever shown, and never stored."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
import tifffile

from raypath.slides.files import slide_on_disk
from raypath.slides.pyramid import Image, on_white

MAX_LABEL_PX = 50_000_000
# Hamamatsu and Leica store no label apart. Their macro image shows the whole glass, with the label on it.
_NAMES = ("label", "macro")


def read_label(path: Path) -> Image | None:
    """An RGB image, or None if the file has none that can be read."""
    with slide_on_disk(path) as local:
        for read in (_from_openslide, _from_tiff):
            with suppress(Exception):  # each reader has its own errors, for a format that is not its own too
                if (label := read(local)) is not None:
                    return label
    return None


def _from_openslide(path: Path) -> Image | None:
    file = min(path.glob("*.dcm")) if path.is_dir() else path
    with openslide.OpenSlide(file) as slide:
        for name in _NAMES:
            if name in slide.associated_images:
                size = (int(slide.properties[f"openslide.associated.{name}.{side}"]) for side in ("width", "height"))
                return on_white(np.asarray(slide.associated_images[name])) if _fits(*size) else None
    return None


def _from_tiff(path: Path) -> Image | None:
    """OME-TIFF and Akoya name their images, but OpenSlide does not read the names."""
    with tifffile.TiffFile(path) as tiff:
        for name in _NAMES:
            for series in tiff.series:
                is_rgb = series.axes == "YXS" and series.dtype == np.uint8
                if series.name.casefold().startswith(name) and is_rgb and _fits(*series.shape[:2]):
                    return np.ascontiguousarray(series.asarray()[..., :3])
    return None


def _fits(width: int, height: int) -> bool:
    return width * height <= MAX_LABEL_PX
