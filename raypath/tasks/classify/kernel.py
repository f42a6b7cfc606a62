"""Fit a head on frozen features: kernel ridge regression on landmarks (Nyström's method).

Where cores have several tiles, a core's label holds only for some of them. The head then learns which, and a small
classifier of the whole core learns how much of a class it takes.
"""

from dataclasses import dataclass, replace

import numpy as np

from raypath.models.heads import Head, Landmarks, Linear, rbf_kernel, softmax, summarise
from raypath.recipes.schema import Training
from raypath.tasks.classify.features import Features
from raypath.training.novelty import MOST_TILES, fit_novelty, scale_of
from raypath.training.trial import NEVER, FitPlan, Fitted, ReportScores, best_factor, by_core, loss_and_accuracy, weigh

_CHUNK = 8192
_USUAL_FACTOR = 10.0  # turns the regression's outputs into logits, until validation cores give a better one
# A tile goes to the background where that is at least this many times as likely as its core's class. The first head
# has learned such tiles under the wrong label, so the first round is the more willing.
_RELABEL_ODDS = (0.5, 1.0)


def fit_head(plan: FitPlan, settings: Training, tiles: Features, report: ReportScores) -> Fitted:
    rng = np.random.default_rng(plan.seed)
    head = _fit(plan, settings, tiles, plan.train, rng)
    weighs_cores = head.cores is not None
    factor = 1.0
    if settings.calibrate:
        raw = np.log(_core_scores(head, tiles, plan.validation) + 1e-300)
        factor = best_factor(raw, plan.labels[plan.validation], 0.5, 2)
    head = _calibrated(head, factor, weighs_cores)
    roles = {"train": plan.train, "validation": plan.validation}
    scores = [
        loss_and_accuracy(_core_scores(head, tiles, cores), plan.labels[cores], role) for role, cores in roles.items()
    ]
    report(scores[0] | scores[1])
    if plan.refit:
        head = _calibrated(_fit(plan, settings, tiles, plan.train | plan.validation, rng), factor, weighs_cores)
    samples = (
        rng.permutation(np.flatnonzero(cores[tiles.owners] & tiles.plain))[:MOST_TILES] for cores in roles.values()
    )
    return Fitted(replace(head, novelty=fit_novelty(*(tiles.values[rows] for rows in samples))))


def _calibrated(head: Head, factor: float, of_cores: bool) -> Head:
    """The factor is for the layer that was the last when it was chosen: that of cores, or else that of tiles."""
    if of_cores:
        return replace(head, cores=head.cores.times(factor) if head.cores else None)
    return replace(head, tiles=head.tiles.times(factor) if head.tiles else None)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def _tile_scores(head: Head, tiles: Features, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([softmax(head.logits(tiles.values[chunk])) for chunk in _chunks(rows)])


def _core_scores(head: Head, tiles: Features, cores: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(cores[tiles.owners] & tiles.plain)
    return np.array(
        [head.core_probabilities(one) for one in by_core(_tile_scores(head, tiles, rows), tiles.owners[rows])]
    )


def _fit(plan: FitPlan, settings: Training, tiles: Features, cores: np.ndarray, rng: np.random.Generator) -> Head:
    rows = np.flatnonzero(cores[tiles.owners])
    plain = rows[tiles.plain[rows]]
    owners, labels = tiles.owners[plain], plan.labels[tiles.owners]
    ridge = _Ridge.on(tiles.values, rows, len(plain), plan.classes, settings, rng)
    head = ridge.solve(labels[rows])
    if np.median(np.bincount(owners)[cores[: owners.max() + 1]]) < 2:
        return head
    scores = _tile_scores(head, tiles, plain)
    if plan.background is not None and plan.background in labels[plain]:
        given = labels[plain]
        for odds in _RELABEL_ODDS:
            own = scores[np.arange(len(plain)), given]
            best = np.concatenate([one == one.max() for one in by_core(own, owners)])  # it keeps the core's label
            labels[plain] = np.where((scores[:, plan.background] > odds * own) & ~best, plan.background, given)
            head = ridge.solve(labels[tiles.originals[rows]])
            scores = _tile_scores(head, tiles, plain)
    summaries = np.array([summarise(one) for one in by_core(scores, owners)])
    return replace(head, cores=_fit_cores(summaries, plan.labels[cores], plan.classes, settings.balance))


def _fit_cores(summaries: np.ndarray, labels: np.ndarray, classes: int, balanced: bool) -> Linear:
    from sklearn.linear_model import LogisticRegression

    weight, bias, present = np.zeros((summaries.shape[1], classes)), np.full(classes, NEVER), np.unique(labels)
    bias[present] = 0
    if len(present) > 1:
        model = LogisticRegression(C=100, max_iter=1000).fit(summaries, labels, len(labels) * weigh(labels, balanced))
        fitted = present[-len(model.coef_) :]  # of two classes, only the second has weights
        weight[:, fitted], bias[fitted] = model.coef_.T, model.intercept_
    return Linear(weight, bias)


@dataclass(frozen=True)
class _Ridge:
    """The regression on some `rows` of the features, which are views of so many `tiles`."""

    features: np.ndarray
    rows: np.ndarray
    tiles: int
    classes: int
    settings: Training
    basis: Landmarks

    @classmethod
    def on(
        cls,
        features: np.ndarray,
        rows: np.ndarray,
        tiles: int,
        classes: int,
        settings: Training,
        rng: np.random.Generator,
    ) -> "_Ridge":
        sample = features[rng.permutation(rows)[: 8 * _CHUNK]]
        centre = sample.mean(0, np.float64)
        scale = scale_of(sample) * np.sqrt(features.shape[1] / settings.kernel_gamma)
        landmarks = ((sample[: settings.landmarks] - centre) / scale).astype(np.float32)
        return cls(features, rows, tiles, classes, settings, Landmarks(centre, scale, landmarks))

    def solve(self, labels: np.ndarray) -> Head:
        landmarks = self.basis.landmarks.astype(np.float64)
        # The views of a tile together weigh as much as the tile.
        roots = np.sqrt(weigh(labels, self.settings.balance) * self.tiles)[:, None]
        targets = (np.eye(self.classes)[labels] - 1 / self.classes) * roots
        gram = self.settings.ridge * (rbf_kernel(landmarks, landmarks) + 1e-5 * np.eye(len(landmarks)))
        moments = np.zeros((len(landmarks), self.classes))
        for chunk in _chunks(np.arange(len(labels))):
            kernel = self.basis.kernel(self.features[self.rows[chunk]]) * roots[chunk]
            gram += kernel.T @ kernel
            moments += kernel.T @ targets[chunk]
        weight = np.ascontiguousarray(_USUAL_FACTOR * np.linalg.solve(gram, moments))
        bias = np.where(np.isin(np.arange(self.classes), labels), 0.0, NEVER)
        return Head(Linear(weight, bias), self.basis)
