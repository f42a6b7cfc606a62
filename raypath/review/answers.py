"""Reviewers' answers of one kind on cores: which of them count, and which are refused."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from raypath.errors import UsageError
from raypath.review.cores import Cores
from raypath.review.requests import CoreAnswer, ScoreAnswer
from raypath.store.review_log import Log, why_another_core
from raypath.store.shards import Record
from raypath.words import count, some

_NO_CORE = "there is no such core now"
_UNCHECKED = "its dataset has moved, so it cannot be checked"


class Answers:
    """Each reviewer's last answer on a core counts, unless the core is no longer the one that they saw.

    `kind` is that of the log's entries, and `blank` has the fields of an answer that says nothing.
    """

    noun = "answer"

    def __init__(self, kind: str, blank: Record, cores: Cores, log: Log, started: str) -> None:
        self._kind = kind
        self._blank = blank
        self._started = started  # of the job: a later answer was given on these very cores
        self._cores = cores
        self._log = log
        self._answers: dict[str, dict[str, Record]] = defaultdict(dict)
        self._refused: dict[tuple[str, str], Record] = {}
        self._answers_read = 0  # how many of the log's entries have been read
        self._changed: list[str] = []  # a core's id for each change to its answers, in the order of the log

    def answers(self) -> dict[str, list[Record]]:
        with self._log.lock:
            self._catch_up()
            return {core_id: list(given.values()) for core_id, given in self._answers.items() if given}

    def refused(self) -> list[Record]:
        with self._log.lock:
            self._catch_up()
            return list(self._refused.values())

    def changed_since(self, cursor: int) -> tuple[int, dict[str, list[Record]]]:
        """The next cursor, and the answers on each core where they have changed since `cursor` was given."""
        with self._log.lock:
            self._catch_up()
            changed = set(self._changed[max(0, cursor) :]) & self._cores.rows.keys()
            return len(self._changed), {core_id: list(self._answers[core_id].values()) for core_id in changed}

    def require_checked(self) -> None:
        """Raises UsageError if an export would lose answers that may well hold."""
        unchecked = sum(answer["cause"] == _UNCHECKED for answer in self.refused())
        if unchecked:
            raise UsageError(
                f"The dataset has moved, so {count(unchecked, self.noun)} cannot be checked, and nothing was exported. "
                "Move it back, or open the review's page and give its new folder there."
            )

    def notes(self) -> list[str]:
        """A note on the refused answers whose cores nobody has answered since."""
        with self._log.lock:
            lost = [answer for answer in self.refused() if answer["cause"] not in (_UNCHECKED, _NO_CORE)]
            lost = [answer for answer in lost if not self._answers.get(answer["core_id"])]
        return self._refusal_notes(lost, "They are not used. Review those cores again.")

    def removed_notes(self) -> list[str]:
        """A note on the answers to cores that no longer exist."""
        removed = [answer for answer in self.refused() if answer["cause"] == _NO_CORE]
        return self._refusal_notes(removed, "refused.csv has them.")

    def _refusal_notes(self, refused: list[Record], advice: str) -> list[str]:
        causes = some(dict.fromkeys(f"{answer['core_id']} ({answer['cause']})" for answer in refused), 3)
        return [f"Refused {count(len(refused), f'earlier {self.noun}')}: {causes}. {advice}"] if refused else []

    def _save(self, reviewer: str, answers: Sequence[CoreAnswer | ScoreAnswer]) -> None:
        """All answers or none, each with the place and the scan of its core. Raises RaypathError."""
        changes = []
        for answer in answers:
            core = self._cores.core(answer.core_id)
            scan = self._cores.scans.scan(core["slide_id"])
            radius_um = core["diameter_mm"] * 500
            place = {"x": core["x"], "y": core["y"], "radius_px": round(radius_um / max(scan.mpp_xy))}
            seen = place | {"slide_digest": scan.digest} | self._circumstances(answer.core_id)
            changes.append(answer.model_dump(exclude_unset=True) | seen)
        with self._log.writing():
            self._catch_up()
            items = [self._last_of(reviewer, change["core_id"]) | change for change in changes]
            self._log.append(self._kind, reviewer, items)

    def _last_of(self, reviewer: str, core_id: str) -> Record:
        own = (answer for name, answer in self._answers[core_id].items() if name.lower() == reviewer.lower())
        last = next(own, self._blank)
        return {name: last[name] for name in self._blank}

    def _catch_up(self) -> None:
        """Take in the log's new entries, which another server may have written."""
        self._take_answers(self._log.entries(self._kind)[self._answers_read :])

    def _take_answers(self, entries: Iterable[Record]) -> None:
        for entry in entries:
            self._answers_read += 1
            core_id = entry["core_id"]
            self._changed.append(core_id)
            reviewer = entry["reviewer"]
            self._refused.pop((core_id, reviewer), None)
            self._answers[core_id].pop(reviewer, None)
            if self._says_nothing(entry):
                continue
            cause = self._why_refused(entry)
            if cause:
                self._refused[core_id, reviewer] = entry | {"cause": cause}
            else:
                self._answers[core_id][reviewer] = entry

    def _says_nothing(self, entry: Record) -> bool:
        return all(entry[name] == nothing for name, nothing in self._blank.items())

    def _why_refused(self, entry: Record) -> str | None:
        core = self._cores.rows.get(entry["core_id"])
        if core is None or core["status"] == "missing":
            return _NO_CORE
        mark = self._cores.scan_mark(core)
        cause = why_another_core(entry, core, mark) or self._why_void(entry)
        if cause:
            return cause
        return None if mark or entry["time"] >= self._started else _UNCHECKED

    def _circumstances(self, core_id: str) -> Record:
        """What else is stored with an answer, for `_why_void`. Raises UsageError if the core takes no such answer."""
        return {}

    def _why_void(self, entry: Record) -> str | None:
        """Why an answer on the right core no longer holds."""
        return None


def comments_of(answers: Sequence[Record]) -> str:
    """As an export's cell holds them."""
    return "; ".join(f"{answer['reviewer']}: {answer['comment']}" for answer in answers if answer["comment"])
