"""What every format is reduced to: a pyramid of levels, each of which returns windows of its own pixels."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from raypath.errors import SlideError

Image = NDArray[np.uint8]
Area = tuple[int, int, int, int]  # x, y, width, height
Window = tuple[int, int, int, int]  # left, top, right, bottom; the last two are excluded

WHITE = 255
MAX_SIDE_PX = 1_000_000
MAX_DECODE_PX = 500_000_000  # of anything that has to be decoded in one piece


class Level:
    """One resolution of a slide. `scale` is the size of its pixels, in level-0 pixels along x and y."""

    max_shrink = 1

    def __init__(self, size: tuple[int, int], scale: tuple[float, float]) -> None:
        self.size = size
        self.scale = scale
        self.damage: set[Area] = set()  # in this level's pixels

    def read(self, window: Window, shrink: int) -> Image:
        """A window of the level reduced `shrink` times (a power of two up to `max_shrink`), in reduced pixels.

        The window lies within the level. The caller owns the result.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Pyramid:
    """An open slide file. Levels go from fine to coarse, and `mpp_xy` is what the file states, plausible or not.

    `remarks` are sentences on what was assumed or left unread. `scene` counts from 1.
    """

    format: str
    levels: Sequence[Level]
    mpp_xy: tuple[float, float] | None
    bounds: Area | None = None
    close: Callable[[], None] = lambda: None
    remarks: Sequence[str] = ()
    scene: int = 1
    scenes: int = 1


class SharedFile:
    """A file that several threads read at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        self.size = os.fstat(self._file.fileno()).st_size

    def read(self, offset: int, count: int) -> bytes:
        """Raises SlideError if the bytes are not there: a failing disk is not a damaged tile."""
        try:
            data = os.pread(self._file.fileno(), count, offset)
        except OSError as error:
            raise SlideError(f"{self.path}: cannot be read ({error.strerror}). Check its disk or share.") from error
        if len(data) < count:
            raise truncated(self.path)
        return data

    def close(self) -> None:
        self._file.close()


def truncated(path: Path) -> SlideError:
    return SlideError(f"{path}: the file is truncated. Copy or export it again.")


def damaged(path: Path, cause: object) -> SlideError:
    return SlideError(f"{path}: the file is damaged or truncated ({cause}). Copy or export it again.")


def check_size(path: Path, size: tuple[int, int], piece: tuple[int, int] = (1, 1)) -> None:
    """Refuse an image that claims an absurd size, or whose `piece` that decodes as one would not fit in memory."""
    if min(*size, *piece) < 1 or max(size) > MAX_SIDE_PX:
        raise SlideError(
            f"{path}: the header claims {size[0]:,} × {size[1]:,} px, and a side must be 1 to {MAX_SIDE_PX:,} px. "
            "The file is probably damaged: export it again."
        )
    if piece[0] * piece[1] > MAX_DECODE_PX:
        raise SlideError(
            f"{path}: the header claims {piece[0]:,} × {piece[1]:,} px in one piece, over the limit of "
            f"{MAX_DECODE_PX // 10**6} megapixels. Save it as a tiled, pyramidal TIFF."
        )


def level_scale(base: tuple[int, int], size: tuple[int, int]) -> tuple[float, float]:
    """The scale of a level of `size` under a level 0 of size `base`.

    Scanners reduce by a whole factor and round the size, so a ratio of 4.0001 means 4. Were such a level stretched
    instead, its far edge would be off by less than one of its pixels.
    """
    whole = round(max(base) / max(size))
    power_of_two = 2 ** round(np.log2(max(base) / max(size)))
    for factor in (power_of_two, whole):
        if all(abs(full - side * factor) < factor for full, side in zip(base, size, strict=True)):
            return float(factor), float(factor)
    return base[0] / size[0], base[1] / size[1]


def white(width: int, height: int) -> Image:
    return np.full((height, width, 3), WHITE, np.uint8)


def on_white(rgba: Image, premultiplied: bool = False) -> Image:
    """Lay a partly transparent image on white."""
    rgb, alpha = np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), np.uint8), cv2.extractChannel(rgba, 3)
    if alpha.min() == WHITE:
        return rgb
    opacity = cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB)
    colour = rgb if premultiplied else cv2.multiply(rgb, opacity, scale=1 / WHITE)
    return np.asarray(cv2.add(colour, cv2.bitwise_not(opacity)), np.uint8)
