"""Learning from slides' diagnoses, through the real jobs.

    python benchmarks/diagnoses.py [paved] [cribriform] [cores] [memory] [--scratch FOLDER] [--set KEY=VALUE]

With --scratch, the slides and their features are kept there, and a second run only trains.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import hardware, real_data, timed
from common import raypath as command
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import raypath
from raypath.io.tables import to_csv
from raypath.jobs.demo import write_inputs
from raypath.runtime.job import Outcome
from raypath.store.bags import read_bag
from raypath.store.dataset import open_dataset
from raypath.tasks.diagnose.results import open_diagnoses

TILE_PX, TILE_MPP = 150, 0.495
FEWEST_TILES = 8  # of a tissue, for a patient to be used


def rows(path: Path) -> list[dict]:
    return list(csv.DictReader(path.read_text().splitlines()))


def pave(folder: Path, kinds: dict, across: int, per_patient: int, shares: tuple[float, float], seed: int) -> Path:
    """Slides of one patient's tiles each, so that no tile is on both sides of a split. Gives their manifest.

    `kinds` has each label's own tissue, or None. That fills a share of the slide, and the patient's other tissues, in
    random parts, fill the rest. Beside each slide lies which of its tiles are of the label's tissue.
    """
    manifest = folder / "manifest.csv"
    if manifest.exists():
        return manifest
    folder.mkdir(parents=True, exist_ok=True)
    data, rng, table = real_data() / "colorectal-tiles", np.random.default_rng(seed), []
    tiles: dict[str, dict[str, list]] = {}
    for row in rows(data / "manifest.csv"):
        tiles.setdefault(row["patient_id"], {}).setdefault(row["tissue"], []).append(
            cv2.imread(str(data / row["path"]))
        )
    for patient, own in sorted(tiles.items()):
        if any(len(own.get(tissue, ())) < FEWEST_TILES for tissue in kinds.values() if tissue):
            continue
        others = sorted(own.keys() - {"empty", *kinds.values()})
        for number in range(per_patient):
            label, tissue = list(kinds.items())[number % len(kinds)]
            tissues = rng.choice(others, across**2, p=rng.dirichlet(np.full(len(others), 2))).tolist()
            if tissue:
                for place in rng.permutation(across**2)[: max(1, round(across**2 * rng.uniform(*shares)))]:
                    tissues[place] = tissue
            turned = [np.rot90(own[name][rng.integers(len(own[name]))], rng.integers(4)) for name in tissues]
            image = np.vstack([np.hstack(turned[first : first + across]) for first in range(0, across**2, across)])
            name = f"{patient}-{number}"
            cv2.imwrite(str(folder / f"{name}.jpg"), image)
            np.save(folder / name, np.reshape(tissues, (across, across)) == str(tissue))
            table.append({"path": f"{name}.jpg", "patient_id": patient, "mpp": TILE_MPP, "label": label})
    manifest.write_text(to_csv(table))
    return manifest


def embed(manifest: Path, out: Path, options: argparse.Namespace, **tiling: object) -> Path:
    settings = {"network.encoder": options.encoder} if options.encoder else {}
    if not (out / "report.html").exists():
        raypath.run_embed(manifest, out, settings=settings, **tiling)
    return out


def train(features: Path, options: argparse.Namespace, labels: Path | None = None) -> Outcome:
    out = features.with_name(f"{features.name}-model")
    outcome = raypath.run_train(features, out, labels=labels, settings=options.set, overwrite=True)
    for note in outcome.notes:
        if note.startswith("WARNING"):
            print(f"  {note}")
    return outcome


def mean_features(features: Path) -> dict[str, np.ndarray]:
    return {source.slide_id: read_bag(source).features.mean(0) for source in open_dataset(features).sources()}


def plain_auc(means: dict[str, np.ndarray], model: Path) -> float:
    """Of logistic regression on each slide's mean features, in the model's own folds."""
    splits = rows(model / "splits.csv")
    labels = [row["label"] for row in splits]
    plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    folds = PredefinedSplit([int(row["fold"]) for row in splits])
    inputs = np.array([means[row["slide_id"]] for row in splits])
    return roc_auc_score(labels, cross_val_predict(plain, inputs, labels, cv=folds, method="predict_proba")[:, 1])


def tile_auc(results: Path, slides: Path) -> float:
    """Of the heatmaps at the middle of every paved tile, on the slides that have tumour."""
    found, truths, values = open_diagnoses(results), [], []
    for slide in (slide for slide in found.slides if slide["label"] == "tumor"):
        truth, heatmap = np.load(slides / f"{slide['slide_id']}.npy"), found.heatmap(slide)
        cells = ((np.arange(len(truth)) + 0.5) * TILE_PX / heatmap.scale[0]).astype(int)
        truths += truth.ravel().tolist()
        values += heatmap.values[np.ix_(cells, cells)].ravel().tolist()
    return roc_auc_score(truths, values)


def paved(scratch: Path, options: argparse.Namespace) -> None:
    slides = scratch / "paved"
    manifest = pave(slides, {"negative": None, "tumor": "tumor"}, 10, 14, (0.02, 0.05), options.seed)
    for name, tiling in (("as paved", {"mpp": TILE_MPP, "size": TILE_PX}), ("by default", {})):
        features = embed(manifest, scratch / f"paved {name}", options, **tiling)
        model = train(features, options)
        print(f"2–5% tumour, tiled {name}: {model.summary}")
        print(f"  mean pooling {plain_auc(mean_features(features), model.out):.3f}")
        print(f"  AUC of tiles by the heatmaps {tile_auc(model.out / 'cv', slides):.3f}")


def cribriform(scratch: Path, options: argparse.Namespace) -> None:
    demo = write_inputs(scratch / "demo", "cribriform")
    table = {"training": [], "new": []}
    for name, slides in table.items():
        for row in rows(demo / f"{name}.csv"):
            label = "cribriform" if "cribriform" in (demo / row["annotation"]).read_text() else "other"
            slides.append({"path": demo / row["path"], "patient_id": row["patient_id"], "label": label})
        (scratch / f"{name}.csv").write_text(to_csv(slides))
    features = {
        name: embed(scratch / f"{name}.csv", scratch / f"cribriform {name}", options, mpp=0.92) for name in table
    }
    model = train(features["training"], options)
    print(f"Generated biopsies: {model.summary}")
    results = raypath.run_predict(features["new"], scratch / "cribriform results", model=model.out, overwrite=True)
    scores = raypath.run_evaluate(results.out, scratch / "cribriform scores", truth=scratch / "new.csv", overwrite=True)
    print(f"  new biopsies: {scores.summary}")


def cores(scratch: Path, options: argparse.Namespace) -> None:
    """Small studies of images with few tiles."""
    studies = {
        "glands": embed(real_data() / "colorectal-glands/manifest.csv", scratch / "glands", options, mpp=1, size=112)
    }
    for pair in (("tumor", "mucosa"), ("stroma", "debris")):
        name = " or ".join(pair)
        manifest = pave(
            scratch / f"{name} slides", {tissue: tissue for tissue in pair}, 3, 50, (0.1, 0.5), options.seed
        )
        studies[name] = embed(manifest, scratch / name, options, mpp=TILE_MPP, size=TILE_PX)
    print("| Study | Images | AUC | Mean pooling |\n|---|---|---|---|")
    for name, features in studies.items():
        slides, means = rows(features / "slides.csv"), mean_features(features)
        for size in (50, 100, 200):
            chosen = np.random.default_rng([options.seed, size]).choice(slides, size, replace=False)
            labels = scratch / "labels.csv"
            labels.write_text(to_csv([{key: slide[key] for key in ("slide_id", "label")} for slide in chosen]))
            model = train(features, options, labels)
            print(f"| {name} | {size} | {model.metrics['cv']['auc']:.3f} | {plain_auc(means, model.out):.3f} |")


def memory(scratch: Path, options: argparse.Namespace) -> None:
    """Random features, in which 1% of the tiles of every other slide are shifted in one direction."""
    import h5py

    rng, files = np.random.default_rng(options.seed), scratch / "random"
    pool = rng.standard_normal((50_000, options.width), np.float32)
    shift = rng.standard_normal(options.width, np.float32) * 0.5
    shifted, pool = (pool + shift).astype(np.float16), pool.astype(np.float16)
    corners = np.column_stack(np.divmod(np.arange(options.tiles), 100)) * 256
    files.mkdir(exist_ok=True)
    for number in (number for number in range(options.slides) if not (files / f"s{number}.h5").exists()):
        values, drawn = (rng.integers(len(pool), size=size) for size in (options.tiles, options.tiles // 100))
        values = pool[values]
        if number % 2:
            values[rng.permutation(options.tiles)[: len(drawn)]] = shifted[drawn]
        with h5py.File(files / f"s{number}.h5", "w") as file:
            file["features"], file["coords"] = values, corners
            file["coords"].attrs.update(patch_size=256, patch_size_level0=256, target_magnification=20)
    features = raypath.run_embed(files, scratch / "random features").out
    labels, out = scratch / "random.csv", scratch / "random-model"
    labels.write_text(to_csv([{"slide_id": f"s{number}", "label": number % 2} for number in range(options.slides)]))
    settings = [word for setting in options.set for word in ("--set", setting)]
    timing = timed(
        command("run", "train", features, "--labels", labels, "--out", out, "--overwrite", *settings), scratch
    )
    print(f"{options.slides:,} slides of {options.tiles:,} tiles with {options.width:,} features, on {hardware()}")
    print(f"  {timing.seconds:.0f} s, {timing.all_mb:,.0f} MB in all processes. {raypath.read_status(out)['summary']}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paved, cribriform, cores, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["paved", "cribriform", "cores"], metavar=" ".join(parts))
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--encoder")
    parser.add_argument("--set", action="append", default=[], help="for the training")
    for option, usual in (("--seed", 0), ("--slides", 1000), ("--tiles", 10_000), ("--width", 1024)):
        parser.add_argument(option, type=int, default=usual)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        place = (given.scratch or Path(temporary)).absolute()
        place.mkdir(parents=True, exist_ok=True)
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{place}/mlflow.db"
        for part in given.parts:
            parts[part](place, given)
