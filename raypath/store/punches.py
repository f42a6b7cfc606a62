"""Give cores their block, their stain and their punch, which is the same on every section of the block.

A punch is named after the manifest's block and its position in the map, as `TMA7-R2C3`. Without either it takes the id
of its core on the section that came first. So ids from two runs are equal only if they mean one punch.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from raypath.store.columns import stated
from raypath.store.ledger import SlideRecord
from raypath.store.patients import patient_of, plain
from raypath.store.shards import Record
from raypath.tma.punches import ArraySlide, Block, Punch, SectionCore, find_blocks
from raypath.tma.sections import Section
from raypath.words import count, some

PATTERN = "section"  # among a slide's details


@dataclass(frozen=True)
class SectionOrder:
    """Slide ids as the manifest lists them, and as they came into the output folder."""

    by_depth: Sequence[str] = field(default_factory=list)
    by_arrival: Sequence[str] = field(default_factory=list)

    def with_call(self, slide_ids: Sequence[str]) -> "SectionOrder":
        """Slides that a call does not list keep their places, and new ones follow them."""
        listed = set(slide_ids)
        places = dict.fromkeys([*self.by_depth, *slide_ids])
        in_order = iter(slide_ids)
        by_depth = [next(in_order) if slide_id in listed else slide_id for slide_id in places]
        return SectionOrder(by_depth, list(dict.fromkeys([*self.by_arrival, *sorted(slide_ids)])))


def punch_of(core: Record) -> tuple[str, str]:
    """The key by which to count replicates. A core whose punch is not known counts as one of its own."""
    return ("punch", core["punch_id"]) if core.get("punch_id") else ("core", core["core_id"])


def by_punch(cores: Iterable[Record]) -> list[list[Record]]:
    """The cores of each punch, from the first section to the last."""
    punches = defaultdict(list)
    for core in cores:
        punches[punch_of(core)].append(core)
    return [sorted(sections, key=lambda core: core.get("section_number") or 0) for sections in punches.values()]


def with_punches(
    cores: Sequence[Record], slides: Sequence[SlideRecord], order: SectionOrder
) -> tuple[list[Record], list[str]]:
    """The cores with `stain` and the PUNCH_COLUMNS, each None where it is not known; and notes for the user."""
    on_slide = defaultdict(list)
    for core in cores:
        on_slide[core["slide_id"]].append(core)
    records = {slide.slide_id: slide for slide in slides if slide.slide_id in on_slide}
    arrived = [records[key] for key in dict.fromkeys([*order.by_arrival, *sorted(records)]) if key in records]
    depths = {key: depth for depth, key in enumerate(dict.fromkeys([*order.by_depth, *sorted(records)]))}

    precut = [slide for slide in arrived if on_slide[slide.slide_id][0]["core_id"] == slide.slide_id]
    precut_ids = {slide.slide_id for slide in precut}
    # A slide that needs review may have its cores numbered or placed wrongly.
    settled = [slide for slide in arrived if slide.slide_id not in precut_ids and slide.status == "ok"]
    found, notes = _of_arrays([_as_array(slide, on_slide[slide.slide_id]) for slide in settled], records, depths)
    of_precut, precut_notes = _of_precut(precut, on_slide, depths)
    found |= of_precut

    unknown = dict.fromkeys(("punch_id", "recipient_block", "section_number"))
    stains = {slide_id: stated(slide.columns, "stain") for slide_id, slide in records.items()}
    rows = [core | {"stain": stains.get(core["slide_id"])} | found.get(core["core_id"], unknown) for core in cores]
    return rows, notes + precut_notes


def _as_array(slide: SlideRecord, cores: Sequence[Record]) -> ArraySlide:
    def as_core(core: Record) -> SectionCore:
        cell = (core["row"], core["column"]) if core["row"] else None
        place = None if core["map_row"] is None else (core["map_row"], core["map_column"])
        patient = patient_of(core) if place else None
        name = core["core_id"].removeprefix(f"{slide.slide_id}_")
        return SectionCore(core["core_id"], name, cell, place, patient.id if patient else None)

    declared = stated(slide.columns, "block")
    pattern = Section.from_json(slide.details[PATTERN]) if PATTERN in slide.details else None
    return ArraySlide(slide.slide_id, declared and plain(declared), [as_core(core) for core in cores], pattern)


def _of_arrays(
    slides: Sequence[ArraySlide], records: Mapping[str, SlideRecord], depths: Mapping[str, int]
) -> tuple[dict[str, Record], list[str]]:
    """The punch columns by core id, and notes."""
    arrivals = {slide.slide_id: number for number, slide in enumerate(slides)}
    found = {}
    named: dict[str, str] = {}  # the first slide of the block that has each of the manifest's names
    apart, despite, disowned = [], [], []
    for block in find_blocks(slides):
        first = block.slides[0].slide_id
        name = None
        declaring = next((slide for slide in block.slides if slide.declared), None)
        if declaring and declaring.declared:
            typed = records[declaring.slide_id].columns["block"]
            if named.setdefault(declaring.declared, first) == first:
                name = typed
            elif block.doubt:
                apart.append(f"{first} from {named[declaring.declared]} of block {typed}, as {block.doubt.value}")
        despite += block.joined_despite
        disowned += block.disowned
        numbers = _numbered((slide.slide_id for slide in block.slides), depths)
        for punch in block.punches:
            ids = {"punch_id": _punch_id(punch, block, name, arrivals), "recipient_block": name or f"block-of-{first}"}
            found |= {core.core_id: ids | {"section_number": numbers[key]} for key, core in punch.cores.items()}
    return found, _notes(apart, despite, disowned)


def _punch_id(punch: Punch, block: Block, name: str | None, arrivals: Mapping[str, int]) -> str:
    earliest = min(punch.cores, key=arrivals.__getitem__)
    # Only one map of a block may name punches, or two punches could get one name.
    place = punch.places.get(block.first_map) if block.first_map is not None else None
    if name and place:
        return f"{name}-R{place[0]}C{place[1]}"
    return punch.cores[earliest].core_id


def _numbered(slide_ids: Iterable[str], depths: Mapping[str, int]) -> dict[str, int]:
    return {slide_id: number for number, slide_id in enumerate(sorted(slide_ids, key=depths.__getitem__), 1)}


def _notes(apart: Sequence[str], despite: Sequence[str], disowned: Sequence[str]) -> list[str]:
    notes = []
    if apart:
        notes.append(
            f"Kept apart, though the manifest gives them one block: {some(apart, 3)}. Their cores count as different "
            "punches. Check the block, the maps and how they lie."
        )
    if despite:
        notes.append(
            f"Joined to their block by the manifest and the map, though they do not look like its other sections: "
            f"{some(despite)}. If they are of another block with the same map, give that its own name."
        )
    if disowned:
        notes.append(
            f"Joined to no punch, since the other sections have another patient there: "
            f"{count(len(disowned), 'core')}, {some(disowned)}. Make the block's maps agree."
        )
    return notes


def _of_precut(
    slides: Sequence[SlideRecord], on_slide: Mapping[str, Sequence[Record]], depths: Mapping[str, int]
) -> tuple[dict[str, Record], list[str]]:
    """A block has many images, so only the manifest's own `punch_id` says which are one punch."""
    punches = defaultdict(list)
    for slide in slides:
        punch = stated(slide.columns, "punch_id")
        if punch:
            punches[plain(stated(slide.columns, "block") or ""), plain(punch)].append(slide)
    found = {}
    mixed = []
    for images in punches.values():
        block = stated(images[0].columns, "block")
        punch_id = "/".join(filter(None, [block, images[0].columns["punch_id"]]))
        if len({patient_of(on_slide[image.slide_id][0]) for image in images} - {None}) > 1:
            mixed.append(punch_id)
            continue
        for slide_id, number in _numbered((image.slide_id for image in images), depths).items():
            found[slide_id] = {"punch_id": punch_id, "recipient_block": block, "section_number": number}
    if not mixed:
        return found, []
    return found, [
        f"Not joined, since their images have different patients: the punch_id {some(mixed)}. "
        "Correct the patients, or add a block column if the punches are of several blocks."
    ]
