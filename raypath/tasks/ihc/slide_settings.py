"""A slide's own settings. One block has nuclear and membrane markers, so a manifest may overrule the recipe."""

from collections.abc import Iterable, Mapping

from raypath.errors import UsageError
from raypath.recipes.load import draft_recipe
from raypath.recipes.schema import Recipe
from raypath.store.manifest import Source

_KEYS = ("compartment", "cells")


def stated_settings(columns: Mapping[str, str]) -> dict[str, str]:
    """Among a manifest's columns. A number under `cells` is the user's own count, and no setting."""
    return {key: columns[key] for key in _KEYS if any(map(str.isalpha, columns.get(key, "")))}


def recipe_of_slide(recipe: Recipe, source: Source) -> Recipe:
    """Raises UsageError."""
    stated = stated_settings(source.columns)
    if not stated:
        return recipe
    try:
        return draft_recipe(recipe, stated)
    except UsageError as error:
        cause = str(error).partition(": ")[2]
        raise UsageError(
            f"Slide {source.slide_id}: in its manifest, {cause} Correct it, or rename that column."
        ) from None


def require_known_settings(recipe: Recipe, sources: Iterable[Source]) -> None:
    """Raises UsageError."""
    distinct = {tuple(stated_settings(source.columns).items()): source for source in sources}
    for source in distinct.values():
        recipe_of_slide(recipe, source)
