"""An adapted segmenter against the model that it started from, on patients that neither has seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raypath.evaluation.statistics import Intervals, ScoreName, bootstrap, defined, group_numbers, ratio
from raypath.models.bundle import Bundle
from raypath.reports.comparison import interval_text, with_interval
from raypath.reports.page import Section
from raypath.tasks.segment.cutoffs import for_folds
from raypath.tasks.segment.measures import SlideScores
from raypath.words import count

_TITLES = {"dice": "Dice", "false_mm2": "falsely outlined, mm²", "missed_mm2": "missed, mm²"}
_FEWEST_PATIENTS = 5  # fewer could all change one way by chance, more often than once in 20
_HEADING = "Before and after"


@dataclass(frozen=True)
class Comparison:
    """`before` and `after` are by the names in `_TITLES`. `intervals` are of the changes, paired by patient."""

    slides: int
    before: dict[str, float | None]
    after: dict[str, float | None]
    intervals: Intervals

    def change(self, name: str) -> float | None:
        before, after = self.before[name], self.after[name]
        return None if before is None or after is None else after - before

    def to_json(self) -> dict[str, Any]:
        return {
            "slides": self.slides,
            "patients": self.intervals.groups,
            "before": self.before,
            "after": self.after,
            "change": {name: self.change(name) for name in _TITLES},
            "intervals": self.intervals.headline(),
        }


def before_adapting(parent: Bundle, adapted: Bundle) -> Bundle:
    """The parent, made to judge each patient with those members that the adapted model's judges started from.

    All its members together would be an ensemble against one fold's networks, and win for that alone.
    """
    folds = len(adapted.seen.trained)
    members = [
        replace(member, fold=fold)
        for fold in range(folds)
        for member in parent.members
        if member.fold == parent.seen.parent_fold(fold)
    ]
    return replace(parent, members=members, seen=adapted.seen, cutoffs=for_folds(parent.cutoffs, folds))


def compare(before: Sequence[SlideScores], after: Sequence[SlideScores]) -> Comparison | None:
    """Over the slides that both have. None if there are none."""
    earlier = {slide.identity.slide_id: slide for slide in before}
    after = [slide for slide in after if slide.identity.slide_id in earlier]
    before = [earlier[slide.identity.slide_id] for slide in after]
    if not after:
        return None
    groups = group_numbers(slide.identity for slide in after)

    def changes(times_taken: np.ndarray) -> dict[ScoreName, np.ndarray]:
        old, new = (_scores(slides, times_taken[:, groups]) for slides in (before, after))
        return {name: new[name] - old[name] for name in _TITLES}

    intervals = bootstrap(groups, changes)
    if intervals.groups < _FEWEST_PATIENTS:
        intervals = replace(intervals, bounds={})
    return Comparison(len(after), _point_scores(before), _point_scores(after), intervals)


def _scores(slides: Sequence[SlideScores], weights: np.ndarray) -> dict[str, np.ndarray]:
    """For each row of `weights`, which says how often each slide counts. Without any target there is no Dice."""
    areas = np.array([(slide.true_mm2, slide.predicted_mm2, slide.overlap_mm2) for slide in slides])
    true, predicted, overlap = (weights @ areas).T
    dice = ratio(2 * overlap, (true + predicted) * (true > 0))
    return {"dice": dice, "false_mm2": predicted - overlap, "missed_mm2": true - overlap}


def _point_scores(slides: Sequence[SlideScores]) -> dict[str, float | None]:
    scores = _scores(slides, np.ones((1, len(slides))))
    return {name: defined(value) for name, (value,) in scores.items()}


def comparison_words(comparison: Comparison, has_corrections: bool = False) -> str:
    """For the headline. Where no target is outlined, as among rejected regions, the false area is compared."""
    name = "false_mm2" if comparison.change("dice") is None else "dice"
    what = "Dice" if name == "dice" else "the falsely outlined area in mm²"
    change, patients = comparison.change(name), comparison.intervals.groups
    assert change is not None
    finding = (
        f"Against the first model, {what} went from {comparison.before[name]:.3f} to {comparison.after[name]:.3f}, "
        f"a change of {with_interval(change, comparison.intervals, name)}"
    )
    if has_corrections:
        return (
            f"{finding}. That cannot show which model is better: what a reviewer accepts is the first model's own "
            "outline. Evaluate both on slides that were outlined without a model."
        )
    interval = comparison.intervals.of(name)
    if interval is None:
        return f"{finding}, but {count(patients, 'patient')} cannot show which model is better."
    if interval.low <= 0 <= interval.high:
        return f"{finding}: that does not show which model is better."
    is_better = change > 0 if name == "dice" else change < 0
    return f"{finding}: on these patients the new model is {'better' if is_better else 'WORSE'}."


def comparison_section(comparison: Comparison, has_corrections: bool) -> Section:
    rows = [
        {
            "score": title,
            "first model": comparison.before[name],
            "new model": comparison.after[name],
            "change": comparison.change(name),
            "95% interval": interval_text(comparison.intervals, name),
        }
        for name, title in _TITLES.items()
    ]
    text = (
        f"On {count(comparison.slides, 'slide')} of {count(comparison.intervals.groups, 'patient')} whom the first "
        "model has not seen. Each is judged by the new members that held that patient out, and by the members that "
        f"those started from. An interval draws the same patients for both, and needs {_FEWEST_PATIENTS} of them."
    )
    if has_corrections:
        text += (
            " Only labelled tissue counts. Corrections are no fair sample of it: an accepted region has the first "
            "model's own outline, and a rejected one is its mistake."
        )
    return Section(_HEADING, text, rows=rows)
