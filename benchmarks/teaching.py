"""How well `raypath.Labeller` learns, how honest its estimate is, and how fast it answers.

    python benchmarks/teaching.py FOLDER [labels] [patients] [slips] [scattered] [models] [interval] [speed]

Without a case it runs all. FOLDER keeps the datasets and their features, so a second run encodes nothing. The teacher
is a script that answers with the data's own labels. Scores are balanced accuracy on the cores left unlabelled,
printed as "labels: mean of the runs (the worst run)".
"""

import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import hardware
from scipy.stats import binomtest
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import scale
from teaching_data import Study, starting_model, study

from raypath import Labeller

SEEDS = range(5)
BUDGETS = {
    "tiles": (15, 30, 60, 100),
    "glands": (10, 20, 30, 60),
    "tiled glands": (10, 20, 30, 60),
    "assembled": (15, 30, 60, 100),
    "demo": (10, 20, 30, 60),
}
CHECKED = 30  # cores, as in the page
COHORT, CORES_A_SLIDE = 15_150, 281


class PlainLearner:
    """Logistic regression on 64 principal components of a core's mean features.

    It asks for the centres of k-means first, and then for the cores of least margin.
    """

    def __init__(self, data: Study, seed: int, typical: int = 15) -> None:
        self.core_ids = [core["core_id"] for core in data.cores]
        self.points = PCA(64, random_state=seed).fit_transform(scale([tiles.mean(0) for tiles in data.features]))
        centres = KMeans(typical, n_init=3, random_state=seed).fit(self.points).cluster_centers_
        self.typical = pairwise_distances_argmin(centres, self.points).tolist()
        self.shuffled = np.random.default_rng(seed).permutation(len(self.points)).tolist()
        self.labels: dict[str, str] = {}
        self.model = None

    def suggest(self, n: int) -> list[str]:
        order = self.shuffled
        if self.model:
            second, first = np.sort(self.model.predict_proba(self.points))[:, -2:].T
            order = np.argsort(first - second).tolist()
        core_ids = dict.fromkeys(self.core_ids[number] for number in self.typical + order)
        return [core_id for core_id in core_ids if core_id not in self.labels][:n]

    def add(self, labels: dict[str, str]) -> None:
        self.labels |= labels
        if len(set(self.labels.values())) > 1:
            known = self.points[[self.core_ids.index(core_id) for core_id in self.labels]]
            self.model = LogisticRegression(max_iter=500).fit(known, list(self.labels.values()))

    def predicted(self) -> dict[str, str]:
        names = self.model.predict(self.points) if self.model else [*self.labels.values()][:1] * len(self.points)
        return dict(zip(self.core_ids, names, strict=True))


Learner = Labeller | PlainLearner


def are_right(learner: Learner, truth: dict[str, str]) -> dict[str, bool]:
    labels = learner.labels
    return {core_id: name == truth[core_id] for core_id, name in learner.predicted().items() if core_id not in labels}


def balanced_accuracy(learner: Learner, truth: dict[str, str]) -> float:
    by_class: dict[str, list[bool]] = {}
    for core_id, is_right in are_right(learner, truth).items():
        by_class.setdefault(truth[core_id], []).append(is_right)
    return float(np.mean([np.mean(own) for own in by_class.values()]))


def teach(learner: Learner, truth: dict[str, str], budget: int, batch: int = 5, slip_every: int = 0) -> None:
    """Answer until it has `budget` labels. With `slip_every`, each such answer is another class."""
    while (given := len(learner.labels)) < budget:
        answers = {}
        for number, core_id in enumerate(learner.suggest(min(batch, budget - given)), given + 1):
            answers[core_id] = truth[core_id]
            if slip_every and number % slip_every == 0:
                others = sorted(set(truth.values()) - {truth[core_id]})
                answers[core_id] = others[number // slip_every % len(others)]
        learner.add(answers)


def curve(learner: Learner, truth: dict[str, str], budgets: Iterable[int], **teaching: int) -> Iterator[float]:
    for budget in budgets:
        teach(learner, truth, budget, **teaching)
        yield balanced_accuracy(learner, truth)


def show(title: str, learners: Iterable[Learner], truth: dict[str, str], budgets: tuple, **teaching: int) -> None:
    scores = np.array([list(curve(learner, truth, budgets, **teaching)) for learner in learners])
    columns = zip(budgets, scores.mean(0), scores.min(0), strict=True)
    print(f"{title:52}" + "".join(f"{budget:5}: {mean:.3f} ({low:.2f})" for budget, mean, low in columns), flush=True)


def forgetting(labellers: list[Labeller]) -> list[Labeller]:
    """Taking every label back is quicker than starting again, and leaves the same labeller."""
    for labeller in labellers:
        labeller.add(dict.fromkeys(labeller.labels))
    return labellers


def labels(work: Path) -> None:
    for name, budgets in BUDGETS.items():
        data = study(work, name)
        labellers = [Labeller(data.folder, seed=seed) for seed in SEEDS]
        for batch in (5, 1):
            show(f"{name}, {batch} at a time", forgetting(labellers), data.truth, budgets, batch=batch)
        show(f"{name}, the plain learner", (PlainLearner(data, seed) for seed in SEEDS), data.truth, budgets)


def some_patients(data: Study, seed: int) -> Study:
    """Six in ten, drawn at random."""
    patients = np.random.default_rng(seed).permutation(sorted({core["patient_id"] for core in data.cores}))
    chosen = set(patients[: round(0.6 * len(patients))])
    kept = [number for number, core in enumerate(data.cores) if core["patient_id"] in chosen]
    return replace(data, cores=[data.cores[n] for n in kept], features=[data.features[n] for n in kept])


def patients(work: Path) -> None:
    """Each run has other patients, and a seed that no other case has."""
    for name in ("tiles", "glands"):
        data = study(work, name)
        subsets = {seed: some_patients(data, seed) for seed in range(100, 110)}
        labellers = [Labeller.from_features(own.cores, own.features, seed=seed) for seed, own in subsets.items()]
        for batch in (5, 1):
            title = f"{name}, some patients, {batch} at a time"
            show(title, forgetting(labellers), data.truth, BUDGETS[name], batch=batch)
        plain = (PlainLearner(own, seed) for seed, own in subsets.items())
        show(f"{name}, some patients, the plain learner", plain, data.truth, BUDGETS[name])


def slips(work: Path) -> None:
    for name in ("tiles", "glands"):
        data = study(work, name)
        for title, make in (("", partial(Labeller, data.folder)), (", the plain learner", partial(PlainLearner, data))):
            learners = (make(seed=seed) for seed in SEEDS)
            show(f"{name}, every 20th label wrong{title}", learners, data.truth, BUDGETS[name], slip_every=20)


def scattered(work: Path) -> None:
    """Two classes that form no clusters: the sides of a random plane through the features of colorectal-glands."""
    data = study(work, "glands")
    points = scale(np.concatenate(data.features, dtype=float))
    heights = points @ np.random.default_rng(0).standard_normal(points.shape[1])
    sides = np.where(heights > 0, "above", "below").tolist()
    truth = {core["core_id"]: side for core, side in zip(data.cores, sides, strict=True)}
    show("scattered classes", (Labeller(data.folder, seed=seed) for seed in SEEDS), truth, (30, 60))
    show("scattered classes, the plain learner", (PlainLearner(data, seed) for seed in SEEDS), truth, (30, 60))


def models(work: Path) -> None:
    """The model has learned three patients of colorectal-tiles. It brings its encoder, so both rows use that one."""
    model, budgets = starting_model(work), (0, 1, 5, 10, 20, 30)
    for name in ("other patients", "tiled glands"):
        data = study(work, name, model)
        with_model = (Labeller(data.folder, model, seed=seed) for seed in SEEDS)
        show(f"{name}, with the model", with_model, data.truth, budgets)
        without = (Labeller.from_features(data.cores, data.features, seed=seed) for seed in SEEDS)
        show(f"{name}, without", without, data.truth, budgets)


def checked(labeller: Labeller, truth: dict[str, str], budget: int) -> dict[str, float]:
    """The truth is the accuracy on the cores that are still unlabelled once the checks have been learned."""
    teach(*forgetting([labeller]), truth, budget)
    for _ in range(CHECKED):
        labeller.add({core_id: truth[core_id] for core_id in labeller.check()})
    estimate, right = labeller.estimate(), are_right(labeller, truth)
    accuracy = np.mean(list(right.values()))
    exact = binomtest(estimate.right, estimate.count).proportion_ci()
    doubtful = set(labeller.in_doubt())
    return {
        "accuracy": accuracy,
        "estimate": estimate.accuracy,
        "held": estimate.low <= accuracy <= estimate.high,
        "flattered": accuracy < estimate.low,
        "checks counted": estimate.count,
        "wider than Clopper-Pearson": estimate.high - estimate.low > exact.high - exact.low + 1e-9,
        "in doubt": len(doubtful) / len(right),
        "wrong, not in doubt": sum(not right[core_id] for core_id in right.keys() - doubtful) / len(right),
    }


def interval(work: Path) -> None:
    """Means of 100 runs, each with its own patients and seed."""
    for name, budgets in (("tiles", (10, 30, 60)), ("glands", (10, 20)), ("assembled", (30,))):
        data, runs = study(work, name), {budget: [] for budget in budgets}
        for seed in range(100):
            own = some_patients(data, seed)
            labeller = Labeller.from_features(own.cores, own.features, background="other", seed=seed)
            for budget in budgets:
                runs[budget].append(checked(labeller, data.truth, budget))
        for budget, rows in runs.items():
            means = "; ".join(f"{key} {np.mean([row[key] for row in rows]):.3f}" for key in rows[0])
            print(f"{name}, checked after {budget} labels: {means}", flush=True)


def cohort(data: Study, size: int) -> Study:
    """Copies of its cores, each with noise of its own, on slides with three cores to a patient."""
    rng, spread = np.random.default_rng(0), np.concatenate(data.features).std(0)
    cores, features, truth = [], [], {}
    for number, original in enumerate(rng.integers(len(data.cores), size=size)):
        tiles = data.features[original]
        cores.append({"core_id": f"c{number}", "slide_id": number // CORES_A_SLIDE, "patient_id": f"P{number // 3}"})
        features.append(tiles + 0.3 * spread * rng.standard_normal(tiles.shape, np.float32))
        truth[f"c{number}"] = data.truth[data.cores[original]["core_id"]]
    return Study(data.folder, cores, features, truth)


def seconds(function: Callable[[], object]) -> np.ndarray:
    """Of the CPU, and of the clock."""
    started = np.array([time.process_time(), time.perf_counter()])
    function()
    return np.array([time.process_time(), time.perf_counter()]) - started


def answer_one(labeller: Labeller, truth: dict[str, str], asked: list[str]) -> None:
    """As the page does it. `asked` becomes the next questions."""
    labeller.add({asked[0]: truth[asked[0]]})
    asked[:] = labeller.suggest(8)
    labeller.predicted()


def speed(work: Path) -> None:
    print(hardware())
    for size, backgrounds in ((COHORT, ("other", None)), (10 * COHORT, ("other",))):
        data = cohort(study(work, "assembled"), size)
        for background in backgrounds:
            made: list[Labeller] = []
            start = partial(Labeller.from_features, data.cores, data.features, background=background)
            tracemalloc.start()
            cpu, clock = seconds(lambda made=made, start=start: made.append(start()))
            kept, peak = np.array(tracemalloc.get_traced_memory()) / 1e6
            tracemalloc.stop()
            print(
                f"{size:,} cores of 4 tiles, background {background}: starts in {cpu:.1f} s of CPU ({clock:.1f} by the "
                f"clock), and keeps {kept:.0f} MB ({peak:.0f} at the peak)"
            )
            for budget in (30, 300, 1000, 5000):
                teach(made[0], data.truth, budget, batch=max(5, budget // 10))
                answer = partial(answer_one, made[0], data.truth, made[0].suggest())
                cpu, clock = 1000 * np.median([seconds(answer) for _ in range(5)], axis=0)
                print(f"  an answer at {budget:5,} labels: {cpu:4.0f} ms of CPU ({clock:.0f} by the clock)", flush=True)


CASES = {case.__name__: case for case in (labels, patients, slips, scattered, models, interval, speed)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(CASES):
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
    for case in sys.argv[2:] or CASES:
        CASES[case](folder)
