"""Reviewers' answers on cores, and the class that follows from them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from raypath.errors import UsageError
from raypath.review.classes import Classes, coloured
from raypath.review.cores import Cores
from raypath.review.requests import ClassChange, CoreAnswers
from raypath.store.review_log import CORE_ANSWER, Log, why_another_core
from raypath.store.shards import Record
from raypath.words import EXCLUDE, count, nearest, some

_CLASS_KIND = "class"
_NO_ANSWER: Record = {"label": None, "comment": "", "how": "single"}
_NO_CORE = "there is no such core now"
_UNCHECKED = "its dataset has moved, so it cannot be checked"


class Verdicts:
    """Each reviewer's last answer on a core counts, unless the core is no longer the one that they saw.

    An answer has a class, a comment, or both.
    """

    def __init__(self, cores: Cores, log: Log, started: str) -> None:
        self._started = started  # of the job: a later answer was given on these very cores
        self._cores = cores
        self._log = log
        self._classes = Classes(cores.classes)
        self._answers: dict[str, dict[str, Record]] = defaultdict(dict)
        self._refused: dict[tuple[str, str], Record] = {}
        self._answers_read = 0  # how many of the log's entries of each kind have been read
        self._class_changes_read = 0
        self._changed: list[str] = []  # a core's id for each change to its answers, in the order of the log

    def classes(self) -> list[str]:
        """The run's classes, and then those named in the page."""
        with self._log.lock:
            self._catch_up()
            return self._classes.names

    def class_changes(self) -> int:
        """How many there have been."""
        return len(self._log.entries(_CLASS_KIND))

    def renamed(self, name: str, class_changes: int) -> str:
        """What a class is called now, that had this name after so many `class_changes`."""
        for change in self._log.entries(_CLASS_KIND)[class_changes:]:
            if change["old"] == name and change["new"]:
                name = change["new"]
        return name

    def change_class(self, given: ClassChange) -> None:
        """Add, rename or remove a class. Everyone's answers so far follow a new name. Raises RaypathError."""
        with self._log.writing():
            in_use = {answer["label"] for answers in self.answers().values() for answer in answers}
            needed = self._classes.needed(given.old, given.new, in_use)
            if needed:
                old, new = needed
                change = {"old": old, "new": new, "answers_before": self._answers_read}
                self._log.append(_CLASS_KIND, given.reviewer, [change])

    def save(self, given: CoreAnswers) -> None:
        """All answers or none. Raises RaypathError."""
        labels = [*self.classes(), EXCLUDE]
        changes = []
        for answer in given.answers:
            core = self._cores.core(answer.core_id)
            if answer.label is not None and answer.label not in labels:
                raise UsageError(f"'{answer.label}' is not a class of this run. {nearest(answer.label, labels)}")
            scan = self._cores.scans.scan(core["slide_id"])
            radius_um = core["diameter_mm"] * 500
            place = {"x": core["x"], "y": core["y"], "radius_px": round(radius_um / max(scan.mpp_xy))}
            changes.append(answer.model_dump(exclude_unset=True) | place | {"slide_digest": scan.digest})
        with self._log.writing():
            self._catch_up()
            items = [self._last_of(given.reviewer, change["core_id"]) | change for change in changes]
            self._log.append(CORE_ANSWER, given.reviewer, items)

    def _last_of(self, reviewer: str, core_id: str) -> Record:
        own = (answer for name, answer in self._answers[core_id].items() if name.lower() == reviewer.lower())
        last = next(own, _NO_ANSWER)
        return {name: last[name] for name in _NO_ANSWER}

    def answers(self) -> dict[str, list[Record]]:
        with self._log.lock:
            self._catch_up()
            return {core_id: list(given.values()) for core_id, given in self._answers.items() if given}

    def refused(self) -> list[Record]:
        with self._log.lock:
            self._catch_up()
            return list(self._refused.values())

    def since(self, cursor: int) -> dict[str, Any]:
        """For the page: the classes, and the cores whose answers have changed since it was given `cursor`."""
        with self._log.lock:
            self._catch_up()
            changed = set(self._changed[max(0, cursor) :])
            cores = [
                {"core_id": core_id, "by": [_shown(answer) for answer in self._answers[core_id].values()]}
                for core_id in changed & self._cores.rows.keys()
            ]
            classes = {"classes": coloured(self._classes.names), "named": self._classes.named}
            return {"cursor": len(self._changed), "cores": cores} | classes

    def require_checked(self) -> None:
        """Raises UsageError if an export would lose answers that may well hold."""
        unchecked = sum(answer["cause"] == _UNCHECKED for answer in self.refused())
        if unchecked:
            raise UsageError(
                f"The dataset has moved, so {count(unchecked, 'answer')} cannot be checked, and nothing was exported. "
                "Move it back, or open the review's page and give its new folder there."
            )

    def notes(self) -> list[str]:
        """A note on the refused answers whose cores nobody has answered since."""
        with self._log.lock:
            lost = [answer for answer in self.refused() if answer["cause"] not in (_UNCHECKED, _NO_CORE)]
            lost = [answer for answer in lost if not self._answers.get(answer["core_id"])]
        return _refusal_notes(lost, "They are not used. Review those cores again.")

    def removed_notes(self) -> list[str]:
        """A note on the answers to cores that no longer exist."""
        return _refusal_notes(
            [answer for answer in self.refused() if answer["cause"] == _NO_CORE], "refused.csv has them."
        )

    def _catch_up(self) -> None:
        """Take in the log's new entries, which another server may have written."""
        entries = self._log.entries(CORE_ANSWER)
        for change in self._log.entries(_CLASS_KIND)[self._class_changes_read :]:
            self._take_answers(entries[self._answers_read : change["answers_before"]])
            self._take_class_change(change["old"], change["new"])
        self._take_answers(entries[self._answers_read :])

    def _take_class_change(self, old: str | None, new: str | None) -> None:
        self._class_changes_read += 1
        self._classes.change(old, new)
        if not old or not new:
            return
        for core_id, answers in self._answers.items():
            for reviewer, answer in answers.items():
                if answer["label"] == old:
                    answers[reviewer] = answer | {"label": new}
                    self._changed.append(core_id)

    def _take_answers(self, entries: Iterable[Record]) -> None:
        for entry in entries:
            self._answers_read += 1
            core_id = entry["core_id"]
            self._changed.append(core_id)
            reviewer = entry["reviewer"]
            self._refused.pop((core_id, reviewer), None)
            self._answers[core_id].pop(reviewer, None)
            if entry["label"] is None and not entry["comment"]:
                continue
            cause = self._why_refused(entry)
            if cause:
                self._refused[core_id, reviewer] = entry | {"cause": cause}
            else:
                self._answers[core_id][reviewer] = entry

    def _why_refused(self, entry: Record) -> str | None:
        core = self._cores.rows.get(entry["core_id"])
        if core is None or core["status"] == "missing":
            return _NO_CORE
        mark = self._cores.scan_mark(core)
        cause = why_another_core(entry, core, mark)
        if cause:
            return cause
        if entry["label"] not in (None, EXCLUDE, *self._classes.names):
            return f"{entry['label']} is no longer a class"
        return None if mark or entry["time"] >= self._started else _UNCHECKED


def _refusal_notes(refused: list[Record], advice: str) -> list[str]:
    causes = some(dict.fromkeys(f"{answer['core_id']} ({answer['cause']})" for answer in refused), 3)
    return [f"Refused {count(len(refused), 'earlier answer')}: {causes}. {advice}"] if refused else []


def _shown(answer: Record) -> Record:
    how = "page" if answer["how"] == "page" else "single"  # format 1 also has `undo`
    return {name: answer[name] for name in ("reviewer", "label", "comment")} | {"how": how}
