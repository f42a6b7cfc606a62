import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import raypath
from raypath.demo.brushes import GLASS
from raypath.demo.immunostain import stained_core
from raypath.tasks.ihc.evaluation_results import read_marker_results
from tests.support.slide_files import write_slide
from tests.support.studies import rows, write_rows
from tests.support.tma_maps import write_table

pytestmark = pytest.mark.usefixtures("ray")

SHARES = [(1, 0, 0, 0), (1, 2, 0, 0), (1, 1, 2, 0), (1, 1, 1, 2), (4, 1, 0, 0), (0, 0, 1, 4)]
PITCH_PX = 832


@pytest.fixture(scope="module")
def scored(ray, tmp_path_factory):
    """One slide of six cores, two for each patient."""
    folder = tmp_path_factory.mktemp("markers")
    image = np.full((3 * PITCH_PX, 4 * PITCH_PX, 3), GLASS, np.uint8)
    for seed, place in enumerate(np.ndindex(2, 3)):
        core = stained_core(seed, 0.5, SHARES[seed], diameter_um=300).image
        top, left = ((index + 1) * PITCH_PX - len(core) // 2 for index in place)
        image[top : top + len(core), left : left + len(core)] = core
    slide = write_slide(folder / "s.svs", image, mpp=0.5, codec="jpeg", quality=90)
    tma_map = write_table(folder / "map.csv", [["P1", "P2", "P3"], ["P1", "P2", "P3"]])
    raypath.run_ihc(slide, folder / "out", map=tma_map, orientation="as-mapped")
    return folder / "out"


def test_grades_by_core_and_scores_by_patient_agree_with_the_jobs_own_tables(scored, tmp_path):
    cells = pd.read_parquet(scored / "cells.parquet")
    grades = sum((cells["grade"] >= grade).groupby(cells["core_id"]).mean() >= 0.1 for grade in (1, 2, 3))
    said = [0, 1, 3, 3, 0, 2]
    table = [{"core_id": core_id, "score": f"{grade}+"} for core_id, grade in zip(grades.index, said, strict=True)]
    truth = write_rows(tmp_path / "truth.csv", [*table, {"core_id": "other", "score": "1+"}])
    outcome = raypath.run_evaluate(scored, tmp_path / "cores", truth=truth)
    metrics = json.loads((outcome.out / "metrics.json").read_text())
    assert grades.nunique() > 2
    kappa = cohen_kappa_score(said, grades, labels=range(4), weights="quadratic")
    assert metrics["weighted_kappa"] == pytest.approx(kappa)
    assert metrics["intervals"]["groups"] == 3
    assert f"on 6 cores: ICC {metrics['icc']:.3f}" in outcome.summary
    assert [(row["id"], row["cause"]) for row in rows(outcome.out / "left_out.csv")] == [
        ("other", "not in the results")
    ]
    assert (outcome.out / "plots/bland_altman.svg").is_file()

    patients = rows(scored / "patients.csv")
    table = [{"patient_id": row["patient_id"], "Smith H-score": float(row["h_score"]) + 10} for row in patients]
    truth = write_rows(tmp_path / "patients.csv", table)
    copy = shutil.copytree(scored, tmp_path / "copy")
    settings = ["label_column=Smith H-score"]
    outcome = raypath.run_evaluate([scored, copy], tmp_path / "patients", truth=truth, settings=settings)
    assert outcome.metrics["bias"] == pytest.approx(-10, abs=0.01)
    assert rows(outcome.out / "table2.csv")[0]["significant"] == ""


def test_the_grid_for_qupath_has_each_cores_patient_and_score(scored):
    grid = pd.read_csv(scored / "qupath/s.qptma", sep="\t", skiprows=5)
    cores = pd.read_csv(scored / "cores.csv")
    found = grid[["Core name", "Case ID", "raypath h_score"]].to_numpy().tolist()
    assert found == cores[["core_id", "patient_id", "h_score"]].to_numpy().tolist()
    np.testing.assert_allclose(grid["X"] + grid["Width"] / 2, cores["x"], atol=0.2)
    np.testing.assert_allclose(grid["Width"], cores["diameter_mm"] * 2000, atol=1)


def test_an_export_from_before_the_jobs_last_run_is_refused(scored, tmp_path):
    copy = shutil.copytree(scored, tmp_path / "copy")
    raypath.export_review(copy)
    assert len(read_marker_results(copy / "review").samples) == len(SHARES)
    write_rows(copy / "cores.csv", [core | {"h_score": 1} for core in rows(copy / "cores.csv")])
    with pytest.raises(raypath.UsageError, match="of an earlier run"):
        read_marker_results(copy / "review")


def test_the_table_of_patients_is_no_result(scored, tmp_path):
    with pytest.raises(raypath.UsageError, match="does not hold the scores of cores"):
        raypath.run_evaluate(scored / "patients.csv", tmp_path / "out", truth=scored / "cores.csv")
