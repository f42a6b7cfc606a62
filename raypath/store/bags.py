"""The features of one slide's tiles, from an `embed` dataset."""

from dataclasses import dataclass, field

import numpy as np

from raypath.store.manifest import Source
from raypath.store.shards import read_slide_columns


@dataclass(frozen=True)
class Bag:
    """`features` is float32 (tiles, width), and `corners` float64 (tiles, 2): each tile's x and y in level-0 pixels.

    `side` is a tile's side there. `sharpness` is the median of the tiles'. Someone else's HDF5 file has no
    sharpness, and may lack the corners or the side.
    """

    features: np.ndarray = field(repr=False)
    corners: np.ndarray | None = field(repr=False)
    side: float | None
    sharpness: float | None = None


def read_bag(source: Source) -> Bag:
    """Of one of `Dataset.sources`. A slide without tissue has no rows. Raises RaypathError."""
    tiles = read_slide_columns(source.file, source.slide_id, ["x", "y", "width", "sharpness", "features"])
    chunks = [chunk.flatten().to_numpy() for chunk in tiles["features"].chunks]
    width = tiles.schema.field("features").type.list_size
    features = np.concatenate([np.zeros(0, np.float32), *chunks]).reshape(-1, width)
    corners = np.column_stack([tiles["x"].to_numpy(), tiles["y"].to_numpy()])
    side = tiles["width"][0].as_py() if len(tiles) else None
    return Bag(features, corners, side, median_sharpness(tiles["sharpness"].to_pylist()))


def read_sharpness(source: Source) -> float | None:
    """That of its `Bag`, without reading the features."""
    return median_sharpness(read_slide_columns(source.file, source.slide_id, ["sharpness"])["sharpness"].to_pylist())


def median_sharpness(of_tiles: list[float | None]) -> float | None:
    """A flat tile has none."""
    measured = [value for value in of_tiles if value is not None]
    return float(np.median(measured)) if measured else None
