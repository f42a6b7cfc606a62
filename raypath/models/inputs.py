"""From a core's image to what a network gets. Training and prediction both go through here."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from raypath.models.colour import apply_gamma, gamma_table
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.slides.grid import core_tile_counts, cut_core
from raypath.slides.resample import interpolation_for

_FLAT_BELOW = 2  # grey levels of spread: such a tile has nothing that could be sharp
_SIDE_STEP_PX = 32  # the sides of an image that is seen whole are multiples of this, so that few shapes occur
_LARGEST_SIDE_PX = 704  # a larger core is seen in parts, whose maps still fit a processor's cache
_WHITE = 255


@dataclass(frozen=True)
class CorePixels:
    """Square `images` of one size, which hold the core's `tiles`. Either each is a tile, or there are `boxes`.

    `boxes` has those of each image, as rows of left, top, right and bottom in pixels. Overlapping tiles then share
    one pass of the encoder. `corners` has the left and top of each tile in the core's image, once that is downsampled.
    """

    images: np.ndarray
    boxes: Sequence[np.ndarray] | None = None
    corners: np.ndarray | None = None

    @property
    def side_px(self) -> int:
        return self.images.shape[1]

    @property
    def tiles(self) -> int:
        return len(self.images) if self.boxes is None else sum(map(len, self.boxes))


def core_pixels(image: np.ndarray, recipe: Recipe, spec: NetworkSpec) -> CorePixels:
    """As the encoder of that spec takes them, but at the recipe's tile size.

    A margin of glass is kept. Trimming it from only some cores would make the others look unlike the training data.
    """
    image = _downsampled(image, recipe)
    cut = cut_core(image, recipe.size, recipe.core_stride)
    corners = np.array([(left, top) for left, top, _ in cut])
    table = gamma_table(image) if recipe.gamma_correction else None
    if not spec.pools_tiles:
        tiles = [tile if table is None else apply_gamma(tile, table) for _, _, tile in cut]
        return CorePixels(np.stack(tiles), corners=corners)
    return _in_parts(image if table is None else apply_gamma(image, table), corners, recipe)


def core_tiles(image: np.ndarray, recipe: Recipe) -> list[np.ndarray]:
    """The tiles that vote. Gamma correction has one table for the whole core."""
    return list(core_pixels(image, recipe, NetworkSpec()).images)


def _downsampled(image: np.ndarray, recipe: Recipe) -> np.ndarray:
    if recipe.downsample == 1:
        return image
    size = [max(1, round(side / recipe.downsample)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _in_parts(image: np.ndarray, corners: np.ndarray, recipe: Recipe) -> CorePixels:
    """Neighbouring tiles, whose left and top are `corners`, go into one image. A usual core needs only one."""
    size, stride = recipe.size, recipe.core_stride
    counts = np.array(core_tile_counts(image.shape, size, stride)[::-1])
    fitting = 1 + max(0, _LARGEST_SIDE_PX - size) // stride
    tiles_a_side = min(fitting, counts.min())
    parts_a_side = np.ceil(counts / tiles_a_side)
    places = (corners - corners.min(0)) // stride
    part_of_tile = (places * parts_a_side // counts).astype(int)

    extent = image.shape[1::-1]
    by_part = defaultdict(list)
    for tile, part in enumerate(part_of_tile.tolist()):
        by_part[tuple(part)].append(tile)
    all_boxes = np.hstack([corners, corners + size]).clip(0, extent * 2)
    groups = [all_boxes[tiles] for tiles in by_part.values()]

    # The side does not depend on which tiles were glass, so that cores of one size can share a batch.
    span_px = np.minimum(size + (np.ceil(counts / parts_a_side) - 1) * stride, extent).max()
    side_px = math.ceil(span_px / _SIDE_STEP_PX) * _SIDE_STEP_PX
    origins = [_origin(boxes, side_px, extent) for boxes in groups]
    images = np.stack([_square_at(image, origin, side_px) for origin in origins])
    in_images = [boxes - np.tile(origin, 2) for boxes, origin in zip(groups, origins, strict=True)]
    return CorePixels(images, in_images, corners[np.concatenate(list(by_part.values()))])


def _origin(boxes: np.ndarray, side_px: int, extent: Sequence[int]) -> np.ndarray:
    """The left and top of a square around the boxes, with as much of the image in it as can be."""
    spare_px = np.subtract(extent, side_px)
    centred = (boxes[:, :2].min(0) + boxes[:, 2:].max(0) - side_px) // 2
    return np.where(spare_px > 0, centred.clip(0, spare_px), spare_px // 2)


def _square_at(image: np.ndarray, origin: np.ndarray, side_px: int) -> np.ndarray:
    """White where the image ends."""
    left, top = origin.tolist()
    inside = image[max(0, top) : top + side_px, max(0, left) : left + side_px]
    above, before = max(0, -top), max(0, -left)
    below, after = side_px - above - inside.shape[0], side_px - before - inside.shape[1]
    return cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT, value=[_WHITE] * 3)


def resized(tiles: Sequence[np.ndarray], size_px: int) -> Sequence[np.ndarray]:
    if not tiles or len(tiles[0]) == size_px:
        return tiles
    how = interpolation_for(size_px / len(tiles[0]))
    return [cv2.resize(tile, (size_px, size_px), interpolation=how) for tile in tiles]


def sharpness(image: np.ndarray) -> float | None:
    """How much neighbouring pixels differ, over how much those four apart do. Stain and contrast cancel out."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    spread = cv2.meanStdDev(grey)[1][0, 0]
    if min(grey.shape) < 8 or spread < _FLAT_BELOW:
        return None

    def change(lag: int) -> float:
        pairs = (grey[lag:], grey[:-lag]), (grey[:, lag:], grey[:, :-lag])
        return sum(cv2.norm(shifted, unshifted, cv2.NORM_L2SQR) / shifted.size for shifted, unshifted in pairs)

    return change(1) / max(change(4), 1e-9)
