"""What a segmenter gains from corrections, on the real fields of colorectal-glands. The true masks play the reviewer.

python benchmarks/correcting.py ranking FOLDER   correct the 40 fields that raypath ranks first, or 40 at random
python benchmarks/correcting.py few FOLDER       answer only 20 regions, with one key each

For each seed, a quarter of the patients are held out, and a first model learns from 20 fields of the others. It
predicts the rest of theirs, which are then corrected and exported as the review page does it. All settings are the
defaults. A second run with the same FOLDER goes on where the first stopped.
"""

import argparse
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from common import hardware
from segmenter import dice, exported, fields, truth

import raypath
from raypath.annotations.trace import trace_regions
from raypath.io.tables import to_csv
from raypath.review.open_review import OpenReview
from raypath.review.region_review import RegionReview
from raypath.tasks.segment.ranking import DoubtfulRegion
from raypath.tasks.segment.results import open_segments

FIRST_FIELDS, CORRECTED_FIELDS, FEW_REGIONS = 20, 40, 20
BACKGROUND, TARGET = "other", "gland"
GLANDS = {"classes": [BACKGROUND, TARGET], "target": TARGET, "mpp": 1.0, "size": 224}
REVIEWER = "true masks"


class Trial:
    """One seed's patients and first model, in a folder of their own."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.rng = folder, np.random.default_rng(seed)
        folder.mkdir(parents=True, exist_ok=True)
        self._logging = {"tracking_uri": f"sqlite:///{folder.parent}/mlflow.db"}
        patients = self.rng.permutation(sorted({row["patient_id"] for row in fields()}))
        held_out = set(patients[: len(patients) // 4])
        self.test = [row for row in fields() if row["patient_id"] in held_out]
        others = list(self.rng.permutation([row for row in fields() if row["patient_id"] not in held_out]))
        first, pool = others[:FIRST_FIELDS], others[FIRST_FIELDS:]
        self.pool = {row["path"].stem: row for row in pool}

        self.tiles, self.model = folder / "tiles", folder / "model"
        self._run(raypath.run_tile, self._manifest("first", first), self.tiles, recipe="cribriform", settings=GLANDS)
        self._run(raypath.run_train, self.tiles, self.model, settings={"training.seed": seed})
        self._run(raypath.run_predict, self._manifest("pool", pool), folder / "pool", model=self.model)

    def true_glands(self, slide_id: str) -> shapely.Geometry:
        (mask,) = truth([self.pool[slide_id]])
        return shapely.union_all(trace_regions(mask, (0, 0), (1, 1)))

    def retrained(self, name: str, correct: Callable[[RegionReview], None]) -> Path:
        """The model that has learned from what `correct` answers."""
        reviewed, tiles, model = (self.folder / f"{name}-{part}" for part in ("pool", "tiles", "model"))
        if not reviewed.exists():
            shutil.copytree(self.folder / "pool", reviewed)
            with closing(OpenReview(reviewed)) as review:
                correct(review.regions)
            raypath.export_review(reviewed)
        self._run(raypath.run_tile, reviewed / "review/manifest.csv", tiles, recipe=reviewed / "review/recipe.yaml")
        self._run(raypath.run_train, tiles, model, model=self.model)
        return model

    def held_out(self, model: Path) -> tuple[float, float]:
        """Its Dice on the held-out patients, and the share of their fields that it flags."""
        results = model.with_name(f"{model.name}-test")
        self._run(raypath.run_predict, self._manifest("test", self.test), results, model=model)
        flagged = np.mean([slide["needs_review"] for slide in open_segments(results).slides])
        return dice(exported(results, self.test), truth(self.test)), flagged

    def _manifest(self, name: str, rows: list[dict]) -> Path:
        file = self.folder / f"{name}.csv"
        file.write_text(to_csv(rows))
        return file

    def _run(self, job: Callable, inputs: object, out: Path, **options: object) -> None:
        record = out / "run.json"
        if not record.exists() or json.loads(record.read_text())["state"] != "finished":
            job(inputs, out, **options, **self._logging)


def is_gland(region: DoubtfulRegion, glands: shapely.Geometry) -> bool:
    return region.outline.intersection(glands).area > region.outline.area / 2


def correct_fields(trial: Trial, slide_ids: Iterable[str], review: RegionReview) -> None:
    """Answer each region, draw what is missing, trim what is too much, and declare the field checked."""
    for slide_id in slide_ids:
        glands = trial.true_glands(slide_id)
        accepted = []
        for region in review.regions(slide_id):
            label = TARGET if is_gland(region, glands) else BACKGROUND
            review.answer(REVIEWER, slide_id, region.region_id, label)
            if label == TARGET:
                accepted.append(region.outline)
        found = shapely.union_all(accepted)
        for label, outline in ((TARGET, glands - found), (BACKGROUND, found - glands)):
            if outline.area:
                review.draw(REVIEWER, slide_id, outline, label)
        review.declare_checked(REVIEWER, slide_id)


def correct_first_ranked(trial: Trial, review: RegionReview) -> None:
    in_order = dict.fromkeys(region.slide_id for region in review.ranked)
    correct_fields(trial, list(in_order)[:CORRECTED_FIELDS], review)


def answer_regions(trial: Trial, labels: tuple[str, ...], review: RegionReview) -> None:
    """Only the most doubtful regions whose right answer is among `labels`, with one key each and no drawing."""
    answered = 0
    for ranked in review.ranked:
        region = review.regions(ranked.slide_id)[ranked.index]
        label = TARGET if is_gland(region, trial.true_glands(ranked.slide_id)) else BACKGROUND
        if label in labels:
            review.answer(REVIEWER, ranked.slide_id, region.region_id, label)
            answered += 1
        if answered == FEW_REGIONS:
            return


def ranking(trial: Trial) -> dict[str, Path]:
    at_random = trial.rng.choice(sorted(trial.pool), CORRECTED_FIELDS, replace=False).tolist()
    return {
        "random": trial.retrained("random", partial(correct_fields, trial, at_random)),
        "ranked": trial.retrained("ranked", partial(correct_first_ranked, trial)),
    }


def few(trial: Trial) -> dict[str, Path]:
    return {
        "answered": trial.retrained("answered", partial(answer_regions, trial, (BACKGROUND, TARGET))),
        "rejected": trial.retrained("rejected", partial(answer_regions, trial, (BACKGROUND,))),
    }


def spread(values: list[float]) -> str:
    deviation = np.std(values, ddof=1) if len(values) > 1 else np.nan
    return f"{np.mean(values):+.4f} (SD {deviation:.4f}, from {min(values):+.4f} to {max(values):+.4f})"


def main() -> None:
    parts = {part.__name__: part for part in (ranking, few)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4])
    given = parser.parse_args()
    print(hardware())
    gains: dict[str, list[float]] = {}
    for seed in given.seeds:
        trial = Trial(given.folder.resolve() / f"seed{seed}", seed)
        models = {"first": trial.model} | parts[given.part](trial)
        scores = {name: trial.held_out(model) for name, model in models.items()}
        said = (f"{name} {score:.4f} ({flagged:.0%} flagged)" for name, (score, flagged) in scores.items())
        print(f"Seed {seed}, Dice on {len(trial.test)} held-out fields: {', '.join(said)}", flush=True)
        for name in list(models)[1:]:
            gains.setdefault(name, []).append(scores[name][0] - scores["first"][0])
    for name, values in gains.items():
        print(f"Gain of {name}: {spread(values)}")
    if given.part == "ranking":
        print(f"Ranked less random: {spread(list(np.subtract(gains['ranked'], gains['random'])))}")


if __name__ == "__main__":
    main()
