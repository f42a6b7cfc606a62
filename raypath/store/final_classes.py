"""The class of a core once people have had their say, and the class of each patient that follows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from raypath.recipes.schema import UNCERTAIN, Recipe
from raypath.store.patients import patient_of
from raypath.store.shards import Record
from raypath.words import EXCLUDE

# Where a core's final class comes from.
REVIEWED = "review"
DISPUTED = "disputed"
INPUT = "input"
MODEL = "model"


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


def foreign_classes(finals: Sequence[Record], recipe: Recipe) -> list[str]:
    """The final classes that the recipe lacks, such as `carcinoma` from a map."""
    found = {core["final_class"] for core in finals if core["status"] == "present"}
    return sorted(found - {None, UNCERTAIN, EXCLUDE, *recipe.classes})


def patients(finals: Sequence[Record], classes: Sequence[str], recipe: Recipe) -> list[Record]:
    """A row for each patient. The same id in two cohorts is two patients."""
    foreign = foreign_classes(finals, recipe)
    by_patient = defaultdict(list)
    for core in finals:
        patient = patient_of(core)
        if patient:
            by_patient[patient.cohort, patient.id].append(core)
    return [_patient_row(by_patient[key], classes, foreign, recipe.target) for key in sorted(by_patient)]


def _patient_row(cores: Sequence[Record], classes: Sequence[str], foreign: Sequence[str], target: str | None) -> Record:
    """The patient gets a class only if it would keep its majority whatever the uncertain cores turn out to be."""
    present = [core for core in cores if core["status"] == "present"]
    counts = Counter(core["final_class"] or UNCERTAIN for core in present)
    called = [name for name in counts.elements() if name not in (UNCERTAIN, EXCLUDE)]

    row: Record = {"patient_id": cores[0]["patient_id"], "cohort": cores[0]["cohort"] or "", "final_class": None}
    if called or counts[UNCERTAIN]:
        row["final_class"] = majority(called, unknown=counts[UNCERTAIN])
    if target:
        if counts[target]:
            row[f"any_{target}"] = True
        elif not called or any(counts[name] for name in (UNCERTAIN, *foreign)):
            row[f"any_{target}"] = None  # the target cannot be ruled out
        else:
            row[f"any_{target}"] = False
    row["replicates_agree"] = len(set(called)) == 1 if len(called) > 1 else None
    row["cores"] = len(present)
    for name in (*classes, *foreign, UNCERTAIN, EXCLUDE):
        row[f"cores_{name}"] = counts[name]
    row["reviewed"] = sum(core["source"] == REVIEWED for core in present)
    row["missing"] = sum(core["status"] == "missing" for core in cores)
    row["core_ids"] = " ".join(core["core_id"] for core in present)
    return row
