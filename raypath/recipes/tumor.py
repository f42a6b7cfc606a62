"""Which of a segmenter's classes are tumour."""

import re

from raypath.recipes.schema import Recipe

_GLEASON_PATTERN = r"(g|gp|gleason|pattern|gleason_pattern)_?[345](_.+)?"
_TUMOR = re.compile(rf"{_GLEASON_PATTERN}|(invasive_)?(tumor|cancer|carcinoma|adenocarcinoma|cribriform)")
_NOT_TUMOR = re.compile(r"(benign|normal)(_glands?|_epithelium)?|(non|no|not)_tumor|stroma|muscle|fat|other|background")


def tumor_classes(recipe: Recipe) -> tuple[str, ...]:
    """Those among which the target's share is taken. Empty if they are not known, or the target is not one of them.

    A recipe that does not list them is read by its names, but only where every name is plain.
    """
    named = recipe.tumor_classes
    if named is None:
        undecided = [name for name in recipe.classes[1:] if not _NOT_TUMOR.fullmatch(name)]
        named = tuple(undecided) if all(map(_TUMOR.fullmatch, undecided)) else ()
    # A target that is the only tumour would have a share of 1 on every slide.
    return named if recipe.target in named and len(named) > 1 else ()


def is_target_tumor(recipe: Recipe) -> bool:
    if recipe.tumor_classes is not None:
        return recipe.target in recipe.tumor_classes
    return bool(_TUMOR.fullmatch(str(recipe.target)))
