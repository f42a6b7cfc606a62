"""How a worker fits a classifier's members: a head on stored features, or a whole network on images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import numpy as np
from filelock import FileLock
from safetensors.numpy import load_file, save

from raypath.io.cache import cache_folder
from raypath.io.files import digest, is_remote, on_disk, write_atomic
from raypath.models.bundle import Bundle
from raypath.models.heads import Head, Precisions
from raypath.models.inputs import resized
from raypath.recipes.schema import Recipe
from raypath.tasks.classify.adapted_heads import adapt_head
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.features import STORED, Features, features_of, stored_tiles
from raypath.tasks.classify.kernel import fit_head
from raypath.tasks.embedding.encoder import tiling_of
from raypath.training.members import FROZEN_ENCODER, START_FOLDER, start_network
from raypath.training.trial import FitPlan, Fitted, ReportScores


@dataclass(frozen=True)
class HeadLearner:
    """`check_images` are held out of the first fold. They show whether the encoder may run in fewer bits."""

    features: Features
    check_images: Sequence[bytes] = ()

    def fit(self, plan: FitPlan, recipe: Recipe, report: ReportScores) -> Iterator[Fitted]:
        fit = adapt_head if plan.origin else fit_head
        fitted = fit(plan, recipe.training, self.features, report)
        if self.check_images and plan.is_first:
            assert isinstance(fitted.head, Head)
            precisions = self._approved_precisions(plan, recipe, fitted.head)
            fitted = replace(fitted, head=replace(fitted.head, precisions=precisions))
        yield fitted

    def _approved_precisions(self, plan: FitPlan, recipe: Recipe, head: Head) -> Precisions:
        import torch

        from raypath.models.encoder import load_encoder
        from raypath.training.precision import approve_classifier

        assert plan.start
        torch.set_num_threads(plan.threads)
        tiles, _ = stored_tiles(self.check_images, recipe)
        return approve_classifier(load_encoder(plan.spec, plan.start), plan.spec, head, tiles)


@dataclass(frozen=True)
class SearchedHeadLearner:
    """A search varies how tiles are cut, so each way gets features of its own. They are kept in the job's `folder`.

    `stored` has the unchanged view of some cores, for tiles that are cut with `stored_tiling`.
    """

    folder: Path
    core_ids: Sequence[str]
    images: Sequence[bytes]
    stored: Mapping[str, np.ndarray]
    stored_tiling: Mapping[str, Any]

    def fit(self, plan: FitPlan, recipe: Recipe, report: ReportScores) -> Iterator[Fitted]:
        return HeadLearner(self._features(plan, recipe)).fit(plan, recipe, report)

    def _features(self, plan: FitPlan, recipe: Recipe) -> Features:
        varied = recipe.training.model_dump(include={"augmentation", "views", "max_varied_tiles", "seed"})
        key = digest([recipe.downsample, recipe.core_stride, recipe.gamma_correction, varied])
        path = self.folder / START_FOLDER / f"features-{key}.safetensors"
        # A bucket has no locks, so there each node may compute them once.
        with FileLock(cache_folder() / f"{digest(path)}.lock" if is_remote(path) else path.with_suffix(".lock")):
            if not path.exists():
                stored = self.stored if tiling_of(recipe) == self.stored_tiling else {}
                rows = [
                    {"core_id": core_id, "slide_id": "", "image": image}
                    | ({STORED: stored[core_id]} if core_id in stored else {})
                    for core_id, image in zip(self.core_ids, self.images, strict=True)
                ]
                features = features_of(rows, plan.spec, self.folder / FROZEN_ENCODER, recipe, plan.threads)
                write_atomic(path, save(vars(features)))
        return _read_features(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _read_features(path: Path, modified_ns: int) -> Features:
    """A trial asks for them again in each of its folds."""
    with on_disk(path) as local:
        return Features(**load_file(local))


@dataclass(frozen=True)
class NetworkLearner:
    """`images` are the stored ones of all cores.

    Each trial gets a copy. `token` is the same in all, so that a worker knows cores that it has cut before.
    """

    images: Sequence[bytes]
    teacher: Bundle | None = None
    token: UUID = field(default_factory=uuid4, init=False)

    def fit(self, plan: FitPlan, recipe: Recipe, report: ReportScores) -> Iterator[Fitted]:
        from raypath.models.encoder import best_device
        from raypath.tasks.classify.fine_tuning import fit_classifier
        from raypath.tasks.classify.tile_batches import Tiles
        from raypath.training.memory import once_for_process

        if self.teacher:
            plan = replace(plan, teacher=_answers(self.teacher, plan.threads))
        network, device = start_network(plan), best_device()

        def cut() -> Tiles:
            return Tiles.of(*stored_tiles(self.images, recipe, plan.threads), device, plan.threads)

        how_cut = (recipe.size, recipe.core_stride, recipe.downsample, recipe.gamma_correction, recipe.lossless)
        tiles = once_for_process((self.token, how_cut, device), cut)
        return fit_classifier(plan, recipe, network, tiles, report)


def _answers(teacher: Bundle, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    """The teacher's probabilities for a batch of tiles, which are shrunk already but may be of another size."""
    model = Model(replace(teacher, recipe=teacher.recipe.model_copy(update={"downsample": 1})), threads)
    return lambda tiles: model.predict(resized(list(tiles), model.size_px)).astype(np.float32)
