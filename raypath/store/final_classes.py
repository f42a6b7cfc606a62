"""The class of a core once people have had their say, and the classes of each punch and patient that follow."""

from collections import Counter
from collections.abc import Iterable, Sequence

from raypath.recipes.schema import UNCERTAIN, Recipe
from raypath.store.columns import unpack_columns
from raypath.store.patients import by_patient
from raypath.store.punches import by_punch
from raypath.store.shards import Record
from raypath.store.stains import is_he
from raypath.words import EXCLUDE, canonical

# Where a core's final class comes from.
REVIEWED = "review"
DISPUTED = "disputed"
INPUT = "input"
MODEL = "model"
_TRUST = {REVIEWED: 3, DISPUTED: 3, INPUT: 2, MODEL: 1, None: 0}


def majority(labels: Iterable[str], unknown: int = 0) -> str:
    """The commonest label; `uncertain` on a tie, or if `unknown` more votes could make one."""
    ranked = Counter(labels).most_common(2)
    if not ranked:
        return UNCERTAIN
    leader, votes = ranked[0]
    runner_up_votes = ranked[1][1] if len(ranked) > 1 else 0
    return leader if votes > runner_up_votes + unknown else UNCERTAIN


def class_and_source(core: Record, answers: Sequence[Record]) -> tuple[str | None, str | None]:
    """The class and its source. Reviewers overrule the input's label, which overrules the model."""
    if answers:
        final = majority(answer["label"] for answer in answers)
        return final, DISPUTED if final == UNCERTAIN else REVIEWED
    if core["status"] != "present":
        return None, None
    if core["label"]:
        return core["label"], INPUT
    if core["predicted"]:
        return UNCERTAIN if core["needs_review"] else core["predicted"], MODEL
    return None, None


def with_final_class(core: Record, label_column: str = "label") -> Record:
    """A job's row with the `final_class` and `source` that it has before any review, unless it has them."""
    if "source" in core:
        return core
    label = core.get(label_column)
    if label_column not in core and core.get("columns"):
        label = unpack_columns(core).get(label_column)
    known = {"predicted": None} | core | {"label": canonical(label or "")}
    final_class, source = class_and_source(known, ())
    return core | {"final_class": final_class, "source": source}


def punch_class(sections: Sequence[Record]) -> str | None:
    """The class of a punch, from its present cores with their `final_class`, `source` and `stain`.

    It is `uncertain` if the sections that decide differ: tissue changes with depth, so a vote would mean nothing.
    """
    found = {core["final_class"] for core in _deciding(sections)}
    if not found:
        return EXCLUDE if sections else None
    called = found - {None, UNCERTAIN}
    if len(called) == 1:
        return called.pop()
    return None if found == {None} else UNCERTAIN


def _deciding(sections: Sequence[Record]) -> list[Record]:
    """The sections with the most trusted source. An excluded one says nothing of its punch."""

    def trust(core: Record) -> tuple[int, bool]:
        # Models learn mostly from H&E, so their class of an immunostain counts for less.
        return _TRUST[core["source"]], core["source"] == MODEL and is_he(core.get("stain"))

    usable = [core for core in sections if core["final_class"] != EXCLUDE]
    most = max(map(trust, usable), default=None)
    return [core for core in usable if trust(core) == most]


def foreign_classes(finals: Sequence[Record], recipe: Recipe) -> list[str]:
    """The final classes that the recipe lacks, such as `carcinoma` from a map."""
    found = {core["final_class"] for core in finals if core["status"] == "present"}
    return sorted(found - {None, UNCERTAIN, EXCLUDE, *recipe.classes})


def patients(finals: Sequence[Record], classes: Sequence[str], recipe: Recipe) -> list[Record]:
    """A row for each patient, which counts punches, not sections. The same id in two cohorts is two patients."""
    foreign = foreign_classes(finals, recipe)
    return [_patient_row(cores, classes, foreign, recipe.target) for cores in by_patient(finals).values()]


def _patient_row(cores: Sequence[Record], classes: Sequence[str], foreign: Sequence[str], target: str | None) -> Record:
    """The patient gets a class only if it would keep its majority whatever the uncertain punches turn out to be."""
    present = [core for core in cores if core["status"] == "present"]
    punches = by_punch(present)
    counts = Counter(punch_class(sections) or UNCERTAIN for sections in punches)
    called = [name for name in counts.elements() if name not in (UNCERTAIN, EXCLUDE)]

    row: Record = {"patient_id": cores[0]["patient_id"], "cohort": cores[0]["cohort"] or "", "final_class": None}
    if called or counts[UNCERTAIN]:
        row["final_class"] = majority(called, unknown=counts[UNCERTAIN])
    if target:
        row[f"any_{target}"] = _has_target(punches, target, foreign)
    row["replicates_agree"] = len(set(called)) == 1 if len(called) > 1 else None
    row["cores"] = len(punches)
    for name in (*classes, *foreign, UNCERTAIN, EXCLUDE):
        row[f"cores_{name}"] = counts[name]
    row["reviewed"] = sum(any(core["source"] == REVIEWED for core in sections) for sections in punches)
    row["missing"] = sum(all(core["status"] == "missing" for core in sections) for sections in by_punch(cores))
    row["core_ids"] = " ".join(core["core_id"] for core in present)
    row["sections"] = max(map(len, punches), default=0)
    return row


def _has_target(punches: Sequence[Sequence[Record]], target: str, foreign: Sequence[str]) -> bool | None:
    """One section with the target is enough. None if the target cannot be ruled out."""
    deciding = {core["final_class"] or UNCERTAIN for sections in punches for core in _deciding(sections)}
    if target in deciding:
        return True
    is_overruled = any(core["final_class"] == target for sections in punches for core in sections)
    if not deciding or is_overruled or not deciding.isdisjoint((UNCERTAIN, *foreign)):
        return None
    return False
