"""The features of one slide's tiles, from an `embed` dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raypath.errors import RaypathError, UsageError
from raypath.io.files import PathLike, content_digest
from raypath.store.dataset import open_dataset
from raypath.store.manifest import Source
from raypath.store.shards import read_slide_columns
from raypath.store.tiles import Names, chosen_slides

HDF5_SUFFIXES = (".h5", ".hdf5")
HDF5_DIGEST = "hdf5_digest"  # among a slide's details, if its features have stayed in the file that is its `path`


@dataclass(frozen=True)
class Bag:
    """`features` is float32 (tiles, width), and `corners` float64 (tiles, 2): each tile's x and y in level-0 pixels.

    `side` is a tile's side there. `sharpness` is the median of the tiles'. Someone else's HDF5 file has no
    sharpness, and may lack the corners or the side. `core_ids` has each tile's, if the slide was cut into cores.
    """

    features: np.ndarray = field(repr=False)
    corners: np.ndarray | None = field(repr=False)
    side: float | None
    sharpness: float | None = None
    slide_id: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    core_ids: list[str] | None = field(default=None, repr=False)

    @property
    def patient_id(self) -> str | None:
        return self.columns.get("patient_id")

    @property
    def label(self) -> str | None:
        return self.columns.get("label")


def iter_features(dataset: PathLike, *, slides: Names = None) -> Iterator[Bag]:
    """The features of an `embed` output, one slide at a time. `slides` keeps those of these ids. Raises UsageError."""
    opened = open_dataset(dataset, "embed")
    chosen = chosen_slides(opened, slides)
    return (read_bag(source) for source in opened.sources() if source.slide_id in chosen)


def read_features(dataset: PathLike, slide_id: str | None = None) -> Bag:
    """Those of one slide, which needs no `slide_id` if it is the only one. Raises UsageError."""
    if slide_id is None and len(open_dataset(dataset, "embed").sources()) != 1:
        raise UsageError(f"{dataset} does not have just one slide. Give a slide_id from its slides.csv.")
    return next(iter_features(dataset, slides=slide_id))


def read_bag(source: Source) -> Bag:
    """Of one of `Dataset.sources`. A slide without tissue has no rows. Raises RaypathError."""
    if HDF5_DIGEST in source.options:
        return _from_hdf5(source)
    columns = ["core_id", "x", "y", "width", "sharpness", "features"]
    tiles = read_slide_columns(source.file, source.slide_id, columns)
    side = tiles["width"][0].as_py() if len(tiles) else None
    sharpness = median_sharpness(tiles["sharpness"].to_pylist())
    core_ids = tiles["core_id"].to_pylist() if tiles["core_id"].null_count < len(tiles) else None
    return Bag(features_of(tiles), corners_of(tiles), side, sharpness, source.slide_id, source.columns, core_ids)


def features_of(tiles: pa.Table) -> np.ndarray:
    chunks = [chunk.flatten().to_numpy() for chunk in tiles["features"].chunks]
    width = tiles.schema.field("features").type.list_size
    return np.concatenate([np.zeros(0, np.float32), *chunks]).reshape(-1, width)


def corners_of(tiles: pa.Table) -> np.ndarray:
    return np.column_stack([tiles["x"].to_numpy(), tiles["y"].to_numpy()])


def read_sharpness(source: Source) -> float | None:
    """That of its `Bag`, without reading the features."""
    if HDF5_DIGEST in source.options:
        return None
    return median_sharpness(read_slide_columns(source.file, source.slide_id, ["sharpness"])["sharpness"].to_pylist())


def median_sharpness(of_tiles: list[float | None]) -> float | None:
    """A flat tile has none."""
    measured = [value for value in of_tiles if value is not None]
    return float(np.median(measured)) if measured else None


def _from_hdf5(source: Source) -> Bag:
    from raypath.store.hdf5 import read_arrays

    if not source.path.is_file() or content_digest(source.path) != source.options[HDF5_DIGEST]:
        raise RaypathError(
            f"{source.path} has gone or changed, and the dataset reads the features of '{source.slide_id}' from it. "
            "Put it back, or run `raypath run embed` on the files again."
        )
    features, corners = read_arrays(source.path)
    return Bag(features, corners, source.options["side"], None, source.slide_id, source.columns)
