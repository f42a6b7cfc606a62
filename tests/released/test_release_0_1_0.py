"""What release 0.1.0 stored opens, in another place too, and gives the answers that it gave. See make.py."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import raypath
from raypath.models.bundle import read_bundle
from raypath.recipes.load import flatten
from raypath.review.open_review import OpenReview
from raypath.review.requests import NewFolder
from tests.support.studies import rows

CLOSE = 1e-4  # processors round differently


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


def answers(stored, name):
    return json.loads((stored / "answers.json").read_text())[name]


def assert_same_rows(new_file, old_file, but=()):
    """Later releases may add columns."""
    for new, old in zip(rows(new_file), rows(old_file), strict=True):
        for name in old.keys() - set(but):
            assert new[name] == old[name] or float(new[name]) == pytest.approx(float(old[name]), abs=2e-3), name


@pytest.mark.parametrize("dataset", ["tiles", "cores"])
def test_a_dataset_gives_the_same_tiles(stored, dataset):
    for tile, old in zip(raypath.iter_tiles(stored / dataset), answers(stored, dataset), strict=True):
        assert [tile.slide_id, tile.x, tile.y, tile.label] == old[:4]
        assert tile.image.mean() == pytest.approx(old[4], abs=0.01)
        assert (tile.mask is not None and tile.mask.mean()) == old[5]


@pytest.mark.parametrize("model", ["classifier", "paper", "timm"])
def test_a_model_gives_the_same_probabilities(stored, model):
    tile, loaded = np.asarray(Image.open(stored / "biopsies/s1.jpg")), raypath.load_model(stored / model, exact=True)
    found = loaded.predict([tile[:48, :48]]) if model == "classifier" else loaded.predict([tile])[0, :, ::8, ::8]
    np.testing.assert_allclose(found, answers(stored, model), atol=CLOSE)


def test_the_models_give_the_same_results_and_still_know_their_patients(ray, stored, tmp_path):
    raypath.run_predict([stored / "new-cores", stored / "cores"], tmp_path / "classes", model=stored / "classifier")
    new = {row["core_id"]: row for row in rows(tmp_path / "classes/cores.csv")}
    for old in (*rows(stored / "classes/cores.csv"), *rows(stored / "classifier/cv/cores.csv")):
        names = ("patient_id", "predicted", "decision", "exposure", "members", "needs_review", "reason")
        assert [new[old["core_id"]][name] for name in names] == [old[name] for name in names]
        assert float(new[old["core_id"]]["ps_tumor"]) == pytest.approx(float(old["ps_tumor"]), abs=0.01)
        assert float(new[old["core_id"]]["novelty"]) == pytest.approx(float(old["novelty"]), rel=0.02)
    assert {(row["quality_flags"], row["fold_fraction"]) for row in new.values()} == {("", "")}
    raypath.run_predict(stored / "tiles", tmp_path / "regions", model=stored / "paper")
    assert_same_rows(tmp_path / "regions/scores.csv", stored / "paper/cv/scores.csv")


def test_a_classifier_is_adapted_and_still_knows_its_patients(ray, stored, tmp_path):
    raypath.run_train(stored / "new-cores", tmp_path / "adapted", model=stored / "classifier")
    first, adapted = read_bundle(stored / "classifier").seen, read_bundle(tmp_path / "adapted").seen
    assert adapted.key != first.key  # which stands in that model's bundle.json
    for core in rows(stored / "classifier/cv/cores.csv"):
        (fold,), exposure = first.folds_for(core)
        assert exposure == "held_out"
        assert {first.parent_fold(own) for own in adapted.folds_for(core)[0]} == {fold}


@pytest.mark.parametrize(
    ("results", "truth", "scores"),
    [("classes", "new-cores", "class-scores"), ("paper/cv", "biopsies/manifest.csv", "region-scores")],
)
def test_results_get_the_same_scores(stored, tmp_path, results, truth, scores):
    raypath.run_evaluate(stored / results, tmp_path / "scores", truth=stored / truth)
    new, old = (
        flatten(json.loads((one / "metrics.json").read_text())) for one in (tmp_path / "scores", stored / scores)
    )
    numbers = {key: value for key, value in old.items() if isinstance(value, float) and "intervals" not in key}
    assert len(numbers) > 5
    assert {key: new[key] for key in numbers} == pytest.approx(numbers)


def test_a_review_keeps_its_answers(stored, tmp_path):
    old = (stored / "classes/review").rename(tmp_path / "old")
    (stored / "classes/review").mkdir()
    (stored / "classes/review/answers.jsonl").write_bytes((old / "answers.jsonl").read_bytes())
    with closing(OpenReview(stored / "classes")) as review:
        review.relocate(NewFolder(reviewer="first", folder=str(stored / "new-cores")))
    raypath.export_review(stored / "classes")
    for name in ("final.csv", "labels.csv", "patients.csv"):
        assert_same_rows(stored / "classes/review" / name, old / name, but=["comments"])
    assert rows(stored / "classes/review/final.csv")[1]["comments"] == "first: folded; second: folded"


def test_a_reviews_corrections_and_placement_still_settle_their_slide(stored):
    given = {"map": stored / "map.csv", "slide_mpp": 20, "detect_only": True}
    with closing(OpenReview(stored / "grid")) as review:
        assert review.grids.listing()["waiting"] == 2
    raypath.run_cores(stored / "tma.jpg", stored / "grid", corrections=stored / "grid/review/corrections.csv", **given)
    cores = rows(stored / "grid/cores.csv")
    mapped = [cell for line in (stored / "map.csv").read_text().split() for cell in line.split(",")]
    assert [core["patient_id"] for core in cores] == mapped[::-1]
    assert [core["core_id"] for core in cores if core["status"] == "missing"] == ["tma_r02c03"]
