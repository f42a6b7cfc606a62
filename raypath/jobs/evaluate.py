"""`raypath run evaluate`: predictions against the truth, and several results against each other."""

import json
from dataclasses import replace

from raypath.io.files import PathLike, as_path
from raypath.io.tables import to_csv
from raypath.recipes.load import RecipeSource, Settings
from raypath.reports.comparison import paired_table
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.store.manifest import Inputs, as_paths
from raypath.store.output import METRICS_VERSION
from raypath.tasks import footprints
from raypath.tasks.lookup import evaluator_of
from raypath.tasks.task import EvaluateOptions
from raypath.words import command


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
    """Score predictions or markers. Results that share their samples are compared, and others are pooled.

    Raises UsageError for results on patients that their model was trained on.
    """
    raters_path = as_path(raters) if raters else None
    options = EvaluateOptions(as_paths(results), as_path(truth), raters_path, recipe, settings)
    evaluator = evaluator_of(options.results)
    evaluation = evaluator.evaluation(options)

    fixed = {"results": [str(path.resolve()) for path in evaluation.results], "truth": str(options.truth.resolve())}
    writes = footprints.of_evaluate(evaluation.writes)
    files = footprints.footprint(writes, evaluation.sources, recipe, *evaluation.results, truth, raters)
    where = Destination(out, overwrite, address, tracking_uri)
    with open_job("evaluate", evaluation.recipe, fixed, where, files) as job:
        job.ids = evaluation.ids
        job.begin(fingerprint=evaluation.fingerprint)

        by_result = evaluation.score(job)
        metrics = next(iter(by_result.values()))  # the first result's stand at the top of metrics.json
        tests = None
        if len(by_result) > 1:
            tests = evaluation.paired_tests()
            metrics = metrics | {"results": by_result, "paired_tests": tests.to_json()}
            job.output.write("table2.csv", to_csv(paired_table(tests)))
        metrics = evaluation.write_files(job, metrics)

        # The file, MLflow and the report's headline all show these same numbers.
        job.output.write("metrics.json", json.dumps({"format_version": METRICS_VERSION, **metrics}, indent=1))
        job.metrics = evaluation.headline(metrics)
        report = replace(evaluation.report(job, metrics, tests), describe=evaluator.methods)
        return job.finish(report, command("ui", out), per_second=[f"{evaluator.noun}s"])
