"""Find the cores of one TMA slide, give them their patients, and draw them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from raypath.cutting.work import Rows, SlideResult
from raypath.errors import SlideError
from raypath.reports.overlays import Canvas, core_zoom, draw_cores
from raypath.slides.reader import Slide
from raypath.store.columns import pack_columns, tidy_columns
from raypath.store.files import content_digest, digest, file_name
from raypath.store.manifest import Source

if TYPE_CHECKING:
    from raypath.tma.edits import NamedCore


def find_array(slide: Slide, source: Source, diameter_mm: float | None) -> tuple[Rows, SlideResult]:
    """A row for each position, without its image. `source.options` may hold a map, corrections and an orientation."""
    from raypath.tma.assign import assign_cores
    from raypath.tma.layout import DETECTION_MPP, find_cores

    overview, mpp = slide.overview(DETECTION_MPP)
    (left, top, *_), (mpp_x, mpp_y), said = slide.bounds, slide.mpp_xy, source.options
    try:
        layout = find_cores(overview, mpp, diameter_mm)
        placed = [replace(core, x=left + core.x * mpp / mpp_x, y=top + core.y * mpp / mpp_y) for core in layout.cores]
        layout = replace(layout, cores=tuple(placed))
        scan = digest([content_digest(source.path), layout.rows, layout.columns])[:6]
        corrections = said.get("corrections", ())
        for one in corrections:
            if one.x is not None and not (0 <= one.x <= slide.dimensions[0] and 0 <= one.y <= slide.dimensions[1]):
                size = " × ".join(map(str, slide.dimensions))
                raise SlideError(
                    f"the correction at ({one.x:.0f}, {one.y:.0f}) is outside its {size} px. Give level-0 pixels."
                )
        assigned = assign_cores(layout, said.get("map"), corrections, said.get("orientation"), source.slide_id, scan)
    except SlideError as error:
        raise SlideError(f"{source.path}: {error}") from None
    facts: dict[str, Any] = {
        "rows": layout.rows,
        "columns": layout.columns,
        "diameter_mm": round(layout.diameter_mm, 3),
    }
    cores = [_row(core, source) | {"diameter_mm": facts["diameter_mm"]} for core in assigned.cores]
    if "map" in said:
        facts["orientation"] = assigned.orientation or "unsettled"

    def picture(patients: dict[str, str]) -> bytes:
        canvas = Canvas.of(overview, mpp, slide.bounds, slide.mpp_xy, core_zoom(layout.diameter_mm, mpp))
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
    return cores, SlideResult("ok" if assigned.settled else "needs_review", message, facts, files, candidates)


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
