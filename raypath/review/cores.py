"""The cores of a dataset or of a prediction, the most doubtful first, and their pictures."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cv2

from raypath.errors import RaypathError
from raypath.io.tables import read_table
from raypath.review.results import Results, UnknownError
from raypath.review.scans import MovedError, Scan, Scans, jpeg
from raypath.store.columns import SCAN_MARK, scan_mark
from raypath.store.ledger import Ledger
from raypath.store.pixels import decode
from raypath.store.schemas import CORES
from raypath.store.shards import Record, read_rows, read_shard
from raypath.words import EXCLUDE, canonical, some

THUMBNAIL_PX = 384  # up to here, the dataset's image is fine enough
MAX_PICTURE_PX = 2048
_MARGIN = 1.1
_TEXT = ("core_id", "slide_id", "status", "patient_id", "cohort", "expected_label")
_WHOLE = ("row", "column", "map_row", "map_column")
_REAL = ("x", "y", "diameter_mm", "tissue_fraction")
_JUDGED = ("predicted", "needs_review", "reason", "confidence")
_INDEXED = ("core_id", "slide_id", "x", "y", "slide_digest", "slide_mpp", "scale_x", "scale_y")

Box = tuple[float, float, float, float]  # left, top, width and height in µm


class Cores:
    """`rows` is by core id, in the order of the slides. A row's `label` is the one that came with the input."""

    def __init__(self, results: Results) -> None:
        self._results, recipe = results, results.recipe
        self.predicted = results.run["job"] == "predict"
        self.classes = list(dict.fromkeys([*recipe.classes, *results.run.get("labels", [])]))
        self._scores = [f"{score}_{name}" for score in ("bp", "ps", "us") for name in self.classes if self.predicted]
        self.rows = {row["core_id"]: row for row in self._read()}
        self.slides: dict[str, list[Record]] = defaultdict(list)
        for row in self.rows.values():
            self.slides[row["slide_id"]].append(row)
        self._homes: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        for ledger in (results.ledger, *results.datasets):
            for shard, held in ledger.shards():
                for slide in held:
                    self._homes[slide.slide_id].append((slide.path, shard))
        self._index = cache(_index)
        self.scans = Scans(self.slides.keys(), cache(self._describe), results.log)

    def core(self, core_id: str) -> Record:
        if core_id not in self.rows or self.rows[core_id]["status"] == "missing":
            raise UnknownError(f"The run has no core '{core_id}'.")
        return self.rows[core_id]

    def scan_mark(self, core: Record) -> str | None:
        """Results of format 1 hold none, so there it takes the dataset. None if that has moved."""
        try:
            return core[SCAN_MARK] or scan_mark(self.scans.scan(core["slide_id"]).digest)
        except MovedError:
            return None

    def table(self) -> dict[str, Any]:
        """All cores for the page, and the order in which to review those that are present."""
        columns = [*_TEXT, "label", *_WHOLE, *_REAL, *(_JUDGED if self.predicted else ()), *self._scores]
        rows = list(self.rows.values())
        present = [index for index, row in enumerate(rows) if row["status"] == "present"]
        return {
            "columns": columns,
            "rows": [[row[name] for name in columns] for row in rows],
            "order": sorted(present, key=lambda index: _certainty(rows[index])),
        }

    def picture(self, core_id: str, most_px: int) -> tuple[bytes, Box]:
        """A JPEG and where it lies: from the slide or a dataset, whichever suits and is there. Raises RaypathError."""
        core, most_px = self.core(core_id), max(32, min(most_px, MAX_PICTURE_PX))
        if most_px <= THUMBNAIL_PX and (stored := self._stored(core, most_px)):
            return stored
        try:
            (mpp_x, mpp_y), side = self.scans.scan(core["slide_id"]).mpp_xy, core["diameter_mm"] * 1000 * _MARGIN
            left, top = core["x"] * mpp_x - side / 2, core["y"] * mpp_y - side / 2
            return self.scans.square(core["slide_id"], left, top, side, most_px), (left, top, side, side)
        except RaypathError:
            if stored := self._stored(core, most_px):
                return stored
            raise

    def are_in(self, dataset: Ledger) -> bool:
        return any(
            self._is_ours(row)
            for shard, held in dataset.shards()
            if any(slide.slide_id in self.slides for slide in held)
            for _, row in self._index(shard).values()
        )

    def _read(self) -> list[Record]:
        folder, run = self._results.folder, self._results.run
        given = "label" if "splits" in run else self._results.recipe.label_column
        if self.predicted:
            found = list(read_shard(folder / "cores.parquet"))
        else:
            found = [
                row.cells | {name: _number(row[name]) for name in (*_WHOLE, *_REAL)}
                for row in read_table(folder / "cores.csv", "core_id", own=True)
            ]
        spelt = cache(canonical)
        return [
            {name: row.get(name) or None for name in (*_TEXT, SCAN_MARK)}
            | {name: row.get(name) for name in (*_WHOLE, *_REAL, *self._scores)}
            | {name: row.get(name) if self.predicted else None for name in _JUDGED}
            | {"label": spelt(row.get(given) or "") or None}
            for row in found
        ]

    def _is_ours(self, row: Record) -> bool:
        """A dataset may have been cut again since, and its ids may then mean other cores."""
        ours = self.rows.get(row["core_id"])
        return ours is not None and (ours["x"], ours["y"]) == (row["x"], row["y"])

    def _describe(self, slide_id: str) -> Scan:
        for path, shard in self._homes[slide_id]:
            index = self._index(shard)
            for core in self.slides[slide_id]:
                if core["core_id"] in index and self._is_ours(row := index[core["core_id"]][1]):
                    return Scan.of(path, row)
        where = some(self._results.run.get("datasets") or [self._results.ledger.folder])
        raise MovedError(f"The dataset has moved or changed: {where} no longer holds the cores of {slide_id}.")

    def _stored(self, core: Record, most_px: int) -> tuple[bytes, Box] | None:
        scan = self.scans.scan(core["slide_id"])
        for _, shard in self._homes[core["slide_id"]]:
            number, row = self._index(shard).get(core["core_id"], (0, None))
            if not row or not self._is_ours(row) or row["slide_digest"] != scan.digest:
                continue
            with suppress(OSError):
                if (row := read_rows(shard, [number])[0]).get("image"):
                    image, (mpp_x, mpp_y) = decode(row["image"]), scan.mpp_xy
                    size = image.shape[1] * row["scale_x"] * mpp_x, image.shape[0] * row["scale_y"] * mpp_y
                    if (shrink := most_px / max(image.shape[:2])) < 1:
                        smaller = [max(1, round(side * shrink)) for side in image.shape[1::-1]]
                        image = cv2.resize(image, smaller, interpolation=cv2.INTER_AREA)
                    return jpeg(image), (row["image_x"] * mpp_x, row["image_y"] * mpp_y, *size)
        return None


def _index(shard: Path) -> dict[str, tuple[int, Record]]:
    """Each core's number in a shard, and its place on its slide. Empty if the shard has gone."""
    try:
        rows = read_shard(shard, without=[name for name in CORES.names if name not in _INDEXED])
        return {row["core_id"]: (number, {key: row[key] for key in _INDEXED}) for number, row in enumerate(rows)}
    except RaypathError:
        return {}


def _number(text: str) -> float | None:
    return None if not text else int(text) if text.isdigit() else float(text)


def _certainty(core: Record) -> tuple[bool, float]:
    """Flagged cores and those that contradict their label come first; without a model, the unlabelled do."""
    if not core["predicted"]:
        return core["label"] is not None, 0
    contradicts = core["label"] not in (None, EXCLUDE, core["predicted"])
    return not (core["needs_review"] or contradicts), core["confidence"] or 0
