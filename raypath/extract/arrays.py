"""Find the cores of one TMA slide, give them their patients, and draw them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from raypath.drawing.overlays import array_canvas, draw_cores
from raypath.errors import SlideError
from raypath.extract.work import Rows, SlideResult, Steps, resolution_facts
from raypath.io.files import content_digest, file_name
from raypath.slides.reader import Slide
from raypath.store.columns import pack_columns, stated, tidy_columns
from raypath.store.manifest import Source
from raypath.store.punches import PATTERN
from raypath.tma.basis import Basis

if TYPE_CHECKING:
    from raypath.tma.assign import Assignment
    from raypath.tma.corrections import Correction
    from raypath.tma.edits import NamedCore
    from raypath.tma.layout import Layout

STANDS_ALONE = "stands_alone"  # among the details of a look at a section: it is settled without a shared orientation
_PROPOSAL = (
    "{cause}, so its numbering is only a proposal. Check it on the overlay, correct a copy of {file} "
    "where needed, and give that to --corrections."
)


@dataclass(frozen=True)
class Detection:
    """`layout` is in level-0 pixels. It was found in the image `overview`, which has `mpp` µm/px."""

    layout: "Layout"
    overview: np.ndarray
    mpp: float


@dataclass(frozen=True)
class FoundArray:
    """`cores` has a row for each position of the array, without its image.

    `result` gives the slide's status, notes and pictures. It takes captions by core id, to write on the overlay.
    """

    cores: Rows
    result: Callable[[Mapping[str, str]], SlideResult]


def detect_array(slide: Slide, diameter_mm: float | None, corrections: Sequence["Correction"]) -> Detection:
    """The grid that is found, or the one that the corrections lay by hand. Raises SlideError."""
    from raypath.tma.by_hand import HOW, hand_layout
    from raypath.tma.layout import DETECTION_MPP, find_cores

    overview, mpp = slide.overview(DETECTION_MPP)
    detected = None
    refusal = ""
    try:
        detected = _at_level_0(find_cores(overview, mpp, diameter_mm), slide, mpp)
    except SlideError as error:
        refusal = str(error)
    try:
        layout = hand_layout(corrections, detected, max(slide.mpp_xy), diameter_mm) or detected
    except SlideError as error:
        raise SlideError(f"{slide.path}: {error}") from None
    if layout is None:
        raise SlideError(f"{slide.path}: {refusal} {HOW}")
    return Detection(layout, overview, mpp)


def _at_level_0(layout: "Layout", slide: Slide, mpp: float) -> "Layout":
    """From the pixels of an overview of `mpp` µm/px to those of the slide."""
    left, top = slide.bounds[:2]
    mpp_x, mpp_y = slide.mpp_xy
    placed = [replace(core, x=left + core.x * mpp / mpp_x, y=top + core.y * mpp / mpp_y) for core in layout.cores]
    return replace(layout, cores=tuple(placed), diameter_px=layout.diameter_mm * 1000 / max(mpp_x, mpp_y))


def look_at_section(diameter_mm: float | None, source: Source, threads: int) -> Steps:
    """Find only what is needed to compare the slide with other sections of its block. It gives no rows."""
    yield []
    with source.open() as slide:
        layout = detect_array(slide, diameter_mm, source.options.get("corrections", ())).layout
        assigned, _ = _assign(slide, source, layout)
        section = assigned.section
        details: dict[str, Any] = {PATTERN: section.to_json()} if section else {}
        if assigned.settled and stated(source.columns, "block"):
            details[STANDS_ALONE] = (
                _assign(slide, _without_shared_orientation(source), layout)[0].cores == assigned.cores
            )
        return SlideResult(facts=resolution_facts(slide, source), details=details)


def _without_shared_orientation(source: Source) -> Source:
    """An orientation that is given for all slides cannot show that one of them lies otherwise."""
    from raypath.tma.corrections import EVERY_SLIDE

    own = tuple(row for row in source.options.get("corrections", ()) if row.slide_id != EVERY_SLIDE)
    return replace(source, options=source.options | {"orientation": None, "corrections": own})


def find_array(slide: Slide, source: Source, diameter_mm: float | None) -> FoundArray:
    """`source.options` may hold a map, corrections, an orientation, and the verdict of slides that share the map."""
    found = detect_array(slide, diameter_mm, source.options.get("corrections", ()))
    layout = found.layout
    assigned, basis = _assign(slide, source, layout)
    cores = [_row(core, source) | {"diameter_mm": round(layout.diameter_mm * core.size, 3)} for core in assigned.cores]
    facts: dict[str, Any] = {
        "rows": layout.rows,
        "columns": layout.columns,
        "diameter_mm": round(layout.diameter_mm, 3),
    }
    if "map" in source.options:
        facts["orientation"] = assigned.orientation or "unsettled"

    def picture(patients: dict[str, str], captions: Mapping[str, str], figure: bool) -> bytes:
        canvas = array_canvas(slide, found.overview, found.mpp, layout.diameter_mm, figure)
        draw_cores(canvas, assigned.cores, layout.diameter_mm, patients, captions)
        return canvas.jpeg()

    name = file_name(source.slide_id)
    files = {}
    candidates = []
    for number, candidate in enumerate(assigned.candidates, 1):
        file = f"candidates/{name}-{number}.jpg"
        files[file] = picture(candidate.patients, {}, figure=False)
        candidates.append(
            {
                "placement": candidate.description,
                "cores_off_the_map": candidate.disagreements,
                "positions_without_core": candidate.lost,
                "correction": candidate.correction,
                "picture": file,
            }
        )

    notes = [*assigned.notes, *layout.notes]
    controls = [core for core in assigned.cores if core.status == "control"]
    guessed_controls = sum(core.place is None and not core.status_stated for core in controls)
    if guessed_controls:
        notes.append(f"Cores taken for controls by their position: {guessed_controls}.")
    if layout.is_proposal:
        from raypath.tma.by_hand import as_corrections

        file = f"candidates/{name}-grid.csv"
        files[file] = as_corrections(layout, source.slide_id).encode()
        cause = "The array is staggered" if layout.staggered else "The array has cores of two sizes at two pitches"
        notes.insert(0, _PROPOSAL.format(cause=cause, file=file))
    found_result = SlideResult("ok" if assigned.settled else "needs_review", " ".join(notes), facts, files, candidates)
    details: dict[str, Any] = {"basis": str(basis)}
    if assigned.section and ("map" in source.options or stated(source.columns, "block")):
        details[PATTERN] = assigned.section.to_json()

    def result(captions: Mapping[str, str]) -> SlideResult:
        patients = {core.name: core.columns.get("patient_id", "") for core in assigned.cores}
        by_name = {core.name: captions.get(_core_id(core, source), "") for core in assigned.cores}
        overlay = {f"overlays/{name}.jpg": picture(patients, by_name, figure=True)}
        return replace(found_result, files=overlay | files, details=details)

    return FoundArray(cores, result)


def _assign(slide: Slide, source: Source, layout: "Layout") -> tuple["Assignment", Basis]:
    """The cores with their patients; and the scan, grid and map that this rests on. Raises SlideError."""
    from raypath.tma.assign import assign_cores

    tma_map = source.options.get("map")
    corrections = source.options.get("corrections", ())
    orientation = source.options.get("orientation")
    verdict = source.options.get("verdict")
    # A grid by hand follows from the corrections, so one more of them must not make the others lapse.
    # Nor must the rows that confirm a proposal, and so turn it into such a grid.
    rows, columns = (0, 0) if layout.by_hand or layout.is_proposal else (layout.rows, layout.columns)
    basis = Basis.of(content_digest(source.path), rows, columns, tma_map.mark if tma_map else "")
    try:
        _require_inside(slide, corrections, basis)
        assigned = assign_cores(layout, tma_map, corrections, orientation, source.slide_id, basis, verdict)
    except SlideError as error:
        raise SlideError(f"{source.path}: {error}") from None
    return assigned, basis


def _require_inside(slide: Slide, corrections: Sequence["Correction"], basis: Basis) -> None:
    width, height = slide.dimensions
    for correction in corrections:
        x, y = correction.x, correction.y
        if x is None or y is None or correction.lapsed_by(basis):
            continue
        if not (0 <= x <= width and 0 <= y <= height):
            raise SlideError(
                f"the correction at ({x:.0f}, {y:.0f}) is outside its {width} × {height} px. Give level-0 pixels."
            )


def _core_id(core: "NamedCore", source: Source) -> str:
    return f"{source.slide_id}_{core.name}"


def _row(core: "NamedCore", source: Source) -> dict[str, Any]:
    columns = source.columns
    mapped = "map" in source.options
    if mapped:
        # Only the map names patients. Even if it cannot be placed, the manifest's patient is not used instead.
        of_map = {name: value for name, value in core.columns.items() if value or name not in columns}
        if "block" in of_map and stated(columns, "block"):  # a map's is the donor's block, and a manifest's the array's
            of_map["map_block"] = of_map.pop("block")
        columns = columns | {"patient_id": ""} | tidy_columns(of_map)
    else:
        columns = columns | core.columns  # the patient that a correction states
    return {
        "core_id": _core_id(core, source),
        "slide_id": source.slide_id,
        "row": core.row,
        "column": core.column,
        "status": core.status,
        "tissue_fraction": core.tissue_fraction,
        "map_row": core.map_row,
        "map_column": core.map_column,
        "x": round(core.x, 1),
        "y": round(core.y, 1),
        "mapped": mapped,
        **pack_columns(columns),
    }
