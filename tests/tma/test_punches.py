"""Which cores are one punch, on drawn sections whose truth is known."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from raypath.store.punches import SectionOrder
from raypath.tma import punches
from tests.support.tma_images import Distortion, draw_tma, labelled_overviews
from tests.support.tma_maps import full_block
from tests.support.tma_sections import (
    as_cut,
    count_pairs,
    cut_drawn,
    cut_section,
    declared,
    joined,
    recut,
    turned_image,
    unmapped,
)

LOOK = Distortion(jitter=0.05, damaged=0.15)
FULL, IDS = np.ones((8, 9), bool), full_block(8, 9, replicates=2)
SMALL, SMALL_IDS = np.ones((3, 3), bool), full_block(3, 3, replicates=3)


def without(occupied, lost):
    kept = occupied.copy()
    kept[lost] = False
    return kept


def punch_ids(cores):
    return {core["core_id"]: core["punch_id"] for core in cores}


@pytest.fixture(scope="module")
def sections():
    """The second has lost its first row and is scanned finer. The third has lost a middle column and the last one."""
    return [
        cut_section("a", FULL, LOOK, 1, 0, "as-mapped", IDS),
        cut_section("b", without(FULL, 0), replace(LOOK, mpp=14), 1, 1, "turned-left", IDS),
        cut_section("c", without(FULL, np.s_[:, [3, 8]]), replace(LOOK, row_pitch=1.1), 1, 2, "transposed-180", IDS),
    ]


@pytest.fixture(scope="module")
def other_block():
    return cut_section("z", FULL, LOOK, 2, 0, "as-mapped", IDS)


@pytest.fixture(scope="module")
def small_sections():
    return [cut_section(name, SMALL, LOOK, 3, at, "turned-180", SMALL_IDS) for at, name in enumerate("ab")]


@pytest.mark.parametrize(
    ("blocks", "has_map"),
    [
        (["", "", ""], [True] * 3),
        (["TMA-07", "", "n/a"], [True] * 3),
        (["TMA-07", "tma 7", "TMA_7"], [False] * 3),
        (["7", "7", "7"], [False, True, False]),
    ],
)
def test_turned_sections_with_lost_lines_are_joined_by_a_map_or_a_block(sections, blocks, has_map):
    slides = zip(sections, blocks, has_map, strict=True)
    cores, notes = joined([declared(slide if mapped else unmapped(slide), block) for slide, block, mapped in slides])
    pairs, right, wrong = count_pairs(cores)
    assert pairs > 90
    assert right == pairs
    assert wrong == 0
    assert notes == []


def test_slides_with_neither_a_map_nor_one_block_are_not_joined(sections):
    a, b, c = map(unmapped, sections)
    cores, _ = joined([declared(a, "1-11"), declared(b, "11-1"), c])
    assert all(core["punch_id"] == core["core_id"] for core in cores)


def test_a_block_and_a_map_give_the_same_ids_in_separate_jobs(sections):
    slides = [declared(slide, "TMA7") for slide in sections]
    apart = [core for slide in slides for core in joined([slide])[0]]
    assert punch_ids(apart) == punch_ids(joined(slides)[0])
    assert punch_ids(apart)["a_r02c03"] == "TMA7-R2C3"


def test_a_section_that_is_added_above_the_others_changes_no_id(sections):
    slides = [declared(unmapped(slide), "B") for slide in sections]
    before, _ = joined(slides[1:2])
    after, _ = joined(slides, SectionOrder().with_call(["b"]).with_call(["a", "b", "c"]))
    assert punch_ids(before).items() <= punch_ids(after).items()
    assert {core["slide_id"]: core["section_number"] for core in after} == {"a": 1, "b": 2, "c": 3}


def test_another_block_under_the_same_name_is_kept_apart(sections, other_block):
    cores, (note,) = joined([declared(unmapped(slide), "B") for slide in (*sections, other_block)])
    assert count_pairs(cores)[2] == 0
    assert "z from a, as their cores do not look alike" in note


@pytest.mark.parametrize("names", [("", ""), ("A", "B")])
def test_two_blocks_of_the_same_donors_share_no_id(sections, other_block, names):
    cores, _ = joined([declared(sections[0], names[0]), declared(other_block, names[1])])
    assert max(Counter(punch_ids(cores).values()).values()) == 1


def test_one_name_with_two_maps_gives_no_id_twice(sections, other_block):
    rows, record = other_block
    rows = [row | {"patient_id": f"other {row['patient_id']}"} for row in rows]
    cores, (note,) = joined([declared(sections[0], "1"), declared((rows, record), "1")])
    assert max(Counter(punch_ids(cores).values()).values()) == 1
    assert "their maps differ" in note


def test_a_map_that_is_laid_the_wrong_way_round_joins_nothing(sections):
    rows, record = sections[1]
    rows = [row | {"map_row": 9 - row["map_row"], "map_column": 10 - row["map_column"]} for row in rows]
    rows = [row | {"patient_id": IDS[row["map_row"] - 1, row["map_column"] - 1]} for row in rows]
    cores, (note,) = joined([declared(sections[0], "B"), declared((rows, record), "B")])
    assert count_pairs(cores)[1:] == (0, 0)
    assert "one punch would have two positions" in note


def test_a_core_with_another_patient_than_its_punch_is_not_joined(sections):
    rows, record = sections[1]
    rows = [rows[0] | {"patient_id": "somebody else"}, *rows[1:]]
    cores, (note,) = joined([sections[0], (rows, record)])
    assert punch_ids(cores)[rows[0]["core_id"]] == rows[0]["core_id"]
    assert rows[0]["core_id"] in note


def test_a_slide_that_needs_review_has_no_punches(sections):
    rows, record = sections[1]
    cores, _ = joined([sections[0], (rows, replace(record, status="needs_review"))])
    assert {core["punch_id"] for core in cores if core["slide_id"] == "b"} == {None}


def test_a_small_array_needs_both_its_block_and_its_map(small_sections):
    cores, notes = joined([declared(slide, "B") for slide in small_sections])
    pairs, right, _ = count_pairs(cores)
    assert right == pairs
    assert notes == []
    for slides in (small_sections, [declared(unmapped(slide), "B") for slide in small_sections]):
        cores, (note,) = joined(slides)
        assert count_pairs(cores)[1:] == (0, 0)
        assert "too little to tell" in note


@pytest.mark.parametrize(("blanks", "is_joined"), [(np.s_[3:, 3:], True), (np.s_[:0], False)])
def test_only_its_blanks_can_show_how_a_regular_array_lies(blanks, is_joined):
    look, occupied = Distortion(jitter=0), without(np.ones((5, 6), bool), blanks)
    slides = [
        cut_drawn(name, draw_tma(occupied, look, seed=at), turn, block="B")
        for at, (name, turn) in enumerate({"a": "as-mapped", "b": "transposed"}.items())
    ]
    pairs, right, wrong = count_pairs(joined(slides)[0])
    assert right == (pairs if is_joined else 0)
    assert wrong == 0


def test_sections_that_resemble_only_their_neighbours_are_joined_with_few_comparisons(sections, monkeypatch):
    rows, record = declared(unmapped(sections[0]), "B")
    slides = []
    for depth in range(50):
        pattern = record.details["section"] | {"orientation": str(depth)}
        name = f"s{depth}"  # so that they do not arrive in the order of their depths
        own = [row | {"slide_id": name, "core_id": name + row["core_id"][1:]} for row in rows]
        slides.append((own, replace(record, slide_id=name, details={"section": pattern})))
    pattern = punches.Section.from_json(record.details["section"])
    identity = punches.match_sections(pattern, pattern)
    compared = []

    def if_neighbours(first, second):
        compared.append(second)
        return identity if abs(int(first.orientation) - int(second.orientation)) == 1 else None

    monkeypatch.setattr(punches, "match_sections", if_neighbours)
    monkeypatch.setattr(punches, "match_declared", lambda first, second: None)
    cores, _ = joined(slides)
    assert set(Counter(punch_ids(cores).values()).values()) == {50}
    assert len(compared) < 12 * 50


def test_real_blocks_under_one_name_are_kept_apart_and_a_recut_is_joined(real_data):
    overviews = list(labelled_overviews(real_data))[::3]
    _, image, mpp, centres = overviews[0]
    images = {name: image for name, image, _, _ in overviews}
    images["recut"] = turned_image(recut(image, centres, 0), "transposed")
    cores, _ = joined([as_cut(name, image, mpp, block="B") for name, image in images.items()])
    blocks = {core["slide_id"]: core["recipient_block"] for core in cores}
    assert blocks["recut"] == blocks[overviews[0][0]]
    assert len(set(blocks.values())) == len(overviews)
