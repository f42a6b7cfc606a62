"""Put predictions beside the truth, and refuse those that cannot be scored fairly."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.io.files import as_path
from raypath.io.tables import read_table
from raypath.models.exposure import TRAINED, UNKNOWN, UNSEEN, VALIDATION, Seen
from raypath.recipes.schema import Recipe
from raypath.store.dataset import NOT_CUT, is_output
from raypath.store.labels import Labels, on_same_cores, require_classes, require_overlap
from raypath.store.output import read_run
from raypath.store.patients import Patient, lookalike_notes, lookalikes, may_be_one, patient_names, patient_of
from raypath.words import EXCLUDE, canonical, count, some

Record = dict[str, Any]

MAX_CLASSES = 200
UNKNOWN_EXPOSURE = (
    "of unknown exposure: the model was exported, or its key was not found, so raypath cannot tell whether it learned "
    "from their patients. The scores are fair only if you know that it did not."
)
TUNED_FOLDS = "`run tune` chose the settings on all folds but the first, so the scores are a little too good."


@dataclass(frozen=True)
class Results:
    """The classified cores of a `predict` folder or a table. A table has no recipe, and no hashes of patients.

    A segmenter's slides stand in `cores` too, each with its slide id as `core_id`.
    """

    path: Path
    cores: list[Record]
    recipe: Recipe | None
    seen: Seen | None
    datasets: Sequence[Path]
    flow: str | None
    flows: Sequence[str]
    splits: Path | None  # of the training whose held-out results these are
    failures: Mapping[str, int]  # as `failures_of` counts them


def read_all_results(paths: Sequence[Path]) -> dict[str, list[Results]]:
    """What to score as one, by name. A result with flows gives them all."""
    opened = [read_results(path) for path in dict.fromkeys(paths)]
    if len(opened) == 1 and opened[0].flows:
        opened = [read_results(opened[0].path / "flows" / name) for name in opened[0].flows]
    return group_results(opened, "core")


def group_results(opened: list[Results], noun: str) -> dict[str, list[Results]]:
    """Results with nothing in common are pooled, and those that share most are named. Raises UsageError for others."""
    if len({core["core_id"] for one in opened for core in one.cores}) == sum(len(one.cores) for one in opened):
        return {"all": opened}
    for one, other in combinations(opened, 2):
        shared = {core["core_id"] for core in one.cores} & {core["core_id"] for core in other.cores}
        if 2 * len(shared) < min(len(one.cores), len(other.cores)):
            raise UsageError(
                f"{one.path} and {other.path} share {count(len(shared), noun)} ({some(sorted(shared))}). Results are "
                "pooled if they share none, and compared if they share most. Evaluate these apart."
            )
    for names in (
        [one.flow or one.path.stem for one in opened],
        [one.path.stem for one in opened],
        [f"{one.path.resolve().parent.name}/{one.path.name}" for one in opened],
        [str(one.path) for one in opened],
    ):
        if len(set(names)) == len(opened):
            break
    return {name: [one] for name, one in zip(names, opened, strict=True)}


def read_results(path: Path) -> Results:
    folder = path if path.is_dir() else path.parent if path.name == "cores.csv" and is_output(path.parent) else None
    if folder and (folder / "cv").is_dir() and read_run(folder)["job"] == "train":
        raise UsageError(f"{folder} is a model. Its held-out results are in {folder / 'cv'}: give that folder.")
    run = read_run(folder, "predict") if folder else {}
    cores: dict[str, Record] = {}
    for row in read_table(folder / "cores.csv" if folder else path, "core_id", "predicted", own=bool(folder)):
        if row["predicted"]:
            if not row["core_id"] or row["core_id"] in cores:
                raise UsageError(
                    f"{row.where}: core_id '{row['core_id']}' is empty or stands twice. Give each core one row."
                )
            named = re.fullmatch(r"(.+)_(r\d+c\d+|x\d+)", row["core_id"])
            cores[row["core_id"]] = row.cells | {
                "slide_id": row["slide_id"] or (named[1] if named else ""),
                "predicted": canonical(row["predicted"]),
                "decision": canonical(row["decision"]),
                "needs_review": {"true": True, "false": False}.get(row["needs_review"].lower()),
            }
    if not cores:
        raise UsageError(f"{path} holds no predictions. Check its slides.csv or its predicted column.")
    recipe = Recipe.model_validate(run["recipe"]) if run else None
    seen = seen_by(run, folder) if folder else None
    splits = folder / run["splits"] if folder and "splits" in run else None
    datasets = [as_path(dataset) for dataset in run.get("datasets", [])]
    flow, flows = run.get("flow"), run.get("flows", [])
    return Results(folder or path, list(cores.values()), recipe, seen, datasets, flow, flows, splits, failures_of(run))


def failures_of(run: Mapping[str, Any]) -> dict[str, int]:
    """The slides that a `predict` folder lacks. One that is a part of another job's has no metrics but these."""
    counts = run.get("metrics", run)
    return {"failed_in_predict": counts.get("slides_failed", 0), NOT_CUT: counts.get(NOT_CUT, 0)}


def seen_by(run: Mapping[str, Any], folder: Path) -> Seen | None:
    """Whom the model of a `predict` folder has learned from. A cv/ folder lies in that model's own."""
    if "seen" not in run:
        return None
    trainings = [folder.resolve().parent]
    if (model := run.get("model")) and not model.startswith("models:"):
        trainings.append(Path(run.get("given", {}).get("working_folder", "")) / as_path(model))
    return Seen.from_json(run["seen"], trainings)


def with_truth(
    parts: Sequence[Results], labels: Labels, truth: Path, classes: Sequence[str]
) -> tuple[list[Record], dict[str, int]]:
    """The cores to score, each with its true `label`; and counts of those left out or in doubt. Raises UsageError."""
    where = some(part.path for part in parts)
    predicted: list[Record] = [core | {"seen": part.seen} for part in parts for core in part.cores]
    unpredicted = require_overlap(labels, [core["core_id"] for core in predicted], truth)
    labels = on_same_cores(labels, predicted, truth)
    labelled = [told(core, labels[core["core_id"]]) for core in predicted if core["core_id"] in labels]
    cores = [core for core in labelled if core["label"] != EXCLUDE]
    if not cores:
        raise UsageError(f"{truth}: every core that it shares with {where} is labelled `exclude`.")
    if classes:
        require_classes((core["label"] for core in cores), classes, str(truth))
    else:
        _require_shared_classes(cores, where, truth)
    doubts = refuse_leaks(parts, cores, labels, truth, "core")
    left_out = {
        "excluded": len(labelled) - len(cores),
        "unlabelled": len(predicted) - len(labelled),
        "not_predicted": sum(labels[core_id]["label"] != EXCLUDE for core_id in unpredicted),
    }
    failures = {key: sum(part.failures[key] for part in parts) for key in parts[0].failures}
    return cores, left_out | failures | doubts


def told(result: Record, truth: Mapping[str, Any]) -> Record:
    """A result with what the truth says of it. The result's own spelling of its patient stays."""
    ours = result["patient_id"] if patient_of(result) else None
    own = {"patient_id": ours} if ours and may_be_one(ours, truth.get("patient_id", ours)) else {}
    return {**result, **truth, **own, "patient_was_known": bool(own)}


def refuse_leaks(
    parts: Sequence[Results], cores: list[Record], labels: Labels, truth: Path, noun: str
) -> dict[str, int]:
    """Raises UsageError if the model learned from a patient of `cores`, each of which holds its model's `seen`.

    Returns counts of those in doubt.
    """
    where = some(part.path for part in parts)
    if leaked := [core for core in cores if _was_trained_on(core)]:
        whose = some(dict.fromkeys(core.get("patient_id") or core["slide_id"] for core in leaked))
        raise UsageError(
            f"{where}: found {count(len(leaked), noun)} from patients or slides that the model was trained on "
            f"({whose}), so a score would be too good. Evaluate the model's cv/ folder, if it has one, or predict "
            f"with each {noun}'s patient_id given and leave these out of the truth."
        )
    for part in parts:
        _require_same_patients(part, labels, truth, noun)
    return {
        "used_for_selection": sum(core.get("exposure") == VALIDATION for core in cores),
        "without_patient": sum(core.get("exposure") == UNSEEN and not core.get("patient_id") for core in cores),
        "exposure_unknown": sum(map(_cannot_be_checked, cores)),
    }


def _require_same_patients(results: Results, labels: Labels, truth: Path, noun: str) -> None:
    """The truth may know the patients better than the training did, and show that its folds leaked."""
    for core in results.cores if results.recipe else ():
        ours, theirs = core.get("patient_id"), labels.get(core["core_id"], {}).get("patient_id")
        if ours and theirs and not may_be_one(ours, theirs):
            raise UsageError(
                f"{truth}: {noun} {core['core_id']} belongs to {theirs} there, but to {ours} in {results.path}. "
                "Correct the one that is wrong."
            )
    rows = [told(row, labels.get(row[f"{noun}_id"], {})) | {"fold": row["fold"]} for row in _splits(results)]
    newly_named = {patient_of(row) for row in rows if not row["patient_was_known"]}
    if divided := [name for group, name in _divided(rows).items() if len(group) == 1 or newly_named & set(group)]:
        fix = "giving that table as --labels" if noun == "core" else "on slides tiled with their patient_id"
        raise UsageError(
            f"{results.path}: by {truth}, the model was trained on patients that it is scored on ({some(divided)}), "
            f"since its folds were drawn without them. Train again, {fix}."
        )


def patient_notes(parts: Sequence[Results], scored: Sequence[Record]) -> list[str]:
    """On ids that may be one patient. A training of format 1 may have put such ids in different folds."""
    if divided := [name for part in parts for name in _divided(_splits(part)).values()]:
        return [f"WARNING: ids that may be one patient lie in different folds: {some(divided)}. Train again."]
    return lookalike_notes(scored)


def _divided(splits: Sequence[Record]) -> dict[tuple[Patient, ...], str]:
    """The patients, and the groups who may be one, that lie in several folds; each with its name."""
    names, folds = patient_names(splits), defaultdict(set)
    for row in splits:
        folds[patient_of(row)].add(row["fold"])
    return {
        tuple(group): " = ".join(names[patient] for patient in group)
        for group in [*([patient] for patient in names), *lookalikes(names)]
        if len(set().union(*(folds[patient] for patient in group))) > 1
    }


def _splits(results: Results) -> list[Record]:
    if not results.splits or not results.splits.exists():
        return []
    return [row.cells for row in read_table(results.splits, "fold", own=True)]


def _was_trained_on(core: Record) -> bool:
    if core.get("exposure") == TRAINED:
        return True
    # The truth may name a patient that `predict` was not told of, and so took for a stranger.
    seen: Seen | None = core["seen"]
    if not seen or core.get("exposure") not in (UNSEEN, UNKNOWN) or not patient_of(core):
        return False
    return seen.folds_for(core)[1] not in (UNSEEN, UNKNOWN)


def _cannot_be_checked(core: Record) -> bool:
    if core.get("exposure") == UNSEEN and patient_of(core) and not core["patient_was_known"]:
        return bool(core["seen"] and not core["seen"].key)
    return core.get("exposure") == UNKNOWN


def _require_shared_classes(cores: list[Record], path: str, truth: Path) -> None:
    true, predicted = ({core[column] for core in cores} for column in ("label", "predicted"))
    if (true.isdisjoint(predicted) and len(true) > 1) or len(true | predicted) > MAX_CLASSES:
        raise UsageError(
            f"{path} predicts {some(sorted(predicted))}, but {truth} has {some(sorted(true))}. "
            f"Use the same class names in both, at most {MAX_CLASSES}."
        )
