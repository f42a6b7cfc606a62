"""A slide's white point, and what it is stained with."""

import cv2
import numpy as np
import pytest

from raypath.tasks.ihc.doubts import Doubt, doubt_remarks, score_doubts
from raypath.tasks.ihc.stains import Staining, Stains, density_levels, find_stains, separate
from tests.support.discs import AEC, DAB, FAST_RED, HAEMATOXYLIN, discs


def staining(image, mpp=0.5):
    return find_stains([image], mpp).staining


def real_images(folder, every=1):
    return [cv2.imread(str(file), cv2.IMREAD_COLOR_RGB) for file in sorted((folder / "images").iterdir())[::every]]


def test_mixed_stains_are_separated_by_beer_and_lambert():
    light = 230 * 10 ** -(0.4 * HAEMATOXYLIN + 0.6 * DAB)
    stains = Stains(white=(230, 230, 230))
    haematoxylin, dab = separate(density_levels(np.full((1, 1, 3), light.round(), np.uint8), stains), stains)
    assert haematoxylin.item() == pytest.approx(40, abs=1)
    assert dab.item() == pytest.approx(60, abs=1)


@pytest.mark.parametrize("white", [(245, 245, 245), (218, 214, 203), (232, 232, 243)])
def test_the_white_point_is_the_glass(white):
    image = discs(0, (1, 1, 1, 1), diameter_um=100).scan(white=white)
    assert find_stains([image], 0.5).white == pytest.approx(white, abs=2)


def test_white_padding_is_not_taken_for_glass():
    image = discs(0, (1, 1, 1, 1), diameter_um=100).scan(white=(236, 236, 236))
    padded = np.pad(image, ((64, 64), (0, 0), (0, 0)), constant_values=255)
    assert find_stains([padded], 0.5).white == pytest.approx((236, 236, 236), abs=2)


@pytest.mark.parametrize("compartment", ["nucleus", "cytoplasm", "membrane"])
@pytest.mark.parametrize("strength", [0, 0.3, 1, 3])
def test_dab_of_any_strength_can_be_scored(compartment, strength):
    core = discs(1, (1, 1, 1, 1), compartment, diameter_um=100)
    core.dab *= strength
    assert staining(core.scan()).can_be_scored


@pytest.mark.parametrize("compartment", ["nucleus", "cytoplasm", "membrane"])
@pytest.mark.parametrize("shares", [(1, 1, 0, 0), (1, 0, 0, 1)], ids=["weak", "strong"])
def test_fast_red_is_refused(compartment, shares):
    assert not staining(discs(2, shares, compartment, diameter_um=160).scan(chromogen=FAST_RED)).can_be_scored


def test_aec_is_a_red_chromogen():
    image = discs(3, (1, 0, 1, 1), "cytoplasm", diameter_um=100).scan(chromogen=AEC)
    assert staining(image) == Staining.RED_CHROMOGEN


def test_a_hue_between_dab_and_aec_is_in_doubt():
    stains = find_stains([discs(3, (1, 0, 1, 1), "cytoplasm", diameter_um=100).scan(chromogen=(AEC + DAB) / 2)], 0.5)
    assert score_doubts((), stains, 100) == Doubt.REDDISH


def test_a_tinted_field_without_glass_is_remarked_on():
    field = discs(4, (1, 0, 0, 0), diameter_um=100).scan(white=(245, 210, 140))[70:190, 70:190]
    stains = find_stains([field], 0.5)
    core = {"score_doubts": score_doubts((), stains, 100)}
    no_glass, check = doubt_remarks([core], stains)
    assert no_glass.startswith("No clear glass was seen")
    assert Doubt.NO_GLASS in check


def test_a_plain_core_gets_no_remark():
    stains = find_stains([discs(5, (1, 1, 1, 1), diameter_um=100).scan()], 0.5)
    assert doubt_remarks([{"score_doubts": score_doubts((), stains, 100)}], stains) == []


def test_real_dab_is_never_refused(real_data):
    fields = real_images(real_data / "ihc-ki67")
    overviews = real_images(real_data / "tma-overviews")
    assert {staining(image, 0.3) for image in fields} == {Staining.H_DAB}
    assert all(staining(image, 20).can_be_scored for image in overviews)


def test_real_h_and_e_is_refused(real_data):
    fields = real_images(real_data / "colorectal-glands", every=5)
    assert sum(staining(image, 1).can_be_scored for image in fields) <= 1  # in one field the eosin has faded to grey
