"""What the page shows and sends while a segmenter's regions are corrected. Its positions are µm."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.annotations.outlines import Outlines, check_tangles
from raypath.errors import UsageError
from raypath.review.biopsies import class_colour, shown_outline
from raypath.review.region_answers import How, RegionAnswer
from raypath.review.region_labels import disputes
from raypath.review.region_review import Queue, RegionReview
from raypath.review.region_sizes import corrected_slide, main_findings
from raypath.review.requests import CheckedArea, Drawing, RegionClass, Withdrawal
from raypath.store.shards import Record
from raypath.tasks.segment.ranking import slide_doubt

_LISTED = ("slide_id", "score", "positive", "needs_review", "reason", "cutoff", "patient_id")
_STROKE_TOLERANCE = 0.05  # of the brush's radius: no one draws more exactly
_CORNERS_A_QUARTER = 8  # of a round brush


class RegionPage:
    """A method that saves gives the slide's `corrections` as they then are, and raises RaypathError."""

    def __init__(self, review: RegionReview) -> None:
        self._review = review
        self._recipe = review.results.recipe

    def listing(self) -> dict[str, Any]:
        """Flagged slides first, and then by falling doubt."""
        recipe = self._recipe
        rows = self._review.slides.values()
        ordered = sorted(rows, key=lambda row: (not row["needs_review"], -slide_doubt(row, recipe)))
        return {
            "slides": [{name: row[name] for name in _LISTED} for row in ordered],
            "classes": [(name, class_colour(name, recipe.classes)) for name in recipe.classes],
            "target": recipe.target,
            "regions": len(self._review.ranked),
            "lacks_other_classes": len(recipe.classes) > 2 and any(row.get("class_areas") is None for row in rows),
            "progress": self.progress(0),
        }

    def progress(self, cursor: int) -> dict[str, Any]:
        """Of each slide whose answers have changed since the page was given `cursor`."""
        cursor, changed = self._review.answers.changed_since(cursor)
        return {"cursor": cursor, "slides": list(map(self._progress_of, changed))}

    def question(self, queue: Queue, start: int) -> dict[str, Any] | None:
        """The queue's first region from the rank `start` on, or else one that was passed over."""
        rank = self._review.next_rank(queue, start)
        if rank is None:
            rank = self._review.next_rank(queue)
        if rank is None:
            return None
        region = self._review.ranked[rank]
        return {"rank": rank, "slide_id": region.slide_id, "region_id": region.region_id}

    def predictions(self, slide_id: str) -> list[Record]:
        """The model's regions of every class and its near misses, the most doubtful first."""
        regions = sorted(self._review.regions(slide_id), key=lambda region: -region.doubt)
        return [
            self._shown(slide_id, region.outline)
            | {name: getattr(region, name) for name in ("region_id", "name", "doubt", "is_near_miss")}
            for region in regions
        ]

    def corrections(self, slide_id: str, reviewer: str) -> dict[str, Any]:
        """Everyone's answers on a slide, and what follows from them. A `settled` of None stands for all regions."""
        review = self._review
        predicted = review.slide(slide_id)
        cursor, _ = review.answers.changed_since(0)
        labelled = review.labelled(slide_id)
        settled = {"own": review.settled(slide_id, reviewer), "anyone": review.settled(slide_id)}
        return {
            "cursor": cursor,
            "progress": self._progress_of(slide_id),
            "answers": [self._shown_answer(slide_id, answer) for answer in review.answers.on(slide_id)],
            "settled": {whose: ids if ids is None else sorted(ids) for whose, ids in settled.items()},
            "labelled": self._named(slide_id, [*labelled.answered, *labelled.accepted]),
            "disputed": [self._shown(slide_id, polygon) for polygon in labelled.disputed],
            "sizes": {
                "model": main_findings(predicted, self._recipe),
                "corrected": main_findings(corrected_slide(review, slide_id), self._recipe),
            },
        }

    def answer(self, given: RegionClass) -> dict[str, Any]:
        self._review.answer(given.reviewer, given.slide_id, given.region_id, given.label, given.answer_id)
        return self.corrections(given.slide_id, given.reviewer)

    def draw(self, given: Drawing) -> dict[str, Any]:
        points = np.array(given.points)
        try:
            outline = _stroke(points, given.radius_um) if given.radius_um else Outlines().area([[points]])
        except ValueError:
            raise UsageError("The line crosses itself too often. Draw it in several parts.") from None
        outline_px = self._in_pixels(given.slide_id, outline or shapely.Polygon())
        self._review.draw(given.reviewer, given.slide_id, outline_px, given.label, given.answer_id)
        return self.corrections(given.slide_id, given.reviewer)

    def declare_checked(self, given: CheckedArea) -> dict[str, Any]:
        area = None
        if given.corners:
            area = self._in_pixels(given.slide_id, shapely.multipoints(given.corners).envelope)
        self._review.declare_checked(given.reviewer, given.slide_id, area, given.answer_id)
        return self.corrections(given.slide_id, given.reviewer)

    def withdraw(self, given: Withdrawal) -> dict[str, Any]:
        self._review.slide(given.slide_id)
        self._review.answers.withdraw(given.reviewer, given.slide_id, given.answer_id, given.withdrawn)
        return self.corrections(given.slide_id, given.reviewer)

    def _progress_of(self, slide_id: str) -> Record:
        answers = self._review.answers.on(slide_id)
        return {
            "slide_id": slide_id,
            "answers": len(answers),
            "is_checked": any(answer.is_whole_slide for answer in answers),
            "is_disputed": len(disputes(answers, self._recipe.classes)) > 0,
        }

    def _shown_answer(self, slide_id: str, answer: RegionAnswer) -> Record:
        """Only a checked area is drawn by itself. Of the others, the page draws what they label together."""
        shown = self._shown(slide_id, answer.outline if answer.how == How.CHECKED else answer.outline.envelope)
        names = ("answer_id", "reviewer", "how", "label", "region_id", "is_whole_slide")
        return {"box": shown["box"], "rings": shown["rings"]} | {name: getattr(answer, name) for name in names}

    def _named(self, slide_id: str, regions: Iterable[Region]) -> list[Record]:
        return [self._shown(slide_id, region.geometry) | {"name": region.name} for region in regions]

    def _shown(self, slide_id: str, outline: shapely.Geometry) -> Record:
        return shown_outline(outline, self._review.scans.scan(slide_id).mpp_xy)

    def _in_pixels(self, slide_id: str, outline_um: shapely.Geometry) -> shapely.Geometry:
        mpp_xy = self._review.scans.scan(slide_id).mpp_xy
        # Dividing rounds, which can make two edges that nearly touch cross.
        return shapely.make_valid(shapely.transform(outline_um, lambda points: points / mpp_xy), method="structure")


def _stroke(points: Sequence[Sequence[float]] | np.ndarray, radius_um: float) -> shapely.Geometry:
    """All that a round brush has passed over. Raises ValueError for a scribble that would take too long."""
    line = shapely.linestrings([points[0], *points]).simplify(_STROKE_TOLERANCE * radius_um, preserve_topology=False)
    corners = shapely.get_coordinates(line)
    check_tangles(np.stack([corners[:-1], corners[1:]], axis=1))
    return line.buffer(radius_um, quad_segs=_CORNERS_A_QUARTER)
