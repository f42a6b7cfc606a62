"""What `run train --model` gains from a few labels of another hospital, and what it keeps.

    python benchmarks/adapting.py classifier FOLDER
    python benchmarks/adapting.py segmenter FOLDER

`classifier` adapts the model of colorectal-tiles to 10 fields of colorectal-glands, drawn at random until both classes
are among them, and scores the other 278. Every model is made by the real job. Features are computed once to score them
all, and the first is also scored by `run predict`. `segmenter` is a small run on generated biopsies.
FOLDER keeps the datasets and models, so a second run resumes.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from common import real_data
from sklearn.metrics import recall_score

import raypath
from raypath.annotations.base import Region
from raypath.annotations.write import to_asap
from raypath.demo.biopsy import write_biopsy
from raypath.demo.pyramid import write_pyramid
from raypath.io.tables import to_csv
from raypath.models.bundle import Bundle, read_bundle
from raypath.models.heads import softmax
from raypath.recipes.load import load_recipe
from raypath.slides.reader import open_slide
from raypath.store.dataset import open_dataset
from raypath.store.flags import Reason
from raypath.store.owners import by_core
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.features import features_of
from raypath.tasks.classify.kernel import fit_head
from raypath.threads import usable_cpus
from raypath.training.members import FROZEN_ENCODER, plan_fit

MPP, SIZE = 0.495, 150
LABELS, SEEDS = 10, 5
OTHER_SITES = ("prostate-biopsy/biopsy.tiff", "slides/CMU-1-Small-Region.svs", "slides/tcga-cr-7395-01a-01-ts1.svs")
FIELD_PX, FIELDS_A_SITE = 224, 30


def read_rows(path: Path) -> list[dict]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def cut(folder: Path, name: str, rows: list[dict], mpp: float) -> Path:
    (folder / f"{name}.csv").write_text(to_csv(rows))
    return raypath.run_cores(folder / f"{name}.csv", folder / name, precut=True, mpp=mpp, size=SIZE).out


def listed(name: str, mpp: float) -> list[dict]:
    """The ids get a prefix, since both sets number their images alike."""
    source = real_data().resolve() / name
    return [
        {"path": source / row["path"], "slide_id": f"{name}-{number}", "mpp": mpp}
        | {key: row[key] for key in ("patient_id", "label")}
        for number, row in enumerate(read_rows(source / "manifest.csv"))
    ]


def third_site(folder: Path) -> list[dict]:
    """Fields of tissue from three slides of other organs and laboratories."""
    rng, rows = np.random.default_rng(0), []
    for number, name in enumerate(OTHER_SITES, 1):
        with open_slide(real_data() / name, slide_mpp=MPP) as slide:
            while len(rows) < number * FIELDS_A_SITE:
                corner = [rng.integers(side - 2 * FIELD_PX) for side in slide.dimensions]
                field = slide.read(*corner, FIELD_PX, FIELD_PX, MPP)
                if (field.min(2) < 200).mean() > 0.7:
                    rows.append({"path": folder / f"third-{len(rows)}.png", "mpp": MPP})
                    cv2.imwrite(str(rows[-1]["path"]), field[..., ::-1])
    return rows


class Encoded:
    """The cores of a dataset with their features, which serve every model of one encoder and one size of tile."""

    def __init__(self, dataset: Path, model: Bundle) -> None:
        self.cores = sorted(open_dataset(dataset, "cores").ledger.rows(), key=lambda core: core["core_id"])
        tiles = encode(self.cores, model, {"training.views": 0})
        self.features = by_core(tiles.values, tiles.owners)

    def results(self, model: Bundle) -> list[dict]:
        return Model(model).from_features(self.cores, self.features, [None] * len(self.cores))


def encode(cores: list[dict], model: Bundle, settings: dict):
    recipe = load_recipe(model.recipe, settings)
    return features_of(cores, model.members[0].spec, model.folder / FROZEN_ENCODER, recipe, usable_cpus())


def balanced_accuracy(results: list[dict], classes: tuple[str, ...]) -> float:
    known = [core for core in results if core["label"] in classes]
    truth = [core["label"] for core in known]
    return recall_score(truth, [core["predicted"] for core in known], labels=sorted(set(truth)), average="macro")


def unlike(results: list[dict]) -> float:
    return float(np.mean([Reason.UNLIKE in (core["reason"] or "") for core in results]))


def drawn(rows: list[dict], seed: int) -> list[dict]:
    rng = np.random.default_rng(seed)
    while True:
        chosen = [rows[number] for number in rng.choice(len(rows), LABELS, replace=False)]
        if len({row["label"] for row in chosen}) == 2:
            return [{"core_id": row["slide_id"], "label": row["label"]} for row in chosen]


def alone(glands: Encoded, chosen: set[str], model: Bundle, seed: int) -> list[dict]:
    """The default head on the labelled fields only. `run train` would refuse a class that has one patient."""
    cores, recipe = [core for core in glands.cores if core["core_id"] in chosen], model.recipe
    labels, everything = np.array([recipe.classes.index(core["label"]) for core in cores]), np.ones(len(cores), bool)
    plan = plan_fit(recipe, labels, everything, everything, [seed], refit=False)
    head = fit_head(plan, recipe.training, encode(cores, model, {}), lambda scores: None).head
    best = [head.core_probabilities(softmax(head.logits(tiles))).argmax() for tiles in glands.features]
    return [core | {"predicted": recipe.classes[number]} for core, number in zip(glands.cores, best, strict=True)]


def classifier(folder: Path) -> None:
    tiles = cut(folder, "tiles", listed("colorectal-tiles", MPP), MPP)
    first = raypath.run_train(tiles, folder / "first").out
    third = third_site(folder)
    encoded: dict[float, list[Encoded]] = {}
    cases = {"kept": (MPP, {}), "dropped": (MPP, {"classes": ["tumor", "normal"]}), "coarser": (1.0, {})}
    for name, (mpp, settings) in cases.items():
        rows = listed("colorectal-glands", mpp)
        glands = cut(folder, f"glands-{mpp}", rows, mpp)
        own_tiles = tiles if mpp == MPP else cut(folder, f"tiles-{mpp}", listed("colorectal-tiles", MPP), mpp)
        datasets = (glands, own_tiles, cut(folder, f"third-{mpp}", third, mpp))
        scores = defaultdict(list)
        for seed in range(SEEDS):
            labels = drawn(rows, seed)
            chosen = {label["core_id"] for label in labels}
            # The dataset has every field's label, which the table must take away.
            hidden = [{"core_id": row["slide_id"], "label": "exclude"} for row in rows if row["slide_id"] not in chosen]
            table = folder / f"labels-{seed}.csv"
            table.write_text(to_csv(labels + hidden))
            out = raypath.run_train(glands, folder / f"{name}-{seed}", labels=table, model=first, settings=settings).out
            model, classes = read_bundle(out), read_bundle(out).recipe.classes
            if mpp not in encoded:
                encoded[mpp] = [Encoded(dataset, model) for dataset in datasets]
            new, own, others = (cores.results(model) for cores in encoded[mpp])

            def unlabelled(results: list[dict], chosen: set[str] = chosen) -> list[dict]:
                return [core for core in results if core["core_id"] not in chosen]

            if not seed and name == "kept":
                predicted = raypath.run_predict(glands, folder / "predictions", model=out).out
                by_job = balanced_accuracy(unlabelled(read_rows(predicted / "cores.csv")), classes)
                print(f"Seed 0: {by_job:.3f} by `run predict`, {balanced_accuracy(unlabelled(new), classes):.3f} here")
            assert {core["exposure"] for core in own} == {"held_out"}
            without_model = alone(encoded[mpp][0], chosen, model, seed)
            scores["adapted"].append(balanced_accuracy(unlabelled(new), classes))
            scores["labels alone"].append(balanced_accuracy(unlabelled(without_model), classes))
            for whose, results in (("adapted", new), ("labels alone", without_model)):
                is_right = [core["predicted"] == core["label"] for core in unlabelled(results)]
                scores[f"{whose}, accuracy"].append(np.mean(is_right))
            scores["own patients"].append(balanced_accuracy(own, classes))
            for site, results in (("new", unlabelled(new)), ("first", own), ("third", others)):
                scores[f"unlike at the {site} site"].append(unlike(results))
        for key, values in scores.items():
            print(f"{name:8} {key:26} {np.mean(values):.3f}  {np.round(values, 3)}", flush=True)


BIOPSY_MPP = 3.68
SMALL_SEGMENTER = {
    "classes": ["other", "cancer"],
    "target": "cancer",
    "folds": 1,
    "network.encoder": "se_resnet",
    "network.widths": [8, 16, 32],
    "training": {"epochs": 4, "steps": 40, "crop": 96, "learning_rate": 0.004, "augmentation": "none"},
}


def biopsies(folder: Path, name: str, seeds: range, restained: bool) -> Path:
    """All of their cancer is one class. The second site's stain is paler and bluer."""
    rows = []
    for seed in seeds:
        slide, outlines = folder / f"biopsy-{seed}.tiff", folder / f"biopsy-{seed}.xml"
        if not outlines.exists():
            regions = write_biopsy(slide, seed=seed, cribriform=seed % 2 == 0, mpp=BIOPSY_MPP)
            if restained:
                with open_slide(slide) as opened:
                    light = opened.read(0, 0, *opened.dimensions) / 255
                write_pyramid(slide, (255 * light ** np.array([1.3, 0.6, 0.5])).astype(np.uint8), BIOPSY_MPP)
            outlines.write_text(to_asap([Region("cancer", region.geometry) for region in regions]))
        rows.append({"path": slide, "annotation": outlines, "patient_id": f"G{seed}"})
    (folder / f"{name}.csv").write_text(to_csv(rows))
    options = {"recipe": "cribriform", "settings": SMALL_SEGMENTER, "mpp": BIOPSY_MPP, "size": 128}
    return raypath.run_tile(folder / f"{name}.csv", folder / name, **options).out


def segmenter(folder: Path) -> None:
    first = raypath.run_train(biopsies(folder, "first-site", range(8), False), folder / "first").out
    local, test = biopsies(folder, "local", range(10, 12), True), biopsies(folder, "test", range(20, 26), True)
    brief = {"training.epochs": 2, "training.steps": 15}
    models = {
        "not adapted": first,
        "adapted": raypath.run_train(local, folder / "adapted", model=first, settings=brief).out,
        "as briefly from scratch": raypath.run_train(local, folder / "scratch", settings=brief).out,
    }
    for name, model in models.items():
        predicted = raypath.run_predict(test, folder / f"{model.name}-regions", model=model).out
        scores = raypath.run_evaluate(predicted, folder / f"{model.name}-scores", truth=test)
        print(f"{name:24} Dice {scores.metrics['dice']:.3f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("classifier", "segmenter"):
        sys.exit(__doc__)
    work = Path(sys.argv[2]).resolve()
    work.mkdir(parents=True, exist_ok=True)
    {"classifier": classifier, "segmenter": segmenter}[sys.argv[1]](work)
