"""What a job does before it cuts TMA slides: maps, corrections, and the comparison of sections."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raypath.errors import UsageError
from raypath.extract.cores import CoreOptions
from raypath.io.files import as_path, real_name
from raypath.runtime.job import Job
from raypath.store.ledger import Ledger
from raypath.store.manifest import Inputs, Source
from raypath.tasks.inputs import find_slides
from raypath.tasks.tma_corrections import with_corrections
from raypath.tasks.tma_maps import MapOptions, with_maps
from raypath.tasks.tma_sections import record_order, with_verdicts
from raypath.words import count, some


def find_arrays(
    inputs: Inputs, slide_mpp: float | None, maps: MapOptions, options: CoreOptions, images: bool
) -> tuple[list[Source], list[str]]:
    """The slides to cut, with their maps; and notes for the user. Raises UsageError."""
    sources, notes = find_slides(inputs, slide_mpp)
    if images and options.detect_only:
        raise UsageError("--detect-only cuts no cores, so there are no images to write. Leave out one of the two.")
    sources, map_notes = with_maps(with_images(sources, images), maps, options.precut)
    return sources, notes + map_notes


def with_images(sources: list[Source], images: bool) -> list[Source]:
    """--images is an option of each slide, so that a later call can add it."""
    return [replace(source, options=source.options | {"images": True}) for source in sources] if images else sources


def ready_to_cut(
    job: Job, sources: list[Source], maps: MapOptions, options: CoreOptions, timeout_s: float
) -> list[Source]:
    """The slides of this call and of earlier ones, with their corrections and what other sections say of them.

    `sources` have their maps already. Raises UsageError.
    """
    job.require_again("map", any(source.map for source in sources))
    record_order(job, sources)
    if options.precut:
        return sources
    recorded = {} if job.where.overwrite else job.earlier.get("given", {}).get("slides", {})
    job.run["given"]["slides"] = recorded | {source.slide_id: _as_given(source, maps) for source in sources}
    earlier = _of_earlier_calls(job, sources, recorded)
    if earlier:
        names = some(source.slide_id for source in earlier)
        job.notes.append(f"The folder also keeps {count(len(earlier), 'slide')} from an earlier call: {names}.")
    corrections_file = as_path(maps.corrections) if maps.corrections else None
    sources = with_corrections(job, [*sources, *earlier], corrections_file)
    return with_verdicts(job, sources, options.core_diameter_mm, timeout_s)


def _as_given(source: Source, maps: MapOptions) -> dict[str, Any]:
    """What this call says of a slide, so that a later call can do the slide again without naming it."""
    given = {"mpp": source.mpp, "slide_mpp": source.slide_mpp, "images": source.options.get("images")}
    if source.map:
        given |= {"map": str(source.map.absolute()), "sheet": maps.sheet, "orientation": maps.orientation}
    return {name: value for name, value in given.items() if value}


def _of_earlier_calls(job: Job, sources: Sequence[Source], recorded: dict[str, dict[str, Any]]) -> list[Source]:
    """The slides that this call does not name. A new section, map or correction can change their patients too."""
    ids = {source.slide_id for source in sources}
    if recorded.keys() <= ids:
        return []
    files = {real_name(source.path) for source in sources}
    found = []
    for slide in Ledger(job.output.folder).slides():
        given = recorded.get(slide.slide_id)
        path = as_path(slide.path)
        if given is None or slide.slide_id in ids or slide.status == "failed" or real_name(path) in files:
            continue
        source = Source(slide.slide_id, path, given.get("mpp"), columns=slide.columns, slide_mpp=given.get("slide_mpp"))
        source = replace(source, options={"images": True} if given.get("images") else {})
        if "map" not in given:
            found.append(source)
        elif as_path(given["map"]).is_file():
            maps = MapOptions(given["map"], None, given.get("orientation"), given.get("sheet"))
            with_map, _ = with_maps([source], maps, precut=False)
            found += with_map
    return found
