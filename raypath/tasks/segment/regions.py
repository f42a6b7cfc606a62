"""From a slide's stitched probabilities to its regions, its scores and its flags."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.annotations.diameters import diameter_mm
from raypath.annotations.trace import trace_regions
from raypath.errors import SlideError
from raypath.models.focus import relative_sharpness
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.store.flags import Reason, flag_columns
from raypath.store.heatmaps import FULL, Heatmap, level
from raypath.tasks.segment.measures import Peak
from raypath.tasks.segment.stitching import Stitched

MAX_REGIONS = 200_000
_DECIMALS = 8  # of a region's measurements
_ROUNDING = 1e-9  # so that weights which add up to just the limit do not pass it


def find_regions(heatmap: Heatmap, spread: Heatmap | None, cutoff: float, frame: Frame, name: str) -> list[Region]:
    """The 8-connected regions at a cut-off, within the slide's bounds, largest first. Raises SlideError.

    `spread` is the members' standard deviation in each cell, if it is known. `name` is the regions' class.
    """
    cropped = heatmap.cropped(cutoff)
    numbers, areas = cropped.regions(cutoff)
    if len(areas) > MAX_REGIONS:
        raise SlideError(
            f"it has {len(areas):,} regions of {name}, over the limit of {MAX_REGIONS:,}. "
            "Raise regions.cutoff with --set, or train the model for longer."
        )
    inside = numbers > 0
    owners = numbers[inside] - 1
    values = cropped.values[inside]
    cells = np.bincount(owners)
    peaks = np.zeros(len(areas), np.uint16)
    np.maximum.at(peaks, owners, values)
    of_cells = {"peak": peaks / FULL, "mean": np.bincount(owners, values) / cells / FULL}
    if spread:
        deviations = spread.values[heatmap.mask(cutoff)]  # the same cells in the same order, though not cropped
        of_cells["disagreement"] = np.bincount(owners, deviations) / cells / FULL

    x, y, width, height = frame.bounds
    bounds = shapely.box(x, y, x + width, y + height)
    regions = []
    for number, traced in enumerate(trace_regions(inside, cropped.origin, cropped.scale)):
        outline = _clipped(traced, bounds)
        if not outline.area:
            continue
        measured = {
            "area_mm2": outline.area / np.prod(cropped.scale) * cropped.cell_mm2,
            **{key: of_regions[number] for key, of_regions in of_cells.items()},
            "diameter_mm": diameter_mm(outline, heatmap.slide_mpp_xy),
        }
        rounded = {key: round(float(value), _DECIMALS) for key, value in measured.items()}
        regions.append(Region(name, outline, rounded))
    return sorted(regions, key=lambda region: -region.measurements["area_mm2"])


def find_other_regions(stitched: Stitched, is_target: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, list[Region]]:
    """The class of each cell, and the regions of the classes besides the target. Raises SlideError.

    The target has the cells that reach its cut-off. Any other cell goes to the likeliest of the other classes.
    """
    target = recipe.target_index
    if len(recipe.classes) == 2:
        return is_target.astype(np.uint8), []
    classes, probabilities = stitched.other_classes(target)
    classes[is_target] = target
    regions = []
    for number, name in enumerate(recipe.classes):
        is_of_class = classes == number
        if number not in (0, target) and is_of_class.any():
            # The likeliest class has a cell however unlikely it is, and only a value of 0 is outside every region.
            values = np.maximum(probabilities.values, 1) * is_of_class
            regions += find_regions(replace(probabilities, values=values), None, 0, stitched.frame, name)
    return classes, regions


def _clipped(outline: shapely.Geometry, bounds: shapely.Geometry) -> shapely.Geometry:
    """The part within the bounds, without the lines and points that a cut along an edge leaves."""
    if bounds.contains(outline):
        return outline
    pieces = shapely.get_parts(outline.intersection(bounds))
    return shapely.union_all(pieces[shapely.area(pieces) > 0])


def judge_slide(
    stitched: Stitched,
    heatmap: Heatmap,
    cutoff: float,
    recipe: Recipe,
    sharpness_floor: float | None,
    novelty_limit: float = 1,
) -> dict[str, Any]:
    """Columns of a slide's result: its scores, those of each member alone, and the reasons to have a person look."""
    min_area_mm2 = recipe.regions.min_area_mm2
    limits = recipe.review

    def is_positive(peak: Peak) -> bool:
        return peak.filtered >= level(cutoff) / FULL

    together = Peak.in_heatmap(heatmap, min_area_mm2)
    alone = {}
    for index, encoder in enumerate(stitched.weights):
        is_only_network = len(stitched.weights) == 1
        alone[encoder] = together if is_only_network else Peak.in_heatmap(stitched.single(index), min_area_mm2)
    dissenting = [encoder for encoder, peak in alone.items() if is_positive(peak) != is_positive(together)]
    disagreement = sum(stitched.weights[encoder] for encoder in dissenting)

    distance = stitched.novelty
    novelty = None if distance is None else round(distance / novelty_limit, 3)
    sharpest = relative_sharpness(recipe, max(stitched.sharpnesses, default=None), sharpness_floor)
    checks = {
        Reason.NO_TISSUE: not stitched.parts,
        Reason.UNLIKE: (novelty or 0) > limits.max_novelty,
        Reason.BLURRED: sharpest is not None and sharpest < limits.min_sharpness,
        Reason.MEMBERS_DISAGREE: disagreement > limits.max_disagreement + _ROUNDING,
    }
    return {
        **together.to_columns(),
        "positive": is_positive(together),
        **flag_columns(reason for reason, holds in checks.items() if holds),
        "cutoff": cutoff,
        "disagreement": round(disagreement, 4),
        "novelty": novelty,
        "members": len(stitched.members),
        "singles": [{"member": member.name, **alone[member.encoder].to_columns()} for member in stitched.members],
    }
