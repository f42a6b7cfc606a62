import pytest

from raypath.errors import UsageError
from raypath.recipes.load import load_recipe
from raypath.training.search import draw, search_space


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
