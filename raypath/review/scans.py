"""The slides behind a review: finding them, keeping a few open, and cutting tiles for the viewer.

The page works in µm from the corner of level 0, so that pixels that are not square show true.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

from raypath.errors import RaypathError, SlideError, UsageError
from raypath.io.files import as_path, content_digest
from raypath.review.results import UnknownError
from raypath.slides.files import walk
from raypath.slides.reader import Slide
from raypath.slides.search import dicom_files
from raypath.store.manifest import Source
from raypath.store.review_log import Log
from raypath.store.shards import Record
from raypath.words import some

TILE_PX = 512
MAX_FILES_SEARCHED = 200_000
_KEPT_OPEN = 16
_LABEL_PX = 1024


class MovedError(SlideError):
    """A slide or dataset is no longer where the job read it."""


@dataclass(frozen=True)
class Scan:
    """What a job recorded of a slide. `mpp_xy` is the resolution that it worked at, whatever the file states."""

    path: str
    digest: str
    mpp_xy: tuple[float, float]

    @classmethod
    def of(cls, path: str, row: Record) -> "Scan":
        across, down = 1 / row["scale_x"], 1 / row["scale_y"]
        shares = (2 * across / (across + down), 2 * down / (across + down))
        return cls(path, row["slide_digest"], (row["slide_mpp"] * shares[0], row["slide_mpp"] * shares[1]))


class Scans:
    """Opens only files whose digest is the one recorded, so another slide of the same name is never shown."""

    def __init__(self, slide_ids: Collection[str], describe: Callable[[str], Scan], log: Log) -> None:
        self._ids, self._describe, self._log = slide_ids, describe, log
        self._open: dict[str, Slide] = {}
        self._users: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._opening: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def scan(self, slide_id: str) -> Scan:
        if slide_id not in self._ids:
            raise UnknownError(f"The run has no slide '{slide_id}'.")
        return self._describe(slide_id)

    def source(self, slide_id: str) -> Source:
        """Raises MovedError."""
        scan = self.scan(slide_id)
        moved = [entry["path"] for entry in reversed(self._log.entries("slide")) if entry["slide_id"] == slide_id]
        for path in [*moved, scan.path]:
            if (found := _digest(path)) == scan.digest:
                return Source(slide_id, as_path(path), scan.mpp_xy[0] if len(set(scan.mpp_xy)) == 1 else None)
        cause = "is now another file" if found else "cannot be found"
        raise MovedError(f"Slide {slide_id} has moved: {scan.path} {cause}.")

    @contextmanager
    def using(self, slide_id: str) -> Iterator[Slide]:
        """Raises SlideError."""
        with self._lock:
            self._users[slide_id] += 1
            opening = self._opening[slide_id]
        try:
            with opening:  # a slow slide holds up only those who wait for it
                slide = self._open.get(slide_id) or self.source(slide_id).open()
                with self._lock:
                    self._open.pop(slide_id, None)
                    self._open[slide_id] = slide
            yield slide
        finally:
            with self._lock:
                self._users[slide_id] -= 1
            self.close(keep=_KEPT_OPEN)

    def close(self, keep: int = 0) -> None:
        with self._lock:
            for slide_id in list(self._open)[: -keep or None]:
                if not self._users[slide_id]:
                    self._open.pop(slide_id).close()

    def pyramid(self, slide_id: str) -> dict[str, Any]:
        """The slide's bounds in µm, and its levels: each is half as fine as the last, and the top one is one tile."""
        with self.using(slide_id) as slide:
            box, mpp = np.multiply(slide.bounds, slide.mpp_xy * 2), max(slide.mpp_xy)
            levels = 1 + max(0, math.ceil(math.log2(box[2:].max() / mpp / TILE_PX)))
            return {"box": box.tolist(), "mpp": mpp, "mpp_xy": slide.mpp_xy, "levels": levels, "tile_px": TILE_PX}

    def tile(self, slide_id: str, level: int, column: int, row: int) -> bytes:
        pyramid = self.pyramid(slide_id)
        if not 0 <= level < pyramid["levels"] or not 0 <= min(column, row) <= max(column, row) < 2**20:
            raise UnknownError(f"Slide {slide_id} has no such tile.")
        side_um, (left, top) = TILE_PX * pyramid["mpp"] * 2**level, pyramid["box"][:2]
        return self.square(slide_id, left + column * side_um, top + row * side_um, side_um, TILE_PX)

    def square(self, slide_id: str, left_um: float, top_um: float, side_um: float, most_px: int) -> bytes:
        """A JPEG of at most `most_px` a side, and no finer than the scan."""
        with self.using(slide_id) as slide:
            (mpp_x, mpp_y), side_px = slide.mpp_xy, max(1, min(most_px, round(side_um / max(slide.mpp_xy))))
            return jpeg(slide.read(left_um / mpp_x, top_um / mpp_y, side_px, side_px, side_um / side_px))

    def label(self, slide_id: str) -> bytes | None:
        """A JPEG of the slide's label, if its file has one."""
        from raypath.slides.label import read_label

        image = read_label(self.source(slide_id).path)
        if image is None:
            return None
        shrink = _LABEL_PX / max(image.shape[:2])
        return jpeg(
            cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA) if shrink < 1 else image
        )

    def find_in(self, folder: Path) -> list[Record]:
        """The slides below `folder`, known by file name and digest. Raises UsageError if there is none."""
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder on the machine that serves this page. Check the path.")
        named = defaultdict(set)
        for file in islice(walk(folder.absolute()), MAX_FILES_SEARCHED):
            for path in (file, file.parent) if dicom_files([file]) else (file,):
                named[path.name].add(str(path))
        scans = {slide_id: self.scan(slide_id) for slide_id in self._ids}
        namesakes = [(key, path) for key, scan in scans.items() for path in sorted(named[Path(scan.path).name])]
        if found := [{"slide_id": key, "path": path} for key, path in namesakes if _digest(path) == scans[key].digest]:
            return found
        if namesakes:
            raise UsageError(f"{namesakes[0][1]} has the right name, but is another scan. Give the run's own slides.")
        wanted = some((Path(scan.path).name for scan in scans.values()), 3)
        raise UsageError(f"{folder} holds none of the run's slides ({wanted}). Give the folder that does.")


def jpeg(image: np.ndarray) -> bytes:
    """Colour at full resolution, since nuclei are a few pixels wide."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), 88, colorsubsampling="444", fastdct=True)


def _digest(path: str) -> str | None:
    try:
        return content_digest(as_path(path))
    except (OSError, RaypathError):
        return None
