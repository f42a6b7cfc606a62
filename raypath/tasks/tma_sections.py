"""The sections of a block: compared before any of them gets its patients, and joined into punches afterwards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain

from raypath.extract.arrays import STANDS_ALONE, look_at_section
from raypath.runtime.job import Job
from raypath.runtime.per_slide import preview_slides
from raypath.runtime.plan import Plan
from raypath.store.columns import block_key, punch_key
from raypath.store.dataset import Dataset
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import PARTS, read_run
from raypath.store.punches import PATTERN, SectionOrder, with_punches
from raypath.store.schemas import CORES
from raypath.store.shards import Record
from raypath.tma.blocks import Verdict, judge_block
from raypath.tma.punches import SAME_MAP
from raypath.tma.sections import Section
from raypath.words import plain

_ORDER = "sections"  # in run.json


def record_order(job: Job, sources: Sequence[Source]) -> None:
    """Note the order of the slides that may be sections. It comes before any work, so an interruption keeps it."""
    slide_ids = [source.slide_id for source in sources if _may_be_section(source)]
    job.run[_ORDER] = asdict(SectionOrder(**job.earlier.get(_ORDER, {})).with_call(slide_ids))


def _may_be_section(source: Source) -> bool:
    return bool(source.map or block_key(source.columns) or punch_key(source.columns))


def join_sections(job: Job, ledger: Ledger, cores: Sequence[Record], datasets: Sequence[Dataset] = ()) -> list[Record]:
    """The ledger's `cores` with their `stain` and the PUNCH_COLUMNS. The job gets the notes.

    Give the `datasets` that the cores were read from, unless `ready_to_cut` has seen their slides.
    """
    order = order_in(datasets) if datasets else SectionOrder(**job.run.get(_ORDER, {}))
    joined, notes = with_punches(cores, ledger.slides(), order)
    job.notes += notes
    return joined


def order_in(datasets: Sequence[Dataset]) -> SectionOrder:
    orders = [SectionOrder(**read_run(dataset.folder).get(_ORDER, {})) for dataset in datasets]
    by_depth = [slide_id for order in orders for slide_id in order.by_depth]
    return SectionOrder(by_depth, [slide_id for order in orders for slide_id in order.by_arrival])


def with_verdicts(job: Job, sources: Sequence[Source], diameter_mm: float | None, timeout_s: float) -> list[Source]:
    """The options of a slide that shares its map gain what the other slides say about it, if that changes anything."""
    blocks = [block for block in by_map(sources) if len(block) > 1]
    if not blocks:
        return list(sources)
    plan = Plan(partial(look_at_section, diameter_mm), CORES, PARTS, timeout_s)
    ledger = preview_slides(job, list(chain.from_iterable(blocks)), plan, "Comparing", "sections")
    sections = {slide.slide_id: slide.details[PATTERN] for slide in ledger.slides() if PATTERN in slide.details}
    alone = {slide.slide_id for slide in ledger.slides() if slide.details.get(STANDS_ALONE)}
    verdicts: dict[str, Verdict] = {}
    for block in blocks:
        ids = [source.slide_id for source in block if source.slide_id in sections]
        names = {block_key(source.columns) for source in block}
        is_vouched = len(names) == 1 and alone.issuperset(ids)
        verdicts |= judge_block({slide_id: Section.from_json(sections[slide_id]) for slide_id in ids}, is_vouched)

    def with_verdict(source: Source) -> Source:
        if source.slide_id not in verdicts:
            return source
        return replace(source, options=source.options | {"verdict": verdicts[source.slide_id]})

    return [with_verdict(source) for source in sources]


def by_map(sources: Sequence[Source]) -> list[list[Source]]:
    """The slides that have a map, grouped into the sections of each block."""
    blocks: list[list[Source]] = []
    block_of: dict[tuple[int, int, str], int] = {}  # by row, column and patient
    for source in sources:
        if "map" not in source.options:
            continue
        spots = source.options["map"].spots
        cores = {(spot.row, spot.column, plain(spot.patient_id)) for spot in spots if spot.patient_id}
        in_common = Counter(block_of[core] for core in cores if core in block_of)
        closest = max(in_common, key=in_common.__getitem__, default=None)
        if closest is not None and in_common[closest] >= SAME_MAP * len(cores):
            blocks[closest].append(source)
        else:
            block_of |= dict.fromkeys(cores - block_of.keys(), len(blocks))
            blocks.append([source])
    return blocks
