"""Which regions a reviewer is asked about first."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from raypath.annotations.base import Region
from raypath.recipes.load import load_recipe
from raypath.slides.frame import Frame
from raypath.store.heatmaps import FULL, Heatmap
from raypath.tasks.segment.doubt import find_near_misses, with_doubt

RECIPE = load_recipe("cribriform", {"mpp": 1})


def test_large_regions_of_the_target_near_the_cutoff_come_first():
    by_falling_doubt = [
        ("g4_cribriform", 0.41, 0.1),
        ("g4_cribriform", 0.3, 0.1),  # a near miss
        ("g4_cribriform", 0.9, 0.1),
        ("g3", 0.5, 0.1),
        ("g4_cribriform", 0.41, 0.0001),
        ("g4_cribriform", 1, 0.1),
    ]
    regions = [Region(name, shapely.Polygon(), {"mean": mean, "area_mm2": mm2}) for name, mean, mm2 in by_falling_doubt]
    doubts = [region.measurements["doubt"] for region in with_doubt(regions, 0.4, RECIPE)]
    assert doubts == sorted(set(doubts), reverse=True)
    assert doubts[-1] == 0


def test_of_several_members_their_disagreement_counts():
    by_falling_doubt = [(0.8, 0.4), (0.3, 0.2), (0.9, 0.1), (0.41, 0.02)]
    regions = [
        Region("g4_cribriform", shapely.Polygon(), {"mean": mean, "disagreement": disagreement, "area_mm2": 10})
        for mean, disagreement in by_falling_doubt
    ]
    doubts = [region.measurements["doubt"] for region in with_doubt(regions, 0.4, RECIPE)]
    assert doubts == pytest.approx([1, 0.8, 0.4, 0.08], abs=0.01)


def test_a_near_miss_is_wide_background_just_under_the_cutoff():
    probabilities, classes = np.zeros((100, 100)), np.zeros((100, 100), np.uint8)
    probabilities[8:32, 8:32] = 0.3  # a rim of two cells
    probabilities[10:30, 10:30], classes[10:30, 10:30] = 0.9, RECIPE.target_index
    probabilities[10:30, 60:80], classes[10:30, 60:80] = 0.3, 1
    probabilities[60:80, 10:30] = 0.1
    probabilities[60:80, 60:80] = 0.3
    heatmap = Heatmap((probabilities * FULL).astype(np.uint16), (0, 0), (2, 2), 2)
    spread = replace(heatmap, values=heatmap.values // 3)
    frame = Frame((0, 0), (1, 1), (200, 200), (0, 0, 200, 200))
    (found,) = find_near_misses(heatmap, spread, classes, 0.5, frame, RECIPE)
    assert found.measurements["disagreement"] == pytest.approx(0.1, abs=1e-4)
    assert found.geometry.bounds == (120, 120, 160, 160)
    assert found.measurements["mean"] == pytest.approx(0.3, abs=1e-4)
