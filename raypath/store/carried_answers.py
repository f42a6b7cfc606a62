"""Carry the answers of one review into another of the same cores, any number of times."""

from collections import defaultdict
from collections.abc import Iterable

from raypath.store.review_log import CORE_ANSWER, Log
from raypath.store.shards import Record

_CARRIED = "carried"  # marks an entry that was not given in its own log's page
_SIGNATURE = ("reviewer", "time")
_WITHDRAWN: Record = {"label": None, "comment": ""}


def carry_answers(answers: Iterable[Record], log: Log) -> None:
    """`answers` are all that hold in the other review. Raises RaypathError.

    What a reviewer said later in this one stays. A carried answer that was since taken back is taken back here too.
    """
    given: dict[tuple[str, str], Record] = {_key(answer): answer | {_CARRIED: True} for answer in answers}
    with log.writing():
        last = _last_entries(log)
        changes = [answer for key, answer in given.items() if _replaces(answer, last.get(key))]
        for key, entry in last.items():
            if key not in given and entry.get(_CARRIED) and (entry["label"] or entry["comment"]):
                changes.append(entry | _WITHDRAWN)
        actions = defaultdict(list)
        for change in changes:
            item = {name: value for name, value in change.items() if name not in _SIGNATURE}
            actions[change["reviewer"], change["time"]].append(item)
        for (reviewer, time), items in actions.items():
            log.append(CORE_ANSWER, reviewer, items, time)


def own_answers(log: Log) -> list[Record]:
    """Each reviewer's last answer on each core, where it was given in this review itself."""
    return [entry for entry in _last_entries(log).values() if not entry.get(_CARRIED)]


def holding_answers(log: Log) -> dict[str, list[Record]]:
    """By core id, each reviewer's last answer, whether carried or given here."""
    by_core = defaultdict(list)
    for (core_id, _), entry in _last_entries(log).items():
        by_core[core_id].append(entry)
    return dict(by_core)


def _last_entries(log: Log) -> dict[tuple[str, str], Record]:
    return {_key(entry): entry for entry in log.entries(CORE_ANSWER)}


def _key(answer: Record) -> tuple[str, str]:
    return answer["core_id"], answer["reviewer"].lower()


def _replaces(answer: Record, last: Record | None) -> bool:
    if last is None:
        return True
    if last.get(_CARRIED):
        return answer | {"reviewer": last["reviewer"]} != last
    return answer["time"] > last["time"]
