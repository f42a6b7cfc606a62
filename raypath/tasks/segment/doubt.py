"""How doubtful a segmenter's regions are, and what it nearly found. `ranking` stores and orders them for a reviewer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from raypath.annotations.base import Region
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.store.heatmaps import Heatmap
from raypath.tasks.segment.regions import find_regions

_DECIMALS = 6
_LIKELIEST_CUTOFF = 0.5  # the other classes have no cut-off, but from this probability on one is the likeliest
_OTHER_CLASS_WEIGHT = 0.1  # they are often taken for each other, which hardly changes what is reported of the target
# A square of this side, in the model's pixels, has half the doubt of a large region like it. Specks are always near the
# cut-off, and correcting them teaches little.
_SMALL_PX = 128
_FULL_DISAGREEMENT = 0.25  # a standard deviation of the members' probabilities
_NEAR_MISS_SHARE = 0.5  # of the cut-off
_NEAR_MISS_WIDTH_PX = 12  # anything narrower is the rim of a region, where the probability falls away
_LEAST_NEAR_MISS_CELLS = 3  # the same, where cells are large


def region_doubt(measurements: Mapping[str, float], cutoff: float, mpp: float) -> float:
    """From 0 to 1: high for a large region of which the model is unsure."""
    area_mm2, small_mm2 = measurements["area_mm2"], (_SMALL_PX * mpp / 1000) ** 2
    return round(_unsureness(measurements, cutoff) * area_mm2 / (area_mm2 + small_mm2), _DECIMALS)


def _unsureness(measurements: Mapping[str, float], cutoff: float) -> float:
    """How much the members disagree. Of a single network, how near its mean probability lies to the cut-off.

    Both find as many mistakes. But what all members put near the cut-off is often unclear to a person too, and
    correcting it teaches less.
    """
    if disagreement := measurements.get("disagreement"):
        return min(1, disagreement / _FULL_DISAGREEMENT)
    mean = measurements["mean"]
    return (1 - mean) / (1 - cutoff) if mean > cutoff else mean / cutoff


def with_doubt(regions: Sequence[Region], cutoff: float, recipe: Recipe) -> list[Region]:
    """The regions, with `doubt` among their measurements. `cutoff` is the target's."""
    measured = []
    for region in regions:
        if region.name == recipe.target:
            doubt = region_doubt(region.measurements, cutoff, recipe.mpp)
        else:
            unweighted = region_doubt(region.measurements, _LIKELIEST_CUTOFF, recipe.mpp)
            doubt = round(_OTHER_CLASS_WEIGHT * unweighted, _DECIMALS)
        measured.append(replace(region, measurements={**region.measurements, "doubt": doubt}))
    return measured


def find_near_misses(
    heatmap: Heatmap, spread: Heatmap, classes: np.ndarray, cutoff: float, frame: Frame, recipe: Recipe
) -> list[Region]:
    """Background in which the target is just under its cut-off. `classes` has each cell's. Raises SlideError."""
    is_near = heatmap.mask(cutoff * _NEAR_MISS_SHARE) & (classes == 0)
    cells = max(_LEAST_NEAR_MISS_CELLS, math.ceil(_NEAR_MISS_WIDTH_PX * recipe.mpp / heatmap.mpp))
    odd_cells = cells | 1  # opening with an even side would shift the shapes by a cell
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (odd_cells, odd_cells))
    is_wide = cv2.morphologyEx(is_near.view(np.uint8), cv2.MORPH_OPEN, disc).view(bool)
    return find_regions(replace(heatmap, values=heatmap.values * is_wide), spread, 0, frame, str(recipe.target))
