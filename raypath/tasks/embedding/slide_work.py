"""The work on a slide file, or on a slide of a `tile` dataset: a row of features for each tile."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from raypath.extract.tiles import stream_tiles
from raypath.extract.work import Rows, SlideResult, Steps, Work
from raypath.inference.agreement import tiles_agree
from raypath.inference.features import FeatureEncoder, FewerBits
from raypath.inference.views import View
from raypath.models.inputs import CorePixels, sharpness
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.runtime.job import Job
from raypath.runtime.plan import Networks
from raypath.store.dataset import stored_details, stored_rows
from raypath.store.manifest import Source
from raypath.store.places import Place, slide_places
from raypath.store.shards import Record

_PIXELS = "pixels"  # the key under which a row carries its tile to the network


def feature_steps(
    recipe: Recipe, spec: NetworkSpec, weights: Path, exact: bool = False, verdicts: Path | None = None
) -> tuple[Work, Callable[[int], Networks]]:
    """The `work` and `networks` of a Plan. A `finish` gets the rows of `schemas.tile_features`.

    The slide's result has the `details` of `run tile`; and, from a slide file, its facts and overlay.
    A `tile` dataset must have the recipe's resolution and tile size. `verdicts` is as in FewerBits.
    """
    fewer_bits = FewerBits(tiles_agree, verdicts)
    return partial(_read_tiles, recipe), partial(
        _SlideEncoder, spec, weights.absolute(), exact=exact, fewer_bits=fewer_bits
    )


def verdicts_of(job: Job) -> Path:
    return job.output.private.absolute() / "precisions"


def _read_tiles(recipe: Recipe, source: Source, threads: int) -> Steps:
    if not source.shard:
        return (yield from stream_tiles(recipe, _as_row, source, threads))
    tiles = 0
    for place in slide_places(stored_rows(source), recipe, ()):
        tiles += 1
        yield [_as_row(place, source.options["frame"]["scale"])]
    facts = {"slide_mpp": source.options["slide_mpp"], "tiles": tiles}
    return SlideResult("ok", source.options["message"], facts, details=stored_details(source))


def _as_row(place: Place, scale: Sequence[float]) -> Record:
    """`scale` is the level-0 pixels in one of the tile's."""
    pixels = place.image()
    box = {"x": place.x, "y": place.y, "width": len(pixels) * scale[0], "height": len(pixels) * scale[1]}
    return {"slide_id": place.rows[-1]["slide_id"], **box, "sharpness": sharpness(pixels), _PIXELS: pixels}


class _SlideEncoder(FeatureEncoder):
    def __call__(self, tiles: Rows) -> Rows:
        features = self.features([View(CorePixels(tile[_PIXELS][np.newaxis])) for tile in tiles])
        return [tile | {_PIXELS: None, "features": values} for tile, values in zip(tiles, features, strict=True)]
