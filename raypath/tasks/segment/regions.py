"""From a slide's stitched probabilities to its regions, its scores and its flags."""

from typing import Any

import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.annotations.trace import trace_regions
from raypath.errors import SlideError
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.store.flags import Reason, flag_columns
from raypath.store.heatmaps import FULL, Heatmap, level
from raypath.tasks.segment.stitching import Stitched

MAX_REGIONS = 200_000


def find_regions(heatmap: Heatmap, spread: Heatmap, cutoff: float, frame: Frame, name: str) -> list[Region]:
    """The 8-connected regions at a cut-off, within the slide's bounds, largest first. Raises SlideError."""
    part = heatmap.cropped(cutoff)
    numbers, areas = part.regions(cutoff)
    if len(areas) > MAX_REGIONS:
        raise SlideError(f"it has {len(areas):,} regions, over {MAX_REGIONS:,}. Raise regions.cutoff, with --set.")
    inside = numbers > 0
    owners, values = numbers[inside] - 1, part.values[inside]
    peaks, cells = np.zeros(len(areas), np.uint16), np.bincount(owners)
    np.maximum.at(peaks, owners, values)
    # Both maps give their cells in the same order.
    means, spreads = (np.bincount(owners, one) / cells / FULL for one in (values, spread.values[heatmap.mask(cutoff)]))
    x, y, width, height = frame.bounds
    bounds, regions = shapely.box(x, y, x + width, y + height), []
    for number, outline in enumerate(trace_regions(inside, part.origin, part.scale)):
        if not bounds.contains(outline):
            pieces = shapely.get_parts(outline.intersection(bounds))
            outline = shapely.union_all(pieces[shapely.area(pieces) > 0])
        if outline.area:
            area = outline.area / np.prod(part.scale) * part.cell_mm2
            measured = {"area_mm2": area, "peak": peaks[number] / FULL, "mean": means[number]}
            measured["disagreement"] = spreads[number]
            regions.append(Region(name, outline, {key: round(float(value), 8) for key, value in measured.items()}))
    return sorted(regions, key=lambda region: -region.measurements["area_mm2"])


def judge_slide(
    stitched: Stitched,
    heatmap: Heatmap,
    cutoff: float,
    recipe: Recipe,
    sharpness_floor: float | None,
    novelty_limit: float = 1,
) -> dict[str, Any]:
    """A slide's scores, those of each member alone, and the reasons to have a person look."""

    def scores(one: Heatmap) -> dict[str, float]:
        return {"score": one.score(recipe.regions.min_area_mm2), "score_unfiltered": one.score()}

    def positive(found: dict[str, float]) -> bool:
        return found["score"] >= level(cutoff) / FULL

    together, weights, limits = scores(heatmap), stitched.weights, recipe.review
    alone = {file: scores(stitched.single(at)) if len(weights) > 1 else together for at, file in enumerate(weights)}
    disagreement = sum(weights[file] for file in weights if positive(alone[file]) != positive(together))
    novelty = None if (distance := stitched.novelty) is None else round(distance / novelty_limit, 3)
    sharpest = max(stitched.sharpnesses, default=np.inf)
    checks = {
        Reason.NO_TISSUE: not stitched.parts,
        Reason.UNLIKE: (novelty or 0) > limits.max_novelty,
        Reason.BLURRED: sharpest < limits.min_sharpness * (sharpness_floor or 0),
        Reason.MEMBERS_DISAGREE: disagreement > limits.max_disagreement + 1e-9,
    }
    return together | {
        "positive": positive(together),
        **flag_columns(reason for reason, holds in checks.items() if holds),
        "cutoff": cutoff,
        "disagreement": round(disagreement, 4),
        "novelty": novelty,
        "members": len(stitched.members),
        "singles": [{"member": member.name, **alone[member.encoder]} for member in stitched.members],
    }
