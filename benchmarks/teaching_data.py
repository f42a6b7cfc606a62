"""The datasets and the model on which benchmarks/teaching.py teaches. Each is made by the real jobs, once."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from classifier import DEFAULT, assemble, real_tiles
from common import real_data

import raypath
from raypath.io.tables import to_csv
from raypath.jobs.demo import write_inputs
from raypath.models.bundle import BUNDLE_FILE, read_bundle
from raypath.store.dataset import open_dataset
from raypath.tasks.embedding.cores import make_features

TILE = {"mpp": 0.495, "size": 150}
FIRST_LAB = 3  # so many patients of colorectal-tiles train the starting model


@dataclass(frozen=True)
class Study:
    """A dataset without labels; its stored features, as `Labeller.from_features` takes them; and the true classes."""

    folder: Path
    cores: list[dict]
    features: list[np.ndarray]
    truth: dict[str, str]


def read_rows(path: Path) -> list[dict]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def real_rows(name: str) -> list[dict]:
    source = real_data().resolve() / name
    return [
        {"path": source / row["path"]} | {key: row[key] for key in ("patient_id", "mpp", "label")}
        for row in read_rows(source / "manifest.csv")
    ]


def tiles_of(first_lab: bool) -> list[dict]:
    rows = real_rows("colorectal-tiles")
    first = sorted({row["patient_id"] for row in rows})[::2][:FIRST_LAB]
    return [row for row in rows if (row["patient_id"] in first) == first_lab]


def assembled_rows(folder: Path) -> list[dict]:
    rows = []
    for number, (image, label, patient) in enumerate(zip(*assemble(*real_tiles()), strict=True)):
        path = folder / f"core-{number}.png"
        cv2.imwrite(str(path), image[..., ::-1])
        rows.append({"path": path, "patient_id": f"P{patient}", "mpp": TILE["mpp"], "label": DEFAULT.classes[label]})
    return rows


def cut_images(folder: Path, rows: list[dict], **options: object) -> list[dict]:
    (folder / "manifest.csv").write_text(to_csv([row | {"label": ""} for row in rows]))
    raypath.run_cores(folder / "manifest.csv", folder / "cores", precut=True, **options)
    return [{"core_id": row["path"].stem, "label": row["label"]} for row in rows]


def cut_demo(folder: Path) -> list[dict]:
    inputs = write_inputs(folder / "inputs", "tma")
    raypath.run_cores(inputs / "slides", folder / "cores")
    return [*read_rows(inputs / "training-labels.csv"), *read_rows(inputs / "new-labels.csv")]


# Each cuts cores into a folder, and returns their true labels.
CUTTERS: dict[str, Callable[[Path], list[dict]]] = {
    "tiles": lambda folder: cut_images(folder, real_rows("colorectal-tiles"), **TILE),
    "glands": lambda folder: cut_images(folder, real_rows("colorectal-glands"), mpp=1.0, size=224),
    # Their true scale is unknown. At that of the tiles, a field has four.
    "tiled glands": lambda folder: cut_images(
        folder, [row | {"mpp": TILE["mpp"]} for row in real_rows("colorectal-glands")], **TILE
    ),
    "assembled": lambda folder: cut_images(
        folder, assembled_rows(folder), mpp=TILE["mpp"], size=198, settings={"stride": 139}
    ),
    "demo": cut_demo,
    "first lab": lambda folder: cut_images(folder, tiles_of(first_lab=True), **TILE),
    "other patients": lambda folder: cut_images(folder, tiles_of(first_lab=False), **TILE),
}


def cut(work: Path, name: str) -> Path:
    """A folder with the dataset `cores` and its `truth.csv`."""
    folder = work / name.replace(" ", "-")
    if not (folder / "truth.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "truth.csv").write_text(to_csv(CUTTERS[name](folder)))
    return folder


@cache
def study(work: Path, name: str, model: Path | None = None) -> Study:
    folder = cut(work, name)
    stored = make_features(open_dataset(folder / "cores", "cores"), model and read_bundle(model))
    truth = {row["core_id"]: row["label"] for row in read_rows(folder / "truth.csv")}
    return Study(folder / "cores", list(stored.cores), stored.by_core(), truth)


def starting_model(work: Path) -> Path:
    folder = cut(work, "first lab")
    if not (folder / "model" / BUNDLE_FILE).exists():
        settings = {"folds": FIRST_LAB, "training.views": 1}
        raypath.run_train(folder / "cores", folder / "model", labels=folder / "truth.csv", settings=settings)
    return folder / "model"
