"""From what the members make of a core's tiles to its result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.recipes.schema import UNCERTAIN, Recipe
from raypath.store.flags import Reason, flag_columns


@dataclass(frozen=True)
class MemberScores:
    """The mean of some members on one core.

    `scores` is (draws, tiles, classes), with one draw without RTS. `learned` has the probabilities of the core as a
    whole, if the members learned to weigh a core's tiles.
    """

    scores: np.ndarray
    novelty: float = 0.0
    learned: np.ndarray | None = None


def decide(opinion: MemberScores, recipe: Recipe, sampled: bool, expected: str | None = None) -> dict[str, Any]:
    """BP, PS and US as Nguyen et al. 2021 define them, and the class that follows. US needs `sampled` draws.

    `predicted` never sees `expected`. `decision` is `uncertain` where classes tie, or the class is not `expected`.
    """
    classes, rule = recipe.classes, recipe.decision
    tiles = opinion.scores.mean(0)
    votes, means = np.bincount(tiles.argmax(1), minlength=len(classes)), tiles.mean(0)
    spreads = opinion.scores.var(0).mean(0) if sampled else None
    target = classes.index(recipe.target) if recipe.target else None
    whole = means
    if target is not None and rule.target_fraction and votes[target] >= rule.target_fraction * len(tiles):
        best, leaders = target, np.array([target])
        whole = tiles[tiles.argmax(1) == target].mean(0)
    elif opinion.learned is not None and rule.rule == "learned":
        whole = opinion.learned
        best, leaders = int(whole.argmax()), np.flatnonzero(whole >= whole.max() - rule.score_margin)
    else:
        best = max(range(len(classes)), key=lambda index: (votes[index], means[index]))
        leaders = np.flatnonzero(votes >= votes.max() - rule.vote_margin)
        leaders = leaders[means[leaders] >= means[leaders].max() - rule.score_margin]
        if spreads is not None:
            leaders = leaders[spreads[leaders] <= spreads[leaders].min() + rule.spread_margin]
    decision, reason = classes[leaders[0]], ""
    if len(leaders) > 1:
        reason = f"{Reason.TIE} {' and '.join(classes[index] for index in leaders)}"
    elif expected and expected != decision:
        reason = f"{Reason.EXPECTED} {expected}"
    return {
        "predicted": classes[best],
        "decision": UNCERTAIN if reason else decision,
        "reason": reason,
        "confidence": round(float(whole[best]), 6),
        **({f"{recipe.target}_fraction": round(votes[target] / len(tiles), 6)} if target is not None else {}),
        **{f"bp_{name}": int(votes[index]) for index, name in enumerate(classes)},
        **{f"ps_{name}": round(float(means[index]), 6) for index, name in enumerate(classes)},
        **{f"us_{name}": None if spreads is None else round(float(spreads[at]), 6) for at, name in enumerate(classes)},
    }


def is_settled(opinion: MemberScores, recipe: Recipe, lead: float, unanimous: bool = False) -> bool:
    """Whether the core's class would stand even if each tile whose class leads by less than `lead` voted otherwise.

    With `unanimous`, a tile's class must lead by that much in each draw.
    """
    rule, tiles = recipe.decision, opinion.scores.mean(0)
    views, best = opinion.scores if unanimous else tiles[None], np.eye(tiles.shape[1], dtype=bool)[tiles.argmax(1)]
    sure = (views[:, best] - np.where(best, -np.inf, views).max(2)).min(0) >= lead
    if rule.target_fraction and not sure.all():
        return False
    if opinion.learned is not None and rule.rule == "learned":
        return bool(np.ptp(np.sort(opinion.learned)[-2:]) >= 2 * lead and (sure.all() or len(views) == 1))
    votes = np.bincount(tiles.argmax(1)[sure], minlength=len(recipe.classes))
    if sure.all() and len(tied := tiles.mean(0)[votes == votes.max()]) > 1:  # their mean probabilities decide
        return bool(np.ptp(np.sort(tied)[-2:]) >= lead + rule.score_margin)
    return bool(np.ptp(np.sort(votes)[-2:]) > np.count_nonzero(~sure) + rule.vote_margin)


def flag(
    result: dict[str, Any], recipe: Recipe, novelty: float, sharpness: float | None, tissue: float
) -> dict[str, Any]:
    """Add the reasons to have a person look, which change neither class. `sharpness` is 1 at the training floor."""
    limits = recipe.review
    checks = {
        Reason.UNLIKE: novelty > limits.max_novelty,
        Reason.BLURRED: sharpness is not None and sharpness < limits.min_sharpness and tissue >= limits.min_tissue,
        Reason.NEARLY_EMPTY: tissue < limits.min_tissue,
        Reason.LOW_CONFIDENCE: result["confidence"] < limits.min_confidence,
    }
    reasons = [result["reason"], *(reason for reason, holds in checks.items() if holds)]
    return result | flag_columns(reasons) | {"novelty": round(novelty, 3)}
