"""All that reviewers say of a run's markers: thresholds, their own scores, and the class of each core's tissue."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from raypath.review.cores import Cores
from raypath.review.markers import Markers
from raypath.review.requests import ThresholdChoice
from raypath.review.results import Results
from raypath.review.rulings import NO_SCORE, ReviewersScores, ruling
from raypath.review.thresholds import ChosenThresholds, checked
from raypath.review.verdicts import Verdicts
from raypath.store.markers import Thresholds
from raypath.store.punches import by_punch
from raypath.store.shards import Record
from raypath.tasks.ihc.tissue_classes import Tissue, tissues_of_punch
from raypath.words import EXCLUDE


class MarkerReview:
    def __init__(self, results: Results, cores: Cores, verdicts: Verdicts) -> None:
        self.markers = Markers(results, cores)
        self.scores = ReviewersScores(self.markers, cores, results.log, results.run["started"])
        self.thresholds = ChosenThresholds(results.log)
        self._verdicts = verdicts
        self._log = results.log
        punches = by_punch(self.markers.rows.values())
        self._punches = {core["core_id"]: sections for sections in punches for core in sections}

    def table(self) -> dict[str, Any]:
        """For the page: the markers' cores, the class of each, and all that has been said so far."""
        with self._log.lock:
            tissues = self.tissues(self.markers.rows)
            excluded = [core_id for core_id, tissue in tissues.items() if tissue.name == EXCLUDE]
            return self.markers.table() | {"tissues": tissues, "news": self.since(0, 0, also=excluded)}

    def rescored(self, number: int, thresholds: Thresholds) -> dict[str, list[float | None]]:
        """The scores of a marker's cores under thresholds that are only being tried. Raises UsageError."""
        return self.markers.numbered(number).scores(checked(thresholds))

    def choose(self, given: ThresholdChoice) -> None:
        """Raises RaypathError."""
        self.thresholds.save(self.markers.numbered(given.marker), given)

    def since(self, scores_cursor: int, classes_cursor: int, also: Iterable[str] = ()) -> dict[str, Any]:
        """For the page: each marker's thresholds, and the cores of which anything has changed since the cursors."""
        with self._log.lock:
            scores_cursor, rescored = self.scores.changed_since(scores_cursor)
            classes_cursor, reclassed = self._verdicts.changed_since(classes_cursor)
            of_same_punch = (core["core_id"] for core_id in reclassed for core in self._punches[core_id])
            changed = {*rescored, *of_same_punch, *also}
            answers = self.scores.answers() if changed else {}
            tissues = self.tissues(changed)
            return {
                "cursors": {"scores": scores_cursor, "classes": classes_cursor},
                "cores": [_shown(core_id, answers.get(core_id, []), tissues[core_id]) for core_id in changed],
                "choices": [asdict(self.thresholds.choice(marker)) for marker in self.markers.all],
            }

    def tissues(self, core_ids: Iterable[str]) -> dict[str, Tissue]:
        """The class under which each core's score counts for its patient."""
        answers = self._verdicts.answers()
        found: dict[str, Tissue] = {}
        for core_id in core_ids:
            if core_id not in found:
                found |= tissues_of_punch(self._punches[core_id], answers)
        return found

    def notes(self) -> list[str]:
        return self.scores.notes() + [note for marker in self.markers.all for note in self.thresholds.notes(marker)]


def _shown(core_id: str, answers: Sequence[Record], tissue: Tissue) -> Record:
    ruled = ruling(answers, tissue.name)
    by = [{name: answer[name] for name in ("reviewer", *NO_SCORE)} for answer in answers]
    return {"core_id": core_id, "by": by, "ruling": ruled and asdict(ruled), "tissue": tissue}
