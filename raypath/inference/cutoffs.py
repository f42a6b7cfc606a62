"""A segmenter's cut-offs, chosen on validation slides."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.store.heatmaps import FULL, Heatmap

BINS = 200
SENSITIVITIES = {"sensitivity_highest": 1.0, "sensitivity_95": 0.95, "sensitivity_85": 0.85}
_UNKNOWN = 0.5
_AS_GOOD = 0.001
_USUAL_SHARE = 0.98
_NOVELTY_ROOM = 1.25  # over the median, since a few slides understate how slides vary


def tally(heatmap: Heatmap, labels: np.ndarray, target: int) -> dict[str, list[float]]:
    """The µm² of the target and of other classes by probability, and the peak in each of the target's regions."""
    true, bins = labels == target, (heatmap.values * np.float32(BINS / (FULL + 1))).astype(np.uint8)
    numbers, areas = Heatmap(true.astype(np.uint16), heatmap.origin, heatmap.scale, heatmap.mpp).regions(0)
    peaks = np.zeros(len(areas), np.uint16)
    np.maximum.at(peaks, numbers[true] - 1, heatmap.values[true])
    sides = (true, ~true & (labels != IGNORE))
    counts = ((np.bincount(bins[cells], minlength=BINS) * heatmap.mpp**2).tolist() for cells in sides)
    return dict(zip(("inside", "outside", "peaks"), (*counts, (peaks / FULL).tolist()), strict=True))


def _dices(tallies: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Pooled, at the lower edge of each bin."""
    inside, outside = (np.sum([one[key] for one in tallies], 0)[::-1].cumsum()[::-1] for key in ("inside", "outside"))
    return 2 * inside / np.maximum(inside + outside + inside[0], 1)


def dice_at(tallies: Sequence[Mapping[str, Any]], cutoff: float) -> float:
    return float(_dices(tallies)[round(cutoff * BINS)])


def best_cutoff(tallies: Sequence[Mapping[str, Any]]) -> float:
    """The middle one of those with nearly the best pooled Dice; 0.5 where none finds any of the target."""
    dice = _dices(tallies)[1:]
    good = np.flatnonzero(dice >= dice.max() - _AS_GOOD) + 1
    return float(good[len(good) // 2] / BINS) if dice.any() else _UNKNOWN


def _novelty_limit(tallies: Sequence[Mapping[str, Any]]) -> float:
    """Set by whole slides: the median of many patches stays far below what a single usual patch may reach."""
    values = [one["novelty"] for one in tallies if one.get("novelty")]
    return float(max(np.quantile(values, _USUAL_SHARE), _NOVELTY_ROOM * np.median(values))) if values else 1.0


def choose_cutoffs(tallies: Sequence[Mapping[str, Any]], folds: int) -> dict[str, Any]:
    """Over all folds; and for each fold from its own validation slides, so that its test slides have no say."""
    peaks = np.sort([peak for one in tallies for peak in one["peaks"]])[::-1]
    found = peaks[peaks > 0]
    return {
        "dice": best_cutoff(tallies),
        "novelty": _novelty_limit(tallies),
        "folds": [best_cutoff([one for one in tallies if one["fold"] == fold]) for fold in range(folds)],
        **{
            name: float(found[min(len(found), int(np.ceil(share * len(peaks) - 1e-9))) - 1]) if len(found) else None
            for name, share in SENSITIVITIES.items()
        },
    }
