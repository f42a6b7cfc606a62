"""The parts of adapting a model: what it knows of patients, its folds, its heads and its labels."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load

from raypath import UsageError
from raypath.evaluation.identity import Truth
from raypath.evaluation.leaks import Match
from raypath.evaluation.results import Result
from raypath.models.encoder import to_bytes
from raypath.models.exposure import Seen
from raypath.models.heads import Head, Linear
from raypath.models.sources import new_encoder
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import load_recipe
from raypath.store.columns import pack_columns
from raypath.store.labels import labels_of_cores
from raypath.store.pixels import encode
from raypath.tasks.classify.features import Features
from raypath.tasks.classify.learners import HeadLearner, NetworkLearner
from raypath.training.members import plan_fit
from raypath.training.splits import split_to_adapt
from raypath.training.trial import NEVER, Origin
from tests.support.studies import TINY_NETWORK, core_image, write_rows

RECIPE = load_recipe("colorectal-tma")


def core(patient, slide=None):
    slide = slide or f"of-{patient}"
    return {"patient_id": patient, "cohort": None, "core_id": slide, "slide_id": slide, "slide_digest": slide}


def first_model():
    """Fold 0 has held B out, and fold 1 A."""
    return Seen.of([[core("A")], [core("B")]], [[], []])


def test_two_adaptations_keep_every_patient_under_a_key_that_the_first_lab_lacks():
    first = first_model()
    second = first.adapted([[core("C")], [], [core("C")]], [[], [], []])
    third = Seen.from_json(second.adapted([[core("D")]] * 3, [[]] * 3).to_json())
    assert third.folds_for(core("a", "rescanned")) == ([1], "held_out")
    assert third.folds_for(core("B")) == ([0, 2], "held_out")
    assert third.folds_for(core("C")) == ([1], "held_out")
    assert third.folds_for(core("D"))[1] == "trained"
    assert third.folds_for(core("E"))[1] == "unseen"
    assert not replace(second, key=first.key).knows(core("C"))


def test_after_an_export_no_patient_is_called_held_out_but_the_right_members_vote():
    seen = Seen.nobody(2).adapted([[core("C")], [core("D")]], [[], []])
    assert seen.folds_for(core("C")) == ([1], "unknown")
    assert seen.folds_for(core("E")) == ([0, 1], "unknown")


@pytest.mark.parametrize(("complete", "exposure"), [(True, "held_out"), (False, "unknown")])
def test_a_truth_that_names_a_patient_of_the_first_model_shows_the_leak(complete, exposure):
    unnamed = core(None, "local")
    seen = replace(first_model(), complete=complete).adapted([[], [unnamed]], [[], []])
    result = Result.of(unnamed | {"exposure": exposure})
    assert Match.of(result, Truth(patient_id="A"), seen).was_trained_on
    assert not Match.of(result, Truth(patient_id="B"), seen).was_trained_on
    assert not Match.of(result, Truth(patient_id="E"), seen).was_trained_on


def test_the_only_patient_of_a_class_always_trains_and_too_few_others_give_no_folds():
    cores = [core(name) | pack_columns({"patient_id": name}) for name in "ABCD"]
    counts = np.array([[1, 1, 0], [2, 0, 0], [1, 0, 0], [1, 0, 0]])
    split = split_to_adapt(cores, counts, RECIPE)
    roles = np.array([split.roles(fold) for fold in range(split.folds)])
    assert roles[:, 0, 0].all()
    assert roles[:, 2].sum(0).tolist() == [0, 1, 1, 1]
    train, _, scored = split_to_adapt(cores[:3], counts[:3], RECIPE).roles(0)
    assert train.all()
    assert not scored.any()


def tiles_of(site, labels, rng, width=24):
    """Each site lies far along an axis of its own, and each class along another."""
    axes = np.eye(width)
    return rng.normal(size=(len(labels), width)) + 12 * axes[8 + site] + 8 * axes[labels]


def fit_head(site, labels, rng, origin=None, classes=("tumor", "normal", "other"), width=24):
    recipe, numbers = load_recipe(RECIPE, {"classes": classes}), np.arange(len(labels))
    plan = plan_fit(recipe, labels, numbers % 5 > 0, numbers % 5 == 0, [0], refit=True)
    features = Features(tiles_of(site, labels, rng, width), numbers, numbers)
    (fitted,) = HeadLearner(features).fit(replace(plan, origin=origin, patients=numbers), recipe, lambda scores: None)
    return Head.from_arrays(fitted.head.to_arrays())


def test_a_head_adapted_twice_knows_its_three_sites_and_a_new_class_and_finds_a_fourth_site_novel():
    rng = np.random.default_rng(0)
    head = fit_head(0, np.arange(300) % 3, rng)
    head = fit_head(1, np.arange(12) % 3, rng, Origin(NetworkSpec(), head, [0, 1, 2]))
    classes = ("tumor", "normal", "other", "fat")
    head = fit_head(2, np.arange(12) % 4, rng, Origin(NetworkSpec(), head, [0, 1, 2, None]), classes)
    for site, labels in enumerate([np.arange(90) % 3, np.arange(90) % 3, np.arange(90) % 4]):
        features = tiles_of(site, labels, rng)
        assert np.mean(head.logits(features).argmax(1) == labels) > 0.95
        assert np.mean(head.novelties(features) > 1) < 0.3
    assert np.mean(head.novelties(tiles_of(3, np.arange(90) % 3, rng)) > 1) > 0.9


def test_a_class_of_one_labelled_core_gets_the_tiles_half_way_to_a_class_of_many():
    def share_for_the_rare_class(seed):
        rng = np.random.default_rng(seed)
        origin = Origin(NetworkSpec(), fit_head(0, np.arange(150) % 3, rng), [0, 1, 2])
        head = fit_head(1, np.array([0, 1, *[0] * 8]), rng, origin)
        on_the_border = (tiles_of(1, np.zeros(200, int), rng) + tiles_of(1, np.ones(200, int), rng)) / 2
        assert np.mean(head.logits(tiles_of(1, np.zeros(200, int), rng)).argmax(1) == 0) > 0.9
        return np.mean(head.logits(on_the_border).argmax(1) == 1)

    assert np.mean([share_for_the_rare_class(seed) for seed in range(3)]) > 0.8


def test_a_fine_tuned_member_goes_on_from_its_weights_with_the_classes_rearranged(tmp_path):
    still = {"epochs": 1, "steps": 1, "batch_size": 2, "learning_rate": 1e-12}
    changes = {"size": 32, "network.frozen": False, "training": still, "classes": ["other", "fat", "tumor", "mucus"]}
    recipe = load_recipe(RECIPE, TINY_NETWORK | changes)
    spec, encoder = new_encoder(load_recipe(recipe, {"training.seed": 7}))
    (tmp_path / "weights").write_bytes(to_bytes(encoder))
    rng = np.random.default_rng(0)
    last = Linear(rng.normal(size=(spec.width, 3)).astype(np.float32), np.array([1.0, 2, 3]))
    novelty = fit_head(0, np.arange(30) % 3, rng, width=spec.width).novelty

    labels, everything = np.array([1, 2, 1, 2]), np.ones(4, bool)
    origin = Origin(spec, Head(last, novelty=novelty), [2, None, 0, None])
    plan = plan_fit(recipe, labels, everything, everything, [0], refit=False)
    plan = replace(plan, spec=spec, start=tmp_path / "weights", origin=origin, patients=np.arange(4))
    images = [encode(core_image("tumor", seed, 32)) for seed in range(4)]
    (fitted,) = NetworkLearner(images).fit(plan, recipe, lambda scores: None)
    weights = load(fitted.encoder)
    for name, weight in encoder.named_parameters():
        np.testing.assert_allclose(weights[name], weight.detach(), atol=1e-6)
    np.testing.assert_allclose(fitted.head.tiles.weight[:, [0, 2]], last.weight[:, [2, 0]], atol=1e-6)
    np.testing.assert_allclose(fitted.head.tiles.bias, [3, 0, 1, NEVER], atol=1e-6)


def test_files_of_labels_are_joined_and_each_disagreement_is_named(tmp_path):
    def table(name, *cells):
        return write_rows(
            tmp_path / name, [dict(zip(("core_id", "label", "patient_id"), row, strict=True)) for row in cells]
        )

    cores = [core(None, name) for name in "xyz"]
    first = table("a.csv", ("x", "tumor", ""), ("y", "normal", "P1"))
    second = table("b.csv", ("x", "Tumour", "P2"), ("z", "other", ""))
    labels, _ = labels_of_cores([first, second], "label", cores)
    assert labels["x"] == {"label": "tumor", "patient_id": "P2"}
    assert set(labels) == {"x", "y", "z"}
    third = table("c.csv", ("x", "exclude", ""), ("y", "normal", "P3"))
    named = r"2 cores: x \(label tumor in .*a.csv, but exclude in .*c.csv\), y \(patient_id P1 in .*a.csv, but P3 in"
    with pytest.raises(UsageError, match=named):
        labels_of_cores([first, second, third], "label", cores)
