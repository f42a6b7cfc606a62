"""The last step of segmenting a slide: from its segmented windows to its stored row and its files."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from raypath.annotations.base import Region
from raypath.annotations.write import to_asap, to_geojson
from raypath.drawing.colours import annotation_colour
from raypath.drawing.overlays import draw_heatmap, draw_regions
from raypath.errors import SlideError
from raypath.extract.work import Rows, SlideResult
from raypath.io.files import file_name
from raypath.models.bundle import Bundle
from raypath.models.exposure import VALIDATION
from raypath.recipes.schema import Recipe
from raypath.store.heatmaps import Heatmap
from raypath.store.manifest import Source
from raypath.store.pixels import encode_labels
from raypath.store.shards import Record
from raypath.tasks.segment.class_maps import class_map_file
from raypath.tasks.segment.cutoffs import tally
from raypath.tasks.segment.doubt import find_near_misses, with_doubt
from raypath.tasks.segment.messages import MESSAGE, SlideToJudge, SlideToTally
from raypath.tasks.segment.ranking import encode_regions, region_id, regions_file
from raypath.tasks.segment.regions import find_other_regions, find_regions, judge_slide
from raypath.tasks.segment.sizes import AREA_DECIMALS
from raypath.tasks.segment.stitching import Stitched


def finish_judging(bundle: Bundle, source: Source, rows: Rows, result: SlideResult) -> tuple[Rows, SlideResult]:
    """A slide's scores, regions, heatmaps and overlay. Raises SlideError."""
    *windows, slide = (row[MESSAGE] for row in rows)
    assert isinstance(slide, SlideToJudge)
    recipe = bundle.recipe
    target = recipe.classes[recipe.target_index]
    stitched = Stitched.of(bundle, slide.cut, windows)
    heatmap, spread = stitched.mean(), stitched.spread()
    cutoff = _cutoff(bundle, slide)
    try:
        regions = find_regions(heatmap, spread, cutoff, stitched.frame, target)
        classes, others = find_other_regions(stitched, heatmap.mask(cutoff), recipe)
        near_misses = find_near_misses(heatmap, spread, classes, cutoff, stitched.frame, recipe)
    except SlideError as error:
        raise SlideError(f"{source.path}: {error}") from None
    regions, others, near_misses = (with_doubt(found, cutoff, recipe) for found in (regions, others, near_misses))
    predicted = [*regions, *others]

    own_folds = _own_folds(bundle, slide)
    row = {
        **slide.columns,
        **judge_slide(stitched, heatmap, cutoff, recipe, bundle.sharpness, bundle.cutoffs.get("novelty", 1)),
        "exposure": slide.exposure,
        "model_fold": own_folds[0] + 1 if len(own_folds) == 1 else None,
        **_region_columns(source.slide_id, regions),
        **_size_columns(predicted, slide, recipe),
        "doubts": [region.measurements["doubt"] for region in (*predicted, *near_misses)],
        **_place_columns(heatmap, slide),
    }

    canvas = deepcopy(slide.canvas)  # an array that has come through Ray cannot be written to
    colours = {name: annotation_colour(name, recipe.classes) for name in recipe.classes[1:]}
    draw_heatmap(canvas, heatmap, target, row)
    draw_regions(canvas, others, colours)
    name = file_name(source.slide_id)
    files = {
        f"geojson/{name}.geojson": to_geojson(
            predicted, stitched.frame.bounds[:2], colours, is_predicted=True
        ).encode(),
        f"asap/{name}.xml": to_asap(predicted, colours, is_predicted=True).encode(),
        f"heatmaps/{name}.png": heatmap.png(),
        f"disagreement/{name}.png": spread.png(),
        class_map_file(source.slide_id): encode_labels(classes),
        regions_file(source.slide_id): encode_regions(source.slide_id, predicted, near_misses),
        f"overlays/{name}.jpg": canvas.jpeg(),
    }
    return [row], replace(result, files=files)


def finish_tallying(bundle: Bundle, source: Source, rows: Rows, result: SlideResult) -> tuple[Rows, SlideResult]:
    """Compare a validation slide's labels with what the members of its fold make of it."""
    *windows, slide = (row[MESSAGE] for row in rows)
    assert isinstance(slide, SlideToTally)
    stitched = Stitched.of(bundle, slide.cut, windows)
    (fold,) = slide.cut.folds
    row = {
        "slide_id": source.slide_id,
        "fold": fold,
        "sharpness": max(stitched.sharpnesses, default=None),
        "novelty": stitched.novelty,
        **tally(stitched.mean(), slide.labels, bundle.recipe.target_index),
    }
    return [row], result


def _own_folds(bundle: Bundle, slide: SlideToJudge) -> tuple[int, ...]:
    """The folds that held the slide's patient out of their training. A new patient has none."""
    only_some_voted = len(slide.cut.folds) < len(bundle.seen.trained)  # also where the exposure is unknown
    return slide.cut.folds if only_some_voted or slide.exposure == VALIDATION else ()


def _cutoff(bundle: Bundle, slide: SlideToJudge) -> float:
    """A patient who was held out gets their own fold's, since they had a say in that of the whole model."""
    if bundle.recipe.regions.cutoff:
        return bundle.recipe.regions.cutoff
    if own_folds := _own_folds(bundle, slide):
        return float(np.mean([bundle.cutoffs["folds"][fold] for fold in own_folds]))
    return float(bundle.cutoffs["dice"])


def _region_columns(slide_id: str, regions: Sequence[Region]) -> Record:
    found = []
    for index, region in enumerate(regions):
        centre = region.geometry.centroid
        place = {"x": round(centre.x, 1), "y": round(centre.y, 1)}
        found.append({"region_id": region_id(slide_id, index), **place, **region.measurements})
    area_mm2 = sum(region.measurements["area_mm2"] for region in regions)
    return {"regions": len(regions), "area_mm2": round(area_mm2, AREA_DECIMALS), "found": found}


def _size_columns(regions: Sequence[Region], slide: SlideToJudge, recipe: Recipe) -> Record:
    """`regions` are of all classes."""
    areas = dict.fromkeys(recipe.classes[1:], 0.0)
    for region in regions:
        areas[region.name] += region.measurements["area_mm2"]
    diameters = [region.measurements["diameter_mm"] for region in regions if region.name == recipe.target]
    return {
        "class_areas": [round(area, AREA_DECIMALS) for area in areas.values()],
        # The tissue mask leaves out wide lumens, which a region may hold.
        "tissue_mm2": round(max(slide.tissue_mm2, sum(areas.values())), AREA_DECIMALS),
        "largest_mm": max(diameters, default=0.0),
    }


def _place_columns(heatmap: Heatmap, slide: SlideToJudge) -> Record:
    """Where the heatmap lies on the slide."""
    return {
        **heatmap.place_columns(),
        "bounds_x": slide.cut.frame.bounds[0],
        "bounds_y": slide.cut.frame.bounds[1],
        "slide_mpp": slide.slide_mpp,
    }
