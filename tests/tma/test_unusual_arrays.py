"""Ink, cores of two sizes, staggered arrays and grids by hand. Each slide is drawn from its known centres."""

import cv2
import numpy as np
import pytest
from PIL import Image

import raypath
from raypath.errors import SlideError
from raypath.tma.assign import assign_cores
from raypath.tma.by_hand import hand_layout
from raypath.tma.corrections import Correction
from raypath.tma.layout import find_cores
from raypath.tma.maps import read_map
from tests.support.studies import rows, write_rows
from tests.support.tma_maps import write_table

PITCH = 80


def square(n_rows, n_columns):
    return {(r + 1, c + 1): (100 + c * PITCH, 160 + r * PITCH) for r, c in np.ndindex(n_rows, n_columns)}


def draw(centres, axes=lambda place: (25, 25), seed=0):
    random = np.random.default_rng(seed)
    width, height = np.max(list(centres.values()), axis=0).astype(int) + 100
    mask = np.zeros((height, width), np.uint8)
    for place, centre in centres.items():
        at = np.rint(centre + random.normal(0, 1.5, 2)).astype(int).tolist()
        cv2.ellipse(mask, at, axes(place), random.uniform(0, 180), 0, 360, 1, cv2.FILLED)
    stain = random.uniform(0.4, 1.4, (height, width, 1)) * (50, 120, 60) * mask[..., None]
    return (242 - stain + random.normal(0, 1, stain.shape)).clip(0, 255).astype(np.uint8)


def assert_numbered(layout, centres):
    found = {(core.row, core.column): (core.x, core.y) for core in layout.cores if core.status != "missing"}
    assert found.keys() == centres.keys()
    assert max(np.hypot(*np.subtract(found[place], centres[place])) for place in centres) < 8


@pytest.mark.parametrize("ink", [(30, 30, 60), (15, 15, 15), (70, 30, 110), (40, 90, 70), (110, 60, 40), (150, 40, 60)])
@pytest.mark.parametrize("at", [(260, 80), (20, 240), (180, 240)])
def test_a_dot_of_ink_is_no_core(ink, at):
    centres = square(4, 6)
    del centres[2, 2]
    image = draw(centres)
    cv2.circle(image, at, 23, ink, cv2.FILLED, cv2.LINE_AA)
    assert_numbered(find_cores(image, 20), centres)


@pytest.mark.parametrize("ink", [(110, 40, 150), (220, 40, 170), (245, 140, 40)])
def test_a_dot_and_letters_of_uneven_felt_pen_are_no_cores(ink):
    centres = {place: (x + 120, y) for place, (x, y) in square(4, 6).items()}
    image = draw(centres)
    drawn = np.zeros(image.shape[:2], np.uint8)
    cv2.circle(drawn, (140, 160), 23, 1, cv2.FILLED)
    cv2.putText(drawn, "B2", (70, 350), cv2.FONT_HERSHEY_SIMPLEX, 2.5, 1, 12)
    density = drawn * (1 + 0.2 * np.sin(np.arange(image.shape[1]) / 5))
    image = (image * (np.array(ink) / 255) ** density[..., None]).astype(np.uint8)
    assert_numbered(find_cores(image, 20), centres)


@pytest.mark.parametrize("large", [[(2, 3)], [(1, 1), (4, 6)]])
def test_one_or_two_large_cores_are_not_cut_into_small_ones(large):
    centres = square(4, 6)
    image = draw(centres, lambda place: (45, 45) if place in large else (16, 16))
    x, y = centres[large[0]]
    cv2.line(image, (x + 30, y + 30), (x + 42, y + 42), (190, 120, 180), 3)  # a shred that hangs on it
    layout = find_cores(image, 20)
    assert_numbered(layout, centres)
    assert [(core.row, core.column) for core in layout.cores if core.size > 2.5] == large
    assert not layout.is_proposal


@pytest.mark.parametrize(("usual", "other"), [(25, 19), (25, 15), (30, 10), (15, 25), (19, 30), (12, 34)])
@pytest.mark.parametrize("first_other", [5, 7])
def test_cores_of_two_sizes_are_all_found_and_keep_their_size(usual, other, first_other):
    def radius(place):
        return other if place[1] >= first_other else usual

    centres = square(4, 8)
    layout = find_cores(draw(centres, lambda place: (radius(place),) * 2), 20)
    assert_numbered(layout, centres)
    assert not layout.is_proposal
    for core in layout.cores:
        assert layout.diameter_px * core.size / 2 == pytest.approx(radius((core.row, core.column)), abs=2.5)


def staggered(row_pitch, shift):
    return {
        (r, c): (x + shift * PITCH * (r % 2), 100 + r * row_pitch * PITCH) for (r, c), (x, _) in square(6, 8).items()
    }


@pytest.mark.parametrize("row_pitch", [0.87, 1, 1.2])
@pytest.mark.parametrize("shift", [0.5, -0.5])
@pytest.mark.parametrize("by_columns", [False, True])
def test_a_staggered_array_is_recognised_and_numbered(row_pitch, shift, by_columns):
    centres = staggered(row_pitch, shift)
    empty = [centres.pop((1, 1)), centres.pop((3, 4))]
    if by_columns:
        centres = {place[::-1]: centre[::-1] for place, centre in centres.items()}
    layout = find_cores(draw(centres), 20)
    assert layout.staggered
    assert_numbered(layout, centres)
    missing = [
        (core.y, core.x) if by_columns else (core.x, core.y) for core in layout.cores if core.status == "missing"
    ]
    assert np.allclose(missing, empty, atol=8)


def test_two_sizes_at_two_pitches_are_all_found_and_need_a_person():
    centres = {(r + 1, c + 1): (100 + 45 * c, 100 + 45 * r) for r, c in np.ndindex(4, 10)}
    centres |= {(r + 5, c + 1): (110 + 95 * c, 350 + 95 * r) for r, c in np.ndindex(3, 5)}
    image = draw(centres, lambda place: (15, 15) if place[0] < 5 else (37, 37))
    x, y = centres[2, 3]
    image[y - 20 : y + 20, x + 7 : x + 20] = 242  # a small core that has lost its side
    detected = find_cores(image, 20)
    assert sum(core.status == "present" for core in detected.cores) == len(centres)
    assert not assign_cores(detected, None, (), None).settled

    placed = [Correction("s", "add", x=x, y=y, position=place) for place, (x, y) in centres.items()]
    by_hand = hand_layout(placed, detected, 20, None)
    assigned = assign_cores(by_hand, None, placed, None)
    assert assigned.settled
    for core in (core for core in assigned.cores if core.status == "present"):
        assert by_hand.diameter_px * core.size / 2 == pytest.approx(15 if core.row < 5 else 37, abs=2.5)


def test_a_grid_by_hand_in_the_pixels_of_a_thumbnail_is_refused():
    placed = [Correction("s", "add", x=x, y=y, position=place) for place, (x, y) in square(3, 4).items()]
    with pytest.raises(SlideError, match=r"only 0\.04 mm apart.*level-0 pixels"):
        hand_layout(placed, None, 0.5, None)


def run(tmp_path, centres, **options):
    n_rows, n_columns = max(centres)
    write_table(tmp_path / "map.csv", [[f"P{r + 1}0{c + 1}" for c in range(n_columns)] for r in range(n_rows)])
    given = {"slide_mpp": 20, "detect_only": True, "map": tmp_path / "map.csv", "orientation": "as-mapped"}
    return raypath.run_cores(tmp_path / "s.png", tmp_path / "out", **given, **options)


def assert_patients(tmp_path, centres):
    cores = rows(tmp_path / "out/cores.csv")
    assert len(cores) == len(centres)
    for core in cores:
        nearest = min(centres, key=lambda place: np.hypot(*np.subtract(centres[place], [float(core[k]) for k in "xy"])))
        assert core["patient_id"] == "P{}0{}".format(*nearest)


def test_a_staggered_array_gets_patients_once_its_numbering_is_confirmed(tmp_path, ray):
    centres = staggered(0.87, 0.5)
    Image.fromarray(draw(centres)).save(tmp_path / "s.png")
    assert "is staggered" in run(tmp_path, centres).problems[0].message
    assert not any(core["patient_id"] for core in rows(tmp_path / "out/cores.csv"))
    (fix := tmp_path / "fix.csv").write_bytes((tmp_path / "out/candidates/s-grid.csv").read_bytes())
    assert run(tmp_path, centres, corrections=fix).exit_status == 0
    assert_patients(tmp_path, centres)


def test_a_slide_that_detection_refuses_is_gridded_by_hand(tmp_path, ray):
    centres = square(3, 4)
    Image.fromarray(draw(centres, lambda place: (28, 8))).save(tmp_path / "s.png")
    assert "grid it by hand" in run(tmp_path, centres).problems[0].message
    placed = [
        {"slide_id": "s", "action": "add", "x": x, "y": y, "position": f"r{r}c{c}"}
        for (r, c), (x, y) in centres.items()
    ]
    assert run(tmp_path, centres, corrections=write_rows(tmp_path / "fix.csv", placed)).exit_status == 0
    assert_patients(tmp_path, centres)


@pytest.mark.parametrize("shape", [(2, 3), (2, 6), (3, 3), (3, 8), (4, 4)])
def test_a_small_full_array_is_settled_by_its_orientation(tmp_path, shape):
    write_table(tmp_path / "map.csv", [[f"P{r + 1}0{c + 1}" for c in range(shape[1])] for r in range(shape[0])])
    assigned = assign_cores(find_cores(draw(square(*shape)), 20), read_map(tmp_path / "map.csv"), (), "as-mapped")
    assert [core.columns["patient_id"] for core in assigned.cores] == [f"P{r}0{c}" for r, c in square(*shape)]
