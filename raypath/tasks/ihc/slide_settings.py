"""A slide's own settings. One block has nuclear and membrane markers, so a manifest may overrule the recipe."""

from collections.abc import Iterable, Mapping, Sequence

from raypath.errors import UsageError
from raypath.recipes.load import draft_recipe
from raypath.recipes.schema import COMPARTMENTS, Recipe, marker_word
from raypath.store.columns import stated
from raypath.store.ledger import SlideRecord
from raypath.store.manifest import Source
from raypath.store.manifest_headers import FREE_PREFIX
from raypath.store.stains import is_he
from raypath.tasks.ihc.replicates import marker_key

_KEYS = ("compartment", "cells")

Slide = Source | SlideRecord


def stated_settings(columns: Mapping[str, str]) -> dict[str, str]:
    """Among a manifest's columns. A number under `cells` is the user's own count, and no setting."""
    return {key: columns[key] for key in _KEYS if any(map(str.isalpha, stated(columns, key) or ""))}


def without_settings(of_core: Mapping[str, str], of_slide: Mapping[str, str]) -> dict[str, str]:
    """A core's own columns. The manifest's settings go into raypath's; a map's column of the same name stays."""
    settings = stated_settings(of_slide) | {key: of_slide.get(key) for key in _KEYS if not stated(of_slide, key)}
    return {name: value for name, value in of_core.items() if settings.get(name) != value}


def recipe_of_slide(recipe: Recipe, slide: Slide) -> Recipe:
    """Raises UsageError."""
    settings = stated_settings(slide.columns)
    if not settings:
        return recipe
    try:
        return draft_recipe(recipe, settings)
    except UsageError as error:
        cause = str(error).partition(": ")[2]
        raise UsageError(
            f"Slide {slide.slide_id}: in its manifest, {cause} Correct it, or rename that column."
        ) from None


def compartments_of(recipe: Recipe, slides: Iterable[Slide]) -> list[str]:
    """Those in which any slide is measured. Raises UsageError."""
    return sorted({own.compartment for _, own in kinds_of_stained(recipe, slides)})


def require_same_cells(recipe: Recipe, slides: Iterable[Slide]) -> None:
    """Raises UsageError if one marker's scores would be of all cells on some slides, and of tumour cells on others."""
    first_of_marker: dict[tuple[str, str], tuple[Slide, str]] = {}
    for slide, own in kinds_of_stained(recipe, slides):
        first, cells = first_of_marker.setdefault((marker_key(_stain(slide)), own.compartment), (slide, own.cells))
        if own.cells != cells:
            raise UsageError(
                f"The slides {first.slide_id} and {slide.slide_id} are of one marker, but the first has cells={cells} "
                f"and the second cells={own.cells}, so their scores cannot be pooled. Give both the same in the "
                "manifest's column `cells`, or different names in its column `stain`."
            )


def kinds_of_stained(recipe: Recipe, slides: Iterable[Slide]) -> list[tuple[Slide, Recipe]]:
    """One slide for each stain and settings, with its recipe, but no H&E. Raises UsageError."""
    distinct = {(_stain(slide), *stated_settings(slide.columns).items()): slide for slide in slides}
    with_recipes = [(slide, recipe_of_slide(recipe, slide)) for slide in distinct.values()]
    return [(slide, own) for slide, own in with_recipes if not is_he(_stain(slide))]


def _stain(slide: Slide) -> str:
    return stated(slide.columns, "stain") or ""


def refuse_unread_settings(recipe: Recipe, sources: Sequence[Source]) -> None:
    """Raises UsageError for a column that is plainly meant as a setting, and would only be carried along."""
    names = dict.fromkeys(name for source in sources for name in source.columns if not name.startswith(FREE_PREFIX))
    for name in names:
        carry = f"To have it only carried into the results, rename it to {FREE_PREFIX}{name}."
        if name in ("threshold", "thresholds"):
            raise UsageError(
                f"The manifest has a column {name}, but a slide has no thresholds of its own. Give --set thresholds, "
                f"or set each marker's in the review. {carry}"
            )
        words = {marker_word(text) for text in {stated(source.columns, name) for source in sources} if text}
        names_others = words.issubset(COMPARTMENTS) and bool(words - {recipe.compartment})
        if names_others and "compartment" not in names:
            raise UsageError(
                f"The manifest's column {name} names compartments. To use them, rename it to compartment. {carry}"
            )
