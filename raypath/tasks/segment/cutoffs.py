"""A segmenter's cut-offs, chosen on validation slides."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from raypath.annotations.base import IGNORE
from raypath.models.exposure import HELD_OUT, UNKNOWN
from raypath.store.heatmaps import FULL, Heatmap
from raypath.store.schemas import HEATMAP_COLUMNS, TALLIES

TALLIED = pa.schema([*TALLIES, *HEATMAP_COLUMNS, ("heatmap", pa.binary())])
BINS = 200  # of probability, from 0 to 1
SENSITIVITIES = {"sensitivity_highest": 1.0, "sensitivity_95": 0.95, "sensitivity_85": 0.85}
_DEFAULT_CUTOFF = 0.5
_DICE_TOLERANCE = 0.001  # cut-offs within this of the best Dice count as equally good
# Another cut-off replaces the default only if it gains so many standard errors of Dice. More than the usual 2, since it
# is the best of many, and a patient's slides are alike.
_CLEAR_GAIN_ERRORS = 3
_LARGE_GAIN = 0.03  # of Dice. This much is taken however few slides show it, as they will with a rare target
_NOVELTY_QUANTILE = 0.98
_NOVELTY_ROOM = 1.25  # over the median, since a few slides understate how slides vary
_ROBUST_NOVELTY_ROOM = 1.12  # the same on a robust model's scale, which is about the square root of that one
_ROUNDING = 1e-9  # so that 95% of 20 regions is 19, and not just over


@dataclass(frozen=True)
class Tally:
    """What one validation slide says about cut-offs."""

    fold: int
    inside: Sequence[float]  # the µm² of the target in each bin of probability
    outside: Sequence[float]  # and those of the other classes
    peaks: Sequence[float]  # the highest probability in each of the target's regions
    novelty: float | None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Tally":
        """From a stored row of TALLIED."""
        return cls(row["fold"], row["inside"], row["outside"], row["peaks"], row.get("novelty"))


def tally(heatmap: Heatmap, labels: np.ndarray, target: int) -> dict[str, Any]:
    """A slide's columns of TALLIED. `labels` has the class of each cell.

    The heatmap comes along, to be scored once the cut-offs are chosen.
    """
    is_target = labels == target
    is_other = ~is_target & (labels != IGNORE)
    bins = (heatmap.values * np.float32(BINS / (FULL + 1))).astype(np.uint8)
    inside = np.bincount(bins[is_target], minlength=BINS) * heatmap.mpp**2
    outside = np.bincount(bins[is_other], minlength=BINS) * heatmap.mpp**2

    numbers, areas = replace(heatmap, values=is_target.astype(np.uint16)).regions(0)
    peaks = np.zeros(len(areas), np.uint16)
    np.maximum.at(peaks, numbers[is_target] - 1, heatmap.values[is_target])

    place = dict(zip(HEATMAP_COLUMNS.names, (*heatmap.origin, *heatmap.scale, heatmap.mpp), strict=True))
    return {
        "inside": inside.tolist(),
        "outside": outside.tolist(),
        "peaks": (peaks / FULL).tolist(),
        **place,
        "heatmap": heatmap.png(),
    }


def tallied_heatmap(row: Mapping[str, Any]) -> Heatmap:
    """The heatmap that `tally` put into a row."""
    values = np.asarray(cv2.imdecode(np.frombuffer(row["heatmap"], np.uint8), cv2.IMREAD_UNCHANGED))
    return Heatmap.placed(values, row)


def choose_cutoffs(rows: Sequence[Mapping[str, Any]], folds: int, is_robust: bool = False) -> dict[str, Any]:
    """The `cutoffs` of bundle.json, from rows of TALLIED. A robust model has learned from another scanner's views.

    They are chosen over all folds; and for each fold from its own validation slides, so that its test slides have no
    say.
    """
    slides = [Tally.of(row) for row in rows]
    by_fold: list[list[Tally]] = [[] for _ in range(folds)]
    for slide in slides:
        by_fold[slide.fold].append(slide)
    return {
        "dice": _best_cutoff(slides),
        "novelty": _novelty_limit(slides, _ROBUST_NOVELTY_ROOM if is_robust else _NOVELTY_ROOM),
        "folds": [_best_cutoff(of_fold) for of_fold in by_fold],
        "fold_sensitivities": [_at_sensitivities(of_fold) for of_fold in by_fold],
        **_at_sensitivities(slides),
    }


def for_folds(cutoffs: Mapping[str, Any], folds: int) -> dict[str, Any]:
    """The same for a model of so many folds. Past the last fold that has its own, they begin again."""
    by_fold = {name: cutoffs[name] for name in ("folds", "fold_sensitivities") if name in cutoffs}
    return {**cutoffs, **{name: list(islice(cycle(values), folds)) for name, values in by_fold.items()}}


def dice_at(rows: Sequence[Mapping[str, Any]], cutoff: float) -> float:
    """The pooled Dice of rows of TALLIED, at the edge of a bin nearest to the cut-off."""
    dice, _ = _dice_by_bin([Tally.of(row) for row in rows])
    return float(dice[round(cutoff * BINS)])


def sensitivity_cutoffs(cutoffs: Mapping[str, Any], slide: Mapping[str, Any] | None = None) -> dict[str, float]:
    """Those of a model's `cutoffs` that were chosen for a sensitivity, by name.

    A `slide` that one fold held out has helped to choose another fold's, so it gets only those of its own fold.
    """
    if slide and (slide["exposure"] == HELD_OUT or (slide["exposure"] == UNKNOWN and slide["model_fold"])):
        by_fold = dict(enumerate(cutoffs.get("fold_sensitivities", ()), 1))
        cutoffs = by_fold.get(slide["model_fold"], {})
    return {name: cutoffs[name] for name in SENSITIVITIES if cutoffs.get(name) is not None}


def _dice_by_bin(slides: Sequence[Tally]) -> tuple[np.ndarray, np.ndarray]:
    """The pooled Dice with the cut-off at each bin's lower edge; and each slide's pull on it, as (slide, bin)."""

    def from_each_bin_up(areas: Sequence[Sequence[float]]) -> np.ndarray:
        return np.array(areas)[:, ::-1].cumsum(1)[:, ::-1]

    true_positive = from_each_bin_up([slide.inside for slide in slides])
    false_positive = from_each_bin_up([slide.outside for slide in slides])
    annotated = true_positive[:, :1]
    overlaps, sizes = 2 * true_positive, true_positive + false_positive + annotated
    total_size = np.maximum(sizes.sum(0), 1)
    dice = overlaps.sum(0) / total_size
    return dice, (overlaps - dice * sizes) / total_size


def _best_cutoff(slides: Sequence[Tally]) -> float:
    """The default, unless the middle of the cut-offs with nearly the best pooled Dice is clearly better."""
    dice, pulls = _dice_by_bin(slides)
    usable = dice[1:]  # a cut-off of 0 would call everything
    if not usable.any():
        return _DEFAULT_CUTOFF
    good_bins = np.flatnonzero(usable >= usable.max() - _DICE_TOLERANCE) + 1
    best, default = good_bins[len(good_bins) // 2], round(_DEFAULT_CUTOFF * BINS)
    standard_error = np.linalg.norm(pulls[:, best] - pulls[:, default])  # of the gain, by the delta method
    least_gain = np.clip(_CLEAR_GAIN_ERRORS * standard_error, _DICE_TOLERANCE, _LARGE_GAIN)
    return float(best / BINS) if dice[best] - dice[default] > least_gain else _DEFAULT_CUTOFF


def _novelty_limit(slides: Sequence[Tally], room: float) -> float:
    """The novelty over which a slide is unlike the training data.

    Whole slides set it, since the median of many patches stays far below what a single usual patch may reach.
    """
    novelties = [slide.novelty for slide in slides if slide.novelty]
    if not novelties:
        return 1.0
    return float(max(np.quantile(novelties, _NOVELTY_QUANTILE), room * np.median(novelties)))


def _at_sensitivities(slides: Sequence[Tally]) -> dict[str, float | None]:
    """For each of SENSITIVITIES, the highest cut-off that finds that share of the regions, or all that can be found."""
    peaks = np.sort([peak for slide in slides for peak in slide.peaks])[::-1]
    findable = peaks[peaks > 0]
    if not len(findable):
        return dict.fromkeys(SENSITIVITIES)
    cutoffs: dict[str, float | None] = {}
    for name, share in SENSITIVITIES.items():
        wanted = math.ceil(share * len(peaks) - _ROUNDING)
        cutoffs[name] = float(findable[min(wanted, len(findable)) - 1])
    return cutoffs
