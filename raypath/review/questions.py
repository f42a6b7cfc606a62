"""A labeller that is kept in step with the reviewers' answers: what it asks each of them, and what it has learned."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from raypath.errors import UsageError
from raypath.review.checks import CORES_IN_A_CHECK, Checks
from raypath.review.cores import Cores
from raypath.review.exports import peoples_labels
from raypath.review.verdicts import Verdicts

if TYPE_CHECKING:
    from raypath.tasks.classify.labeller import Labeller

_QUESTIONS = 8  # enough to pass over some, and to fetch their pictures early
_NO_GUESS = -1


class Questions:
    """For one thread at a time."""

    def __init__(self, labeller: "Labeller", cores: Cores, verdicts: Verdicts, checks: Checks) -> None:
        self._labeller = labeller
        self._cores = cores
        self._verdicts = verdicts
        self._checks = checks
        self._present = [core_id for core_id, core in cores.rows.items() if core["status"] == "present"]
        self._asked: dict[str, str] = {}  # by reviewer in lower case, the core that comes first for them
        self._checking: dict[str, str] = {}  # by reviewer, the random core that their check waits for

    def start_check(self, reviewer: str) -> None:
        """Raises UsageError."""
        self._learn()
        if not self._can_tell_classes_apart():
            raise UsageError("There is nothing to check yet. Give cores of at least two classes first.")
        if self._checked_by(reviewer) is None:
            self._checks.start(reviewer)

    def stop_check(self, reviewer: str) -> None:
        self._learn()
        if self._checked_by(reviewer) is not None:
            self._checks.stop(reviewer)
        self._checking.pop(reviewer, None)

    def state(self, reviewer: str) -> dict[str, Any]:
        """For the page. During a check it holds no guess, since a neighbour's colour would sway the answer too."""
        self._learn()
        checked = self._checked_by(reviewer)
        is_checking = checked is not None
        labels = self._labeller.labels
        doubtful = set(self._labeller.in_doubt())
        estimate = self._labeller.estimate()
        state = {
            "questions": self._ask(reviewer, is_checking),
            "labelled": len(labels),
            "unlabelled": len(self._present) - len(labels),
            "in_doubt": len(doubtful),
            "trusts_model": self._labeller.trust > 0,
            "can_tell": self._can_tell_classes_apart(),
            "can_finish": self._labeller.can_finish,
            "check": {"done": checked, "cores": CORES_IN_A_CHECK} if is_checking else None,
            "estimate": asdict(estimate) if estimate else None,
            "was_checked": bool(self._labeller.checks),
        }
        if is_checking or not self._can_tell_classes_apart():
            return state
        return state | self._guesses(labels, doubtful)

    def _guesses(self, labels: dict[str, str], doubtful: set[str]) -> dict[str, Any]:
        """Two small numbers for each present core, in the order of the page's table."""
        classes = self._labeller.classes
        numbers = {name: number for number, name in enumerate(classes)}
        predicted = self._labeller.predicted()
        guesses = [_NO_GUESS if core_id in labels else numbers[str(predicted[core_id])] for core_id in self._present]
        doubts = [int(core_id in doubtful) for core_id in self._present]
        return {"classes": classes, "guesses": guesses, "doubts": doubts}

    def _learn(self) -> None:
        """Give the labeller what has changed, and keep its score of each core that was asked in a check."""
        labeller = self._labeller
        wanted = peoples_labels(self._cores, self._verdicts)
        known = labeller.labels
        changes: dict[str, str | None] = dict.fromkeys(known.keys() - wanted.keys())
        changes |= {core_id: label for core_id, label in wanted.items() if known.get(core_id) != label}
        if changes.keys() & self._checking.values() and labeller.classes:
            # Another reviewer's questions may have called the draw off, and would do so for just the hard cores.
            labeller.check(_QUESTIONS)
        if changes:
            labeller.add(changes)
        scores = {score["core_id"]: score for score in labeller.checks}
        for reviewer, core_id in list(self._checking.items()):
            if core_id in scores:
                self._checks.keep(reviewer, scores[core_id])
                del self._checking[reviewer]
        labeller.restore_checks(self._checks.scores())

    def _ask(self, reviewer: str, is_checking: bool) -> list[str]:
        """Reviewers who teach together get different cores. Those who check together get the same."""
        if is_checking:
            # Passing over a core would flatter the estimate, so the rest are only for fetching their pictures.
            questions = self._labeller.check(_QUESTIONS)
            self._checking[reviewer] = questions[0]
        else:
            taken = {core_id for name, core_id in self._asked.items() if name != reviewer.lower()}
            suggested = self._labeller.suggest(_QUESTIONS + len(taken))
            # A core of someone's check must not be answered with the model's class in sight.
            free = [core_id for core_id in suggested if core_id not in self._checking.values()]
            questions = sorted(free, key=lambda core_id: core_id in taken)[:_QUESTIONS]
        if questions:
            self._asked[reviewer.lower()] = questions[0]
        return questions

    def _checked_by(self, reviewer: str) -> int | None:
        """How many cores of their check they have answered. None unless it goes on."""
        scored = self._checks.scored_since_start(reviewer)
        labels = self._labeller.labels
        if scored is None or len(labels) == len(self._present) or not self._can_tell_classes_apart():
            return None
        answered = len(scored & labels.keys())
        return answered if answered < CORES_IN_A_CHECK else None

    def _can_tell_classes_apart(self) -> bool:
        return len(self._labeller.classes) > 1
