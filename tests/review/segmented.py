"""A segmenter's results whose regions the test chooses, to be corrected."""

from typing import NamedTuple

import shapely

from raypath.annotations.base import Region
from raypath.annotations.diameters import diameter_mm
from raypath.recipes.load import load_recipe
from raypath.store.columns import pack_columns
from raypath.tasks.segment.ranking import encode_regions, regions_file
from tests.support.segment_results import SIDE_PX, heat, write_case, write_results

CLASSES = load_recipe("cribriform").classes
OTHER, G3, FUSED, TARGET = (CLASSES[index] for index in (0, 1, 2, -1))


class Predicted(NamedTuple):
    """`outline` is a geometry, or a box's left, top, right and bottom, in level-0 pixels."""

    name: str
    outline: object
    doubt: float
    is_near_miss: bool = False


def write_segmented(folder, slides, settings=None):
    """`slides` are (path, regions, columns of the row to set). A slide's regions get its id and _1, _2 and so on."""
    rows, files = [], {}
    for path, predicted, given in slides:
        row = {"slide_id": path.stem, "tissue_mm2": (SIDE_PX / 1000) ** 2} | given
        mpp_xy = row.pop("mpp_xy", (1, 1))
        found = [_region(one, mpp_xy) for one in predicted if not one.is_near_miss]
        near_misses = [_region(one, mpp_xy) for one in predicted if one.is_near_miss]
        targets = [region for region in found if region.name == TARGET]
        areas = [sum(one.measurements["area_mm2"] for one in found if one.name == name) for name in CLASSES[1:]]
        row |= {"class_areas": areas, "area_mm2": areas[-1], "regions": len(targets), "positive": bool(targets)}
        row["largest_mm"] = max((diameter_mm(region.geometry, mpp_xy) for region in targets), default=0)
        row["doubts"] = [region.measurements["doubt"] for region in (*found, *near_misses)]
        row["found"] = [{"x": one.geometry.centroid.x, "y": one.geometry.centroid.y} for one in targets]
        rows.append((path, heat((2, 2, 8, 6, 0.9)), row))
        files[regions_file(row["slide_id"])] = encode_regions(row["slide_id"], found, near_misses)
    write_results(folder, rows, settings=settings, model=str(folder.with_name("model")))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_two_biopsies(folder):
    """At 1 µm/px. From the most doubtful: b_1, a_2, a_3 (a near miss), a_1, b_2."""
    first = [
        Predicted(TARGET, (10, 10, 50, 40), 0.3),
        Predicted(G3, (70, 10, 110, 50), 0.8),
        Predicted(TARGET, (10, 100, 30, 120), 0.5, is_near_miss=True),
    ]
    second = [Predicted(TARGET, (20, 20, 80, 100), 0.9), Predicted(FUSED, (100, 100, 140, 140), 0.1)]
    columns = pack_columns({"patient_id": "P1", "cohort": "north", "site": "left apex"})
    slides = [(write_case(folder, "a"), first, columns), (write_case(folder, "b"), second, columns)]
    return write_segmented(folder / "results", slides)


def _region(predicted, mpp_xy):
    outline = shapely.box(*predicted.outline) if isinstance(predicted.outline, tuple) else predicted.outline
    area_mm2 = outline.area * mpp_xy[0] * mpp_xy[1] / 1e6
    return Region(predicted.name, outline, {"doubt": predicted.doubt, "area_mm2": area_mm2})
