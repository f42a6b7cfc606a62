"""The mathematics of learning from slides' diagnoses, on arrays."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge

from raypath.evaluation.matching import LabelledCore
from raypath.models.heads import softmax
from raypath.recipes.load import load_recipe
from raypath.store.ledger import SlideRecord
from raypath.tasks.diagnose import streaming
from raypath.tasks.diagnose.blend import blend_experts
from raypath.tasks.diagnose.head import BagHead, statistics_of
from raypath.tasks.diagnose.labels import are_grades, classes_of, read_slide_labels, tidy_label
from raypath.tasks.diagnose.learner import BagLearner, _inner_folds
from raypath.tasks.diagnose.pooling import fit_ridges
from raypath.tasks.diagnose.results import patient_table
from raypath.tasks.diagnose.scores import drawn_scores, score_diagnoses
from raypath.training.trial import FitPlan, weigh

WIDTH = 32


def fitted(bags, labels, trains, classes=2):
    """The head as its file gives it back, and what its trial reported."""
    recipe = load_recipe("slide-labels", {"classes": list("abc"[:classes]), "training.steps": 60})
    slides = [streaming.Summary.of(lambda bag=bag: bag, len(bags) * 20) for bag in bags]
    validation = trains & (np.arange(len(bags)) < 6)
    plan, scores = FitPlan(labels, classes, trains & ~validation, validation, seed=0, refit=True), {}
    (member,) = BagLearner(slides, np.arange(len(bags))).fit(plan, recipe, scores.update)
    return BagHead.from_arrays(member.head.to_arrays()), scores


def test_a_few_tiles_among_more_than_memory_keeps_are_found(monkeypatch):
    monkeypatch.setattr(streaming, "_MOST_KEPT", 32)
    rng, labels, trains = np.random.default_rng(0), np.arange(80) % 2, np.arange(80) < 50
    bags = [rng.standard_normal((rng.integers(20, 400), WIDTH), np.float32) for _ in labels]
    for bag, label in zip(bags, labels, strict=True):
        bag += rng.standard_normal(WIDTH, np.float32) * 0.3  # each slide's own stain
        bag[:2, :16] += 1.5 * label
    head, scores = fitted(bags, labels, trains)
    of_slides, of_tiles = zip(*(head.logits(bag, statistics_of(bag)) for bag in bags[50:]), strict=True)
    assert metrics.roc_auc_score(labels[50:], softmax(np.array(of_slides))[:, 1]) > 0.95
    top_tiles = [softmax(tiles)[:, 1].argmax() for tiles in of_tiles[1::2]]
    assert max(top_tiles) < 2
    assert scores["share_attention"] > 0.5
    assert head.attention.absence[0] > head.attention.absence[1]


def test_a_slight_change_of_every_tile_is_found_and_a_class_without_examples_is_never_given():
    rng, labels, trains = np.random.default_rng(1), np.arange(100) % 2, np.arange(100) < 40
    bags = [rng.standard_normal((30, WIDTH), np.float32) + np.float32(0.15 * label) for label in labels]
    head, _ = fitted(bags, labels, trains, classes=3)
    probabilities = softmax(np.array([head.logits(bag, statistics_of(bag))[0] for bag in bags[40:]]))
    assert metrics.roc_auc_score(labels[40:], probabilities[:, 1]) > 0.97
    assert probabilities[:, 2].max() == 0


@pytest.mark.parametrize("slides", [8, 40])
def test_ridge_regression_is_scikit_learns(slides):
    rng = np.random.default_rng(slides)
    inputs, labels = rng.standard_normal((slides, WIDTH)), np.arange(slides) % 3
    weights, targets = weigh(labels), np.eye(3)[labels]
    (ours,) = fit_ridges(inputs, targets, weights, [0.5])
    spread = weights @ ((inputs - weights @ inputs) ** 2).sum(1)
    theirs = Ridge(0.5 * spread).fit(inputs, targets, weights * slides)
    assert ours(inputs) == pytest.approx(4 * theirs.predict(inputs))


def test_the_blend_follows_the_evidence_and_is_calibrated():
    rng = np.random.default_rng(0)
    true_logits = rng.normal(0, 2, 4000)
    labels = (rng.random(4000) < 1 / (1 + np.exp(-true_logits))).astype(int)
    experts = np.column_stack([3 * true_logits, rng.normal(0, 5, 4000)])  # too sure of itself; and noise
    good, noise = blend_experts(experts[..., None] * [0, 1], labels, weigh(labels), np.array([0.5, 0.5]))
    assert good == pytest.approx(1 / 3, rel=0.15)
    assert noise < 1e-4


def test_inner_folds_keep_patients_whole_and_every_class_in_training():
    patients, labels = np.array([7, 7, 3, 3, 5, 9, 9, 1]), np.array([0, 1, 0, 0, 1, 2, 0, 1])
    held_out = _inner_folds(patients, labels, 3, np.random.default_rng(0))
    assert held_out.sum(1).tolist() == [1, 1, 1, 1, 1, 0, 0, 1]
    for fold in held_out.T:
        assert not set(patients[fold]) & set(patients[~fold])


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_and_their_draws_are_scikit_learns(classes):
    rng = np.random.default_rng(classes)
    recipe = load_recipe("slide-labels", {"classes": list(range(classes)), "ordered": True})
    true = np.arange(60) % classes
    probabilities = softmax(rng.integers(3, size=(60, classes)) + np.eye(classes)[true])  # with ties
    predicted, weights = probabilities.argmax(1), rng.integers(3, size=60)
    slides = []
    for number, own in enumerate(probabilities):
        row = {"slide_id": f"s{number}", "label": str(true[number]), "predicted": str(predicted[number])}
        slides.append(LabelledCore.of(row | {f"ps_{name}": value for name, value in enumerate(own)}))

    def expected(sample_weight):
        return {
            "auc": metrics.roc_auc_score(np.eye(classes)[true], probabilities, sample_weight=sample_weight),
            "accuracy": metrics.accuracy_score(true, predicted, sample_weight=sample_weight),
            "balanced_accuracy": metrics.balanced_accuracy_score(true, predicted, sample_weight=sample_weight),
            "quadratic_kappa": metrics.cohen_kappa_score(
                true, predicted, weights="quadratic", sample_weight=sample_weight
            ),
        }

    assert score_diagnoses(slides, recipe).overall == pytest.approx(expected(None))
    drawn = drawn_scores(true, predicted, probabilities, np.arange(len(true)), recipe)(weights[None].astype(float))
    assert {name: drawn[name][0] for name in expected(None)} == pytest.approx(expected(weights))


@pytest.mark.parametrize(
    ("written", "classes", "are_ordered"),
    [
        (["10", "2.0", "2", "01"], ["1", "2", "10"], True),
        (["g3", "benign", "g1", "exclude"], ["benign", "g1", "g3"], True),
        (["3+", "0", "1+"], ["0", "1+", "3+"], True),
        (["tumor", "normal", "adenoma"], ["normal", "adenoma", "tumor"], False),
        (["her2", "p53"], ["her2", "p53"], False),
        (["4+3", "3+4", "3+5"], ["3+4", "3+5", "4+3"], False),
    ],
)
def test_classes_are_found_in_their_order(written, classes, are_ordered):
    assert classes_of(map(tidy_label, written)) == classes
    assert are_grades(classes) == are_ordered


def test_a_row_names_a_slide_by_its_file_but_not_by_another_block(tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text("slide_id,label\ns1.SVS,a\nS2.ome.tif,b\nS3.pt,c\nS4.b2,d\nS4,#REF!\n")
    labels = read_slide_labels(table, "label", [{"slide_id": f"S{number}"} for number in range(1, 5)])
    assert {name: given["label"] for name, given in labels.items()} == {"S1": "a", "S2": "b", "S3": "c", "S4.b2": "d"}


@pytest.mark.parametrize(
    ("classes", "ordered", "expected", "reason"),
    [
        (["negative", "tumor"], False, "tumor", ""),
        (["low", "high"], True, "high", ""),
        (["a", "b"], False, "a", "slides disagree"),
    ],
)
def test_one_slide_with_a_finding_decides_for_its_patient(classes, ordered, expected, reason):
    recipe = load_recipe("slide-labels", {"classes": classes, "ordered": ordered})
    slides = [
        {"patient_id": patient, "cohort": None, "predicted": classes[share > 0.5]}
        | {f"ps_{classes[0]}": 1 - share, f"ps_{classes[1]}": share}
        for patient, share in (("P1", 0.1), ("p1", 0.9), ("P1", 0.1), (None, 0.9))
    ]
    (patient,) = patient_table(slides, [], recipe)
    assert patient["slides"] == 3
    assert patient["predicted"] == expected
    assert patient["reason"] == reason


def test_a_patient_whose_other_slide_failed_is_not_plainly_negative():
    recipe = load_recipe("slide-labels", {"classes": ["negative", "tumor"]})
    negative = {"patient_id": "P1", "cohort": None, "predicted": "negative", "ps_negative": 0.9, "ps_tumor": 0.1}
    failed = [SlideRecord(name, "", "", "failed", columns={"patient_id": name}) for name in ("p1", "P2")]
    partly_read, unread = patient_table([negative], failed, recipe)
    assert partly_read["slides_failed"] == 1
    assert partly_read["reason"] == "a slide failed"
    assert unread["predicted"] is None
    assert unread["needs_review"]
