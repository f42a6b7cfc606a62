"""From what the members make of a core's tiles to its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.models.focus import is_robust
from raypath.recipes.schema import UNCERTAIN, Recipe
from raypath.store.flags import Reason, flag_columns

_DIGITS = 6


@dataclass(frozen=True)
class MemberScores:
    """The mean of some members on one core.

    `scores` is (draws, tiles, classes), with one draw without RTS. `learned` has the probabilities of the core as a
    whole, if the members learned to weigh a core's tiles.
    """

    scores: np.ndarray
    novelty: float = 0.0
    learned: np.ndarray | None = None


@dataclass(frozen=True)
class Decision:
    """A core's class. `doubt` says why its `decision` is `uncertain`, and is empty otherwise.

    For each class, `votes`, `means` and `spreads` are the BP, PS and US of Nguyen et al. 2021. US needs RTS.
    """

    predicted: str
    decision: str
    doubt: str
    confidence: float
    votes: np.ndarray
    means: np.ndarray
    spreads: np.ndarray | None


@dataclass(frozen=True)
class CoreResult:
    """`flags` are further reasons to have a person look, which change neither class."""

    decision: Decision
    flags: Sequence[Reason] = ()
    novelty: float = 0.0
    members: int = 1
    draws: int = 0

    def columns(self, recipe: Recipe) -> dict[str, Any]:
        """As cores.csv holds it."""
        decision = self.decision
        votes, means = decision.votes.tolist(), decision.means.tolist()
        spreads = None if decision.spreads is None else decision.spreads.tolist()
        row = {"predicted": decision.predicted, "decision": decision.decision, "confidence": decision.confidence}
        row |= flag_columns([decision.doubt, *self.flags])
        if recipe.target:
            row[f"{recipe.target}_fraction"] = round(votes[recipe.target_index] / sum(votes), _DIGITS)
        for index, name in enumerate(recipe.classes):
            row[f"bp_{name}"] = votes[index]
            row[f"ps_{name}"] = round(means[index], _DIGITS)
            row[f"us_{name}"] = None if spreads is None else round(spreads[index], _DIGITS)
        return row | {"novelty": round(self.novelty, 3), "members": self.members, "draws": self.draws}


def decide(opinion: MemberScores, recipe: Recipe, sampled: bool, expected: str | None = None) -> Decision:
    """`sampled` says that the draws are of RTS. The predicted class never depends on the `expected` one."""
    classes, rule = recipe.classes, recipe.decision
    tiles = opinion.scores.mean(0)
    class_of_tile = tiles.argmax(1)
    votes = np.bincount(class_of_tile, minlength=len(classes))
    means = tiles.mean(0)
    spreads = opinion.scores.var(0).mean(0) if sampled else None

    if recipe.target and rule.target_fraction and votes[recipe.target_index] >= rule.target_fraction * len(tiles):
        best = recipe.target_index
        leaders = np.array([best])
        probabilities = tiles[class_of_tile == best].mean(0)
    elif opinion.learned is not None and rule.rule == "learned":
        probabilities = opinion.learned
        best = int(probabilities.argmax())
        leaders = np.flatnonzero(probabilities >= probabilities[best] - rule.score_margin)
    else:
        probabilities = means
        best = max(range(len(classes)), key=lambda index: (votes[index], means[index]))
        leaders = _leaders_of_vote(votes, means, spreads, recipe)

    leader, doubt = classes[leaders[0]], ""
    if len(leaders) > 1:
        doubt = f"{Reason.TIE} {' and '.join(classes[index] for index in leaders)}"
    elif expected and expected != leader:
        doubt = f"{Reason.EXPECTED} {expected}"
    confidence = round(float(probabilities[best]), _DIGITS)
    return Decision(classes[best], UNCERTAIN if doubt else leader, doubt, confidence, votes, means, spreads)


def _leaders_of_vote(votes: np.ndarray, means: np.ndarray, spreads: np.ndarray | None, recipe: Recipe) -> np.ndarray:
    """The classes with the most votes; of those, the ones with the highest mean; and of those, the steadiest."""
    rule = recipe.decision
    leaders = np.flatnonzero(votes >= votes.max() - rule.vote_margin)
    leaders = leaders[means[leaders] >= means[leaders].max() - rule.score_margin]
    if spreads is None:
        return leaders
    return leaders[spreads[leaders] <= spreads[leaders].min() + rule.spread_margin]


def is_settled(opinion: MemberScores, recipe: Recipe, lead: float, unanimous: bool = False) -> bool:
    """Whether the core's class would stand even if each tile whose class leads by less than `lead` voted otherwise.

    With `unanimous`, a tile's class must lead by that much in each draw.
    """
    rule = recipe.decision
    tiles = opinion.scores.mean(0)
    class_of_tile = tiles.argmax(1)
    is_own_class = np.eye(tiles.shape[1], dtype=bool)[class_of_tile]
    views = opinion.scores if unanimous else tiles[None]
    runners_up = np.where(is_own_class, -np.inf, views).max(2)
    is_sure = (views[:, is_own_class] - runners_up).min(0) >= lead
    if rule.target_fraction and not is_sure.all():
        return False
    if opinion.learned is not None and rule.rule == "learned":
        draws_agree = is_sure.all() or len(views) == 1
        return bool(draws_agree and _lead_of_first(opinion.learned) >= 2 * lead)
    sure_votes = np.bincount(class_of_tile[is_sure], minlength=len(recipe.classes))
    means_of_tied = tiles.mean(0)[sure_votes == sure_votes.max()]
    if is_sure.all() and len(means_of_tied) > 1:
        return _lead_of_first(means_of_tied) >= lead + rule.score_margin
    return bool(_lead_of_first(sure_votes) > np.count_nonzero(~is_sure) + rule.vote_margin)


def _lead_of_first(values: np.ndarray) -> float:
    second, first = sorted(values.tolist())[-2:]
    return first - second


def flags(
    recipe: Recipe, confidence: float, novelty: float, sharpness: float | None, tissue: float, predicted: str = ""
) -> list[Reason]:
    """`sharpness` is relative, and `tissue` is the core's share of tissue."""
    limits = recipe.review
    is_empty = tissue < limits.min_tissue
    is_unlike = novelty > limits.max_novelty
    # A model that was taught that glass is background is right to say so.
    is_known_glass = is_robust(recipe) and predicted == recipe.background and not is_unlike
    checks = {
        Reason.UNLIKE: is_unlike,
        Reason.BLURRED: sharpness is not None and sharpness < limits.min_sharpness and not is_empty,
        Reason.NEARLY_EMPTY: is_empty and not is_known_glass,
        Reason.LOW_CONFIDENCE: confidence < limits.min_confidence,
    }
    return [reason for reason, holds in checks.items() if holds]
