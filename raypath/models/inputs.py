"""From a core's image to what a network gets. Training and prediction both go through here."""

from collections.abc import Sequence

import cv2
import numpy as np

from raypath.models.colour import apply_gamma, gamma_table
from raypath.recipes.schema import Recipe
from raypath.slides.grid import cut_core

_FLAT_BELOW = 2  # grey levels of spread: such a tile has nothing that could be sharp


def core_tiles(image: np.ndarray, recipe: Recipe) -> list[np.ndarray]:
    """The tiles that vote. Gamma correction has one table for the whole core."""
    if recipe.downsample > 1:
        size = [max(1, round(side / recipe.downsample)) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    tiles = [tile for _, _, tile in cut_core(image, recipe.size, recipe.core_stride)]
    table = gamma_table(image) if recipe.gamma_correction else None
    return tiles if table is None else [apply_gamma(tile, table) for tile in tiles]


def resized(tiles: Sequence[np.ndarray], size_px: int) -> Sequence[np.ndarray]:
    if not tiles or len(tiles[0]) == size_px:
        return tiles
    how = cv2.INTER_AREA if size_px < len(tiles[0]) else cv2.INTER_CUBIC
    return [cv2.resize(tile, (size_px, size_px), interpolation=how) for tile in tiles]


def sharpness(image: np.ndarray) -> float | None:
    """How much neighbouring pixels differ, over how much those four apart do. Stain and contrast cancel out."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if min(grey.shape) < 8 or cv2.meanStdDev(grey)[1][0, 0] < _FLAT_BELOW:
        return None

    def change(lag: int) -> float:
        pairs = (grey[lag:], grey[:-lag]), (grey[:, lag:], grey[:, :-lag])
        return sum(cv2.norm(one, other, cv2.NORM_L2SQR) / one.size for one, other in pairs)

    return change(1) / max(change(4), 1e-9)
