"""The results of a segmenter: tables, and a heatmap for each slide."""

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
from raypath.store.columns import unpack_columns, with_columns
from raypath.store.heatmaps import Heatmap
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import Output, read_run
from raypath.store.schemas import HEATMAP_COLUMNS, MEMBER_COLUMNS, REGION_COLUMNS, SCORE_COLUMNS
from raypath.store.shards import Record


@dataclass(frozen=True)
class Segments:
    """A finished `predict` folder of a segmenter. `slides` are rows of `SEGMENTS`, for those that did not fail."""

    folder: Path
    run: dict[str, Any]
    recipe: Recipe
    slides: list[Record]

    def heatmap(self, slide: Record, kind: str = "heatmaps") -> Heatmap:
        """Of the target's probability; or, for the kind `disagreement`, of its standard deviation over members."""
        path = self.folder / kind / f"{file_name(slide['slide_id'])}.png"
        stored = path.read_bytes() if path.is_file() else b"0"
        if (values := cv2.imdecode(np.frombuffer(stored, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
            raise UsageError(f"{path} is missing or damaged. Restore it, or predict again into another --out.")
        return Heatmap(values, (slide["x"], slide["y"]), (slide["scale_x"], slide["scale_y"]), slide["cell_um"])

    def source(self, slide: Record) -> Source:
        """The slide's file, to be opened at the resolution that it was predicted at."""
        mpp = slide["slide_mpp"] if slide["scale_x"] == slide["scale_y"] else None
        return Source(slide["slide_id"], as_path(slide["path"]), mpp, columns=unpack_columns(slide))


def open_segments(folder: Path) -> Segments:
    """Raises UsageError."""
    run = read_run(folder, "predict")
    recipe, ledger = Recipe.model_validate(run["recipe"]), Ledger(folder)
    if recipe.task != "segment":
        raise UsageError(f"{folder} holds classified cores, not segmented slides. Give results of one kind.")
    if not ledger.units or ledger.damaged():
        raise UsageError(f"{folder} is incomplete. Copy it again with its .raypath folder, or predict again.")
    return Segments(folder, run, recipe, sorted(ledger.rows(), key=lambda slide: slide["slide_id"]))


def write_segments(output: Output, slides: Sequence[Record]) -> None:
    scores = [with_columns({name: s[name] for name in SCORE_COLUMNS.names}, unpack_columns(s)) for s in slides]
    output.write("scores.csv", to_csv(scores, SCORE_COLUMNS.names))
    for name, key, columns in (("regions", "found", REGION_COLUMNS), ("members", "singles", MEMBER_COLUMNS)):
        rows = [{"slide_id": slide["slide_id"], **one} for slide in slides for one in slide[key]]
        output.write(f"{name}.csv", to_csv(rows, ["slide_id", *columns.names]))
    names = ["slide_id", *HEATMAP_COLUMNS.names]
    output.write("heatmaps/frames.csv", to_csv([{name: slide[name] for name in names} for slide in slides], names))
