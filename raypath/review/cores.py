"""The cores of a dataset or of a prediction, the most doubtful first, and their pictures."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cv2

from raypath.errors import RaypathError
from raypath.io.tables import read_table
from raypath.recipes.schema import Recipe
from raypath.review.results import Results, UnknownError
from raypath.review.scans import MovedError, Scan, Scans, jpeg
from raypath.store.columns import SCAN_MARK, scan_mark
from raypath.store.ledger import Ledger
from raypath.store.pixels import decode
from raypath.store.schemas import CORES, FAULT_COLUMNS, FAULT_SEPARATOR, quality_columns
from raypath.store.shards import Record, read_rows, read_shard
from raypath.store.stains import is_he
from raypath.tasks.ihc.replicates import FIRST_CLASSES
from raypath.words import EXCLUDE, canonical, some

CORE_RESULTS = "cores.parquet"  # in a `predict` folder
THUMBNAIL_PX = 384  # up to here, the dataset's image is fine enough
MAX_PICTURE_PX = 2048
_MIN_PICTURE_PX = 32
_MARGIN = 1.1  # a picture's side, in diameters of its core
_TEXT = (
    "core_id",
    "slide_id",
    "status",
    "patient_id",
    "cohort",
    "expected_label",
    "punch_id",
    "recipient_block",
    "stain",
)
_INTEGERS = ("row", "column", "map_row", "map_column", "section_number")
_FLOATS = ("x", "y", "diameter_mm", "tissue_fraction")
_OF_MODEL = ("predicted", "needs_review", "reason", "confidence")
_INDEXED = ("core_id", "slide_id", "x", "y", "slide_digest", "slide_mpp", "scale_x", "scale_y")

Box = tuple[float, float, float, float]  # left, top, width and height in µm


class Cores:
    """`rows` is by core id, in the order of the slides. A row's `label` is the one that came with the input."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self.predicted = results.run["job"] == "predict"
        self.classes = list(dict.fromkeys([*results.recipe.classes, *results.run.get("labels", [])]))
        if results.run["job"] == "ihc":  # its recipe has no classes, and its tables keep these two apart
            self.classes = list(dict.fromkeys([*FIRST_CLASSES, *self.classes]))
        self._scores: list[str] = []
        if self.predicted:
            for score in ("bp", "ps", "us"):
                self._scores += [f"{score}_{name}" for name in self.classes]
        stored = self._read()
        self._faults = _fault_columns(results.recipe if self.predicted else None, stored[0] if stored else ())
        self.rows = {row["core_id"]: row for row in self._alike(stored)}
        self.slides: dict[str, list[Record]] = defaultdict(list)
        for row in self.rows.values():
            self.slides[row["slide_id"]].append(row)
        # By slide id, the slide's path and each shard that may hold its cores.
        self._shards: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        for ledger in (results.ledger, *results.datasets):
            for shard, slides in ledger.shards():
                for slide in slides:
                    self._shards[slide.slide_id].append((slide.path, shard))
        self._index = cache(_index)
        self.scans = Scans(self.slides.keys(), cache(self._describe), results.log)

    def core(self, core_id: str) -> Record:
        if core_id not in self.rows or self.rows[core_id]["status"] == "missing":
            raise UnknownError(f"The run has no core '{core_id}'.")
        return self.rows[core_id]

    def scan_mark(self, core: Record) -> str | None:
        """What identifies the core's scan. For results of format 1 it is in the dataset: None if that has moved."""
        try:
            return core[SCAN_MARK] or scan_mark(self.scans.scan(core["slide_id"]).digest)
        except MovedError:
            return None

    def table(self) -> dict[str, Any]:
        """All cores for the page, and the order in which to review those that are present."""
        columns = [*_TEXT, "label", "is_he", "faults", *_INTEGERS, *_FLOATS, *self._faults.values()]
        if self.predicted:
            columns += [*_OF_MODEL, *self._scores]
        rows = list(self.rows.values())
        present = [index for index, row in enumerate(rows) if row["status"] == "present"]
        return {
            "columns": columns,
            "fault_columns": self._faults,
            "rows": [[row[name] for name in columns] for row in rows],
            "order": sorted(present, key=lambda index: _certainty(rows[index])),
        }

    def picture(self, core_id: str, most_px: int) -> tuple[bytes, Box]:
        """A JPEG of the core, and where it lies on its slide. Raises RaypathError.

        A thumbnail comes from the dataset, and a larger picture from the slide. Each stands in for the other.
        """
        core = self.core(core_id)
        most_px = max(_MIN_PICTURE_PX, min(most_px, MAX_PICTURE_PX))
        if most_px <= THUMBNAIL_PX:
            stored = self._from_dataset(core, most_px)
            if stored:
                return stored
        try:
            return self._from_slide(core, most_px)
        except RaypathError:
            stored = self._from_dataset(core, most_px)
            if stored:
                return stored
            raise

    def are_in(self, dataset: Ledger) -> bool:
        """Whether the dataset holds any of these cores, in the same place."""
        for shard, slides in dataset.shards():
            if not any(slide.slide_id in self.slides for slide in slides):
                continue
            if any(self._is_same_core(row) for _, row in self._index(shard).values()):
                return True
        return False

    def _read(self) -> list[Record]:
        folder = self._results.folder
        if self.predicted:
            return list(read_shard(folder / CORE_RESULTS))
        stored = []
        for line in read_table(folder / "cores.csv", "core_id", own=True):
            numbers = {name: _number(line[name]) for name in (*_INTEGERS, *_FLOATS)}
            stored.append(line.cells | numbers)
        return stored

    def _alike(self, stored: list[Record]) -> list[Record]:
        """The cores, with the same keys whichever job made them."""
        is_cross_validation = "splits" in self._results.run
        label_column = "label" if is_cross_validation else self._results.recipe.label_column
        spelling = cache(canonical)
        cores = []
        for row in stored:
            core = {name: row.get(name) or None for name in (*_TEXT, SCAN_MARK)}
            core |= {name: row.get(name) for name in (*_INTEGERS, *_FLOATS, *self._scores)}
            core |= {name: row.get(name) if self.predicted else None for name in _OF_MODEL}
            core["is_he"] = is_he(core["stain"])
            core["label"] = spelling(row.get(label_column) or "") or None
            core |= {name: None if row[name] in ("", None) else float(row[name]) for name in self._faults.values()}
            flags = row["quality_flags"] if self._faults else ""
            core["faults"] = flags.split(FAULT_SEPARATOR) if flags else []
            cores.append(core)
        return cores

    def _is_same_core(self, row: Record) -> bool:
        """A dataset may have been cut again since, and its ids may then mean other cores."""
        ours = self.rows.get(row["core_id"])
        return ours is not None and (ours["x"], ours["y"]) == (row["x"], row["y"])

    def _describe(self, slide_id: str) -> Scan:
        for path, shard in self._shards[slide_id]:
            index = self._index(shard)
            for core in self.slides[slide_id]:
                _, row = index.get(core["core_id"], (0, None))
                if row and self._is_same_core(row):
                    return Scan.of(path, row)
        where = some(self._results.run.get("datasets") or [self._results.ledger.folder])
        raise MovedError(f"The dataset has moved or changed: {where} no longer holds the cores of {slide_id}.")

    def _from_slide(self, core: Record, most_px: int) -> tuple[bytes, Box]:
        mpp_x, mpp_y = self.scans.scan(core["slide_id"]).mpp_xy
        side_um = core["diameter_mm"] * 1000 * _MARGIN
        left_um = core["x"] * mpp_x - side_um / 2
        top_um = core["y"] * mpp_y - side_um / 2
        picture = self.scans.square(core["slide_id"], left_um, top_um, side_um, most_px)
        return picture, (left_um, top_um, side_um, side_um)

    def _from_dataset(self, core: Record, most_px: int) -> tuple[bytes, Box] | None:
        """None if no dataset has an image of this core from this scan."""
        scan = self.scans.scan(core["slide_id"])
        for _, shard in self._shards[core["slide_id"]]:
            number, indexed = self._index(shard).get(core["core_id"], (0, None))
            if not indexed or not self._is_same_core(indexed) or indexed["slide_digest"] != scan.digest:
                continue
            with suppress(OSError):
                row = read_rows(shard, [number])[0]
                if row.get("image"):
                    return _stored_picture(row, scan.mpp_xy, most_px)
        return None


def _fault_columns(recipe: Recipe | None, columns: Collection[str]) -> dict[str, str]:
    """The column of each fault. Older jobs measured none."""
    ours = quality_columns(recipe).names
    if not all(name in columns for name in ours):
        return {}
    return {fault: column for fault, column in FAULT_COLUMNS.items() if column in ours}


def _stored_picture(row: Record, mpp_xy: tuple[float, float], most_px: int) -> tuple[bytes, Box]:
    image = decode(row["image"])
    height, width = image.shape[:2]
    mpp_x, mpp_y = mpp_xy
    width_um = width * row["scale_x"] * mpp_x
    height_um = height * row["scale_y"] * mpp_y
    shrink = most_px / max(height, width)
    if shrink < 1:
        smaller = [max(1, round(side * shrink)) for side in (width, height)]
        image = cv2.resize(image, smaller, interpolation=cv2.INTER_AREA)
    return jpeg(image), (row["image_x"] * mpp_x, row["image_y"] * mpp_y, width_um, height_um)


def _index(shard: Path) -> dict[str, tuple[int, Record]]:
    """Each core's number in a shard, and its place on its slide. Empty if the shard has gone."""
    try:
        rows = read_shard(shard, without=[name for name in CORES.names if name not in _INDEXED])
        return {row["core_id"]: (number, {key: row[key] for key in _INDEXED}) for number, row in enumerate(rows)}
    except RaypathError:
        return {}


def _number(text: str) -> float | None:
    if not text:
        return None
    return int(text) if text.isdigit() else float(text)


def _certainty(core: Record) -> tuple[bool, float]:
    """Flagged cores and those that contradict their label come first; without a model, the unlabelled do."""
    if not core["predicted"]:
        return core["label"] is not None, 0
    contradicts = core["label"] not in (None, EXCLUDE, core["predicted"])
    return not (core["needs_review"] or contradicts), core["confidence"] or 0
