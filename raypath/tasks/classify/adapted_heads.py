"""Adapt a head on frozen features to another site's labels, without the first site's images.

A kernel head's landmarks are features of its training tiles. So the regression is fitted again on the new tiles with
their labels, and on those landmarks with the old head's own answers (rehearsal; Robins 1995). Near the old tiles it
answers as before.
"""

from dataclasses import replace

import numpy as np

from raypath.models.heads import Head, Linear, rbf_kernel
from raypath.recipes.schema import Training
from raypath.store.owners import by_core
from raypath.tasks.classify.features import Features
from raypath.tasks.classify.kernel import core_scores
from raypath.tasks.classify.ridge import in_chunks, penalty_of, tile_scores
from raypath.training.sites import SiteTiles, with_site
from raypath.training.trial import NEVER, FitPlan, Fitted, Origin, ReportScores, loss_and_accuracy, weigh

# A tile weighs this much more than in a first training. A new site's few tiles must overturn the old head's answer,
# and those answers are smooth already, so neither needs as much of a penalty.
_TILE_WEIGHT = 10.0
_LEAD = 10.0  # of the logit of a tile's label over the others, as in a first training
_LEAN = 0.5 * _LEAD  # to a class of one core. More finds more of it, but takes cores from the other classes
_MOST_OLD_LANDMARKS = 2  # times training.landmarks, so that a head does not grow with every adaptation


def adapt_head(plan: FitPlan, settings: Training, tiles: Features, report: ReportScores) -> Fitted:
    """Nothing is chosen on validation cores, which may be a single one. With `plan.refit` they train."""
    origin = plan.origin
    assert origin
    assert origin.head.tiles
    cores = plan.learned
    rows = np.flatnonzero(cores[tiles.owners])
    unchanged = rows[tiles.plain[rows]]
    was_known = origin.knows(origin.head.tiles.bias)
    is_known = was_known | np.isin(np.arange(plan.classes), plan.labels[cores])

    # The layer that weighs a core's tiles was fitted for one set of classes, and cannot be rehearsed for another.
    has_same_classes = list(origin.classes) == list(range(len(origin.head.tiles.bias)))
    core_layer = origin.head.cores if has_same_classes and (is_known == was_known).all() else None
    labels = plan.labels[tiles.owners]
    if core_layer and plan.background is not None:
        labels[unchanged] = _with_background(origin.head, tiles, unchanged, labels[unchanged], plan.background)
    labels = labels[tiles.originals[rows]]

    weights = len(unchanged) * weigh(labels, settings.balance)  # the views of a tile together weigh as much as it
    targets = _targets(np.bincount(plan.labels[cores], minlength=plan.classes), settings.balance)[labels]
    head = _regress(origin, tiles.values, rows, targets, weights, settings, np.random.default_rng(plan.seed))
    assert head.tiles
    head = replace(head, tiles=Linear(head.tiles.weight, np.where(is_known, 0.0, NEVER)), cores=core_layer)

    report(loss_and_accuracy(core_scores(head, tiles, cores), plan.labels[cores], "train"))
    site = SiteTiles(tiles.values[rows], tiles.owners[rows], tiles.plain[rows])
    return Fitted(with_site(head, origin.head, site, plan.patients))


def _targets(cores_by_class: np.ndarray, balance: bool) -> np.ndarray:
    """For each label, the logits that a tile of the new site is to get.

    One or two cores show little of how their class varies, so its other cores would mostly go to a class that has many.
    Every tile therefore leans to such a class.
    """
    classes = len(cores_by_class)
    lean = np.zeros(classes)
    if balance:
        is_labelled = cores_by_class > 0
        lean[is_labelled] = _LEAN / cores_by_class[is_labelled]
    targets = _LEAD * np.eye(classes) + lean
    return targets - targets.mean(1, keepdims=True)


def _with_background(old: Head, tiles: Features, rows: np.ndarray, labels: np.ndarray, background: int) -> np.ndarray:
    """A tumour core also holds tiles of stroma. The old head says which, but only in cores that it gets right."""
    relabelled = []
    owners = tiles.owners[rows]
    for scores, own in zip(by_core(tile_scores(old, tiles, rows), owners), by_core(labels, owners), strict=True):
        called = scores.argmax(1)
        is_right = old.core_probabilities(scores).argmax() == own[0] and own[0] in called
        relabelled.append(np.where(is_right & (called == background), background, own))
    return np.concatenate(relabelled)


def _regress(
    origin: Origin,
    features: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    settings: Training,
    rng: np.random.Generator,
) -> Head:
    """Kernel ridge regression on landmarks of both sites, under the origin's kernel. It has no bias."""
    old, last = origin.head.landmarks, origin.head.tiles
    assert old
    assert last
    rehearsed = old.landmarks.astype(np.float64)
    was_known = origin.knows(last.bias)
    old_logits = origin.rearranged(last(rbf_kernel(rehearsed, rehearsed)))
    classes = len(was_known)
    old_logits[:, ~was_known] = -_LEAD / classes  # the first site had no such tissue

    kept = rng.permutation(old.landmarks)[: _MOST_OLD_LANDMARKS * settings.landmarks]
    added = old.place(features[rng.permutation(rows)[: settings.landmarks]])
    basis = replace(old, landmarks=np.concatenate([kept, added]).astype(np.float32))
    landmarks = basis.landmarks.astype(np.float64)

    kernel = rbf_kernel(rehearsed, landmarks)
    gram = settings.ridge / _TILE_WEIGHT * penalty_of(basis) + kernel.T @ kernel
    moments = kernel.T @ old_logits
    for chunk in in_chunks(np.arange(len(rows))):
        roots = np.sqrt(weights[chunk, None])
        kernel = roots * basis.kernel(features[rows[chunk]])
        gram += kernel.T @ kernel
        moments += kernel.T @ (roots * targets[chunk])
    return Head(Linear(np.ascontiguousarray(np.linalg.solve(gram, moments)), np.zeros(classes)), basis)
