"""Blind re-evaluation of a segmenter's errors, as in Ambrosini et al. 2020."""

from typing import Any

from raypath.errors import UsageError
from raypath.io.files import digest, file_name
from raypath.io.tables import read_table
from raypath.review.classes import require_class
from raypath.review.requests import Reading
from raypath.review.results import Results, UnknownError
from raypath.store.shards import Record
from raypath.words import count

KEY_FILE = "rereading/key.csv"
_KIND = "reading"
_ANSWER = ("first", "second", "confidence")


class Blind:
    """A crop's id is a hash of its row in the key, so an id never comes to mean another crop."""

    def __init__(self, results: Results) -> None:
        self.classes = results.recipe.classes
        self._results = results
        self._log = results.log
        rows = read_table(results.folder / KEY_FILE, "crop_id", "kind", "initial_label", own=True)
        self._key = {row["crop_id"]: row.cells for row in rows}

    def __len__(self) -> int:
        return len(self._key)

    def queue(self, reviewer: str) -> dict[str, Any]:
        """All that the page gets: the crops in an order of this reviewer's own, with no one else's readings."""
        name = reviewer.lower()
        own = {reading["crop_id"]: reading for reading in self._latest() if reading["reviewer"].lower() == name}
        crops = [
            {"crop_id": crop_id, **{field: own.get(crop_id, {}).get(field) for field in _ANSWER}}
            for crop_id in sorted(self._key, key=lambda crop_id: digest([name, crop_id]))
        ]
        return {"crops": crops, "mpp": self._results.recipe.mpp}

    def readers(self) -> set[str]:
        return {entry["reviewer"] for entry in list(self._log.entries(_KIND))}

    def crop(self, crop_id: str) -> bytes:
        return self._results.file(f"rereading/crops/{file_name(self._known(crop_id))}.jpg")

    def save(self, given: Reading) -> None:
        """Raises RaypathError."""
        self._known(given.crop_id)
        for label in (given.first, given.second):
            require_class(label, self.classes)
        if given.first is not None and (given.confidence is None or given.first == given.second):
            raise UsageError("A reading needs a confidence, and a second label that differs from the first, if any.")
        self._log.append(_KIND, given.reviewer, [given.model_dump(exclude={"reviewer"})])

    def unblinded(self) -> list[Record]:
        """Each reviewer's last reading of each crop, with its row of the key. For files only, never for the page."""
        known = [reading for reading in self._latest() if reading["crop_id"] in self._key]
        return [self._key[reading["crop_id"]] | reading for reading in known]

    def notes(self) -> list[str]:
        lost = sum(reading["crop_id"] not in self._key for reading in self._latest())
        return [f"Refused {count(lost, 'earlier reading')} of crops that the evaluation no longer has."] if lost else []

    def _latest(self) -> list[Record]:
        latest = {(reading["reviewer"], reading["crop_id"]): reading for reading in list(self._log.entries(_KIND))}
        return [reading for reading in latest.values() if reading["first"] is not None]

    def _known(self, crop_id: str) -> str:
        if crop_id not in self._key:
            raise UnknownError(f"The run has no crop '{crop_id}'.")
        return crop_id
