"""Say when it is not a core but a whole slide or cohort that a model does not know."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from raypath.store.flags import Reason, is_flagged
from raypath.tasks.problems import DISTRUST
from raypath.words import count, some

_FEWEST_CORES = 5


def unlike_groups(cores: Sequence[Mapping[str, Any]], column: str | None) -> dict[str, str]:
    """For each value of `column` where most cores are unlike the training data: how many. None takes all as one."""
    flags = defaultdict(list)
    for core in cores:
        if core["predicted"] and (name := core[column] if column else "all"):
            flags[name].append(is_flagged(core, Reason.UNLIKE))
    return {
        name: f"{sum(flagged):,} of {len(flagged):,} cores"
        for name, flagged in flags.items()
        if len(flagged) >= _FEWEST_CORES and 2 * sum(flagged) >= len(flagged)
    }


def warnings(cores: Sequence[Mapping[str, Any]]) -> list[str]:
    if everything := unlike_groups(cores, None):
        return [f"WARNING: this data is {Reason.UNLIKE} ({everything['all']}). {DISTRUST}"]
    found = []
    for column, noun in (("cohort", "cohort"), ("slide_id", "slide")):
        if groups := unlike_groups(cores, column):
            listed = some(f"{name} ({share})" for name, share in groups.items())
            found.append(f"WARNING: {count(len(groups), noun)} {Reason.UNLIKE}: {listed}. {DISTRUST}")
    return found
