"""Keep a core's `expected_label` out of the scores where it is the truth too.

A decision is `uncertain`, and its core flagged, wherever the class is not the expected one. Against that same label,
every decision would be right and every error flagged, however poor the model.
"""

from collections.abc import Sequence

from raypath.recipes.schema import UNCERTAIN
from raypath.store.flags import Reason, flag_columns, is_flagged, reasons_of
from raypath.store.shards import Record
from raypath.words import canonical

SET_ASIDE = (
    "The labels are the expected_label, which decisions and flags also use. "
    "They were scored as they would be without it."
)


def truth_was_expected(cores: Sequence[Record], label_column: str) -> bool:
    """Labels that never differ from the expected ones cannot be told from a copy of them."""
    pairs = [(canonical(core["expected_label"]), core["label"]) for core in cores if core.get("expected_label")]
    return bool(pairs) and (label_column == "expected_label" or all(expected == label for expected, label in pairs))


def without_expectation(core: Record) -> Record:
    """The core with the decision and the flag that the model gives it unaided."""
    if not core.get("expected_label") or core.get("decision") != UNCERTAIN:
        return core
    if is_flagged(core, Reason.TIE):
        return core
    flags = flag_columns(reason for reason in reasons_of(core) if not reason.startswith(Reason.EXPECTED))
    flags["needs_review"] = core.get("needs_review") and flags["needs_review"]  # a table from elsewhere has no flags
    return core | {"decision": core["predicted"]} | flags
