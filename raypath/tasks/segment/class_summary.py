"""Over many slides: the Dice of each class, and how shares of tumour and diameters agree with the outlines'."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from raypath.evaluation.agreement import Estimates, estimate, icc, limits_of_agreement
from raypath.evaluation.identity import Identity
from raypath.evaluation.statistics import group_numbers
from raypath.tasks.segment.class_scores import ClassAreas
from raypath.tasks.segment.measures import SlideScores

_Reading = tuple[Identity, float, float]  # a slide, its true value and its predicted one


@dataclass(frozen=True)
class ClassTotals:
    """`dice` is None for a class that no slide has an outline of, since it may never have been looked for."""

    dice: float | None
    true_mm2: float
    predicted_mm2: float


@dataclass(frozen=True)
class MeasureAgreement:
    """One measure of each of some slides, from their outlines and from the model."""

    true: np.ndarray
    predicted: np.ndarray
    estimates: Estimates

    @classmethod
    def of(cls, readings: Sequence[_Reading]) -> "MeasureAgreement":
        slides, *sides = zip(*readings, strict=True)
        true, predicted = np.array(sides, float)
        groups = group_numbers(slides)
        statistics = icc(np.column_stack([true, predicted]), groups), limits_of_agreement(predicted - true, groups)
        return cls(true, predicted, estimate(groups, *statistics))

    @property
    def figures(self) -> dict[str, Any]:
        errors = np.abs(self.predicted - self.true)
        return {
            "slides": len(errors),
            "mean_absolute_error": float(errors.mean()),
            "largest_error": float(errors.max()),
            **{str(name): value for name, value in self.estimates.values.items()},
        }


@dataclass(frozen=True)
class ClassSummary:
    """`agreements` has `share_of_tumor` and `largest_mm`, where any slide can be compared."""

    classes: Mapping[str, ClassTotals]
    agreements: Mapping[str, MeasureAgreement]

    @classmethod
    def of(cls, slides: Sequence[SlideScores]) -> "ClassSummary":
        areas = [slide.classes.areas for slide in slides if slide.classes and slide.classes.areas]
        names = dict.fromkeys(name for of_slide in areas for name in of_slide.overlap_mm2)
        readings = {"share_of_tumor": _shares(slides), "largest_mm": _diameters(slides)}
        return cls(
            {name: _totals(name, areas) for name in names},
            {measure: MeasureAgreement.of(of_slides) for measure, of_slides in readings.items() if of_slides},
        )

    def to_json(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"classes": {name: asdict(totals) for name, totals in self.classes.items()}}
        for measure, agreement in self.agreements.items():
            metrics[measure] = agreement.figures | {"intervals": agreement.estimates.intervals.to_json()}
        return metrics


def _totals(name: str, slides: Sequence[ClassAreas]) -> ClassTotals:
    known = [slide for slide in slides if name in slide.overlap_mm2]
    true_mm2 = sum(slide.true_mm2[name] for slide in known)
    predicted_mm2 = sum(slide.predicted_mm2[name] for slide in known)
    overlap_mm2 = sum(slide.overlap_mm2[name] for slide in known)
    return ClassTotals(2 * overlap_mm2 / (true_mm2 + predicted_mm2) if true_mm2 else None, true_mm2, predicted_mm2)


def _shares(slides: Sequence[SlideScores]) -> list[_Reading]:
    """Of the slides with outlined tumour. Where the model found none, it has missed all of the target."""
    readings = []
    for slide in slides:
        if slide.classes and slide.classes.true.share_of_tumor is not None:
            predicted = slide.classes.predicted.share_of_tumor or 0.0
            readings.append((slide.identity, slide.classes.true.share_of_tumor, predicted))
    only_the_target_is_outlined = all(true == 1 for _, true, _ in readings)
    return [] if only_the_target_is_outlined else readings


def _diameters(slides: Sequence[SlideScores]) -> list[_Reading]:
    """Of the slides where either side has a region. All the others agree at 0, and would flatter the model."""
    readings = []
    for slide in slides:
        if slide.classes and (slide.classes.true.largest_mm or slide.classes.predicted.largest_mm):
            readings.append((slide.identity, slide.classes.true.largest_mm, slide.classes.predicted.largest_mm))
    return readings
