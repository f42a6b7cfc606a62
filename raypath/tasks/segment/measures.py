"""What is measured on one segmented slide."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from raypath.evaluation.identity import Identity
from raypath.store.heatmaps import Heatmap
from raypath.tasks.segment.class_scores import ClassScores
from raypath.tasks.segment.sizes import AREA_DECIMALS


class SizeFilter(StrEnum):
    """Whether only regions over `regions.min_area_mm2` count. The value ends the names of the scores."""

    ON = ""
    OFF = "_unfiltered"

    @property
    def position(self) -> int:
        """Along the middle axis of `SlideScores.detections`."""
        return 0 if self is SizeFilter.ON else 1


@dataclass(frozen=True)
class Peak:
    """The highest cut-off that leaves a region on a slide, with the size filter and without."""

    filtered: float
    unfiltered: float

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Peak":
        """0 for a validation slide, which is compared before it is judged."""
        return cls(row.get("score", 0.0), row.get("score_unfiltered", 0.0))

    @classmethod
    def in_heatmap(cls, heatmap: Heatmap, min_area_mm2: float) -> "Peak":
        return cls(heatmap.score(min_area_mm2), heatmap.score())

    def to_columns(self) -> dict[str, float]:
        return {"score": self.filtered, "score_unfiltered": self.unfiltered}

    def under(self, size_filter: SizeFilter) -> float:
        return self.filtered if size_filter is SizeFilter.ON else self.unfiltered


@dataclass(frozen=True)
class SlideScores:
    """One slide's result against its annotations. All but `peak` and `detections` are at the slide's own `cutoff`."""

    identity: Identity
    cutoff: float
    peak: Peak  # its score, for the ROC
    positive: bool  # the model's call
    annotations: int  # of the target
    true_mm2: float
    predicted_mm2: float
    overlap_mm2: float
    detections: np.ndarray  # as `overlap.detections` counts them, with the slide's own cut-off last
    member_peaks: Sequence[tuple[str, Peak]] = ()  # of each member alone, with its name
    model_fold: int | None = None  # whose members predicted it, if just one fold's did
    needs_review: bool | None = None
    reason: str | None = None
    lacks_outlines: bool = False  # it holds the target, by its diagnosis. Its areas and regions then count nowhere
    classes: ClassScores | None = None

    @classmethod
    def of_result(cls, row: Mapping[str, Any]) -> "SlideScores":
        """What a stored result says before any outline is compared with it: all that a positive diagnosis can score."""
        return cls(
            identity=Identity.of(row),
            cutoff=row["cutoff"],
            peak=Peak.of(row),
            positive=bool(row.get("positive")),
            annotations=0,
            true_mm2=0,
            predicted_mm2=0,
            overlap_mm2=0,
            detections=np.zeros((1, 2, 2), int),
            member_peaks=[(single["member"], Peak.of(single)) for single in row.get("singles") or ()],
            model_fold=row.get("model_fold"),
            needs_review=row.get("needs_review"),
            reason=row.get("reason"),
            lacks_outlines=True,
        )

    @property
    def has_target(self) -> bool:
        return self.annotations > 0 or self.lacks_outlines

    @property
    def is_called_right(self) -> bool:
        return self.positive == self.has_target

    @property
    def dice(self) -> float | None:
        return pooled_dice([self])

    def found(self, size_filter: SizeFilter) -> int:
        """How many annotations a region overlaps."""
        return int(self.detections[-1, size_filter.position, 0])

    def false_regions(self, size_filter: SizeFilter) -> int:
        """How many regions overlap no annotation."""
        return int(self.detections[-1, size_filter.position, 1])

    def missed(self, size_filter: SizeFilter) -> int:
        return self.annotations - self.found(size_filter)

    def to_row(self) -> dict[str, Any]:
        """Its columns of slides.csv. Regions are counted without the size filter."""
        by_slide = {
            **self.identity.patient_columns(),
            "model_fold": self.model_fold,
            "truth": self.has_target,
            "positive": self.positive,
            **self.peak.to_columns(),
            "cutoff": self.cutoff,
            "needs_review": self.needs_review,
            "reason": self.reason,
        }
        of_outlines = {
            "dice": self.dice,
            "true_mm2": round(self.true_mm2, AREA_DECIMALS),
            "predicted_mm2": round(self.predicted_mm2, AREA_DECIMALS),
            "overlap_mm2": round(self.overlap_mm2, AREA_DECIMALS),
            "annotations": self.annotations,
            "missed": self.missed(SizeFilter.OFF),
            "false_regions": self.false_regions(SizeFilter.OFF),
        }
        if self.classes:
            of_outlines |= {f"true_{name}": value for name, value in asdict(self.classes.true).items()}
            of_outlines |= {f"predicted_{name}": value for name, value in asdict(self.classes.predicted).items()}
        return by_slide | (dict.fromkeys(of_outlines) if self.lacks_outlines else of_outlines)


def with_outlines(slides: Sequence[SlideScores]) -> list[SlideScores]:
    """Those whose areas and regions can be scored."""
    return [slide for slide in slides if not slide.lacks_outlines]


def pooled_dice(slides: Sequence[SlideScores]) -> float | None:
    """The Dice coefficient of all their areas together. None if nothing is annotated or predicted."""
    overlap = sum(slide.overlap_mm2 for slide in slides)
    total = sum(slide.true_mm2 + slide.predicted_mm2 for slide in slides)
    return 2 * overlap / total if total else None
