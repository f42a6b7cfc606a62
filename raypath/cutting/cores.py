"""Find the cores of one TMA slide and cut them out, or take a whole image as one core."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from raypath.cutting.work import Rows, SlideResult, Steps, damage_notes, in_order, resolution_facts
from raypath.errors import SlideError, UsageError
from raypath.recipes.schema import Recipe
from raypath.reports.colours import STATUS_COLOURS
from raypath.reports.overlays import Canvas, core_zoom, draw_cores
from raypath.slides.reader import Slide
from raypath.slides.tissue import stained_fraction
from raypath.store.columns import pack_columns
from raypath.store.files import content_digest, file_name
from raypath.store.manifest import Source
from raypath.store.pixels import encode
from raypath.tma.layout import DETECTION_MPP, find_cores

MAX_CORE_PX = 16_384
_MARGIN = 1.1  # sections stretch, and centres are found on a coarse overview


@dataclass(frozen=True)
class CoreOptions:
    precut: bool = False
    detect_only: bool = False
    core_diameter_mm: float | None = None

    def __post_init__(self) -> None:
        if self.core_diameter_mm is not None and not 0.1 <= self.core_diameter_mm <= 10:
            raise UsageError(f"--core-diameter-mm is {self.core_diameter_mm:g}. Give millimetres, such as 0.6.")
        if self.precut and (self.detect_only or self.core_diameter_mm):
            raise UsageError("--precut takes each image as one core, so it goes with no option of core detection.")


def cut_cores(recipe: Recipe, options: CoreOptions, source: Source, threads: int) -> Steps:
    with source.open() as slide:
        if not options.detect_only:
            slide.check_resolution(recipe.mpp)
        mpp_xy = np.array(slide.mpp_xy)
        scale = recipe.mpp / mpp_xy
        cores, result = _whole_image(slide, source) if options.precut else _detect(slide, source, options)
        shared = {
            "slide_digest": content_digest(source.path),
            "slide_mpp": slide.mpp,
            **dict(
                zip(("bounds_x", "bounds_y", "scale_x", "scale_y"), [*slide.bounds[:2], *scale.tolist()], strict=True)
            ),
        }

        def cut(core: dict[str, Any]) -> Rows:
            row = core | shared | {"image": None}
            if options.detect_only or core["status"] == "missing":
                return [row]
            if options.precut:
                corner, size = np.array(slide.bounds[:2]), np.maximum(1, np.round(slide.bounds[2:] / scale))
            else:
                size = np.full(2, round(core["diameter_mm"] * 1000 * _MARGIN / recipe.mpp))
                corner = np.round((np.array([core["x"], core["y"]]) / scale) - size / 2) * scale
            if size.max() > MAX_CORE_PX:
                raise SlideError(
                    f"{source.path}: a core would be {size.max():,.0f} px wide, over {MAX_CORE_PX:,}. "
                    "Choose a coarser --mpp; and give --precut only for images of one core."
                )
            image = slide.read(corner[0], corner[1], int(size[0]), int(size[1]), recipe.mpp)
            if options.precut:
                row["tissue_fraction"] = round(stained_fraction(image), 3)
            place = {"image_x": float(corner[0]), "image_y": float(corner[1])}
            return [row | place | {"image": encode(image, recipe.lossless)}]

        yield from in_order(cut, cores, min(threads, len(cores)))
        statuses = Counter(core["status"] for core in cores)
        facts = {
            **resolution_facts(slide, source),
            **result.facts,
            **{status: statuses[status] for status in STATUS_COLOURS},
        }
        return SlideResult(result.status, " ".join([result.message, *damage_notes(slide)]).strip(), facts, result.files)


def _whole_image(slide: Slide, source: Source) -> tuple[Rows, SlideResult]:
    x, y, width, height = slide.bounds
    diameter_mm = round(max(width * slide.mpp_xy[0], height * slide.mpp_xy[1]) / 1000, 3)
    place = {"x": x + width / 2, "y": y + height / 2, "diameter_mm": diameter_mm, "status": "present"}
    ids = {"core_id": source.slide_id, "slide_id": source.slide_id}
    return [ids | place | pack_columns(source.columns)], SlideResult()


def _detect(slide: Slide, source: Source, options: CoreOptions) -> tuple[Rows, SlideResult]:
    overview, mpp = slide.overview(DETECTION_MPP)
    try:
        layout = find_cores(overview, mpp, options.core_diameter_mm)
    except SlideError as error:
        raise SlideError(f"{source.path}: {error}") from None
    off_grid = count(1)
    cores = [
        {
            "core_id": source.slide_id
            + (f"_r{core.row:02}c{core.column:02}" if core.row else f"_x{next(off_grid):02}"),
            "slide_id": source.slide_id,
            "row": core.row,
            "column": core.column,
            "x": round(slide.bounds[0] + core.x * mpp / slide.mpp_xy[0], 1),
            "y": round(slide.bounds[1] + core.y * mpp / slide.mpp_xy[1], 1),
            "diameter_mm": round(layout.diameter_mm, 3),
            "status": core.status,
            "tissue_fraction": core.tissue_fraction,
            **pack_columns(source.columns),
        }
        for core in layout.cores
    ]
    canvas = Canvas.of(overview, mpp, slide.bounds, slide.mpp_xy, core_zoom(layout.diameter_mm, mpp))
    draw_cores(canvas, cores)
    facts = {"rows": layout.rows, "columns": layout.columns, "diameter_mm": round(layout.diameter_mm, 3)}
    files = {f"overlays/{file_name(source.slide_id)}.jpg": canvas.jpeg()}
    return cores, SlideResult("ok", " ".join(layout.notes), facts, files)
