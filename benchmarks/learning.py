"""Run raypath's training of a segmenter on one image in memory, with PyTorch alone."""

import time

import numpy as np

from raypath.models.sources import new_encoder
from raypath.store.mosaic import Mosaic
from raypath.store.pixels import encode, encode_labels
from raypath.tasks.segment.crops import Crops, find_crops
from raypath.tasks.segment.learner import CropLearner
from raypath.threads import usable_cpus
from raypath.training.trial import FitPlan


def corners(mask: np.ndarray, side: int) -> list:
    return [(x, y) for y in range(0, len(mask) - side + 1, side) for x in range(0, mask.shape[1] - side + 1, side)]


def stored_tiles(image: np.ndarray, mask: np.ndarray, side: int) -> list:
    parts = [np.s_[y : y + side, x : x + side] for x, y in corners(mask, side)]
    return [(encode(np.ascontiguousarray(image[part])), encode_labels(mask[part])) for part in parts]


def learn(recipe, image: np.ndarray, mask: np.ndarray) -> tuple[float, list]:
    """Seconds a step in the last epoch, with the data and one validation crop; and each epoch's scores."""
    rows = [
        {"left": x, "top": y, "side": 512, "image": pixels, "labels": labels, "classes": recipe.classes, "tiles": []}
        for (x, y), (pixels, labels) in zip(corners(mask, 512), stored_tiles(image, mask, 512), strict=True)
    ]
    rows[0]["tiles"] = [{"left": x, "top": y} for x, y in corners(mask, recipe.size)]
    frame = {"origin": (0, 0), "scale": (1, 1), "extent": mask.shape[::-1], "bounds": (0, 0, *mask.shape[::-1])}
    slide = Mosaic.of(rows, {"frame": frame, "size": recipe.size}, {name: at for at, name in enumerate(recipe.classes)})
    _, places, holds = found = find_crops(slide, recipe)
    one = np.flatnonzero(holds[:, recipe.target_index])[:1]
    crops, roles = Crops.of([found, (slide, places[one], holds[one])], recipe), np.eye(2, dtype=bool)
    spec = new_encoder(recipe)[0]
    plan = FitPlan(np.zeros(2), len(recipe.classes), *roles, 0, threads=usable_cpus(), searching=True, spec=spec)
    history, times = [], []

    def report(scores: dict) -> None:
        history.append(scores)
        times.append(time.perf_counter())

    list(CropLearner(crops).fit(plan, recipe, report))
    return (times[-1] - times[-2]) / recipe.training.steps, history
