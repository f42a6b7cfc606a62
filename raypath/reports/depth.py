"""Where the tissue of a block changes or runs out from section to section."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from raypath.drawing.colours import BLUE, GREY, RED
from raypath.recipes.schema import UNCERTAIN
from raypath.reports.chart import add_key, chart, rgb
from raypath.reports.page import Chart, Picture, Section
from raypath.store.columns import is_precut
from raypath.store.final_classes import with_final_class
from raypath.store.punches import by_punch
from raypath.store.shards import Record
from raypath.tma.layout import LITTLE_TISSUE
from raypath.words import EXCLUDE

_TISSUE, _NO_TISSUE = "tissue", "no tissue"  # the states of a punch on a section, beside its classes
_LASTS, _RUNS_OUT, _CHANGES = "lasts", "runs out", "changes class"
_COLOURS = {_LASTS: GREY, _RUNS_OUT: RED, _CHANGES: BLUE}
_MOST_PLANS = 6  # each takes a third of a second to draw
_PLAN_POINTS = (290, 180)  # the room for the cores in a chart, across and down
_LARGEST_DOT_POINTS = 24

_MEANING = (
    "Sections are numbered in the order of the manifest, which is taken for the order of cutting. "
    f"A punch runs out at the section from which on it always fills under {LITTLE_TISSUE:.0%} of its core. "
    "On the last section, that may also be a core that has only fallen off the glass. "
    "A punch's class is the input's label, or else the model's where that is not flagged."
)


@dataclass(frozen=True)
class _Course:
    """A punch through its block. `states` has one for each section."""

    cores: Sequence[Record]
    states: Sequence[str]

    @cached_property
    def events(self) -> list[tuple[int, str]]:
        """By section, from 1. A core that is back on a later section has only fallen off the glass."""
        events = []
        earlier = None
        for number, state in enumerate(self.states, 1):
            if state in (_NO_TISSUE, _TISSUE, UNCERTAIN, EXCLUDE):
                continue
            if earlier not in (None, state):
                events.append((number, _CHANGES))
            earlier = state
        deepest = max((number for number, state in enumerate(self.states, 1) if state != _NO_TISSUE), default=0)
        if 0 < deepest < len(self.states):
            events.append((deepest + 1, _RUNS_OUT))
        return events


def depth_sections(cores: Sequence[Record], label_column: str = "label") -> list[Section]:
    """For a report on cores that have their punches. Empty unless a block or a punch has several sections."""
    on_arrays = defaultdict(list)
    for core in cores:
        if core["punch_id"] and not is_precut(core):
            on_arrays[core["recipient_block"]].append(core)
    blocks = {name: _courses(own, label_column) for name, own in sorted(on_arrays.items())}
    blocks = {name: courses for name, courses in blocks.items() if courses}
    # A precut core's images are sections of its punch alone.
    precut = [
        _Course(images, [_state(image, label_column) for image in images])
        for images in by_punch(filter(is_precut, cores))
    ]

    by_section = [row for name, courses in blocks.items() for row in _section_rows(name, on_arrays[name], courses)]
    changing = [_punch_row(course) for courses in (*blocks.values(), precut) for course in courses if course.events]
    return [
        Section("Punches by depth", _MEANING, _plans(blocks), by_section),
        Section("Punches that change or run out", "" if by_section else _MEANING, rows=changing),
    ]


def _courses(cores: Sequence[Record], label_column: str) -> list[_Course]:
    """Of the patients' punches in one block. None if it has just one section."""
    last = max(core["section_number"] for core in cores)
    if last == 1:
        return []
    courses = []
    for sections in by_punch(cores):
        # Nothing tells where a core off the grid would lie on the other sections.
        if not any(core["status"] == "present" and (core["row"] or core["map_row"]) for core in sections):
            continue
        states = [_NO_TISSUE] * last  # a section that has lost an outer line has no rows for it
        for core in sections:
            states[core["section_number"] - 1] = _state(core, label_column)
        courses.append(_Course(sections, states))
    return courses


def _state(core: Record, label_column: str) -> str:
    fraction = core["tissue_fraction"]
    if core["status"] == "missing" or (fraction is not None and fraction < LITTLE_TISSUE):
        return _NO_TISSUE
    return with_final_class(core, label_column)["final_class"] or _TISSUE


def _section_rows(block: str, cores: Sequence[Record], courses: Sequence[_Course]) -> list[Record]:
    events = Counter(event for course in courses for event in course.events)
    a_core_by_section = {core["section_number"]: core for core in cores}
    return [
        {
            "Block": block,
            "Section": number,
            "slide_id": core["slide_id"],
            "Stain": core["stain"],
            "punches with tissue": sum(course.states[number - 1] != _NO_TISSUE for course in courses),
            "run out here": events[number, _RUNS_OUT],
            "change class here": events[number, _CHANGES],
        }
        for number, core in sorted(a_core_by_section.items())
    ]


def _punch_row(course: _Course) -> Record:
    spans = []
    for state, run in groupby(enumerate(course.states, 1), key=lambda numbered: numbered[1]):
        first, *later = (number for number, _ in run)
        spans.append(f"{first}–{later[-1]}: {state}" if later else f"{first}: {state}")
    return {
        "Punch": course.cores[0]["punch_id"],
        "patient_id": course.cores[0]["patient_id"],
        "what happens": " and ".join(dict.fromkeys(event for _, event in course.events)),
        "by section": " → ".join(spans),
    }


def _plans(blocks: dict[str, list[_Course]]) -> list[Picture]:
    """Of the blocks in which most punches change or run out."""
    changing = Counter(name for name, courses in blocks.items() for course in courses if course.events)
    pictures = []
    for name, number in changing.most_common(_MOST_PLANS):
        layout, placed = _placed(blocks[name])
        caption = f"{name}, as in {layout}: {number:,} of its {len(blocks[name]):,} punches changed or ran out."
        pictures.append(Picture(_plan(placed), f"{caption} A number is that of the section."))
    return pictures


def _placed(courses: Sequence[_Course]) -> tuple[str, dict[tuple[int, int], _Course]]:
    """By row and column, with what these count in. It is one section's layout, since sections may lie differently."""
    cores = [(core, course) for course in courses for core in course.cores]
    is_mapped = any(core["map_row"] is not None for core, _ in cores)
    row, column = ("map_row", "map_column") if is_mapped else ("row", "column")
    cores = [(core, course) for core, course in cores if core[row] is not None]
    slide_id, _ = Counter(core["slide_id"] for core, _ in cores).most_common(1)[0]
    placed = {(core[row], core[column]): course for core, course in cores if core["slide_id"] == slide_id}
    return "its map" if is_mapped else slide_id, placed


def _plan(placed: dict[tuple[int, int], _Course]) -> Chart:
    rows, columns = zip(*placed, strict=True)
    across, down = (max(lines) - min(lines) + 1 for lines in (columns, rows))
    dot_points = min(_LARGEST_DOT_POINTS, 0.85 * _PLAN_POINTS[0] / across, 0.85 * _PLAN_POINTS[1] / down)
    last_events = {place: course.events[-1] if course.events else (0, _LASTS) for place, course in placed.items()}
    made: list[Chart] = []
    with chart(made) as axes:
        for kind, colour in _COLOURS.items():
            places = [place for place, (_, event) in last_events.items() if event == kind]
            x, y = [column for _, column in places], [row for row, _ in places]
            axes.plot(x, y, "o", color=rgb(colour), markersize=dot_points, alpha=0.3 if kind == _LASTS else 1)
        lettering = {"ha": "center", "va": "center_baseline", "color": "white", "size": 0.55 * dot_points}
        for (row, column), (number, event) in last_events.items():
            if event != _LASTS:
                axes.text(column, row, str(number), in_layout=False, **lettering)
        limits = {"xlim": (min(columns) - 0.6, max(columns) + 0.6), "ylim": (max(rows) + 0.6, min(rows) - 0.6)}
        axes.set(xlabel="Column", ylabel="Row", aspect="equal", **limits)
        axes.locator_params(integer=True)
        symbols = [axes.plot([], [], "o", color=line.get_color(), alpha=line.get_alpha())[0] for line in [*axes.lines]]
        add_key(axes, symbols, [kind.capitalize() for kind in _COLOURS])
    return made[0]
