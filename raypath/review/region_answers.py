"""Reviewers' answers on a segmenter's slides.

An answer holds its own outline and its scan's digest. So what it labels never depends on the results that are in the
folder now, and it is never applied to another scan.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import shapely

from raypath.annotations.base import Region
from raypath.errors import UsageError
from raypath.io.files import digest
from raypath.store.review_log import Log
from raypath.store.shards import Record
from raypath.words import count, some

MAX_ANSWERS = 5000  # on one slide, all of which are overlaid again after each
_KIND = "region"
_OF_PREDICTION = ("cutoff", "score", "found", "class_areas", "doubts")  # together, these tell a row from any other


class How(StrEnum):
    REGION = "region"  # a class was given to one of the model's regions
    DRAWN = "drawn"
    CHECKED = "checked"  # an area was declared checked


@dataclass(frozen=True, eq=False)
class RegionAnswer:
    """`region_id` is None unless it answers a region of the results as they are now. Outlines are level-0 pixels."""

    answer_id: str
    reviewer: str
    how: How
    label: str
    region_id: str | None
    entry: Record

    @cached_property
    def outline(self) -> shapely.Geometry:
        return _unpacked(self.entry["outline"])

    @property
    def is_whole_slide(self) -> bool:
        return self.how == How.CHECKED and self.entry["is_whole_slide"]

    def is_by(self, reviewer: str) -> bool:
        return self.reviewer.lower() == reviewer.lower()

    def predictions(self) -> list[Region]:
        """The model's regions within a checked area, as they were when it was declared."""
        return [
            Region(name, polygon)
            for name, outlines in self.entry["predictions"].items()
            for polygon in shapely.get_parts(_unpacked(outlines))
        ]


def packed(outline: shapely.Geometry) -> str:
    """Exact, and a sixth the size of text: a checked biopsy has tens of thousands of corners."""
    return base64.b64encode(zlib.compress(outline.wkb)).decode()


def _unpacked(text: str) -> shapely.Geometry:
    return shapely.from_wkb(zlib.decompress(base64.b64decode(text)))


class RegionAnswers:
    """Each answer has an id of its own, so a request that comes twice counts once, and undo can name it."""

    def __init__(self, slides: Mapping[str, Record], classes: Sequence[str], log: Log) -> None:
        self._slides = slides
        self._classes = classes
        self._log = log
        self._given: dict[str, dict[str, RegionAnswer]] = defaultdict(dict)  # by slide and id, the oldest first
        self._refused: dict[str, Record] = {}
        self._withdrawn: set[str] = set()
        self._changed: list[str] = []  # the slide of each entry that has been read
        self._prediction_marks: dict[str, str] = {}

    def on(self, slide_id: str) -> tuple[RegionAnswer, ...]:
        """Those that count, the oldest first. A reviewer's later answer on a region replaces the earlier."""
        with self._log.lock:
            self._catch_up()
            standing = [one for one in self._given[slide_id].values() if one.answer_id not in self._withdrawn]
        last = {_subject(answer): answer for answer in standing}
        return tuple(answer for answer in standing if last[_subject(answer)] is answer)

    def changed_since(self, cursor: int) -> tuple[int, list[str]]:
        """The next cursor, and the slides whose answers have changed since `cursor` was given."""
        with self._log.lock:
            self._catch_up()
            return len(self._changed), sorted(set(self._changed[max(0, cursor) :]) & self._slides.keys())

    def save(self, reviewer: str, slide_id: str, answer_id: str, answer: Record) -> None:
        """`answer` has `how`, `label`, the `packed` outline, and what else its kind needs. Raises RaypathError."""
        slide = self._slides[slide_id]
        circumstances = {
            "slide_id": slide_id,
            "slide_digest": slide["slide_digest"],
            "classes": list(self._classes),
            "prediction": self._prediction_mark(slide_id),
        }
        with self._log.writing():
            if len(self.on(slide_id)) >= MAX_ANSWERS:
                raise UsageError(f"Slide {slide_id} has {MAX_ANSWERS:,} answers, the limit. Take some back first.")
            if answer_id not in self._given[slide_id]:
                self._log.append(_KIND, reviewer, [{"answer_id": answer_id, **circumstances, **answer}])

    def withdraw(self, reviewer: str, slide_id: str, answer_id: str, withdrawn: bool = True) -> None:
        """Take one of the reviewer's own answers back, or restore it. Raises RaypathError."""
        with self._log.writing():
            self._catch_up()
            answer = self._given[slide_id].get(answer_id)
            if not answer or not answer.is_by(reviewer):
                raise UsageError(f"{reviewer} has no such answer on slide {slide_id}, and can change only their own.")
            self._log.append(_KIND, reviewer, [{"answer_id": answer_id, "slide_id": slide_id, "withdrawn": withdrawn}])

    def notes(self) -> list[str]:
        with self._log.lock:
            self._catch_up()
            refused = [entry for key, entry in self._refused.items() if key not in self._withdrawn]
        if not refused:
            return []
        causes = some(dict.fromkeys(f"{entry['slide_id']} ({entry['cause']})" for entry in refused), 3)
        return [f"Not used: {count(len(refused), 'earlier answer')} on {causes}. They stay in {self._log.path}."]

    def _catch_up(self) -> None:
        """Take in the log's new entries, which another server may have written."""
        for entry in self._log.entries(_KIND)[len(self._changed) :]:
            self._changed.append(entry["slide_id"])
            answer_id = entry["answer_id"]
            if entry.get("withdrawn"):
                self._withdrawn.add(answer_id)
            elif "withdrawn" in entry:
                self._withdrawn.discard(answer_id)
            elif cause := self._why_refused(entry):
                self._refused[answer_id] = entry | {"cause": cause}
            else:
                self._given[entry["slide_id"]][answer_id] = self._answer(entry)

    def _answer(self, entry: Record) -> RegionAnswer:
        is_of_these_results = entry["prediction"] == self._prediction_mark(entry["slide_id"])
        region_id = entry.get("region_id") if is_of_these_results else None
        return RegionAnswer(entry["answer_id"], entry["reviewer"], How(entry["how"]), entry["label"], region_id, entry)

    def _why_refused(self, entry: Record) -> str | None:
        slide = self._slides.get(entry["slide_id"])
        if slide is None:
            return "the results have no such slide now"
        if slide["slide_digest"] != entry["slide_digest"]:
            return "that id now means another scan"
        # What was not of a class that has gone, or of one that is new, was called background. It may not be so now.
        if entry["classes"][0] != self._classes[0] or set(entry["classes"]) != set(self._classes):
            return "the model has other classes now"
        return None

    def _prediction_mark(self, slide_id: str) -> str:
        """Another prediction gives the same ids to other regions."""
        if slide_id not in self._prediction_marks:
            slide = self._slides[slide_id]
            self._prediction_marks[slide_id] = digest([slide.get(name) for name in _OF_PREDICTION])
        return self._prediction_marks[slide_id]


def _subject(answer: RegionAnswer) -> tuple[str, str]:
    """A reviewer has one answer on each outline of a model's, and any number of drawings."""
    return answer.reviewer, answer.entry["outline"] if answer.how == How.REGION else answer.answer_id
