"""The segmenters' Dice on the real fields of colorectal-glands, from the exported GeoJSON.

python benchmarks/segmenter.py default   `cribriform`, and its masks against those of --exact
python benchmarks/segmenter.py harmless  that model after each change of harmless.py; --keep saves training it again
python benchmarks/segmenter.py paper     `ambrosini2020` and its distilled student, on a quarter of the patients
python benchmarks/segmenter.py folds     all of its 8 folds, 4 seeds and 4 α, for a few steps each
"""

import argparse
import csv
import json
import tempfile
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import shapely
from common import hardware, raypath, real_data, timed
from harmless import CHOSEN_ON, HELD_OUT, Change
from PIL import Image

from raypath.io.tables import to_csv

GLANDS = ["--mpp=1.0", "--size=224", "--set=classes=[other,gland]", "--set=target=gland"]


def fields() -> list[dict]:
    folder = real_data().resolve() / "colorectal-glands"
    rows = csv.DictReader((folder / "manifest.csv").read_text().splitlines())
    return [row | {key: folder / row[key] for key in ("path", "annotation")} for row in rows]


def run(scratch: Path, job: str, source: str | list[dict], out: str, *options: object) -> dict:
    if not isinstance(source, str):
        (scratch / f"{out}.csv").write_text(to_csv(source))
        source = f"{out}.csv"
    seconds = timed(raypath("run", job, scratch / source, "--out", scratch / out, *options), scratch).seconds
    print(f"  {job}: {seconds:.0f} s", flush=True)
    return json.loads((scratch / out / "run.json").read_text())["metrics"]


def exported(results: Path, rows: list[dict]) -> np.ndarray:
    """The pixels whose centres are inside a region."""
    y, x = np.mgrid[:224, :224] + 0.5
    files = (results / f"geojson/{row['path'].stem}.geojson" for row in rows)
    shapes = (shapely.union_all(shapely.get_parts(shapely.from_geojson(file.read_text()))) for file in files)
    return np.array([shapely.contains_xy(shape, x, y) for shape in shapes])


def truth(rows: list[dict]) -> np.ndarray:
    return np.array([cv2.imread(str(row["annotation"]), cv2.IMREAD_UNCHANGED) == 1 for row in rows])


def dice(ours: np.ndarray, theirs: np.ndarray) -> float:
    return 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum())


def train_default(scratch: Path) -> None:
    run(scratch, "tile", fields(), "tiles", "--recipe=cribriform", *GLANDS)
    run(scratch, "train", "tiles", "model")


def default(scratch: Path) -> None:
    train_default(scratch)
    rows = fields()
    masks = exported(scratch / "model/cv", rows)
    print(f"Dice on held-out patients: {dice(masks, truth(rows)):.4f}", flush=True)
    for name, options in (("usual", []), ("exact", ["--exact"])):
        run(scratch, "predict", rows, name, "--model", scratch / "model", *options)
    backend = json.loads((scratch / "usual/run.json").read_text())["backend"]
    print(f"{backend} against --exact: {dice(*(exported(scratch / name, rows) for name in ('usual', 'exact'))):.4f}")


def harmless(scratch: Path) -> None:
    """Every third field, by the member that held its patient out."""
    train_default(scratch)
    originals = fields()[::3]
    changes = {"unchanged": np.asarray} | CHOSEN_ON | HELD_OUT
    changed = {name: changed_fields(scratch, originals, number, changes[name]) for number, name in enumerate(changes)}
    run(scratch, "predict", list(chain(*changed.values())), "changed", "--model", scratch / "model")
    scores = csv.DictReader((scratch / "changed/scores.csv").read_text().splitlines())
    is_flagged = {row["slide_id"]: row["needs_review"] == "true" for row in scores}
    true = truth(originals)
    for name, rows in changed.items():
        moves_outlines = name.startswith("magnified")
        expected = np.array([changes[name](mask * np.uint8(255)) > 127 for mask in true]) if moves_outlines else true
        flagged = np.mean([is_flagged[row["path"].stem] for row in rows])
        print(f"{name}: Dice {dice(exported(scratch / 'changed', rows), expected):.4f}, {flagged:.0%} flagged")


def changed_fields(scratch: Path, rows: list[dict], number: int, change: Change) -> list[dict]:
    (scratch / "fields").mkdir(exist_ok=True)
    changed = []
    for row in rows:
        path = scratch / f"fields/{row['path'].stem}-{number}.png"
        Image.fromarray(change(np.array(Image.open(row["path"])))).save(path, compress_level=0)
        changed.append({"path": path, "patient_id": row["patient_id"], "mpp": 1.0})
    return changed


def paper(scratch: Path) -> None:
    held_out = sorted({row["patient_id"] for row in fields()})[::4]
    train, test = ([row for row in fields() if (row["patient_id"] in held_out) == side] for side in (False, True))
    run(scratch, "tile", train, "tiles", "--recipe=ambrosini2020", *GLANDS)
    run(scratch, "train", "tiles", "teacher", "--set=folds=1", "--set=training={epochs: 10, steps: 80}")
    agreement = run(scratch, "distill", "tiles", "student", "--model", scratch / "teacher")["agreement"]
    true = truth(test)
    print(f"{len(test)} fields; everything gland: {dice(np.ones_like(true), true):.4f}; agreement {agreement:.4f}")
    masks = {}
    for name, *options in (("teacher",), ("student",), ("teacher", "--exact")):
        run(scratch, "predict", test, out := "".join([name, *options, "-test"]), "--model", scratch / name, *options)
        masks[out] = exported(scratch / out, test)
        print(
            f"{out}: Dice {dice(masks[out], true):.4f}; with the teacher {dice(masks[out], masks['teacher-test']):.4f}"
        )


def folds(scratch: Path) -> None:
    run(scratch, "tile", fields(), "tiles", "--recipe=ambrosini2020", *GLANDS)
    metrics = run(scratch, "train", "tiles", "model", "--set=training={epochs: 2, steps: 5, validation_tiles: 8}")
    print(f"{len(list(scratch.glob('model/.raypath/trials/*.json')))} trainings, {metrics['members']} members")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default, harmless, paper, folds)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--keep", type=Path, help="a folder for the models and results")
    given = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        parts[given.part](given.keep or Path(folder))
