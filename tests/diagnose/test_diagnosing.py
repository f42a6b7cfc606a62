"""The recipe slide-labels through its jobs. tests/tasks holds it to what every task must do."""

import json
import shutil
import zipfile
from contextlib import closing

import h5py
import numpy as np
import pytest
import shapely
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import raypath
from raypath.review.open_review import OpenReview
from raypath.store.dataset import open_datasets
from raypath.tasks.diagnose.results import open_diagnoses
from raypath.tasks.slide_patients import without_patient_notes
from tests.support.diagnoses import BRIEF, FOCUS, TILE_PX, diagnosed_study, embed, write_biopsy
from tests.support.slide_files import texture
from tests.support.studies import TINY_NETWORK, rows, write_rows


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return diagnosed_study(tmp_path_factory.mktemp("diagnoses"))


def test_slides_features_and_hdf5_files_give_one_answer_and_the_heatmap_finds_the_tumour(study, tmp_path):
    features = embed(study.new, tmp_path / "features")
    inputs = {"slides": study.new, "dataset": features, "files": features / "h5"}
    outs = {name: raypath.run_predict(given, tmp_path / name, model=study.model).out for name, given in inputs.items()}
    images = [np.asarray(Image.open(study.folder / f"s{seed}.png")) for seed in (12, 13)]
    expected = raypath.load_model(study.model).predict(images)[:, 1]
    for out in outs.values():
        scores = rows(out / "scores.csv")
        assert [row["predicted"] for row in scores] == ["normal", "tumor"]
        assert [float(row["ps_tumor"]) for row in scores] == pytest.approx(expected, abs=1e-3)
        found = open_diagnoses(out)
        heatmap = found.heatmap(found.slides[1])
        assert heatmap.scale == (TILE_PX, TILE_PX)
        assert np.argwhere(heatmap.mask(0.5)).tolist() == [[1, 2]]
        top = json.loads((out / "geojson/s13.geojson").read_text())["features"][0]
        assert shapely.geometry.shape(top["geometry"]).bounds == (*FOCUS, 96, 64)
        assert (out / "overlays/s13.jpg").exists()
    assert [(row["patient_id"], row["predicted"]) for row in rows(outs["slides"] / "patients.csv")] == [("P6", "tumor")]

    with closing(OpenReview(outs["dataset"])) as review:
        assert [slide["predicted"] for slide in review.biopsies.listing()["slides"]] == ["tumor", "normal"]
        (region,) = review.biopsies.regions("s13", 0.5)["outlines"]
    assert region["box"] == [128, 64, 64, 64]
    with closing(OpenReview(outs["files"])) as review:
        assert review.views() == []
        assert "HDF5" in review.why_no_view()


def test_odd_slides_are_flagged(study, tmp_path):
    Image.fromarray(np.full((96, 128, 3), 255, np.uint8)).save(tmp_path / "glass.png")
    Image.fromarray(texture(128, 96, seed=1, grain_px=2)).save(tmp_path / "strange.png")
    write_biopsy(tmp_path / "crumb.png", 20, False, tiles=(1, 1))
    outcome = raypath.run_predict(tmp_path, tmp_path / "out", model=study.model, slide_mpp=2)
    crumb, glass, strange = rows(outcome.out / "scores.csv")
    assert "few tiles" in crumb["reason"]
    assert (glass["reason"], glass["predicted"], glass["ps_tumor"]) == ("no tissue", "", "")
    assert "unlike the training data" in strange["reason"]


@pytest.mark.parametrize("change", [{"training.seed": 1}, {"network.stages": [0]}, {"size": 48}, {"mpp": 4}])
def test_other_features_are_refused(study, tmp_path, change):
    settings = TINY_NETWORK | {"mpp": 2, "size": TILE_PX} | change
    other = raypath.run_embed(study.new, tmp_path / "other", settings=settings).out
    with pytest.raises(raypath.UsageError, match="Encode all slides in one way"):
        raypath.run_predict(other, tmp_path / "out", model=study.model)
    with pytest.raises(raypath.UsageError, match=r"in one way|µm/px"):
        raypath.run_train([study.features, other], tmp_path / "model")


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ("slide_id,label\ns0,a\ns1,a", {}, "1 different label"),
        ("slide_id,label\nx,a\ny,b", {}, "no label matches a slide"),
        ("slide_id,label\ns0,a\ns0.png,b", {}, "slide s0 stands twice"),
        ("slide_id,label,patient_id\ns0,a,P9\ns1,b,P0", {}, "belongs to P9 there, but to P0"),
        ("slide_id,label\ns0,a\ns1,b\ns2,a", {}, "class b is found in 1 patient.*relabel its slides"),
        (None, {"classes": ["normal", "adenoma"]}, "found also tumor"),
        (None, {"network.encoder": "resnet18"}, "network.encoder cannot change"),
        (None, {"training.augmentation": "strong"}, "would have no effect"),
    ],
)
def test_a_wrong_training_is_refused_before_it_begins(study, tmp_path, labels, settings, message):
    table = tmp_path / "labels.csv"
    table.write_text(labels or "")
    with pytest.raises(raypath.UsageError, match=message):
        raypath.run_train(study.features, tmp_path / "model", labels=table if labels else None, settings=settings)
    assert not (tmp_path / "model").exists()


def test_a_stride_that_stored_features_cannot_follow_is_refused(study, tmp_path):
    with pytest.raises(raypath.UsageError, match="was cut with stride 32"):
        raypath.run_predict(study.features, tmp_path / "out", model=study.model, settings={"stride": 16})


def test_the_truth_cannot_hide_a_leak(study, tmp_path):
    shutil.copy(study.folder / "s12.png", tmp_path)
    results = raypath.run_predict(tmp_path / "s12.png", tmp_path / "out", model=study.model, slide_mpp=2).out
    truth = write_rows(tmp_path / "truth.csv", [{"slide_id": "s12", "label": "normal", "patient_id": "P1"}])
    with pytest.raises(raypath.UsageError, match="trained on"):
        raypath.run_evaluate(results, tmp_path / "scores", truth=truth)


def test_grades_are_learned_from_other_programs_files_and_a_laboratorys_table(study, tmp_path):
    rng, files, lines = np.random.default_rng(0), tmp_path / "h5", ["Slide ID;Label;Patient ID"]
    files.mkdir()
    grades = {f"b{number}": (0, 2, 10)[number % 3] for number in range(20)}
    for number, (name, grade) in enumerate(grades.items()):
        with h5py.File(files / f"{name}.h5", "w") as file:  # without coords
            file["features"] = rng.standard_normal((5 + number, 8)) + 0.4 * (number % 3)
            file["features"].attrs["encoder"] = "uni_v1" if number else "UNI"  # TRIDENT's name, and raypath's
        lines.append(f"{name.upper()}.svs;{'N/A' if number >= 18 else f'{grade}.0'};Q{number // 2}")
    labels = tmp_path / "labels.csv"
    labels.write_text("\n".join([*lines, "lost;2;Q99"]))
    in_words = write_rows(
        tmp_path / "words.csv", [{"slide_id": "b0", "label": "low"}, {"slide_id": "b1", "label": "high"}]
    )
    with pytest.raises(raypath.UsageError, match="high, low do not tell the order"):
        raypath.run_train(files, tmp_path / "model", labels=in_words, settings={"ordered": True})

    outcome = raypath.run_train(files, tmp_path / "model", recipe="slide-labels", labels=labels, settings=BRIEF)
    assert "Left out 2 slides without a label: b18, b19." in outcome.notes
    assert any("match no slide: lost" in note for note in outcome.notes)
    held_out = rows(outcome.out / "cv/scores.csv")
    assert len({(row["patient_id"], row["model_fold"]) for row in held_out}) == 9
    raypath.run_evaluate(outcome.out / "cv", tmp_path / "scores", truth=labels)
    scores = json.loads((tmp_path / "scores/metrics.json").read_text())
    true, predicted = [grades[row["slide_id"]] for row in held_out], [int(row["predicted"]) for row in held_out]
    probabilities = [[float(row[f"ps_{grade}"]) for grade in (0, 2, 10)] for row in held_out]
    assert scores["auc"] == pytest.approx(roc_auc_score(true, probabilities, multi_class="ovr"))
    assert scores["auc"] > 0.8
    assert scores["quadratic_kappa"] == pytest.approx(cohen_kappa_score(true, predicted, weights="quadratic"))
    assert scores["intervals"]["groups"] == 9

    relabelled = tmp_path / "relabelled.csv"
    relabelled.write_text(labels.read_text().replace("B0.svs;0.0", "B0.svs;2"))
    with pytest.raises(raypath.UsageError, match=": the slides, their labels or outlines, or their split"):
        raypath.run_train(files, outcome.out, recipe="slide-labels", labels=relabelled, settings=BRIEF)
    weights = {file: file.stat().st_mtime_ns for file in (outcome.out / "members").iterdir()}
    again = raypath.run_train(files, outcome.out, recipe="slide-labels", labels=labels, settings=BRIEF)
    assert again.metrics["cv"] == outcome.metrics["cv"]
    assert weights == {file: file.stat().st_mtime_ns for file in weights}
    exported = raypath.export_model(outcome.out, tmp_path / "model.zip")
    assert raypath.load_model(exported).predict_features([np.full((9, 8), 0.8)]).argmax() == 2
    with pytest.raises(raypath.UsageError, match="has no encoder"):
        raypath.run_predict(study.new, tmp_path / "out", model=exported)


def test_features_saved_under_two_names_stay_in_one_fold_and_numbers_need_not_be_grades(tmp_path):
    bags, table = np.random.default_rng(0).standard_normal((9, 20, 8)), []
    for number, features in enumerate([*bags, *bags]):
        with h5py.File(tmp_path / f"b{number}.h5", "w") as file:
            file["features"] = features
            file["features"].attrs["name"] = f"b{number}"  # as TRIDENT does, so no two files have the same bytes
        table.append({"path": f"b{number}.h5", "patient_id": f"Q{number}", "label": number % 9 % 2})
    manifest = write_rows(tmp_path / "list.csv", table)
    outcome = raypath.run_train(manifest, tmp_path / "model", settings=BRIEF | {"ordered": False})
    assert "quadratic_kappa" not in outcome.metrics["cv"]
    folds = {row["slide_id"]: row["model_fold"] for row in rows(outcome.out / "cv/scores.csv")}
    assert [folds[f"b{number}"] for number in range(9)] == [folds[f"b{number}"] for number in range(9, 18)]
    assert any("copies of one slide" in note and "b0 = b9" in note for note in outcome.notes)


def test_a_tiling_that_hdf5_files_do_not_state_is_not_made_up(study, tmp_path):
    for file in (study.features / "h5").iterdir():
        with h5py.File(file) as whole, h5py.File(tmp_path / file.name, "w") as bare:
            bare["features"], bare["coords"] = whole["features"][:], whole["coords"][:]
            bare["coords"].attrs.update({"patch_size_level0": TILE_PX})
    table = [{"path": f"{row['slide_id']}.h5", "label": row["label"]} for row in rows(study.features / "slides.csv")]
    model = raypath.run_train(write_rows(tmp_path / "list.csv", table), tmp_path / "model", settings=BRIEF).out
    for name in ("run.json", "bundle.json"):
        recipe = json.loads((model / name).read_text())["recipe"]
        assert (recipe["mpp"], recipe["size"], recipe["stride"]) == (None, None, None)
    assert {row["cell_um"] for row in rows(model / "cv/heatmaps/frames.csv")} == {""}
    exported = raypath.export_model(model, tmp_path / "model.zip")
    with zipfile.ZipFile(exported) as archive:
        assert "tiles of unknown size at an unknown resolution" in archive.read("MODEL_CARD.md").decode()
    assert raypath.load_model(exported).mpp is None

    raypath.run_embed(next(tmp_path.glob("*.h5")).rename(tmp_path / "other.h5"), tmp_path / "bare")
    assert len(open_datasets([tmp_path / "bare", study.features])) == 2
    # Features that do state their tiles are taken, and placed by those.
    predicted = raypath.run_predict(study.features, tmp_path / "out", model=exported)
    assert any("cannot check that one encoder made them" in note for note in predicted.notes)
    assert rows(predicted.out / "heatmaps/frames.csv") == rows(study.model / "cv/heatmaps/frames.csv")


def test_hdf5_files_that_state_other_weights_are_refused(study, tmp_path):
    file = shutil.copy(study.features / "h5/s0.h5", tmp_path / "s0.h5")
    with h5py.File(file, "r+") as opened:
        opened["features"].attrs["weights_sha256"] = "0" * 64
    with pytest.raises(raypath.UsageError, match="other weights"):
        raypath.run_predict(file, tmp_path / "out", model=study.model)


def test_a_slide_that_patients_csv_leaves_out_is_named():
    slides = [{"slide_id": "a", "patient_id": "P1"}, {"slide_id": "b", "patient_id": None}]
    assert without_patient_notes(slides) == ["WARNING: patients.csv leaves out 1 slide without a patient_id: b."]
    assert without_patient_notes(slides[:1]) == without_patient_notes(slides[1:]) == []
