"""Going on from a segmenter: who may be in which fold, what is drawn into batches, and the comparison."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from raypath.annotations.base import IGNORE
from raypath.evaluation.identity import Identity
from raypath.models.bundle import Bundle
from raypath.models.segmenters import SeResNet
from raypath.recipes.load import load_recipe
from raypath.store.columns import pack_columns
from raypath.store.samples import Sample
from raypath.tasks.segment.anchoring import Anchor
from raypath.tasks.segment.corrections import leans_on_parent
from raypath.tasks.segment.crops import Crops, draw_batches, find_crops
from raypath.tasks.segment.measures import Peak, SlideScores
from raypath.tasks.segment.parent_comparison import compare, comparison_words
from raypath.tasks.segment.task import TASK
from raypath.tasks.study import Study
from raypath.training.later_splits import split_after
from raypath.training.novelty import carried_over, fit_novelty
from raypath.training.splits import split_slides
from tests.training.test_crops import RECIPE, chequered, slide


def slide_row(number, patient, share=1):
    names = {"core_id": f"s{number}", "slide_id": f"s{number}", "slide_digest": f"d{number}"}
    framing = {"is_framed": share < 1, "labelled_share": share}
    return names | framing | pack_columns({"patient_id": f"P{patient}"}) | {"regions": [1, 1]}


def trained(rows, recipe, parent=None):
    """The study of these slides, and the model that would come of it."""
    regions = np.array([row["regions"] for row in rows])
    split = split_after(parent, rows, regions, recipe) if parent else split_slides(rows, regions, recipe)
    study = Study(TASK, [], recipe, [Sample(row, 1, []) for row in rows], split, [], parent=parent)
    return study, Bundle(Path(), recipe, [], study.seen(), None)


def patients_of(study, chosen):
    return {row["patient_id"] for row in study.among(chosen)}


@pytest.mark.parametrize("seed", range(30))
def test_through_any_rounds_no_member_validates_or_is_scored_on_whom_it_has_learned_from(seed):
    rng = np.random.default_rng(seed)
    recipe = load_recipe(RECIPE, {"folds": int(rng.choice([1, 3, 5])), "test_fold": bool(seed % 3)})
    everyone = [slide_row(number, number // 2) for number in range(60)]
    study, model = trained(everyone[:16], recipe)
    learned = [patients_of(study, study.split.roles(fold)[0]) for fold in range(study.member_folds)]
    met = patients_of(study, np.ones(16, bool))
    for _ in range(4):
        rows = [everyone[index] for index in rng.choice(60, rng.choice([1, 3, 8, 40]), replace=False)]
        study, model = trained(rows, recipe, model)
        assert study.member_folds == len(learned)
        assert met.isdisjoint(patients_of(study, study.scored))
        for fold, before in enumerate(learned):
            train, validation, test = (patients_of(study, role) for role in study.split.roles(fold))
            before |= train
            assert before.isdisjoint(test)
            if study.split.holds_out:
                assert validation
                assert before.isdisjoint(validation)
        met |= {row["patient_id"] for row in rows}


def test_beside_the_first_dataset_its_patients_keep_their_folds_and_a_single_new_one_is_scored():
    rows = [slide_row(number, number) for number in range(11)]
    first, model = trained(rows[:10], RECIPE)
    study, _ = trained(rows, RECIPE, model)
    assert study.split.names[:10] == first.split.names
    assert patients_of(study, study.scored) == {"P10"}


@pytest.mark.parametrize(
    ("shares", "changes", "leans"),
    [
        ([0.01] * 20, {}, True),
        ([0.9] * 4 + [0.01] * 16, {}, True),
        ([0.9] * 5 + [0.01] * 15, {}, False),
        ([1] * 2, {}, False),
        ([0.01] * 20, {"classes": ["other", "pale", "dark"]}, False),
    ],
)
def test_cutoffs_stay_the_first_models_until_enough_slides_are_labelled_in_full(shares, changes, leans):
    _, model = trained([slide_row(number, number) for number in range(100, 110)], RECIPE)
    study, _ = trained([slide_row(number, number, share) for number, share in enumerate(shares)], RECIPE, model)
    assert leans_on_parent(model, load_recipe(RECIPE, changes), study.rows, study.split) == leans


def test_a_rejected_region_is_drawn_as_often_as_a_class():
    plain = slide(chequered(0))
    crops = Crops.of([find_crops(own, RECIPE) for own in (replace(plain, rejected=[(5, 5)]), *[plain] * 30)], RECIPE)
    assert crops.places[crops.is_rejected].tolist() == [[0, 0, 0]]
    rows = draw_batches(crops.kinds, np.zeros(len(crops.places)), 300, RECIPE.training, np.random.default_rng(0))
    assert crops.is_rejected[rows].mean() == pytest.approx(1 / 3, abs=0.01)


def test_a_correction_of_a_few_pixels_is_found_and_the_rest_is_unlabelled_tissue():
    labels = np.full((192, 192), IGNORE, np.uint8)
    labels[1:4, 1:4] = 1
    _, corners, holds = find_crops(slide(labels), RECIPE)
    assert corners.tolist() == [[0, 0]]
    assert holds.tolist() == [[False, True]]
    crops = Crops.of([find_crops(slide(labels), RECIPE, unlabelled=True)], RECIPE)
    assert crops.kinds.sum(0).tolist() == [0, 1, 0, 24]


def test_a_correction_replaces_the_labels_only_where_it_has_some():
    first, drawn = chequered(0), np.full((192, 192), IGNORE, np.uint8)
    drawn[30:100, 50:70] = 1 - first[30:100, 50:70]
    both = replace(slide(first), corrections=[slide(drawn, side=64)])
    found = both.paste((0, 0, 192, 192), both.block_labels, IGNORE)
    np.testing.assert_array_equal(found, np.where(drawn == IGNORE, first, drawn))


def test_the_anchor_teaches_nothing_until_an_unlabelled_answer_changes():
    torch.manual_seed(0)
    network = SeResNet([4, 4], 2).eval()
    anchor = Anchor(network, torch.device("cpu"))
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    labels = torch.zeros(2, 2, 16, 16)
    labels[0, 0] = 1
    logits = network.run(images)[0].detach().requires_grad_()
    (slope,) = torch.autograd.grad(anchor.held(0, images, logits, labels)[0], logits)
    assert slope.abs().max() < 1e-7
    _, (labelled, unlabelled) = anchor.held(0, images, logits + torch.tensor([2.0, 0])[:, None, None], labels)
    assert labelled == 0
    assert unlabelled > 0


def scored(areas):
    """From each slide's true, predicted and overlapping area. Two slides share each patient."""
    identities = (Identity.of(slide_row(number, number // 2)) for number in range(len(areas)))
    return [
        SlideScores(identity, 0.5, Peak(0, 0), True, 1, *own, np.zeros(0))
        for identity, own in zip(identities, areas, strict=True)
    ]


def test_the_change_in_dice_has_the_interval_of_a_paired_bootstrap_over_patients():
    rng = np.random.default_rng(0)
    true, share = rng.uniform(1, 5, 60), rng.uniform(0.3, 0.9, 60)
    before, after = (np.column_stack([true, true, true * (share + gain)]) for gain in (0, rng.uniform(0, 0.06, 60)))
    comparison = compare(scored(before), scored(after)[::-1])

    def change(patients):
        old, new = (areas.reshape(30, 2, 3)[patients].sum((0, 1)) for areas in (before, after))
        return new[2] / new[0] - old[2] / old[0]

    expected = stats.bootstrap([np.arange(30)], change, n_resamples=2000, method="percentile", rng=rng)
    assert comparison.change("dice") == pytest.approx(change(np.arange(30)))
    assert comparison.intervals.of("dice") == pytest.approx(tuple(expected.confidence_interval), abs=5e-4)
    assert "the new model is better" in comparison_words(comparison)
    assert "WORSE" in comparison_words(compare(scored(after), scored(before)))
    assert "WORSE" not in comparison_words(compare(scored(after), scored(before)), has_corrections=True)
    assert "4 patients cannot show" in comparison_words(compare(scored(before[:8]), scored(after[:8])))


def test_where_all_was_rejected_the_false_area_is_compared():
    comparison = compare(scored([(0, 2, 0)] * 4), scored([(0, 0.5, 0)] * 4))
    assert comparison.change("dice") is None
    assert "went from 8.000 to 2.000" in comparison_words(comparison)


def test_nobody_is_held_out_where_a_fold_would_train_without_the_target():
    recipe = load_recipe(RECIPE, {"folds": 3})
    _, model = trained([slide_row(number, number) for number in range(100, 110)], recipe)
    rows = [slide_row(number, number, 0.01) | {"regions": [1, int(number < 2)]} for number in range(9)]
    study, _ = trained(rows, recipe, model)
    assert not study.split.holds_out
    assert study.member_folds == 3


def test_a_change_of_the_network_does_not_pass_for_a_change_of_the_tissue():
    rng = np.random.default_rng(0)
    mixing, drift = rng.normal(size=(4, 40)), rng.normal(size=40) / 4
    usual, corrected, others = rng.normal(size=(3, 500, 4)) @ mixing + rng.normal(size=(3, 500, 40)) / 10
    strange = others + rng.normal(size=40)

    def drifted(features):
        return features + drift + rng.normal(size=features.shape) / 10

    first = fit_novelty(usual, others)
    second = carried_over(first, corrected, drifted(corrected))
    assert np.median(first.distances(drifted(others))) > 1
    assert np.median(second.distances(drifted(others))) == pytest.approx(np.median(first.distances(others)), rel=0.05)
    assert second.distances(drifted(strange)).min() > 1
