import numpy as np
import pytest

from raypath.errors import SlideError
from raypath.tma.assign import assign_cores
from raypath.tma.corrections import CORRECTIONS_HEADER, Correction, read_corrections
from raypath.tma.layout import find_cores
from raypath.tma.maps import read_map
from raypath.tma.orientation import ORIENTATIONS
from tests.support.tma_maps import (
    FORMS,
    TURNS,
    count_patients,
    full_block,
    plain_layout,
    random_case,
    row_gap,
    write_map,
    write_table,
)
from tests.support.tma_slips import SLIPS, leaves_a_trace, slip_case


@pytest.fixture
def map_of(tmp_path):
    return lambda ids, form="positions", spacers=((), ()): read_map(
        write_map(tmp_path / "map.csv", ids, form, spacers=spacers)
    )


def notched(rows=7, columns=8):
    ids = full_block(rows, columns, replicates=2)
    ids[-1, 3:] = ids[1, 2] = ""
    return ids


def given(result):
    return {core.name: core.columns["patient_id"] for core in result.cores if core.columns and core.status == "present"}


def truth(section):
    return {f"r{r + 1:02}c{c + 1:02}": section[r, c] for r, c in np.argwhere(section != "") if section[r, c][0] == "P"}


@pytest.mark.parametrize("name", ORIENTATIONS)
def test_each_orientation_is_found_and_has_its_name(map_of, name):
    section = TURNS[name](notched())
    result = assign_cores(plain_layout(section), map_of(notched()), (), None)
    assert (result.settled, result.orientation, given(result)) == (True, name, truth(section))


@pytest.mark.parametrize("blank_in_map", [True, False])
def test_an_empty_first_row_shifts_nobody(map_of, blank_in_map):
    ids = notched()
    ids[3, 5] = ids[4, 1] = ""
    section = ids[1:].copy()
    if blank_in_map:
        ids[0] = ""
    result = assign_cores(plain_layout(section), map_of(ids), (), None)
    if blank_in_map:
        assert given(result) == truth(section)
        assert result.cores[0].map_row == 2
    else:
        assert given(result) == {}
        assert "The map's row 1 has 8 cores, and the slide has 0 there." in result.notes
        assert result.candidates[0].patients == truth(section)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("blank_in_map", [True, False])
@pytest.mark.parametrize(("width", "numbered"), [(2.0, 1), (2.5, 1), (2.5, 0)])
def test_an_empty_middle_row_shifts_nobody_even_beside_a_sector_gap(map_of, form, blank_in_map, width, numbered):
    ids, section = notched(), notched()
    section[3] = ""
    tma_map = map_of(section if blank_in_map else ids, form, ([4] if width > 2 else [], []))
    section = section if numbered else np.delete(section, 3, axis=0)
    result = assign_cores(plain_layout(section, gaps=[row_gap(3, width, numbered)]), tma_map, (), None)
    if width > 2 and not blank_in_map and "grid" not in form:
        # A list shows no sectors, so this could as well be one wide gap and a section torn at its last row.
        assert given(result) == {}
        assert truth(section) in [candidate.patients for candidate in result.candidates]
    else:
        assert given(result) == truth(section)


@pytest.mark.parametrize("form", FORMS)
def test_a_sector_gap_as_wide_as_a_row_takes_no_patients(map_of, form):
    section = np.insert(notched(), 3, "", axis=0)
    layout = plain_layout(section, gaps=[row_gap(3, 2.0, 1)])
    result = assign_cores(layout, map_of(notched(), form, ([3], [])), (), None)
    assert given(result) == truth(section)
    assert not any(core.columns for core in result.cores if core.row == 4)


@pytest.mark.parametrize(("shape", "ways"), [((5, 7), 4), ((6, 6), 8)])
def test_a_full_rectangle_assigns_nobody_and_each_candidates_line_settles_it(map_of, tmp_path, shape, ways):
    ids = full_block(*shape)
    layout, tma_map = plain_layout(ids, gaps=[row_gap(2, 1.5)]), map_of(ids)
    result = assign_cores(layout, tma_map, (), None, "slide, 1")
    assert not result.settled
    assert not any(core.columns or core.map_row for core in result.cores)
    assert len(result.candidates) == ways
    for candidate in result.candidates:
        assert candidate.patients == truth(TURNS[candidate.orientation](ids))
        (tmp_path / "fix.csv").write_text(f"{CORRECTIONS_HEADER}\n{candidate.correction}\n")
        corrections = read_corrections(tmp_path / "fix.csv")["slide, 1"]
        assert given(assign_cores(layout, tma_map, corrections, "turned-180")) == candidate.patients


@pytest.mark.parametrize("blanks", [np.s_[0, 0], np.s_[0, :3], np.s_[-1, 3:], np.s_[-1, 2:], np.s_[1, 2]])
def test_one_cue_that_could_be_a_marker_or_a_loss_needs_the_orientation_or_a_second_cue(map_of, blanks):
    ids = full_block(7, 9)
    ids[blanks] = ""
    result = assign_cores(plain_layout(ids), map_of(ids), (), None)
    assert given(result) == {}
    assert "if it omits a marker" in result.notes[0]
    assert given(assign_cores(plain_layout(ids), map_of(ids), (), "as-mapped")) == truth(ids)
    ids[4, 5] = ""
    assert given(assign_cores(plain_layout(ids), map_of(ids), (), None)) == truth(ids)


@pytest.mark.parametrize("orientation", [None, "as-mapped"])
def test_tissue_where_the_map_has_none_needs_review_but_dust_and_a_stated_control_do_not(map_of, orientation):
    ids = notched()
    ids[4, 6] = ids[2, 1] = ""
    tma_map, section = map_of(ids), ids.copy()
    section[1, 2] = "extra"
    for fraction in (0.95, 0.15):
        result = assign_cores(plain_layout(section, fractions={(2, 3): fraction}), tma_map, (), orientation)
        assert given(result) == {}
        assert "The map has a blank where the slide has 1 core (r02c03)." in result.notes
    assert given(assign_cores(plain_layout(section, fractions={(2, 3): 0.05}), tma_map, (), orientation)) == truth(ids)
    marked = [Correction("s", "rename", "r02c03", status="control")]
    assert given(assign_cores(plain_layout(section), tma_map, marked, orientation)) == truth(ids)

    beside = np.column_stack([ids, ["extra"] + [""] * 6])
    assert (
        "The map has no position for 1 core (r01c09)."
        in assign_cores(plain_layout(beside), tma_map, (), orientation).notes
    )
    assert given(assign_cores(plain_layout(ids, controls=[(1, 11)]), tma_map, (), orientation)) == truth(ids)


@pytest.mark.parametrize("slip", SLIPS)
def test_no_slip_that_leaves_a_trace_gives_a_wrong_patient(map_of, slip):
    cases = [case for seed in range(25) if leaves_a_trace(case := slip_case(slip, seed))]
    assert len(cases) > 10
    for case in cases:
        rows, columns = (np.flatnonzero((case.section != "").any(axis)) for axis in (1, 0))
        section = case.section[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        for orientation in (None, case.orientation):
            result = assign_cores(plain_layout(section), map_of(case.ids, "headed grid"), (), orientation)
            assert given(result) in ({}, truth(section))


def test_a_cell_that_the_reader_could_not_place_needs_review(tmp_path):
    ids = notched()
    lines = [["", "", "Tonsil"], ["", *range(1, 9)], *([chr(65 + row), *cells] for row, cells in enumerate(ids))]
    result = assign_cores(plain_layout(ids), read_map(write_table(tmp_path / "map.csv", lines)), (), "as-mapped")
    assert given(result) == {}
    assert "C1 (Tonsil)" in result.notes[0]


def test_a_stated_orientation_settles_only_what_the_slide_allows(map_of):
    ids = full_block(6, 8)
    turned = TURNS["turned-180"](ids)
    assert given(assign_cores(plain_layout(turned), map_of(ids), (), "turned-180")) == truth(turned)
    own = [Correction("s", "orientation", orientation="turned-180")]
    assert given(assign_cores(plain_layout(turned), map_of(ids), own, "as-mapped")) == truth(turned)
    assert len(assign_cores(plain_layout(ids[1:]), map_of(ids), (), "as-mapped").candidates) == 2
    ids[0, 0] = ""
    result = assign_cores(plain_layout(ids), map_of(ids), (), "turned-180")
    assert (given(result), result.candidates[0].orientation) == ({}, "as-mapped")


def test_a_placement_out_of_order_fails_the_slide(map_of):
    placement = Correction("s", "placement", orientation="as-mapped", placement=(((1, 1), (3, 1)), ((1, 1),)))
    with pytest.raises(SlideError, match="rows out of order"):
        assign_cores(plain_layout(notched()), map_of(notched()), [placement], None)


@pytest.mark.parametrize("places", [[(-1, 7), (-1, 8)], [(0, 7), (0, 8)], [(-0.6, 7.4)]])
def test_controls_off_the_grid_settle_a_full_rectangle(map_of, places):
    ids = np.vstack([np.full((2, 8), "", object), full_block(5, 8)])
    ids[0, :2] = "Liver"
    section = np.fliplr(ids[2:])
    result = assign_cores(plain_layout(section, controls=places), map_of(ids), (), None)
    assert given(result) == truth(section)
    assert {core.status for core in result.cores if core.row is None} == {"control"}


def test_a_placement_that_starts_outside_the_grid_is_put_into_words(map_of):
    ids = np.hstack([np.full((6, 2), "", object), full_block(6, 8)])
    ids[:2, 0] = "Liver"
    ids[3, 5] = ""  # the slide has a core there, so a person must choose
    layout = plain_layout(full_block(6, 8), controls=[(1, -1), (2, -1)])
    candidate = assign_cores(layout, map_of(ids), (), "as-mapped").candidates[0]
    assert "r1=1 c-1=1" in candidate.correction
    assert "row 1 is the map's row 1" in candidate.description
    assert "the column 2 steps left of the grid is the map's column 1" in candidate.description


def test_the_map_says_who_is_a_control_unless_the_user_does(map_of):
    ids = notched()
    ids[2, 2] = "tonsil"
    layout = plain_layout(ids[:-1], controls=[(7, 1), (7, 2), (7, 3)])
    marked = [Correction("s", "rename", "r01c01", status="control")]
    result = assign_cores(layout, map_of(ids), marked, None)
    assert [given(result)[name] for name in ("x01", "x02", "x03")] == ids[-1, :3].tolist()
    assert {core.name: core.columns for core in result.cores if core.status == "control"} == {
        "r01c01": {},
        "r03c03": {"control_name": "tonsil"},
    }


def test_controls_that_the_map_leaves_out_do_not_pass_for_its_short_row(map_of):
    ids = full_block(6, 8)
    ids[-1, 3:] = ""
    section = np.vstack([ids[-1:], ids])
    section[0, :3], section[-1, 1:] = "liver", ""
    assert given(assign_cores(plain_layout(section), map_of(ids), (), None)) in ({}, truth(section))


def test_controls_that_the_map_leaves_out_do_not_pass_for_a_lost_row(map_of):
    ids = full_block(5, 10)
    ids[-1, 6:] = ""
    section = np.vstack([["liver"] * 3 + [""] * 7, ids[:-1]])
    for orientation in (None, "as-mapped"):
        assert given(assign_cores(plain_layout(section), map_of(ids), (), orientation)) in ({}, truth(section))


@pytest.mark.parametrize("orientation", [None, "as-mapped"])
def test_a_map_that_does_not_fit_gives_both_shapes(map_of, orientation):
    result = assign_cores(plain_layout(notched(9, 10)), map_of(notched()), (), orientation)
    assert (result.settled, given(result)) == (False, {})
    assert all(words in " ".join(result.notes) for words in ("does not fit", "9 × 10", "7 × 8"))


def test_another_blocks_map_of_the_same_shape_is_not_accepted(map_of):
    rng = np.random.default_rng(0)
    for _ in range(20):
        ours, theirs = full_block(7, 9), full_block(7, 9)
        ours.flat[rng.choice(63, 10)] = theirs.flat[rng.choice(63, 5, replace=False)] = ""
        assert not assign_cores(plain_layout(ours), map_of(theirs), (), None).settled


def test_no_core_gets_a_wrong_patient_through_detection(tmp_path):
    settled = 0
    for seed in range(6):
        case = random_case(seed)
        slide, tma_map = case.draw(), read_map(case.write_map(tmp_path))
        result = assign_cores(find_cores(slide.image, slide.mpp), tma_map, (), None if seed > 2 else case.orientation)
        right, wrong = count_patients(result.cores, case.section, slide.centres, slide.radius_px)
        assert wrong == 0
        assert right >= 0.9 * len(truth(case.section)) * result.settled
        settled += result.settled
    assert settled >= 4
