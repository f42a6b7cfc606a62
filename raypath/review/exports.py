"""Tables of reviewed cores: labels to train and score on, each core's final class, and each patient's."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from raypath.io.tables import to_csv
from raypath.recipes.schema import UNCERTAIN, Recipe
from raypath.review.cores import Cores
from raypath.review.map_files import MapFile
from raypath.review.verdicts import Verdicts, majority
from raypath.store.columns import SCAN_MARK
from raypath.store.patients import patient_of
from raypath.store.shards import Record
from raypath.words import EXCLUDE, count, some

REVIEWED, DISPUTED, INPUT, MODEL = "review", "disputed", "input", "model"
_PLACE = ("core_id", "slide_id", "patient_id", "cohort", "row", "column", "map_row", "map_column", "x", "y", "status")
# The last three show whether an id still means the core that was labelled.
_OF_LABELS = ("patient_id", "cohort", "source", "x", "y", SCAN_MARK)
_REFUSED = ("core_id", "reviewer", "time", "answer", "comment", "x", "y", "cause")


def final_classes(cores: Cores, verdicts: Verdicts) -> list[Record]:
    """A row for each position. It has no column `label` or `predicted`, so no job takes it for truth or a result."""
    answers, rows = verdicts.answers(), []
    for core in cores.rows.values():
        said = answers.get(core["core_id"], [])
        given = [one for one in said if one["label"]]
        final, source = _final(core, given)
        rows.append(
            {name: core[name] for name in _PLACE}
            | {SCAN_MARK: cores.scan_mark(core)}
            | {"final_class": final, "source": source, "model_class": core["predicted"], "reason": core["reason"]}
            | {
                "answers": "; ".join(f"{one['reviewer']}: {one['label']}" for one in given),
                "comments": "; ".join(f"{one['reviewer']}: {one['comment']}" for one in said if one["comment"]),
                "answered": max((one["time"] for one in given), default=None),
                "accepted_with_page": all(one["how"] == "page" for one in given) if given else None,
            }
        )
    return rows


def _final(core: Record, answers: Sequence[Record]) -> tuple[str | None, str | None]:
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


def labels(finals: Sequence[Record], recipe: Recipe) -> str:
    """Only what people said. A disputed core is excluded, or `train` would fall back on the dataset's label."""
    columns = list(dict.fromkeys(["label", recipe.label_column]))
    rows = [
        {name: core[name] for name in ("core_id", *_OF_LABELS)}
        | dict.fromkeys(columns, EXCLUDE if core["source"] == DISPUTED else core["final_class"])
        for core in finals
        if core["source"] in (REVIEWED, DISPUTED, INPUT)
    ]
    return to_csv(rows, ["core_id", *columns, *_OF_LABELS])


def foreign_classes(finals: Sequence[Record], recipe: Recipe) -> list[str]:
    """The final classes that the recipe lacks, such as `carcinoma` from a map."""
    found = {core["final_class"] for core in finals if core["status"] == "present"}
    return sorted(found - {None, UNCERTAIN, EXCLUDE, *recipe.classes})


def patients(finals: Sequence[Record], classes: Sequence[str], recipe: Recipe) -> list[Record]:
    """One id in two cohorts is two patients. A majority must hold whatever the cores without a class are."""
    target, foreign = recipe.target, foreign_classes(finals, recipe)
    groups = defaultdict(list)
    for core in finals:
        if patient := patient_of(core):
            groups[patient.cohort, patient.id].append(core)
    rows = []
    for _, own in sorted(groups.items()):
        counts = Counter(core["final_class"] or UNCERTAIN for core in own if core["status"] == "present")
        called = [name for name in counts.elements() if name not in (UNCERTAIN, EXCLUDE)]
        row: Record = {"patient_id": own[0]["patient_id"], "cohort": own[0]["cohort"] or ""}
        row["final_class"] = majority(called, counts[UNCERTAIN]) if called or counts[UNCERTAIN] else None
        if target:
            may_have = not called or any(counts[name] for name in (UNCERTAIN, *foreign))
            row[f"any_{target}"] = True if counts[target] else None if may_have else False
        row |= {"replicates_agree": len(set(called)) == 1 if len(called) > 1 else None, "cores": counts.total()}
        row |= {f"cores_{name}": counts[name] for name in (*classes, *foreign, UNCERTAIN, EXCLUDE)}
        row |= {"reviewed": sum(core["source"] == REVIEWED and core["status"] == "present" for core in own)}
        row |= {"missing": sum(core["status"] == "missing" for core in own)}
        rows.append(row | {"core_ids": " ".join(core["core_id"] for core in own if core["status"] == "present")})
    return rows


def export_cores(
    cores: Cores, verdicts: Verdicts, recipe: Recipe, maps: Mapping[str, MapFile]
) -> tuple[dict[str, bytes | str | None], str]:
    """The content of each file, None for one that does not apply; and a summary."""
    from raypath.review.workbook import map_workbook

    finals = final_classes(cores, verdicts)
    people = patients(finals, cores.classes, recipe)
    refused = [{name: one["label" if name == "answer" else name] for name in _REFUSED} for one in verdicts.refused()]
    files: dict[str, bytes | str | None] = {
        "labels.csv": labels(finals, recipe),
        "map.xlsx": map_workbook(finals, cores.classes, maps) if any(core["row"] for core in finals) else None,
        "patients.csv": to_csv(people) if people else None,
        "final.csv": to_csv(finals),
        "refused.csv": to_csv(refused) if refused else None,
    }
    summary = _summary(finals)
    if people and recipe.target and (foreign := foreign_classes(finals, recipe)):
        summary += (
            f" The recipe has no class {some(foreign)}, which may or may not be {recipe.target}: "
            f"any_{recipe.target} is empty where that matters. Give those cores one of the recipe's classes."
        )
    return files, summary


def _summary(finals: Sequence[Record]) -> str:
    """Counts as the page does: controls are in no queue, so they are told apart."""
    sources = Counter(core["source"] for core in finals if core["status"] == "present")
    summary = f"{sources[REVIEWED]:,} of {count(sources.total(), 'core')} reviewed."
    if sources[DISPUTED]:
        summary += f" Reviewers are split on {sources[DISPUTED]:,} more, which labels.csv excludes."
    if controls := sum(core["status"] == "control" and bool(core["answers"]) for core in finals):
        summary += f" Also answered: {count(controls, 'control')}."
    if sources[MODEL]:
        summary += f" labels.csv leaves out the {sources[MODEL]:,} that only the model has seen."
    return summary
