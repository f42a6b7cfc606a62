"""Where finishing a dataset's teaching leaves its model and results, and whether those still fit the dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raypath.store.output import RUN_FILE

FINISHED = "finished"  # in a dataset, the folder that has the next two unless another is chosen
MODEL_FOLDER = "model"
RESULTS_FOLDER = "results"
TAUGHT = "taught"  # in the run.json of both, the key of the facts of the teaching


def finished_folders(dataset: Path) -> tuple[Path, Path]:
    """Of the model and of the results."""
    return dataset / FINISHED / MODEL_FOLDER, dataset / FINISHED / RESULTS_FOLDER


def has_results(dataset: Path) -> bool:
    _, results = finished_folders(dataset)
    return (results / RUN_FILE).is_file()


def is_outdated(results_run: Mapping[str, Any], dataset_run: Mapping[str, Any]) -> bool:
    """Whether the dataset's cores or patients have changed since these results were finished."""
    return TAUGHT in results_run and results_run[TAUGHT]["dataset_fingerprint"] != dataset_run["fingerprint"]
