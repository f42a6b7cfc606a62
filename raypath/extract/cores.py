"""Cut the cores out of one TMA slide, or take a whole image as one core."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raypath.drawing.colours import STATUS_COLOURS
from raypath.errors import SlideError, UsageError
from raypath.extract.arrays import find_array
from raypath.extract.quality.measure import quality_of
from raypath.extract.work import Rows, SlideResult, Steps, resolution_facts, slide_notes
from raypath.io.files import content_digest, file_name
from raypath.recipes.schema import Recipe
from raypath.slides.reader import Slide
from raypath.slides.tissue import stained_fraction
from raypath.store.columns import pack_columns
from raypath.store.manifest import Source
from raypath.store.pixels import encode
from raypath.threads import in_order

MAX_CORE_PX = 16_384
_SMALLEST_CORE_MM = 0.1
_LARGEST_CORE_MM = 10
_MARGIN = 1.1  # of a core's diameter: sections stretch, and centres are found on a coarse overview


@dataclass(frozen=True)
class CoreOptions:
    precut: bool = False
    detect_only: bool = False
    core_diameter_mm: float | None = None

    def __post_init__(self) -> None:
        if self.core_diameter_mm is not None and not _SMALLEST_CORE_MM <= self.core_diameter_mm <= _LARGEST_CORE_MM:
            raise UsageError(f"--core-diameter-mm is {self.core_diameter_mm:g}. Give millimetres, such as 0.6.")
        if self.precut and (self.detect_only or self.core_diameter_mm):
            raise UsageError("--precut takes each image as one core, so it goes with no option of core detection.")


def cut_cores(recipe: Recipe, options: CoreOptions, source: Source, threads: int, *, quality: bool = False) -> Steps:
    """Yields the row of each core, with its image and perhaps its `quality_flags`, and returns the slide's result."""
    with source.open() as slide:
        if not options.detect_only:
            slide.check_resolution(recipe.mpp)
        scale = recipe.mpp / np.array(slide.mpp_xy)  # level-0 pixels for each pixel of a core's image
        if options.precut:
            cores, found = _whole_image(slide, source)
        else:
            cores, found = find_array(slide, source, options.core_diameter_mm)
        shared: dict[str, Any] = {
            "slide_digest": content_digest(source.path),
            "slide_mpp": slide.mpp,
            "image": None,
            "bounds_x": slide.bounds[0],
            "bounds_y": slide.bounds[1],
            "scale_x": scale[0],
            "scale_y": scale[1],
        }

        def cut(core: dict[str, Any]) -> Rows:
            row = core | shared
            if options.detect_only or core["status"] == "missing":
                return [row]
            if options.precut:
                corner = np.array(slide.bounds[:2])
                size = np.maximum(1, np.round(slide.bounds[2:] / scale))
            else:
                size = np.full(2, round(core["diameter_mm"] * 1000 * _MARGIN / recipe.mpp))
                centre = np.array([core["x"], core["y"]]) / scale
                corner = np.round(centre - size / 2) * scale  # on a whole pixel of the image
            if size.max() > MAX_CORE_PX:
                raise SlideError(
                    f"{source.path}: a core would be {size.max():,.0f} px wide, over {MAX_CORE_PX:,}. "
                    "Choose a coarser --mpp; and give --precut only for images of one core."
                )
            image = slide.read(corner[0], corner[1], int(size[0]), int(size[1]), recipe.mpp)
            if core.get("tissue_fraction") is None:  # no detection measured it
                row["tissue_fraction"] = round(stained_fraction(image), 3)
            if quality:
                row |= quality_of(image, recipe.mpp, None if options.precut else core["diameter_mm"] * 1000)
            row |= {"image_x": float(corner[0]), "image_y": float(corner[1]), "image": encode(image, recipe.lossless)}
            if source.options.get("images"):
                ending = "png" if recipe.lossless else "jpg"
                found.files[f"images/{file_name(core['core_id'])}.{ending}"] = row["image"]
            return [row]

        yield from in_order(cut, cores, min(threads, len(cores)) or 1)
        statuses = Counter(core["status"] for core in cores)
        facts = resolution_facts(slide, source) | found.facts | {status: statuses[status] for status in STATUS_COLOURS}
        return replace(found, message=" ".join([found.message, *slide_notes(slide)]).strip(), facts=facts)


def _whole_image(slide: Slide, source: Source) -> tuple[Rows, SlideResult]:
    x, y, width, height = slide.bounds
    diameter_mm = round(max(width * slide.mpp_xy[0], height * slide.mpp_xy[1]) / 1000, 3)
    place = {"x": x + width / 2, "y": y + height / 2, "diameter_mm": diameter_mm, "status": "present"}
    ids = {"core_id": source.slide_id, "slide_id": source.slide_id}
    return [ids | place | pack_columns(source.columns)], SlideResult()
