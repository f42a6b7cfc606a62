"""The windows in which a segmenter sees a slide. Positions are output pixels from the corner of its frame."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np

from raypath.recipes.schema import Recipe
from raypath.slides.frame import Box
from raypath.slides.tissue import stained_mask

STEP_PX = 32  # every window starts on this grid, so that all of them pool the same pixels together
_GLASS_REACH = 4  # steps around stain that are still segmented, for lumens and pale edges
_PATCH_STEPS = 4  # the side of what novelty judges


@dataclass(frozen=True)
class Window:
    """The network gets `image`, whose corner is at (`left`, `top`), and its answer is kept in `kept`.

    `squares` says which of the image's squares of 32 px hold tissue, and which are near enough to it to be segmented.
    """

    image: np.ndarray
    left: int
    top: int
    kept: Box
    squares: np.ndarray

    @property
    def stained(self) -> np.ndarray:
        return self.keep(self.squares[0], STEP_PX)

    def segmented(self, stride: int) -> np.ndarray:
        """Which kept cells count. A network that never learned from glass may call it anything."""
        return self.keep(self.squares[1], STEP_PX).repeat(STEP_PX // stride, 0).repeat(STEP_PX // stride, 1)

    def keep(self, maps: np.ndarray, stride: int) -> np.ndarray:
        left, top, right, bottom = (np.array(self.kept) - (self.left, self.top) * 2) // stride
        return maps[..., top:bottom, left:right]


def on_grid(length_px: float) -> int:
    return max(STEP_PX, int(length_px) // STEP_PX * STEP_PX)


def centre_and_margin(recipe: Recipe) -> tuple[int, int]:
    """Without a window of its own, a recipe keeps the middle half of each patch, as Ambrosini et al. 2020 do."""
    if recipe.regions.window:
        return on_grid(recipe.regions.window), -(-recipe.regions.margin // STEP_PX) * STEP_PX
    size = on_grid(recipe.size)
    margin = min(round(size / 4 / STEP_PX), (size // STEP_PX - 1) // 2) * STEP_PX
    return size - 2 * margin, margin


def centres(extent: tuple[int, int], tiles: np.ndarray, tile_px: int, recipe: Recipe) -> Iterator[Box]:
    """Boxes that do not overlap, and cover all tiles whose left and top are given."""
    side = centre_and_margin(recipe)[0]
    width, height = (-(-length // STEP_PX) * STEP_PX for length in extent)
    spans = np.unique(np.hstack([tiles[:, :2] // side, (tiles[:, :2] + tile_px - 1) // side]).astype(int), axis=0)
    cells = {
        cell for x, y, right, bottom in spans.tolist() for cell in product(range(y, bottom + 1), range(x, right + 1))
    }
    for top, left in ((row * side, column * side) for row, column in sorted(cells)):
        if left < width and top < height:
            yield left, top, min(left + side, width), min(top + side, height)


def patch_corners(extent: tuple[int, int], tiles: np.ndarray, tile_px: int, recipe: Recipe) -> np.ndarray:
    """The left and top of each patch that prediction would cut."""
    return np.array([box[:2] for box in centres(extent, tiles, tile_px, recipe)], int) - centre_and_margin(recipe)[1]


def cut_window(
    read: Callable[[Box], np.ndarray], extent: tuple[int, int], centre: Box, recipe: Recipe, trim: bool
) -> Window | None:
    """The window around a centre; None if it is all glass. `read` is asked only for pixels inside `extent`.

    With `trim`, glass at its sides is not even shown to the network.
    """
    side, margin = centre_and_margin(recipe)
    patches = not recipe.regions.window
    if patches:  # of one size, since squeeze-and-excitation pools over all that it is given
        box = np.array([*centre[:2], centre[0] + side, centre[1] + side]) + margin * np.array([-1, -1, 1, 1])
    else:
        box = _grown(centre, margin, (0, 0, *(-(-length // STEP_PX) * STEP_PX for length in extent)))
    inside = np.clip(box, 0, extent * 2)
    before, after = (inside - box)[:2], (box - inside)[2:]
    image = read(tuple(inside.tolist()))
    if before.any() or after.any():
        border = cv2.BORDER_CONSTANT if patches else cv2.BORDER_REFLECT_101
        image = cv2.copyMakeBorder(image, before[1], after[1], before[0], after[0], border, value=(255, 255, 255))
    stained = stained_squares(image)
    near = np.ones_like(stained) if recipe.tissue.method == "none" else _near(stained)
    whole = Window(image, int(box[0]), int(box[1]), centre, np.stack([stained, near]))
    x, y, width, height = np.multiply(cv2.boundingRect(whole.keep(near, STEP_PX).astype(np.uint8)), STEP_PX).tolist()
    if not width:
        return None
    if not trim:
        return whole
    centre = (centre[0] + x, centre[1] + y, centre[0] + x + width, centre[1] + y + height)
    box = box if patches else _grown(centre, margin, tuple(box))
    part = replace(whole, kept=tuple(box.tolist()))
    image = part.keep(image.transpose(2, 0, 1), 1).transpose(1, 2, 0)
    return Window(np.ascontiguousarray(image), int(box[0]), int(box[1]), centre, part.keep(whole.squares, STEP_PX))


def _near(stained: np.ndarray) -> np.ndarray:
    """What is close to stain, or enclosed by it as a lumen is."""
    near = np.pad(cv2.dilate(stained.view(np.uint8), np.ones((2 * _GLASS_REACH + 1,) * 2, np.uint8)), 1)
    return np.asarray(cv2.floodFill(near, None, (0, 0), (2,))[1][1:-1, 1:-1] != 2)


def _grown(box: Box, margin: int, limit: tuple[int, ...]) -> np.ndarray:
    return np.clip(np.add(box, margin * np.array([-1, -1, 1, 1])), limit[:2] * 2, limit[2:] * 2)


def stained_squares(image: np.ndarray) -> np.ndarray:
    """Which squares of 32 px are more than a tenth stained."""
    shape = (image.shape[1] // STEP_PX, image.shape[0] // STEP_PX)
    return cv2.resize(stained_mask(image, 8), shape, interpolation=cv2.INTER_AREA) > 25


def patch_features(features: np.ndarray, stained: np.ndarray) -> np.ndarray:
    """From features of shape (width, rows, columns): a row for each patch of 128 px that is half tissue or more."""

    def summed(values: np.ndarray) -> np.ndarray:
        down, across = (np.arange(0, length, _PATCH_STEPS) for length in stained.shape)
        return np.add.reduceat(np.add.reduceat(values, down, -2), across, -1)

    counts = summed(stained.astype(np.float32))
    enough = 2 * counts >= min(_PATCH_STEPS**2, stained.size)
    return (summed(features * stained)[:, enough] / counts[enough]).T
