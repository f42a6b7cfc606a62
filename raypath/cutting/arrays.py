"""Find the cores of one TMA slide, give them their patients, and draw them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from raypath.cutting.work import Rows, SlideResult, Steps, resolution_facts
from raypath.errors import SlideError
from raypath.reports.overlays import Canvas, core_zoom, draw_cores
from raypath.slides.reader import Slide
from raypath.store.columns import pack_columns, tidy_columns
from raypath.store.files import content_digest, file_name
from raypath.store.manifest import Source
from raypath.tma.basis import Basis

if TYPE_CHECKING:
    from raypath.tma.assign import Assignment
    from raypath.tma.edits import NamedCore
    from raypath.tma.layout import Layout


@dataclass(frozen=True)
class Detection:
    """`layout` is in level-0 pixels, and was found in `overview`, of `mpp` µm/px."""

    layout: "Layout"
    overview: np.ndarray
    mpp: float


def detect_array(slide: Slide, diameter_mm: float | None) -> Detection:
    """Raises SlideError."""
    from raypath.tma.layout import DETECTION_MPP, find_cores

    overview, mpp = slide.overview(DETECTION_MPP)
    (left, top, *_), (mpp_x, mpp_y) = slide.bounds, slide.mpp_xy
    try:
        layout = find_cores(overview, mpp, diameter_mm)
    except SlideError as error:
        raise SlideError(f"{slide.path}: {error}") from None
    placed = [replace(core, x=left + core.x * mpp / mpp_x, y=top + core.y * mpp / mpp_y) for core in layout.cores]
    layout = replace(layout, cores=tuple(placed), diameter_px=layout.diameter_mm * 1000 / max(mpp_x, mpp_y))
    return Detection(layout, overview, mpp)


def look_at_section(diameter_mm: float | None, source: Source, threads: int) -> Steps:
    """Only what the slide is compared with the others of its map by."""
    yield []
    with source.open() as slide:
        section = _assign(slide, source, detect_array(slide, diameter_mm).layout)[0].section
        details = {"section": section.to_json()} if section else {}
        return SlideResult(facts=resolution_facts(slide, source), details=details)


def find_array(slide: Slide, source: Source, diameter_mm: float | None) -> tuple[Rows, SlideResult]:
    """A row for each position, without its image.

    `source.options` may hold a map, corrections, an orientation, and the verdict of the slides that share the map.
    """
    found = detect_array(slide, diameter_mm)
    layout = found.layout
    assigned, basis = _assign(slide, source, layout)
    facts: dict[str, Any] = {
        "rows": layout.rows,
        "columns": layout.columns,
        "diameter_mm": round(layout.diameter_mm, 3),
    }
    cores = [_row(core, source) | {"diameter_mm": facts["diameter_mm"]} for core in assigned.cores]
    if "map" in source.options:
        facts["orientation"] = assigned.orientation or "unsettled"

    def picture(patients: dict[str, str]) -> bytes:
        zoom = core_zoom(layout.diameter_mm, found.mpp)
        canvas = Canvas.of(found.overview, found.mpp, slide.bounds, slide.mpp_xy, zoom)
        draw_cores(canvas, assigned.cores, layout.diameter_mm, patients)
        return canvas.jpeg()

    name = file_name(source.slide_id)
    files = {
        f"overlays/{name}.jpg": picture({core.name: core.columns.get("patient_id", "") for core in assigned.cores})
    }
    candidates = []
    for number, candidate in enumerate(assigned.candidates, 1):
        files[file := f"candidates/{name}-{number}.jpg"] = picture(candidate.patients)
        fit = {"cores_off_the_map": candidate.disagreements, "positions_without_core": candidate.lost}
        candidates.append(
            {"placement": candidate.description, **fit, "correction": candidate.correction, "picture": file}
        )
    message = " ".join([*assigned.notes, *layout.notes])
    result = SlideResult("ok" if assigned.settled else "needs_review", message, facts, files, candidates)
    return cores, replace(result, details={"basis": str(basis)})


def _assign(slide: Slide, source: Source, layout: "Layout") -> tuple["Assignment", Basis]:
    from raypath.tma.assign import assign_cores

    said, (width, height) = source.options, slide.dimensions
    tma_map, corrections = said.get("map"), said.get("corrections", ())
    basis = Basis.of(content_digest(source.path), layout.rows, layout.columns, tma_map.mark if tma_map else "")
    try:
        for one in (one for one in corrections if one.x is not None and not one.lapsed_by(basis)):
            if not (0 <= one.x <= width and 0 <= one.y <= height):
                raise SlideError(
                    f"the correction at ({one.x:.0f}, {one.y:.0f}) is outside its {width} × {height} px. "
                    "Give level-0 pixels."
                )
        stated = (said.get("orientation"), source.slide_id, basis, said.get("verdict"))
        return assign_cores(layout, tma_map, corrections, *stated), basis
    except SlideError as error:
        raise SlideError(f"{source.path}: {error}") from None


def _row(core: "NamedCore", source: Source) -> dict[str, Any]:
    columns = source.columns
    if mapped := "map" in source.options:
        # With a map, only the map names patients: not even a slide that it fails to settle falls back on the manifest.
        stated = {name: value for name, value in core.columns.items() if value or name not in columns}
        columns = columns | {"patient_id": ""} | tidy_columns(stated)
    return {
        "core_id": f"{source.slide_id}_{core.name}",
        "slide_id": source.slide_id,
        **{
            name: getattr(core, name)
            for name in ("row", "column", "status", "tissue_fraction", "map_row", "map_column")
        },
        "x": round(core.x, 1),
        "y": round(core.y, 1),
        "mapped": mapped,
        **pack_columns(columns),
    }
