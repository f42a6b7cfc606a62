"""Tiny slides with a diagnosis each, and a model that has learned from them."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

import raypath
from tests.support.slide_files import texture
from tests.support.studies import TINY_NETWORK, write_rows

BRIEF = {"folds": 3, "training.steps": 30}
TILE_PX = 32
FOCUS = (64, 32)  # the corner of the one tile that is tumour


def write_biopsy(path, seed, has_tumor, tiles=(4, 3)):
    image = texture(*(TILE_PX * side for side in tiles), seed=seed) // 4 + (170, 100, 150)
    if has_tumor:
        image[FOCUS[1] : FOCUS[1] + TILE_PX, FOCUS[0] : FOCUS[0] + TILE_PX] -= (100, 80, 60)
    Image.fromarray(image.astype(np.uint8)).save(path)
    return {"path": path.name, "patient_id": f"P{seed // 2}", "mpp": 2, "label": "Tumour" if has_tumor else "Normal"}


def embed(manifest, out, **settings):
    return raypath.run_embed(manifest, out, mpp=2, size=TILE_PX, settings=TINY_NETWORK | settings, hdf5=True).out


def diagnosed_study(folder):
    """Twelve slides with their features and a model, and the manifest of two new ones."""
    table = [write_biopsy(folder / f"s{seed}.png", seed, seed % 2) for seed in range(14)]
    features = embed(write_rows(folder / "training.csv", table[:12]), folder / "features")
    model = raypath.run_train(features, folder / "model", settings=BRIEF).out
    return SimpleNamespace(
        folder=folder, features=features, model=model, new=write_rows(folder / "new.csv", table[12:])
    )
