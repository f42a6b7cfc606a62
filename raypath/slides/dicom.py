"""DICOM slides: a folder with a file for each level. OpenSlide decodes them, and their scales are worked out here."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import openslide

from raypath.errors import SlideError
from raypath.slides.dicom_header import DicomLevel, is_dicom, read_level
from raypath.slides.padding import StoredLevel, crop_padding, level_scales
from raypath.slides.pyramid import Pyramid, check_size, damaged
from raypath.slides.tiled import TileCache
from raypath.slides.vendors import Handle, VendorLevel, open_handle, stored_tile, vendor_pyramid

_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"


def open_dicom(path: Path) -> Pyramid:
    """Open a slide by any of its files, or by a folder that holds no other. Raises as `open_handle` does."""
    folder = path if path.is_dir() else path.parent
    files = [file for file in sorted(folder.iterdir()) if file.is_file() and os.access(file, os.R_OK)]
    stated = {file: read_level(file) for file in files if is_dicom(file)}
    kept = _finest_of_each_size(stated)
    with ExitStack() as cleanup:
        opened = {file: file for file in stated}
        if any(file != finest for file, finest in kept.items()):
            links = Path(cleanup.enter_context(TemporaryDirectory(prefix="raypath-dicom-")))
            opened = {file: links / finest.name for file, finest in kept.items()}
            for file in set(kept.values()):
                opened[file].symlink_to(file.absolute())
        file = _file_of_only_slide(folder, opened) if path.is_dir() else path
        handle = open_handle(file, opened[file])
        cleanup.callback(handle.close)
        levels = _levels(handle, [stated[file] for file in set(kept.values())])
        if not all(map(_ends_properly, stated)):
            _check_last_frames(file, levels)
        for level in levels:
            crop_padding(level, handle.slide.dimensions)
        return replace(vendor_pyramid(handle, levels), close=cleanup.pop_all().close)


def _finest_of_each_size(stated: Mapping[Path, DicomLevel | None]) -> dict[Path, Path]:
    """The file that stands for each. Padding can make the coarsest levels one size, which OpenSlide refuses."""
    twins = defaultdict(list)
    for file, level in stated.items():
        if level:
            twins[level.series, level.size].append((level.spacing, file))
    kept = {file: file for file in stated}
    for same_size in twins.values():
        finest_spacing, finest = min(same_size)
        kept |= {file: finest for spacing, file in same_size if spacing > finest_spacing}
    return kept


def _file_of_only_slide(folder: Path, opened: Mapping[Path, Path]) -> Path:
    slides: dict[str | None, Path] = {}
    for file, link in opened.items():
        if openslide.OpenSlide.detect_format(link):
            with open_handle(file, link).slide as slide:
                slides.setdefault(slide.properties.get("dicom.SeriesInstanceUID"), file)
        if len(slides) > 1:
            names = " and ".join(one.name for one in slides.values())
            raise SlideError(f"{folder}: {names} belong to different DICOM slides. Give each slide its own folder.")
    if not slides:
        raise SlideError(f"{folder}: this folder holds no DICOM slide. Give the slide's own file.")
    return next(iter(slides.values()))


def _levels(handle: Handle, stated: list[DicomLevel | None]) -> list[VendorLevel]:
    """OpenSlide works a level's scale out from its size, padding and all."""
    slide = handle.slide
    check_size(handle.path, slide.dimensions)
    series = slide.properties.get("dicom.SeriesInstanceUID", "").encode()
    spacings = {level.size: level.spacing for level in stated if level and level.series.rstrip(b"\0 ") == series}
    sizes = enumerate(slide.level_dimensions)
    scales = level_scales([StoredLevel(size, stored_tile(slide, number), spacings.get(size)) for number, size in sizes])
    cache = TileCache()
    return [VendorLevel(handle, number, scale, cache) for number, scale in enumerate(scales) if scale]


def _check_last_frames(path: Path, levels: list[VendorLevel]) -> None:
    """Frames are stored in order, so a cut takes the last."""
    for level in levels:
        try:
            level.region(level.size[0] - 1, level.size[1] - 1, (1, 1))
        except openslide.OpenSlideError as error:
            raise damaged(path, f"one of the slide's files ends early: {error}") from error


def _ends_properly(path: Path) -> bool:
    """Whether a DICOM file ends with the mark that closes compressed frames. Uncompressed files have none."""
    with path.open("rb") as file:
        file.seek(-len(_END_OF_FRAMES), os.SEEK_END)
        return file.read() == _END_OF_FRAMES
