from itertools import combinations

import numpy as np
import pytest

from raypath.tma.blocks import judge_block
from raypath.tma.orientation import EIGHT, ORIENTATIONS
from raypath.tma.sections import Section, match_sections
from tests.support.tma_images import Distortion, labelled_overviews
from tests.support.tma_maps import TURNS, full_block
from tests.support.tma_sections import draw_section, recut, section_of, turned_image

LOOK, PUNCHED = Distortion(jitter=0.05, damaged=0.15), np.ones((7, 8), bool)


@pytest.fixture(scope="module")
def first():
    return section_of(draw_section(PUNCHED, LOOK, 1, 0).image, LOOK.mpp)


@pytest.mark.parametrize("turn", ORIENTATIONS)
def test_another_section_is_matched_with_its_turn_even_without_its_first_row(first, turn):
    punched = PUNCHED.copy()
    punched[0] = False
    second = section_of(turned_image(draw_section(punched, LOOK, 1, 1).image, turn), LOOK.mpp)
    match = match_sections(first, Section.from_json(second.to_json()))
    assert match.turn.name == turn
    names = TURNS[turn](np.array([[f"r{r:02}c{c:02}" for c in range(1, 9)] for r in range(2, 8)]))
    assert len(match.pairs) > 35
    for ours, theirs in match.pairs:
        assert first.names[ours] == names[*second.cells[theirs]]


def test_other_blocks_of_the_same_template_are_not_matched(first):
    others = [section_of(draw_section(PUNCHED, LOOK, block, 0).image, LOOK.mpp) for block in range(2, 8)]
    assert not any(match_sections(one, other) for one, other in combinations([first, *others], 2))


def test_small_arrays_with_one_map_need_review_and_are_not_said_to_differ():
    look = Distortion(jitter=0)
    small = {name: section_of(draw_section(PUNCHED[:3, :4], look, int(name), 0).image, look.mpp) for name in "12"}
    assert ["too few or too evenly set" in verdict.reason for verdict in judge_block(small).values()] == [True] * 2


def test_turns_compose_as_images_do():
    ids = full_block(3, 4)
    for first in EIGHT:
        for second in EIGHT:
            assert np.array_equal(TURNS[first.then(second).name](ids), TURNS[second.name](TURNS[first.name](ids)))


def test_real_blocks_differ_from_each_other_and_resemble_their_recuts(real_data):
    overviews = list(labelled_overviews(real_data))
    sections = [section_of(image, mpp) for _, image, mpp, _ in overviews]
    assert not any(match_sections(one, other) for one, other in combinations(sections, 2))
    for section, (_, image, mpp, centres) in zip(sections[::5], overviews[::5], strict=True):
        second = section_of(turned_image(recut(image, centres, 0), "turned-left"), mpp)
        assert match_sections(section, second).turn.name == "turned-left"
