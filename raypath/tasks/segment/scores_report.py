"""The report on segmented slides, with Table 3 of Ambrosini et al. 2020."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raypath.drawing.calls import call_with_reason, call_words, cutoff_text, review_words
from raypath.evaluation.paired import PairedTests
from raypath.reports import plots
from raypath.reports.comparison import interval_text, optimism, paired_section, with_interval
from raypath.reports.datasets import overlay_picture
from raypath.reports.failures import failure_words
from raypath.reports.page import Picture, Report, Section
from raypath.tasks.segment.agreement import Agreement
from raypath.tasks.segment.class_report import class_sections
from raypath.tasks.segment.curves_report import froc_pictures, roc_pictures
from raypath.tasks.segment.measures import SizeFilter, SlideScores, with_outlines
from raypath.tasks.segment.raters_report import raters_finding, raters_section
from raypath.tasks.segment.scores import PooledScores, SegmentScores
from raypath.tasks.segment.truth import SlideCounts
from raypath.words import count

_MOST_OVERLAYS = 12
_SCORE_TITLES = {
    "auc": "AUC by slide, with the size filter",
    "auc_unfiltered": "AUC by slide, all regions",
    "dice": "Dice, pooled",
    "sensitivity": "Sensitivity by slide",
    "specificity": "Specificity by slide",
    "annotation_sensitivity": "Annotations found",
    "false_regions_per_slide": "False regions per slide",
}
_SUMMARY_SCORES = ("auc", "auc_unfiltered", "dice", "sensitivity", "specificity")
_ONLY_IN_SLIDES_CSV = (
    *("truth", "positive", "needs_review", "cutoff", "overlap_mm2"),
    *("true_share_of_tumor", "predicted_share_of_tumor", "true_largest_mm", "predicted_largest_mm"),
)


@dataclass(frozen=True)
class Evaluated:
    """All that `evaluate` finds of one result."""

    scores: SegmentScores
    slides: Sequence[SlideScores]
    counts: SlideCounts
    agreement: Agreement | None  # where raters have judged its regions

    def to_json(self) -> dict[str, Any]:
        """As metrics.json holds it."""
        metrics = self.scores.target.to_json() | self.counts.to_json() | self.scores.to_json()
        if self.agreement:
            metrics["raters"] = self.agreement.to_json()
        return metrics


def segments_report(
    results: Mapping[str, Evaluated], tests: PairedTests | None, overlay_file: Callable[[str], Path], tuned: bool
) -> Report:
    """`tests` are given where several results are compared. All but that comparison is of the first result.

    `overlay_file` gives the picture of a slide, by its id.
    """
    name, first = next(iter(results.items()))
    findings = []
    sections = []
    if tests:
        pooled = {result: evaluated.scores.pooled for result, evaluated in results.items()}
        sections.append(Section("Results compared", rows=_summaries(pooled, "result")))
        sections.append(paired_section(tests, "each slide's Dice and of the slides called right"))
    if first.slides:
        findings.append(scores_words(first.scores))
        findings += optimism(first.counts.doubts.used_for_selection, "slide", tuned)
        sections.append(scores_section(first.scores, first.slides))
        sections += class_sections(first.scores.classes)
    if first.agreement:
        findings.append(raters_finding(first.agreement))
        sections.append(raters_section(first.agreement, first.scores.target.annotated))
    if first.slides:
        sections += _breakdown_sections(first.scores)
        sections += _slide_sections(first.slides, overlay_file)
    findings.append(failure_words(first.counts.to_json()))
    finding = " ".join(filter(None, findings))
    if tests:
        others = [f"{other}: {scores_words(result.scores)}" for other, result in list(results.items())[1:]]
        finding = " ".join([f"{name}: {finding}", *others])
    return Report("Evaluation", finding, sections)


def table_3(scores: SegmentScores) -> list[dict[str, Any]]:
    """The AUC of the ensemble and of its networks alone, in each fold; or over all slides, where there are no folds."""
    folds = scores.folds or {"all": scores.pooled}
    rows = []
    for size_filter in (SizeFilter.OFF, SizeFilter.ON):
        for name, fold in folds.items():
            curves = fold.curves[size_filter]
            row = {
                "fold": name,
                "regions": _which_regions(scores, size_filter),
                "ensemble": curves.auc,
                "single_mean": curves.single_networks.mean,
                "single_sd": curves.single_networks.sd,
                "networks": curves.single_networks.n,
                "reason": fold.why_no_auc,
            }
            rows.append(row)
    return rows


def scores_words(scores: SegmentScores, whose: str = "") -> str:
    """The headline of scored slides, for `train` and `evaluate` alike."""
    pooled = scores.pooled
    stated = []
    for name, title in (("auc", "AUC"), ("dice", "Dice")):
        value = pooled.by_name[name]
        if value is not None:
            stated.append(f"{title} {with_interval(value, pooled.intervals, name)}")
    opening = " and ".join(stated) or str(pooled.why_no_dice).capitalize()
    target = scores.target.annotated
    if target != scores.target.predicted:
        target = f"the model's {scores.target.predicted} against annotated {target}"
    sentences = [f"{opening} for {target} on {count(pooled.slides, 'slide')}{whose}."]
    if pooled.why_no_auc:
        sentences.append(f"There is no AUC: {pooled.why_no_auc}.")
    if pooled.needs_review:
        sentences.append(f"{review_words(pooled.needs_review)}.")
    return " ".join(sentences)


def scores_section(scores: SegmentScores, slides: Sequence[SlideScores]) -> Section:
    """The table of pooled scores, with the ROC, the FROC and the areas."""
    if not slides:
        return Section("Scores")
    pooled = scores.pooled
    over_folds = scores.over_folds
    rows = []
    for name, title in _SCORE_TITLES.items():
        between = interval_text(pooled.intervals, name)
        row = {"score": title, "all slides": pooled.by_name[name], "95% interval": between}
        spread = over_folds.get(name)
        if spread and spread.n > 1:
            row["mean ± SD over folds"] = str(spread)
        rows.append(row)

    cutoff_label = _cutoff_label(slides)
    pictures = [*roc_pictures(scores, cutoff_label), *froc_pictures(scores, cutoff_label)]
    if pooled.annotations or not pooled.positive_slides:
        pictures.append(_area_picture(with_outlines(slides)))
    text = (
        f"{pooled.positive_slides:,} of {count(pooled.slides, 'slide')} hold {scores.target.annotated}, in "
        f"{count(pooled.annotations, 'annotation')}. All but the AUC are at the stored "
        f"cut-off. The size filter, which Dice does not use, keeps regions {_which_regions(scores, SizeFilter.ON)}."
    )
    return Section("Scores", text, pictures, rows, table_first=True)


def _area_picture(slides: Sequence[SlideScores]) -> Picture:
    true_mm2 = [slide.true_mm2 for slide in slides]
    predicted_mm2 = [slide.predicted_mm2 for slide in slides]
    chart = plots.against(true_mm2, predicted_mm2, "Annotated area (mm²)", "Predicted area (mm²)")
    return Picture(chart, "Area on each slide, at the stored cut-off.", "area", anonymous=True)


def _which_regions(scores: SegmentScores, size_filter: SizeFilter) -> str:
    return "all" if size_filter is SizeFilter.OFF else f"over {scores.target.min_area_mm2:g} mm²"


def _cutoff_label(slides: Sequence[SlideScores]) -> str:
    lowest = cutoff_text(min(slide.cutoff for slide in slides))
    highest = cutoff_text(max(slide.cutoff for slide in slides))
    return f"Cut-off {lowest}" if lowest == highest else f"Each fold's cut-off ({lowest}–{highest})"


def _breakdown_sections(scores: SegmentScores) -> list[Section]:
    ensembles = [row for row in table_3(scores) if row["networks"] > 1]
    return [
        Section("Folds", rows=_summaries(scores.folds, "fold")),
        Section("Ensemble against single networks", "AUC by slide, as in table3.csv.", rows=ensembles),
        Section("Cohorts", rows=_summaries(scores.cohorts, "cohort")),
    ]


def _summaries(groups: Mapping[str, PooledScores], heading: str) -> list[dict[str, Any]]:
    """A row for each fold, cohort or result, whose name stands under `heading`."""
    rows = []
    for group_name, scores in groups.items():
        row: dict[str, Any] = {heading: group_name, "slides": scores.slides, "positive_slides": scores.positive_slides}
        row |= {name: scores.by_name[name] for name in _SUMMARY_SCORES}
        for name in ("auc", "dice"):
            between = interval_text(scores.intervals, name)
            if between:
                row[f"{name} interval"] = between
        if scores.why_no_auc:
            row["no AUC, since"] = scores.why_no_auc
        rows.append(row)
    return rows


def _slide_sections(slides: Sequence[SlideScores], overlay_file: Callable[[str], Path]) -> list[Section]:
    worst_first = sorted(slides, key=_rank)
    pictures = [
        overlay_picture(overlay_file(slide.identity.slide_id), _caption(slide))
        for slide in with_outlines(worst_first)[:_MOST_OVERLAYS]
    ]
    text = (
        "Wrong calls come first, then slides that need review, then the largest wrong areas. "
        "Rings mark small errors. overlays/ has them all."
    )
    return [
        Section("Slides", rows=[_slide_row(slide) for slide in worst_first]),
        Section("Worst slides", text, pictures),
    ]


def _rank(slide: SlideScores) -> tuple[bool, bool, float]:
    """Lowest for the worst slide."""
    wrong_mm2 = slide.true_mm2 + slide.predicted_mm2 - 2 * slide.overlap_mm2
    return slide.is_called_right, not slide.needs_review, -wrong_mm2


def _slide_row(slide: SlideScores) -> dict[str, Any]:
    columns = slide.to_row()
    leading = {
        "slide_id": slide.identity.slide_id,
        **slide.identity.patient_columns(),
        "model_fold": slide.model_fold,
        "holds the target": slide.has_target,
        "result": call_words(columns),
        "reason": slide.reason,
    }
    return leading | {name: value for name, value in columns.items() if name not in _ONLY_IN_SLIDES_CSV}


def _caption(slide: SlideScores) -> str:
    facts = [call_with_reason(slide.to_row()), "target annotated" if slide.has_target else "no target"]
    if slide.dice is not None:
        facts.append(f"Dice {slide.dice:.3f}")
    errors = []
    if slide.has_target:
        errors.append(f"{slide.missed(SizeFilter.OFF):,} of {count(slide.annotations, 'annotation')} missed")
    errors.append(count(slide.false_regions(SizeFilter.OFF), "false region"))
    return f"{slide.identity.slide_id}: {', '.join(facts)}; {', '.join(errors)}."
