"""Run encoders on views of cores: their pixels as they are, or with random changes. It all goes in batches."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from raypath.inference.backends import Backend
from raypath.models.arrays import Array, beside, library_of
from raypath.models.changes import Changes
from raypath.models.inputs import CorePixels, resized
from raypath.models.spec import NetworkSpec
from raypath.threads import in_order


@dataclass(frozen=True)
class View:
    """`changes` has a row for each of the core's images."""

    pixels: CorePixels
    changes: Changes | None = None


@dataclass(frozen=True)
class Encoder:
    spec: NetworkSpec
    backend: Backend


def changed_views(pixels: CorePixels, changes: Changes) -> list[View]:
    """`changes` has a row for each image of the first view, then for each of the second, and so on."""
    arrays, images = changes.arrays(), len(pixels.images)
    starts = range(0, len(arrays["placement"]), images)
    return [View(pixels, _rows_of(changes, slice(start, start + images))) for start in starts]


def first_views(views: Sequence[View], tiles: range) -> Sequence[View]:
    """As many as hold about the most of `tiles`; or none, if all together hold fewer than the least."""
    tiles_so_far = np.cumsum([view.pixels.tiles for view in views])
    if tiles_so_far[-1] < tiles.start:
        return []
    return views[: 1 + int(np.count_nonzero(tiles_so_far < tiles.stop))]


def spread_views(views: Sequence[View], tiles: int) -> Sequence[View]:
    """Some from all over `views`, which hold about so many tiles. The first ones alone may be a slide's empty edge."""
    share = min(1, tiles / sum(view.pixels.tiles for view in views))
    return [views[round(number)] for number in np.linspace(0, len(views) - 1, math.ceil(share * len(views)))]


def encode_views(encoders: Sequence[Encoder], views: Sequence[View]) -> list[Array]:
    """Each encoder's features, on its device, with a row for each tile of each view in turn.

    An image is changed once, however many encoders see it.
    """
    alike = defaultdict(list)
    for number, view in enumerate(views):
        alike[view.pixels.side_px, view.changes is None].append(number)
    batches: list[_Batch] = []
    view_of_row = []  # for each row that the encoders give, and -1 for those that only fill a batch
    for numbers in alike.values():
        group = [views[number] for number in numbers]
        changes = _joined([view.changes for view in group if view.changes])
        boxes, is_tile = _boxes(group, changes)
        view_of_image = np.repeat(numbers, [len(view.pixels.images) for view in group])
        view_of_row.append(np.where(is_tile, view_of_image[:, None], -1).ravel())
        whole = _Batch([image for view in group for image in view.pixels.images], changes, boxes)
        batches += whole.split_for(encoders)
    lanes = min(len(batches), *(encoder.backend.lanes for encoder in encoders))
    by_encoder = zip(*in_order(partial(_encode, encoders, lanes > 1), batches, lanes), strict=True)
    owners = np.concatenate(view_of_row)
    rows = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    return [library_of(parts[0]).concatenate(parts)[beside(parts[0], rows)] for parts in by_encoder]


@dataclass(frozen=True)
class _Batch:
    """Square images of one size. `changes` and `boxes` have a row for each."""

    images: Sequence[np.ndarray]
    changes: Changes | None
    boxes: np.ndarray | None

    def sizes_for(self, encoders: Sequence[Encoder]) -> list[int]:
        return [len(self.images[0]) if encoder.spec.pools_tiles else encoder.spec.size for encoder in encoders]

    def split_for(self, encoders: Sequence[Encoder]) -> Iterator["_Batch"]:
        side_px = len(self.images[0]) if self.changes else min(self.sizes_for(encoders))
        step = max(1, encoders[0].backend.batch_pixels // side_px**2)
        for start in range(0, len(self.images), step):
            rows = slice(start, start + step)
            changes = _rows_of(self.changes, rows) if self.changes else None
            yield _Batch(self.images[rows], changes, None if self.boxes is None else self.boxes[rows])


def _encode(encoders: Sequence[Encoder], in_a_lane: bool, batch: _Batch) -> list[Array]:
    sizes, put = batch.sizes_for(encoders), encoders[0].backend.put
    if batch.changes:
        by_size = _changed(put(np.stack(batch.images)), batch.changes, set(sizes), in_a_lane)
    else:
        by_size = {size: put(np.stack(resized(batch.images, size))) for size in set(sizes)}
    more = [] if batch.boxes is None else [put(batch.boxes)]
    outputs = [encoder.backend.forward(by_size[size], *more)[0] for encoder, size in zip(encoders, sizes, strict=True)]
    return [output.reshape(-1, output.shape[-1]) for output in outputs]


def _changed(images: Array, changes: Changes, sizes: set[int], in_a_lane: bool) -> dict[int, Array]:
    """At each of these sizes, as the kind of array that `images` is."""
    import torch

    from raypath.models.augmentation import augment, resize

    if in_a_lane and torch.get_num_threads() > 1:  # the other lanes have the other CPUs
        torch.set_num_threads(1)
    with torch.inference_mode():
        changed = augment(torch.as_tensor(images), changes)
        by_size = {size: resize(changed, size) for size in sizes}
    if isinstance(images, np.ndarray):
        return {size: tensor.numpy() for size, tensor in by_size.items()}
    return by_size


def _rows_of(changes: Changes, rows: slice) -> Changes:
    return replace(changes, **{name: array[rows] for name, array in changes.arrays().items()})


def _joined(several: Sequence[Changes]) -> Changes | None:
    if not several:
        return None
    arrays: dict[str, Array] = {
        name: np.concatenate([getattr(changes, name) for changes in several]) for name in several[0].arrays()
    }
    return replace(several[0], **arrays)


def _boxes(views: Sequence[View], changes: Changes | None) -> tuple[np.ndarray | None, np.ndarray]:
    """The boxes of all images as the encoder takes them, and which are tiles: each image must have equally many."""
    each_image = [boxes for view in views for boxes in view.pixels.boxes or ()]
    if not each_image:
        return None, np.ones((sum(len(view.pixels.images) for view in views), 1), bool)
    counts = np.array([len(boxes) for boxes in each_image])
    boxes_px = np.stack([np.resize(boxes, (counts.max(), 4)) for boxes in each_image])
    side_px = views[0].pixels.side_px
    if changes:
        boxes_px = _following(boxes_px, np.asarray(changes.placement), side_px)
    return (boxes_px / side_px).astype(np.float32), np.arange(counts.max()) < counts[:, None]


def _following(boxes_px: np.ndarray, placement: np.ndarray, side_px: int) -> np.ndarray:
    """Each box around the same tissue in the changed image, as far as that stays inside it."""
    halves = (boxes_px[..., 2:] - boxes_px[..., :2]) / 2
    old_centres = boxes_px[..., :2] + halves - 0.5  # a placement counts from the middle of the first pixel
    to_changed = np.linalg.inv(placement[..., :2])
    centres = (old_centres - placement[:, None, :, 2]) @ to_changed.transpose(0, 2, 1) + 0.5
    centres = centres.clip(halves, side_px - halves)
    return np.concatenate([centres - halves, centres + halves], axis=-1)
