"""Write core results: those of the chosen flow, and those of every other flow that ran."""

import json
from collections.abc import Sequence
from typing import Any

from raypath.inference.ensemble import by_flow
from raypath.jobs.problems import with_problems
from raypath.recipes.schema import Recipe
from raypath.reports.failures import NOT_CUT
from raypath.reports.page import Report, render
from raypath.reports.predictions import prediction_report
from raypath.runtime.job import Job
from raypath.store.output import FORMAT_VERSION, RUN_FILE
from raypath.store.results import write_cores
from raypath.store.shards import Record

_INHERITED = ("started", "recipe", "versions", "mlflow", "fingerprint", "datasets", "seen", "cutoffs")


def write_results(
    job: Job, cores: Sequence[Record], recipe: Recipe, folder: str = "", used_for_selection: bool = False
) -> None:
    flows = by_flow(cores)
    folders = {folder: (recipe.default_flow, cores)} | {
        f"{folder}flows/{name}/": (name, rows) for name, rows in flows.items()
    }
    for path, (flow, rows) in folders.items():
        write_cores(job.output, rows, recipe, path)
        facts = {"flow": flow, "flows": list(flows) if path == folder else [], "used_for_selection": used_for_selection}
        if not path:
            job.run |= facts
        else:
            write_part(job, path, prediction_report(rows, recipe.classes), facts)


def write_part(job: Job, path: str, report: Report, facts: dict[str, Any]) -> None:
    """Make a folder below the job's own a whole `predict` output."""
    report = with_problems(report, job)
    run = {"format_version": FORMAT_VERSION, "job": "predict", "state": "finished", "summary": report.finding}
    run |= {key: job.run[key] for key in _INHERITED if key in job.run} | facts
    run |= {key: job.metrics[key] for key in ("slides_failed", NOT_CUT) if key in job.metrics}
    run |= {"settings": {"part_of": job.run["job"]}}
    run |= {"splits": f"{'../' * path.count('/')}splits.csv"} if job.run["job"] == "train" else {}
    for name, content in report.plot_files().items():
        job.output.write(path + name, content)
    job.output.write(f"{path}report.html", render(report, run, []))
    job.output.write(f"{path}{RUN_FILE}", json.dumps(run, indent=1))
