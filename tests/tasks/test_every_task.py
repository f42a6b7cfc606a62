"""What every task must do, from a dataset to its scores. One of them is added from outside the package."""

import json
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from ray import cloudpickle

import raypath
import raypath.tasks
from raypath.recipes.tasks import task_defaults
from raypath.review.open_review import OpenReview
from tests.support.slide_files import texture
from tests.support.studies import TINY, TINY_NETWORK, rows, write_rows

EXAMPLES = Path(__file__).with_name("examples")
PATIENTS, FOLDS = 6, 3
SEGMENTER = {
    "network": {"encoder": "se_resnet", "pretrained": False, "widths": [8, 8, 8], "frozen_stages": 0},
    "training": {"epochs": 2, "steps": 15, "learning_rate": 0.02, "crop": 64, "validation_tiles": 8},
    "regions.min_area_mm2": 0.001,
}

# For each task: the job that makes its dataset, what makes it train in seconds, its table of results, and a score.
TASKS = {
    "classify": ("cores", TINY, "cores.csv", "accuracy"),
    "segment": ("tile", SEGMENTER, "scores.csv", "dice"),
    "diagnose": ("embed", {"training.steps": 10}, "scores.csv", "auc"),
    "darkness": ("cores", {}, "cores.csv", "accuracy"),
}


@dataclass(frozen=True)
class Study:
    task: str
    folder: Path

    def dataset(self, name, wrong_in=None, images=2 * PATIENTS, with_folds=True):
        """Each patient has a pale image, and one with a dark square. Those of the fold `wrong_in` swap their labels."""
        table = []
        for number in range(images):
            patient, is_dark = divmod(number, 2)
            fold = 1 + patient % FOLDS
            square = np.zeros((96, 96), np.uint8)
            square[16:80, 16:80] = 1
            image = texture(96, 96, seed=number) // 4 + np.where(
                square[..., None] * is_dark, (60, 20, 90), (180, 110, 160)
            )
            labelled_dark = is_dark != (fold == wrong_in)
            Image.fromarray(image.astype(np.uint8)).save(self.folder / f"s{number}.png")
            Image.fromarray(square * np.uint8(labelled_dark)).save(self.folder / f"{name}-{number}.png")
            row = {"path": f"s{number}.png", "patient_id": f"P{patient}", "mpp": 2} | (
                {"fold": fold} if with_folds else {}
            )
            outlines, label = {"annotation": f"{name}-{number}.png"}, {"label": ("pale", "dark")[labelled_dark]}
            table.append(row | (outlines if TASKS[self.task][0] == "tile" else label))
        manifest, recipe = write_rows(self.folder / f"{name}.csv", table), self.folder / "recipe.yaml"
        recipe.write_text(f"task: {self.task}\nclasses: [pale, dark]\nmpp: 2\nsize: 96\n")
        if TASKS[self.task][0] == "tile":
            return raypath.run_tile(manifest, self.folder / name, recipe=recipe).out
        if TASKS[self.task][0] == "embed":
            return raypath.run_embed(
                manifest, self.folder / name, mpp=2, size=48, settings=TINY_NETWORK | {"tissue.method": "none"}
            ).out
        return raypath.run_cores(manifest, self.folder / name, precut=True, recipe=recipe).out

    def train(self, name, wrong_in=None):
        dataset = self.dataset(f"{name}-dataset", wrong_in)
        return raypath.run_train(dataset, self.folder / name, settings=TASKS[self.task][1])


@pytest.fixture(scope="module")
def example_task():
    raypath.tasks.__path__.append(str(EXAMPLES))
    from raypath.tasks.darkness import task

    cloudpickle.register_pickle_by_value(task)  # Ray's workers do not look in that folder
    yield
    raypath.tasks.__path__.remove(str(EXAMPLES))


@pytest.fixture(scope="module", params=TASKS)
def trained(request, ray, example_task, tmp_path_factory):
    study = Study(request.param, tmp_path_factory.mktemp(request.param))
    return study, study.train("model")


def test_no_task_is_left_out_and_the_example_is_short(example_task):
    assert task_defaults().keys() == TASKS.keys()
    assert len((EXAMPLES / "darkness/task.py").read_text().splitlines()) < 100


def test_a_training_holds_out_whole_patients_scores_them_and_registers_its_model(trained):
    study, outcome = trained
    splits = rows(outcome.out / "splits.csv")
    assert len(splits) == 2 * PATIENTS
    assert len({(row["patient_id"], row["fold"]) for row in splits}) == PATIENTS
    assert outcome.metrics["members"] == FOLDS
    assert outcome.metrics["cv"][TASKS[study.task][3]] > 0.8
    assert raypath.read_status(outcome.out)["model_uri"].startswith("models:/")


def test_the_labels_of_held_out_patients_change_no_weight(trained):
    study, outcome = trained
    other = study.train("other", wrong_in=1)

    def weights(folder, fold):
        return [file.read_bytes() for file in sorted((folder / "members").glob(f"fold{fold}-*"))]

    assert weights(other.out, 1) == weights(outcome.out, 1) != []
    assert weights(other.out, 2) != weights(outcome.out, 2)  # it learned from those labels


def test_known_patients_are_predicted_as_held_out_and_score_as_in_the_training(trained, tmp_path):
    study, outcome = trained
    dataset, (_, _, table, score) = study.folder / "model-dataset", TASKS[study.task]
    first = raypath.run_predict(dataset, tmp_path / "first", model=outcome.out).out
    assert {row["exposure"] for row in rows(first / table)} == {"held_out"}
    if study.task == "darkness":
        assert "results of the task darkness have neither" in OpenReview(first).overview()["pointer"]
    second = shutil.copytree(first, tmp_path / "second")
    raypath.run_evaluate([first, second], tmp_path / "scores", truth=dataset)
    metrics = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert metrics[score] == pytest.approx(outcome.metrics["cv"][score])
    (pair,) = metrics["paired_tests"]["pairs"]
    assert set(pair["p"].values()) == {1.0}
    assert rows(tmp_path / "scores/table2.csv")[0]["first"] == "first"


def test_an_exported_model_answers_as_its_folder_does(trained, tmp_path):
    study, outcome = trained
    images = [np.asarray(Image.open(study.folder / f"s{number}.png")) for number in (0, 1)]
    exported = raypath.export_model(outcome.out, tmp_path / "model.zip")
    answers = [raypath.load_model(model, exact=True).predict(images) for model in (outcome.out, exported)]
    assert np.array_equal(*answers)
    assert not np.array_equal(*answers[0])


def test_a_review_shows_the_results_or_says_why_it_cannot(trained):
    study, outcome = trained
    with closing(OpenReview(outcome.out)) as review:
        overview = review.overview()
    assert overview["views"] == {"classify": ["cores"], "darkness": [], "segment": ["correcting", "cutoff"]}.get(
        study.task, ["biopsies"]
    )
    assert overview["views"] or "report.html" in overview["pointer"]


def test_another_kind_of_dataset_is_refused(trained, tmp_path):
    study, outcome = trained
    other = Study("segment" if TASKS[study.task][0] == "cores" else "classify", tmp_path).dataset("other", images=1)
    with pytest.raises(raypath.UsageError, match=f"raypath run {TASKS[study.task][0]}"):
        raypath.run_predict(other, tmp_path / "out", model=outcome.out)


def test_the_default_segmenter_learns(ray, tmp_path):
    """Its pretrained encoder, augmentation, hard negatives and windows, for a few steps."""
    Study("segment", tmp_path).dataset("tiles", with_folds=False)
    brief = {"folds": 1, "training": {"epochs": 2, "steps": 12, "crop": 64}, "regions.min_area_mm2": 0.001}
    outcome = raypath.run_train(tmp_path / "tiles", tmp_path / "model", settings=brief)
    assert "convnext_pico.d1_in1k under a feature pyramid decoder" in (outcome.out / "report.html").read_text()
    assert outcome.metrics["cv"]["dice"] > 0.85
