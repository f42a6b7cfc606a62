"""What someone else's model makes of a dataset's cores, as a start for teaching."""

from collections.abc import Mapping

import cv2
import numpy as np

from raypath.errors import UsageError
from raypath.models.bundle import Bundle
from raypath.slides.resample import interpolation_for
from raypath.store.dataset import Dataset, is_same_resolution
from raypath.store.pixels import decode
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.embedding.encoder import has_frozen_encoder
from raypath.tasks.embedding.stores import CoreFeatures

_MOST_CORES = 2000  # on which the model is asked. The learner carries its answers over to the rest


def encoding_model(dataset: Dataset, model: Bundle | None) -> Bundle | None:
    """The model if its own encoder suits the dataset's cores; else None, for the default one. Raises UsageError."""
    if not model:
        return None
    if model.recipe.task_settings.dataset_job != "cores":
        raise UsageError(f"The model in {model.folder} is no classifier of cores. Give another, or teach without one.")
    return model if has_frozen_encoder(model) and is_same_resolution(dataset.recipe.mpp, model.recipe.mpp) else None


def opinions_of(
    model: Bundle, dataset: Dataset, features: CoreFeatures, rng: np.random.Generator
) -> dict[str, Mapping[str, float]]:
    """By the ids of some cores drawn at random, its probability of each class."""
    numbers = np.sort(rng.permutation(len(features.cores))[:_MOST_CORES]).tolist()
    core_ids = [features.cores[number]["core_id"] for number in numbers]
    applied = Model(model)
    if encoding_model(dataset, model):
        tiles = features.by_core()
        found = dict(zip(core_ids, applied.predict_features([tiles[number] for number in numbers]), strict=True))
    else:
        wanted = set(core_ids)
        cores = (core for core in dataset.ledger.rows() if core["core_id"] in wanted)
        zoom = dataset.recipe.mpp / model.recipe.mpp
        found = {core["core_id"]: applied.predict([_zoomed(decode(core["image"]), zoom)])[0] for core in cores}
    return {core_id: dict(zip(applied.classes, found[core_id].tolist(), strict=True)) for core_id in core_ids}


def _zoomed(image: np.ndarray, zoom: float) -> np.ndarray:
    size = [max(1, round(side * zoom)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=interpolation_for(zoom))
