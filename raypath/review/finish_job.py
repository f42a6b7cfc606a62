"""The job that the Finish button runs, and where it leaves its model and results."""

from functools import partial
from pathlib import Path
from typing import Any

from raypath.models.bundle import Bundle
from raypath.review.page_job import PageJob, StartJob, slides_done
from raypath.store.output import RUN_FILE, read_run


def start_finishing(start_job: StartJob, dataset: Path, model: Bundle | None) -> PageJob:
    words = ["review", str(dataset), "--finish"]
    if model:
        words += ["--model", str(model.folder)]
    return PageJob(start_job, words, partial(_progress, dataset))


def finished_folders(dataset: Path) -> tuple[Path, Path]:
    """Of the model and of the results."""
    from raypath.tasks.classify.finishing import FINISHED, MODEL_FOLDER, RESULTS_FOLDER

    return dataset / FINISHED / MODEL_FOLDER, dataset / FINISHED / RESULTS_FOLDER


def has_results(dataset: Path) -> bool:
    _, results = finished_folders(dataset)
    return (results / RUN_FILE).is_file()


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
