"""What training takes from each core's image: a frozen encoder's features, or the tiles themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from raypath.inference.features import FeatureEncoder
from raypath.inference.views import View
from raypath.models.changes import draw_for_tiles, generator_for
from raypath.models.inputs import CorePixels, core_tiles
from raypath.models.outlines import cut_otherwise
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import SCANNER, Recipe
from raypath.store.pixels import decode, encode
from raypath.store.shards import Record
from raypath.tasks.classify.preparing import PREPARED, for_encoding
from raypath.threads import in_order

STORED = "stored_features"  # the key under which a core's row may carry its unchanged view's
_CORES_AT_ONCE = 32


@dataclass(frozen=True)
class Features:
    """A row for each view of each tile: the core that it belongs to, and the row of its unchanged view."""

    values: np.ndarray
    owners: np.ndarray
    originals: np.ndarray

    @cached_property
    def plain(self) -> np.ndarray:
        return self.originals == np.arange(len(self.originals))


class Featuriser(FeatureEncoder):
    """From the rows that `preparing.for_encoding` gives, to rows of features of shape (1 + views, tiles, width).

    The first view is unchanged, and is not computed for a row that has it as STORED.
    `cores` is how many the whole study has.
    """

    def __init__(self, spec: NetworkSpec, weights: Path, recipe: Recipe, cores: int, threads: int) -> None:
        super().__init__(spec, weights, threads)
        self._training = recipe.training
        self._cores = cores

    def __call__(self, cores: list[Record]) -> list[Record]:
        views = [self._views(core["core_id"], core[PREPARED].pixels) for core in cores]
        new = [own[1:] if STORED in core else own for core, own in zip(cores, views, strict=True)]
        to_encode = [view for own in new for view in own]
        of_all = self.features(to_encode) if to_encode else np.zeros((0, self._spec.width), np.float32)
        ends = np.cumsum([sum(view.pixels.tiles for view in own) for own in new])
        rows = []
        for core, own, encoded in zip(cores, views, np.split(of_all, ends[:-1]), strict=True):
            features = np.vstack([core[STORED], encoded]) if STORED in core else encoded
            stored = save({"features": features.reshape(len(own), own[0].pixels.tiles, -1)})
            names = {"core_id": core["core_id"], "slide_id": core["slide_id"]}
            rows.append(names | {"features": stored, "sharpness": core[PREPARED].sharpness})
        return rows

    def _views(self, core_id: str, pixels: CorePixels) -> list[View]:
        training = self._training
        generator = generator_for(core_id, training.seed)
        # A large study has variety of its own, so its cores share a budget of varied tiles.
        affordable = int(training.max_varied_tiles / self._cores / pixels.tiles + generator.random())
        count = min(training.views, affordable)
        if count == 0 or training.augmentation == "none":
            return [View(pixels)]
        return [View(pixels), *(changed_view(pixels, training.augmentation, generator) for _ in range(count))]


def changed_view(pixels: CorePixels, augmentation: str, generator: np.random.Generator) -> View:
    """It has as many tiles as the core, in the same order."""
    if augmentation == SCANNER:
        pixels = cut_otherwise(pixels, generator)
    return View(pixels, draw_for_tiles(augmentation, pixels.side_px, [generator] * len(pixels.images)))


def features_of(cores: Sequence[Record], spec: NetworkSpec, weights: Path, recipe: Recipe, threads: int) -> Features:
    """Of rows that hold their stored image, in this process."""
    featuriser = Featuriser(spec, weights, recipe, len(cores), threads)
    rows = []
    for start in range(0, len(cores), _CORES_AT_ONCE):
        rows += featuriser([for_encoding(recipe, spec, core) for core in cores[start : start + _CORES_AT_ONCE]])
    return gather(rows)


def unpack(row: Record) -> np.ndarray:
    return load(row["features"])["features"]


def gather(rows: Sequence[Record]) -> Features:
    views = [unpack(row) for row in rows]
    sizes = [view.shape[0] * view.shape[1] for view in views]
    starts = np.cumsum([0, *sizes[:-1]])
    originals = [
        start + np.tile(np.arange(view.shape[1]), len(view)) for start, view in zip(starts, views, strict=True)
    ]
    values = np.concatenate([view.reshape(-1, view.shape[2]) for view in views])
    return Features(values, np.repeat(np.arange(len(views)), sizes), np.concatenate(originals))


def stored_tiles(images: Sequence[bytes], recipe: Recipe, threads: int = 1) -> tuple[list[bytes], np.ndarray]:
    """The tiles of all cores, compressed so that a cohort fits in memory, and the core that each belongs to."""

    def cut(image: bytes) -> list[bytes]:
        return [encode(tile, recipe.lossless) for tile in core_tiles(decode(image), recipe)]

    cores = list(in_order(cut, images, threads))
    owners = np.repeat(np.arange(len(cores)), [len(tiles) for tiles in cores])
    return [tile for tiles in cores for tile in tiles], owners
