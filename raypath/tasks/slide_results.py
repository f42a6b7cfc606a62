"""Results that have a row and a heatmap for each slide."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from raypath.errors import UsageError
from raypath.io.files import as_path, file_name
from raypath.io.tables import to_csv
from raypath.recipes.schema import Recipe
from raypath.store.columns import unpack_columns
from raypath.store.heatmaps import HEATMAPS, Heatmap
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import Output, read_run
from raypath.store.schemas import HEATMAP_COLUMNS
from raypath.store.shards import Record


@dataclass(frozen=True)
class SlideResults:
    """A finished `predict` folder of whole slides. `slides` has the stored rows of those that did not fail."""

    folder: Path
    run: dict[str, Any]
    recipe: Recipe
    slides: list[Record]

    def heatmap(self, slide: Record, kind: str = HEATMAPS) -> Heatmap:
        """A class's probability on the slide. A segmenter's `disagreement` is its standard deviation over members."""
        values = self.picture(f"{kind}/{file_name(slide['slide_id'])}.png")
        return Heatmap.placed(values, slide)

    def picture(self, name: str) -> np.ndarray:
        """The values of one of the results' PNG files. Raises UsageError."""
        path = self.folder / name
        values = None
        if path.is_file():
            stored = np.frombuffer(path.read_bytes(), np.uint8)
            if stored.size:  # OpenCV raises its own error on an empty file
                values = cv2.imdecode(stored, cv2.IMREAD_UNCHANGED)
        if values is None:
            raise UsageError(f"{path} is missing or damaged. Restore it, or predict again into another --out.")
        return values

    def source(self, slide: Record) -> Source:
        """The slide's file, to be opened at the resolution that it was predicted at."""
        mpp = slide["slide_mpp"] if slide["scale_x"] == slide["scale_y"] else None
        return Source(slide["slide_id"], as_path(slide["path"]), mpp, columns=unpack_columns(slide))


def open_slide_results(folder: Path, task: str, what: str) -> SlideResults:
    """Raises UsageError unless the folder holds the whole results of that task, which are `what`."""
    run = read_run(folder, "predict")
    recipe = Recipe.model_validate(run["recipe"])
    if recipe.task != task:
        raise UsageError(f"{folder} holds results of the task {recipe.task}, not {what}. Give results of one kind.")
    ledger = Ledger(folder)
    if not ledger.units or ledger.damaged():
        raise UsageError(f"{folder} is incomplete. Copy it again with its .raypath folder, or predict again.")
    return SlideResults(folder, run, recipe, sorted(ledger.rows(), key=lambda slide: slide["slide_id"]))


def write_frames(output: Output, slides: Sequence[Record]) -> None:
    """Write the table of where each heatmap lies."""
    frame_columns = ["slide_id", *HEATMAP_COLUMNS.names]
    frames = [{name: slide[name] for name in frame_columns} for slide in slides]
    output.write(f"{HEATMAPS}/frames.csv", to_csv(frames, frame_columns))
