import cv2
import numpy as np
import pytest

from raypath.models.focus import relative_sharpness
from raypath.models.inputs import sharpness
from raypath.recipes.load import load_recipe
from raypath.store.flags import Reason
from raypath.tasks.classify.decision import CoreResult, MemberScores, decide, flags
from raypath.tasks.classify.warnings import warnings

PAPER = load_recipe("nguyen2021")
TUMOUR, NORMAL, OTHER = [0.6, 0.3, 0.1], [0.3, 0.6, 0.1], [0.05, 0.05, 0.9]


def outcome(draws, recipe=PAPER, expected=None, learned=None):
    result = decide(MemberScores(np.array(draws), learned=learned), recipe, len(draws) > 1, expected)
    return result.predicted, result.decision, result.doubt


def test_bp_ps_and_us_by_hand():
    decision = decide(
        MemberScores(np.array([[[0.8, 0.2, 0], [0, 0.4, 0.6]], [[0.4, 0.6, 0], [0, 0.0, 1.0]]])), PAPER, True
    )
    result = CoreResult(decision).columns(PAPER)
    found = [[result[f"{score}_{name}"] for name in PAPER.classes] for score in ("bp", "ps", "us")]
    np.testing.assert_allclose(found, [[1, 0, 1], [0.3, 0.3, 0.4], [0.02, 0.04, 0.02]])
    assert result["tumor_fraction"] == 0.5


def test_the_most_votes_win_even_against_a_higher_score():
    assert outcome([[TUMOUR, TUMOUR, OTHER, OTHER, TUMOUR]]) == ("tumor", "tumor", "")
    wide = load_recipe(PAPER, {"decision.vote_margin": 1})
    assert outcome([[TUMOUR, TUMOUR, OTHER, OTHER, TUMOUR]], wide) == ("tumor", "other", "")


def test_equal_votes_go_to_the_higher_score():
    assert outcome([[TUMOUR, OTHER]]) == ("other", "other", "")


def test_without_rts_scores_within_1_percent_are_uncertain_but_still_predicted():
    assert outcome([[TUMOUR, [0.3, 0.61, 0.09]]]) == ("normal", "uncertain", "tie between tumor and normal")
    assert decide(MemberScores(np.array([[TUMOUR]])), PAPER, False).spreads is None


def test_equal_votes_and_scores_go_to_the_smaller_spread():
    # Over four draws, the first tile is tumour three times; the second is normal at 0.75 throughout.
    steady = [0, 0.75, 0.25]
    draws = [[[1, 0, 0], steady]] * 3 + [[[0, 0, 1], steady]]
    assert outcome(draws) == ("tumor", "uncertain", "tie between tumor and normal")  # US 0.094 against 0
    assert outcome(draws, load_recipe(PAPER, {"decision.spread_margin": 0.09})) == ("tumor", "normal", "")


def test_another_class_than_the_expected_one_is_uncertain():
    assert outcome([[NORMAL]], expected="tumor") == ("normal", "uncertain", "expected tumor")
    assert outcome([[NORMAL]], expected="normal") == ("normal", "normal", "")


def test_a_small_tumour_can_win_by_its_fraction_or_by_what_was_learned():
    tiles, learned = [[TUMOUR, OTHER, OTHER, OTHER]], np.array([0.9, 0.0, 0.1])
    assert outcome(tiles, learned=learned)[0] == "other"
    assert outcome(tiles, load_recipe(PAPER, {"decision.target_fraction": 0.25}))[:2] == ("tumor", "tumor")
    assert outcome(tiles, load_recipe("colorectal-tma"), learned=learned)[:2] == ("tumor", "tumor")


@pytest.mark.parametrize(
    ("confidence", "novelty", "relative", "tissue", "reason"),
    [
        (0.9, 0.5, None, 1, ""),
        (0.9, 1.1, 0.5, 1, f"{Reason.UNLIKE}; blurred"),
        (0.5, 0.5, 1, 0.02, "nearly empty; low confidence"),
    ],
)
def test_flags(confidence, novelty, relative, tissue, reason):
    recipe = load_recipe("colorectal-tma")
    decision = decide(MemberScores(np.array([[TUMOUR]])), recipe, False)
    result = CoreResult(decision, flags(recipe, confidence, novelty, relative, tissue)).columns(recipe)
    assert (result["needs_review"], result["reason"]) == (bool(reason), reason)


@pytest.mark.parametrize(
    ("settings", "is_robust"),
    [
        ({}, True),
        ({"training.augmentation": "stain"}, False),  # as in every model of format 1
        ({"training.views": 0}, False),
        ({"training.max_varied_tiles": 0}, False),
    ],
)
def test_only_a_model_that_saw_another_scanner_passes_a_slight_blur_and_glass(settings, is_robust):
    recipe = load_recipe("colorectal-tma", settings)
    noise = np.random.default_rng(0).normal(size=(200, 200))
    detail = sum(sigma_px * cv2.GaussianBlur(noise, (0, 0), sigma_px) for sigma_px in (0.7, 1.5, 3, 6))
    core = np.dstack([(128 + 30 * detail / detail.std()).clip(0, 255).astype(np.uint8)] * 3)

    def blurred_flags(sigma_px):
        relative = relative_sharpness(recipe, sharpness(cv2.GaussianBlur(core, (0, 0), sigma_px)), sharpness(core))
        return flags(recipe, 0.9, 0.5, relative, 1, "tumor")

    assert blurred_flags(0.2) == []
    assert blurred_flags(1) == ([] if is_robust else [Reason.BLURRED])
    assert blurred_flags(3) == [Reason.BLURRED]
    assert flags(recipe, 0.9, 0.5, None, 0.02, "other") == ([] if is_robust else [Reason.NEARLY_EMPTY])
    assert flags(recipe, 0.9, 0.5, None, 0.02, "tumor") == [Reason.NEARLY_EMPTY]
    assert flags(recipe, 0.9, 1.1, None, 0.02, "other") == [Reason.UNLIKE, Reason.NEARLY_EMPTY]


def test_a_slide_or_cohort_that_is_mostly_unlike_gets_a_warning():
    def slide(name, cohort, unlike, cores=10):
        return [
            {"slide_id": name, "cohort": cohort, "predicted": "a", "reason": Reason.UNLIKE * (n < unlike)}
            for n in range(cores)
        ]

    cohort, slides = warnings(slide("s1", "home", 1, 30) + slide("s2", "away", 8))
    assert ("away (8 of 10 cores)" in cohort, "s2 (8 of 10 cores)" in slides) == (True, True)
    assert warnings(slide("s1", "home", 1)) == []
    assert "this data is unlike" in warnings(slide("s1", None, 9))[0]
