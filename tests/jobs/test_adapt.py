"""`run train --model` on classifiers. The second site swaps two colours, which misleads the first model."""

import json
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import raypath
from raypath import UsageError
from raypath.cli.run import run
from raypath.models.bundle import read_bundle
from raypath.tasks.adapting import open_adaptation
from tests.support.studies import CLASSES, core_image, rows, write_rows

# The first model has learned from P00, and no label of `other` is among these.
PATIENTS = ["P00", "Q1", "Q2", "Q3", "Q4"]


def second_site(label, seed, size=64):
    return core_image(label, seed, size)[..., [1, 0, 2]] // 2 + 20


def cut_site(folder, mpp=2, size=64):
    folder.mkdir()
    table = []
    for patient in PATIENTS:
        for label in CLASSES[:2]:
            name = f"{patient}-{label}.png"
            Image.fromarray(second_site(label, 100 + len(table), size)).save(folder / name)
            table.append({"path": name, "patient_id": patient, "mpp": mpp, "label": label})
    raypath.run_cores(write_rows(folder / "manifest.csv", table), folder / "cores", precut=True, mpp=mpp)
    return folder / "cores"


@pytest.fixture(scope="module")
def site(ray, tmp_path_factory):
    return cut_site(tmp_path_factory.mktemp("second") / "site")


@pytest.fixture(scope="module")
def adapted(study, site):
    return raypath.run_train(site, site.parent / "adapted", model=study / "model")


def called(model, images):
    model = raypath.load_model(model)
    return [model.classes[number] for number in model.predict(images).argmax(1)]


def test_ten_labels_teach_the_new_site_and_the_first_is_not_forgotten(study, adapted):
    truth = ["tumor", "normal"] * 4
    images = [second_site(label, 500 + number) for number, label in enumerate(truth)]
    assert called(study / "model", images) != truth
    assert called(adapted.out, images) == truth
    assert called(adapted.out, [core_image(label, 600) for label in CLASSES]) == list(CLASSES)


def test_a_patient_of_the_first_model_is_not_scored_and_the_score_says_how_little_it_shows(adapted):
    scored = rows(adapted.out / "cv/cores.csv")
    assert {core["patient_id"] for core in scored} == set(PATIENTS[1:])
    assert {core["exposure"] for core in scored} == {"held_out"}
    assert "Not scored: 2 cores from patients whom the first model has seen." in adapted.notes
    assert "With 4 patients held out, this is only a rough check" in adapted.summary
    assert "It says nothing of other" in adapted.summary
    assert "started from a member of an earlier model" in (adapted.out / "report.html").read_text()


def test_only_members_whose_origin_held_a_patient_out_judge_that_patient(study, adapted):
    first, second = read_bundle(study / "model"), read_bundle(adapted.out)
    core = {"patient_id": "P03", "core_id": "x", "slide_id": "x", "slide_digest": "new"}
    (first_fold,), _ = first.seen.folds_for(core)
    assert second.seen.folds_for(core) == ([fold for fold in range(5) if fold % 3 == first_fold], "held_out")


def test_a_shared_model_is_adapted_with_fewer_classes_and_two_files_of_labels(study, site, tmp_path):
    shared = raypath.export_model(study / "model", tmp_path / "first.zip")
    cores = [{"core_id": core["core_id"], "label": core["label"]} for core in rows(site / "cores.csv")]
    tables = [write_rows(tmp_path / "a.csv", cores[:6]), write_rows(tmp_path / "b.csv", cores[4:])]
    words = ["train", site, "--labels", *tables, "--model", shared, "--set", "classes=[normal, tumor]"]
    result = CliRunner().invoke(run, [*map(str, words), "--set", "seeds=1", "--out", str(tmp_path / "model")])
    assert result.exit_code == 0, result.output
    assert called(tmp_path / "model", [core_image("tumor", 1), second_site("normal", 2)]) == ["tumor", "normal"]
    assert raypath.load_model(tmp_path / "model").classes == ("normal", "tumor")
    # P00 is among these, and the file cannot tell.
    assert "then the score is too good" in result.output
    assert {core["exposure"] for core in rows(tmp_path / "model/cv/cores.csv")} == {"unknown"}
    with zipfile.ZipFile(raypath.export_model(tmp_path / "model", tmp_path / "second.zip")) as archive:
        seen = json.loads(archive.read("bundle.json"))["seen"]
    assert not any(seen["trained"])
    assert not seen["key_name"]


def test_coarser_scans_are_told_to_adapt_and_a_tile_then_covers_as_much_tissue(study, tmp_path):
    coarse = cut_site(tmp_path / "coarse", mpp=4, size=32)
    with pytest.raises(UsageError, match=f"raypath run train {coarse} --model {study / 'model'} --out"):
        raypath.run_predict(coarse, tmp_path / "results", model=study / "model")
    adaptation = open_adaptation(read_bundle(study / "model"), coarse, None, (), quick=False)
    recipe = adaptation.recipe
    assert (recipe.mpp, recipe.size, recipe.input_size) == (4, 24, 48)
    assert any("The adapted model is for 4 µm/px, where the first was for 2" in note for note in adaptation.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "colorectal-tma"}, "The recipe comes from"),
        ({"settings": {"network.frozen": False, "size": 32}}, "keeps its size, network.frozen"),
        ({"settings": {"classes": ["tumor", "other"]}}, r"found also normal \(5\)"),
    ],
)
def test_what_the_weights_cannot_follow_is_refused(study, site, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        raypath.run_train(site, tmp_path / "model", model=study / "model", **options)
    assert not (tmp_path / "model").exists()


def test_a_model_is_never_overwritten_by_its_adaptation(site, adapted):
    before = np.fromfile(adapted.out / "bundle.json", np.uint8)
    with pytest.raises(UsageError):
        raypath.run_train(site, adapted.out, model=adapted.out, overwrite=True)
    assert np.array_equal(np.fromfile(adapted.out / "bundle.json", np.uint8), before)
