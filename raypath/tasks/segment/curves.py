"""The free-response ROC (FROC) of annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raypath.tasks.segment.measures import SizeFilter, SlideScores
from raypath.tasks.segment.overlap import CUTOFFS

FALSE_PER_SLIDE = (0.25, 0.5, 1, 2, 4, 8)  # the rates at which sensitivity is read off the FROC


@dataclass(frozen=True)
class FrocPoint:
    cutoff: float
    sensitivity: float | None  # None if nothing is annotated
    false_positives_per_slide: float


def froc(slides: Sequence[SlideScores], size_filter: SizeFilter, cutoffs: Sequence[float] = CUTOFFS) -> list[FrocPoint]:
    """A point for each of the ascending `cutoffs` that the slides were compared at, the highest first."""
    if not slides:
        return []
    annotations = sum(slide.annotations for slide in slides)
    counts = np.sum([slide.detections[:-1, size_filter.position] for slide in slides], axis=0)
    points = []
    for cutoff, (found, false) in zip(cutoffs, counts.tolist(), strict=True):
        sensitivity = found / annotations if annotations else None
        points.append(FrocPoint(cutoff, sensitivity, false / len(slides)))
    return points[::-1]


def froc_line(points: Sequence[FrocPoint]) -> tuple[np.ndarray, np.ndarray]:
    """False regions per slide, and sensitivity, as the cut-off falls.

    False regions merge as they grow. That must not count as fewer errors, so their number never falls along the line.
    """
    false_per_slide = [0, *(point.false_positives_per_slide for point in points)]
    sensitivities = [0, *(point.sensitivity for point in points)]
    return np.maximum.accumulate(false_per_slide), np.array(sensitivities)


def froc_sensitivities(points: Sequence[FrocPoint]) -> dict[str, float]:
    """For each of FALSE_PER_SLIDE, the best sensitivity with no more false regions than that."""
    false_per_slide, sensitivities = froc_line(points)
    return {f"{most:g}": float(sensitivities[false_per_slide <= most].max()) for most in FALSE_PER_SLIDE}
