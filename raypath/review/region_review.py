"""Correcting a segmenter's results: which region to ask about next, and the answers. Positions are level-0 pixels."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import shapely

from raypath.annotations.outlines import polygons_of
from raypath.errors import UsageError
from raypath.review.classes import require_class
from raypath.review.region_answers import How, RegionAnswer, RegionAnswers, packed
from raypath.review.region_labels import Labelled, labelled_by, settled, standing_predictions
from raypath.review.results import Results, UnknownError
from raypath.review.scans import Scans
from raypath.store.shards import Record
from raypath.tasks.segment.ranking import DoubtfulRegion, RankedRegion, doubts_of, rank_regions, read_regions
from raypath.tasks.slide_results import SlideResults

MAX_REGIONS = 50_000  # on one slide. The page must draw them all, since declaring an area checked accepts them
_SLIDES_KEPT = 8


@dataclass(frozen=True)
class Queue:
    """The regions that `reviewer` has not answered, or with None those that nobody has; of one slide or class."""

    reviewer: str | None = None
    slide_id: str | None = None
    name: str | None = None


class RegionReview:
    """A method that answers returns once that is on disk, gives the answer's id, and raises RaypathError."""

    def __init__(self, results: Results, segments: SlideResults, scans: Scans) -> None:
        self.results = results
        self.scans = scans
        self.classes = results.recipe.classes
        self.slides = {slide["slide_id"]: slide for slide in segments.slides}
        self.answers = RegionAnswers(self.slides, self.classes, results.log)
        self._segments = segments
        self.regions = lru_cache(_SLIDES_KEPT)(self._read_regions)
        self._labelled_by = lru_cache(_SLIDES_KEPT)(partial(labelled_by, classes=self.classes))
        self._names: dict[str, list[str]] = {}
        self._settled: dict[tuple[str, str | None], tuple[Sequence[RegionAnswer], set[str]]] = {}

    @cached_property
    def ranked(self) -> list[RankedRegion]:
        return rank_regions(self._segments)

    def slide(self, slide_id: str) -> Record:
        if slide_id not in self.slides:
            raise UnknownError(f"The run has no slide '{slide_id}'.")
        return self.slides[slide_id]

    def labelled(self, slide_id: str) -> Labelled:
        return self._labelled_by(self.answers.on(slide_id))

    def next_rank(self, queue: Queue, start: int = 0) -> int | None:
        """The place in `ranked` of the queue's first region from `start` on. None if there is none."""
        done: dict[str, set[str] | None] = {}
        for rank in range(max(0, start), len(self.ranked)):
            region = self.ranked[rank]
            slide_id = region.slide_id
            if queue.slide_id not in (None, slide_id):
                continue
            if slide_id not in done:
                done[slide_id] = self.settled(slide_id, queue.reviewer)
            settled_ids = done[slide_id]
            if settled_ids is None or region.region_id in settled_ids:
                continue
            if queue.name is None or self._class_of(region) == queue.name:
                return rank
        return None

    def settled(self, slide_id: str, reviewer: str | None = None) -> set[str] | None:
        """The ids of the regions that the reviewer, or anyone, has dealt with. None stands for all of them."""
        answers = self.answers.on(slide_id)
        if reviewer:
            answers = tuple(answer for answer in answers if answer.is_by(reviewer))
        if any(answer.is_whole_slide for answer in answers):
            return None
        answered = {answer.region_id for answer in answers if answer.region_id}
        if all(answer.region_id for answer in answers):  # regions do not overlap, so no file need be opened
            return answered
        known = self._settled.get((slide_id, reviewer))
        if not known or known[0] != answers:
            known = self._settled[slide_id, reviewer] = (answers, settled(self.regions(slide_id), answers))
        return known[1]

    def answer(self, reviewer: str, slide_id: str, region_id: str, label: str, answer_id: str | None = None) -> str:
        """Give a class to one of the model's regions. Its own class accepts it, and the first class rejects it."""
        region = next((region for region in self.regions(slide_id) if region.region_id == region_id), None)
        if region is None:
            raise UnknownError(f"Slide {slide_id} has no region '{region_id}'.")
        answer = {"how": How.REGION, "label": self._checked_class(label), "region_id": region_id}
        return self._save(reviewer, slide_id, answer_id, answer, region.outline)

    def draw(
        self, reviewer: str, slide_id: str, outline: shapely.Geometry, label: str, answer_id: str | None = None
    ) -> str:
        """Give a class to all within a valid outline. The first class trims what lies there."""
        answer = {"how": How.DRAWN, "label": self._checked_class(label)}
        return self._save(reviewer, slide_id, answer_id, answer, _within(outline, self._bounds(slide_id)))

    def declare_checked(
        self, reviewer: str, slide_id: str, area: shapely.Geometry | None = None, answer_id: str | None = None
    ) -> str:
        """Accept the unanswered predictions in an area, or on the whole slide, and call the rest of it background."""
        bounds = self._bounds(slide_id)
        area = bounds if area is None else _within(area, bounds)
        by_class: dict[str, list[shapely.Geometry]] = defaultdict(list)
        for region in standing_predictions(self.regions(slide_id), self.answers.on(slide_id)):
            if area.intersects(region.geometry):
                polygons, _ = polygons_of(region.geometry.intersection(area))
                by_class[region.name] += list(polygons)
        answer = {
            "how": How.CHECKED,
            "label": self.classes[0],
            "is_whole_slide": area.covers(bounds),
            "predictions": {name: packed(shapely.GeometryCollection(parts)) for name, parts in by_class.items()},
        }
        return self._save(reviewer, slide_id, answer_id, answer, area)

    def _save(
        self, reviewer: str, slide_id: str, answer_id: str | None, answer: Record, outline: shapely.Geometry
    ) -> str:
        answer_id = answer_id or str(uuid.uuid4())
        self.answers.save(reviewer, slide_id, answer_id, answer | {"outline": packed(outline)})
        return answer_id

    def _checked_class(self, label: str) -> str:
        require_class(label, self.classes)
        return label

    def _bounds(self, slide_id: str) -> shapely.Polygon:
        self.slide(slide_id)
        with self.scans.using(slide_id) as slide:
            x, y, width, height = slide.bounds
        return shapely.box(x, y, x + width, y + height)

    def _class_of(self, region: RankedRegion) -> str:
        if region.slide_id not in self._names:
            self._names[region.slide_id] = [found.name for found in self.regions(region.slide_id)]
        return self._names[region.slide_id][region.index]

    def _read_regions(self, slide_id: str) -> list[DoubtfulRegion]:
        slide = self.slide(slide_id)
        regions = len(doubts_of(slide, self.results.recipe))
        if regions > MAX_REGIONS:
            raise UsageError(
                f"Slide {slide_id} has {regions:,} regions, and the page corrects up to {MAX_REGIONS:,}. "
                "Outline a part of it in QuPath, within a Region*."
            )
        return read_regions(self._segments, slide)


def _within(outline: shapely.Geometry, bounds: shapely.Polygon) -> shapely.Geometry:
    polygons, _ = polygons_of(outline.intersection(bounds))
    if not len(polygons):
        raise UsageError("That encloses no area of the slide. Draw it again, on the slide.")
    return shapely.multipolygons(polygons)
