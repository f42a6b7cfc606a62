"""Tell which slides are sections of one block, and which of their cores are one punch.

A core joins a punch only on evidence: the same position of a settled map, or the same position on sections whose
patterns match in one clear way. Two blocks can share a map, so a map joins only slides that look alike or that the
manifest calls one block.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import numpy as np

from raypath.tma.sections import SAME_LINE, Match, Section, match_declared, match_sections

SAME_MAP = 0.8  # of the positions with the same patient: a copy with a few cells changed is still that map
_MOST_COMPARISONS = 8  # of one slide, so that a `block` which many unlike slides share takes no quadratic time
_NEIGHBOURS = 2  # on either side in depth, which are compared in any case: a deep section may be like no others

MapPlace = tuple[int, int]


@dataclass(frozen=True)
class SectionCore:
    """A core or an empty position. `name` is as in `Section.names`, and `cell` is its row and column in the image."""

    core_id: str
    name: str
    cell: tuple[int, int] | None
    place: MapPlace | None
    patient: str | None


@dataclass(frozen=True, eq=False)
class ArraySlide:
    """`declared` is the manifest's `block`, in one spelling. Slides that an earlier release cut have no `pattern`.

    Of two sections of a block, the deeper has the greater `depth`.
    """

    slide_id: str
    depth: int
    declared: str | None
    cores: Sequence[SectionCore]
    pattern: Section | None

    @cached_property
    def patients(self) -> dict[MapPlace, str]:
        return {core.place: core.patient for core in self.cores if core.place and core.patient}

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """By name, where each core or empty position lies: down and across, in pitches."""
        if not self.pattern:
            return {}
        cells = dict(zip(self.pattern.names, self.pattern.cells, strict=True))
        on_grid = [core for core in self.cores if core.cell]
        # Markers beyond the grid add lines before its first one.
        offset = next((cells[core.name] - core.cell for core in on_grid if core.name in cells), None)
        if offset is not None:
            cells = {core.name: offset + core.cell for core in on_grid} | cells
        rows, columns = self.pattern.lines
        return {name: np.array([rows[row], columns[column]]) for name, (row, column) in cells.items()}

    @property
    def is_telling(self) -> bool:
        return self.pattern is not None and self.pattern.is_telling


class Doubt(Enum):
    """What speaks against two slides being sections of one block, the gravest first."""

    OTHER_PLACEMENT = "they look alike, but their maps are laid so that one punch would have two positions or patients"
    OTHER_MAP = "their maps differ"
    UNLIKE = "their cores do not look alike"
    TOO_SMALL = "their patterns show too little to tell which core is which"


@dataclass(eq=False)
class Punch:
    """`places` has its position in each map of the block, by that map's number. `cores` is by slide id."""

    cores: dict[str, SectionCore] = field(default_factory=dict)
    places: dict[int, MapPlace] = field(default_factory=dict)
    patient: str | None = None


@dataclass
class Block:
    """Slides that are sections of one block, with their punches.

    `joined_despite` are sections that only the manifest and the map join, though they do not look like the others.
    `disowned` are cores whose map names another patient than the other sections have there.
    """

    slides: list[ArraySlide] = field(default_factory=list)
    punches: list[Punch] = field(default_factory=list)
    joined_despite: list[str] = field(default_factory=list)
    disowned: list[str] = field(default_factory=list)
    first_map: int | None = None
    apart_from: tuple[ArraySlide, Doubt] | None = None  # a slide with the same `block` or map, of an earlier block


@dataclass(frozen=True)
class _Frame:
    """Takes positions on a section to those on the section `origin`."""

    origin: str
    turn: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, slide: ArraySlide) -> "_Frame":
        return cls(slide.slide_id, np.eye(2), np.zeros(2))

    def apply(self, positions: np.ndarray) -> np.ndarray:
        return positions @ self.turn + self.shift


def find_blocks(slides: Sequence[ArraySlide]) -> list[Block]:
    """Each slide is in one block. Earlier slides lead, so one that is added at the end changes no other's punches."""
    maps = number_maps(slides)
    names_by_map = defaultdict(set)
    for slide in slides:
        if slide.declared and slide.slide_id in maps:
            names_by_map[maps[slide.slide_id]].add(slide.declared)
    candidates: dict[tuple[str, str | int], list[ArraySlide]] = defaultdict(list)
    for slide in slides:
        number = maps.get(slide.slide_id)
        if slide.declared:
            candidates["block", slide.declared].append(slide)
        elif number is None:
            candidates["slide", slide.slide_id].append(slide)
        elif len(names_by_map[number]) == 1:  # its `block` was left empty
            candidates["block", min(names_by_map[number])].append(slide)
        else:
            candidates["map", number].append(slide)
    return [block for group in candidates.values() for block in _blocks_among(group, maps)]


def number_maps(slides: Sequence[ArraySlide]) -> dict[str, int]:
    """By slide id, one number for those with the same map. A section may lack lines, so only shared positions count."""
    numbers: dict[str, int] = {}
    maps: list[dict[MapPlace, str]] = []
    map_of: dict[tuple[MapPlace, str], int] = {}
    for slide in slides:
        if not slide.patients:
            continue
        agreeing = Counter(map_of[entry] for entry in slide.patients.items() if entry in map_of)
        number = max(agreeing, key=agreeing.__getitem__, default=None)
        if number is None or not _is_same_map(slide.patients, maps[number]):
            number = len(maps)
            maps.append({})
        maps[number] = slide.patients | maps[number]
        map_of |= dict.fromkeys(slide.patients.items() - map_of.keys(), number)
        numbers[slide.slide_id] = number
    return numbers


def _is_same_map(first: Mapping[MapPlace, str], second: Mapping[MapPlace, str]) -> bool:
    shared = first.keys() & second.keys()
    agreeing = sum(first[place] == second[place] for place in shared)
    return agreeing >= SAME_MAP * len(shared) and 2 * agreeing >= min(len(first), len(second))


def _blocks_among(slides: Sequence[ArraySlide], maps: Mapping[str, int]) -> Iterator[Block]:
    search = _Search(slides, maps)
    while search.waiting:
        yield search.next_block()


class _Search:
    """Sorts slides that may be of one block into blocks."""

    def __init__(self, slides: Sequence[ArraySlide], maps: Mapping[str, int]) -> None:
        self.waiting = list(slides)
        self._maps = maps
        self._first = slides[0]
        self._ranks = {slide: rank for rank, slide in enumerate(sorted(slides, key=lambda slide: slide.depth))}
        self._comparisons: Counter[ArraySlide] = Counter()
        self._doubts: dict[str, Doubt] = {}

    def next_block(self) -> Block:
        slide: ArraySlide | None = self.waiting[0]
        doubt = self._doubts.get(self.waiting[0].slide_id)
        punches = _Punches(Block(apart_from=(self._first, doubt) if doubt else None))
        while slide:
            self.waiting.remove(slide)
            for section, frame in self._alike(slide):
                punches.add(section, self._maps.get(section.slide_id), frame)
            slide = self._declared_with_same_map(punches.block)
        return punches.block

    def _alike(self, first: ArraySlide) -> Iterator[tuple[ArraySlide, _Frame]]:
        """The slide, those that match it, and those that match these: a deep one may be like only its neighbours."""
        reached = deque([(first, _Frame.of(first))])
        while reached:
            known, frame = reached.popleft()
            yield known, frame
            for other in list(self.waiting):
                found = self._compare(known, frame, other)
                if isinstance(found, _Frame):
                    self.waiting.remove(other)
                    reached.append((other, found))
                else:
                    earlier = self._doubts.get(other.slide_id, found)
                    self._doubts[other.slide_id] = min(earlier, found, key=list(Doubt).index)

    def _declared_with_same_map(self, block: Block) -> ArraySlide | None:
        """The next slide that the manifest and its map put into this block, though no pattern does."""
        numbers = {self._maps.get(slide.slide_id) for slide in block.slides if slide.declared} - {None}
        for slide in self.waiting:
            doubt = self._doubts.get(slide.slide_id)
            if slide.declared and self._maps.get(slide.slide_id) in numbers and doubt != Doubt.OTHER_PLACEMENT:
                if doubt == Doubt.UNLIKE:
                    block.joined_despite.append(slide.slide_id)
                return slide
        return None

    def _compare(self, known: ArraySlide, frame: _Frame, other: ArraySlide) -> _Frame | Doubt:
        """How `other` lies in the frame of `known`, or why that cannot be told."""
        numbers = {self._maps.get(slide.slide_id) for slide in (known, other)}
        maps_differ = len(numbers) > 1 and None not in numbers
        match = self._match(known, other)
        if not (match and known.pattern and other.pattern):
            if maps_differ:
                return Doubt.OTHER_MAP
            return Doubt.UNLIKE if known.is_telling and other.is_telling else Doubt.TOO_SMALL

        pairs = [(known.pattern.names[ours], other.pattern.names[theirs]) for ours, theirs in match.pairs]
        if not _maps_agree(known, other, pairs, by_place=not maps_differ):
            return Doubt.OTHER_MAP if maps_differ else Doubt.OTHER_PLACEMENT
        undoing = np.diag(match.turn.steps)
        if match.turn.swapped:
            undoing = undoing[:, ::-1]
        turn = undoing @ frame.turn
        ours = frame.apply(np.array([known.positions[name] for name, _ in pairs]))
        theirs = np.array([other.positions[name] for _, name in pairs]) @ turn
        return _Frame(frame.origin, turn, np.median(ours - theirs, axis=0))

    def _match(self, known: ArraySlide, other: ArraySlide) -> Match | None:
        self._comparisons[other] += 1
        is_neighbour = abs(self._ranks[known] - self._ranks[other]) <= _NEIGHBOURS
        if not (known.pattern and other.pattern and (is_neighbour or self._comparisons[other] <= _MOST_COMPARISONS)):
            return None
        match = match_sections(known.pattern, other.pattern)
        lacks_map = any(slide.slide_id not in self._maps for slide in (known, other))
        if not match and lacks_map and known.declared and other.declared:
            return match_declared(known.pattern, other.pattern)
        return match


def _maps_agree(first: ArraySlide, second: ArraySlide, pairs: Sequence[tuple[str, str]], by_place: bool) -> bool:
    """On the cores that look alike. Maps that are drawn differently can agree only on the patients."""
    ours, theirs = ({core.name: core for core in slide.cores if core.place} for slide in (first, second))
    mapped = [(ours[one], theirs[other]) for one, other in pairs if one in ours and other in theirs]
    if by_place:
        return all(one.place == other.place for one, other in mapped)
    return sum(one.patient == other.patient for one, other in mapped) >= SAME_MAP * len(mapped)


class _Punches:
    """Gathers the punches of a block, section by section."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._by_place: dict[tuple[int, MapPlace], Punch] = {}
        self._positions: dict[str, dict[Punch, np.ndarray]] = defaultdict(dict)  # by the origin of their frame

    def add(self, slide: ArraySlide, map_number: int | None, frame: _Frame) -> None:
        self.block.slides.append(slide)
        if self.block.first_map is None:
            self.block.first_map = map_number
        positions = {name: frame.apply(position) for name, position in slide.positions.items()}
        beneath = _beneath(positions, self._positions[frame.origin])
        for core in slide.cores:
            key = (map_number, core.place) if map_number is not None and core.place else None
            punch = self._by_place.get(key) if key else None
            if not punch and core.name in beneath and map_number not in beneath[core.name].places:
                punch = beneath[core.name]
            if punch and core.patient and punch.patient not in (None, core.patient):
                self.block.disowned.append(core.core_id)
                self.block.punches.append(Punch({slide.slide_id: core}))
                continue
            if not punch or slide.slide_id in punch.cores:
                punch = Punch()
                self.block.punches.append(punch)
            punch.cores[slide.slide_id] = core
            punch.patient = punch.patient or core.patient
            if key and self._by_place.setdefault(key, punch) is punch:
                punch.places[key[0]] = key[1]
            if core.name in positions:
                self._positions[frame.origin].setdefault(punch, positions[core.name])


def _beneath(positions: Mapping[str, np.ndarray], punches: Mapping[Punch, np.ndarray]) -> dict[str, Punch]:
    """By name, the punch that each position lies on, if there is just one."""
    if not positions or not punches:
        return {}
    from scipy.spatial import KDTree

    known = list(punches)
    near = KDTree(list(punches.values())).query_ball_point(list(positions.values()), SAME_LINE, p=np.inf)
    return {name: known[found[0]] for name, found in zip(positions, near, strict=True) if len(found) == 1}
