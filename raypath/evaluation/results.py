"""Read the results that `evaluate` is given, and decide which to pool and which to compare."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.evaluation.identity import Identity
from raypath.io.files import as_path
from raypath.io.tables import Row, read_table
from raypath.models.exposure import Seen
from raypath.recipes.schema import Recipe
from raypath.store.dataset import NOT_CUT, is_output
from raypath.store.output import model_of, read_run
from raypath.store.shards import Record
from raypath.words import canonical, count, some

_CORE_ID = re.compile(r"(?P<slide_id>.+)_(r\d+c\d+|x\d+)")
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Result:
    """What a model said of one core or slide. `row` is all that its table holds, the user's own columns included.

    `exposure` says how much the model had seen of the patient. A table made by another program has none.
    """

    identity: Identity
    exposure: str | None
    row: Record

    @classmethod
    def of(cls, row: Record) -> "Result":
        return cls(Identity.of(row), row.get("exposure"), row)


@dataclass(frozen=True)
class Results:
    """The results in one `predict` folder or one table. A table has only a path and samples."""

    path: Path
    samples: Sequence[Result]
    recipe: Recipe | None = None
    seen: Seen | None = None  # whom the model has learned from
    datasets: Sequence[Path] = ()  # that were predicted
    flow: str | None = None
    flows: Sequence[str] = ()  # whose own results lie in flows/
    splits: Path | None = None  # of the training whose held-out results these are
    failed_in_predict: int = 0  # slides
    not_cut: int = 0  # slides that had failed when the datasets were made

    @classmethod
    def of_run(cls, folder: Path, run: Mapping[str, Any], samples: Sequence[Result]) -> "Results":
        """`run` is the run.json of the `predict` folder."""
        counts = run.get("metrics", run)  # a part of another job's folder, such as cv/, has its counts at the top
        splits = run.get("splits")
        return cls(
            path=folder,
            samples=samples,
            recipe=Recipe.model_validate(run["recipe"]),
            seen=_seen_by(run, folder),
            datasets=[as_path(dataset) for dataset in run.get("datasets", [])],
            flow=run.get("flow"),
            flows=run.get("flows", []),
            splits=folder / splits if splits else None,
            failed_in_predict=counts.get("slides_failed", 0),
            not_cut=counts.get(NOT_CUT, 0),
        )

    @property
    def sample_ids(self) -> set[str]:
        return {result.identity.sample_id for result in self.samples}

    @property
    def is_tuned(self) -> bool:
        """Whether these are the held-out results of a training whose settings came from `run tune`."""
        return bool(self.recipe and self.recipe.tuned_on and self.splits)


def _seen_by(run: Mapping[str, Any], folder: Path) -> Seen | None:
    """Whom the model of a `predict` folder has learned from."""
    if "seen" not in run:
        return None
    # The key to the hashes may lie in the model's folder, which is the parent of cv/, or the one that the run names.
    model_folders = [folder.resolve().parent]
    model = model_of(run)
    if model and not model.startswith("models:"):
        model_folders.append(as_path(model))
    return Seen.from_json(run["seen"], model_folders)


def read_all_results(paths: Sequence[Path]) -> dict[str, list[Results]]:
    """Classified cores, grouped by `group_results`. A single folder that has flows stands for all of those."""
    opened = [read_results(path) for path in dict.fromkeys(paths)]
    first = opened[0]
    if len(opened) == 1 and first.flows:
        opened = [read_results(first.path / "flows" / name) for name in first.flows]
    return group_results(opened, "core")


def group_results(opened: list[Results], noun: str) -> dict[str, list[Results]]:
    """By name, the results to score together.

    Those that share no sample are pooled under the name `all`. Those that share most are compared, each under its own
    name. Raises UsageError for anything between.
    """
    every_id = set().union(*(results.sample_ids for results in opened))
    if len(every_id) == sum(len(results.samples) for results in opened):
        return {"all": opened}
    for first, second in combinations(opened, 2):
        shared = first.sample_ids & second.sample_ids
        if 2 * len(shared) < min(len(first.samples), len(second.samples)):
            raise UsageError(
                f"{first.path} and {second.path} share {count(len(shared), noun)} ({some(sorted(shared))}). Results "
                "are pooled if they share none, and compared if they share most. Evaluate these two one at a time."
            )
    return {name: [results] for name, results in zip(_distinct_names(opened), opened, strict=True)}


def _distinct_names(opened: Sequence[Results]) -> list[str]:
    """The shortest kind of name that tells all these results apart."""
    paths = [results.path for results in opened]
    by_flow = [results.flow or results.path.stem for results in opened]
    by_name = [path.stem for path in paths]
    with_parent = [f"{path.resolve().parent.name}/{path.name}" for path in paths]
    for names in (by_flow, by_name, with_parent):
        if len(set(names)) == len(names):
            return names
    return [str(path) for path in paths]


def read_results(path: Path) -> Results:
    """The classified cores of a `predict` folder, of its cores.csv, or of any other table. Raises UsageError."""
    if path.is_dir():
        folder = path
    elif path.name == "cores.csv" and is_output(path.parent):
        folder = path.parent
    else:
        return Results(path, _read_cores(path, path, own=False))
    if (folder / "cv").is_dir() and read_run(folder)["job"] == "train":
        raise UsageError(f"{folder} is a model. Its held-out results are in {folder / 'cv'}: give that folder.")
    run = read_run(folder, "predict")
    return Results.of_run(folder, run, _read_cores(folder / "cores.csv", path, own=True))


def _read_cores(table: Path, given: Path, own: bool) -> list[Result]:
    """The cores that have a prediction. `given` is the path as the user gave it, and `own` that raypath wrote it."""
    cores: dict[str, Result] = {}
    for row in read_table(table, "core_id", "predicted", own=own):
        if not row["predicted"]:
            continue
        core_id = row["core_id"]
        if not core_id or core_id in cores:
            raise UsageError(f"{row.where}: core_id '{core_id}' is empty or stands twice. Give each core one row.")
        tidied = {
            "slide_id": _slide_id(row),
            "predicted": canonical(row["predicted"]),
            "decision": canonical(row["decision"]),
            "needs_review": _BOOLEANS.get(row["needs_review"].lower()),
        }
        cores[core_id] = Result.of(row.cells | tidied)
    if not cores:
        raise UsageError(f"{given} holds no predictions. Check its slides.csv or its predicted column.")
    return list(cores.values())


def _slide_id(row: Row) -> str:
    """From its own column, or else from a core id such as `slide_r01c02`. Empty if neither tells."""
    if row["slide_id"]:
        return row["slide_id"]
    parts = _CORE_ID.fullmatch(row["core_id"])
    return parts["slide_id"] if parts else ""
