"""Say when it is not a core but a whole slide or cohort that a model does not know."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from raypath.tasks.classify.decision import NO_TISSUE, UNLIKE
from raypath.words import count, some

_FEWEST_CORES = 5
_ADVICE = "Do not trust these predictions. Check the resolution and the stain, or train with data like this."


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
    if everything := unlike_groups(cores, None):
        return [f"WARNING: this data is {UNLIKE} ({everything['all']}). {_ADVICE}"]
    found = []
    for column, noun in (("cohort", "cohort"), ("slide_id", "slide")):
        if groups := unlike_groups(cores, column):
            listed = some(f"{name} ({share})" for name, share in groups.items())
            found.append(f"WARNING: {count(len(groups), noun)} {UNLIKE}: {listed}. {_ADVICE}")
    return found


def slide_warnings(slides: Sequence[Mapping[str, Any]]) -> list[str]:
    """The same for segmented slides, each of which is judged as a whole."""
    unlike, empty = ([s["slide_id"] for s in slides if reason in s["reason"]] for reason in (UNLIKE, NO_TISSUE))
    found = [f"WARNING: {len(unlike):,} of {count(len(slides), 'slide')} {UNLIKE}: {some(unlike)}. {_ADVICE}"]
    found.append(f"No tissue was found in {count(len(empty), 'slide')}, whose score of 0 means nothing: {some(empty)}.")
    return [note for note, slides in zip(found, (unlike, empty), strict=True) if slides]
