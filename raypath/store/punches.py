"""Give cores their block, their stain and their punch, which is the same on every section of the block.

A punch is named after the manifest's block and its position in the map, as `TMA7-R2C3`. Without either it takes the id
of its core on the section that came first. So only the first kind of id is the same in separate runs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from raypath.store.columns import block_key, is_precut, punch_key, stated, stated_position, stated_punch
from raypath.store.ledger import SlideRecord
from raypath.store.patients import Patient, patient_of
from raypath.store.shards import Record
from raypath.tma.punches import ArraySlide, Block, Punch, SectionCore, find_blocks
from raypath.tma.sections import Section
from raypath.words import count, plain, some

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

    precut = [slide for slide in arrived if is_precut(on_slide[slide.slide_id][0])]
    precut_ids = {slide.slide_id for slide in precut}
    # A slide that needs review may have its cores numbered or placed wrongly.
    settled = [slide for slide in arrived if slide.slide_id not in precut_ids and slide.status == "ok"]
    arrays = [_as_array(slide, on_slide[slide.slide_id], depths[slide.slide_id]) for slide in settled]
    found, notes = _of_arrays(arrays, records, depths)
    of_precut, precut_notes = _of_precut(precut, on_slide, depths)
    found |= of_precut

    unknown = dict.fromkeys(("punch_id", "recipient_block", "section_number"))
    stains = {slide_id: stated(slide.columns, "stain") for slide_id, slide in records.items()}
    rows = [core | {"stain": stains.get(core["slide_id"])} | found.get(core["core_id"], unknown) for core in cores]
    return rows, notes + precut_notes


def _as_array(slide: SlideRecord, cores: Sequence[Record], depth: int) -> ArraySlide:
    def as_core(core: Record) -> SectionCore:
        cell = (core["row"], core["column"]) if core["row"] else None
        place = None if core["map_row"] is None else (core["map_row"], core["map_column"])
        patient = patient_of(core)
        name = core["core_id"].removeprefix(f"{slide.slide_id}_")
        return SectionCore(core["core_id"], name, cell, place, patient.id if patient else None)

    pattern = Section.from_json(slide.details[PATTERN]) if PATTERN in slide.details else None
    return ArraySlide(slide.slide_id, depth, block_key(slide.columns), [as_core(core) for core in cores], pattern)


def _of_arrays(
    slides: Sequence[ArraySlide], records: Mapping[str, SlideRecord], depths: Mapping[str, int]
) -> tuple[dict[str, Record], list[str]]:
    """The punch columns by core id, and notes."""
    arrivals = {slide.slide_id: number for number, slide in enumerate(slides)}
    found: dict[str, Record] = {}
    taken = set()  # a name is that of the first block that has it
    blocks = find_blocks(slides)
    for block in blocks:
        name = None
        declaring = next((slide for slide in block.slides if slide.declared), None)
        if declaring and declaring.declared not in taken:
            taken.add(declaring.declared)
            name = records[declaring.slide_id].columns["block"]
        block_id = name or f"block-of-{block.slides[0].slide_id}"
        numbers = _numbered((slide.slide_id for slide in block.slides), depths)
        for punch in block.punches:
            ids = {"punch_id": _punch_id(punch, block, name, arrivals), "recipient_block": block_id}
            found |= {core.core_id: ids | {"section_number": numbers[key]} for key, core in punch.cores.items()}
    return found, _notes(blocks)


def _punch_id(punch: Punch, block: Block, name: str | None, arrivals: Mapping[str, int]) -> str:
    earliest = min(punch.cores, key=arrivals.__getitem__)
    # Only one map of a block may name punches, or two punches could get one name.
    place = punch.places.get(block.first_map) if block.first_map is not None else None
    if name and place:
        return f"{name}-R{place[0]}C{place[1]}"
    return punch.cores[earliest].core_id


def _numbered(slide_ids: Iterable[str], depths: Mapping[str, int]) -> dict[str, int]:
    return {slide_id: number for number, slide_id in enumerate(sorted(slide_ids, key=depths.__getitem__), 1)}


def _notes(blocks: Sequence[Block]) -> list[str]:
    declared_apart: list[str] = []
    mapped_apart: list[str] = []
    for block in blocks:
        if block.apart_from:
            ours, (theirs, doubt) = block.slides[0], block.apart_from
            apart = declared_apart if ours.declared and theirs.declared else mapped_apart
            apart.append(f"{ours.slide_id} from {theirs.slide_id}, as {doubt.value}")
    despite = [slide_id for block in blocks for slide_id in block.joined_despite]
    disowned = [core_id for block in blocks for core_id in block.disowned]
    notes = []
    if declared_apart:
        notes.append(
            f"Kept apart, though the manifest gives them one block: {some(declared_apart, 3)}. Their cores count as "
            "different punches. Check the block, and give all its sections the same map."
        )
    if mapped_apart:
        notes.append(
            f"Kept apart, though they have one map: {some(mapped_apart, 3)}. Their cores count as different punches. "
            "If they are sections of one block, say so in a manifest's block column."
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
    """A block has many images, so only the manifest says which are one punch. Any other image is a punch of its own."""
    named = defaultdict(list)
    for slide in slides:
        named[punch_key(slide.columns)].append(slide)
    unnamed = named.pop(None, [])
    punches = [(image.slide_id, [image]) for image in unnamed]
    mixed = {key for key, images in named.items() if len(_patients(images, on_slide)) > 1}
    # Positions that disagree on one patient may be counted on sections that lie differently. Then none can be trusted.
    doubted = {block_key(named[key][0].columns) for key in mixed if _is_by_position(named[key][0])}
    refused = []
    for key, images in named.items():
        columns = images[0].columns
        punch_id = "-".join(filter(None, [stated(columns, "block"), stated_punch(columns)]))
        if key in mixed:
            refused.append(punch_id)
        elif not (_is_by_position(images[0]) and block_key(columns) in doubted):
            punches.append((punch_id, images))

    found = {}
    taken: set[str] = set()
    for punch_id, images in punches:
        while punch_id in taken:  # as punch 2-3 of block 1, and punch 3 of block 1-2
            punch_id += "+"
        taken.add(punch_id)
        ids = {"punch_id": punch_id, "recipient_block": stated(images[0].columns, "block")}
        for slide_id, number in _numbered((image.slide_id for image in images), depths).items():
            found[slide_id] = ids | {"section_number": number}
    notes = _unnamed_notes(unnamed, on_slide)
    if refused:
        notes.append(
            f"Not joined, since their images have different patients: the punch {some(refused)}. "
            + ("Nor is any other position of such a block. " if doubted else "")
            + "Correct the patients, or give each punch a punch_id that no other in its block has."
        )
    return found, notes


def _patients(images: Iterable[SlideRecord], on_slide: Mapping[str, Sequence[Record]]) -> set[Patient]:
    return set(filter(None, (patient_of(on_slide[image.slide_id][0]) for image in images)))


def _is_by_position(image: SlideRecord) -> bool:
    return stated_punch(image.columns) == stated_position(image.columns)


def _unnamed_notes(images: Sequence[SlideRecord], on_slide: Mapping[str, Sequence[Record]]) -> list[str]:
    """A patient's images in several stains are likely sections, but nothing says which of them."""
    stains = {
        (patient_of(on_slide[image.slide_id][0]), plain(stated(image.columns, "stain") or "")) for image in images
    }
    stains_by_patient = Counter(patient for patient, stain in stains if patient and stain)
    several = sum(number > 1 for number in stains_by_patient.values())
    if not several:
        return []
    return [
        f"Each image counts as a punch of its own, though there are several stains of {count(several, 'patient')}. "
        "To join the sections of a punch, give the manifest a punch_id column."
    ]
