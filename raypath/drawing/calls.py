"""What a segmented slide is called, in every report and overlay. A flagged one is never called negative."""

from collections.abc import Mapping
from typing import Any

from raypath.words import NEGATIVE, POSITIVE

NEEDS_REVIEW = "needs review"
_NEARLY_ONE = 0.99


def call_of(slide: Mapping[str, Any]) -> str:
    if slide.get("needs_review"):
        return NEEDS_REVIEW
    return POSITIVE if slide["positive"] else NEGATIVE


def call_words(slide: Mapping[str, Any]) -> str:
    """As `call_of`, but a flagged slide on which the model found the target reads "positive, needs review"."""
    if slide["positive"] and slide.get("needs_review"):
        return f"{POSITIVE}, {NEEDS_REVIEW}"
    return call_of(slide)


def call_with_reason(slide: Mapping[str, Any]) -> str:
    return f"{call_words(slide)} ({slide['reason']})" if slide["reason"] else call_words(slide)


def review_words(flagged: int) -> str:
    """How many slides need review, for a headline."""
    return f"1 slide {NEEDS_REVIEW}" if flagged == 1 else f"{flagged:,} slides need review"


def review_sentence(counts: Mapping[str, Any]) -> str:
    """The same with the reasons, from `flag_counts`."""
    if not counts["needs_review"]:
        return "None needs review."
    reasons = ", ".join(f"{reason} ({number:,})" for reason, number in counts["reasons"].items())
    return f"{review_words(counts['needs_review'])}: {reasons}."


def cutoff_text(cutoff: float) -> str:
    """A cut-off for a reader. One just below 1 gets more digits, so that it does not read as 1."""
    return f"{cutoff:.5g}" if cutoff > _NEARLY_ONE else f"{cutoff:.3g}"
