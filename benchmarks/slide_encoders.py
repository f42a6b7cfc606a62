"""Compare encoders as the default of `raypath run embed` on slides: a linear head on frozen features of real tiles.

    python benchmarks/slide_encoders.py [--cache FOLDER] [ENCODER[:POOLING] ...]

`colorectal-tiles` is scored with one patient left out at a time: its 3 labels, and its 7 tissues. `colorectal-glands`,
from another hospital, is scored as tumour or normal by the head that learned the tiles. Both are also learned from
4 images of each class, as a cohort has far fewer diagnoses than tiles.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from common import hardware, real_data
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from raypath.inference.agreement import tiles_agree
from raypath.inference.features import FeatureEncoder, FewerBits
from raypath.inference.views import View
from raypath.io.files import file_name
from raypath.models.inputs import CorePixels
from raypath.tasks.embedding.encoder import named_encoder
from raypath.tasks.embedding.slide_recipe import slide_recipe

ENCODERS = [
    "tf_efficientnet_b0.ns_jft_in1k:stages",
    "resnet50.a1_in1k",
    "resnet50.a1_in1k:stages",
    "convnext_tiny.fb_in22k_ft_in1k",
    "convnext_tiny.fb_in22k_ft_in1k:stages",
    "facebook/dinov2-small",
]
# The tiles have 150 px, which a transformer's patches of 14 px would crop.
INPUT_PX = {"colorectal-tiles": 154, "colorectal-glands": 224}
WARM_UP_TILES = 64
FEW = 4
DRAWS = 60


def table(name: str) -> dict[str, np.ndarray]:
    with (real_data() / name / "manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def encode(choice: str, name: str, cache: Path) -> tuple[np.ndarray, float]:
    """The features of a folder's images, and the CPU milliseconds for each."""
    stored = cache / f"{file_name(choice)}-{name}.npz"
    if not stored.exists():
        network, _, pooling = choice.partition(":")
        settings = {"network.encoder": network, "network.pooling": pooling or "native", "size": INPUT_PX[name]}
        frozen, weights, _ = named_encoder(slide_recipe(settings))
        (cache / "weights").write_bytes(weights)
        encoder = FeatureEncoder(frozen.spec, cache / "weights", 1, fewer_bits=FewerBits(agree=tiles_agree))
        images = [cv2.imread(str(real_data() / name / path), cv2.IMREAD_COLOR_RGB) for path in table(name)["path"]]
        views = [View(CorePixels(image[None])) for image in images]
        first = encoder.features(views[:WARM_UP_TILES])
        started = time.process_time()
        rest = encoder.features(views[WARM_UP_TILES:])
        np.savez(stored, features=np.vstack([first, rest]), ms=1000 * (time.process_time() - started) / len(rest))
    with np.load(stored) as found:
        return found["features"], float(found["ms"])


def head():
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.05, max_iter=500, class_weight="balanced"))


def from_few_labels(features: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> float:
    """The mean balanced accuracy on half of the patients, after a few images of each class from the others."""
    rng, scores = np.random.default_rng(0), []
    while len(scores) < DRAWS:
        is_known = np.isin(patients, rng.permutation(np.unique(patients))[::2])
        pools = [np.flatnonzero(is_known & (labels == name)) for name in np.unique(labels)]
        if min(map(len, pools)) >= FEW and set(labels[~is_known]) == set(labels):
            few = np.concatenate([rng.choice(pool, FEW, replace=False) for pool in pools])
            found = head().fit(features[few], labels[few]).predict(features[~is_known])
            scores.append(balanced_accuracy_score(labels[~is_known], found))
    return float(np.mean(scores))


def compare(choice: str, cache: Path) -> str:
    tiles, glands = table("colorectal-tiles"), table("colorectal-glands")
    of_tiles, _ = encode(choice, "colorectal-tiles", cache)
    of_glands, ms = encode(choice, "colorectal-glands", cache)
    scores = []
    for column in ("label", "tissue"):
        found = cross_val_predict(head(), of_tiles, tiles[column], groups=tiles["patient_id"], cv=LeaveOneGroupOut())
        scores.append(balanced_accuracy_score(tiles[column], found))
    scores.append(from_few_labels(of_tiles, tiles["tissue"], tiles["patient_id"]))
    is_tumor = glands["label"] == "tumor"
    scores.append(from_few_labels(of_glands, glands["label"], glands["patient_id"]))
    both = tiles["label"] != "other"
    learned = head().fit(of_tiles[both], tiles["label"][both] == "tumor")
    scores.append(roc_auc_score(is_tumor, learned.decision_function(of_glands)))
    return f"| {choice} | {of_tiles.shape[1]} | {' | '.join(f'{score:.3f}' for score in scores)} | {ms:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("encoders", nargs="*", default=ENCODERS)
    parser.add_argument("--cache", type=Path, help="keeps the features for another run")
    given = parser.parse_args()
    print(hardware())
    print("| Encoder | Features | 3 labels | 7 tissues | Tissues, few | Glands, few | Other site, AUC | CPU ms |")
    with tempfile.TemporaryDirectory() as scratch:
        cache = given.cache or Path(scratch)
        cache.mkdir(exist_ok=True)
        for choice in given.encoders:
            print(compare(choice, cache), flush=True)


if __name__ == "__main__":
    main()
