"""What `cores` and `predict` do before they cut TMA slides: maps, corrections, and the comparison of sections."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raypath.extract.cores import CoreOptions
from raypath.io.files import as_path, real_name
from raypath.runtime.job import Job
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.tasks.tma_corrections import with_corrections
from raypath.tasks.tma_maps import MapOptions, with_maps
from raypath.tasks.tma_sections import with_verdicts
from raypath.words import count, some


def ready_to_cut(
    job: Job, sources: list[Source], maps: MapOptions, options: CoreOptions, timeout_s: float
) -> list[Source]:
    """The folder's slides, each with all that decides its patients in its options. Raises UsageError.

    `sources` have their maps already.
    """
    job.require_again("map", any(source.map for source in sources))
    if options.precut:
        return sources
    recorded = {} if job.where.overwrite else job.earlier.get("given", {}).get("slides", {})
    job.run["given"]["slides"] = recorded | {source.slide_id: _as_given(source, maps) for source in sources}
    if earlier := _of_earlier_calls(job, sources, recorded):
        names = some(source.slide_id for source in earlier)
        job.notes.append(f"The folder also keeps {count(len(earlier), 'slide')} from an earlier call: {names}.")
    sources = with_corrections(job, [*sources, *earlier], as_path(maps.corrections) if maps.corrections else None)
    return with_verdicts(job, sources, options.core_diameter_mm, timeout_s)


def _as_given(source: Source, maps: MapOptions) -> dict[str, Any]:
    said = {"mpp": source.mpp, "slide_mpp": source.slide_mpp, "images": source.options.get("images")}
    if source.map:
        said |= {"map": str(source.map.absolute()), "sheet": maps.sheet, "orientation": maps.orientation}
    return {name: value for name, value in said.items() if value}


def _of_earlier_calls(job: Job, sources: Sequence[Source], recorded: dict[str, dict[str, Any]]) -> list[Source]:
    """The slides that this call does not name. A new section, map or correction can change their patients too."""
    ids, files = {source.slide_id for source in sources}, {real_name(source.path) for source in sources}
    found = []
    for slide in Ledger(job.output.folder).slides() if recorded.keys() - ids else ():
        said, path = recorded.get(slide.slide_id), as_path(slide.path)
        if said is None or slide.slide_id in ids or slide.status == "failed" or real_name(path) in files:
            continue
        source = Source(slide.slide_id, path, said.get("mpp"), columns=slide.columns, slide_mpp=said.get("slide_mpp"))
        source = replace(source, options={"images": True} if said.get("images") else {})
        if "map" not in said:
            found.append(source)
        elif as_path(said["map"]).is_file():
            maps = MapOptions(said["map"], None, said.get("orientation"), said.get("sheet"))
            found += with_maps([source], maps, precut=False)[0]
    return found
