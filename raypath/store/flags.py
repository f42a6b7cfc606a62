"""The one way to flag a core or a slide for a person, and to read why it was."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any

_SEPARATOR = "; "


class Reason(StrEnum):
    """As results hold it. A tie and an unmet expectation go on to name their classes."""

    TIE = "tie between"
    EXPECTED = "expected"
    NO_TISSUE = "no tissue"
    UNLIKE = "unlike the training data"
    BLURRED = "blurred"
    NEARLY_EMPTY = "nearly empty"
    FEW_TILES = "few tiles"
    LOW_CONFIDENCE = "low confidence"
    MEMBERS_DISAGREE = "members disagree"
    SLIDES_DISAGREE = "slides disagree"
    REVIEWERS_DISAGREE = "reviewers disagree"
    SLIDE_FAILED = "a slide failed"


def flag_columns(reasons: Iterable[str]) -> dict[str, Any]:
    """`needs_review` and `reason` of a result. Empty reasons are left out."""
    given = [str(reason) for reason in reasons if reason]
    return {"needs_review": bool(given), "reason": _SEPARATOR.join(given)}


def reasons_of(result: Mapping[str, Any]) -> list[str]:
    return [reason for reason in (result.get("reason") or "").split(_SEPARATOR) if reason]


def flag_counts(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """For a job's metrics: how many results are flagged, and how many for each reason."""
    reasons = Counter(reason for result in results for reason in reasons_of(result))
    return {"needs_review": sum(result["needs_review"] for result in results), "reasons": dict(reasons)}


def is_flagged(result: Mapping[str, Any], reason: Reason) -> bool:
    return any(given.startswith(reason) for given in reasons_of(result))
