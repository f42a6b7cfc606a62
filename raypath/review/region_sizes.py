"""A slide's results after correction: reviewers' labels where there are any, and the model's elsewhere."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from raypath.annotations.diameters import largest_mm
from raypath.annotations.outlines import polygons_of
from raypath.annotations.trace import gather
from raypath.recipes.schema import Recipe
from raypath.review.region_labels import outside, standing_predictions
from raypath.review.region_review import RegionReview
from raypath.store.flags import Reason, flag_columns, reasons_of
from raypath.store.shards import Record
from raypath.tasks.segment.ranking import doubts_of
from raypath.tasks.segment.sizes import AREA_DECIMALS, Sizes, size_columns

# Cutting one outline by another can leave a spike of no width, which would count in a diameter. On a grid it vanishes.
_GRID_PX = 1 / 1024


class Reviewed(StrEnum):
    """How much of a slide."""

    NONE = "none"
    PART = "part"
    WHOLE = "whole"


def corrected_slide(review: RegionReview, slide_id: str) -> Record:
    """Its row of the results with the sizes and the call after correction, and with what was reviewed."""
    slide = review.slide(slide_id)
    answers = review.answers.on(slide_id)
    regions = len(doubts_of(slide, review.results.recipe))
    if not answers:
        untouched = {"reviewed_mm2": 0.0, "disputed_mm2": 0.0, "regions_unreviewed": regions, "reviewers": ""}
        return slide | {"reviewed": Reviewed.NONE} | untouched

    labelled = review.labelled(slide_id)
    mpp_xy = review.scans.scan(slide_id).mpp_xy
    settled = review.settled(slide_id)
    is_whole = settled is None
    reasons = [] if is_whole else reasons_of(slide)  # a person has now seen all that the model was unsure of
    if len(labelled.disputed):
        reasons.append(Reason.REVIEWERS_DISAGREE)
    reviewed = {
        "reviewed": Reviewed.WHOLE if is_whole else Reviewed.PART,
        "reviewed_mm2": _area_mm2(labelled.frames, mpp_xy),
        "disputed_mm2": _area_mm2(labelled.disputed, mpp_xy),
        "regions_unreviewed": 0 if settled is None else regions - len(settled),
        "reviewers": "; ".join(sorted({answer.reviewer for answer in answers})),
    }
    return slide | _findings(review, slide_id) | flag_columns(reasons) | reviewed


def _findings(review: RegionReview, slide_id: str) -> Record:
    recipe = review.results.recipe
    slide = review.slide(slide_id)
    labelled = review.labelled(slide_id)
    mpp_xy = review.scans.scan(slide_id).mpp_xy
    predicted = standing_predictions(review.regions(slide_id), review.answers.on(slide_id))
    final = [*labelled.answered, *labelled.accepted, *outside(predicted, labelled.frames)]
    polygons = {name: [region.geometry for region in final if region.name == name] for name in recipe.classes[1:]}
    areas = {name: _area_mm2(of_class, mpp_xy) for name, of_class in polygons.items()}

    targets = _joined(polygons[str(recipe.target)])
    is_confirmed = any(region.name == recipe.target for region in labelled.answered)
    passes_size_filter = any(_area_mm2([target], mpp_xy) > recipe.regions.min_area_mm2 for target in targets)
    findings = {
        "positive": is_confirmed or passes_size_filter,
        "area_mm2": areas[str(recipe.target)],
        "regions": len(targets),
    }
    if slide.get("class_areas") is None:  # release 0.1.0 kept nothing of the other classes, or of the tissue
        return findings
    return findings | {
        "class_areas": list(areas.values()),
        "tissue_mm2": max(slide["tissue_mm2"], sum(areas.values())),
        "largest_mm": round(largest_mm(targets, mpp_xy), AREA_DECIMALS),
    }


def _joined(pieces: Sequence[shapely.Geometry]) -> list[shapely.Geometry]:
    """Polygons that touch, if only at a corner, are one region, as they are in the model's results."""
    polygons, _ = polygons_of(shapely.set_precision(np.array(pieces, object), _GRID_PX))
    if not len(polygons):
        return []
    pairs = shapely.STRtree(polygons).query(polygons, "dwithin", distance=2 * _GRID_PX)
    touching = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(polygons), len(polygons)))
    _, owners = connected_components(touching, directed=False)
    order = np.argsort(owners, kind="stable")
    return gather(polygons[order], owners[order])


def _area_mm2(polygons: Sequence[shapely.Geometry] | np.ndarray, mpp_xy: tuple[float, float]) -> float:
    return round(float(shapely.area(polygons).sum() * np.prod(mpp_xy)) / 1e6, AREA_DECIMALS)


def main_findings(slide: Record, recipe: Recipe) -> Record:
    """Those by which a slide is compared before and after correction."""
    sized = slide | size_columns(Sizes.of(slide, recipe), recipe)
    return {name: sized[name] for name in ("positive", "area_mm2", "share_of_tumor", "largest_mm")}
