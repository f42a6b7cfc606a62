"""MIRAX slides.

The camera takes overlapping photos and records where. Each photo is cut into a few JPEG images. A coarser level
halves the images and packs them side by side, overlaps included, so there one image holds pieces of many photos and
each piece must be put in its place. OpenSlide checks the file and gives its frame; the pixels are decoded here.
"""

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from openslide import OpenSlideError

from raypath.errors import SlideError
from raypath.slides.mrxs_index import Index, Photos
from raypath.slides.pyramid import Area, Image, Level, Pyramid, SharedFile, Window, truncated, white
from raypath.slides.resample import Axis, interpolate
from raypath.slides.tiled import TileCache, TiledLevel, decode_jpeg, needed_again
from raypath.slides.vendors import Handle, VendorLevel, vendor_levels, vendor_pyramid

_SAMPLE_PX = 256
_MAX_DISAGREEMENT = 1.5  # grey levels, on average


class MrxsLevel(TiledLevel):
    """A level whose images each pack `packed` × `packed` of the first images.

    `records` has a row for each image: its place on the grid, its offset, its length and its file. The level is
    compared with `reference` on one sample, and gives way to it if they differ: scanners write many variants.
    """

    def __init__(
        self,
        reference: VendorLevel,
        photos: Photos,
        packed: int,
        records: np.ndarray,
        files: dict[int, SharedFile],
        cache: TileCache,
    ) -> None:
        super().__init__(reference.path, reference.size, reference.scale, photos.image_px, cache)
        self._reference, self._photos, self._packed, self._records, self._files = (
            reference,
            photos,
            packed,
            records,
            files,
        )
        self._per_side = max(1, packed // photos.divisions)
        self._piece = np.array(self.tile) / self._per_side
        self._trusted: bool | None = None
        self._lock = threading.Lock()

    def stored(self) -> Sequence[int]:
        return range(len(self._records))

    def areas(self, index: int) -> list[Area]:
        width, height = np.ceil(self._piece).astype(int).tolist()
        return [(int(x), int(y), width, height) for x, y in self._corners[self._images == index]]

    def decode(self, index: int, shrink: int) -> Image:
        _, offset, length, number = self._records[index].tolist()
        image = decode_jpeg(self._files[number].read(offset, length), self.tile, shrink)
        if image.shape[1::-1] != self.tile:
            raise ValueError(f"an image has the shape {image.shape}")
        return image

    def read(self, window: Window, shrink: int) -> Image:
        with self._lock:
            if self._trusted is None:
                self._place_pieces()
                self._trusted = self._agrees()
                self.damage.clear()
        if self._trusted:
            return self._paint(window)
        image = self._reference.read(window, shrink)
        self.damage |= self._reference.damage
        return image

    def _place_pieces(self) -> None:
        photos, across = self._photos, self._photos.across
        row, column = np.divmod(self._records[:, 0], across)
        within = np.stack(np.divmod(np.arange(self._per_side**2), self._per_side)[::-1], axis=1)
        cells = (np.stack([column, row], axis=1)[:, None] + within * photos.divisions).reshape(-1, 2)
        photo, part = np.divmod(cells, photos.divisions)
        rows, columns = photos.taken.shape
        pieces = np.flatnonzero((photo[:, 0] < columns) & (photo[:, 1] < rows))
        pieces = pieces[photos.taken[photo[pieces, 1], photo[pieces, 0]]]
        pieces = pieces[np.argsort(cells[pieces, 1] * across + cells[pieces, 0])]  # where photos overlap, the last wins
        self._images = pieces // len(within)
        self._sources = within[pieces % len(within)] * self._piece
        self._corners = (
            photos.corners[photo[pieces, 1], photo[pieces, 0]] + part[pieces] * photos.image_px
        ) / self._packed
        self._left, self._top = self._corners.T.copy()

    def _agrees(self) -> bool:
        if not len(self._images):
            return False
        busiest = np.flatnonzero(self._images == self._images[self._records[self._images, 2].argmax()])
        x, y = (self._corners[busiest[len(busiest) // 2]] + self._piece - _SAMPLE_PX // 2).astype(int).tolist()
        x, y = (max(0, min(start, side - _SAMPLE_PX)) for start, side in zip((x, y), self.size, strict=True))
        width, height = min(_SAMPLE_PX, self.size[0]), min(_SAMPLE_PX, self.size[1])
        try:
            expected = self._reference.region(x, y, (width, height))
        except OpenSlideError:
            return True  # a corrupt image, which this reader loses less around
        found = self._paint((x, y, x + width, y + height))
        return bool(np.abs(found.astype(np.int16) - expected).mean() <= _MAX_DISAGREEMENT)

    def _paint(self, window: Window) -> Image:
        left, top, right, bottom = window
        width, height = self._piece.tolist()
        out = white(right - left, bottom - top)
        near = (self._left < right) & (self._left > left - width) & (self._top < bottom) & (self._top > top - height)
        found = zip(
            self._images[near].tolist(), self._corners[near].tolist(), self._sources[near].tolist(), strict=True
        )
        for index, (x, y), (source_x, source_y) in found:
            x0, x1 = max(math.ceil(x - 0.5), left), min(math.ceil(x + width - 0.5), right)
            y0, y1 = max(math.ceil(y - 0.5), top), min(math.ceil(y + height - 0.5), bottom)
            if x0 >= x1 or y0 >= y1:
                continue
            image = self.fetch(index, 1, self._per_side > 1 or needed_again(window, x + width, y + height))
            if image is None:
                continue
            piece = image[int(source_y) : math.ceil(source_y + height), int(source_x) : math.ceil(source_x + width)]
            dx, dy = x0 - x + source_x % 1, y0 - y + source_y % 1
            if dx.is_integer() and dy.is_integer():
                piece = piece[int(dy) : int(dy) + y1 - y0, int(dx) : int(dx) + x1 - x0]
            else:
                piece = interpolate(piece, Axis(dx, 1, x1 - x0), Axis(dy, 1, y1 - y0))
            out[y0 - top : y1 - top, x0 - left : x1 - left] = piece
        return out


def open_mrxs(path: Path) -> Pyramid:
    """Open a .mrxs file and the folder of the same name. Raises SlideError if a part is missing or truncated."""
    folder = path.with_suffix("")
    if not (folder / "Slidedat.ini").is_file():
        raise SlideError(f"{path}: its folder {folder.name}, with Slidedat.ini, is missing. Copy it beside the file.")
    if path.suffix != ".mrxs":
        raise SlideError(f"{path}: OpenSlide needs the extension in lower case. Rename it to {folder.name}.mrxs.")
    with ExitStack() as cleanup:
        handle, cache = Handle(path), TileCache()
        cleanup.callback(handle.close)
        references = vendor_levels(handle, cache)
        index = Index(folder, handle.slide.properties)
        files: dict[int, SharedFile] = {}
        levels: list[Level] = []
        packed = 1
        for number, reference in enumerate(references):
            records = index.records(number)
            for part in np.unique(records[:, 3]).tolist():
                if part not in files:
                    files[part] = SharedFile(index.data_file(part))
                    cleanup.callback(files[part].close)
                if records[records[:, 3] == part, 1:3].sum(axis=1).max() > files[part].size:
                    raise truncated(files[part].path)
            packed <<= int(index.level_setting(number, "IMAGE_CONCAT_FACTOR"))
            if number == 0:
                photos = index.photos(packed, records)
            usual = index.level_setting(number, "IMAGE_FORMAT") == "JPEG" and index.image_px(number) == photos.image_px
            levels.append(MrxsLevel(reference, photos, packed, records, files, cache) if usual else reference)
        pyramid = vendor_pyramid(handle, levels)
        return replace(pyramid, close=cleanup.pop_all().close)
