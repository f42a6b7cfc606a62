"""A slide's map of probabilities, and the regions in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from raypath.annotations.base import Pair

HEATMAPS = "heatmaps"  # their folder among results
FULL = 65535  # the stored value of a probability of 1


def level(cutoff: float) -> int:
    """The least stored value that reaches a cut-off. Where no network ran the value is 0, which reaches none."""
    return max(1, round(cutoff * FULL))


@dataclass(frozen=True)
class Heatmap:
    """`values` is uint16. Its corner is at `origin`, and a cell is `scale` level-0 pixels and `mpp` µm wide."""

    values: np.ndarray
    origin: Pair
    scale: Pair
    mpp: float

    @classmethod
    def placed(cls, values: np.ndarray, row: Mapping[str, Any]) -> "Heatmap":
        """Where the `place_columns` of a row of results say."""
        return cls(values, (row["x"], row["y"]), (row["scale_x"], row["scale_y"]), row["cell_um"] or math.nan)

    @property
    def cell_mm2(self) -> float:
        return (self.mpp / 1000) ** 2

    @property
    def slide_mpp_xy(self) -> Pair:
        return self.mpp / self.scale[0], self.mpp / self.scale[1]

    def mask(self, cutoff: float) -> np.ndarray:
        return self.values >= level(cutoff)

    def cropped(self, cutoff: float) -> "Heatmap":
        """The smallest part that holds every cell at or above `cutoff`, so that later work follows the tissue."""
        left, top, width, height = cv2.boundingRect(self.mask(cutoff).view(np.uint8))
        origin = (self.origin[0] + left * self.scale[0], self.origin[1] + top * self.scale[1])
        return replace(self, values=self.values[top : top + max(1, height), left : left + max(1, width)], origin=origin)

    def regions(self, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's 8-connected region, from 1 and 0 for none; and the mm² of regions 1, 2 and so on."""
        _, numbers, stats, _ = cv2.connectedComponentsWithStats(self.mask(cutoff).view(np.uint8), connectivity=8)
        return numbers, stats[1:, cv2.CC_STAT_AREA] * self.cell_mm2

    def score(self, min_area_mm2: float = 0) -> float:
        """The highest cut-off at which a region larger than `min_area_mm2` is left; 0 if there is none."""
        high = int(self.values.max())
        if min_area_mm2 < self.cell_mm2:  # a single cell is large enough
            return high / FULL
        # Bisect the stored values. A higher cut-off can only shrink regions, so the part to search shrinks too.
        low = 0
        part = self
        while low < high:
            middle = (low + high + 1) // 2
            above = part.cropped(middle / FULL)
            _, areas_mm2 = above.regions(middle / FULL)
            if (areas_mm2 > min_area_mm2).any():
                low = middle
                part = above
            else:
                high = middle - 1
        return low / FULL

    def place_columns(self) -> dict[str, float | None]:
        """Where it lies on the slide, as a row of results has it."""
        (x, y), (scale_x, scale_y) = self.origin, self.scale
        cell_um = None if math.isnan(self.mpp) else self.mpp
        return {"x": x, "y": y, "scale_x": scale_x, "scale_y": scale_y, "cell_um": cell_um}

    def png(self) -> bytes:
        return cv2.imencode(".png", self.values)[1].tobytes()
