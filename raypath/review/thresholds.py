"""The thresholds that reviewers choose for each marker.

Scores can be compared only under one set. So the last choice that nobody has undone counts, whoever made it.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from raypath.errors import UsageError
from raypath.recipes.schema import MAX_THRESHOLD
from raypath.review.markers import Marker
from raypath.review.requests import ThresholdChoice
from raypath.store.markers import LEVELS_PER_OD, Thresholds, dab_levels
from raypath.store.review_log import Log
from raypath.store.shards import Record

_KIND = "thresholds"
_SCANS_NOTED = 32  # enough to know the batch again after some slides have gone. A batch of precut cores has thousands


@dataclass(frozen=True)
class Choice:
    """`thresholds` is None where the job's count. `overruled` has the last of each reviewer who chose others."""

    thresholds: list[float] | None = None
    reviewer: str | None = None
    time: str | None = None
    overruled: list[Record] = field(default_factory=list)


def checked(thresholds: Thresholds) -> list[float]:
    """On the steps in which DAB is counted. Raises UsageError."""
    if len(thresholds) == 3 and all(0 < density <= MAX_THRESHOLD for density in thresholds):
        levels = dab_levels(thresholds).tolist()
        if all(lower < higher for lower, higher in pairwise([0, *levels])):
            return [level / LEVELS_PER_OD for level in levels]
    raise UsageError(f"Give three rising thresholds, from {1 / LEVELS_PER_OD} to {MAX_THRESHOLD}.")


class ChosenThresholds:
    def __init__(self, log: Log) -> None:
        self._log = log

    def save(self, marker: Marker, given: ThresholdChoice) -> None:
        """Raises RaypathError."""
        item = {
            "stain": marker.stain,
            "compartment": marker.compartment,
            "job_thresholds": marker.job_thresholds,
            "scans": sorted(marker.scans)[:_SCANS_NOTED],
            "choice_id": given.choice_id,
            "thresholds": None if given.thresholds is None else checked(given.thresholds),
            "undone": given.undone,
        }
        self._log.append(_KIND, given.reviewer, [item])

    def choice(self, marker: Marker) -> Choice:
        choices = [entry for entry in self._standing(marker) if not _why_lapsed(entry, marker)]
        if not choices:
            return Choice()
        last = choices[-1]
        last_of_each = {entry["reviewer"]: entry["thresholds"] for entry in choices}
        overruled = [
            {"reviewer": reviewer, "thresholds": thresholds}
            for reviewer, thresholds in last_of_each.items()
            if thresholds and thresholds != (last["thresholds"] or marker.job_thresholds)
        ]
        return Choice(last["thresholds"], last["reviewer"], last["time"], overruled)

    def notes(self, marker: Marker) -> list[str]:
        """A note if the last choice has lapsed, unless the job was run with those very thresholds."""
        choices = self._standing(marker)
        if not choices:
            return []
        last = choices[-1]
        cause = _why_lapsed(last, marker)
        if not cause or last["thresholds"] in (None, marker.job_thresholds):
            return []
        return [f"{last['reviewer']}'s thresholds of {marker.name}, {last['thresholds']}, no longer count: {cause}."]

    def _standing(self, marker: Marker) -> list[Record]:
        """The marker's choices that are not undone, oldest first. Only its author can undo one."""
        choices: dict[tuple[str, str], Record] = {}
        for entry in self._log.entries(_KIND):
            if (entry["stain"], entry["compartment"]) != (marker.stain, marker.compartment):
                continue
            key = (entry["reviewer"], entry["choice_id"])
            if entry["undone"]:
                choices.pop(key, None)
            else:
                choices.setdefault(key, entry)
        return list(choices.values())


def _why_lapsed(choice: Record, marker: Marker) -> str | None:
    if choice["job_thresholds"] != marker.job_thresholds:  # the job's are then the later word
        return f"the job has since been run with {marker.job_thresholds}"
    if marker.scans.isdisjoint(choice["scans"]):
        return "they were chosen on other scans"
    return None
