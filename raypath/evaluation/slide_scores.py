"""One segmented slide against its annotation file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from raypath.annotations.base import IGNORE, Annotations, Region
from raypath.cutting.labels import open_labels
from raypath.cutting.work import slide_notes
from raypath.errors import RaypathError, SlideError
from raypath.evaluation.ignored import WithIgnored
from raypath.evaluation.overlap import CUTOFFS, Touched, compare_pixels, detections, touched_cells
from raypath.evaluation.raters import outline_peaks
from raypath.evaluation.truth import Case
from raypath.recipes.schema import Recipe
from raypath.reports.scores_overlay import draw_outcome, slide_canvas
from raypath.slides.reader import Slide
from raypath.store.buckets import StorageError
from raypath.store.files import as_path, content_digest
from raypath.store.heatmaps import FULL, Heatmap
from raypath.store.shards import Record
from raypath.threads import usable_cpus

FALSE_POSITIVE, FALSE_NEGATIVE = "false_positive", "false_negative"
MAX_ERRORS = 1000  # of each kind, that are kept of one slide
SCORING_THREADS = min(8, usable_cpus())  # each may hold a heatmap several times over
_GLASS_FROM = 225
_CARRIED = (
    *("slide_id", "patient_id", "cohort", "model_fold", "singles", "cutoff"),
    *("score", "score_unfiltered", "positive", "needs_review", "reason"),
)


@dataclass(frozen=True)
class Compared:
    """`heatmap` is 0 in ignored areas, and `classes` has the label of each of its cells. `regions` are the target's."""

    scores: Record
    heatmap: Heatmap
    classes: np.ndarray
    regions: list[Region]
    touched: Touched


@dataclass(frozen=True)
class Scored:
    """`scores` is None for a slide that failed, and for one whose file only outlines regions for raters."""

    case: Case
    message: str = ""
    failed: bool = False
    scores: Record | None = None
    errors: list[Record] = field(default_factory=list)
    peaks: dict[str, float] = field(default_factory=dict)  # in each rated region
    overlay: bytes = b""


def score_slide(case: Case, recipe: Recipe, rated: Collection[str], pictures: bool) -> Scored:
    """A slide, heatmap or annotation file that cannot be used gives a failed result with the cause."""
    try:
        _require_same_file(case)
        heatmap = case.segments.heatmap(case.row)
        with case.source.open() as slide:
            peaks = outline_peaks(case.source, slide, heatmap, rated) if rated else {}
            try:
                labels = open_labels(case.source, slide, recipe)
            except SlideError as error:
                if not rated:
                    raise
                return Scored(case, f"Compared with the raters only. {error}", peaks=peaks)
            assert labels
            with labels:
                truth = WithIgnored(labels, slide, case.ignored) if case.ignored else labels
                return replace(_score(case, recipe, slide, truth, heatmap, pictures), peaks=peaks)
    except StorageError:
        raise
    except (RaypathError, OSError) as error:
        return Scored(case, str(error), failed=True)


def _require_same_file(case: Case) -> None:
    path, predicted = case.source.path, as_path(case.row["path"])
    if not path.exists():
        raise SlideError(f"{path}: the slide is gone. Give a manifest with its new path and annotation as --truth.")
    if path.resolve() != predicted.resolve() and case.row["slide_digest"] not in (None, "", content_digest(path)):
        raise SlideError(f"{path} is not the file that was predicted under this id, {predicted}. Correct the truth.")


def compare_slide(
    row: Record,
    heatmap: Heatmap,
    labels: Annotations,
    slide: Slide,
    target_name: str,
    min_area_mm2: float,
    cutoffs: Sequence[float] = CUTOFFS,
) -> Compared:
    """The one comparison behind a segmenter's scores, in `train` and in `evaluate`. No pixel of `slide` is read.

    Annotations found and false regions are counted at each of `cutoffs`, and last at the slide's own.
    """
    target, cutoff = labels.classes.index(target_name), row["cutoff"]
    regions = [region for region in labels.regions() if region.name == target_name]
    touched = touched_cells([region.geometry for region in regions], heatmap)
    areas = compare_pixels(heatmap, cutoff, labels, target, touched, slide.bounds) * _pixel_mm2(slide)

    height, width = heatmap.values.shape
    classes = labels.rasterize(*heatmap.origin, width, height, heatmap.scale)
    classes[touched.rows, touched.columns] = target
    scores = {name: row.get(name) for name in _CARRIED}
    counted = heatmap
    if heatmap.values[ignored := classes == IGNORE].any():
        counted = replace(heatmap, values=np.where(ignored, 0, heatmap.values))
        score = counted.score(min_area_mm2)
        positive = bool((counted.regions(cutoff)[1] > min_area_mm2).any())
        scores |= {"score": score, "score_unfiltered": counted.score(), "positive": positive}
    scores |= dict(zip(("true_mm2", "predicted_mm2", "overlap_mm2"), areas.tolist(), strict=True))
    scores |= {
        "truth": bool(regions),
        "annotations": len(regions),
        "detections": detections(counted, touched, [*cutoffs, cutoff], min_area_mm2),
    }
    return Compared(scores, counted, classes, regions, touched)


def _pixel_mm2(slide: Slide) -> float:
    return slide.mpp_xy[0] * slide.mpp_xy[1] / 1e6


def _score(case: Case, recipe: Recipe, slide: Slide, labels: Annotations, heatmap: Heatmap, pictures: bool) -> Scored:
    row, target_name = case.row, recipe.classes[recipe.target_index]
    found = compare_slide(row, heatmap, labels, slide, target_name, case.segments.recipe.regions.min_area_mm2)
    if not pictures:
        return Scored(case, " ".join(labels.notes), scores=found.scores)
    cutoff, target = row["cutoff"], labels.classes.index(target_name)
    errors = _false_regions(found.heatmap, cutoff, found.classes, target, labels.classes)
    errors += _missed_regions(found.heatmap, cutoff, found.regions, found.touched, _pixel_mm2(slide))
    canvas = slide_canvas(slide)
    stained = canvas.image[..., 1] < _GLASS_FROM
    notes = [*labels.notes, labels.glass_note(stained, (*canvas.origin,), (*canvas.scale,)), *slide_notes(slide)]
    marks = [(one["x"], one["y"], one["area_mm2"], one["kind"] == FALSE_POSITIVE) for one in errors]
    canvas.flag(row)
    overlay = draw_outcome(canvas, heatmap, cutoff, labels, target, marks)
    return Scored(case, " ".join(filter(None, notes)), scores=found.scores, errors=errors, overlay=overlay)


def _false_regions(
    heatmap: Heatmap, cutoff: float, classes: np.ndarray, target: int, names: tuple[str, ...]
) -> list[Record]:
    """The regions with no cell of the target, each with the class that most of its cells have."""
    numbers, areas = heatmap.regions(cutoff)
    rows, columns = np.nonzero(numbers)
    owners, under = numbers[rows, columns] - 1, classes[rows, columns]
    false = np.flatnonzero(np.bincount(owners[under == target], minlength=len(areas)) == 0)
    order = np.argsort(owners, kind="stable")
    starts = np.searchsorted(owners[order], np.arange(len(areas) + 1))
    errors = []
    for number in np.random.default_rng(0).permutation(false)[:MAX_ERRORS]:
        cells = order[starts[number] : starts[number + 1]]
        centre = heatmap.origin + (np.array([columns[cells].mean(), rows[cells].mean()]) + 0.5) * heatmap.scale
        label, peak = names[np.bincount(under[cells]).argmax()], heatmap.values[rows[cells], columns[cells]].max()
        errors.append(_error(centre, FALSE_POSITIVE, label, peak, areas[number]))
    return errors


def _missed_regions(
    heatmap: Heatmap, cutoff: float, regions: list[Region], touched: Touched, pixel_mm2: float
) -> list[Record]:
    peaks = touched.peaks(heatmap.values)
    missed = np.flatnonzero(~replace(heatmap, values=peaks).mask(cutoff))
    return [
        _error(np.array(shape.centroid.coords[0]), FALSE_NEGATIVE, regions[n].name, peaks[n], shape.area * pixel_mm2)
        for n in np.random.default_rng(0).permutation(missed)[:MAX_ERRORS]
        for shape in [regions[n].geometry]
    ]


def _error(centre: np.ndarray, kind: str, label: str, peak: int, area_mm2: float) -> Record:
    x, y = centre.round(1).tolist()
    measures = {"peak": round(int(peak) / FULL, 4), "area_mm2": round(float(area_mm2), 6)}
    return {"x": x, "y": y, "kind": kind, "initial_label": label, **measures}
