"""The commands that train a segmenter on the export of its corrections."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from raypath.io.files import is_remote
from raypath.review.resume import RECIPE_FILE
from raypath.store.dataset import training_datasets
from raypath.store.output import finished_run, model_of
from raypath.store.review_log import REVIEW, results_corrected_by
from raypath.words import command

MANIFEST = "manifest.csv"


def loop_commands(results: Path, run: dict[str, Any]) -> list[str]:
    """`run tile` and `run train`, into new folders. `run` is the run.json of `results`."""
    export = results / REVIEW
    tiles, _ = _new_folders(results, run)
    tiling = command("run", "tile", export / MANIFEST, "--recipe", export / RECIPE_FILE, "--out", tiles)
    return [tiling, _training(results, run, tiles)]


def training_command(annotations: Iterable[Path], tiles: Path) -> str | None:
    """For a dataset that was cut with these annotation files. None unless they are one review's export."""
    corrected = {results_corrected_by(file) for file in annotations}
    results = corrected.pop() if len(corrected) == 1 else None
    if results is None or is_remote(results):
        return None
    run = finished_run(results)
    return _training(results, run, tiles) if run else None


def _training(results: Path, run: dict[str, Any], tiles: Path) -> str:
    model = str(results.parent if _is_of_training(run) else model_of(run))
    _, trained = _new_folders(results, run, tiles)
    return command("run", "train", *_datasets_of(model), tiles, "--model", model, "--out", trained)


def _is_of_training(run: dict[str, Any]) -> bool:
    """Whether the results are a model's cv/."""
    return "model" not in run


def _datasets_of(model: str) -> list[Path]:
    """Those that it learned from, where they are still on this machine. With them it gains more from corrections."""
    return [] if ":/" in model else training_datasets(Path(model), "tile", local_only=True)


def _new_folders(results: Path, run: dict[str, Any], own_tiles: Path | None = None) -> tuple[Path, Path]:
    """For the tiles and the model of a round of corrections, so that the commands replace no earlier round."""
    beside = results.parent if _is_of_training(run) else results
    for number in itertools.count(1):
        tiles = beside.with_name(f"corrected-tiles-{number}")
        model = beside.with_name(f"corrected-model-{number}")
        are_tiles_free = tiles == own_tiles or not tiles.exists()
        if are_tiles_free and not model.exists():
            break
    return tiles, model
