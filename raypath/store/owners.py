"""Arrays with a row for each tile, and the cores that own the tiles."""

import numpy as np


def by_core(values: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    """Rows of tiles, whose `owners` ascend, split into those of each core."""
    if not len(owners):
        return []
    return np.split(values, np.flatnonzero(np.diff(owners)) + 1)
