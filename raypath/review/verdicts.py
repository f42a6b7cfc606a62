"""Reviewers' answers on cores, and the class that follows from them."""

from typing import Any

from raypath.review.answers import Answers
from raypath.review.classes import Classes, coloured, require_class
from raypath.review.cores import Cores
from raypath.review.requests import ClassChange, CoreAnswers
from raypath.store.review_log import CORE_ANSWER, Log
from raypath.store.shards import Record
from raypath.words import EXCLUDE

_CLASS_KIND = "class"
_NO_ANSWER: Record = {"label": None, "comment": "", "how": "single"}


class Verdicts(Answers):
    """An answer has a class, a comment, or both."""

    def __init__(self, cores: Cores, log: Log, started: str) -> None:
        super().__init__(CORE_ANSWER, _NO_ANSWER, cores, log, started)
        self._classes = Classes(cores.classes)
        self._class_changes_read = 0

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
        for answer in given.answers:
            require_class(answer.label, labels)
        self._save(given.reviewer, given.answers)

    def since(self, cursor: int) -> dict[str, Any]:
        """For the page: the classes, and the cores whose answers have changed since it was given `cursor`."""
        with self._log.lock:
            cursor, changed = self.changed_since(cursor)
            cores = [{"core_id": core_id, "by": list(map(_shown, answers))} for core_id, answers in changed.items()]
            classes = {"classes": coloured(self._classes.names), "named": self._classes.named}
            return {"cursor": cursor, "cores": cores} | classes

    def _catch_up(self) -> None:
        """A change of class applies to the answers before it."""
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

    def _says_nothing(self, entry: Record) -> bool:
        return entry["label"] is None and not entry["comment"]

    def _why_void(self, entry: Record) -> str | None:
        if entry["label"] not in (None, EXCLUDE, *self._classes.names):
            return f"{entry['label']} is no longer a class"
        return None


def _shown(answer: Record) -> Record:
    how = "page" if answer["how"] == "page" else "single"  # format 1 also has `undo`
    return {name: answer[name] for name in ("reviewer", "label", "comment")} | {"how": how}
