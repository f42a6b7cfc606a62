"""Generated arrays, one kind of trouble at a time and then all mixed."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from raypath.errors import SlideError
from raypath.tma.layout import LITTLE_TISSUE, find_cores
from tests.support.tma_images import (
    PENS,
    Distortion,
    draw_tma,
    misplaced,
    occupancy,
    random_distortion,
    random_occupancy,
)


def full(rows=6, columns=8):
    return np.ones((rows, columns), bool)


def with_losses(rows=6, columns=8):
    occupied = full(rows, columns)
    occupied[[0, 2, 3, -1], [0, 3, 5, 2]] = False
    return occupied


def check(occupied, distortion=None, *, seed=0, extra=()):
    """Every position of the grid is found, with the right status, row and column."""
    overview = draw_tma(occupied, distortion, seed=seed, extra=extra)
    layout = find_cores(overview.image, overview.mpp)
    np.testing.assert_array_equal(occupancy(layout), occupied)
    assert misplaced(layout, overview) == []
    assert sum(core.row is None for core in layout.cores) == len(extra)
    return layout, overview


@pytest.mark.parametrize("mpp", [4.7, 10.0, 20.0, 45.0])
def test_centres_are_in_pixels_of_the_image_given(mpp):
    layout, overview = check(with_losses(4, 6), Distortion(mpp=mpp, rotation_deg=4))
    assert [(core.row, core.column) for core in layout.cores] == [(r + 1, c + 1) for r, c in np.ndindex(4, 6)]
    error_um = (np.array([(core.x, core.y) for core in layout.cores]) - overview.centres.reshape(-1, 2)) * mpp
    present = overview.occupied.ravel()
    assert abs(error_um[present]).max() < 20
    assert abs(error_um[present].mean(axis=0)).max() < 5  # half a pixel's slip would show
    assert abs(error_um[~present]).max() < 120


@pytest.mark.parametrize("stain", ["he", "ihc"])
@pytest.mark.parametrize("diameter_mm", [0.6, 1.0, 1.5, 2.0])
def test_diameter_is_measured(diameter_mm, stain):
    layout, _ = check(full(3, 4), Distortion(diameter_mm=diameter_mm, stain=stain))
    assert layout.diameter_mm == pytest.approx(diameter_mm, rel=0.06)
    assert min(core.tissue_fraction for core in layout.cores) > 0.9
    assert layout.notes == ()


@pytest.mark.parametrize(
    "distortion",
    [
        Distortion(rotation_deg=15),
        Distortion(rotation_deg=-15, shear=0.15),
        Distortion(shear=-0.2),
        Distortion(wave=0.4),
        Distortion(jitter=0.09, pitch=1.7),
        Distortion(row_pitch=1.6),
        Distortion(pitch=3.0),
        Distortion(sector=(3, 4), sector_gap=0.3, rotation_deg=8),
        Distortion(sector=(3, 4), sector_gap=0.5, wave=0.2),
        Distortion(sector=(2, 0), sector_gap=0.75),
        Distortion(sector=(0, 4), sector_gap=1.5),
        Distortion(pitch=1.0, jitter=0.005),
        Distortion(pitch=0.97, jitter=0.005, stain="ihc", rotation_deg=6),
    ],
)
def test_distorted_grids(distortion):
    check(with_losses(), distortion)


@pytest.mark.parametrize("shape", [(2, 3), (2, 2), (1, 6), (5, 1), (1, 2)])
@pytest.mark.parametrize("rotation_deg", [0, -12])
def test_tiny_arrays(shape, rotation_deg):
    check(full(*shape), Distortion(rotation_deg=rotation_deg))


def test_600_cores_on_a_whole_glass():
    occupied = np.random.default_rng(0).random((20, 30)) > 0.1
    check(occupied, Distortion(glass_mm=(75, 25), rotation_deg=3, wave=0.3, damaged=0.1, dirt=60, pen="green"))


@pytest.mark.parametrize(
    ("shape", "empty"),
    [
        ((6, 8), np.s_[2]),
        ((6, 8), np.s_[1]),
        ((6, 8), np.s_[4]),
        ((7, 8), np.s_[2:4]),
        ((8, 8), np.s_[2::3]),
        ((6, 8), np.s_[:, 3]),
        ((3, 5), np.s_[1]),
        ((1, 6), np.s_[:, 2]),
    ],
)
def test_an_empty_line_keeps_its_number(shape, empty):
    occupied = full(*shape)
    occupied[empty] = False
    layout, _ = check(occupied, Distortion(rotation_deg=7, wave=0.15))
    assert layout.gaps
    assert not any(gap.between_sectors for gap in layout.gaps)
    assert any("keeps its number" in note for note in layout.notes)


@pytest.mark.parametrize("row", range(1, 8))
def test_an_empty_row_among_sectors(row):
    occupied = full(9, 6)
    occupied[row] = False
    layout, _ = check(occupied, Distortion(sector=(3, 3), sector_gap=0.6))
    assert sum(gap.between_sectors for gap in layout.gaps) == 3
    assert sum(gap.empty_lines for gap in layout.gaps) == 1


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_short_last_row_holds_patients(count, turns):
    occupied = full(5, 9)
    occupied[-1, count:] = False
    check(np.rot90(occupied, turns))


@pytest.mark.parametrize(
    "extra",
    [
        [(-1, 0), (-1, 1), (-1, 2)],
        [(5, 3), (5, 4), (5, 5)],
        [(6, 0), (6, 1), (6, 2)],
        [(5.6, 0.5), (5.6, 1.5), (5.6, 2.5)],
        [(-1.5, 2), (-1.5, 3), (-1.5, 4)],
        [(4, -1), (4, -2)],
        [(0, 11), (0, 12), (1, 11), (1, 12)],
        [(-2, -2)],
    ],
)
def test_controls_by_position(extra):
    layout, overview = check(full(5, 9), Distortion(rotation_deg=-5), extra=extra)
    controls = layout.cores[45:]
    assert {core.status for core in controls} == {"control"}
    distance = np.linalg.norm(np.array([(core.x, core.y) for core in controls])[:, None] - overview.extra, axis=2)
    assert distance.min(axis=0).max() < 2


def test_a_core_adrift_in_a_gap_adds_no_row():
    layout, _ = check(full(), Distortion(sector=(3, 0), sector_gap=0.5, pitch=1.8), extra=[(2.75, 3)])
    assert layout.cores[-1].status == "present"
    assert "Cores that fit no row and column: 1." in layout.notes


@pytest.mark.parametrize("stain", ["he", "ihc"])
@pytest.mark.parametrize("damage", ["split", "faint", "partial", "fatty", "sliver"])
def test_a_damaged_core_is_one_core(damage, stain):
    layout, _ = check(with_losses(), Distortion(damaged=0.3, damage=(damage,), stain=stain, diameter_mm=1.0))
    least = min(core.tissue_fraction for core in layout.cores if core.status == "present")
    if damage == "sliver":
        assert least < LITTLE_TISSUE
        assert any("little tissue" in note for note in layout.notes)
    if damage == "partial":
        assert LITTLE_TISSUE < least < 0.6


@pytest.mark.parametrize("stain", ["he", "ihc"])
@pytest.mark.parametrize(
    "clutter",
    [
        Distortion(black_margin=True),
        Distortion(glass=(205, 207, 212)),
        Distortion(glass=(255, 255, 255)),
        Distortion(dirt=30),
        Distortion(scale_bar=True),
        *(Distortion(pen=pen, black_margin=True) for pen in PENS),
    ],
)
def test_clutter_is_no_core(clutter, stain):
    check(with_losses(), replace(clutter, stain=stain))


def test_a_pen_stroke_through_empty_places_fills_none():
    occupied = full()
    occupied[2] = False
    overview = draw_tma(occupied, seed=0)
    cv2.polylines(overview.image, [overview.centres[2].astype(np.int32)], False, PENS["blue"], 20, cv2.LINE_AA)
    np.testing.assert_array_equal(occupancy(find_cores(overview.image, overview.mpp)), occupied)


def test_unscanned_white_around_grey_glass():
    overview = draw_tma(with_losses(), Distortion(glass=(228, 228, 230), pitch=2.2, stain="ihc"), seed=0)
    scanned = np.zeros(overview.image.shape[:2], bool)
    for x, y in overview.centres[overview.occupied].astype(int):
        scanned[y - 24 : y + 24, x - 24 : x + 24] = True
    overview.image[~scanned] = 255
    layout = find_cores(overview.image, overview.mpp)
    np.testing.assert_array_equal(occupancy(layout), overview.occupied)
    assert layout.diameter_mm == pytest.approx(0.6, rel=0.06)


def test_cores_cut_by_the_edge_of_the_scan():
    overview = draw_tma(full(), Distortion(jitter=0.01), seed=0)
    left = int(overview.centres[:, 0, 0].mean())
    layout = find_cores(overview.image[:, left:], overview.mpp)
    np.testing.assert_array_equal(occupancy(layout), full())
    assert misplaced(layout, replace(overview, centres=overview.centres - (left, 0))) == []
    assert all(0.35 < core.tissue_fraction < 0.75 for core in layout.cores if core.column == 1)


@pytest.mark.parametrize("seed", range(40))
def test_mixed_distortions_misnumber_no_core(seed):
    rng = np.random.default_rng(seed)
    distortion = random_distortion(rng)
    overview = draw_tma(random_occupancy(rng, rng.integers(4, 13), rng.integers(5, 15)), distortion, seed=seed)
    layout = find_cores(overview.image, overview.mpp)
    found = sum(core.status != "missing" for core in layout.cores)
    assert abs(found - overview.occupied.sum()) <= 1
    # An empty line beside a lone gap between sectors cannot be seen, and then the user must be told.
    assert misplaced(layout, overview) == [] or any("wide enough to hide" in note for note in layout.notes)


def test_a_declared_diameter_is_kept_or_refused():
    overview = draw_tma(full(3, 4), Distortion(diameter_mm=1.0), seed=0)
    assert find_cores(overview.image, overview.mpp, 1.0).diameter_mm == 1.0
    assert "0.8 mm was declared" in find_cores(overview.image, overview.mpp, 0.8).notes[0]
    for wrong in (0.6, 1.5):
        with pytest.raises(SlideError, match=rf"about 1\.0 mm across, not the {wrong} mm declared"):
            find_cores(overview.image, overview.mpp, wrong)


def no_arrays():
    rng = np.random.default_rng(0)

    def stained(mask):
        return np.where(mask[..., None], rng.normal((190, 110, 170), 12, (*mask.shape, 3)), 242).astype(np.uint8)

    field = cv2.GaussianBlur(rng.normal(size=(600, 900)), (0, 0), 22)
    y, x = np.mgrid[:600, :900]
    yield "glass", stained(x < 0)
    yield "white", np.full((300, 300, 3), 255, np.uint8)
    yield "black", np.zeros((300, 300, 3), np.uint8)
    yield "one pixel", np.zeros((1, 1, 3), np.uint8)
    yield "noise", rng.integers(0, 256, (300, 300, 3), np.uint8)
    yield "resection", stained(np.hypot(x - 450, 1.4 * (y - 300)) < 330 + 3000 * field)
    yield "chips", stained(field > field.std())
    yield (
        "needle biopsies",
        stained((abs((y + 15 * np.sin(x / 70)) % 150 - 75) < 20 + 300 * field) & (abs(x - 450) < 380)),
    )
    yield "one core", draw_tma(full(1, 1), seed=0).image
    yield "dirt", draw_tma(~full(), Distortion(dirt=40, pen="green"), seed=0).image


@pytest.mark.parametrize("image", [pytest.param(image, id=name) for name, image in no_arrays()])
def test_a_slide_that_is_no_array_is_refused(image):
    with pytest.raises(SlideError, match="not a tissue microarray"):
        find_cores(image, 20.0)


def test_a_first_row_mostly_in_fragments_is_no_row_of_controls():
    overview = draw_tma(full(5, 9), Distortion(diameter_mm=1.0), seed=0)
    for x, y in overview.centres[0, 3:].astype(int):
        overview.image[y - 30 : y + 5, x - 30 : x + 30] = overview.image[0, 0]
    layout = find_cores(overview.image, overview.mpp)
    assert [core.status for core in layout.cores] == ["present"] * 45
    assert misplaced(layout, overview) == []


@pytest.mark.parametrize("colour", [(232, 226, 236), (150, 150, 150), (200, 120, 180)])
def test_even_cores_on_pure_white(colour):
    image = np.full((300, 400, 3), 255, np.uint8)
    for row, column in np.argwhere(with_losses(5, 7)):
        cv2.circle(image, (50 * int(column) + 50, 50 * int(row) + 50), 17, colour, cv2.FILLED)
    np.testing.assert_array_equal(occupancy(find_cores(image, 20.0)), with_losses(5, 7))


def test_a_short_row_that_opens_a_sector_holds_patients():
    occupied = full(7, 8)
    occupied[-1, 3:] = False
    check(occupied, Distortion(sector=(3, 4)))
