"""A segmenter's cut-offs, chosen on validation slides."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from raypath.annotations.base import IGNORE
from raypath.models.exposure import HELD_OUT
from raypath.store.heatmaps import FULL, Heatmap
from raypath.store.schemas import HEATMAP_COLUMNS, TALLIES

TALLIED = pa.schema([*TALLIES, *HEATMAP_COLUMNS, ("heatmap", pa.binary())])
BINS = 200
SENSITIVITIES = {"sensitivity_highest": 1.0, "sensitivity_95": 0.95, "sensitivity_85": 0.85}
_UNKNOWN = 0.5
_AS_GOOD = 0.001
_USUAL_SHARE = 0.98
_NOVELTY_ROOM = 1.25  # over the median, since a few slides understate how slides vary


def tally(heatmap: Heatmap, labels: np.ndarray, target: int) -> dict[str, Any]:
    """The µm² of the target and of other classes by probability, and the peak in each of the target's regions.

    The heatmap comes along, to be scored once the cut-offs are chosen.
    """
    true, bins = labels == target, (heatmap.values * np.float32(BINS / (FULL + 1))).astype(np.uint8)
    numbers, areas = Heatmap(true.astype(np.uint16), heatmap.origin, heatmap.scale, heatmap.mpp).regions(0)
    peaks = np.zeros(len(areas), np.uint16)
    np.maximum.at(peaks, numbers[true] - 1, heatmap.values[true])
    sides = (true, ~true & (labels != IGNORE))
    counts = ((np.bincount(bins[cells], minlength=BINS) * heatmap.mpp**2).tolist() for cells in sides)
    counted = dict(zip(("inside", "outside", "peaks"), (*counts, (peaks / FULL).tolist()), strict=True))
    place = dict(zip(HEATMAP_COLUMNS.names, (*heatmap.origin, *heatmap.scale, heatmap.mpp), strict=True))
    return counted | place | {"heatmap": heatmap.png()}


def tallied_heatmap(row: Mapping[str, Any]) -> Heatmap:
    origin, scale = (row["x"], row["y"]), (row["scale_x"], row["scale_y"])
    values = np.asarray(cv2.imdecode(np.frombuffer(row["heatmap"], np.uint8), cv2.IMREAD_UNCHANGED))
    return Heatmap(values, origin, scale, row["cell_um"])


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


def _at_sensitivities(tallies: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    peaks = np.sort([peak for one in tallies for peak in one["peaks"]])[::-1]
    found = peaks[peaks > 0]
    return {
        name: float(found[min(len(found), int(np.ceil(share * len(peaks) - 1e-9))) - 1]) if len(found) else None
        for name, share in SENSITIVITIES.items()
    }


def choose_cutoffs(tallies: Sequence[Mapping[str, Any]], folds: int) -> dict[str, Any]:
    """Over all folds; and for each fold from its own validation slides, so that its test slides have no say."""
    by_fold = [[one for one in tallies if one["fold"] == fold] for fold in range(folds)]
    return {
        "dice": best_cutoff(tallies),
        "novelty": _novelty_limit(tallies),
        "folds": [best_cutoff(own) for own in by_fold],
        "fold_sensitivities": [_at_sensitivities(own) for own in by_fold],
        **_at_sensitivities(tallies),
    }


def sensitivity_cutoffs(cutoffs: Mapping[str, Any], slide: Mapping[str, Any] | None = None) -> dict[str, float]:
    """Those that a model has. A `slide` that one fold held out has validated another, so it gets its own fold's."""
    if slide and slide["exposure"] == HELD_OUT:
        by_fold = dict(enumerate(cutoffs.get("fold_sensitivities", ()), 1))
        cutoffs = by_fold.get(slide["model_fold"], {})
    return {name: cutoffs[name] for name in SENSITIVITIES if cutoffs.get(name) is not None}
