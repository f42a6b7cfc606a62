"""Results in a folder below a job's own, such as a training's cv/."""

import json
from typing import Any

from raypath.reports.page import Report, render
from raypath.runtime.job import Job
from raypath.store.dataset import NOT_CUT
from raypath.store.output import FORMAT_VERSION, RUN_FILE
from raypath.tasks.problems import with_problems

_INHERITED = ("started", "recipe", "versions", "mlflow", "fingerprint", "datasets", "seen", "cutoffs")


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
