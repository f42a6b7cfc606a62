"""The crops of annotated slides that a segmenter learns from, and batches of them that hold every class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from uuid import UUID, uuid4

import cv2
import numpy as np

from raypath.annotations.base import IGNORE
from raypath.models.windows import on_grid, patch_corners
from raypath.recipes.schema import Recipe, Training
from raypath.slides.tissue import stained_mask
from raypath.store.dataset import stored_rows
from raypath.store.manifest import Source
from raypath.store.mosaic import Mosaic

_STEP_PX = 16  # between the points at which a crop's classes are looked up
_LEAST_TISSUE = 0.02  # of a crop without annotations, which is otherwise bare glass


@dataclass(frozen=True)
class Crops:
    """`places` has the slide's number, left and top of each crop, and `holds` which classes are in it.

    Each trial gets a copy. `token` is the same in all, so that a worker knows slides that it has decoded before.
    """

    slides: Sequence[Mosaic]
    side_px: int
    places: np.ndarray
    holds: np.ndarray
    token: UUID = field(default_factory=uuid4, init=False)

    @classmethod
    def of(cls, found: Sequence[tuple[Mosaic, np.ndarray, np.ndarray]], recipe: Recipe) -> "Crops":
        """From what `find_crops` gave for each slide."""
        places = [np.insert(corners, 0, number, axis=1) for number, (_, corners, _) in enumerate(found)]
        holds = np.concatenate([classes for _, _, classes in found])
        return cls([slide for slide, _, _ in found], crop_side(recipe), np.concatenate(places), holds)

    @cached_property
    def label_count(self) -> int:
        """That of the classes, and one more if some slides are only known to be free of the target."""
        return self.holds.shape[1] + any(slide.unoutlined != IGNORE for slide in self.slides)

    def on(self, slides: np.ndarray) -> np.ndarray:
        """The crops of the slides that a mask chooses."""
        return np.flatnonzero(slides[self.places[:, 0]])


def labelled_mosaic(source: Source, recipe: Recipe) -> Mosaic:
    """Of a slide to learn from. A negative one may hold any class but the target, so it gets the label after theirs."""
    mosaic = Mosaic.of(stored_rows(source), source.options, source.options["classes"])
    return mosaic if "regions" in source.options else replace(mosaic, unoutlined=len(recipe.classes))


def crop_side(recipe: Recipe) -> int:
    """A crop leaves room to move about in a tile. Without one, tiles are taken whole."""
    return on_grid(min(recipe.training.crop, 0.75 * recipe.size) if recipe.training.crop else recipe.size)


def find_crops(slide: Mosaic, recipe: Recipe) -> tuple[Mosaic, np.ndarray, np.ndarray]:
    """The slide, the corners of its crops and their classes. Tiles are crops or, if larger, give some that overlap."""
    side = crop_side(recipe)
    spare_px = max(0, slide.tile_px - side)
    offsets = np.linspace(0, spare_px, round(2 * spare_px / side) + 1).astype(int)  # about half a crop apart
    corners = _corners(slide, offsets, recipe)
    labels = slide.sampled(slide.block_labels, IGNORE, _STEP_PX)
    # A whole tile is known to hold tissue, but a part of it may be glass.
    stained = _stained(slide) if len(offsets) > 1 else np.ones_like(labels)
    holds = np.zeros((len(corners), len(recipe.classes)), bool)
    for classes, (x, y) in zip(holds, corners // _STEP_PX, strict=True):
        part = np.s_[max(0, y) : y + side // _STEP_PX, max(0, x) : x + side // _STEP_PX]
        areas = np.bincount(labels[part].ravel(), minlength=IGNORE + 1)
        classes[:] = areas[: len(classes)]
        classes[0] |= areas[len(classes) : IGNORE].any()  # a negative slide takes its turn as background
        is_glass = np.count_nonzero(stained[part]) < _LEAST_TISSUE * stained[part].size
        if is_glass and not classes[1:].any():
            classes[0] = False
    useful = holds.any(1)
    return slide, corners[useful], holds[useful]


def _corners(slide: Mosaic, offsets: np.ndarray, recipe: Recipe) -> np.ndarray:
    """The left and top of the crops at these offsets, down and across, in each tile."""
    extent = slide.frame.extent
    in_tile = np.stack(np.meshgrid(offsets, offsets), -1).reshape(-1, 2)
    corners = np.unique((slide.tiles[:, None] + in_tile).reshape(-1, 2), axis=0)
    corners = corners[(corners < extent).all(1)]
    if recipe.regions.window or recipe.training.crop or not len(corners):
        return corners
    # At a slide's edge prediction pads patches with white, which the network must have met.
    patches = patch_corners(extent, slide.tiles, slide.tile_px, recipe)
    past_edge = (patches < 0) | (patches + crop_side(recipe) > extent)
    return np.vstack([corners, patches[past_edge.any(1)]])


def _stained(slide: Mosaic) -> np.ndarray:
    """Where the slide is stained, sampled as its labels are."""

    def in_block(index: int) -> np.ndarray:
        image = slide.block_image(index)
        return cv2.resize(stained_mask(image, 8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)

    return slide.sampled(in_block, 0, _STEP_PX)


def draw_batches(
    holds: np.ndarray, difficulty: np.ndarray, steps: int, settings: Training, rng: np.random.Generator
) -> np.ndarray:
    """Rows of `holds`, as (steps, batch size). The places in a batch go to the classes in turn.

    A `hard_share` of them go instead to crops in proportion to their `difficulty`, once some have any.
    """
    hard_count = round(settings.hard_share * settings.batch_size) if difficulty.any() else 0
    pools = [np.arange(len(holds))]
    if settings.balance:
        pools = [np.flatnonzero(of_class) for of_class in holds.T if of_class.any()]
    rows = np.empty((steps, settings.batch_size - hard_count), int)
    turns = (np.arange(rows.size).reshape(rows.shape) + rng.integers(len(pools))) % len(pools)
    for number, pool in enumerate(pools):
        places = turns == number
        rows[places] = np.resize(rng.permutation(pool), np.count_nonzero(places))
    if not hard_count:
        return rows
    hard = rng.choice(len(holds), (steps, hard_count), p=difficulty / difficulty.sum())
    return np.hstack([rows, hard])
