"""What a pathologist reports of a biopsy or a patient: areas, the target's share of tumour, and its largest region."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from raypath.recipes.schema import Recipe
from raypath.recipes.tumor import tumor_classes
from raypath.store.shards import Record

AREA_DECIMALS = 8  # of mm², in tables
_SHARE_DECIMALS = 6


@dataclass(frozen=True)
class Sizes:
    """`areas_mm2` has the classes after the background. `largest_mm` is the greatest diameter of a target's region."""

    areas_mm2: Mapping[str, float]
    tissue_mm2: float
    largest_mm: float

    @classmethod
    def of(cls, slide: Record, recipe: Recipe) -> "Sizes | None":
        """None for a result of release 0.1.0."""
        if slide.get("class_areas") is None:
            return None
        areas = dict(zip(recipe.classes[1:], slide["class_areas"], strict=True))
        return cls(areas, slide["tissue_mm2"], slide["largest_mm"])

    @classmethod
    def pooled(cls, slides: Sequence["Sizes"]) -> "Sizes":
        """Of one slide or more. A share then weighs each by its area of tumour."""
        areas = {name: sum(slide.areas_mm2[name] for slide in slides) for name in slides[0].areas_mm2}
        return cls(areas, sum(slide.tissue_mm2 for slide in slides), max(slide.largest_mm for slide in slides))


def share_of_tumor(areas_mm2: Mapping[str, float], target: str, tumor: Iterable[str]) -> float | None:
    """From 0 to 1. None where there is no tumour."""
    tumor_mm2 = sum(areas_mm2[name] for name in tumor)
    return round(areas_mm2[target] / tumor_mm2, _SHARE_DECIMALS) if tumor_mm2 else None


def size_columns(sizes: Sizes | None, recipe: Recipe) -> Record:
    """For scores.csv and patients.csv. The first class has the tissue that is of no other."""
    area_names = [f"area_mm2_{name}" for name in recipe.classes]
    if sizes is None:
        return dict.fromkeys(["share_of_tumor", "largest_mm", "tissue_mm2", *area_names])
    rest_mm2 = max(0.0, sizes.tissue_mm2 - sum(sizes.areas_mm2.values()))
    areas = [round(area, AREA_DECIMALS) for area in (rest_mm2, *sizes.areas_mm2.values())]
    return {
        "share_of_tumor": share_of_tumor(sizes.areas_mm2, str(recipe.target), tumor_classes(recipe)),
        "largest_mm": sizes.largest_mm,
        "tissue_mm2": round(sizes.tissue_mm2, AREA_DECIMALS),
        **dict(zip(area_names, areas, strict=True)),
    }
