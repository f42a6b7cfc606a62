"""`raypath run evaluate`: predictions against the truth, and several results against each other."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.evaluation.classification import headline, score_cores
from raypath.evaluation.examples import find_images, pick_examples
from raypath.evaluation.expectation import SET_ASIDE, truth_was_expected, without_expectation
from raypath.evaluation.matching import (
    TUNED_FOLDS,
    UNKNOWN_EXPOSURE,
    Results,
    patient_notes,
    read_all_results,
    with_truth,
)
from raypath.evaluation.statistics import coverage_curve, intervals, named_bounds, paired_tests
from raypath.jobs import footprints
from raypath.recipes.load import RecipeSource, Settings, load_recipe
from raypath.recipes.schema import Recipe
from raypath.recipes.unused import require_used
from raypath.reports.evaluation import evaluation_report, table_1, table_2
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.store.columns import SCAN_MARK
from raypath.store.dataset import is_output
from raypath.store.files import PathLike, as_path, digest
from raypath.store.labels import read_labels
from raypath.store.manifest import Inputs, as_paths
from raypath.store.output import METRICS_VERSION, read_run
from raypath.store.shards import Record
from raypath.store.tables import to_csv
from raypath.words import command, count, some

_NOTES = {
    "excluded": "labelled `exclude`, and not scored.",
    "unlabelled": "without a label, and not scored.",
    "not_predicted": "with a label but no prediction, and not scored.",
    "used_for_selection": "from patients that chose the model during training, so the scores may be a little too good.",
    "without_patient": "without a patient_id, so only their slides were checked against the training data.",
    "exposure_unknown": UNKNOWN_EXPOSURE,
}


def run_evaluate(
    results: Inputs,
    out: PathLike,
    *,
    truth: PathLike,
    raters: PathLike | None = None,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Score predicted cores or segmented slides. Results that share them are compared, and others pooled.

    Raises UsageError for results on patients that their model was trained on.
    """
    paths, truth = as_paths(results), as_path(truth)
    where = Destination(out, overwrite, address, tracking_uri)
    folders = [path.parent if path.name == "scores.csv" else path for path in paths]
    if segmented := next(filter(_is_segmented, folders), None):
        from raypath.jobs.evaluate_segments import evaluate_segments

        predicted_with = Recipe.model_validate(read_run(segmented, finished=False)["recipe"])
        reading = load_recipe(recipe or predicted_with, settings).model_copy(update={"task": "segment"})
        unused = require_used("evaluate", reading, recipe, settings, predicted_with)
        outcome = evaluate_segments(folders, truth, as_path(raters) if raters else None, recipe, settings, where)
        return replace(outcome, notes=[*outcome.notes, *unused])
    opened = read_all_results(paths)
    if raters:
        raise UsageError(f"--raters is for segmented slides, but {paths[0]} holds classified cores. Leave it out.")
    first = next(iter(opened.values()))
    chosen = load_recipe(recipe or first[0].recipe or Recipe(name="table"), settings)
    labels = read_labels(truth, chosen.label_column, (core for part in first for core in part.cores))
    as_classifier = chosen.model_copy(update={"task": "classify"})
    unused = require_used("evaluate", as_classifier, recipe, settings, first[0].recipe)
    matched = {name: with_truth(parts, labels, truth, chosen.classes) for name, parts in opened.items()}
    circular = [name for name, (scored, _) in matched.items() if truth_was_expected(scored, chosen.label_column)]
    matched |= {name: (list(map(without_expectation, matched[name][0])), matched[name][1]) for name in circular}
    cores = next(iter(matched.values()))[0]
    fixed = {"results": [str(path.resolve()) for path in paths], "truth": str(truth.resolve())}
    files = footprints.footprint(footprints.of_evaluate(segments=False), [], recipe, *paths, truth)
    with open_job("evaluate", chosen, fixed, where, files) as job:
        job.ids = {core.get("patient_id") or "" for core in cores}
        # Without the ids, which could be guessed from their hash.
        job.begin(fingerprint=digest([(core.get(SCAN_MARK), core["label"]) for core in cores]))
        scores = {name: _score(scored, chosen.classes) | counts for name, (scored, counts) in matched.items()}
        metrics: dict[str, Any] = dict(next(iter(scores.values())))
        job.notes += [f"{count(metrics[key], 'core')} {text}" for key, text in _NOTES.items() if metrics[key]]
        job.notes += [*unused, *patient_notes(first, cores), *([SET_ASIDE] if circular else [])]
        if never := [name for name, one in metrics["classes"].items() if not one["tp"] + one["fn"]]:
            job.notes.append(f"Predicted, but never the truth: {some(never)}. If that is another spelling, correct it.")
        if tuned := bool(chosen.tuned_on and first[0].splits):
            job.notes.append(TUNED_FOLDS)
        job.metrics = headline(metrics) | {"intervals": named_bounds(metrics["intervals"])}
        job.output.write("table1.csv", to_csv(table_1(scores)))
        if len(scores) > 1:
            classes = sorted({core["label"] for scored, _ in matched.values() for core in scored})
            tests = paired_tests({name: scored for name, (scored, _) in matched.items()}, classes)
            metrics |= {"results": scores, "paired_tests": tests}
            job.metrics["results"] = {name: one["balanced_accuracy"] for name, one in scores.items()}
            job.output.write("table2.csv", to_csv(table_2(tests)))
        job.output.write("metrics.json", json.dumps({"format_version": METRICS_VERSION, **metrics}, indent=1))
        report = evaluation_report(metrics, _examples(cores, first, truth), tuned)
        return job.finish(report, command("ui", out), per_second=["cores"])


def _is_segmented(folder: Path) -> bool:
    run = read_run(folder, finished=False) if is_output(folder) else {}
    return run.get("job") == "predict" and run["recipe"].get("task") == "segment"


def _score(cores: Sequence[Record], classes: Sequence[str]) -> dict[str, Any]:
    def score(some: Sequence[Record]) -> dict[str, Any]:
        scores = score_cores(some, classes)
        return scores | {"intervals": intervals(some, scores["confusion"]["classes"])}

    cohorts = sorted({core["cohort"] for core in cores if core.get("cohort")})
    by_cohort = {name: score([core for core in cores if core.get("cohort") == name]) for name in cohorts}
    return score(cores) | {"coverage_curve": coverage_curve(cores), "cohorts": by_cohort}


def _examples(cores: Sequence[Record], parts: Sequence[Results], truth: Path) -> dict[tuple[str, str], list]:
    cells = pick_examples(cores)
    datasets = [*(folder for part in parts for folder in part.datasets), *([truth] if is_output(truth) else [])]
    wanted = [core for picked in cells.values() for core in picked]
    images = find_images(wanted, list(dict.fromkeys(datasets)), [part.path for part in parts if part.recipe])
    return {
        cell: [(core["core_id"], images[core["core_id"]]) for core in picked if core["core_id"] in images]
        for cell, picked in cells.items()
    }
