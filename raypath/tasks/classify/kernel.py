"""Fit a head on frozen features: kernel ridge regression on landmarks (Nyström's method).

Where cores have several tiles, a core's label holds only for some of them. The head then learns which, and a small
classifier of the whole core learns how much of a class it takes.
"""

from dataclasses import replace

import numpy as np

from raypath.models.heads import Head, Linear, summarise
from raypath.recipes.schema import Training
from raypath.store.owners import by_core
from raypath.tasks.classify.features import Features
from raypath.tasks.classify.ridge import Ridge, choose_basis, tile_scores
from raypath.training.novelty import MOST_TILES, fit_novelty
from raypath.training.trial import NEVER, FitPlan, Fitted, ReportScores, best_factor, loss_and_accuracy, weigh

# A tile goes to the background where that is at least this many times as likely as its core's class. The head has
# learned such tiles under the wrong label, so even a little doubt tells, and most of all in the first round.
_RELABEL_ODDS = (0.02, 0.1)


def fit_head(plan: FitPlan, settings: Training, tiles: Features, report: ReportScores) -> Fitted:
    rng = np.random.default_rng(plan.seed)
    head = _fit(plan, settings, tiles, plan.train, rng)
    weighs_cores = head.cores is not None
    factor = 1.0
    if settings.calibrate:
        log_scores = np.log(core_scores(head, tiles, plan.validation) + 1e-300)
        factor = best_factor(log_scores, plan.labels[plan.validation], 0.5, 2)
    head = _calibrated(head, factor, weighs_cores)
    scores: dict[str, float] = {}
    for role, cores in (("train", plan.train), ("validation", plan.validation)):
        scores |= loss_and_accuracy(core_scores(head, tiles, cores), plan.labels[cores], role)
    report(scores)
    if plan.searching:
        return Fitted(head)
    if plan.refit:
        head = _calibrated(_fit(plan, settings, tiles, plan.learned, rng), factor, weighs_cores)

    def sample_of(cores: np.ndarray) -> np.ndarray:
        return rng.permutation(np.flatnonzero(cores[tiles.owners]))[:MOST_TILES]

    train, validation = sample_of(plan.train), sample_of(plan.validation)
    novelty = fit_novelty(tiles.values[train], tiles.values[validation], tiles.values[tiles.originals[train]])
    return Fitted(replace(head, novelty=novelty))


def _calibrated(head: Head, factor: float, of_cores: bool) -> Head:
    """The factor is for the layer that was the last when it was chosen: that of cores, or else that of tiles."""
    if of_cores:
        return replace(head, cores=head.cores.times(factor) if head.cores else None)
    return replace(head, tiles=head.tiles.times(factor) if head.tiles else None)


def _unchanged_rows(tiles: Features, cores: np.ndarray) -> np.ndarray:
    return np.flatnonzero(cores[tiles.owners] & tiles.plain)


def core_scores(head: Head, tiles: Features, cores: np.ndarray) -> np.ndarray:
    """The probabilities of the `cores` that a mask chooses, from their unchanged tiles."""
    rows = _unchanged_rows(tiles, cores)
    each_core = by_core(tile_scores(head, tiles, rows), tiles.owners[rows])
    return np.array([head.core_probabilities(scores) for scores in each_core])


def _fit(plan: FitPlan, settings: Training, tiles: Features, cores: np.ndarray, rng: np.random.Generator) -> Head:
    """On every view of the tiles of the `cores` that a mask chooses."""
    rows = np.flatnonzero(cores[tiles.owners])
    unchanged = _unchanged_rows(tiles, cores)
    owners = tiles.owners[unchanged]
    labels = plan.labels[tiles.owners]
    basis = choose_basis(tiles, rng.permutation(rows), labels, settings)
    ridge = Ridge(tiles.values, rows, len(unchanged), plan.classes, settings, basis)
    head = ridge.solve(labels[rows])
    tiles_of_each_core = np.unique(owners, return_counts=True)[1]
    if np.median(tiles_of_each_core) < 2:
        return head

    scores = tile_scores(head, tiles, unchanged)
    labels_of_cores = labels[unchanged]
    if plan.background is not None and plan.background in labels_of_cores:
        for odds in _RELABEL_ODDS:
            as_labelled = scores[np.arange(len(unchanged)), labels_of_cores]
            is_best_of_core = np.concatenate([own == own.max() for own in by_core(as_labelled, owners)])
            is_background = (scores[:, plan.background] > odds * as_labelled) & ~is_best_of_core
            relabelled = np.where(is_background, plan.background, labels_of_cores)
            if np.array_equal(relabelled, labels[unchanged]):
                continue
            labels[unchanged] = relabelled
            head = ridge.solve(labels[tiles.originals[rows]])
            scores = tile_scores(head, tiles, unchanged)
    return replace(head, cores=_fit_cores(*_summaries(head, tiles, rows, plan.labels), plan.classes, settings.balance))


def _summaries(head: Head, tiles: Features, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each view of each core, with the core's label. Changed views show how a new core's scores may stray."""
    owners = tiles.owners[rows]
    scores = tile_scores(head, tiles, rows)
    tiles_of_core = np.bincount(owners[tiles.plain[rows]])
    cores = np.unique(owners)
    each_core = [
        summarise(own.reshape(-1, tiles_of_core[core], own.shape[1]))
        for core, own in zip(cores, by_core(scores, owners), strict=True)
    ]
    return np.concatenate(each_core), np.repeat(labels[cores], [len(views) for views in each_core])


def _fit_cores(summaries: np.ndarray, labels: np.ndarray, classes: int, balanced: bool) -> Linear:
    from sklearn.linear_model import LogisticRegression

    present = np.unique(labels)
    weight = np.zeros((summaries.shape[1], classes))
    bias = np.full(classes, NEVER)
    bias[present] = 0
    if len(present) > 1:
        model = LogisticRegression(C=100, max_iter=1000).fit(summaries, labels, len(labels) * weigh(labels, balanced))
        fitted = present[-len(model.coef_) :]  # of two classes, only the second has weights
        weight[:, fitted], bias[fitted] = model.coef_.T, model.intercept_
    return Linear(weight, bias)
