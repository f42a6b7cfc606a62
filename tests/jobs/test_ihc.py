"""`run ihc` from slides and precut cores to its tables, on generated stains whose every cell is known."""

import shlex

import cv2
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient

import raypath
from raypath import UsageError
from raypath.cli import main
from raypath.demo.brushes import GLASS
from raypath.demo.stained_section import write_section
from raypath.extract.cores import CoreOptions, core_quality
from raypath.recipes.load import load_recipe
from raypath.store.manifest import Source
from raypath.tasks.ihc import slide_work
from raypath.tasks.ihc.quality import quality_beside_dab
from raypath.tasks.ihc.stains import Staining, Stains
from raypath.tasks.ihc.usual_compartments import compartment_warnings
from tests.support import core_faults
from tests.support.page import Page
from tests.support.stained_slides import (
    EOSIN,
    FAST_RED,
    POSITIONS,
    misses_px,
    read_cores,
    small_core,
    write_precut,
    write_small_section,
)
from tests.support.studies import rows, write_rows

MAP = "P1 T,P1 T,P1 N\nP2 T,P2 T,P2 N\n"
H_SCORE_TOLERANCE = 15


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    """An H&E, a nuclear and a membrane stain in one manifest, with their results in scores/; and the true cores."""
    folder = tmp_path_factory.mktemp("block")
    write_small_section(folder / "he.tiff", 1.0, "cytoplasm", chromogen=EOSIN)
    truth = write_small_section(folder / "ki67.tiff", 0.25) | write_small_section(folder / "her2.tiff", 0.5, "membrane")
    (folder / "map.csv").write_text(MAP)
    slides = [("he", "H&E", ""), ("ki67", "Ki-67", ""), ("her2", "HER2", "Membranous")]
    table = [{"path": f"{name}.tiff", "block": "B", "stain": stain, "compartment": at} for name, stain, at in slides]
    write_rows(folder / "slides.csv", table)
    settled = [{"slide_id": name, "action": "orientation", "orientation": "as-mapped"} for name, _, _ in slides]
    options = {"map": folder / "map.csv", "corrections": write_rows(folder / "corrections.csv", settled)}
    return folder, truth, raypath.run_ihc(folder / "slides.csv", folder / "scores", **options)


def test_each_stain_of_a_block_is_scored_in_its_compartment_and_its_h_and_e_is_only_listed(block):
    _, truth, outcome = block
    cores = read_cores(outcome.out)
    assert outcome.exit_status == 0
    assert [note for note in outcome.notes if note.startswith("WARNING")] == []
    for core_id, placed in truth.items():
        assert cores.h_score[core_id] == pytest.approx(placed.core.h_score(), abs=H_SCORE_TOLERANCE)
        assert cores.cells[core_id] == pytest.approx(len(placed.core.x), rel=0.1)
    assert set(cores.unscored[cores.slide_id == "he"]) == {"H&E section"}
    assert set(cores.compartment[cores.slide_id == "her2"]) == {"membrane"}
    assert cores.groupby("punch_id").size().tolist() == [3] * len(POSITIONS)
    assert [patient["patient_id"] for patient in rows(outcome.out / "patients.csv")] == ["P1", "P2"]


def test_the_table_of_cells_gives_each_cores_scores(block):
    _, truth, outcome = block
    by_core = pd.read_parquet(outcome.out / "cells.parquet").groupby("core_id")
    cores = read_cores(outcome.out).loc[sorted(truth)]
    assert by_core.size().to_dict() == cores.cells.to_dict()
    np.testing.assert_allclose(100 * by_core.grade.mean(), cores.h_score, atol=0.01)
    np.testing.assert_allclose(100 * by_core.positive.mean(), cores.positive_percent, atol=0.01)
    assert pq.read_table(outcome.out / "cells.parquet").schema.metadata[b"format_version"] == b"1"


def assert_on_nuclei(cells, x, y, mpp):
    misses_um = misses_px(cells, x, y) * mpp
    assert np.median(np.hypot(*misses_um.T)) < 1
    assert np.abs(np.median(misses_um, axis=0)).max() < 0.3  # no shift, not even of half a working pixel


def test_cells_lie_on_the_true_nuclei_at_level_0(block):
    _, truth, outcome = block
    for core_id, cells in pd.read_parquet(outcome.out / "cells.parquet").groupby("core_id"):
        placed = truth[core_id]
        mpp = 0.25 if core_id.startswith("ki67") else 0.5
        assert_on_nuclei(cells, placed.left + placed.core.x, placed.top + placed.core.y, mpp)


def test_the_run_is_in_mlflow_without_a_patient_and_the_report_has_each_marker(block):
    *_, outcome = block
    logged = MlflowClient().get_run(outcome.mlflow_run_id)
    assert logged.info.status == "FINISHED"
    assert logged.data.metrics["cores_scored"] == 12
    assert "P1" not in str(logged.data)
    report = (outcome.out / "report.html").read_text()
    assert "For HER2, DAB was measured in the membrane" in report
    assert "For Ki-67, DAB was measured in the nucleus" in report


def test_the_page_settles_a_map_and_its_command_scores_the_slide_as_before(tmp_path):
    truth = write_small_section(tmp_path / "s.tiff", 0.58, "membrane")
    (tmp_path / "map.csv").write_text(MAP)
    settings = {"compartment": "membrane", "cells": "tumor", "thresholds": [0.1, 0.3, 0.5]}
    out = tmp_path / "scores"
    first = raypath.run_ihc(tmp_path / "s.tiff", out, map=tmp_path / "map.csv", settings=settings)
    before = read_cores(out)
    assert [slide.status for slide in first.problems] == ["needs_review"]
    assert not (out / "patients.csv").exists()

    with raypath.serve_review(out) as review:
        page = Page(review.link)
        candidates = page.get("grid", slide="s")["candidates"]
        page.post(
            "grid", slide_id="s", put=[one["row"] for one in candidates if one["row"]["orientation"] == "as-mapped"]
        )
        words = shlex.split(page.post("command"))
    assert CliRunner().invoke(main, words[1:], catch_exceptions=False).exit_code == 0
    after = read_cores(out)
    assert after.patient_id.tolist() == 3 * ["P1"] + 3 * ["P2"]
    assert after.h_score.tolist() == before.h_score.tolist()
    for core_id, cells in pd.read_parquet(out / "cells.parquet").groupby("core_id"):
        placed = truth[core_id]
        assert_on_nuclei(cells, placed.left + placed.core.x, placed.top + placed.core.y, 0.58)


def test_a_dataset_of_cores_scores_as_its_slide_does_and_detect_only_scores_nothing(block, tmp_path):
    folder, _, outcome = block
    settings = {"compartment": "membrane"}
    raypath.run_cores(folder / "her2.tiff", tmp_path / "cores", mpp=0.5, settings={"lossless": True})
    from_dataset = read_cores(raypath.run_ihc(tmp_path / "cores", tmp_path / "scores", settings=settings).out)
    assert from_dataset.h_score.to_dict() == read_cores(outcome.out).h_score[from_dataset.index].to_dict()
    detected = read_cores(
        raypath.run_ihc(folder / "her2.tiff", tmp_path / "found", detect_only=True, settings=settings).out
    )
    assert detected.index.tolist() == from_dataset.index.tolist()
    assert "h_score" not in detected


@pytest.mark.parametrize("mpp", [0.22, 0.4])
def test_the_cells_of_a_precut_core_are_in_its_own_pixels(tmp_path, mpp):
    core = small_core(1, mpp)
    manifest = write_precut(tmp_path, {"wide": core.image[: round(0.7 * len(core.image))]}, mpp)
    outcome = raypath.run_ihc(manifest, tmp_path / "scores", precut=True)
    assert_on_nuclei(pd.read_parquet(outcome.out / "cells.parquet"), core.x, core.y, mpp)


def test_poor_cores_and_those_of_few_cells_get_a_reason_and_are_no_failure(tmp_path):
    clean = core_faults.Core(small_core(2).image, 0.5, 160, GLASS)
    rng = np.random.default_rng(0)
    images = {
        "clean": clean.image,
        "negative": small_core(3, mean_grade=0).image,
        "blurred": clean.blurred(4),
        "inked": core_faults.PAINTERS["pen"]["opaque green"](clean, rng).image,
        "sparse": small_core(4, diameter_um=70).image,
        "glass": np.full((200, 200, 3), GLASS, np.uint8),
    }
    patients = dict.fromkeys(images, "P-1") | {"blurred": "P-2"}
    outcome = raypath.run_ihc(write_precut(tmp_path, images, patient_id=patients), tmp_path / "scores", precut=True)
    cores = read_cores(outcome.out)
    assert outcome.exit_status == 0
    assert cores.unscored.dropna().to_dict() == {
        "blurred": "poor quality: blur",
        "inked": "poor quality: pen",
        "sparse": "too few cells: under 20",
        "glass": "too few cells: under 20",
    }
    assert cores.loc[cores.unscored.notna(), ["h_score", "positive_percent", "dab_fraction"]].isna().all(axis=None)
    assert cores.h_score["negative"] == 0
    report = (outcome.out / "report.html").read_text()
    assert "P-2" in report.rpartition("Patients without a score")[2].partition("</table>")[0]


def test_another_stain_and_a_coarse_scan_each_get_a_stated_result(tmp_path):
    images = {
        "red": small_core(1, chromogen=FAST_RED).image,
        "he": small_core(1, mean_grade=1.5, compartment="cytoplasm", chromogen=EOSIN, tumor_share=1).image,
        "coarse": small_core(1, 2).image,
        "her2": small_core(1, compartment="membrane").image,
    }
    manifest = write_precut(tmp_path, images, stain={"her2": "Her-2"})
    write_rows(manifest, [row | {"mpp": 2} if row["path"] == "coarse.png" else row for row in rows(manifest)])
    outcome = raypath.run_ihc(manifest, tmp_path / "scores", precut=True)
    assert read_cores(outcome.out).unscored.dropna().to_dict() == {
        "red": "not DAB: looks like a red chromogen",
        "he": "not DAB: looks like H&E",
        "coarse": "scan too coarse: 2 µm/px",
    }
    assert {slide.slide_id: slide.status for slide in outcome.problems} == dict.fromkeys(
        ["red", "he", "coarse"], "unscored"
    )
    assert any("Her-2 was measured in the nucleus" in note for note in outcome.notes)


def test_a_red_core_is_not_scored_though_the_cores_that_told_the_slides_stains_are_negative(tmp_path, monkeypatch):
    cores = {at: small_core(seed, mean_grade=0) for seed, at in enumerate(POSITIONS)}
    write_section(tmp_path / "s.tiff", cores | {(2, 1): small_core(9, chromogen=FAST_RED)}, 0.5)
    monkeypatch.setattr(slide_work, "_SAMPLED_CORES", 2)
    steps = slide_work.score_slide(load_recipe("ihc"), CoreOptions(), Source("s", tmp_path / "s.tiff"), threads=1)
    reasons = {core["core_id"]: core["unscored"] for found in steps for core in found if core["unscored"]}
    assert reasons == {"s_r02c01": "not DAB: looks like a red chromogen"}


def test_a_strip_of_positive_cells_is_no_fold_but_a_fold_in_the_same_core_is():
    image = small_core(1, compartment="cytoplasm", mean_grade=0, diameter_um=600, tumor_share=1).image
    positive = small_core(1, compartment="cytoplasm", mean_grade=3, diameter_um=600, tumor_share=1).image
    strip = cv2.line(np.zeros(image.shape[:2], np.uint8), (0, 400), (1320, 800), 1, 130)
    striped = cv2.copyTo(positive, strip, image.copy())
    folded = cv2.copyTo((image * (image[::-1] / GLASS)).clip(0, 255).astype(np.uint8), strip, image.copy())
    core = {"core_id": "s_r01c01", "slide_id": "s", "diameter_mm": 0.6}
    stains = Stains(Staining.H_DAB, GLASS)
    assert core_quality(core, striped, 0.5)["quality_flags"] == "fold"
    assert quality_beside_dab(core, striped, 0.5, stains)["quality_flags"] == ""
    assert quality_beside_dab(core, folded, 0.5, stains)["quality_flags"] == "fold"


def test_a_failed_slide_is_done_again_alone_and_other_settings_need_overwrite(tmp_path):
    images = {name: small_core(seed, diameter_um=150).image for seed, name in enumerate(["_a", "b"])}
    manifest = write_precut(tmp_path / "in", images)
    whole = (tmp_path / "in/b.png").read_bytes()
    (tmp_path / "in/b.png").write_bytes(whole[:100])
    out = tmp_path / "scores"
    first = raypath.run_ihc(manifest, out, precut=True)
    assert [(slide.slide_id, slide.status) for slide in first.problems] == [("b", "failed")]

    (tmp_path / "in/b.png").write_bytes(whole)
    assert raypath.run_ihc(manifest, out, precut=True).metrics["slides_resumed"] == 1
    assert set(pd.read_parquet(out / "cells.parquet").core_id) == {"_a", "b"}

    other = {"precut": True, "slide_mpp": 0.5, "settings": {"thresholds": "2,2.1,2.2"}}
    with pytest.raises(UsageError, match="thresholds"):
        raypath.run_ihc(tmp_path / "in/b.png", out, **other)
    raypath.run_ihc(tmp_path / "in/b.png", out, overwrite=True, images=True, **other)
    assert read_cores(out).h_score.to_dict() == {"b": 0}
    assert set(pd.read_parquet(out / "cells.parquet").core_id) == {"b"}
    assert (out / "images/b.jpg").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"compartment": "nucleolus"}}, "compartment"),
        ({"settings": {"thresholds": [0.4, 0.2, 0.6]}}, "three rising"),
        ({"settings": {"review.max_novelty": 2}}, "needs --model"),
        ({"mpp": 1, "settings": {"compartment": "membrane"}}, "too coarse .* in the membrane"),
        ({"settings": {"folds": 3}}, "`run ihc` does not read it"),
        ({}, "Slide s: in its manifest, .*cells"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(tmp_path, options, message):
    manifest = write_precut(tmp_path, {"s": np.zeros((8, 8, 3), np.uint8)}, cells={"s": "" if options else "stroma"})
    with pytest.raises(UsageError, match=message):
        raypath.run_ihc(manifest, tmp_path / "scores", precut=True, **options)
    assert not (tmp_path / "scores").exists()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"stain": {"a": "Ki-67", "b": "KI67"}, "cells": {"a": "Tumour"}}, "a and b are of one marker"),
        ({"localisation": {"a": "Nuclear", "b": "membranous"}}, "localisation names compartments"),
        ({"thresholds": {"a": "0.1 0.2 0.3"}}, "no thresholds of its own"),
    ],
)
def test_a_manifest_that_would_not_be_scored_as_it_says_is_refused(tmp_path, columns, message):
    manifest = write_precut(tmp_path, dict.fromkeys("ab", np.zeros((8, 8, 3), np.uint8)), **columns)
    with pytest.raises(UsageError, match=message):
        raypath.run_ihc(manifest, tmp_path / "scores", precut=True)
    assert not (tmp_path / "scores").exists()


def test_a_later_slide_of_a_marker_must_count_the_same_cells(tmp_path):
    image = small_core(1, diameter_um=150).image
    first, later = (write_precut(tmp_path / name, {name: image}, cells={"a": "tumor"}) for name in "ab")
    raypath.run_ihc(first, tmp_path / "scores", precut=True)
    with pytest.raises(UsageError, match="a and b are of one marker"):
        raypath.run_ihc(later, tmp_path / "scores", precut=True)


def test_sections_that_name_no_stain_are_not_averaged(block, tmp_path):
    folder, *_ = block
    write_small_section(tmp_path / "er.tiff")
    settled = [{"slide_id": name, "action": "orientation", "orientation": "as-mapped"} for name in ("er", "her2")]
    options = {"map": folder / "map.csv", "corrections": write_rows(tmp_path / "corrections.csv", settled)}
    manifest = write_rows(
        tmp_path / "slides.csv", [{"path": path, "block": "B"} for path in ("er.tiff", folder / "her2.tiff")]
    )
    out = raypath.run_ihc(manifest, tmp_path / "scores", **options).out
    normal = pd.read_csv(out / "patients.csv", index_col="patient_id").loc["P2"]
    assert normal["er_normal_h_score"] == read_cores(out).h_score["er_r02c03"]
    assert normal["her2_normal_h_score"] == read_cores(out).h_score["her2_r02c03"]


def test_a_setting_for_all_slides_that_suits_only_one_marker_gets_a_warning(tmp_path):
    sources = [Source(stain, tmp_path, columns={"stain": stain}) for stain in ("HER2", "CK7", "Ki67", "unheard of")]
    (warning,) = compartment_warnings(load_recipe("ihc", {"compartment": "membrane"}), sources)
    assert "Ki67 was measured in the membrane" in warning


def test_thresholds_may_have_decimal_commas():
    assert load_recipe("ihc", {"thresholds": "0,1; 0,3; 0,6"}).thresholds == (0.1, 0.3, 0.6)


def test_every_real_ki67_field_is_scored(real_data, tmp_path):
    manifest = real_data / "ihc-ki67/manifest.csv"
    outcome = raypath.run_ihc(manifest, tmp_path, precut=True, settings={"cells": "tumor"})
    assert read_cores(outcome.out).h_score.notna().sum() == len(rows(manifest))
