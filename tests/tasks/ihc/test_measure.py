"""From a core's pixels to its graded cells, against generated truth and marked real cells."""

import cv2
import numpy as np
import pandas as pd
import pytest

from raypath.demo.immunostain import stained_core
from raypath.tasks.ihc import network
from raypath.tasks.ihc.compartments import Compartment
from raypath.tasks.ihc.doubts import Doubt
from raypath.tasks.ihc.measure import coarsest_mpp
from tests.support.discs import discs, grains, varied
from tests.support.marker_scores import graded, h_score, icc, matches, measure, points, signed_matches
from tests.support.pigments import PIGMENT_COLOURS, pigmented, with_stained_rim

NEGATIVE = (1, 0, 0, 0)


def read(file):
    return cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)


@pytest.fixture(scope="module", params=list(Compartment))
def scores(request):
    """The true H-scores of cores from several laboratories, and those read at 0.25 and at 0.5 µm/px."""
    rows = []
    for seed in range(8):
        core, scanner = varied(seed, request.param, diameter_um=130)
        found = [h_score(measure(core.scan(mpp, **scanner), mpp, request.param)) for mpp in (0.25, 0.5)]
        rows.append([core.h_score, *found])
    return np.transpose(rows)


def test_h_scores_agree_with_the_truth(scores):
    true, _, found = scores
    assert icc(true, found) >= 0.95


def test_h_scores_hardly_depend_on_the_scan_s_resolution(scores):
    _, fine, usual = scores
    assert abs(fine - usual).mean() < 10


@pytest.mark.parametrize(("seed", "compartment"), [(6, "cytoplasm"), (9, "membrane")])
def test_blur_and_strong_compression_do_not_make_them_depend_on_it(seed, compartment):
    core, scanner = varied(seed, compartment, diameter_um=160)
    fine, usual = (h_score(measure(core.scan(mpp, **scanner), mpp, compartment)) for mpp in (0.25, 0.5))
    assert abs(fine - usual) < 10


@pytest.mark.parametrize("mpp", [0.3, 0.5, 1.0])
def test_each_nucleus_is_found_once_at_its_place(mpp):
    core = discs(1, (1, 1, 1, 1), diameter_um=130)
    measured = measure(core.scan(mpp), mpp)
    assert len(measured.x) == len(core.grades)
    assert matches(points(measured) * mpp, core.centres_um, reach=1) == len(core.grades)
    assert np.median(measured.diameter_um) == pytest.approx(8, abs=0.7)


def test_a_large_black_nucleus_is_one_positive_cell():
    core = discs(2, (0, 0, 0, 1), nucleus_um=16, cell_um=24)
    core.dab *= 3
    measured = measure(core.scan())
    assert len(measured.x) == len(core.grades)
    assert h_score(measured) == 300


def test_tiles_of_the_network_leave_no_seams(monkeypatch):
    image = discs(3, (1, 1, 1, 1)).scan()
    whole = measure(image)
    monkeypatch.setattr(network, "_TILE", 64)
    tiled = measure(image)
    assert len(tiled.x) == len(whole.x)
    assert matches(points(tiled), points(whole), reach=0.1) == len(whole.x)


@pytest.mark.parametrize("compartment", Compartment)
def test_a_core_with_no_dab_scores_0_however_dark_its_counterstain(compartment):
    image = discs(4, NEGATIVE, diameter_um=130, chromatin=1.0).scan(counterstain=(0.6, 0.68, 0.42))
    assert h_score(measure(image, 0.5, compartment)) == 0


@pytest.mark.parametrize(
    ("stained", "measured"), [("nucleus", "cytoplasm"), ("nucleus", "membrane"), ("membrane", "nucleus")]
)
def test_dab_in_another_compartment_does_not_count(stained, measured):
    image = discs(5, (0, 0, 1, 0), stained, diameter_um=130, cell_um=16).scan()
    assert h_score(measure(image, 0.5, measured)) < 10


@pytest.mark.parametrize("compartment", ["cytoplasm", "membrane"])
def test_a_haze_of_dab_makes_no_marker_of_the_rims_of_dark_nuclei(compartment):
    core = discs(5, NEGATIVE, diameter_um=130, nucleus_um=6, chromatin=0.8)
    core.dab += 0.12 * (core.depth_um > 0)
    assert h_score(measure(core.scan(), 0.5, compartment)) == 0


def test_a_membrane_needs_a_finer_scan_than_a_nucleus():
    assert coarsest_mpp("nucleus") > 1
    assert 0.5 < coarsest_mpp("membrane") < 1


def test_crowded_lymphocytes_are_counted_with_their_membranes():
    core = discs(6, (1, 0, 0, 1), "membrane", diameter_um=110, nucleus_um=5, cell_um=7.5, chromatin=0.7)
    measured = measure(core.scan(), 0.5, "membrane")
    is_positive = graded(measured) > 0
    assert len(measured.x) == pytest.approx(len(core.grades), rel=0.05)
    assert is_positive.mean() == pytest.approx(np.mean(core.grades > 0), abs=0.06)


def test_only_tumor_leaves_out_lymphocytes_and_fibroblasts():
    core = stained_core(7, 0.5, (1, 1, 1, 1), diameter_um=250, tumor_share=0.4)
    tumor = points(core)[core.is_tumor]
    every, chosen = (measure(core.image, tumor_only=tumor_only) for tumor_only in (False, True))
    assert len(every.x) == pytest.approx(len(core.x), rel=0.02)
    assert len(chosen.x) == pytest.approx(len(tumor), rel=0.05)
    assert matches(points(chosen), tumor, reach=4) >= 0.98 * len(tumor)


def test_only_cells_and_pixels_within_the_mask_count():
    image = discs(8, (1, 1, 1, 1), diameter_um=130).scan()
    middle = image.shape[1] // 2
    within = np.indices(image.shape[:2])[1] < middle
    whole, left = measure(image), measure(image, within=within)
    assert left.x.tolist() == whole.x[whole.x < middle].tolist()
    assert left.pixel_counts.sum() == pytest.approx(whole.pixel_counts.sum() / 2, rel=0.03)


@pytest.mark.parametrize("compartment", Compartment)
@pytest.mark.parametrize(("brown", "black"), [(0.9, 0), (0, 1.2), (0.5, 0.3)], ids=["brown", "black", "dark brown"])
def test_grains_of_pigment_are_left_out_and_counted(compartment, brown, black):
    core = discs(9, NEGATIVE, diameter_um=160)
    deposits = grains(core.dab.shape, 0, deposits=8)
    core.dab += brown * deposits
    measured = measure(core.scan(grey=black * deposits), 0.5, compartment)
    assert h_score(measured) < 5
    assert measured.pigment_fraction > 0.02


@pytest.mark.parametrize("compartment", Compartment)
def test_a_stained_edge_is_left_out_and_counted(compartment):
    core = discs(10, NEGATIVE, diameter_um=250)
    core.dab += 0.6 * (core.depth_um > 0) * np.exp(-abs(core.depth_um) / 15)
    measured = measure(core.scan(), 0.5, compartment)
    assert h_score(measured) < 5
    assert measured.edge_cells > 20


@pytest.mark.parametrize("compartment", Compartment)
def test_a_marker_is_taken_neither_for_pigment_nor_for_an_edge(compartment):
    measured = measure(discs(11, (1, 1, 1, 3), compartment, diameter_um=250).scan(), 0.5, compartment)
    assert measured.pigment_cells == 0
    assert measured.edge_cells == 0
    assert measured.doubts == ()


@pytest.fixture(scope="module")
def negative_scan():
    return discs(12, NEGATIVE, diameter_um=200).scan()


@pytest.mark.parametrize(
    ("form", "colour", "compartment", "doubt"),
    [
        ("clumps", "melanin", "nucleus", Doubt.CLUMPS),
        ("clumps", "brown", "membrane", Doubt.NO_NUCLEUS),
        ("grainy cells", "brown", "cytoplasm", Doubt.GRAINS),
        ("filled cells", "brown", "membrane", Doubt.FILLED),
        ("filled cells", "haemosiderin", "cytoplasm", Doubt.YELLOW),
    ],
)
def test_pigment_that_may_be_dab_puts_the_score_in_doubt(negative_scan, form, colour, compartment, doubt):
    image = pigmented(negative_scan, form, PIGMENT_COLOURS[colour], 15)
    assert doubt in measure(image, 0.5, compartment).doubts


def test_cells_full_of_grains_are_left_out(negative_scan):
    image = pigmented(negative_scan, "grainy cells", PIGMENT_COLOURS["brown"], 15)
    assert measure(image, 0.5, "membrane").pigment_cells >= 15


def test_brown_grains_beside_a_marker_put_its_score_in_doubt():
    image = pigmented(discs(13, (4, 0, 1, 1)).scan(), "grains", PIGMENT_COLOURS["brown"], 15)
    assert measure(image).doubts == (Doubt.MORE_PIGMENT,)


def test_a_stained_stretch_of_the_rim_is_left_out_and_the_rest_is_kept():
    core = with_stained_rim(discs(14, NEGATIVE, diameter_um=250), depth_um=25, density=0.3, share=0.15)
    measured = measure(core.scan())
    assert h_score(measured) == 0
    assert 0 < measured.edge_cells < 0.15 * len(core.grades)


@pytest.mark.parametrize(("share", "doubt"), [(0.3, Doubt.DEEP_STRETCH), (1, Doubt.DEEP_EDGE)])
def test_a_deep_edge_puts_the_score_in_doubt(share, doubt):
    core = with_stained_rim(discs(14, NEGATIVE, diameter_um=250), depth_um=60, density=0.5, share=share)
    assert doubt in measure(core.scan()).doubts


@pytest.mark.parametrize("compartment", Compartment)
@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (201, 133)])
@pytest.mark.parametrize("colour", [(255, 255, 255), (240, 238, 242), (0, 0, 0), (120, 70, 30)])
def test_a_blank_image_has_no_cells_to_score(colour, shape, compartment):
    image = np.full((*shape, 3), colour, np.uint8)
    assert len(measure(image, 0.5, compartment, tumor_only=True).x) < 20


def test_real_ki67_cells_are_found_with_their_sign(real_data):
    mpp, reach_um = 0.3, 6
    right = cells = 0
    errors = []
    for name, true in pd.read_csv(real_data / "ihc-ki67/cells.csv").groupby("core_id"):
        measured = measure(read(real_data / f"ihc-ki67/images/{name}.jpg"), mpp, tumor_only=True)
        is_positive = graded(measured) > 0
        marked = true[["x", "y"]].to_numpy(), true["positive"].to_numpy()
        right += signed_matches(points(measured), is_positive, *marked, reach_um / mpp)
        assert measured.doubts == ()
        cells += len(true) + len(is_positive)
        errors.append(abs(is_positive.mean() - true["positive"].mean()))
    assert 2 * right / cells >= 0.75
    assert np.mean(errors) <= 0.06


def test_real_her2_cores_rank_as_the_study_scored_them(real_data):
    names = {0: "h2", 2: "h4", 3: "h6"}
    middles = {
        score: read(real_data / f"ihc-her2/images/{name}.jpg")[900:1800, 900:1800] for score, name in names.items()
    }
    measured = {score: measure(image, 0.5, "membrane") for score, image in middles.items()}
    assert h_score(measured[0]) < 5
    assert 30 < h_score(measured[2]) < 150
    assert h_score(measured[3]) > 180
    assert measured[2].pigment_fraction < 0.01  # its membranes are dotted
    assert not any(core.doubts for core in measured.values())
