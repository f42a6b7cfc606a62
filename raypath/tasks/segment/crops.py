"""The crops of annotated slides that a segmenter learns from, and batches of them that hold every class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from uuid import UUID, uuid4

import cv2
import numpy as np

from raypath.annotations.base import IGNORE
from raypath.io.files import as_path
from raypath.models.windows import on_grid, patch_corners
from raypath.recipes.schema import Recipe, Training
from raypath.slides.tissue import stained_mask
from raypath.store.dataset import REJECTED, stored_rows
from raypath.store.manifest import Source
from raypath.store.mosaic import Mosaic

_STEP_PX = 16  # between the points at which a crop's classes are looked up
_LEAST_TISSUE = 0.02  # of a crop without annotations, which is otherwise bare glass


@dataclass(frozen=True)
class Crops:
    """`places` has the slide's number, left and top of each crop, and `holds` which classes are in it.

    A crop that holds none is unlabelled tissue. One that `is_rejected` has an outline of the background class.

    Each trial gets a copy. `token` is the same in all, so that a worker knows slides that it has decoded before.
    """

    slides: Sequence[Mosaic]
    side_px: int
    places: np.ndarray
    holds: np.ndarray
    is_rejected: np.ndarray
    token: UUID = field(default_factory=uuid4, init=False)

    @classmethod
    def of(cls, found: Sequence[tuple[Mosaic, np.ndarray, np.ndarray]], recipe: Recipe) -> "Crops":
        """From what `find_crops` gave for each slide."""
        places = [np.insert(corners, 0, number, axis=1) for number, (_, corners, _) in enumerate(found)]
        holds = np.concatenate([classes for _, _, classes in found])
        side = crop_side(recipe)
        is_rejected = np.concatenate([_has_rejected(slide, corners, side) for slide, corners, _ in found])
        return cls([slide for slide, _, _ in found], side, np.concatenate(places), holds, is_rejected)

    @cached_property
    def is_labelled(self) -> np.ndarray:
        return np.asarray(self.holds.any(1))

    @cached_property
    def kinds(self) -> np.ndarray:
        """What takes turns in a batch, as (crop, kind): each class, rejected regions, and unlabelled tissue."""
        return np.column_stack([self.holds, self.is_rejected, ~self.is_labelled])

    @cached_property
    def label_count(self) -> int:
        """That of the classes, and one more if some slides are only known to be free of the target."""
        return self.holds.shape[1] + any(slide.unoutlined != IGNORE for slide in self.slides)

    def on(self, slides: np.ndarray) -> np.ndarray:
        """The crops of the slides that a mask chooses."""
        return np.flatnonzero(slides[self.places[:, 0]])

    def to_validate_on(self, slides: np.ndarray) -> np.ndarray:
        """The same, with hardly more unlabelled crops than labelled ones, whose score they would drown."""
        rows = self.on(slides)
        labelled, unlabelled = rows[self.is_labelled[rows]], rows[~self.is_labelled[rows]]
        return np.append(labelled, np.random.default_rng(0).permutation(unlabelled)[: len(labelled) + 1])


def labelled_mosaic(source: Source, recipe: Recipe) -> Mosaic:
    """Of a slide to learn from. A negative one may hold any class but the target, so it gets the label after theirs."""
    options = source.options
    later = (replace(source, shard=as_path(own["shard"]), options=own) for own in options.get("corrections", ()))
    corrections = [labelled_mosaic(layer, recipe) for layer in later]
    rejected = [*options.get(REJECTED, ()), *(place for layer in corrections for place in layer.rejected)]
    mosaic = Mosaic.of(stored_rows(source), options, options["classes"])
    mosaic = replace(mosaic, corrections=corrections, rejected=rejected)
    return mosaic if "regions" in source.options else replace(mosaic, unoutlined=len(recipe.classes))


def crop_side(recipe: Recipe) -> int:
    """A crop leaves room to move about in a tile. Without one, tiles are taken whole."""
    return on_grid(min(recipe.training.crop, 0.75 * recipe.size) if recipe.training.crop else recipe.size)


def find_crops(slide: Mosaic, recipe: Recipe, unlabelled: bool = False) -> tuple[Mosaic, np.ndarray, np.ndarray]:
    """The slide, the corners of its crops and their classes. Tiles are crops or, if larger, give some that overlap.

    Crops of tissue without any label are left out, unless `unlabelled` asks for them.
    """
    side = crop_side(recipe)
    spare_px = max(0, slide.tile_px - side)
    offsets = np.linspace(0, spare_px, round(2 * spare_px / side) + 1).astype(int)  # about half a crop apart
    corners = _corners(slide, offsets, recipe)
    labels = slide.sampled(lambda index: _widened(slide.block_labels(index)), IGNORE, _STEP_PX)
    # A whole tile is known to hold tissue, but a part of it may be glass.
    stained = _stained(slide) if len(offsets) > 1 else np.ones_like(labels)
    holds = np.zeros((len(corners), len(recipe.classes)), bool)
    is_tissue = _has_rejected(slide, corners, side)  # dust or ink may have been taken for the target
    for row, (classes, (x, y)) in enumerate(zip(holds, corners // _STEP_PX, strict=True)):
        part = np.s_[max(0, y) : y + side // _STEP_PX, max(0, x) : x + side // _STEP_PX]
        areas = np.bincount(labels[part].ravel(), minlength=IGNORE + 1)
        classes[:] = areas[: len(classes)]
        classes[0] |= areas[len(classes) : IGNORE].any()  # a negative slide takes its turn as background
        is_tissue[row] |= np.count_nonzero(stained[part]) >= _LEAST_TISSUE * stained[part].size
        if not is_tissue[row] and not classes[1:].any():
            classes[0] = False
    useful = holds.any(1) | (is_tissue & unlabelled)
    return slide, corners[useful], holds[useful]


def _widened(labels: np.ndarray) -> np.ndarray:
    """Labels spread into the ignored pixels beside them, so that a small correction cannot lie between two points."""
    if labels.max() < IGNORE:
        return labels
    lowest_near = cv2.erode(labels, np.ones((_STEP_PX + 1, _STEP_PX + 1), np.uint8))
    return np.where(labels == IGNORE, lowest_near, labels)


def _has_rejected(slide: Mosaic, corners: np.ndarray, side_px: int) -> np.ndarray:
    """For each crop."""
    found = np.zeros(len(corners), bool)
    for place in slide.rejected:
        found |= ((corners <= place) & (corners + side_px > place)).all(1)
    return found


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
    kinds: np.ndarray, difficulty: np.ndarray, steps: int, settings: Training, rng: np.random.Generator
) -> np.ndarray:
    """Rows of `Crops.kinds`, as (steps, batch size). The places in a batch go to those kinds in turn.

    A `hard_share` of them go instead to crops in proportion to their `difficulty`, once some have any.
    """
    hard_count = round(settings.hard_share * settings.batch_size) if difficulty.any() else 0
    pools = [np.arange(len(kinds))]
    if settings.balance:
        pools = [np.flatnonzero(of_kind) for of_kind in kinds.T if of_kind.any()]
    rows = np.empty((steps, settings.batch_size - hard_count), int)
    turns = (np.arange(rows.size).reshape(rows.shape) + rng.integers(len(pools))) % len(pools)
    for number, pool in enumerate(pools):
        places = turns == number
        rows[places] = np.resize(rng.permutation(pool), np.count_nonzero(places))
    if not hard_count:
        return rows
    hard = rng.choice(len(kinds), (steps, hard_count), p=difficulty / difficulty.sum())
    return np.hstack([rows, hard])
