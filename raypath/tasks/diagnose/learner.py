"""Fit one member: every expert in inner folds by patient, and then their blend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raypath.models.heads import Linear, softmax
from raypath.recipes.schema import Recipe
from raypath.tasks.diagnose.attention import AttentionFits, fit_attention
from raypath.tasks.diagnose.blend import blend_experts
from raypath.tasks.diagnose.head import KERNEL_AXES, Attention, BagHead, Basis, standardised
from raypath.tasks.diagnose.pooling import POOLINGS, RIDGE_FACTORS, columns_of, fit_ridges
from raypath.tasks.diagnose.streaming import Summary, TileKeeper
from raypath.training.axes import principal_axes
from raypath.training.novelty import fit_novelty, scale_of
from raypath.training.splits import pack
from raypath.training.trial import NEVER, FitPlan, Fitted, ReportScores, loss_and_accuracy, weigh

INNER_FOLDS = 5
_ATTENTION_AXES = 256
_WHITENING = 0.15  # the power of its variance that an axis is divided by. At 0.5, the noise of short axes would lead
_TILE_LENGTH = 8  # of a usual tile along those axes, which suits `training.learning_rate` and `weight_decay`
_LANDMARKS = 512


@dataclass(frozen=True)
class BagLearner:
    """`patients` has a number for each slide's patient."""

    slides: Sequence[Summary]
    patients: np.ndarray

    def fit(self, plan: FitPlan, recipe: Recipe, report: ReportScores) -> Iterator[Fitted]:
        import torch

        torch.set_num_threads(plan.threads)
        rng = np.random.default_rng(plan.seed)
        learns = plan.learned
        slides, labels = self._among(learns), plan.labels[learns]
        held_out = _inner_folds(self.patients[learns], labels, plan.classes, rng)
        # A column for each inner fold, and a last one for the fit on all slides, which the member keeps.
        learning = np.column_stack([~held_out, np.ones(len(labels), bool)])
        weights = np.zeros(learning.shape)
        for fit, chosen in enumerate(learning.T):
            weights[chosen, fit] = weigh(labels[chosen], recipe.training.balance)

        basis, axes = _fit_basis(self._sample(learns), recipe.training.kernel_gamma, rng)
        keeper = TileKeeper(slides, basis, axes, rng)
        pooled = keeper.keep_unusual()
        attention = fit_attention(keeper.kept, labels, weights, recipe, plan.seed, start=None)
        if not keeper.is_whole:
            keeper.keep_attended(attention.weight)
            attention = fit_attention(keeper.kept, labels, weights, recipe, plan.seed, start=attention)
        ridges, ridge_logits = _fit_pooling(pooled, len(basis.centre), labels, weights, recipe)

        logits = np.concatenate([attention.logits, ridge_logits], axis=2)  # (slides, fits, experts, classes)
        scored, fits = np.nonzero(held_out)
        attending = attention.bias.shape[1]
        prior = np.concatenate([np.full(attending, 0.5 / attending), np.full(len(ridges), 0.5 / len(ridges))])
        blend = prior
        if len(set(labels[scored])) > 1:
            scored_weights = weigh(labels[scored], recipe.training.balance)
            blend = blend_experts(logits[scored, fits], labels[scored], scored_weights, prior)

        novelty = fit_novelty(self._sample(plan.train), self._sample(plan.validation))
        pooling = _blended(ridges, blend[attending:], never=np.bincount(labels, minlength=plan.classes) == 0)
        head = BagHead(basis, _kept_attention(attention, axes, blend[:attending]), pooling, novelty)

        scores = loss_and_accuracy(softmax(blend @ logits[:, -1]), labels, "train")
        if plan.refit and len(scored):  # it has learned from the validation slides, so the inner folds stand in
            scores |= loss_and_accuracy(softmax(blend @ logits[scored, fits]), labels[scored], "validation")
        else:
            answers = [head.logits(slide.read(), slide.statistics)[0] for slide in self._among(plan.validation)]
            scores |= loss_and_accuracy(softmax(np.array(answers)), plan.labels[plan.validation], "validation")
        report(scores | _shares(blend, attending))
        yield Fitted(head)

    def _among(self, chosen: np.ndarray) -> list[Summary]:
        return [self.slides[index] for index in np.flatnonzero(chosen).tolist()]

    def _sample(self, chosen: np.ndarray) -> np.ndarray:
        return np.concatenate([slide.sample for slide in self._among(chosen)])


def _inner_folds(patients: np.ndarray, labels: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """As (slides, folds): which are held out. The only patient of a class never is, so there may be no fold."""
    _, groups = np.unique(patients, return_inverse=True)
    counts = np.zeros((groups.max() + 1, classes), int)
    np.add.at(counts, (groups, labels), 1)
    is_needed = (counts[:, np.count_nonzero(counts, axis=0) == 1] > 0).any(axis=1)
    folds = min(INNER_FOLDS, int(np.count_nonzero(~is_needed)))
    parts = np.full(len(counts), -1)
    if folds:
        parts[~is_needed] = pack(counts[~is_needed], np.ones(folds), rng)
    return parts[groups, None] == np.arange(folds)


def _fit_basis(sample: np.ndarray, gamma: float, rng: np.random.Generator) -> tuple[Basis, np.ndarray]:
    """From the features of some training tiles. Also gives the axes along which attention learns."""
    centre, scale = sample.mean(0), scale_of(sample).astype(np.float32)
    standard = standardised(sample, centre, scale)
    variances, axes = principal_axes(standard, _ATTENTION_AXES)
    variances = variances + 1e-4 * variances.mean() + 1e-12  # some are 0 where tiles are few or alike

    kernel_axes = axes[:, :KERNEL_AXES] * np.float32(np.sqrt(gamma / variances[:KERNEL_AXES].sum()))
    landmarks = rng.permutation(standard)[:_LANDMARKS] @ kernel_axes
    stretch = variances**-_WHITENING
    stretch *= _TILE_LENGTH / np.sqrt(variances @ stretch**2)
    return Basis(centre, scale, kernel_axes, landmarks), (axes * stretch).astype(np.float32)


def _fit_pooling(
    pooled: np.ndarray, width: int, labels: np.ndarray, weights: np.ndarray, recipe: Recipe
) -> tuple[list[Linear], np.ndarray]:
    """The experts of the last fit, each on all of `pooled`; and logits as (slides, fits, experts, classes)."""
    targets = np.eye(len(recipe.classes))[labels]
    ridges = [recipe.training.ridge * factor for factor in RIDGE_FACTORS]
    logits = []
    for fit_weights in weights.T:
        learns = fit_weights > 0
        experts, answers = [], []
        for pooling in POOLINGS:
            columns = columns_of(pooling, width)
            for model in fit_ridges(pooled[learns, columns], targets[learns], fit_weights[learns], ridges):
                weight = np.zeros((pooled.shape[1], targets.shape[1]))
                weight[columns] = model.weight
                experts.append(Linear(weight, model.bias))
                answers.append(model(pooled[:, columns]))
        logits.append(np.stack(answers, axis=1))
    return experts, np.stack(logits, axis=1)


def _blended(experts: Sequence[Linear], blend: np.ndarray, never: np.ndarray) -> Linear:
    """`never` says which classes the member has had no example of."""
    weight = np.tensordot(blend, [expert.weight for expert in experts], 1)
    return Linear(weight, np.where(never, NEVER, blend @ [expert.bias for expert in experts]))


def _kept_attention(fits: AttentionFits, axes: np.ndarray, blend: np.ndarray) -> Attention:
    return Attention(np.tensordot(axes, fits.weight[:, -1], 1), fits.bias[-1], blend)


def _shares(blend: np.ndarray, attending: int) -> dict[str, float]:
    """How much of the blend each kind of expert has."""
    parts = [blend[:attending].sum(), *blend[attending:].reshape(len(POOLINGS), -1).sum(1)]
    return {
        f"share_{name}": float(part / blend.sum()) for name, part in zip(("attention", *POOLINGS), parts, strict=True)
    }
