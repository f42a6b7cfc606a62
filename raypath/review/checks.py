"""The checks of a model that is being taught, as the log keeps them."""

from raypath.review.verdicts import Verdicts
from raypath.store.review_log import Log
from raypath.store.shards import Record

CORES_IN_A_CHECK = 30  # all right gives a lower bound of 88%
_KIND = "check"
_START = "start"
_STOP = "stop"
_SCORE = "score"


class Checks:
    """A score is what the labeller said of a random core before it knew the answer. The answer is an ordinary one.

    So undoing the answer undoes its score. `basis` stands for the cores and the starting model, whose scores count.
    """

    def __init__(self, log: Log, verdicts: Verdicts, basis: str) -> None:
        self._log = log
        self._verdicts = verdicts
        self._basis = basis

    def start(self, reviewer: str) -> None:
        self._append(reviewer, {"step": _START})

    def stop(self, reviewer: str) -> None:
        self._append(reviewer, {"step": _STOP})

    def keep(self, reviewer: str, score: Record) -> None:
        """`score` is one of the labeller's `checks`."""
        self._append(reviewer, {"step": _SCORE, "score": score, "class_changes": self._verdicts.class_changes()})

    def scores(self) -> list[Record]:
        """The last of each core, for the labeller, with each class as it is called now."""
        last = {}
        for entry in self._entries():
            if entry["step"] == _SCORE:
                score = entry["score"]
                predicted = self._verdicts.renamed(score["predicted"], entry["class_changes"])
                last[score["core_id"]] = score | {"predicted": predicted}
        return list(last.values())

    def scored_since_start(self, reviewer: str) -> set[str] | None:
        """The ids of the cores in this reviewer's last check. None if they have started none, or stopped it."""
        scored: set[str] | None = None
        for entry in self._entries():
            if entry["reviewer"].lower() != reviewer.lower():
                continue
            if entry["step"] == _START:
                scored = set()
            elif entry["step"] == _STOP:
                scored = None
            elif scored is not None:
                scored.add(entry["score"]["core_id"])
        return scored

    def _entries(self) -> list[Record]:
        return [entry for entry in self._log.entries(_KIND) if entry["basis"] == self._basis]

    def _append(self, reviewer: str, item: Record) -> None:
        self._log.append(_KIND, reviewer, [item | {"basis": self._basis}])
