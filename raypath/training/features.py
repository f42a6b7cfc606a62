"""A frozen encoder's features, computed once for all folds and seeds."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from raypath.inference.backends import open_backend
from raypath.recipes.schema import Recipe
from raypath.slides.grid import cut_core
from raypath.store.pixels import decode
from raypath.training.augment import generator_for, vary

Record = dict[str, Any]


class Featuriser:
    """Turns rows of cores into rows of features, of shape (1 + views, tiles, width). The first view is unchanged.

    A core with many tiles gets fewer views, so that `budget` varied tiles a core bound the work.
    """

    def __init__(
        self,
        spec: dict[str, Any],
        weights: Path,
        recipe: Recipe,
        core_ids: Collection[str],
        budget: float,
        threads: int,
    ) -> None:
        self._encode = open_backend(spec, weights, recipe.size, threads)
        self._recipe, self._core_ids, self._budget = recipe, core_ids, budget
        self.backend = self._encode.name

    def __call__(self, cores: list[Record]) -> list[Record]:
        return [self._row(core) for core in cores if core["core_id"] in self._core_ids]

    def _row(self, core: Record) -> Record:
        tiles = [tile for _, _, tile in cut_core(decode(core["image"]), self._recipe.size, self._recipe.stride)]
        rng = generator_for(core["core_id"], self._recipe.training.seed)
        views = min(self._recipe.training.views, int(self._budget / len(tiles) + rng.random()))
        features = self._encode([*tiles, *(vary(tile, rng) for _ in range(views) for tile in tiles)])
        stored = save({"features": features.reshape(1 + views, len(tiles), -1)})
        return {"core_id": core["core_id"], "slide_id": core["slide_id"], "features": stored}


def gather(rows: Iterable[Record], core_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All features as one matrix; and for each of its rows the index of the core, and whether the tile is unchanged."""
    by_core = {row["core_id"]: load(row["features"])["features"] for row in rows}
    views = [by_core.pop(core_id) for core_id in core_ids]
    owners = np.repeat(np.arange(len(views)), [view.shape[0] * view.shape[1] for view in views])
    plain = np.concatenate([np.repeat(np.arange(len(view)) == 0, view.shape[1]) for view in views])
    return np.concatenate([view.reshape(-1, view.shape[2]) for view in views]), owners, plain
