"""When a faster way to run a network counts as giving the same answers, in training and in prediction."""

from collections.abc import Sequence

import numpy as np

CHECKED_TILES = range(32, 257)  # on which a job compares fewer bits with fp32

_MOST_ERROR = 0.15  # cores that are this close are done again in fp32, so more would cost more than it saves
# In spreads of a feature, on average. Three times as much moved the default encoder's novelty by a tenth of its limit.
_MOST_FEATURE_ERROR = 0.03
# Every tile of a slide is to have a cosine of 0.995. The worst of a sample must be well within that.
_LEAST_COSINE = 0.9985
_MOST_BAG_ERROR = 0.1  # as a share of the distance between tiles: features that are all alike have any cosine
_ROUNDING = 1e-3  # as a share of the largest output: what another order of summing may change
_CUTOFFS = (0.25, 0.5, 0.75)
_LEAST_DICE = 0.995
_LEAST_CELLS = 100  # in a smaller mask, one cell that differs would already fail


def error_if_probabilities_agree(full: np.ndarray, fewer: np.ndarray) -> float | None:
    """From a classifier's probabilities in fp32 and with fewer bits: the most that they differ, or None if too much."""
    error = float(np.abs(fewer - full).max())
    return error if error <= _MOST_ERROR else None


def features_agree(full: np.ndarray, fewer: np.ndarray) -> bool:
    """Of the same tiles, in fp32 and with fewer bits. Heads standardise each feature, so a small one counts as much."""
    spread = full.std(0)
    varies = spread > 0
    if not varies.any():  # such tiles prove nothing
        return False
    errors = (fewer - full)[:, varies] / spread[varies]
    return bool(np.sqrt(np.mean(errors**2)) <= _MOST_FEATURE_ERROR)


def tiles_agree(full: np.ndarray, fewer: np.ndarray) -> bool:
    """As `features_agree`, for the features of slides, which are compared as whole vectors."""
    lengths = np.linalg.norm(full, axis=1) * np.linalg.norm(fewer, axis=1)
    cosines_are_high = (full * fewer).sum(1) >= _LEAST_COSINE * lengths
    is_small = np.linalg.norm(fewer - full) < _MOST_BAG_ERROR * np.linalg.norm(full - full.mean(0))
    return bool(cosines_are_high.all() and is_small)


def error_if_masks_agree(full: np.ndarray, fewer: np.ndarray) -> float | None:
    """From the target's probabilities in fp32 and with fewer bits: the most that they differ.

    None unless their masks are the same, at a low cut-off and at a high one. Empty masks prove nothing, and fail.
    """
    for cutoff in _CUTOFFS:
        expected, found = full >= cutoff, fewer >= cutoff
        both = np.count_nonzero(expected & found)
        total = np.count_nonzero(expected) + np.count_nonzero(found)
        if not total or 2 * both < _LEAST_DICE * total:
            return None
    return float(np.abs(full - fewer).max())


def holds_enough_target(probabilities: np.ndarray) -> bool:
    """Whether the check would be a fair one on the images for which a network gave these."""
    return bool(np.count_nonzero(probabilities >= max(_CUTOFFS)) >= _LEAST_CELLS)


def require_same_outputs(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    """Of two copies of a network in one precision. Raises ValueError."""
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=_ROUNDING * np.abs(theirs).max()):
            raise ValueError("The outputs differ from those of the network itself.")
