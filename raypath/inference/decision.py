"""From the probabilities of a core's tiles to its class, by the rule of Nguyen et al. 2021."""

from typing import Any

import numpy as np

from raypath.recipes.schema import UNCERTAIN, Recipe


def decide(scores: np.ndarray, recipe: Recipe, expected: str | None = None) -> dict[str, Any]:
    """A core's result columns. `scores` has a row for each tile and a column for each class.

    BP counts the tiles that vote for a class, and PS is its mean probability. `predicted` has the most votes, with
    PS breaking a tie. `decision` is `uncertain` where neither tells classes apart, or the class is not `expected`.
    """
    classes, rule = recipe.classes, recipe.decision
    votes, means = np.bincount(scores.argmax(1), minlength=len(classes)), scores.mean(0)
    predicted = classes[max(range(len(classes)), key=lambda index: (votes[index], means[index]))]
    leaders = np.flatnonzero(votes >= votes.max() - rule.vote_margin)
    leaders = leaders[means[leaders] >= means[leaders].max() - rule.score_margin]
    decision, reasons = classes[leaders[0]], []
    if len(leaders) > 1:
        reasons.append(f"tie between {' and '.join(classes[index] for index in leaders)}")
    elif expected and expected != decision:
        reasons.append(f"expected {expected}")
    return {
        "predicted": predicted,
        "decision": UNCERTAIN if reasons else decision,
        "needs_review": bool(reasons),
        "reason": "; ".join(reasons),
        **{f"bp_{name}": int(number) for name, number in zip(classes, votes, strict=True)},
        **{f"ps_{name}": round(float(mean), 6) for name, mean in zip(classes, means, strict=True)},
        **{f"us_{name}": None for name in classes},
    }
