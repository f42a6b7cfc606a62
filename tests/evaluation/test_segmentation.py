import numpy as np
import pytest
import shapely
from scipy import ndimage
from sklearn.metrics import cohen_kappa_score, f1_score, roc_auc_score, roc_curve

from raypath.evaluation.kappa import cohens_kappa
from raypath.store.heatmaps import FULL, Heatmap
from raypath.tasks.segment import overlap
from raypath.tasks.segment.overlap import CUTOFFS, compare_pixels, detections, touched_cells
from raypath.tasks.segment.scores import auc, intervals, roc
from tests.support.annotation_files import asap, blank_slide, box, read_text


def test_auc_and_roc_with_ties_are_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.3
    scores = (rng.random(200) + truth * 0.3).round(1)
    assert auc(scores, truth) == pytest.approx(roc_auc_score(truth, scores))
    points = [(point["false_positive_rate"], point["sensitivity"]) for point in roc(scores, truth)]
    assert np.allclose(points, np.transpose(roc_curve(truth, scores, drop_intermediate=False)[:2]))
    assert auc(scores, np.ones(200, bool)) is None


def test_kappa_is_scikit_learns():
    rng = np.random.default_rng(1)
    for classes in (2, 5):
        first = rng.integers(classes, size=60)
        second = np.where(rng.random(60) < 0.6, first, rng.integers(classes + 1, size=60))
        assert cohens_kappa(zip(first, second, strict=True)) == pytest.approx(cohen_kappa_score(first, second))
    assert cohens_kappa([("a", "a")] * 3) is None
    assert cohens_kappa([]) is None


@pytest.mark.parametrize(("most_px", "within"), [(overlap.MAX_COMPARED_PX, 1e-9), (100_000, 2e-3)])
def test_dice_is_that_of_the_pixels(tmp_path, monkeypatch, most_px, within):
    monkeypatch.setattr(overlap, "MAX_COMPARED_PX", most_px)
    corners, ignored = [(160.2, 110.7), (1290.4, 150.3), (700.9, 480.1)], box(600, 100, 640, 300)
    text = asap(("a", "Polygon", corners), ("ignore", "Polygon", ignored))
    labels = read_text(tmp_path, text, blank_slide(1400, 600, (100, 90, 1203, 401)), classes=["other", "a"])
    values = (np.random.default_rng(2).random((55, 164)) * FULL).astype(np.uint16)
    heatmap = Heatmap(values, (100, 90), (7.3713, 7.3713), 7.3713)
    touched = touched_cells([region.geometry for region in labels.regions()], heatmap)
    true, called, both = compare_pixels(heatmap, 0.4, labels, 1, touched, (100, 90, 1203, 401))
    y, x = np.mgrid[90:491, 100:1303] + 0.5
    predicted = values[((y - 90) // 7.3713).astype(int), ((x - 100) // 7.3713).astype(int)] >= round(0.4 * FULL)
    truth, kept = (
        shapely.contains_xy(shapely.Polygon(corners), x, y),
        ~shapely.contains_xy(shapely.Polygon(ignored), x, y),
    )
    assert 2 * both / (true + called) == pytest.approx(f1_score(truth[kept], predicted[kept]), abs=within)


def test_detections_are_those_of_a_plain_count():
    rng = np.random.default_rng(3)
    smooth = ndimage.gaussian_filter(rng.random((150, 200)), 1.5)
    values = ((smooth - smooth.min()) / np.ptp(smooth) * FULL).astype(np.uint16)
    values[40:70], values[:, 90:130] = 0, 0
    corners = rng.integers(0, (190, 140), (12, 2)).tolist()
    heatmap = Heatmap(values, (0, 0), (4, 4), 1000)
    # Each reaches one pixel into its sixth column of cells, and ends on the edge of its fifth row.
    touched = touched_cells([shapely.box(4 * x, 4 * y, 4 * x + 21, 4 * y + 20) for x, y in corners], heatmap)
    cutoffs = [*CUTOFFS[::3], 0.61]
    for cutoff, counts in zip(cutoffs, detections(heatmap, touched, cutoffs, 6), strict=True):
        numbers, _ = ndimage.label(values >= round(cutoff * FULL), np.ones((3, 3)))
        for least, found in zip((6, 0), counts, strict=True):
            kept = set(np.flatnonzero(np.bincount(numbers.ravel()) > least)) - {0}
            met = [kept & set(numbers[y : y + 5, x : x + 6].ravel()) for x, y in corners]
            assert found.tolist() == [sum(map(bool, met)), len(kept.difference(*met))]


def test_copies_of_a_patients_slide_do_not_narrow_the_intervals():
    rng = np.random.default_rng(4)
    slides = [
        {"slide_id": str(n), "patient_id": f"p{n}", "truth": n % 2 == 1, "positive": score > 0.7, "annotations": n % 2}
        | {"score": score, "score_unfiltered": score, "true_mm2": 1, "predicted_mm2": 1, "overlap_mm2": rng.random()}
        | {"detections": np.zeros((1, 2, 2))}
        for n in range(20)
        for score in [rng.random() + 0.4 * (n % 2)]
    ]
    once, thrice = intervals(slides), intervals(slides * 3)
    assert all(once[key] == pytest.approx(thrice[key]) for key in ("auc", "dice", "sensitivity"))
    area = roc_auc_score([slide["truth"] for slide in slides], [slide["score"] for slide in slides])
    assert once["auc"][0] < area < once["auc"][1]
