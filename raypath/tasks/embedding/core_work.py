"""The work on one slide of a `cores` dataset: its present cores in, a row of features for each tile out."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from raypath.extract.work import Rows, SlideResult, Steps
from raypath.inference.features import FeatureEncoder, FewerBits
from raypath.inference.views import View
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.store.dataset import stored_rows
from raypath.store.ledger import SlideRecord
from raypath.store.manifest import Source
from raypath.store.shards import Record
from raypath.tasks.classify.preparing import PREPARED, for_encoding


def read_for_encoding(recipe: Recipe, spec: NetworkSpec, source: Source, threads: int) -> Steps:
    facts = {"cores": 0, "tiles": 0}
    details = dict(source.options.get("scan", {}))  # a dataset of release 0.1.0 has none
    for core in stored_rows(source):
        details |= {"digest": core["slide_digest"], "slide_mpp": core["slide_mpp"]}
        if core["status"] != "present":
            continue
        prepared = for_encoding(recipe, spec, core)
        facts["cores"] += 1
        facts["tiles"] += prepared[PREPARED].pixels.tiles
        yield [prepared]
    return SlideResult(facts=facts, details=details | {"size": round(recipe.size * recipe.downsample)})


def copy_features(slides: Mapping[str, tuple[Path, SlideRecord]], source: Source, threads: int) -> Steps:
    """From another store of the same encoder. `slides` has the shard and the record of each slide there."""
    shard, record = slides[source.slide_id]
    yield list(stored_rows(replace(source, shard=shard)))
    return SlideResult(facts=record.facts, details=record.details)


class TileEncoder(FeatureEncoder):
    """From the rows that `read_for_encoding` gives, to those of `schemas.tile_features`."""

    def __init__(
        self, recipe: Recipe, spec: NetworkSpec, weights: Path, exact: bool, fewer_bits: FewerBits, threads: int
    ) -> None:
        super().__init__(spec, weights, threads, exact, fewer_bits)
        self._recipe = recipe

    def __call__(self, cores: Rows) -> Rows:
        features = self.features([View(core[PREPARED].pixels) for core in cores])
        tiles = [tile for core in cores for tile in self._tiles(core)]
        return [tile | {"features": values} for tile, values in zip(tiles, features, strict=True)]

    def _tiles(self, core: Record) -> Rows:
        """In the order of their features, each with its place in level-0 pixels."""
        prepared = core[PREPARED]
        scale = np.array([core["scale_x"], core["scale_y"]]) * self._recipe.downsample
        width, height = (self._recipe.size * scale).tolist()
        shared = {"slide_id": core["slide_id"], "core_id": core["core_id"], "sharpness": prepared.sharpness}
        corners = prepared.pixels.corners * scale + [core["image_x"], core["image_y"]]
        return [shared | {"x": x, "y": y, "width": width, "height": height} for x, y in corners.tolist()]
