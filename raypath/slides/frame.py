"""The output pixels of a slide at one resolution, in which its tiles, blocks and heatmaps lie."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from raypath.slides.reader import Slide

Box = tuple[int, int, int, int]  # left, top, right and bottom, in output pixels


@dataclass(frozen=True)
class Frame:
    """`origin` and `bounds` are level-0 pixels, `scale` is those in one output pixel, and `extent` is output pixels."""

    origin: tuple[float, float]
    scale: tuple[float, float]
    extent: tuple[int, int]
    bounds: tuple[int, int, int, int]

    @classmethod
    def of(cls, slide: "Slide", mpp: float) -> "Frame":
        scale = mpp / np.array(slide.mpp_xy)
        corner, size = np.array(slide.bounds[:2]), np.array(slide.bounds[2:])
        # On a pixel of the pyramid's level, a read needs no interpolation.
        snap = 2 ** np.floor(np.log2(np.maximum(scale * 1.001, 1)))
        origin = corner // snap * snap
        extent = np.maximum(1, np.round((corner + size - origin) / scale)).astype(int)
        return cls.from_json({"origin": origin, "scale": scale, "extent": extent, "bounds": slide.bounds})

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Frame":
        return cls(**{name: tuple(np.asarray(numbers).tolist()) for name, numbers in value.items()})

    def at(self, left: float, top: float) -> tuple[float, float]:
        """An output pixel's corner at level 0."""
        return self.origin[0] + left * self.scale[0], self.origin[1] + top * self.scale[1]
