"""The index of a MIRAX slide: where its images are stored, and where the camera stood for each photo."""

import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_POSITION = np.dtype([("flag", "u1"), ("xy", "<i4", 2)])


@dataclass(frozen=True)
class Photos:
    """The camera's positions, on a grid of the images as first taken. Pairs are (x, y)."""

    across: int  # images in a row of the grid
    divisions: int  # images along a side of a photo
    image_px: tuple[int, int]
    corners: np.ndarray  # (rows, columns, 2), in pixels of the images as first taken
    taken: np.ndarray  # (rows, columns)


class Index:
    """The tables in Index.dat, found through the settings in Slidedat.ini, which OpenSlide has parsed."""

    def __init__(self, folder: Path, properties: Mapping[str, str]) -> None:
        self._folder, self._properties = folder, properties
        self._data = (folder / self.setting("HIERARCHICAL.INDEXFILE")).read_bytes()
        roots = len("01.02") + len(self.setting("GENERAL.SLIDE_ID").encode())
        self._levels_at, self._extras_at = self._integers(roots, 2)

    def setting(self, key: str, default: str = "") -> str:
        return self._properties.get(f"mirax.{key}", default)

    def level_setting(self, number: int, key: str) -> str:
        return self.setting(f"{self.setting(f'HIERARCHICAL.HIER_0_VAL_{number}_SECTION')}.{key}")

    def image_px(self, number: int) -> tuple[int, int]:
        return int(self.level_setting(number, "DIGITIZER_WIDTH")), int(self.level_setting(number, "DIGITIZER_HEIGHT"))

    def data_file(self, number: int) -> Path:
        return self._folder / self.setting(f"DATAFILE.FILE_{number}")

    def records(self, number: int) -> np.ndarray:
        pages = []
        (page,) = self._integers(self._levels_at + 4 * number, 1)
        while page:
            count, following = self._integers(page, 2)
            pages.append(np.frombuffer(self._data, "<i4", 4 * count, page + 8))
            page = following
        return np.concatenate(pages).reshape(-1, 4).astype(np.int64)

    def photos(self, packed: int, records: np.ndarray) -> Photos:
        """The camera's positions, given level 0's packing and records."""
        across, down = (int(self.setting(f"GENERAL.IMAGENUMBER_{axis}")) for axis in "XY")
        divisions = int(self.setting("GENERAL.CameraImageDivisionsPerSide", "1"))
        shape = (down // divisions, across // divisions)
        positions = self._extra("VIMSLIDE_POSITION_BUFFER")
        if not positions and (compressed := self._extra("StitchingIntensityLayer")):
            positions = zlib.decompressobj().decompress(compressed, _POSITION.itemsize * shape[0] * shape[1])
        if positions:
            corners = np.frombuffer(positions, _POSITION)["xy"].reshape(*shape, 2).astype(np.int64) * packed
        else:
            overlap = [float(self.level_setting(0, f"OVERLAP_{axis}")) for axis in "XY"]
            advance = np.array(self.image_px(0)) * divisions - overlap
            corners = (np.moveaxis(np.indices(shape)[::-1], 0, 2) * advance).astype(np.int64)
        span = max(1, packed // divisions)
        taken = np.zeros((shape[0] + span, shape[1] + span), bool)
        row, column = np.array(np.divmod(records[:, 0], across)) // divisions
        for dy, dx in np.ndindex(span, span):
            taken[row + dy, column + dx] = True
        placed = np.asarray(corners.any(axis=2))  # a photo that was not taken may be listed at (0, 0)
        placed[0, 0] = True
        return Photos(across, divisions, self.image_px(0), corners, taken[: shape[0], : shape[1]] & placed)

    def _extra(self, name: str) -> bytes:
        """The first record of a layer that is no zoom level, or nothing if the slide lacks it."""
        record = 0
        for layer in range(int(self.setting("HIERARCHICAL.NONHIER_COUNT"))):
            if self.setting(f"HIERARCHICAL.NONHIER_{layer}_NAME") == name:
                (head,) = self._integers(self._extras_at + 4 * record, 1)
                offset, length, number = self._integers(self._integers(head, 2)[1] + 16, 3)
                with self.data_file(number).open("rb") as file:
                    file.seek(offset)
                    return file.read(length)
            record += int(self.setting(f"HIERARCHICAL.NONHIER_{layer}_COUNT"))
        return b""

    def _integers(self, offset: int, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}i", self._data, offset)
