"""Small studies for the tests of jobs, and ways to read what jobs write."""

import csv
import os
import subprocess
import sys

import numpy as np
from PIL import Image

from tests.support.slide_files import texture

CLASSES = ("tumor", "normal", "other")
# An untrained network of a few layers, so that a job takes seconds.
TINY_NETWORK = {"network.encoder": "test_resnet", "network.pretrained": False, "network.stages": [0, 1]}
TINY = TINY_NETWORK | {"training.views": 1}  # for a frozen encoder


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, table):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    return path


def core_image(label, seed, size=64):
    """Each class has a grain and a tint of its own."""
    index = CLASSES.index(label)
    image = texture(size, size, seed=seed, grain_px=2 + 5 * index).astype(int)
    image[..., index] -= 50
    return image.clip(0, 255).astype(np.uint8)


def write_cores(folder, patients, each=6, first_seed=0):
    """Images of single cores, `each` to a patient, and their manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    table = []
    for patient in patients:
        for index in range(each):
            label, name = CLASSES[index % 3], f"{patient}-{index}.png"
            Image.fromarray(core_image(label, first_seed + len(table))).save(folder / name)
            table.append({"path": name, "patient_id": patient, "mpp": 2, "label": label, "ward": f"w{index}"})
    return write_rows(folder / "manifest.csv", table)


def raypath_command(*words):
    return [sys.executable, "-m", "raypath", *map(str, words)]


def clean_environment(**changes):
    """A user's environment: without what this process has set for its own Ray."""
    return {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "RAYPATH_MAX_"))} | changes


def run_cli(*words, **environment):
    return subprocess.run(raypath_command(*words), capture_output=True, text=True, env=clean_environment(**environment))
