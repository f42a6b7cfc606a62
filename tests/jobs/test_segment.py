"""The segmentation study from slides to scores, on images whose regions are darker than the rest."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
import shapely
from mlflow import MlflowClient
from PIL import Image
from safetensors.numpy import load_file

import raypath
from raypath import UsageError
from raypath.annotations.base import IGNORE, Region
from raypath.annotations.write import to_geojson
from raypath.drawing.calls import cutoff_text
from raypath.models.bundle import read_bundle
from raypath.recipes.load import load_recipe
from raypath.reports.model_card import model_card
from raypath.store.heatmaps import FULL, Heatmap
from raypath.tasks.adapting import open_adaptation
from raypath.tasks.segment.crops import labelled_mosaic
from raypath.tasks.segment.samples import labelled_sources
from raypath.tasks.segment.stored_truth import StoredTruth
from tests.support.headlines import assert_numbers_agree
from tests.support.slide_files import texture
from tests.support.studies import rows, write_rows
from tests.support.two_workers import traced_trial

SMALL = {
    "classes": ["other", "rare", "gland"],
    "target": "gland",
    "folds": 3,
    "tissue.method": "auto",
    "seeds": 1,
    "network.widths": [8, 8, 8],
    "training": {"epochs": 3, "steps": 12, "optimiser": "adamw", "learning_rate": 0.02, "alphas": [0.2, 1]},
    "regions.min_area_mm2": 0.001,
}


def write_slides(folder, numbers, size=96):
    """Slide n has a gland 32 px wide at (8n, 32), unless n is a multiple of 4. Two slides share each patient."""
    folder.mkdir()
    table = []
    for number in numbers:
        mask = np.zeros((size, size), np.uint8)
        mask[32:64, 8 * (number % 8) :][:, :32] = 2 * (number % 4 > 0)
        mask[:8, :8] = number == 1
        image = texture(size, size, seed=number) // 4 + np.where(mask[..., None] == 2, (60, 20, 90), (180, 110, 160))
        Image.fromarray(image.astype(np.uint8)).save(folder / f"s{number}.png")
        Image.fromarray(mask).save(folder / f"m{number}.png")
        table.append(
            {"path": f"s{number}.png", "annotation": f"m{number}.png", "patient_id": f"P{number // 2}", "mpp": 2}
        )
    return table


@pytest.fixture(scope="module")
def glands(ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("glands")
    table = write_slides(folder / "slides", range(14))
    for row in table:
        row["label"] = ""
    table[12]["annotation"] = ""
    table[4] |= {"annotation": "", "label": "Negative"}
    Image.new("RGB", (96, 96), "white").save(folder / "slides/s13.png")
    manifest = write_rows(folder / "slides/all.csv", table)
    raypath.run_tile(manifest, folder / "tiles", recipe="ambrosini2020", settings=SMALL, mpp=2, size=96)
    return folder, raypath.run_train(folder / "tiles", folder / "model")


def test_slides_without_annotations_or_tissue_are_left_out_and_an_absent_class_is_reported(glands):
    folder, outcome = glands
    notes = " ".join(outcome.notes)
    assert "with neither an annotation file nor the label `negative`: s12" in notes
    assert "Learned as free of gland: 1 slide" in notes
    assert "without tissue: s13" in notes
    assert "have no rare" in notes
    splits = rows(folder / "model/splits.csv")
    assert len(splits) == 12
    assert len({(row["patient_id"], row["fold"]) for row in splits}) == 6
    assert [row["gland_regions"] for row in rows(folder / "model/folds.csv")] == ["3", "3", "3", "9"]


def test_a_label_negative_that_the_outlines_contradict_is_refused(tmp_path):
    table = [row | {"label": "negative"} for row in write_slides(tmp_path / "slides", range(3, 5))]
    table[1]["annotation"] = ""
    manifest = write_rows(tmp_path / "slides/all.csv", table)
    raypath.run_tile(manifest, tmp_path / "tiles", recipe="ambrosini2020", settings=SMALL, mpp=2, size=96)
    with pytest.raises(UsageError, match="gland is outlined on 1 slide labelled `negative`: s3"):
        raypath.run_train(tmp_path / "tiles", tmp_path / "model")


def test_each_slide_is_scored_by_the_fold_that_held_it_out_at_that_folds_cutoff(glands, tmp_path):
    folder, trained = glands
    folds = {row["slide_id"]: row["fold"] for row in rows(folder / "model/splits.csv")}
    cutoffs = json.loads((folder / "model/bundle.json").read_text())["cutoffs"]["folds"]
    scores = rows(folder / "model/cv/scores.csv")
    assert {row["slide_id"]: row["model_fold"] for row in scores} == folds
    assert {(row["exposure"], row["members"]) for row in scores} == {("held_out", "2")}
    assert all(float(row["cutoff"]) == cutoffs[int(row["model_fold"]) - 1] for row in scores)
    metrics = assert_numbers_agree(raypath.run_evaluate(folder / "model/cv", tmp_path, truth=folder / "slides/all.csv"))
    assert (metrics["auc"], metrics["dice"] > 0.85) == (1, True)
    held_out = {key[3:]: value for key, value in assert_numbers_agree(trained).items() if key.startswith("cv.")}
    assert held_out == pytest.approx({key: metrics[key] for key in held_out}, abs=1e-9)
    assert held_out.keys() >= {"dice", "auc", "intervals.dice.low", "over_folds.dice.sd"}


def test_the_validation_froc_marks_the_cutoffs_that_the_model_keeps(glands):
    model = glands[0] / "model"
    cutoffs = json.loads((model / "bundle.json").read_text())["cutoffs"]
    chart = (model / "plots/validation_froc.svg").read_text()
    assert f"Cut-off {cutoff_text(cutoffs['dice'])}: Dice" in chart
    assert f"Cut-off {cutoff_text(cutoffs['sensitivity_85'])}: 85% sensitivity" in chart


def test_mlflow_has_a_run_for_each_fold_seed_and_alpha(glands):
    folder, outcome = glands
    logged = json.loads((folder / "model/run.json").read_text())["mlflow"]
    children = f"tags.`mlflow.parentRunId` = '{outcome.mlflow_run_id}' and params.alpha != ''"
    runs = MlflowClient(logged["tracking_uri"]).search_runs([logged["experiment_id"]], children)
    found = {tuple(run.data.params[key] for key in ("fold", "seed", "alpha")) for run in runs}
    assert found == {(fold, "1", alpha) for fold in "123" for alpha in ("0.2", "1.0")}
    assert all(-1 <= run.data.metrics["v"] < 0 for run in runs)
    members = json.loads((folder / "model/bundle.json").read_text())["members"]
    stored = list((folder / "model/members").glob("*.encoder.safetensors"))
    assert len(stored) == len({(member["fold"], member["epoch"]) for member in members})


def test_new_slides_get_regions_and_flags(glands, tmp_path):
    table = write_slides(tmp_path / "new", [18, 20, 21, 22])
    Image.new("RGB", (96, 96), "white").save(tmp_path / "new/s21.png")
    Image.fromarray(texture(96, 96, seed=0, grain_px=2)[..., [1, 0, 1]] // 2).save(tmp_path / "new/s22.png")
    out = tmp_path / "out"
    outcome = raypath.run_predict(write_rows(tmp_path / "new/all.csv", table), out, model=glands[0] / "model")
    scores = {row["slide_id"]: row for row in rows(out / "scores.csv")}
    assert [scores[name]["positive"] for name in ("s18", "s20", "s21")] == ["true", "false", "false"]
    assert (scores["s21"]["reason"], outcome.exit_status) == ("no tissue", 0)
    assert "unlike the training data" in scores["s22"]["reason"]
    assert assert_numbers_agree(outcome)["negative"] == (scores["s20"]["needs_review"] == "false")
    assert "no tissue (1)" in outcome.summary
    page = (out / "report.html").read_text()
    for name in ("s21", "s22"):
        said = re.findall(rf"<tr><td[^>]*>{name}</td>.*|<figcaption>{name}:.*", page)
        assert len(said) == 2
        assert all("needs review" in one and scores[name]["reason"] in one and "negative" not in one for one in said)
    assert json.loads((out / "geojson/s21.geojson").read_text())["features"] == []
    found, true = shapely.from_geojson((out / "geojson/s18.geojson").read_text()), shapely.box(16, 32, 48, 64)
    assert found.intersection(true).area / found.union(true).area > 0.75
    assert float(scores["s18"]["area_mm2"]) == pytest.approx(found.area * 4e-6)
    assert scores["s18"]["area_mm2_gland"] == scores["s18"]["area_mm2"]
    assert float(scores["s18"]["tissue_mm2"]) == pytest.approx(96 * 96 * 4e-6, rel=0.02)
    assert float(scores["s18"]["largest_mm"]) == pytest.approx(0.064 * 2**0.5, abs=0.015)
    assert {row["patient_id"]: row["slides"] for row in rows(out / "patients.csv")} == {
        "P9": "1",
        "P10": "2",
        "P11": "1",
    }
    assert "tumor_classes=[gland, …]" in " ".join(outcome.notes)
    for exported in ("geojson/s21.geojson", "asap/s21.xml", "geojson/s18.geojson", "asap/s18.xml"):  # s21's are empty
        fed_back = partial(raypath.run_tile, tmp_path / "new/s18.png", annotations=out / exported, slide_mpp=2, mpp=2)
        (refusal,) = fed_back(tmp_path / exported).problems
        assert "a model's predictions" in refusal.message
    assert not fed_back(tmp_path / exported, settings=["predictions_as_labels=true"]).problems
    raypath.export_review(out)
    again = raypath.run_predict(
        write_rows(tmp_path / "new/one.csv", table[:1]), out, model=glands[0] / "model", overwrite=True
    )
    assert "show earlier results" in " ".join(again.notes)
    model = raypath.load_model(glands[0] / "model")
    probabilities = model.predict([np.array(Image.open(tmp_path / "new/s18.png"))])
    stored = np.array(Image.open(out / "heatmaps/s18.png")) / 65535
    np.testing.assert_allclose(probabilities[0, 2, ::4, ::4], stored, atol=1e-3)


def test_a_trial_spans_two_workers_with_ray_train(glands, all_workers, tmp_path, monkeypatch, no_charts):
    monkeypatch.setattr("raypath.tasks.members.train_members", traced_trial)
    (tmp_path / "traces").mkdir()
    settings = {"folds": 1, "training.workers": 2, "training.alphas": []}
    slides = glands[0] / "slides"
    slides.rename(away := slides.with_name("away"))  # training and its scores need only the dataset
    try:
        outcome = raypath.run_train(glands[0] / "tiles", tmp_path / "model", settings=settings)
    finally:
        away.rename(slides)
    assert outcome.metrics["validation_dice"] == pytest.approx(outcome.metrics["cv"]["dice"])
    assert (outcome.metrics["members"], outcome.metrics["validation_dice"] > 0.85) == (1, True)
    assert {row["exposure"] for row in rows(tmp_path / "model/cv/scores.csv")} == {"validation"}
    # Each worker sees its own half of every batch. Only the exchange of gradients keeps their weights the same.
    first, second = (json.loads((tmp_path / f"traces/{rank}.json").read_text()) for rank in (0, 1))
    assert len(first) == 3
    for ours, theirs in zip(first, second, strict=True):
        assert ours["loss"] != theirs["loss"]
        assert ours["weights"] == theirs["weights"]


def test_a_tuned_recipe_trains_without_a_test_fold(glands, tmp_path):
    brief = {"training.epochs": 1, "training.alphas": []}
    raypath.run_tune(glands[0] / "tiles", tmp_path / "tuned", trials=2, settings=brief)
    assert [row["state"] for row in rows(tmp_path / "tuned/trials.csv")] == ["finished"] * 2
    tuned, model = tmp_path / "tuned/recipe.yaml", tmp_path / "model"
    raypath.run_train(glands[0] / "tiles", model, recipe=tuned, settings={"test_fold": False})
    assert {row["exposure"] for row in rows(model / "cv/scores.csv")} == {"validation"}
    notes = " ".join(raypath.run_evaluate(model / "cv", tmp_path / "scores", truth=glands[0] / "tiles").notes)
    assert "`run tune` chose the settings" in notes
    assert "12 slides from patients that chose the model" in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "cribriform"}, "annotated with .*gland"),
        ({"recipe": "colorectal-tma"}, "--recipe cribriform"),
        ({"settings": {"target": "rare"}}, "rare is found in 1 patient"),
        ({"settings": {"target": "other"}}, "needs a target"),
        ({"labels": "labels.csv"}, "Leave out --labels"),
    ],
)
def test_wrong_calls(glands, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        raypath.run_train(glands[0] / "tiles", tmp_path, **options)


def test_a_distilled_network_agrees_with_its_ensemble_and_knows_all_its_patients(glands, tmp_path):
    folder, quick = glands[0], {"training.epochs": 2, "training.steps": 10}
    outcome = raypath.run_distill(folder / "tiles", tmp_path / "one", model=folder / "model", settings=quick)
    assert (outcome.metrics["members"], outcome.metrics["agreement"] > 0.85) == (1, True)
    assert_numbers_agree(outcome)
    table = [{"path": folder / "slides/s1.png", "patient_id": "P0", "mpp": 2}]
    raypath.run_predict(write_rows(tmp_path / "old.csv", table), tmp_path / "out", model=tmp_path / "one")
    assert [(row["exposure"], row["positive"]) for row in rows(tmp_path / "out/scores.csv")] == [("trained", "true")]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.augmentation=nguyen", "only classifiers have"),
        ("network.frozen=true", "no pretrained part"),
        (f"network.weights={__file__}", "from random weights"),
    ],
    ids=["nguyen", "frozen", "weights"],
)
def test_a_setting_that_the_segmenter_cannot_follow_is_refused(glands, setting, message, tmp_path):
    with pytest.raises(raypath.UsageError, match=message):
        raypath.run_train(glands[0] / "tiles", tmp_path, settings=[setting])


def test_an_adapted_segmenter_goes_on_from_its_member_and_scores_no_patient_that_it_knew(glands, tmp_path):
    folder, _ = glands
    still = {"epochs": 1, "steps": 1, "learning_rate": 1e-12, "alphas": []}
    changes = {"classes": ["other", "gland"], "class_map": {"rare": "other"}, "folds": 1, "training": still}
    outcome = raypath.run_train(folder / "tiles", tmp_path / "adapted", model=folder / "model", settings=changes)
    assert "there is no score" in outcome.summary
    assert not (outcome.out / "cv").exists()
    first, adapted = read_bundle(folder / "model"), read_bundle(outcome.out)
    origin = [member for member in first.members if member.fold == 0][-1]
    before, after = load_file(first.folder / origin.encoder), load_file(adapted.folder / adapted.members[0].encoder)
    np.testing.assert_allclose(after["last.weight"], before["last.weight"][[0, 2]], atol=1e-6)
    np.testing.assert_allclose(after["blocks.0.skip.weight"], before["blocks.0.skip.weight"], atol=1e-6)


def tile_corrections(slide, patient, out, *shapes):
    """As a review exports them: each of `shapes` is a class and a box, and has a frame of its own."""
    regions = [Region(name, shapely.box(*box)) for label, box in shapes for name in (label, "Region*")]
    out.with_suffix(".geojson").write_text(to_geojson(regions))
    row = {"path": slide, "annotation": out.with_suffix(".geojson"), "patient_id": patient, "mpp": 2}
    manifest = write_rows(out.with_suffix(".csv"), [row])
    raypath.run_tile(manifest, out, recipe="ambrosini2020", settings=SMALL, mpp=2, size=96)
    return out


def test_a_slide_in_both_datasets_is_one_whose_corrections_replace_its_outlines(glands, tmp_path):
    folder, _ = glands
    shapes = [("other", (16, 32, 32, 64)), ("gland", (80, 80, 88, 88))]  # half of the gland goes, and a small one comes
    corrections = tile_corrections(folder / "slides/s2.png", "P1", tmp_path / "corrections", *shapes)
    parent = read_bundle(folder / "model")
    study = open_adaptation(parent, [corrections, folder / "tiles"], None, (), quick=False)
    assert study.split.names == [int(row["fold"]) for row in rows(folder / "model/splits.csv")]

    expected = np.zeros((96, 96), np.uint8)
    expected[32:64, 32:48] = expected[80:88, 80:88] = 2
    mosaic = labelled_mosaic(labelled_sources(study.datasets, study.recipe)["s2"], study.recipe)
    np.testing.assert_array_equal(mosaic.paste((0, 0, 96, 96), mosaic.block_labels, IGNORE), expected)
    assert mosaic.rejected == [[24, 48]]
    perfect = Heatmap(np.where(expected, FULL, 0).astype(np.uint16), (0, 0), (1, 1), 2)
    scores = StoredTruth(study.datasets, study.recipe).score({"slide_id": "s2", "cutoff": 0.5}, perfect)
    assert scores.dice == pytest.approx(1)
    assert scores.annotations == 2

    slip = tile_corrections(folder / "slides/s2.png", "P5", tmp_path / "slip", *shapes)
    with pytest.raises(UsageError, match=r"Slide 's2' has the patients P1 in .* and P5 in"):
        open_adaptation(parent, [folder / "tiles", slip], None, (), quick=False)
    write_slides(tmp_path / "other", [2], size=128)
    namesake = tile_corrections(tmp_path / "other/s2.png", "P1", tmp_path / "namesake", *shapes)
    with pytest.raises(UsageError, match="Slide 's2' is in both"):
        open_adaptation(parent, [folder / "tiles", namesake], None, (), quick=False)


def test_rejected_regions_alone_bring_back_the_first_dataset_or_are_refused(glands, tmp_path):
    folder, _ = glands
    write_slides(tmp_path / "new", [18])
    corrections = tile_corrections(tmp_path / "new/s18.png", "P9", tmp_path / "corrections", ("other", (70, 8, 76, 14)))
    study = open_adaptation(read_bundle(folder / "model"), corrections, None, (), quick=False)
    assert [dataset.folder.name for dataset in study.datasets] == ["tiles", "corrections"]
    assert [row["slide_id"] for row in study.among(study.scored)] == ["s18"]
    # The first dataset's folder may since have gone to another job, which the user has not asked to train on.
    copy = shutil.copytree(folder / "model", tmp_path / "model")
    run = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(run | {"datasets": [str(folder / "model"), *run["datasets"]]}))
    assert len(open_adaptation(read_bundle(copy), corrections, None, (), quick=False).datasets) == 2
    raypath.export_model(folder / "model", tmp_path / "shared.zip")
    with pytest.raises(UsageError, match="holds no gland, so the model would learn to find none"):
        raypath.run_train(corrections, tmp_path / "refused", model=tmp_path / "shared.zip")


def test_two_small_corrections_alone_leave_a_shared_model_its_glands_and_its_cutoff(glands, tmp_path, no_charts):
    folder, _ = glands
    write_slides(tmp_path / "new", [18, 19])
    shapes = [("other", (70, 8, 76, 14)), ("gland", (20, 40, 26, 46))]
    corrections = tile_corrections(tmp_path / "new/s18.png", "P9", tmp_path / "corrections", *shapes)
    raypath.export_model(folder / "model", tmp_path / "shared.zip")
    outcome = raypath.run_train(corrections, tmp_path / "adapted", model=tmp_path / "shared.zip", settings={"folds": 1})
    assert "nothing shows whether it is better" in outcome.summary
    first, adapted = (read_bundle(model).cutoffs for model in (folder / "model", outcome.out))
    assert adapted["dice"] == first["dice"]
    (probabilities,) = raypath.load_model(outcome.out).predict([np.array(Image.open(tmp_path / "new/s19.png"))])
    found, true = probabilities[2] >= adapted["dice"], np.array(Image.open(tmp_path / "new/m19.png")) == 2
    assert 2 * (found & true).sum() / (found.sum() + true.sum()) > 0.85


@pytest.mark.parametrize("in_part", [0, 3])
def test_a_card_says_if_its_scores_are_of_corrections(in_part):
    metrics = {"cv": {"dice": 0.9}, "slides_scored_in_part": in_part}
    card = model_card(load_recipe("cribriform"), "outlines", 1, metrics, selected=False)
    assert ("no fair test" in card) == bool(in_part)
