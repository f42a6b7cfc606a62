"""Every class of one segmented slide against its outlines, with the two measures that a pathologist reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raypath.annotations.diameters import largest_mm
from raypath.annotations.trace import trace_regions
from raypath.store.heatmaps import Heatmap


@dataclass(frozen=True)
class ClassAreas:
    """By class, after the background and outside ignored areas. `overlap_mm2` has the classes that both sides know."""

    true_mm2: Mapping[str, float]
    predicted_mm2: Mapping[str, float]
    overlap_mm2: Mapping[str, float]

    @classmethod
    def of(cls, confusion_mm2: np.ndarray, true: Sequence[str], predicted: Sequence[str]) -> "ClassAreas":
        """`true` names the rows of the confusion matrix, and `predicted` its columns."""
        true_mm2 = dict(zip(true[1:], confusion_mm2.sum(1)[1:].tolist(), strict=False))
        predicted_mm2 = dict(zip(predicted[1:], confusion_mm2.sum(0)[1:].tolist(), strict=False))
        shared = [name for name in true_mm2 if name in predicted_mm2]
        overlap_mm2 = {name: float(confusion_mm2[true.index(name), predicted.index(name)]) for name in shared}
        return cls(true_mm2, predicted_mm2, overlap_mm2)


@dataclass(frozen=True)
class Reported:
    """The target's share of the tumour, which is None without tumour; and the diameter of its largest region."""

    share_of_tumor: float | None
    largest_mm: float


@dataclass(frozen=True)
class ClassScores:
    """`areas` is None where only a diagnosis is known, which says nothing of the other classes."""

    areas: ClassAreas | None
    true: Reported
    predicted: Reported


def largest_in_heatmap(heatmap: Heatmap, cutoff: float) -> float:
    part = heatmap.cropped(cutoff)
    return largest_mm(trace_regions(part.mask(cutoff), part.origin, part.scale), heatmap.slide_mpp_xy)
