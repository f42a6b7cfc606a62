"""One segmented slide against its annotation file, or its diagnosis."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from raypath.annotations.base import IGNORE, Annotations, Region
from raypath.annotations.diameters import largest_mm
from raypath.errors import RaypathError, SlideError
from raypath.extract.labels import open_labels
from raypath.extract.work import slide_notes
from raypath.io.buckets import StorageError
from raypath.io.files import as_path, content_digest
from raypath.recipes.schema import Recipe
from raypath.recipes.tumor import tumor_classes
from raypath.slides.reader import Slide
from raypath.store.heatmaps import Heatmap
from raypath.store.shards import Record
from raypath.tasks.segment.class_maps import ClassMap, read_class_map
from raypath.tasks.segment.class_scores import ClassAreas, ClassScores, Reported, largest_in_heatmap
from raypath.tasks.segment.diagnoses import NoOutlines
from raypath.tasks.segment.ignored import WithIgnored
from raypath.tasks.segment.measures import Peak, SlideScores
from raypath.tasks.segment.overlap import CUTOFFS, Touched, compare_pixels, detections, touched_cells
from raypath.tasks.segment.raters import outline_peaks
from raypath.tasks.segment.region_errors import RegionError, false_regions, missed_regions
from raypath.tasks.segment.scores_overlay import draw_outcome, slide_canvas
from raypath.tasks.segment.sizes import share_of_tumor
from raypath.tasks.segment.truth import Case
from raypath.threads import usable_cpus

SCORING_THREADS = min(8, usable_cpus())  # each may hold a heatmap several times over
_GLASS_FROM = 225  # in the green channel, which every stain darkens
_UM2_PER_MM2 = 1e6


@dataclass(frozen=True)
class Compared:
    """A slide's scores, and what was worked out on the way to them."""

    scores: SlideScores
    heatmap: Heatmap  # 0 in ignored areas
    cell_classes: np.ndarray  # the annotated class of each of its cells
    annotations: list[Region]  # of the target
    touched: Touched  # by those


@dataclass(frozen=True)
class Scored:
    """`scores` is None for a slide that failed, and for one whose file only outlines regions for raters."""

    case: Case
    message: str = ""
    failed: bool = False
    scores: SlideScores | None = None
    errors: Sequence[RegionError] = ()
    rated_peaks: Mapping[str, float] = field(default_factory=dict)  # the highest probability in each rated region
    overlay: bytes = b""
    is_correction: bool = False  # its truth started as a model's results


def score_slide(case: Case, recipe: Recipe, rated: Collection[str], pictures: bool) -> Scored:
    """`rated` names the regions that raters have judged, and `pictures` asks for the overlay and the errors.

    A slide, heatmap or annotation file that cannot be used gives a failed result with the cause.
    """
    try:
        _require_same_file(case)
        if case.holds_target:
            return Scored(case, scores=SlideScores.of_result(case.row))
        heatmap = case.segments.heatmap(case.row)
        with case.source.open() as slide:
            if not case.source.annotation:
                return _score(case, recipe, slide, NoOutlines(slide, recipe), heatmap, pictures)
            peaks = outline_peaks(case.source, slide, heatmap, rated) if rated else {}
            try:
                labels = open_labels(case.source, slide, recipe)
            except SlideError as error:
                if not rated:
                    raise
                return Scored(case, f"Compared with the raters only. {error}", rated_peaks=peaks)
            assert labels
            with labels:
                truth = WithIgnored(labels, slide, case.ignored) if case.ignored else labels
                scored = _score(case, recipe, slide, truth, heatmap, pictures)
                return replace(scored, rated_peaks=peaks, is_correction=labels.is_correction)
    except StorageError:
        raise
    except (RaypathError, OSError) as error:
        return Scored(case, str(error), failed=True)


def _require_same_file(case: Case) -> None:
    """Raises SlideError if the slide is gone, or the truth names another scan than the one that was predicted."""
    path = case.source.path
    if not path.exists():
        raise SlideError(f"{path}: the slide is gone. Give a manifest with its new path and annotation as --truth.")
    predicted = as_path(case.row["path"])
    predicted_digest = case.row["slide_digest"]
    has_moved = path.resolve() != predicted.resolve()
    if has_moved and predicted_digest and predicted_digest != content_digest(path):
        raise SlideError(f"{path} is not the file that was predicted under this id, {predicted}. Correct the truth.")


def compare_slide(
    row: Record,
    heatmap: Heatmap,
    predicted: ClassMap | None,
    labels: Annotations,
    slide: Slide,
    recipe: Recipe,
    cutoffs: Sequence[float] = CUTOFFS,
) -> Compared:
    """The one comparison behind a segmenter's scores, in `train` and in `evaluate`. No pixel of `slide` is read.

    `row` is the slide's stored result, and `recipe` the one that `labels` were read with. Annotations found and false
    regions are counted at each of `cutoffs`, and last at the slide's own.
    """
    target_name = recipe.classes[recipe.target_index]
    target = labels.classes.index(target_name)
    cutoff = row["cutoff"]
    min_area_mm2 = recipe.regions.min_area_mm2
    annotations = [region for region in labels.regions() if region.name == target_name]
    outlines = [region.geometry for region in annotations]
    touched = touched_cells(outlines, heatmap)

    height, width = heatmap.values.shape
    cell_classes = labels.rasterize(*heatmap.origin, width, height, heatmap.scale)
    cell_classes[touched.rows, touched.columns] = target
    is_ignored = cell_classes == IGNORE

    predicted = predicted or ClassMap.of_target(heatmap, cutoff, target_name)
    is_annotated = (cell_classes > 0) & ~is_ignored
    confusion_mm2 = compare_pixels(predicted.values, heatmap, labels, is_annotated, slide.bounds) * _pixel_mm2(slide)
    areas = ClassAreas.of(confusion_mm2, labels.classes, predicted.classes)

    scores = SlideScores.of_result(row)
    predicted_largest_mm = row.get("largest_mm")
    if heatmap.values[is_ignored].any():
        # What the model found in ignored areas must not decide the slide, so it is judged again without them.
        heatmap = replace(heatmap, values=np.where(is_ignored, 0, heatmap.values))
        _, areas_mm2 = heatmap.regions(cutoff)
        positive = bool((areas_mm2 > min_area_mm2).any())
        scores = replace(scores, peak=Peak.in_heatmap(heatmap, min_area_mm2), positive=positive)
        predicted_largest_mm = None
    if predicted_largest_mm is None:
        predicted_largest_mm = largest_in_heatmap(heatmap, cutoff)

    true_share = share_of_tumor(areas.true_mm2, target_name, tumor_classes(recipe) if predicted.tumor else ())
    predicted_share = share_of_tumor(areas.predicted_mm2, predicted.target, predicted.tumor)
    classes = ClassScores(
        areas=None if isinstance(labels, NoOutlines) else areas,
        true=Reported(true_share, largest_mm(outlines, slide.mpp_xy)),
        predicted=Reported(predicted_share, predicted_largest_mm),
    )
    scores = replace(
        scores,
        annotations=len(annotations),
        true_mm2=areas.true_mm2[target_name],
        predicted_mm2=areas.predicted_mm2[predicted.target],
        overlap_mm2=float(confusion_mm2[target, predicted.classes.index(predicted.target)]),
        detections=detections(heatmap, touched, [*cutoffs, cutoff], min_area_mm2),
        lacks_outlines=False,
        classes=classes,
    )
    return Compared(scores, heatmap, cell_classes, annotations, touched)


def _pixel_mm2(slide: Slide) -> float:
    return slide.mpp_xy[0] * slide.mpp_xy[1] / _UM2_PER_MM2


def _score(case: Case, recipe: Recipe, slide: Slide, labels: Annotations, heatmap: Heatmap, pictures: bool) -> Scored:
    target_name = recipe.classes[recipe.target_index]
    as_predicted = recipe.model_copy(update={"regions": case.segments.recipe.regions})
    compared = compare_slide(case.row, heatmap, read_class_map(case.segments, case.row), labels, slide, as_predicted)
    if not pictures:
        return Scored(case, " ".join(labels.notes), scores=compared.scores)

    cutoff = compared.scores.cutoff
    target = labels.classes.index(target_name)
    errors = false_regions(compared.heatmap, cutoff, compared.cell_classes, target, labels.classes)
    errors += missed_regions(compared.heatmap, cutoff, compared.annotations, compared.touched, _pixel_mm2(slide))

    canvas = slide_canvas(slide)
    stained = canvas.image[..., 1] < _GLASS_FROM
    notes = [*labels.notes, labels.glass_note(stained, (*canvas.origin,), (*canvas.scale,)), *slide_notes(slide)]
    canvas.flag(case.row)
    overlay = draw_outcome(canvas, heatmap, cutoff, labels, target, errors)
    return Scored(case, " ".join(filter(None, notes)), scores=compared.scores, errors=errors, overlay=overlay)
