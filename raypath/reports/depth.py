"""Where the tissue of a block changes or runs out from section to section."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from raypath.recipes.schema import UNCERTAIN
from raypath.reports.page import Section
from raypath.store.final_classes import with_final_class
from raypath.store.punches import by_punch
from raypath.store.shards import Record
from raypath.tma.layout import LITTLE_TISSUE
from raypath.words import EXCLUDE

_ORDER = "Sections are in the order of the manifest, or else of the input, which is taken for the order of cutting."
_LOST = "no tissue"

_Section = tuple[str, int]  # a block, and the number of one of its sections


def depth_sections(cores: Sequence[Record], label_column: str = "label") -> list[Section]:
    """For a report on cores that have their punches. Empty unless a punch is on several sections."""
    several = [sections for sections in by_punch(cores) if len(sections) > 1]
    if not several:
        return []
    blocks = {sections[0]["recipient_block"] for sections in several}
    # A precut core has no row, and its images are sections of its punch alone.
    on_arrays = [core for core in cores if core["recipient_block"] in blocks and core["core_id"] != core["slide_id"]]
    names = {(core["recipient_block"], core["section_number"]): core for core in on_arrays}
    last: dict[str, int] = defaultdict(int)
    for block, number in names:
        last[block] = max(last[block], number)

    tallies: dict[_Section, Counter[str]] = defaultdict(Counter)
    changing = []
    precut = [sections for sections in several if sections[0]["core_id"] == sections[0]["slide_id"]]
    for sections in (*by_punch(on_arrays), *precut):
        if all(core["status"] != "present" for core in sections):
            continue
        first = sections[0]
        is_precut = first["core_id"] == first["slide_id"]
        # A section that has lost an outer line has no row for the punches there.
        states = [_LOST] * (len(sections) if is_precut else last[first["recipient_block"]])
        for core in sections:
            states[core["section_number"] - 1] = _state(core, label_column)
        events = _events(states)
        if not is_precut:
            for number, state in enumerate(states, 1):
                tallies[first["recipient_block"], number]["with tissue"] += state != _LOST
            for number, event in events:
                tallies[first["recipient_block"], number][event] += 1
        if events:
            what = "; ".join(f"{event} at section {number}" for number, event in events)
            row = {"punch_id": first["punch_id"], "patient_id": first["patient_id"], "what happens": what}
            changing.append(row | {"by section": " → ".join(states)})

    by_section = [
        {"block": block, "section": number, "slide_id": core["slide_id"], "stain": core["stain"]}
        | {name: tallies[block, number][name] for name in ("with tissue", "runs out", "changes class")}
        for (block, number), core in sorted(names.items())
    ]
    meaning = (
        f"A punch runs out at the first section from which on it fills under {LITTLE_TISSUE:.0%} of its core. "
        "Its class is the input's label, or else the model's where that is not flagged."
    )
    changes = f"In all: {len(changing):,}. {_ORDER}"
    return [
        Section("Punches by depth", f"{_ORDER} {meaning}", rows=by_section),
        Section("Punches that change or run out", changes, rows=changing),
    ]


def _state(core: Record, label_column: str) -> str:
    fraction = core["tissue_fraction"]
    if core["status"] == "missing" or (fraction is not None and fraction < LITTLE_TISSUE):
        return _LOST
    return with_final_class(core, label_column)["final_class"] or "tissue"


def _events(states: Sequence[str]) -> list[tuple[int, str]]:
    """By section, from 1. A core that is back on a later section has only fallen off the glass."""
    events = []
    earlier = None
    for number, state in enumerate(states, 1):
        if state in (_LOST, "tissue", UNCERTAIN, EXCLUDE):
            continue
        if earlier not in (None, state):
            events.append((number, "changes class"))
        earlier = state
    deepest = max((number for number, state in enumerate(states, 1) if state != _LOST), default=0)
    if 0 < deepest < len(states):
        events.append((deepest + 1, "runs out"))
    return events
