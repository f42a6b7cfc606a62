"""The job that the Finish button runs, and where it leaves its model and results."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError
from raypath.io.files import as_path
from raypath.models.bundle import Bundle
from raypath.review.page_job import PageJob, StartJob, slides_done
from raypath.review.results import Results
from raypath.store.finished import TAUGHT, finished_folders, has_results, is_outdated
from raypath.store.output import read_run


def start_finishing(start_job: StartJob, dataset: Path, model: Bundle | None) -> PageJob:
    words = ["review", str(dataset), "--finish"]
    if model:
        words += ["--model", str(model.folder)]
    return PageJob(start_job, words, partial(_progress, dataset))


def outdated_notes(results: Results) -> list[str]:
    """In the review of a dataset or of its finished results, a note if those no longer fit together."""
    if TAUGHT in results.run:
        dataset, finished = as_path(results.run["datasets"][0]), results.folder
    else:
        dataset, (_, finished) = results.folder, finished_folders(results.folder)
    with suppress(RaypathError, OSError):  # nothing was finished, a job is running, or the dataset has moved
        if is_outdated(read_run(finished), read_run(dataset)):
            return [
                f"The cores or patients of {dataset} have changed since {finished} was made. "
                "Go on teaching, and press Finish again."
            ]
    return []


def outcome(dataset: Path) -> dict[str, Any]:
    """What the last finishing made, for the page. Raises UsageError if that is not there."""
    model, results = finished_folders(dataset)
    run = read_run(results)
    return {
        "summary": run["summary"],
        "notes": run.get("notes", []),
        "results": str(results),
        "model": str(model),
        "model_uri": read_run(model).get("model_uri"),
    }


def _progress(dataset: Path) -> dict[str, Any]:
    _, results = finished_folders(dataset)
    return slides_done(results) if has_results(dataset) else {}
