import pytest

from raypath.recipes.load import load_recipe, variants
from raypath.reports.methods import methods, references
from raypath.store.columns import pack_columns
from raypath.tasks.lookup import task_of
from raypath.training.members import plan_trials
from raypath.training.splits import draw_split

VERSIONS = {"raypath": "1.2.3", "python": "3.11.7", "torch": "2.0", "onnxruntime": "1.9"}


def paragraph(job, recipe, changes=(), settings=None, **facts):
    recipe = load_recipe(recipe, changes)
    run = {"job": job, "recipe": recipe.model_dump(mode="json"), "settings": settings or {}, "versions": VERSIONS}
    return methods(run | facts, None if job in ("tile", "cores") else task_of(recipe).methods)


def says(text, present, absent=()):
    assert [words for words in present if words not in text] == []
    assert [words for words in (*absent, "None", "  ") if words in text] == []


@pytest.mark.parametrize(("patients", "test_fold"), [(2, True), (7, True), (7, False), (12, True)])
@pytest.mark.parametrize(("name", "members_a_trial"), [("colorectal-tma", 1), ("nguyen2021", 1.5)])
def test_the_folds_are_those_that_were_drawn(name, members_a_trial, patients, test_fold):
    changes = {"folds": 10, "seeds": 2, "test_fold": test_fold}
    cores = [
        {"core_id": f"{n}{label}", "slide_id": str(n), "slide_digest": str(n)}
        | pack_columns({"patient_id": f"p{n}", "label": label})
        for n in range(patients)
        for label in "ab"
    ]
    split = draw_split(cores, 10, 0, test_fold)
    members = int(len(plan_trials(load_recipe(name, changes), split.folds)) * members_a_trial)
    text = paragraph("train", name, changes, metrics={"cores": len(cores), "members": members})
    assert ("75% for training" if split.folds == 1 else f"into {split.folds} folds") in text
    assert ("optimistic" not in text) == split.has_test
    assert ("fitted again" in text) == (split.has_test and name == "colorectal-tma")


def test_a_frozen_encoder_and_a_fine_tuned_one():
    metrics = {"cores": 1652, "members": 7}
    frozen = ["frozen", "kernel ridge", "logistic regression"]
    says(paragraph("train", "colorectal-tma", metrics=metrics), [*frozen, "1,652 labelled", "pretrained"], ["AdamW"])
    changes = {"network.frozen": False, "network.weights": "/home/someone/own.pt", "training.epochs": 3}
    says(
        paragraph("train", "colorectal-tma", changes, metrics=metrics),
        ["AdamW", "3 epochs", "the file own.pt", "most votes"],
        [*frozen, "someone", "RTS"],
    )


def test_each_network_of_the_paper_and_its_reference():
    text = paragraph("train", "nguyen2021", metrics={"cores": 90, "members": 6})
    networks = [f"The network {name} was" for name in variants(load_recipe("nguyen2021"))]
    says(text, [*networks, "5 cycles of 40 epochs", "last 2 cycles", "10 random transformations", "gamma correction"])
    assert [one[:6] for one in references(text)] == ["Nguyen"]


def test_a_flow_names_only_its_own_networks_and_draws():
    part = {"settings": {"part_of": "train"}, "used_for_selection": True}
    says(paragraph("predict", "nguyen2021", flow="IV", **part), ["vgg16", "RTS;", "optimistic"], ["capsule"])
    says(paragraph("predict", "nguyen2021", flow="SVEVC-without-RTS", **part), ["vgg16", "capsule"], ["RTS;"])


def test_segmenters():
    facts = {"metrics": {"slides": 40, "members": 80, "cutoff": 0.31}, "cutoffs": {"dice": 0.31, "folds": [0.3] * 5}}
    says(
        paragraph("train", "ambrosini2020", **facts),
        ["into 5 folds", "α of 0.2, 0.3, 0.4 and 1", "SGD (momentum 0.99", "7 crops of 1024 px", "random initial"],
        ["cross entropy", "hard negatives", "encoder"],
    )
    says(
        paragraph("train", "cribriform", {"size": 256, "stride": 128, "training.crop": 512}, **facts),
        ["pretrained", "crops of 192 px", "least validation loss"],
        ["α"],
    )
    says(paragraph("predict", "cribriform", backend="onnxruntime", **facts), ["0.31", "ONNX Runtime 1.9"], ["PyTorch"])
    says(paragraph("predict", "cribriform", {"regions.cutoff": 0.7}, **facts), ["0.7, set for"], ["0.31"])


def test_datasets():
    metrics = {"slides": 6, "slides_failed": 2, "tiles": 1200, "cores": 84}
    says(paragraph("tile", "tiles", metrics=metrics), ["4 slides (2 more", "1,200 tiles", "1%", "JPEG"], ["generated"])
    changes = {"tissue.method": "none", "lossless": True, "description": "These slides are generated."}
    says(paragraph("tile", "tiles", changes, metrics=metrics), ["Every tile", "losslessly", "not real tissue"], ["1%"])
    found = {"precut": False, "detect_only": True, "core_diameter_mm": 0.6}
    says(paragraph("cores", "tiles", (), found, metrics=metrics, has_map=True), ["0.6 mm", "TMA map"], ["stored"])
    says(paragraph("cores", "tiles", (), found | {"precut": True}, metrics=metrics), ["one core"], ["detected"])


def test_scores_and_searches():
    metrics = {"cores": 468, "excluded": 2, "used_for_selection": 468, "results": {"IV": 0.8, "IC": 0.7}}
    says(paragraph("evaluate", "nguyen2021", metrics=metrics), ["Another 2", "IV and IC", "optimistic"], ["Dice"])
    says(paragraph("evaluate", "cribriform", metrics={"slides": 0, "dice": None, "kappa": {}}), ["κ"], ["Dice"])
    search = {"trials": 20, "best": {"validation_loss": 0.25}}
    says(paragraph("tune", "colorectal-tma", {"test_fold": False}, metrics=search), ["20 trials", "No data were set"])
