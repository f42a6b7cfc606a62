"""Judge an image's sharpness by what a model has learned from."""

from raypath.recipes.schema import SCANNER, Recipe

_FLAT_SHARPNESS = 1 / 16  # that of an image with no fine detail at all
# A blur of 1 px leaves about this many times the root of the sharpness above that, in stored H&E at 0.5 to 2 µm/px.
_LEFT_BY_BLUR = 0.1


def relative_sharpness(recipe: Recipe, sharpness: float | None, softest: float | None) -> float | None:
    """1 for the `softest` of the training images; or, if training blurred its views, for that image so blurred."""
    if sharpness is None or not softest:
        return None
    detail = softest - _FLAT_SHARPNESS
    if not is_robust(recipe) or detail <= 0:
        return sharpness / softest
    return (sharpness - _FLAT_SHARPNESS) / min(detail, _LEFT_BY_BLUR * detail**0.5)


def is_robust(recipe: Recipe) -> bool:
    """Whether the model learned from the views of another scanner."""
    return recipe.has_views and recipe.training.augmentation == SCANNER
