"""What a slide's diagnosis says of a segmenter's target, where nobody has outlined anything."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from raypath.annotations.base import Annotations, Pair, Region
from raypath.annotations.names import is_short_for
from raypath.recipes.schema import Recipe
from raypath.recipes.tumor import is_target_tumor
from raypath.slides.reader import Slide
from raypath.words import NEGATIVE, POSITIVE, canonical

# In a table that holds nothing but diagnoses. Elsewhere such labels may answer another question.
_OTHER_SPELLINGS = {
    **dict.fromkeys(("neg", "no", "false", "0", "none", "absent"), NEGATIVE),
    **dict.fromkeys(("pos", "yes", "true", "1", "present"), POSITIVE),
}
_FREE_OF_TUMOR = ("benign", "normal", "healthy")  # such a slide may well hold a target that is no tumour, as glands are


def holds_target(columns: Mapping[str, str], recipe: Recipe) -> bool | None:
    """By the slide's label. None if that does not say."""
    label = columns.get("label", "")
    if label in (POSITIVE, NEGATIVE):
        return label == POSITIVE
    # The target may be named as in an annotation file.
    name = {canonical(old): canonical(new) for old, new in recipe.class_map.items()}.get(label, label)
    return True if name == recipe.target or is_short_for(name, str(recipe.target)) else None


def spelt_as_diagnosis(label: str, recipe: Recipe) -> str:
    if label in _FREE_OF_TUMOR and is_target_tumor(recipe):
        return NEGATIVE
    return _OTHER_SPELLINGS.get(label, label)


class NoOutlines(Annotations):
    """The truth of a negative slide: all is background."""

    def __init__(self, slide: Slide, recipe: Recipe) -> None:
        super().__init__(Path(), slide, recipe.classes, [])

    def rasterize(self, x: float, y: float, width: int, height: int, scale: Pair) -> NDArray[np.uint8]:
        return np.zeros((height, width), np.uint8)

    def regions(self) -> list[Region]:
        return []
