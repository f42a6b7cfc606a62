from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from raypath.demo.brushes import GLASS, transmittance
from raypath.demo.histology import paint_tissue
from raypath.demo.tma import LABELS
from raypath.extract.core_files import write_cores
from raypath.extract.cores import CoreOptions, cut_cores
from raypath.extract.quality.measure import quality_of
from raypath.recipes.load import load_recipe
from raypath.reports.quality import quality_section
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.manifest import Source
from raypath.store.output import SHARDS, Output
from raypath.store.schemas import CORES, FAULT_COLUMNS, QUALITY_COLUMNS, results_schema
from raypath.store.shards import write_shard
from tests.support import core_faults, drawn_faults
from tests.support.core_faults import Core
from tests.support.studies import rows

MPP = 2
SIDE_PX = 330
RECIPE = load_recipe("colorectal-tma", {"mpp": MPP})
X_UM, Y_UM = (np.indices((SIDE_PX, SIDE_PX))[::-1] - SIDE_PX / 2) * MPP
FROM_MIDDLE_UM = np.hypot(X_UM, Y_UM)


@cache
def generated(label, seed=0):
    """A clean core of 0.6 mm."""
    rng = np.random.default_rng(seed)
    scanned = transmittance(paint_tissue(rng, label, 2 * SIDE_PX, MPP / 2), rng, np.ones(2))
    tissue = cv2.resize(scanned, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA) * GLASS
    return Core(tissue.astype(np.uint8), MPP, 300, GLASS).mixed(np.array(GLASS), FROM_MIDDLE_UM - 300)


def measured(core):
    return quality_of(core.image, core.mpp, 2 * core.radius_um)


def with_fault(fault):
    """A core whose fault has a known area, and that area as a share of the core."""
    core = generated("normal")
    paint, depth_um = {
        "fold": (core.image * core.transmittance[::-1], 40 - abs(X_UM - Y_UM / 3)),
        "blur": (core.blurred(4), X_UM),
        "bubble": (core.blurred(2) // 2 + 120, 150 - np.hypot(X_UM - 50, Y_UM)),
        "pen": (np.array([20, 120, 70]), 100 - np.hypot(X_UM, Y_UM + 90)),
        "lost tissue": (np.array(GLASS), Y_UM - 80),
    }[fault]
    return core.mixed(paint, depth_um), np.mean(depth_um[FROM_MIDDLE_UM < 300] > 0)


@pytest.mark.parametrize("label", LABELS)
def test_clean_generated_cores_have_no_fault(label):
    assert [measured(generated(label, seed))["quality_flags"] for seed in range(4)] == [""] * 4


@pytest.mark.parametrize("fault", FAULT_COLUMNS)
@pytest.mark.parametrize("mpp", [0.5, 1.3, MPP])
def test_a_fault_gets_its_own_name_and_its_area_at_any_resolution(fault, mpp):
    core, share = with_fault(fault)
    image = cv2.resize(core.image, None, fx=MPP / mpp, fy=MPP / mpp, interpolation=cv2.INTER_LANCZOS4)
    found = quality_of(image, mpp, 600)
    assert fault in found["quality_flags"].split("; ")
    assert found[FAULT_COLUMNS[fault]] == pytest.approx(share, rel=0.3)


def test_nine_in_ten_painted_faults_are_caught():
    rng = np.random.default_rng(0)
    caught = {}
    for fault in FAULT_COLUMNS:
        painters = [*core_faults.PAINTERS[fault].values(), *drawn_faults.PAINTERS[fault].values()]
        cores = [paint(generated(label), rng) for paint in painters for label in ("tumor", "normal")]
        caught[fault] = np.mean([fault in measured(core)["quality_flags"] for core in cores])
    assert np.mean(list(caught.values())) >= 0.9, caught
    assert min(caught.values()) >= 0.8, caught  # of about 20 cores each


@pytest.mark.parametrize("sigma_um", [3, 10, 20])
def test_blur_is_caught_however_strong(sigma_um):
    core = generated("normal")
    assert measured(replace(core, image=core.blurred(sigma_um)))["blur_fraction"] > 0.5


def test_a_round_pool_of_colloid_is_no_bubble_pen_or_blur():
    pool = generated("tumor").mixed(np.array([215, 110, 175]), 130 - FROM_MIDDLE_UM)
    assert measured(pool)["quality_flags"] == ""


def test_a_precut_core_is_measured_against_its_own_rim():
    core, share = with_fault("lost tissue")
    roomy = cv2.copyMakeBorder(core.image, 90, 30, 20, 60, cv2.BORDER_CONSTANT, value=GLASS)
    assert quality_of(roomy, MPP)["lost_fraction"] == pytest.approx(share, abs=0.05)


def test_a_stroke_that_leaves_a_precut_core_is_not_taken_for_its_rim():
    roomy = cv2.copyMakeBorder(generated("normal").image, 90, 90, 90, 90, cv2.BORDER_CONSTANT, value=GLASS)
    cv2.line(roomy, (250, 250), (500, 150), (20, 120, 70), 40)
    assert quality_of(roomy, MPP)["quality_flags"] == "pen"


@pytest.mark.parametrize(
    ("side_um", "mpp", "diameter_um", "faults"),
    [
        (660, 2, 600, set(FAULT_COLUMNS)),
        (660, 20, 600, {"lost tissue"}),
        (660, 60, 600, set()),
        (224, 1, None, {"blur", "bubble", "pen"}),
        (74, 0.5, None, {"blur", "pen"}),
        (224, 4, None, set()),
        (40, 0.5, None, set()),
        (12_000, 20, None, set()),
    ],
)
def test_what_cannot_be_measured_is_empty(side_um, mpp, diameter_um, faults):
    image = cv2.resize(generated("normal").image, (round(side_um / mpp),) * 2)
    found = quality_of(image, mpp, diameter_um)
    assert {fault for fault, column in FAULT_COLUMNS.items() if found[column] is not None} == faults
    assert (found["quality_flags"] is None) == (not faults)


def test_any_image_gives_fractions_and_no_warning():
    rng = np.random.default_rng(0)
    for _ in range(80):
        mpp = rng.choice([1, 1.94, 2.5, 9, 25])
        shape = (*np.ceil(rng.choice([64, 70, 170, 310, 900], 2) / mpp).astype(int), 3)
        darkest, lightest = rng.choice([(0, 0), (255, 255), (0, 255), (235, 245)])
        image = rng.integers(darkest, lightest, shape, np.uint8, endpoint=True)
        with np.errstate(all="raise"):
            found = quality_of(image, mpp, rng.choice([None, min(shape[:2]) * mpp / 1.1]))
        assert all(found[column] is None or 0 <= found[column] <= 1 for column in FAULT_COLUMNS.values())


def test_real_cores_are_clean_until_a_fault_is_painted(real_data):
    rng = np.random.default_rng(0)
    caught = []
    for row in rows(real_data / "ihc-her2/manifest.csv"):
        image = np.asarray(Image.open(real_data / "ihc-her2" / row["path"]).reduce(4))
        assert quality_of(image, MPP)["quality_flags"] == ""
        core = Core(image, MPP, 560, tuple(np.median(image[:50, :50], (0, 1))))
        for fault, ways in core_faults.PAINTERS.items():
            painted = ways[rng.choice(list(ways))](core, rng)
            caught.append(fault in quality_of(painted.image, MPP)["quality_flags"])
    assert np.mean(caught) >= 0.9


@pytest.mark.parametrize("name", ["colorectal-tiles", "colorectal-glands", "ihc-ki67"])
def test_real_fields_are_seldom_flagged(real_data, name):
    table = rows(real_data / name / "manifest.csv")
    flags = [
        bool(quality_of(np.asarray(Image.open(real_data / name / row["path"])), float(row["mpp"]))["quality_flags"])
        for row in table[:: 1 + len(table) // 100]
    ]
    assert np.mean(flags) <= 0.05


def cut(folder, name, image, **columns):
    Image.fromarray(image).save(folder / f"{name}.png")
    source = Source(name, folder / f"{name}.png", mpp=MPP, columns=columns)
    ((row,),) = cut_cores(RECIPE, CoreOptions(precut=True), source, 1, quality=True)
    return dict.fromkeys(CORES.names) | row


@pytest.fixture
def cores(tmp_path):
    """One with two faults, one clean with the user's own `quality`, and one too small to check."""
    inked, _ = with_fault("pen")
    return [
        cut(tmp_path, "faulty", inked.mixed(np.array(GLASS), Y_UM - 80).image),
        cut(tmp_path, "clean", generated("tumor").image, quality="good"),
        cut(tmp_path, "tiny", generated("tumor").image[:20, :20]),
    ]


@pytest.fixture
def output(tmp_path):
    output = Output(tmp_path / "out")
    output.private.mkdir(parents=True)
    return output


def test_the_report_counts_each_fault_and_shows_the_worst_cores(cores, output):
    ledger = Ledger(output.folder)
    write_shard(ledger.staging / "rows", CORES, cores)
    ledger.commit(output, [SlideRecord(core["slide_id"], "", "", "ok") for core in cores], ledger.staging, SHARDS)
    section = quality_section(cores, ledger, MPP)
    assert "1 of 2 cores" in section.text
    assert "Not checked" in section.text
    assert {row["Fault"] for row in section.rows if row["cores"]} == {"pen", "lost tissue"}
    assert [picture.caption.split(",")[0] for picture in section.pictures] == ["faulty: pen", "faulty: lost tissue"]


def test_tables_hold_the_columns_beside_the_users_own(cores, output, tmp_path):
    older = {name: value for name, value in cores[0].items() if name not in QUALITY_COLUMNS.names}
    no_result = dict.fromkeys(set(results_schema(RECIPE).names) - set(CORES.names))
    write_cores(output, [no_result | core for core in (*cores, older)], RECIPE)
    table = pq.read_table(tmp_path / "out/cores.parquet")
    assert table["quality_flags"].to_pylist() == ["pen; lost tissue", "", None, None]
    assert table["pen_fraction"].to_pylist() == [pytest.approx(1 / 9, abs=0.02), 0, None, None]
    written = rows(tmp_path / "out/cores.csv")
    assert [row["fold_fraction"] for row in written] == ["0.0", "0.0", "", ""]
    assert written[1]["quality"] == "good"
