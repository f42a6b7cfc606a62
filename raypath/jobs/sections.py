"""Compare the TMA slides that share a map, before any of them gets its patients."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from raypath.cutting.arrays import look_at_section
from raypath.runtime.job import Job
from raypath.runtime.per_slide import preview_slides
from raypath.runtime.worker import Plan
from raypath.store.files import as_path, real_name
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import PARTS
from raypath.store.schemas import CORES
from raypath.tma.blocks import Verdict, judge_block
from raypath.tma.sections import Section


def with_verdicts(job: Job, sources: Sequence[Source], diameter_mm: float | None, timeout_s: float) -> list[Source]:
    """The options of a slide that shares its map gain what the other slides say about it, if that changes anything."""
    by_map: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        if "map" in source.options and source.options["map"].spots:
            by_map[source.options["map"].mark].append(source)
    earlier = _of_earlier_calls(job, sources) if by_map else {}
    shared = {mark: group for mark, group in by_map.items() if len(group) > 1 or mark in earlier}
    if not shared:
        return list(sources)
    plan = Plan(partial(look_at_section, diameter_mm), CORES, PARTS, timeout_s)
    compared = [source for group in shared.values() for source in group]
    looks = {
        slide.slide_id: slide.details for slide in preview_slides(job, compared, plan, "Comparing", "sections").slides()
    }
    verdicts: dict[str, Verdict] = {}
    for mark, group in shared.items():
        found = [source.slide_id for source in group if "section" in looks.get(source.slide_id, {})]
        verdicts |= judge_block(
            earlier.get(mark, {}) | {key: Section.from_json(looks[key]["section"]) for key in found}
        )
    return [
        replace(source, options=source.options | {"verdict": verdicts[source.slide_id]})
        if source.slide_id in verdicts
        else source
        for source in sources
    ]


def _of_earlier_calls(job: Job, sources: Sequence[Source]) -> dict[str, dict[str, Section]]:
    """By their map, the slides that the folder keeps though this call does not name them."""
    found: dict[str, dict[str, Section]] = defaultdict(dict)
    if job.where.overwrite:
        return found
    ids, files = {source.slide_id for source in sources}, {real_name(source.path) for source in sources}
    for slide in Ledger(job.output.folder).slides():
        if "section" in slide.details and slide.slide_id not in ids and real_name(as_path(slide.path)) not in files:
            section = Section.from_json(slide.details["section"])
            found[section.map_mark][slide.slide_id] = section
    return found
