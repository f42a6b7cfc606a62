import numpy as np
import pytest
import shapely
from scipy import ndimage
from sklearn.metrics import f1_score, roc_auc_score

from raypath.evaluation.identity import Identity
from raypath.evaluation.kappa import cohens_kappa
from raypath.evaluation.roc import RocPoint, auc, roc, weighted_aucs
from raypath.store.heatmaps import FULL, Heatmap
from raypath.tasks.segment import overlap
from raypath.tasks.segment.measures import Peak, SlideScores
from raypath.tasks.segment.overlap import CUTOFFS, compare_pixels, detections, touched_cells
from raypath.tasks.segment.scores import intervals
from tests.support.annotation_files import asap, blank_slide, box, read_text


def test_auc_and_roc_with_ties_are_those_worked_out_by_hand():
    scores = np.array([0.9, 0.5, 0.5, 0.5, 0.1])
    truth = np.array([True, True, False, False, False])
    assert auc(scores, truth) == pytest.approx(5 / 6)  # of the six pairs, four are in order and two are tied
    by_hand = [RocPoint(None, 0, 0), RocPoint(0.9, 1 / 2, 0), RocPoint(0.5, 1, 2 / 3), RocPoint(0.1, 1, 1)]
    assert roc(scores, truth) == by_hand
    assert auc(scores, np.ones(5, bool)) is None
    assert roc(scores, np.ones(5, bool)) == []


def test_the_auc_of_a_draw_is_that_of_its_slides_repeated():
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.3
    scores = (rng.random(200) + truth * 0.3).round(1)
    draws = rng.integers(3, size=(5, 200))
    repeated = [roc_auc_score(truth.repeat(times), scores.repeat(times)) for times in draws]
    assert weighted_aucs(scores, truth, draws) == pytest.approx(repeated)
    only_positives = truth[None].astype(float)
    assert np.isnan(weighted_aucs(scores, truth, only_positives)).all()


def test_kappa_is_that_worked_out_by_hand():
    # They agree on 35 of 50, and would on 25 by chance.
    two_labels = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    assert cohens_kappa(two_labels) == pytest.approx((35 - 25) / (50 - 25))
    # They agree on 4 of 6, and would on (3 × 2 + 3 × 3) / 6 by chance. Only one of them ever says c.
    three_labels = [("a", "a"), ("a", "a"), ("a", "b"), ("b", "b"), ("b", "b"), ("b", "c")]
    assert cohens_kappa(three_labels) == pytest.approx((4 - 2.5) / (6 - 2.5))
    assert cohens_kappa([("a", "b")] * 3) == 0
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
    annotated = labels.rasterize(100, 90, 164, 55, heatmap.scale) == 1
    confusion = compare_pixels(heatmap.mask(0.4).view(np.uint8), heatmap, labels, annotated, (100, 90, 1203, 401))
    true, called, both = confusion[1].sum(), confusion[:, 1].sum(), confusion[1, 1]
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
    slides = []
    for number in range(20):
        annotations = number % 2
        score = rng.random() + 0.4 * annotations
        identity = Identity(str(number), str(number), f"p{number}")
        measured = {"true_mm2": 1, "predicted_mm2": 1, "overlap_mm2": rng.random(), "detections": np.zeros((1, 2, 2))}
        slides.append(SlideScores(identity, 0.7, Peak(score, score), score > 0.7, annotations, **measured))
    once = intervals(slides).bounds
    thrice = intervals(slides * 3).bounds
    for name in ("auc", "dice", "sensitivity"):
        assert once[name] == pytest.approx(thrice[name])
    area = roc_auc_score([slide.has_target for slide in slides], [slide.peak.filtered for slide in slides])
    assert once["auc"].low < area < once["auc"].high
