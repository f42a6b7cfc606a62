"""`run ihc --model`: only tumour counts, as a classifier or a segmenter finds it."""

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial import KDTree

import raypath
from raypath import UsageError
from raypath.tasks.ihc.tumor import Evidence
from raypath.tasks.ihc.tumor_model import find_tumor
from tests.support.stained_slides import read_cores, small_core, write_precut
from tests.support.studies import TINY

MODEL_MPP = 2.0
SEGMENTER = {
    "network": {"encoder": "se_resnet", "pretrained": False, "widths": [8, 8, 8], "frozen_stages": 0},
    "training": {"epochs": 2, "steps": 25, "learning_rate": 0.02, "crop": 64, "validation_tiles": 8},
    "folds": 1,
    "seeds": 1,
}
TUMOR_CELL_UM = 10  # the radius of a disc that joins neighbouring cells into a nest
TUMOR_SHARES = {"tumor": 1, "other": 0}


def coarse_core(seed, tumor_share):
    return small_core(seed, MODEL_MPP, diameter_um=200, tumor_share=tumor_share)


def write_recipe(folder, task):
    (folder / "recipe.yaml").write_text(f"task: {task}\nclasses: [other, tumor]\nmpp: {MODEL_MPP}\nsize: 96\n")
    return folder / "recipe.yaml"


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    labels = {f"t{seed}": list(TUMOR_SHARES)[seed % 2] for seed in range(24)}
    images = {name: coarse_core(seed, TUMOR_SHARES[label]).image for seed, (name, label) in enumerate(labels.items())}
    patients = {name: f"T{seed // 4}" for seed, name in enumerate(labels)}
    manifest = write_precut(folder, images, MODEL_MPP, label=labels, patient_id=patients)
    raypath.run_cores(manifest, folder / "cores", precut=True, recipe=write_recipe(folder, "classify"))
    return raypath.run_train(folder / "cores", folder / "model", settings=TINY | {"folds": 2}).out


@pytest.fixture(scope="module")
def segmenter(ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmenter")
    cores = {f"t{seed}": coarse_core(seed, 0.5) for seed in range(10)}
    for name, core in cores.items():
        mask = np.zeros(core.image.shape[:2], np.uint8)
        for centre in np.column_stack([core.x, core.y])[core.is_tumor].astype(int).tolist():
            cv2.circle(mask, centre, round(TUMOR_CELL_UM / MODEL_MPP), 1, cv2.FILLED)
        Image.fromarray(mask).save(folder / f"{name}-mask.png")
    columns = {"annotation": {name: f"{name}-mask.png" for name in cores}, "patient_id": {name: name for name in cores}}
    manifest = write_precut(folder, {name: core.image for name, core in cores.items()}, MODEL_MPP, **columns)
    raypath.run_tile(manifest, folder / "tiles", recipe=write_recipe(folder, "segment"))
    return raypath.run_train(folder / "tiles", folder / "model", settings=SEGMENTER).out


def test_a_classifier_leaves_the_cores_without_tumour_unscored(classifier, tmp_path):
    images = {name: small_core(50, diameter_um=200, tumor_share=share).image for name, share in TUMOR_SHARES.items()}
    manifest = write_precut(tmp_path, images)
    outcome = raypath.run_ihc(manifest, tmp_path / "scores", precut=True, model=classifier)
    cores = read_cores(outcome.out)
    assert outcome.exit_status == 0
    assert cores.final_class.to_dict() == {"other": "other", "tumor": "tumor"}
    assert cores.unscored.dropna().to_dict() == {"other": "no tumor: other"}
    assert set(pd.read_parquet(outcome.out / "cells.parquet").core_id) == {"tumor"}
    assert raypath.run_ihc(manifest, outcome.out, precut=True, model=classifier).metrics["slides_done"] == 0
    with pytest.raises(UsageError, match="model"):
        raypath.run_ihc(manifest, outcome.out, precut=True)


def test_the_job_and_its_review_give_each_score_the_same_class(classifier, tmp_path):
    image = small_core(50, diameter_um=200, tumor_share=1).image
    punches = {"he": "1", "under": "1", "excluded": "2", "own": "3", "plain": "4"}
    columns = {
        "punch_id": punches,
        "patient_id": {name: f"P{punch}" for name, punch in punches.items()},
        "stain": dict.fromkeys(punches, "ER") | {"he": "H&E"},
        "label": {"he": "other", "excluded": "exclude", "own": "carcinoma"},
    }
    manifest = write_precut(tmp_path, dict.fromkeys(punches, image), **columns)
    out = raypath.run_ihc(manifest, tmp_path / "scores", precut=True, model=classifier).out
    raypath.export_review(out)
    cores = read_cores(out).drop("he")
    classes = {"under": "other", "excluded": "exclude", "own": "carcinoma", "plain": "tumor"}
    assert cores.tissue_class.to_dict() == classes
    assert set(cores.h_score.dropna().index) == {"own", "plain"}
    assert (out / "review/patients.csv").read_bytes() == (out / "patients.csv").read_bytes()


def test_a_segmenter_leaves_out_the_cells_beyond_its_outline(segmenter, tmp_path):
    core = small_core(50, diameter_um=200, tumor_share=0.4)
    outcome = raypath.run_ihc(
        write_precut(tmp_path, {"s": core.image}), tmp_path / "scores", precut=True, model=segmenter
    )
    cells = pd.read_parquet(outcome.out / "cells.parquet")
    _, nearest = KDTree(np.column_stack([core.x, core.y])).query(cells[["x", "y"]])
    assert read_cores(outcome.out).tumor_by["s"] == Evidence.OUTLINE
    is_counted = np.isin(np.arange(len(core.x)), nearest)
    assert is_counted[core.is_tumor].mean() > 0.8
    assert is_counted[~core.is_tumor].mean() < 0.4


def called(slide_id, stain, tissue, is_unlike, **more):
    """The one core of a section, with a model's call."""
    ids = {"core_id": f"{slide_id}_1", "slide_id": slide_id, "punch_id": "B_1", "stain": stain, "status": "present"}
    unknown = dict.fromkeys(["label", "expected_label", "outline", "doubt", "section_number", "patient_id", "cohort"])
    return ids | unknown | {"tissue": tissue, "is_unlike": is_unlike} | more


@pytest.mark.parametrize(
    ("sections", "decided_by", "is_present"),
    [
        ([called("s", "ER", "normal", False)], Evidence.CLASS, False),
        ([called("s", "ER", "normal", True)], Evidence.LOOK, True),
        ([called("s", "ER", "tumor", True, expected_label="normal")], Evidence.MAP, False),
        ([called("s", "ER", "tumor", True), called("he", "H&E", "normal", False)], Evidence.H_AND_E, False),
        ([called("s", "ER", "normal", False, label="tumor")], Evidence.LABEL, True),
        ([called("s", "ER", "tumor", False, label="exclude")], Evidence.LABEL, False),
        (
            [called("s", "ER", "tumor", False), called("he", "H&E", "tumor", False, label="normal")],
            Evidence.LABEL,
            False,
        ),
        (
            [called("s", "ER", "tumor", False), called("he", "H&E", "tumor", True, label="exclude")],
            Evidence.CLASS,
            True,
        ),
    ],
)
def test_a_model_decides_only_on_tissue_like_its_training_data(sections, decided_by, is_present):
    tumor = find_tumor(sections, "tumor", ["tumor", "normal"])["s"]["s_1"]
    assert tumor.decided_by == decided_by
    assert tumor.is_present == is_present
