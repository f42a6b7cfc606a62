"""Say when it is not a core but a whole slide or cohort that a model does not know."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from raypath.inference.decision import UNLIKE
from raypath.words import count, some

_FEWEST_CORES = 5


def unlike_groups(cores: Sequence[Mapping[str, Any]], column: str | None) -> dict[str, str]:
    """For each value of `column` where most cores are unlike the training data: how many. None takes all as one."""
    flags = defaultdict(list)
    for core in cores:
        if core["predicted"] and (name := core[column] if column else "all"):
            flags[name].append(UNLIKE in core["reason"])
    return {
        name: f"{sum(flagged):,} of {len(flagged):,} cores"
        for name, flagged in flags.items()
        if len(flagged) >= _FEWEST_CORES and 2 * sum(flagged) >= len(flagged)
    }


def warnings(cores: Sequence[Mapping[str, Any]]) -> list[str]:
    advice = "Do not trust these predictions. Check the resolution and the stain, or train with data like this."
    if everything := unlike_groups(cores, None):
        return [f"WARNING: this data is {UNLIKE} ({everything['all']}). {advice}"]
    found = []
    for column, noun in (("cohort", "cohort"), ("slide_id", "slide")):
        if groups := unlike_groups(cores, column):
            listed = some(f"{name} ({share})" for name, share in groups.items())
            found.append(f"WARNING: {count(len(groups), noun)} {UNLIKE}: {listed}. {advice}")
    return found
