from types import SimpleNamespace

import numpy as np
import pytest

from raypath.errors import UsageError
from raypath.recipes.load import load_recipe
from raypath.training.search import SearchData, draw, search_space, try_settings


def test_resolution_and_overlap_are_searched_as_far_as_the_cores_allow():
    recipe = load_recipe("colorectal-tma")
    assert not {"downsample", "overlap"} & search_space(recipe, 224).keys()
    assert search_space(recipe, 310)["downsample"] == [1, 1.25]
    assert "overlap" in search_space(recipe, 310)


def test_a_recipe_changes_the_space_and_every_draw_is_a_recipe():
    recipe = load_recipe("nguyen2021", ["search.overlap=null", "search.training.momentum=[0.5, 0.8]"])
    space = search_space(recipe, 515)
    assert "overlap" not in space
    assert draw(space, 1, 0) == {}
    for number in range(2, 8):
        drawn = load_recipe(recipe, draw(space, number, 0))
        assert drawn.training.momentum in (0.5, 0.8)
        assert 1e-5 <= drawn.networks["capsnet"]["training"]["learning_rate"] <= 5e-4
    with pytest.raises(UsageError, match="mpp cannot be searched"):
        search_space(load_recipe(recipe, ["search.mpp=[1]"]), 515)


@pytest.mark.parametrize(
    ("name", "settings", "kept"),
    [
        ("colorectal-tma", {"network.frozen": False}, 0.1),
        (
            "colorectal-tma",
            {"network.frozen": False, "training": {"epochs": 1, "snapshots": 4, "keep_snapshots": 2}},
            (0.6 + 0.8) / 2,
        ),
        ("cribriform", {"training.alphas": [0.2, 1]}, (0.4 + 0.6) / 2),
    ],
    ids=["least loss", "snapshots", "alphas"],
)
def test_a_trial_is_scored_by_the_epochs_that_a_training_would_keep(tmp_path, name, settings, kept):
    history = [{"validation_loss": loss} for loss in (0.4, 0.1, 0.6, 0.8)]
    if name == "cribriform":
        for scores, low, high in zip(history, (1, 2, 3, 4), (3, 2, 1, 4), strict=True):
            scores |= {"v_alpha0.2": low, "v_alpha1": high}
    learner = SimpleNamespace(fit=lambda plan, recipe, report: map(report, history))
    data = SearchData(tmp_path, load_recipe(name, settings), {"main": None}, learner, np.zeros(2), [np.arange(2) > 0])
    reported = []
    try_settings({"name": "trial", "settings": {}}, data, reported.append, 1)
    assert reported[-1]["validation_loss"] == pytest.approx(kept)
