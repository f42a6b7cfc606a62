"""The class under which a core's score counts for its patient: the one rule for the job, its model and the review."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from raypath.store.final_classes import MODEL, class_and_source, punch_class
from raypath.store.punches import by_punch
from raypath.store.shards import Record
from raypath.tasks.ihc.tumor import Evidence
from raypath.words import EXCLUDE

# Where a class comes from, besides the sources of a core's final class.
_OTHER_SECTION = "other section"
_MAP = "map"

Answers = Mapping[str, Sequence[Record]]  # reviewers', by core id


class Tissue(NamedTuple):
    """Both are None where nothing gives a class."""

    name: str | None = None
    source: str | None = None

    def as_columns(self) -> Record:
        return {"tissue_class": self.name, "tissue_class_source": self.source}


def with_tissue_classes(cores: Sequence[Record]) -> list[Record]:
    """The job's rows with the TISSUE_COLUMNS that they have before any review."""
    tissues: dict[str, Tissue] = {}
    for sections in by_punch(cores):
        tissues |= tissues_of_punch(sections, {})
    return [core | tissues[core["core_id"]].as_columns() for core in cores]


def tissues_of_punch(sections: Sequence[Record], answers: Answers) -> dict[str, Tissue]:
    """By core id, for the job's rows of one punch. People come before the job's model, and that before the map."""
    by_people = stated_tissues(sections, answers)
    expected = next((core["expected_label"] for core in sections if core["expected_label"]), None)
    found = {}
    for core in sections:
        by_model = None if core["tumor_by"] == Evidence.MAP else core["final_class"]
        candidates = [
            by_people[core["core_id"]],
            Tissue(by_model, MODEL),
            Tissue(core["expected_label"] or expected, _MAP),
        ]
        found[core["core_id"]] = next((tissue for tissue in candidates if tissue.name), Tissue())
    return found


def stated_tissues(sections: Sequence[Record], answers: Answers) -> dict[str, Tissue]:
    """By core id: what a reviewer or the input's label says of the core, or else of its punch's other sections."""
    own = {core["core_id"]: _own_tissue(core, answers.get(core["core_id"], ())) for core in sections}
    present = {core["core_id"]: own[core["core_id"]] for core in sections if core["status"] == "present"}
    # A section is excluded for a fault of its own, such as a fold, which says nothing of the others.
    usable = [{"final_class": name, "source": source} for name, source in present.values() if name != EXCLUDE]
    of_punch = punch_class(usable)
    if not of_punch:
        return own
    return own | {core_id: Tissue(of_punch, _OTHER_SECTION) for core_id, tissue in present.items() if not tissue.name}


def _own_tissue(core: Record, answers: Sequence[Record]) -> Tissue:
    votes = [answer for answer in answers if answer["label"]]
    return Tissue(*class_and_source(core | {"predicted": None}, votes))
