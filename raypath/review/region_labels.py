"""What all reviewers' answers on a slide label together. Positions are level-0 pixels.

A reviewer's drawings lie above the regions that they answered, and their later answers above their earlier ones.
Where two reviewers then differ, nothing is labelled. A checked area fills in only what nobody answered.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby

import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.annotations.outlines import polygons_of
from raypath.annotations.overlaps import flatten, visible_parts
from raypath.review.region_answers import How, RegionAnswer
from raypath.tasks.segment.ranking import DoubtfulRegion

_SPECK_PX = 1e-3  # what rounding leaves where two edges coincide
_SAME_REGION_SHARE = 0.9  # a later model finds the same gland with a slightly different rim


@dataclass(frozen=True)
class Labelled:
    """No two regions overlap, and all lie within the `frames`. The rest of the frames is background.

    `answered` includes what was rejected, as the background class. `accepted` are predictions in checked areas.
    """

    answered: list[Region]
    accepted: list[Region]
    frames: np.ndarray
    disputed: np.ndarray


def labelled_by(answers: Sequence[RegionAnswer], classes: Sequence[str]) -> Labelled:
    by_class = _areas_by_class(answers, classes)
    disputed = _overlaps(by_class.values())
    said = [Region(name, polygon) for name, area in by_class.items() for polygon in _polygons(area)]

    taken = [answer.outline for answer in answers if answer.how != How.CHECKED]
    accepted = []
    for answer in answers:
        if answer.how == How.CHECKED:  # the page showed earlier checked areas as labelled, so those stay as they are
            accepted += outside(answer.predictions(), taken)
            taken.append(answer.outline)
    frames, _ = _less(_polygons(shapely.disjoint_subset_union_all(taken)), disputed)
    return Labelled(outside(said, disputed), accepted, frames, disputed)


def disputes(answers: Sequence[RegionAnswer], classes: Sequence[str]) -> np.ndarray:
    """The polygons to which reviewers gave different classes."""
    if len({answer.reviewer for answer in answers}) < 2:
        return _polygons([])
    return _overlaps(_areas_by_class(answers, classes).values())


def settled(regions: Sequence[DoubtfulRegion], answers: Sequence[RegionAnswer]) -> set[str]:
    """The ids of the regions of which these answers leave nothing to ask."""
    _, left = _less([region.outline for region in regions], [answer.outline for answer in answers])
    uncovered = {regions[index].region_id for index in left}
    covered = {region.region_id for region in regions} - uncovered
    return covered | _replaced(regions, answers)


def standing_predictions(regions: Sequence[DoubtfulRegion], answers: Sequence[RegionAnswer]) -> list[Region]:
    """The model's regions, without near misses and those that were answered under an earlier prediction."""
    replaced = _replaced(regions, answers)
    standing = (region for region in regions if not region.is_near_miss and region.region_id not in replaced)
    return [Region(region.name, region.outline) for region in standing]


def outside(regions: Sequence[Region], areas: Iterable[shapely.Geometry]) -> list[Region]:
    """The polygons that are left of the regions outside the areas."""
    polygons, source = _less([region.geometry for region in regions], areas)
    return [Region(regions[index].name, polygon) for polygon, index in zip(polygons, source, strict=True)]


def _replaced(regions: Sequence[DoubtfulRegion], answers: Sequence[RegionAnswer]) -> set[str]:
    """Otherwise the rim of a region that was rejected would count as one, with the whole region's diameter."""
    earlier = [answer.outline for answer in answers if answer.how == How.REGION and not answer.region_id]
    if not earlier:
        return set()
    outlines = [region.outline for region in regions]
    rims, source = _less(outlines, earlier)
    uncovered_px = np.bincount(source, shapely.area(rims), len(regions))
    is_replaced = uncovered_px <= (1 - _SAME_REGION_SHARE) * shapely.area(outlines)
    return {regions[index].region_id for index in np.flatnonzero(is_replaced).tolist()}


def _areas_by_class(answers: Sequence[RegionAnswer], classes: Sequence[str]) -> dict[str, shapely.Geometry]:
    """All that any reviewer has given each class."""
    by_class = defaultdict(list)
    for reviewer in dict.fromkeys(answer.reviewer for answer in answers):
        for region in _own_picture([answer for answer in answers if answer.reviewer == reviewer], classes):
            by_class[region.name].append(region.geometry)
    return {name: shapely.disjoint_subset_union_all(polygons) for name, polygons in by_class.items()}


def _own_picture(answers: Sequence[RegionAnswer], classes: Sequence[str]) -> list[Region]:
    """What shows of one reviewer's answers."""
    picture: list[Region] = []
    on_regions = (answer for answer in answers if answer.how == How.REGION)
    for _, of_one_prediction in groupby(on_regions, lambda answer: answer.entry["prediction"]):
        layer = [Region(answer.label, answer.outline) for answer in of_one_prediction]  # these never overlap
        picture = outside(picture, [region.geometry for region in layer]) + layer
    drawings = [answer for answer in answers if answer.how == How.DRAWN]
    if not drawings:
        return picture
    outlines = np.array([drawing.outline for drawing in drawings], object)
    polygons, labels = flatten(outlines, np.array([classes.index(drawing.label) for drawing in drawings], np.uint8))
    drawn = [Region(classes[label], polygon) for polygon, label in zip(polygons, labels, strict=True)]
    return outside(picture, outlines) + drawn


def _overlaps(areas: Iterable[shapely.Geometry]) -> np.ndarray:
    shared = _polygons([first.intersection(second) for first, second in combinations(areas, 2)])
    return _polygons(shapely.union_all(shared))


def _less(outlines: Iterable[shapely.Geometry], areas: Iterable[shapely.Geometry]) -> tuple[np.ndarray, np.ndarray]:
    """The polygons that are left of `outlines` outside the `areas`, and which outline each is from."""
    lower = np.array(list(outlines), object)
    upper = np.array(list(areas), object)
    tree = shapely.STRtree(lower)
    is_hidden = np.zeros(len(lower), bool)
    is_hidden[tree.query(upper, "covers")[1]] = True  # far cheaper than a difference
    above, below = tree.query(upper, "intersects")
    stacked = np.concatenate([lower, upper])
    pairs = np.stack([below, len(lower) + above])  # places in `stacked`
    pairs = pairs[:, ~is_hidden[below]]
    pairs = pairs[:, np.argsort(pairs[0])]
    visible = visible_parts(stacked, pairs)[: len(lower)]
    polygons, source = polygons_of(visible)
    is_kept = ~is_hidden[source] & (shapely.area(polygons) > _SPECK_PX)
    return polygons[is_kept], source[is_kept]


def _polygons(geometries: object) -> np.ndarray:
    polygons, _ = polygons_of(np.array(geometries, object))
    return polygons[shapely.area(polygons) > _SPECK_PX]
