"""Batches of crops for a segmenter: cut, changed, mixed and labelled on the device, all at once."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from raypath.models.augmentation import augment, follow
from raypath.models.changes import Changes, draw_for_crops, is_mirrored, widest_view
from raypath.tasks.segment.crops import Crops
from raypath.tasks.segment.surroundings import Source, Span, Square
from raypath.training.objective import Batch, HostBatch

_MARGIN_PX = 3  # for the neighbours of interpolation, and for rounding a square's corner


@dataclass(frozen=True)
class CropBatches:
    """`read` is the host's part of making a batch, and `prepare` the device's.

    A `mixed_share` of the crops get a strip of one of the `donors`, so that the look of a whole crop cannot decide each
    cell's class.
    """

    crops: Crops
    source: Source
    stride: int
    augmentation: str = "none"
    mixed_share: float = 0
    donors: np.ndarray | None = None

    def read(self, rows: np.ndarray, rng: np.random.Generator) -> HostBatch:
        strips: HostBatch = {}
        if self.mixed_share and self.donors is not None:
            donor_count = math.ceil(self.mixed_share * len(rows))
            strips = self._draw_strips(len(rows), rng)
            rows = np.concatenate([rows, rng.choice(self.donors, donor_count)])
        changes = draw_for_crops(self.augmentation, self.crops.side_px, [rng] * len(rows))
        starts, stops = self._reach(changes, len(rows))
        squares = [self._square(*place) for place in zip(self.crops.places[rows], starts, stops, strict=True)]
        if changes.placement is None:
            return self.source.read(squares, self.crops.side_px) | strips
        placement = np.array(changes.placement)
        placement[:, :, 2] -= starts  # from the crop's corner to its square's
        square_px = math.ceil(widest_view(self.augmentation) * self.crops.side_px) + _MARGIN_PX
        return self.source.read(squares, square_px) | replace(changes, placement=placement).arrays() | strips

    def prepare(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Images of shape (n, side, side, 3), and soft labels of shape (n, labels, rows, columns)."""
        images, labels = self.source.cut(batch)
        # No crop reaches past its square, which holds what lies past the slide. So each takes its faster border.
        images = augment(images, Changes.from_arrays(batch, mirrored=True), self.crops.side_px)
        labels = follow(labels, Changes.from_arrays(batch, mirrored=False), self.crops.side_px)
        if "donor" in batch:
            images, labels = _with_strips(images, labels, batch["donor"], batch["strip_px"])
        return images.contiguous(), soft_labels(labels, self.crops.label_count, self.stride)

    def _draw_strips(self, count: int, rng: np.random.Generator) -> HostBatch:
        """For each of `count` crops, its donor's place in the batch, after all of them; and its strip's height."""
        expected = self.mixed_share * count
        mixed_count = math.floor(expected) + (rng.random() < expected % 1)
        mixed = rng.permutation(count)[:mixed_count]
        donor, strip_px = np.arange(count), np.zeros(count, np.int64)
        donor[mixed] = count + np.arange(mixed_count)
        strip_px[mixed] = rng.integers(self.crops.side_px // 2, size=mixed_count)
        return {"donor": donor, "strip_px": strip_px}

    def _reach(self, changes: Changes, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The x and y at which the pixels that each changed crop needs start and stop, from the crop's own corner."""
        side = self.crops.side_px
        if changes.placement is None:
            return np.zeros((count, 2), int), np.full((count, 2), side)
        last = side - 1
        corners = np.asarray(changes.placement) @ [[0, 0, last, last], [0, last, 0, last], [1, 1, 1, 1]]
        return np.floor(corners.min(2)).astype(int), np.ceil(corners.max(2)).astype(int) + 1

    def _square(self, place: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Square:
        slide, left, top = place.tolist()
        width, height = self.crops.slides[slide].frame.extent
        mirrored = is_mirrored(self.augmentation)
        columns = Span.of(left + start[0], left + stop[0], width, mirrored)
        return Square(slide, columns, Span.of(top + start[1], top + stop[1], height, mirrored))


def _with_strips(
    images: torch.Tensor, labels: torch.Tensor, donor: torch.Tensor, strip_px: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The crops without the donors after them. Each takes its first rows from its donor."""
    count, side = len(donor), images.shape[1]
    rows = torch.arange(side, device=images.device)
    own = torch.arange(count, device=images.device)
    from_crop = torch.where(rows < strip_px[:, None], donor[:, None], own[:, None])
    from_row = (from_crop * side + rows).flatten()

    def mixed(crops: torch.Tensor) -> torch.Tensor:
        return crops.flatten(0, 1).index_select(0, from_row).unflatten(0, (count, side))

    return mixed(images), mixed(labels)


def soft_labels(labels: torch.Tensor, classes: int, stride: int) -> torch.Tensor:
    """What `annotations.soft.soft_labels` gives for each of a batch, whose sides are multiples of `stride`."""
    numbers = torch.arange(classes, dtype=torch.uint8, device=labels.device)
    held = (labels[:, None] == numbers[:, None, None]).view(torch.uint8)
    # A cell is 32 px high at most, so bytes can count its rows, at a quarter of the cost of floats.
    bands = held.unflatten(2, (-1, stride)).sum(3, dtype=torch.uint8)
    return functional.avg_pool2d(bands.float(), (1, stride)).div_(stride)
