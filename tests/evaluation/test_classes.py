"""Every class of a segmenter: diameters, shares, patients, and their agreement with outlines."""

import math

import numpy as np
import pytest
import shapely
from scipy.spatial.distance import pdist
from shapely import affinity
from sklearn.metrics import f1_score

import raypath
from raypath.annotations.diameters import diameter_mm
from raypath.recipes.load import load_recipe
from raypath.recipes.tumor import tumor_classes
from raypath.slides.frame import Frame
from raypath.store.heatmaps import FULL, Heatmap
from raypath.store.ledger import SlideRecord
from raypath.tasks.segment.patients import patient_table
from raypath.tasks.segment.regions import find_regions
from tests.support.segment_results import CELL_PX, SIDE_PX, heat, metrics_of, write_case, write_results
from tests.support.studies import rows

RECIPE = load_recipe("cribriform")
DISC = shapely.Point(0, 0).buffer(1, quad_segs=64)
SHAPES_UM = {
    "disc": (affinity.scale(DISC, 250, 250), 0.5),
    "tilted ellipse": (affinity.rotate(affinity.scale(DISC, 400, 90), 37), 0.8),
    "rectangle": (shapely.box(-150, -200, 150, 200), 0.5),
    "ring": (affinity.scale(DISC - affinity.scale(DISC, 0.8, 0.8), 300, 300), 0.6),
    "L": (shapely.box(-300, -400, 300, 400) - shapely.box(-250, -400, 300, 350), 1.0),
}


@pytest.mark.parametrize("shape", SHAPES_UM)
@pytest.mark.parametrize("mpp_xy", [(0.25, 0.25), (0.5, 0.4)])
def test_a_region_has_the_diameter_of_its_shape(shape, mpp_xy):
    outline, expected_mm = SHAPES_UM[shape]
    cell_um, cells = 2, 500
    y, x = (np.mgrid[:cells, :cells] + 0.5 - cells / 2) * cell_um
    scale = tuple(cell_um / mpp for mpp in mpp_xy)
    heatmap = Heatmap(shapely.contains_xy(outline, x, y) * np.uint16(FULL), (0, 0), scale, cell_um)
    frame = Frame((0, 0), scale, (cells, cells), (0, 0, 4000, 4000))
    (region,) = find_regions(heatmap, None, 0.5, frame, "a")
    assert region.measurements["diameter_mm"] == pytest.approx(expected_mm, abs=2 * cell_um / 1000)


def test_a_diameter_is_the_greatest_distance_between_two_corners():
    for points in np.random.default_rng(0).normal(0, 300, (50, 12, 2)):
        expected_mm = pdist(points * (0.5, 0.25)).max() / 1000
        assert diameter_mm(shapely.MultiPoint(points), (0.5, 0.25)) == pytest.approx(expected_mm, rel=1e-4)


@pytest.mark.parametrize(
    ("classes", "listed", "expected"),
    [
        (["other", "Benign", "Gleason 3", "Cribriform"], None, ("gleason_3", "cribriform")),
        (["other", "PIN", "G3", "Cribriform"], None, ()),
        (["other", "PIN", "G3", "Cribriform"], ["G3", "Cribriform"], ("g3", "cribriform")),
        (["other", "PIN", "G3", "Cribriform"], ["PIN", "G3"], ()),
        (["other", "stroma", "Cribriform"], None, ()),
    ],
)
def test_tumour_is_what_the_recipe_lists_or_plainly_names(classes, listed, expected):
    recipe = load_recipe(RECIPE, {"classes": classes, "target": "cribriform", "tumor_classes": listed})
    assert tumor_classes(recipe) == expected


def test_a_misspelt_class_of_tumour_is_refused():
    with pytest.raises(raypath.UsageError, match="tumor_classes names 'g4_fussed'"):
        load_recipe("cribriform", ["tumor_classes=[g4_fussed, g4_cribriform]"])


def biopsy(patient_id, g3_mm2, cribriform_mm2, largest_mm):
    sizes = {"class_areas": [g3_mm2, 0, 0, 0, 0, cribriform_mm2], "tissue_mm2": 10, "largest_mm": largest_mm}
    return {"patient_id": patient_id, "cohort": None, "positive": cribriform_mm2 > 0, "reason": "", **sizes}


def test_a_patient_s_share_is_of_all_their_tumour_and_a_failed_slide_is_never_hidden():
    slides = [biopsy("P1", 1, 1, 0.3), biopsy("p 1", 7, 1, 0.9), biopsy("P2", 0, 0, 0), biopsy(None, 1, 1, 2)]
    failed = [SlideRecord(name, "", "", "failed", columns={"patient_id": name}) for name in ("P2", "P3")]
    first, second, third = patient_table(slides, failed, RECIPE)
    assert first["share_of_tumor"] == 0.2
    assert first["largest_mm"] == 0.9
    assert first["area_mm2_other"] == 10
    assert not first["needs_review"]
    assert second["share_of_tumor"] is None
    assert second["reason"] == "a slide failed"
    assert third["positive"] is None
    assert third["largest_mm"] is None


def test_evaluate_scores_every_class_and_the_reported_measures(tmp_path):
    g3, cribriform = RECIPE.classes.index("g3"), RECIPE.target_index
    cases = {  # the outlines in pixels, and the predicted boxes in cells
        "a": (
            [("G3", 0, 0, 60, 80), ("Cribriform", 80, 80, 140, 160)],
            [(0, 0, 8, 10, g3), (10, 10, 18, 20, cribriform)],
        ),
        "b": ([("G3", 3, 3, 83, 43)], [(0, 0, 6, 5, g3), (6, 0, 10, 5, cribriform)]),
        "c": ([("Cribriform", 0, 0, 30, 40), ("G3", 0, 40, 90, 80)], []),
    }
    slides, true, predicted = [], [], []
    for name, (outlines, boxes) in cases.items():
        classes = heat(*boxes)
        slides.append((write_case(tmp_path, name, *outlines), classes == cribriform, {"classes": classes}))
        true.append(np.zeros((SIDE_PX, SIDE_PX)))
        for label, left, top, right, bottom in outlines:
            true[-1][top:bottom, left:right] = g3 if label == "G3" else cribriform
        predicted.append(np.kron(classes, np.ones((CELL_PX, CELL_PX))))
    outcome = raypath.run_evaluate(
        write_results(tmp_path / "results", slides), tmp_path / "out", truth=tmp_path / "truth"
    )

    metrics = metrics_of(outcome.out)
    expected = f1_score(np.ravel(true), np.ravel(predicted), labels=[g3, cribriform], average=None)
    assert [metrics["classes"][name]["dice"] for name in ("g3", "g4_cribriform")] == pytest.approx(expected)
    assert metrics["classes"]["g4_fused"]["dice"] is None
    by_slide = rows(outcome.out / "slides.csv")
    assert [row["true_share_of_tumor"] for row in by_slide] == ["0.5", "0.0", "0.25"]
    assert [row["predicted_share_of_tumor"] for row in by_slide] == ["0.5", "0.4", ""]
    assert metrics["share_of_tumor"]["mean_absolute_error"] == pytest.approx((0.4 + 0.25) / 3)
    errors_um = [math.hypot(64, 80) - 100, math.hypot(32, 40), -50]
    assert metrics["largest_mm"]["bias"] == pytest.approx(np.mean(errors_um) / 1000)
