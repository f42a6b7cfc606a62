"""What each part of the default classifier is worth: balanced accuracy with one patient left out at a time.

    python benchmarks/classifier.py [tiles] [cores]

The first table is on the real tiles of colorectal-tiles. The second is on round cores that are assembled from them:
four tiles of one patient, of which one to four are tumour or normal and the rest other. Those are cut into four tiles
that overlap as a 0.6 mm core's do.
"""

import csv
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from common import real_data
from sklearn.metrics import balanced_accuracy_score

from raypath.models.encoder import to_bytes
from raypath.models.heads import softmax
from raypath.models.sources import new_encoder
from raypath.recipes.load import load_recipe
from raypath.store.owners import by_core
from raypath.store.pixels import encode
from raypath.tasks.classify.decision import MemberScores, decide
from raypath.tasks.classify.features import Features, features_of
from raypath.tasks.classify.kernel import fit_head
from raypath.threads import usable_cpus
from raypath.training.members import plan_fit

DEFAULT = load_recipe("colorectal-tma", {"mpp": 0.495, "size": 150})
OVERLAPPING = load_recipe(DEFAULT, {"size": 198, "stride": 139})
GLASS = 243


def cross_validate(
    tiles: Features, labels: np.ndarray, patients: np.ndarray, settings: dict, refit: bool = True
) -> float:
    recipe, predicted, folds = load_recipe(DEFAULT, settings), np.zeros_like(labels), patients.max() + 1
    for fold in range(folds):
        test, validation = patients == fold, patients == (fold + 1) % folds
        plan = plan_fit(recipe, labels, ~test & ~validation, validation, [fold], refit)
        head = fit_head(plan, recipe.training, tiles, lambda scores: None).head
        rows = np.flatnonzero(test[tiles.owners] & tiles.plain)
        cores = by_core(softmax(head.logits(tiles.values[rows])), tiles.owners[rows])
        results = (
            decide(MemberScores(core[None], learned=head.core_probabilities(core)), recipe, False) for core in cores
        )
        predicted[test] = [recipe.classes.index(result.predicted) for result in results]
    return balanced_accuracy_score(labels, predicted)


def as_cores(views: np.ndarray) -> Features:
    """From (cores, views, tiles, width)."""
    cores, count, tiles, width = views.shape
    originals = np.arange(cores)[:, None, None] * count * tiles + np.zeros((count, 1), int) + np.arange(tiles)
    return Features(views.reshape(-1, width), np.repeat(np.arange(cores), count * tiles), originals.ravel())


def encoded(images: list[np.ndarray], recipe, pools_tiles: bool = False) -> Features:
    cores = [{"core_id": f"c{number}", "slide_id": "", "image": encode(image)} for number, image in enumerate(images)]
    spec, encoder = new_encoder(recipe)
    with tempfile.NamedTemporaryFile() as weights:
        Path(weights.name).write_bytes(to_bytes(encoder))
        return features_of(cores, replace(spec, pools_tiles=pools_tiles), Path(weights.name), recipe, usable_cpus())


def single_tiles(images: list[np.ndarray], labels: np.ndarray, patients: np.ndarray) -> None:
    tiles = encoded(images, DEFAULT)
    views = tiles.values.reshape(len(images), 1 + DEFAULT.training.views, -1)
    for name, features, settings, refit in (
        ("the default", tiles, {}, True),
        ("without stain and scale augmentation", as_cores(views[:, :1, None]), {}, True),
        ("without class balance", tiles, {"training.balance": False}, True),
        ("without learning from the validation fold", tiles, {}, False),
        ("the last stage alone", replace(tiles, values=tiles.values[:, -224:]), {}, True),
    ):
        print(f"{name:48}{cross_validate(features, labels, patients, settings, refit):.3f}", flush=True)


def round_core(four: list[np.ndarray]) -> np.ndarray:
    square = np.vstack([np.hstack(four[:2]), np.hstack(four[2:])])
    disc = cv2.circle(np.zeros(square.shape[:2], np.uint8), (150, 150), 136, 1, -1)
    return np.where(disc[..., None], square, np.uint8(GLASS))


def assemble(images: list[np.ndarray], labels: np.ndarray, patients: np.ndarray) -> tuple[list, list, list]:
    """Round cores, with the numbers of their classes and patients."""
    rng, cores, classes, owners = np.random.default_rng(0), [], [], []
    for patient, label in np.ndindex(patients.max() + 1, 3):
        own, other = (np.flatnonzero((patients == patient) & (labels == wanted)) for wanted in (label, 2))
        for share in rng.integers(1, 5, 40 if len(own) >= 5 else 0):
            chosen = rng.permutation([*rng.choice(own, share), *rng.choice(other, 4 - share)])
            cores.append(round_core([images[number] for number in chosen]))
            classes.append(label)
            owners.append(patient)
    return cores, classes, owners


def assembled_cores(images: list[np.ndarray], labels: np.ndarray, patients: np.ndarray) -> None:
    cores, classes, owners = assemble(images, labels, patients)
    shared, apart = (encoded(cores, OVERLAPPING, pools_tiles) for pools_tiles in (True, False))
    print(f"\n{len(cores)} assembled cores")
    for name, features, settings in (
        ("the default", shared, {}),
        ("with a pass of the encoder for each tile", apart, {}),
        ("without relabelling tiles", shared, {"background": None}),
        ("that, and a majority vote as in the paper", shared, {"background": None, "decision.rule": "votes"}),
    ):
        print(f"{name:48}{cross_validate(features, np.array(classes), np.array(owners), settings):.3f}", flush=True)


def real_tiles() -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Images, with the numbers of their classes and patients."""
    folder = real_data() / "colorectal-tiles"
    rows = list(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))
    labels = np.array([DEFAULT.classes.index(row["label"]) for row in rows])
    patients = np.unique([row["patient_id"] for row in rows], return_inverse=True)[1]
    images = [cv2.imread(str(folder / row["path"]), cv2.IMREAD_COLOR_RGB) for row in rows]
    return images, labels, patients


def main() -> None:
    images, labels, patients = real_tiles()
    for table in sys.argv[1:] or ["tiles", "cores"]:
        {"tiles": single_tiles, "cores": assembled_cores}[table](images, labels, patients)


if __name__ == "__main__":
    main()
