"""Labels at a network's output stride."""

import numpy as np
from numpy.typing import NDArray


def soft_labels(labels: NDArray[np.uint8], classes: int, stride: int) -> NDArray[np.float32]:
    """The share of each class in each `stride` × `stride` block, as (classes, rows, columns).

    Ignored pixels count for no class, so a block's shares sum to its labelled part. A block cut short by the
    right or bottom edge is averaged over the pixels that it has.
    """
    height, width = labels.shape
    rows, columns = -(-height // stride), -(-width // stride)
    padded = np.pad(labels, ((0, rows * stride - height), (0, columns * stride - width)), constant_values=255)
    shares = np.zeros((classes, rows, columns), np.float32)
    for label in range(classes):
        if (held := padded == label).any():
            bands = held.reshape(rows, stride, -1).sum(axis=1, dtype=np.uint32)
            shares[label] = bands.reshape(rows, columns, stride).sum(axis=2)
    down, across = (np.minimum(stride, side - np.arange(0, side, stride)) for side in (height, width))
    shares /= np.outer(down, across)
    return shares
