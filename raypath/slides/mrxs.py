"""MIRAX slides."""

from pathlib import Path

from raypath.errors import SlideError
from raypath.slides.pyramid import Pyramid
from raypath.slides.vendors import open_vendor


def open_mrxs(path: Path) -> Pyramid:
    folder = path.with_suffix("")
    if not (folder / "Slidedat.ini").is_file():
        raise SlideError(f"{path}: its folder {folder.name} with Slidedat.ini is missing. Copy it beside the file.")
    return open_vendor(path)
