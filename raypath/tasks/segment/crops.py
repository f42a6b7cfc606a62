"""The crops of annotated slides that a segmenter learns from, and batches of them that hold every class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from raypath.annotations.base import IGNORE
from raypath.models.transforms import WHITE, border, draw_placement, recolour
from raypath.models.windows import on_grid, patch_corners
from raypath.recipes.schema import Recipe, Training
from raypath.slides.tissue import stained_mask
from raypath.store.mosaic import Mosaic

_STEP_PX = 16
_CACHE_BYTES = 500_000_000
_LEAST_TISSUE = 0.02


@dataclass(frozen=True)
class Crops:
    """`places` has the slide's number, left and top of each crop, and `holds` which classes are in it."""

    slides: Sequence[Mosaic]
    side_px: int
    places: np.ndarray
    holds: np.ndarray

    @classmethod
    def of(cls, found: Sequence[tuple[Mosaic, np.ndarray, np.ndarray]], recipe: Recipe) -> "Crops":
        """From what `find_crops` gave for each slide."""
        places = [np.insert(corners, 0, number, axis=1) for number, (_, corners, _) in enumerate(found)]
        holds = np.concatenate([one[2] for one in found])
        return cls([one[0] for one in found], crop_side(recipe), np.concatenate(places), holds)

    def on(self, slides: np.ndarray) -> np.ndarray:
        """The crops of the slides that a mask chooses."""
        return np.flatnonzero(slides[self.places[:, 0]])


def crop_side(recipe: Recipe) -> int:
    """A crop leaves room to move about in a tile. Without one, tiles are taken whole."""
    return on_grid(min(recipe.training.crop, 0.75 * recipe.size) if recipe.training.crop else recipe.size)


def find_crops(slide: Mosaic, recipe: Recipe) -> tuple[Mosaic, np.ndarray, np.ndarray]:
    """The slide, the corners of its crops and their classes. Tiles are crops or, if larger, give some that overlap."""
    side = crop_side(recipe)
    spare = max(0, slide.tile_px - side)
    steps = np.linspace(0, spare, round(2 * spare / side) + 1).astype(int)
    corners = np.unique(
        (slide.tiles[:, None] + np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)).reshape(-1, 2), axis=0
    )
    corners = corners[(corners < slide.frame.extent).all(1)]
    if not recipe.regions.window and not recipe.training.crop and len(corners):
        # At a slide's edge prediction pads patches with white, which the network must have met.
        patches = patch_corners(slide.frame.extent, slide.tiles, slide.tile_px, recipe)
        corners = np.vstack([corners, patches[((patches < 0) | (patches + side > slide.frame.extent)).any(1)]])
    labels = slide.sampled(slide.block_labels, IGNORE, _STEP_PX)
    stained = np.ones_like(labels)
    if len(steps) > 1:

        def stain(index: int) -> np.ndarray:
            image = slide.block_image(index)
            return cv2.resize(stained_mask(image, 8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)

        stained = slide.sampled(stain, 0, _STEP_PX)
    holds = np.zeros((len(corners), len(recipe.classes)), bool)
    for row, (x, y) in zip(holds, corners // _STEP_PX, strict=True):
        part = np.s_[max(0, y) : y + side // _STEP_PX, max(0, x) : x + side // _STEP_PX]
        row[:] = np.bincount(labels[part].ravel(), minlength=256)[: len(row)]
        row[0] &= row[1:].any() or np.count_nonzero(stained[part]) >= _LEAST_TISSUE * stained[part].size
    return slide, corners[holds.any(1)], holds[holds.any(1)]


def draw_batches(
    holds: np.ndarray, difficulty: np.ndarray, steps: int, settings: Training, rng: np.random.Generator
) -> np.ndarray:
    """Rows of `holds`, as (steps, batch size). The places in a batch go to the classes in turn.

    A `hard_share` of them go instead to crops in proportion to their `difficulty`, once some have any.
    """
    hard = round(settings.hard_share * settings.batch_size) if difficulty.any() else 0
    rows = np.empty((steps, settings.batch_size - hard), int)
    pools = (
        [pool for pool in map(np.flatnonzero, holds.T) if len(pool)] if settings.balance else [np.arange(len(holds))]
    )
    turns = (np.arange(rows.size).reshape(rows.shape) + rng.integers(len(pools))) % len(pools)
    for number, pool in enumerate(pools):
        rows[turns == number] = np.resize(rng.permutation(pool), np.count_nonzero(turns == number))
    return np.hstack([rows, rng.choice(len(holds), (steps, hard), p=difficulty / difficulty.sum())]) if hard else rows


def crop_reader(crops: Crops) -> Callable[[int, str, np.random.Generator], tuple[np.ndarray, np.ndarray]]:
    """A function from a crop's number and a kind of augmentation to its image and labels. It keeps decoded blocks."""
    block_px = max(int(slide.blocks[:, 2].max(initial=1)) for slide in crops.slides)

    @lru_cache(maxsize=max(16, _CACHE_BYTES // (4 * block_px**2)))
    def block(slide: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        return crops.slides[slide].block_image(index), crops.slides[slide].block_labels(index)

    def read(row: int, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        number, *corner = crops.places[row].tolist()
        slide, side = crops.slides[number], crops.side_px
        matrix = draw_placement(kind, side, rng)
        matrix[:, 2] += corner
        reach = matrix @ [[-1, -1, side, side], [-1, side, -1, side], [1, 1, 1, 1]]
        low = np.clip(np.floor(reach.min(1)), 0, np.subtract(slide.frame.extent, 1)).astype(int)
        box = (*low.tolist(), *np.clip(np.ceil(reach.max(1)), low + 1, slide.frame.extent).astype(int).tolist())
        matrix[:, 2] -= low

        def warp(pixels: np.ndarray, how: int, outside: tuple[int, ...]) -> np.ndarray:
            flags = how | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(
                pixels, matrix, (side, side), flags=flags, borderMode=border(kind), borderValue=outside
            )

        image = warp(slide.paste(box, lambda at: block(number, at)[0], WHITE), cv2.INTER_LINEAR, WHITE)
        labels = warp(slide.paste(box, lambda at: block(number, at)[1], IGNORE), cv2.INTER_NEAREST, (0,))
        return recolour(image, kind, rng), labels

    return read
