"""The words of a headline on slides that failed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from raypath.store.dataset import NOT_CUT
from raypath.store.ledger import SlideRecord
from raypath.words import count

_WHEN = {"slides_failed": "", "failed_in_predict": " in prediction", NOT_CUT: " when the dataset was cut"}


def failure_words(metrics: Mapping[str, Any]) -> str:
    """Empty if no slide failed, in this job or in those that it builds on."""
    return " ".join(f"{count(metrics[key], 'slide')} failed{when}." for key, when in _WHEN.items() if metrics.get(key))


def all_failed(slides: Sequence[SlideRecord]) -> str:
    """The headline of a job with no result: the commonest cause."""
    causes = Counter(slide.message.removeprefix(f"{slide.path}: ") for slide in slides)
    cause, times = causes.most_common(1)[0]
    if len(slides) == 1:
        return f"The slide failed: {cause}"
    which = "" if times == len(slides) else f", {times:,} with this cause"
    return f"All {len(slides):,} slides failed{which}: {cause}"
