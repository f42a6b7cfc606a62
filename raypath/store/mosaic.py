"""Read any part of a slide from the blocks that a dataset holds of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.slides.frame import Box, Frame
from raypath.store.pixels import decode, decode_labels
from raypath.store.shards import Record


@dataclass(frozen=True)
class Mosaic:
    """`blocks` has each one's left, top and side, and where its image starts, its labels start and they end in `data`.

    Being arrays, they are shared between Ray's workers without a copy. `numbers` renumbers the slide's own classes.
    `unoutlined` is the label of every pixel of a slide without annotations. `corrections` are the same slide in other
    datasets: wherever one has a label, that replaces those before it. `rejected` is as `REJECTED` among its details.
    """

    frame: Frame
    tiles: np.ndarray
    tile_px: int
    blocks: np.ndarray
    data: np.ndarray
    numbers: np.ndarray
    unoutlined: int = IGNORE
    corrections: Sequence["Mosaic"] = ()
    rejected: Sequence[Sequence[int]] = ()

    @classmethod
    def of(cls, rows: Iterable[Record], details: Mapping[str, Any], classes: Mapping[str, int]) -> "Mosaic":
        """From a slide's rows and its record's details. Its first class is 0; the others are as `classes` has them."""
        data, blocks, tiles, numbers = bytearray(), [], [], np.full(256, IGNORE, np.uint8)
        for row in rows:
            ends = np.cumsum([len(data), len(row["image"]), len(row["labels"] or b"")])
            data += row["image"] + (row["labels"] or b"")
            blocks.append((row["left"], row["top"], row["side"], *ends))
            tiles += [(tile["left"], tile["top"]) for tile in row["tiles"]]
            if names := row["classes"]:
                numbers[: len(names)] = [0, *(classes.get(name, IGNORE) for name in names[1:])]
        arrays = np.array(blocks, int).reshape(-1, 6), np.frombuffer(data, np.uint8), numbers
        return cls(Frame.from_json(details["frame"]), np.array(tiles, int).reshape(-1, 2), details["size"], *arrays)

    def block_image(self, index: int) -> np.ndarray:
        return decode(self.data[slice(*self.blocks[index, 3:5])].tobytes())

    def block_labels(self, index: int) -> np.ndarray:
        left, top, side, _, start, end = self.blocks[index]
        if start == end:
            labels = np.full((side, side), self.unoutlined, np.uint8)
        else:
            labels = self.numbers[decode_labels(self.data[start:end].tobytes())]
        for later in self.corrections:
            corrected = later.paste((left, top, left + side, top + side), later.block_labels, IGNORE)
            labels = np.where(corrected == IGNORE, labels, corrected)
        return labels

    def image(self, box: Box) -> np.ndarray:
        return self.paste(box, self.block_image, (255, 255, 255))

    def paste(self, box: Box, block: Callable[[int], np.ndarray], fill: int | Sequence[int]) -> np.ndarray:
        """What `block` gives for each block in the box, and `fill` where none was stored."""
        left, top, right, bottom = box
        pasted = np.full((bottom - top, right - left, *np.shape(fill)), np.max(fill), np.uint8)
        xs, ys, sides = self.blocks[:, :3].T
        for index in np.flatnonzero((xs < right) & (xs + sides > left) & (ys < bottom) & (ys + sides > top)).tolist():
            x, y, side = xs[index] - left, ys[index] - top, sides[index]
            part = block(index)[max(0, -y) : bottom - top - y, max(0, -x) : right - left - x]
            pasted[max(0, y) : y + side, max(0, x) : x + side] = part
        return pasted

    def sampled(self, block: Callable[[int], np.ndarray], fill: int | Sequence[int], step: int) -> np.ndarray:
        """The same for the whole slide, at the centre of each square of `step` px."""
        shape = [-(-length // step) for length in self.frame.extent[::-1]]
        sampled = np.full((*shape, *np.shape(fill)), np.max(fill), np.uint8)
        for index, (x, y, _) in enumerate(self.blocks[:, :3].tolist()):
            column, row = (-((step // 2 - start) // step) for start in (x, y))
            part = block(index)[row * step + step // 2 - y :: step, column * step + step // 2 - x :: step]
            room = sampled[row : row + part.shape[0], column : column + part.shape[1]]
            room[:] = part[: room.shape[0], : room.shape[1]]
        return sampled
